"""Settings that a library tuned only for the usual benchmarks does badly in."""

from collections.abc import Iterator

from harness import PLACED, TRANSPORTS, Session, number, table

PAIRS = 9
MILLISECONDS = 25
SIZES = (8, 4096, 65536, 1 << 20)
SHM_AND_TCP = "sm,self,tcp"

AWKWARD = [
    f"stream/{size}/{option}"
    for option in ("both", "unexpected", "iov", "generic")
    for size in SIZES
]
PLAIN = [f"{kind}/{size}" for kind in ("latency", "stream") for size in SIZES]

# name: UCX_TLS, flags and trials of pair.c
SETTINGS = {
    "shm": (TRANSPORTS["shm"], "", AWKWARD),
    "tcp": (TRANSPORTS["tcp"], "", AWKWARD),
    "shm-no-cma": (TRANSPORTS["shm"], "--deny-cma", PLAIN),
    "shm-beside-tcp": (SHM_AND_TCP, "", PLAIN),
}


def hard(session: Session) -> Iterator[str]:
    """both directions, unexpected messages, IOV and generic types, no cross-memory attach, idle TCP"""
    cells = []
    for setting, (tls, flags, every) in SETTINGS.items():
        if trials := [name for name in every if session.wanted(f"{setting}/{name}")]:
            command = f"{session.build('pair', 'ucp')} {flags} {MILLISECONDS * session.effort} {' '.join(trials)}"
            if result := session.compare(setting, command, tls, PAIRS):
                cells += [
                    [f"{setting}/{name}", *result.times_by_placement(name)] for name in trials
                ]
    yield table(
        "Harder settings (time per message)",
        ["Row", *PLACED],
        cells,
    )


def crowd(session: Session) -> Iterator[str]:
    """8 ranks on 2 cores, and the memory of a 64-rank all-to-all"""
    speeds, sizes = [], []
    for transport, tls in TRANSPORTS.items():
        ranks = session.build("ranks", "ucp")
        name = f"{transport}/8-ranks"
        if session.wanted(name) and (
            result := session.compare(name, f"{ranks} 8 speed {200 * session.effort}", tls, 3)
        ):
            speeds += [[f"{name}/{row}", *result.times(row)] for row in ("all-to-all", "ring")]
        name = f"{transport}/64-ranks"
        if session.wanted(name) and (result := session.compare(name, f"{ranks} 64 memory", tls, 1)):
            sizes.append(
                [name, number(result.ours("memory") / 1024), number(result.theirs("memory") / 1024)]
            )
    yield table(
        "8 busy-polling ranks on 2 cores (time per round or hop)",
        ["Row", "rucx (us)", "Upstream (us)", "Faster by"],
        speeds,
    )
    yield table(
        "Memory of all ranks after all-to-alls (kernel socket buffers not counted)",
        ["Row", "rucx (MiB)", "Upstream (MiB)"],
        sizes,
    )
