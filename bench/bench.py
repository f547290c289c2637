#!/usr/bin/env python3
"""Compares an install with upstream UCX. Prints Markdown, and keeps it as OUT/PART.md."""

import argparse
import os
import platform
import re
import sys
from pathlib import Path

from gpu_memory import gpu
from hard import crowd, hard
from harness import LIBRARIES, RunError, Session
from plugin import nccl
from race import race
from scale import scale
from sweep import floor, sweep
from transports import uct
from verbs import verbs

PARTS = {
    part.__name__: part for part in (floor, race, sweep, hard, crowd, scale, uct, nccl, gpu, verbs)
}
LARGEST = 64 << 20


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+) *([km]?)(?:i?b)?", text.strip().lower())
    if (
        not match
        or not 0 < (value := int(match[1]) << {"": 0, "k": 10, "m": 20}[match[2]]) <= LARGEST
    ):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size from 1 to 64m")
    return value


def sizes(text: str) -> list[int]:
    """Parses a list such as "8,1k:1m", where a range doubles."""
    found: set[int] = set()
    for item in text.split(","):
        first, last = size(item.split(":")[0]), size(item.split(":")[-1])
        if first > last:
            raise argparse.ArgumentTypeError(f"{item!r} runs backwards")
        found.update(first << step for step in range((last // first).bit_length()))
    return sorted(found)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{model[1] if model else platform.machine()}, {cores} cores, Linux {platform.release()}\n\n"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="parts:\n" + "".join(f"  {name:6} {part.__doc__}\n" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("prefix", type=Path, help="the install to measure")
    parser.add_argument("parts", nargs="*", metavar="part", help="all of them if none is named")
    parser.add_argument(
        "--filter", type=re.compile, default="", help="regex on row names, such as shm/latency"
    )
    parser.add_argument(
        "--quick", action="store_true", help="for tuning: 3 short pairs, and fewer sizes"
    )
    parser.add_argument(
        "--pairs", type=int, help="alternating pairs of runs; each part has its own default"
    )
    parser.add_argument("--effort", type=float, help="factor on iteration counts and durations")
    parser.add_argument(
        "--sizes", type=sizes, help='of the sweep, such as "8,1k:1m" (default 1:64m)'
    )
    parser.add_argument("--out", type=Path, default=Path("target/bench"))
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {unknown.pop()}; there are {', '.join(PARTS)}")
    if not (options.prefix / "lib" / LIBRARIES[0]).exists():
        parser.error(f"{options.prefix} has no lib/{LIBRARIES[0]}")

    session = Session(
        prefix=options.prefix.resolve(),
        out=options.out.resolve(),
        wanted=options.filter.search,
        pairs=options.pairs or (3 if options.quick else None),
        effort=options.effort or (0.3 if options.quick else 1),
        sizes=options.sizes
        or sizes("8,64,256,1k,4k,16k,64k,256k,1m,4m" if options.quick else "1:64m"),
    )
    session.out.mkdir(parents=True, exist_ok=True)
    print(machine(), end="", flush=True)
    for name in options.parts or PARTS:
        sections = ""
        try:
            for section in PARTS[name](session):
                print(section, end="", flush=True)
                sections += section
        except RunError as error:
            session.errors.append(f"{name}: {error}")
        if sections:
            (session.out / f"{name}.md").write_text(machine() + sections)
    for message in session.errors:
        print(f"failed: {message}", file=sys.stderr)
    return 1 if session.errors else 0


if __name__ == "__main__":
    sys.exit(main())
