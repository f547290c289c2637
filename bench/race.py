"""Unmodified ucx_perftest and Open MPI, on each row of race.tsv against its goal."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from harness import HERE, OMPI_UCX, TRANSPORTS, Session, client_server, table, upstream

# With this many, upstream against itself stays within about 10% of 1 on a virtual machine.
PAIRS = 21
PORT = 13337


class Row(NamedTuple):
    name: str
    goal: str
    tool: str
    options: str

    def scaled(self, effort: float) -> str:
        """The options, whose first (perftest's -n) or last (mpi.c's) number counts iterations."""
        return re.sub(
            r"(?<=-n )\d+|(?<=\d )\d+$",
            lambda count: str(max(10, round(int(count[0]) * effort))),
            self.options,
        )


def batch(session: Session, rows: list[Row]) -> str:
    """A shell command that writes ucx_perftest's list of tests to the file `batch`."""
    tests = "".join(f"{row.name} {row.scaled(session.effort)} -w 50\n" for row in rows)
    return f"echo '{tests}' >batch"


def commands(session: Session, tool: str, rows: list[Row]) -> tuple[str, str]:
    """What this library runs, and what its rival runs. One run times all the rows."""
    if tool == "perftest":
        perftest = f"{upstream()}/bin/ucx_perftest -b batch -p {PORT}"
        pair = client_server(f"{perftest} -c 0", f"{perftest} 127.0.0.1 -c 1 -f -v", PORT)
        command = f"{batch(session, rows)}; {pair}"
        return command, command
    program = f"{session.build('mpi', 'mpi')} " + " ".join(
        f"{row.name} {row.scaled(session.effort)}" for row in rows
    )
    mpirun = f"{upstream()}/bin/mpirun -n 2 --bind-to core"
    ours = f"{mpirun} {OMPI_UCX} {program}"
    return ours, ours if tool == "mpi" else f"{mpirun} --mca pml ob1 --mca btl self,sm {program}"


def race(session: Session) -> Iterator[str]:
    """ucx_perftest and Open MPI against their goals"""
    every = (Row(*line.split("\t")) for line in (HERE / "race.tsv").read_text().splitlines()[1:])
    cells = []
    for (transport, tool), group in groupby(
        (row for row in every if session.wanted(row.name)),
        lambda row: (row.name.split("/")[0], row.tool),
    ):
        rows = list(group)
        ours, theirs = commands(session, tool, rows)
        if result := session.compare(
            f"{transport}/{tool}", ours, TRANSPORTS[transport], PAIRS, theirs
        ):
            for row in rows:
                met = "yes" if result.ratio(row.name) >= float(row.goal) else "no"
                cells.append([row.name, *result.times(row.name), f"{row.goal}x", met])
    yield table(
        "Unmodified programs (the rival is upstream, or Open MPI's own shared memory in the ob1 rows)",
        ["Row", "rucx (us)", "Rival (us)", "Faster by", "Goal", "Met"],
        cells,
    )
