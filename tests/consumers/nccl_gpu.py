"""The plugin under real NCCL, through PyTorch, on one GPU.

    nccl_gpu.py PREFIX [FILTER]

Each rank claims a host of its own, so NCCL lets the ranks share the GPU and sends everything
through the network. All traffic is on loopback. The ranks take turns on the GPU, so nothing is timed.
A case that fails on `sockets`, which is NCCL's own network, is no fault of the plugin.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

# Elements of four bytes. They straddle NCCL's choice of protocol and the core's eager limits.
COUNTS = [1, 3, 257, 8191, 65537, (1 << 20) + 1, 8 << 20]
SECONDS = 50


def values(rank: int, count: int) -> Any:
    return (torch.arange(count, dtype=torch.int32, device="cuda") * 7 + rank * 1009) % 65521


def expect(what: str, found: Any, wanted: Any) -> None:
    if not torch.equal(found, wanted):
        raise AssertionError(f"{what} of {wanted.numel()} elements has wrong data")


def all_reduce(rank: int, ranks: int, count: int, group: Any = None) -> None:
    data = values(rank, count)
    dist.all_reduce(data, group=group)
    expect("all-reduce", data, sum(values(peer, count) for peer in range(ranks)))


def reductions(rank: int, ranks: int) -> None:
    for count in COUNTS:
        all_reduce(rank, ranks, count)


def collectives(rank: int, ranks: int) -> None:
    reductions(rank, ranks)
    for count in COUNTS:
        data = values(rank, count)
        dist.broadcast(data, ranks - 1)
        expect("broadcast", data, values(ranks - 1, count))

        gathered = torch.empty_like(values(rank, ranks * count))
        dist.all_gather_into_tensor(gathered, values(rank, count))
        expect("all-gather", gathered, torch.cat([values(peer, count) for peer in range(ranks)]))

        shares = [values(peer, ranks * count).chunk(ranks)[rank] for peer in range(ranks)]
        dist.reduce_scatter_tensor(data, values(rank, ranks * count))
        expect("reduce-scatter", data, sum(shares))


def exchanges(rank: int, ranks: int) -> None:
    """Point-to-point traffic, which is what NCCL's shared comms carry."""
    for count in COUNTS:
        data = torch.empty_like(values(rank, ranks * count))
        dist.all_to_all_single(data, values(rank, ranks * count))
        shares = [values(peer, ranks * count).chunk(ranks)[rank] for peer in range(ranks)]
        expect("all-to-all", data, torch.cat(shares))

        data, source = torch.empty_like(values(rank, count)), (rank - 1) % ranks
        send = dist.P2POp(dist.isend, values(rank, count), (rank + 1) % ranks)
        for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, data, source)]):
            work.wait()
        expect("receive", data, values(source, count))


def communicators(rank: int, ranks: int) -> None:
    """Communicators that come and go beside a lasting one leave no descriptor or thread."""
    held = []
    all_reduce(rank, ranks, 1)
    for _ in range(6):
        groups = [dist.new_group() for _ in range(2)]
        for group in groups:
            all_reduce(rank, ranks, 65537, group)
        for group in groups:
            dist.destroy_process_group(group)
        all_reduce(rank, ranks, 1)
        held.append([len(os.listdir(f"/proc/self/{what}")) for what in ("fd", "task")])
    if any(last > second for second, last in zip(held[1], held[-1], strict=True)):
        raise AssertionError(f"descriptors and threads grow: {held}")


def death(rank: int, ranks: int) -> None:
    """The survivor's collective fails, long before PyTorch would give up on it."""
    all_reduce(rank, ranks, 1 << 20)
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    start = time.monotonic()
    try:
        # Only an explicit wait looks for errors. Without one, the next read of the GPU never ends.
        dist.all_reduce(values(rank, 1 << 20), async_op=True).wait()
    except dist.DistBackendError:
        seconds = time.monotonic() - start
        print(f"result: error after {seconds:.1f} s", flush=True)
        os._exit(0 if seconds < 10 else 1)
    raise AssertionError("an all-reduce with a dead rank succeeded")


@dataclass
class Case:
    name: str
    work: Callable[[int, int], None]
    ranks: int = 2
    settings: dict[str, str] = field(default_factory=dict)


CHECKS = [
    Case("collectives", collectives, 3),
    Case("exchanges", exchanges, 3),
    Case("exchanges-unshared", exchanges, 2, {"NCCL_NET_SHARED_COMMS": "0"}),
    Case("tree", reductions, 4, {"NCCL_ALGO": "Tree"}),
    *(Case(it.lower(), reductions, 2, {"NCCL_PROTO": it}) for it in ("LL", "LL128", "Simple")),
    Case("communicators", communicators),
    Case("death", death, 2, {"TORCH_NCCL_BLOCKING_WAIT": "1"}),
]

NETWORKS = {
    "shm": {"NCCL_NET": "rucx", "NCCL_NET_PLUGIN": "rucx"},
    "tcp": {"NCCL_NET": "rucx", "NCCL_NET_PLUGIN": "rucx", "UCX_TLS": "tcp"},
    "sockets": {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none"},
}


def be_rank(case: Case, rank: int, store: str) -> None:
    dist.init_process_group(
        "nccl", f"file://{store}", timedelta(seconds=SECONDS // 2), case.ranks, rank
    )
    case.work(rank, case.ranks)
    dist.destroy_process_group()


def run(prefix: Path, network: str, case: Case) -> bool:
    environment = os.environ | NETWORKS[network] | case.settings
    environment |= {
        "LD_LIBRARY_PATH": os.pathsep.join(
            filter(None, [str(prefix / "lib"), os.environ.get("LD_LIBRARY_PATH")])
        ),
        "NCCL_DEBUG": "INFO",
        "NCCL_SOCKET_IFNAME": "lo",
        "UCX_NET_DEVICES": "lo",
    }
    with tempfile.TemporaryDirectory() as folder:
        logs, children = [Path(folder, f"{rank}.log") for rank in range(case.ranks)], []
        for rank, log in enumerate(logs):
            command = [sys.executable, __file__, str(prefix), case.name]
            command += ["--rank", str(rank), "--store", f"{folder}/store"]
            with log.open("w") as output:
                own = environment | {"NCCL_HOSTID": f"host{rank}"}
                children.append(subprocess.Popen(command, env=own, stdout=output, stderr=output))
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline and any(child.poll() is None for child in children):
            time.sleep(0.1)
        for child in children:
            child.kill()
        codes = [child.wait() for child in children]
        texts = [log.read_text(errors="replace") for log in logs]

    wanted = [0, -signal.SIGKILL] if case.work is death else [0] * case.ranks
    route = f"via NET/{NETWORKS[network]['NCCL_NET']}/"
    passed = codes == wanted and all(route in text for text in texts)
    results = "; ".join(re.findall(r"^result: (.*)", texts[0], re.MULTILINE))
    print(f"{'ok' if passed else 'FAILED':7}{network}/{case.name}  {results}".rstrip(), flush=True)
    if not passed:
        for rank, text in enumerate(texts):
            print(f"rank {rank} ended with {codes[rank]}:", *text.splitlines()[-15:], sep="\n  ")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prefix", type=Path)
    parser.add_argument("filter", nargs="?", default="^(shm|tcp)/")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--store", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rank is not None:
        case = next(it for it in CHECKS if it.name == arguments.filter)
        be_rank(case, arguments.rank, arguments.store)
        return 0

    version = ".".join(map(str, torch.cuda.nccl.version()))
    print(f"NCCL {version}, PyTorch {torch.__version__}, {torch.cuda.get_device_name()}")
    outcomes = [
        run(arguments.prefix.resolve(), network, case)
        for network in NETWORKS
        for case in CHECKS
        if re.search(arguments.filter, f"{network}/{case.name}")
    ]
    print(f"{sum(outcomes)} passed, {outcomes.count(False)} failed")
    return 0 if outcomes and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
