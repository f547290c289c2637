"""Programs that move GPU memory, on the stand-in for NVIDIA's driver."""

import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from case import HERE, PORT, PYTHON_SETTINGS, Case, mpi_program
from harness import OMPI_UCX, client_server, peer


def cases(prefix: Path, out: Path, standin: Path, transport: str) -> Iterator[Case]:
    settings = f'UCX_TLS="$UCX_TLS,cuda" LD_LIBRARY_PATH={standin}'

    def perftest(test: str) -> str:
        tool = f"{settings} {peer('ompi')}/bin/ucx_perftest -t {test} -m cuda -s 100000"
        return client_server(tool, f"{tool} -n 100 -w 10 127.0.0.1", PORT)

    def openmpi() -> str:
        # Open MPI's own CUDA support needs more of the driver than the stand-in has.
        return (
            f"{settings} {peer('ompi')}/bin/mpirun -n 2 --oversubscribe --bind-to none {OMPI_UCX} "
            f"--mca accelerator null {mpi_program('mpi_gpu', 'ompi', out, '-ldl')}"
        )

    def nixl() -> str:
        return (
            f"{settings}:{peer('ompi')}/lib {PYTHON_SETTINGS} PYTHONPATH={peer('wheels')} "
            f"{prefix}/bin/rucx run {peer('ompi')}/bin/python {HERE}/nixl_gpu_check.py"
        )

    def report() -> str:
        tool = f"{prefix}/bin/ucx_perftest -t ucp_get -m cuda -s 1m"
        pair = shlex.quote(client_server(tool, f"{tool} -n 4 -w 0 127.0.0.1", PORT))
        return f"{settings} {prefix}/bin/rucx run --report sh -c {pair}"

    # Over TCP, the target serves the gets and both sides stage them.
    paths = r"ipc +4\.0 MiB" if transport == "shm" else r"(?s)staged +8\.0 MiB.* 4\.0 MiB +tcp/lo"
    yield Case("gpu/report", report, paths, preload=False)
    doctor = f"{settings} {prefix}/bin/rucx run {prefix}/bin/rucx doctor"
    yield Case("gpu/doctor", lambda: doctor, r"ok +gpu staging.*\nok +gpu ipc", preload=False)
    for test in ("tag_bw", "ucp_am_bw", "ucp_put_bw", "ucp_get"):
        yield Case(f"gpu/perftest-{test}", partial(perftest, test), "Final")
    yield Case("gpu/openmpi", openmpi)
    yield Case("gpu/nixl", nixl, preload=False)
