#!/usr/bin/env python3
"""Runs the C test programs: each harness case over each transport, any other program once."""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HARNESS_USAGE = b"--list | NAME"  # marks a program whose main() is the harness's
EXIT_SKIP = 77
VALGRIND = [
    "valgrind",
    "-q",
    "--vgdb=no",
    f"--suppressions={Path(__file__).resolve().with_name('valgrind.supp')}",
    "--error-exitcode=99",
    "--leak-check=full",
    "--show-leak-kinds=definite,indirect",
    "--errors-for-leak-kinds=definite,indirect",
    "--fair-sched=yes",
]
# Without these, upstream refuses error handling on shared memory and notices a death in 20 s.
UPSTREAM_SETTINGS = {"UCX_MM_ERROR_HANDLING": "y", "UCX_KEEPALIVE_INTERVAL": "1s"}


@dataclass(frozen=True)
class Transport:
    name: str
    settings: dict[str, str]


def transports(text: str) -> list[Transport]:
    """Parses "NAME=TLS[@DEVICES] ...". The devices default to loopback."""
    found = []
    for word in text.split():
        if not (match := re.fullmatch(r"([^=]+)=([^@]+)(?:@(.+))?", word)):
            raise argparse.ArgumentTypeError(f"{word!r} is not NAME=TLS[@DEVICES]")
        name, tls, devices = match.groups()
        found.append(Transport(name, {"UCX_TLS": tls, "UCX_NET_DEVICES": devices or "lo"}))
    return found


@dataclass(frozen=True)
class Case:
    name: str
    command: list[str]
    settings: dict[str, str]
    extra: bool = False


def cases(program: Path, over: list[Transport], emulator: list[str]) -> Iterator[Case]:
    name = f"{program.parent.name}/{program.name}"
    if HARNESS_USAGE not in program.read_bytes():
        yield Case(name, [*emulator, str(program)], {"UCX_NET_DEVICES": "lo"})
        return
    for line in subprocess.check_output([*emulator, program, "--list"], text=True).splitlines():
        case, traits, _claim = line.split("\t")
        for transport in over[:1] if "once" in traits else over:
            command = [*emulator, str(program), case]
            yield Case(
                f"{transport.name}/{name}/{case}", command, transport.settings, "extra" in traits
            )


def execute(command: list[str], settings: dict[str, str], seconds: float) -> tuple[int, str]:
    """Runs a command in a scratch folder, and then ends every process that it started."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryFile("w+", errors="replace") as log,
    ):
        process = subprocess.Popen(
            command,
            cwd=scratch,
            env={**os.environ, **settings},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        late = ""
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            late = f"hang: no end in {seconds:.0f} s\n"
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return process.wait(), log.read() + late


def run(case: Case, options: argparse.Namespace) -> str:
    """Runs one case, reports it, and returns its verdict."""
    if options.upstream and case.extra and not options.extra:
        return "skipped"
    if any(re.search(f"(^|/){pattern}$", case.name) for pattern in options.skip):
        return "skipped"
    started = time.monotonic()
    command = [*VALGRIND, *case.command] if options.valgrind else case.command
    settings = {**case.settings, **(UPSTREAM_SETTINGS if options.upstream else {})}
    code, output = execute(command, settings, options.seconds)
    verdict = {0: "passed", EXIT_SKIP: "skipped"}.get(code, "failed")
    if verdict != "passed" or options.verbose:
        lines = output.splitlines()[-(60 if options.valgrind else 12) :]
        heading = f"{verdict.upper()} {case.name} ({time.monotonic() - started:.1f} s)"
        print("\n    ".join([heading, *lines]) + "\n", end="", flush=True)
    return verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", type=Path, help="built programs, as .../TOPIC/NAME")
    parser.add_argument(
        "--filter", type=re.compile, default="", help="regex on TRANSPORT/TOPIC/NAME/CASE"
    )
    parser.add_argument("--transports", type=transports, default="shm=sm,self tcp=tcp,self")
    parser.add_argument("--jobs", type=int, default=4, help="cases at a time")
    parser.add_argument("--seconds", type=float, default=60, help="time limit of a case")
    parser.add_argument(
        "--upstream", action="store_true", help="skip the cases that claim more than UCX gives"
    )
    parser.add_argument("--extra", action="store_true", help="with --upstream: run those too")
    parser.add_argument("--valgrind", action="store_true")
    parser.add_argument("--emulator", type=str.split, default=[], help="what runs the programs")
    parser.add_argument("--skip", action="append", default=[], help="regex on the end of a name")
    parser.add_argument("--verbose", action="store_true", help="report the cases that pass too")
    options = parser.parse_args()

    chosen = [
        case
        for program in options.programs
        for case in cases(program.resolve(), options.transports, options.emulator)
        if options.filter.search(case.name)
    ]
    if not chosen:
        parser.error(f"no case matches {options.filter.pattern!r}")
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = Counter(pool.map(lambda case: run(case, options), chosen))
    print(
        ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ("passed", "failed", "skipped"))
    )
    return 1 if verdicts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
