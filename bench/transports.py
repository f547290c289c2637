"""The tests of an unmodified ucx_perftest that use UCT directly."""

from collections.abc import Iterator

from harness import PLACED, Session, table, upstream
from race import PAIRS, Row, batch, commands

PROBE = "-t put_lat -s 8 -n 2000 -o -x posix -d memory"

# transport: its device, and the options of each row
TESTS = {
    "posix": (
        "memory",
        {
            "am-latency-8": "-t am_lat -s 8 -n 60000",
            "am-rate-8": "-t am_bw -s 8 -n 400000",
            "am-latency-1k": "-t am_lat -s 1024 -D bcopy -n 30000",
            "am-rate-1k": "-t am_bw -s 1024 -D bcopy -n 100000",
            "put-latency-8": "-t put_lat -s 8 -n 60000",
            "put-rate-8": "-t put_bw -s 8 -n 600000",
            "get-8": "-t get -s 8 -D bcopy -n 600000",
            "fetch-add": "-t fadd -s 8 -n 300000",
        },
    ),
    "cma": (
        "memory",
        {
            "put-64k": "-t put_bw -s 65536 -D zcopy -n 2000",
            "get-64k": "-t get -s 65536 -D zcopy -n 2000",
        },
    ),
    "tcp": (
        "lo",
        {
            "am-latency-8": "-t am_lat -s 8 -n 2000",
            "am-rate-8": "-t am_bw -s 8 -n 4000",
            "put-64k": "-t put_bw -s 65536 -D zcopy -n 600",
        },
    ),
    "self": (
        "memory",
        {"am-latency-8": "-t am_lat -s 8 -n 600000", "am-rate-8": "-t am_bw -s 8 -n 600000"},
    ),
}


def uct(session: Session) -> Iterator[str]:
    """ucx_perftest's UCT tests"""
    placed, others = [], []
    for transport, (device, tests) in TESTS.items():
        rows = [
            Row(f"{transport}/{name}", "perftest", f"{options} -x {transport} -d {device}")
            for name, options in tests.items()
            if session.wanted(f"{transport}/{name}")
        ]
        if not rows:
            continue
        is_placed = transport == "posix"
        command, _ = commands(session, "perftest", rows, probe=PROBE * is_placed)
        if transport == "self":
            command = (
                f"{batch(session, rows)}; {upstream()}/bin/ucx_perftest -b batch -l -c 0 -f -v"
            )
        if not (result := session.compare(transport, command, "all", PAIRS)):
            continue
        if is_placed:
            placed += [[row.name, *result.times_by_placement(row.name)] for row in rows]
        else:
            others += [[row.name, *result.times(row.name)] for row in rows]
    yield table("UCT over shared memory (time per operation)", ["Row", *PLACED], placed)
    yield table(
        "UCT's other transports", ["Row", "rucx (us)", "Upstream (us)", "Faster by"], others
    )
