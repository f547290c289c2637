"""Unmodified ucx_perftest, Open MPI and two small programs, on each row of race.tsv."""

import re
import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from harness import (
    HERE,
    OMPI_UCX,
    PLACED,
    TOOLS,
    TRANSPORTS,
    Session,
    client_server,
    table,
    upstream,
)

# With this many, upstream against itself stays within about 10% of 1 on a virtual machine.
PAIRS = 21
PORT = 13337
# Rows of these settings run over TCP between two hosts, which so many links join.
LINKS = {"lan1": "1", "lan2": "2", "capped1": "--rate 2gbit 1", "capped2": "--rate 2gbit 2"}
# Capped links decide the time, so their rows need few pairs.
CAPPED_PAIRS = 3
# With no progress calls (-o), a put's latency is that of one cache line on either library.
PROBE = "-t ucp_put_lat -s 8 -n 2000 -o"


class Row(NamedTuple):
    name: str
    tool: str
    options: str

    def scaled(self, effort: float) -> str:
        """The options, whose last number counts iterations, unless it has perftest's -n."""
        return re.sub(
            r"(?<=-n )\d+|(?<=\d )\d+$",
            lambda count: str(max(10, round(int(count[0]) * effort))),
            self.options,
        )


def batch(session: Session, rows: list[Row], probe: str = "") -> str:
    """A shell command that writes ucx_perftest's list of tests to the file `batch`."""
    between = f"placement {probe} -w 50\n" if probe else ""
    tests = "".join(f"{row.name} -w 50 {row.scaled(session.effort)}\n{between}" for row in rows)
    return f"echo '{between}{tests}' >batch"


def commands(
    session: Session, tool: str, rows: list[Row], links: str = "", probe: str = ""
) -> tuple[str, str]:
    """What this library runs, and what its rival runs. One run times all the rows."""
    if tool == "perftest":
        perftest = f"{upstream()}/bin/ucx_perftest -b batch -p {PORT}"
        client = f"ip netns exec b {perftest} 10.77.1.1" if links else f"{perftest} 127.0.0.1"
        pair = client_server(f"{perftest} -c 0", f"{client} -c 1 -f -v", PORT)
        if links:
            pair = f"{TOOLS}/hosts {links} ip netns exec a sh -c {shlex.quote(pair)}"
        command = f"{batch(session, rows, probe)}; {pair}"
        return command, command
    arguments = " ".join(f"{row.name} {row.scaled(session.effort)}" for row in rows)
    if tool in ("blocks", "unpinned"):
        command = f"{session.build(tool, 'ucp')} {arguments}"
        return command, command
    program = f"{session.build('mpi' if tool == 'ob1' else tool, 'mpi')} {arguments}"
    mpirun = f"{upstream()}/bin/mpirun -n 2 --bind-to core"
    ours = f"{mpirun} {OMPI_UCX} {program}"
    return ours, ours if tool != "ob1" else f"{mpirun} --mca pml ob1 --mca btl self,sm {program}"


def race(session: Session) -> Iterator[str]:
    """ucx_perftest, MPI programs and batches, on one host and between two"""
    every = (Row(*line.split("\t")) for line in (HERE / "race.tsv").read_text().splitlines()[1:])
    placed, others = [], []
    for (setting, tool), group in groupby(
        (row for row in every if session.wanted(row.name)),
        lambda row: (row.name.split("/")[0], row.tool),
    ):
        rows, is_placed = list(group), setting == "shm"
        ours, theirs = commands(session, tool, rows, LINKS.get(setting, ""), PROBE * is_placed)
        tls = TRANSPORTS["shm" if setting in ("shm", "host") else "tcp"]
        pairs = CAPPED_PAIRS if setting.startswith("capped") else PAIRS
        if not (result := session.compare(f"{setting}/{tool}", ours, tls, pairs, theirs)):
            continue
        if is_placed:
            placed += [[row.name, *result.times_by_placement(row.name)] for row in rows]
        else:
            others += [[row.name, *result.times(row.name)] for row in rows]
    yield table(
        "Shared memory (the rival is upstream, or Open MPI's own path in the ob1 rows)",
        ["Row", *PLACED],
        placed,
    )
    yield table(
        "Unbound ranks, and TCP", ["Row", "rucx (us)", "Upstream (us)", "Faster by"], others
    )
