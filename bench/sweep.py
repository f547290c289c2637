"""Latency and bandwidth against message size, beside upstream and the machine's floor."""

import statistics
from collections.abc import Iterator
from itertools import product

from harness import TRANSPORTS, Session, number, run, size_name, table
from plot import Panel, draw

PAIRS = 9
MILLISECONDS = 12
KINDS = {"latency": "us", "bandwidth": "MiB/s"}
BUFFERS = ("reused", "fresh")
SMALLEST_CMA = 8192  # below this, the system call alone costs more than a ring


def trial(kind: str, size: int, *options: str) -> str:
    return "/".join(["latency" if kind == "latency" else "stream", str(size), *options])


def figure(kind: str, size: int, rate: float) -> float:
    return 1e6 / rate if kind == "latency" else rate * size / 2**20


def floor_rates(
    session: Session, trials: list[str], runs: int = 1, milliseconds: float = MILLISECONDS
) -> dict[str, float]:
    command = f"{session.build('floor')} {milliseconds * session.effort} {' '.join(trials)}"
    results = [run(command, "") for _ in range(runs)]
    return {name: statistics.median(result[name] for result in results) for name in trials}


def means(transport: str, size: int) -> list[str]:
    return (
        ["socket"] if transport == "tcp" else ["ring"] if size < SMALLEST_CMA else ["ring", "cma"]
    )


def sweep(session: Session) -> Iterator[str]:
    """every size, with reused and with fresh buffers; draws latency.svg and bandwidth.svg"""
    panels: dict[str, list[Panel]] = {kind: [] for kind in KINDS}
    for (transport, tls), buffers in product(TRANSPORTS.items(), BUFFERS):
        kinds = [kind for kind in KINDS if session.wanted(f"{transport}/{kind}/{buffers}")]
        points = list(product(kinds, session.sizes))
        if not points:
            continue
        trials = " ".join(trial(*point, buffers) for point in points)
        command = f"{session.build('pair', 'ucp')} {MILLISECONDS * session.effort} {trials}"
        if not (result := session.compare(f"{transport}/{buffers}", command, tls, PAIRS)):
            continue
        bare = floor_rates(
            session,
            [
                trial(kind, size, buffers, way)
                for kind, size in points
                for way in means(transport, size)
            ],
        )
        for kind in kinds:
            lines: dict[str, list[float]] = {"rucx": [], "upstream": [], "no library": []}
            rows = []
            for size in session.sizes:
                name = trial(kind, size, buffers)
                best = max(bare[f"{name}/{way}"] for way in means(transport, size))
                figures = [
                    figure(kind, size, rate)
                    for rate in (result.ours(name), result.theirs(name), best)
                ]
                for line, value in zip(lines.values(), figures, strict=True):
                    line.append(value)
                rows.append(
                    [size_name(size), *map(number, figures), *result.ratios_by_placement(name)]
                )
            panels[kind].append(Panel(f"{transport}, {buffers} buffers", session.sizes, lines))
            yield table(
                f"{transport}: {kind} with {buffers} buffers ({KINDS[kind]})",
                ["Size", *lines, "Faster by, together", "Apart"],
                rows,
            )
    for kind, unit in KINDS.items():
        if panels[kind] and len(session.sizes) > 1:
            (session.out / f"{kind}.svg").write_text(
                draw(f"Tagged messages: {kind} ({unit})", panels[kind])
            )


def floor(session: Session) -> Iterator[str]:
    """what this machine does with no library in the way"""
    rows = {
        "One cache line, one way": ("latency", 8, "ring"),
        "memcpy, 1 MiB": ("bandwidth", 1 << 20, "memcpy"),
        "Shared ring, 1 MiB": ("bandwidth", 1 << 20, "ring"),
        "Cross-memory attach, 1 MiB": ("bandwidth", 1 << 20, "cma"),
        "TCP, 8 B one way": ("latency", 8, "socket"),
        "TCP, 1 MiB": ("bandwidth", 1 << 20, "socket"),
    }
    rates = floor_rates(session, [trial(*row) for row in rows.values()], session.pairs or 5, 50)
    cells = [
        [title, f"{number(figure(kind, size, rates[trial(kind, size, way)]))} {KINDS[kind]}"]
        for title, (kind, size, way) in rows.items()
    ]
    yield table("With no library", ["Work", "Figure"], cells)
