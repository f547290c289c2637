"""Dask with distributed-ucxx as it comes: a scheduler, and two worker processes that swap arrays."""

import numpy as np
from distributed import Client, LocalCluster

SIZE = 1 << 20


def main() -> None:
    with (
        LocalCluster(
            protocol="ucx",
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            dashboard_address=None,
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = list(client.scheduler_info()["workers"])
        assert len(workers) == 2 and all(it.startswith("ucx://") for it in workers), workers
        parts = [client.submit(np.arange, i, i + SIZE, workers=at) for i, at in enumerate(workers)]
        for worker in workers:
            total = client.submit(np.add, *parts, workers=worker, pure=False).result()
            assert (total == 2 * np.arange(SIZE) + 1).all()
    print("verified")


if __name__ == "__main__":
    main()
