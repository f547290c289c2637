"""Builds programs against upstream UCX, and runs them on it and on this library.

tests/consumers uses it too.
"""

import functools
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parent / "tools"
TRANSPORTS = {"shm": "sm,self", "tcp": "tcp,self"}
LIBRARIES = [f"libuc{layer}.so.0" for layer in "ptsm"]
TIME_LIMIT_S = 120
STRICT_C = ["-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE"]
# Without these, Open MPI quietly goes round UCX on one machine.
OMPI_ANY = "--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any"
OMPI_UCX = f"{OMPI_ANY} --mca pml ucx --mca osc ucx --mca btl self"

Figures = dict[str, float]

PLACEMENTS = ("together", "apart")
# Cores that pass a cache line at least so often in a second share a cache.
HOPS_TOGETHER = 1e9 / 150
# The heading of `Comparison.times_by_placement`.
PLACED = [
    "Together: rucx (us)",
    "Rival (us)",
    "Faster by",
    "Apart: rucx (us)",
    "Rival (us)",
    "Faster by",
]


class RunError(Exception):
    """A program failed, hung or ran on the wrong library."""


@functools.cache
def peer(name: str) -> Path:
    """The folder of a pinned program, which tools/peers fetches on first use."""
    return Path(subprocess.check_output([TOOLS / "peers", name], text=True).strip())


def upstream() -> Path:
    """The install of upstream UCX and Open MPI."""
    return peer("ompi")


def compile_c(source: Path, out: Path, against: Path, *flags: str) -> Path:
    """Compiles with an install's headers and an RPATH to its libraries, as users' binaries are."""
    binary, lib = out / f"{source.stem}-{against.name}", against / "lib"
    sources = [source, *source.parent.glob("*.h")]
    if not binary.exists() or any(it.stat().st_mtime > binary.stat().st_mtime for it in sources):
        out.mkdir(parents=True, exist_ok=True)
        compiler = [os.environ.get("CC", "cc"), "-O2", "-g", f"-isystem{against}/include"]
        link = [f"-L{lib}", f"-Wl,--disable-new-dtags,-rpath,{lib}"]
        subprocess.check_call([*compiler, source, "-o", binary, *link, *flags])
    return binary


def client_server(server: str, client: str, port: int, server_exits: bool = True) -> str:
    """A shell command that starts `client` once `server` listens."""
    return (
        f"{server} >/dev/null & "
        f"until ss -ltnH | grep -q ':{port} '; do kill -0 $! || exit 1; sleep .02; done; "
        f"{client}{' && wait $!' if server_exits else ''}"
    )


def output_of(command: str, tls: str, prefix: Path | None, preload: bool = True) -> str:
    """Runs a shell command on loopback alone, on the libraries of `prefix` or else upstream's.

    Without `preload`, the command itself must bring those libraries in.
    """
    with tempfile.TemporaryDirectory() as scratch:
        settings = [f"UCX_TLS={tls}", f"TMPDIR={scratch}"]
        if prefix:
            settings += ["LD_DEBUG=libs", f"LD_DEBUG_OUTPUT={scratch}/loader"]
            if preload:
                settings += ["LD_PRELOAD=" + ":".join(f"{prefix}/lib/{it}" for it in LIBRARIES)]
        fence = [*(["unshare", "--map-root-user"] if os.geteuid() else []), str(TOOLS / "fence")]
        limit = ["timeout", "-k", "2", str(TIME_LIMIT_S)]
        done = subprocess.run(
            [*fence, *limit, "env", *settings, "sh", "-c", command],
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            how = (
                f"no end in {TIME_LIMIT_S} s"
                if done.returncode == 124
                else f"exit {done.returncode}"
            )
            raise RunError(f"{prefix or 'upstream'}: {how}: {last_lines(done.stdout)}")
        if prefix:
            require_loaded(prefix, Path(scratch).glob("loader.*"))
    return done.stdout


def last_lines(output: str) -> str:
    return " / ".join(output.splitlines()[-3:])[:400]


def run(command: str, tls: str, prefix: Path | None = None) -> Figures:
    """The number that ends each "NAME,...,NUMBER" line of a command's output.

    One between two probes that agree is also there as "NAME@together" or "NAME@apart".
    """
    lines = re.findall(r"(?m)^([\w/-]+),(?:.*,)?(-?[\d.]+)$", output_of(command, tls, prefix))
    places = [
        name == "placement" and PLACEMENTS[float(value) < HOPS_TOGETHER] for name, value in lines
    ]
    figures = {name: float(value) for name, value in lines}
    for before, (name, value), after in zip(places, lines[1:], places[2:], strict=False):
        if before and before == after:
            figures[f"{name}@{before}"] = float(value)
    return figures


def require_loaded(prefix: Path, loader_logs: Iterable[Path]) -> None:
    loaded = {
        Path(path).resolve()
        for log in loader_logs
        for path in re.findall(
            r"calling init: (\S*/libuc[ptsm][.-]\S*)", log.read_text(errors="replace")
        )
    }
    if not loaded or any(prefix not in path.parents for path in loaded):
        raise RunError(f"wanted the libraries of {prefix}, but loaded {sorted(map(str, loaded))}")


@dataclass(frozen=True)
class Comparison:
    """Pairs of runs, ours first. A virtual machine's speed drifts, so each pair is back to back."""

    pairs: list[tuple[Figures, Figures]]

    def ours(self, name: str) -> float:
        return statistics.median(ours[name] for ours, _ in self.pairs)

    def theirs(self, name: str) -> float:
        return statistics.median(theirs[name] for _, theirs in self.pairs)

    def ratio(self, name: str) -> float:
        return statistics.median(ours[name] / theirs[name] for ours, theirs in self.pairs)

    def times(self, name: str) -> list[str]:
        """Table cells for a figure that is a rate: our time, their time, and how much faster."""
        return [
            number(1e6 / self.ours(name)),
            number(1e6 / self.theirs(name)),
            f"{self.ratio(name):.2f}x",
        ]

    def placed(self, name: str, placement: str) -> tuple[float, float] | None:
        """Each side's median over its runs in one placement, if both have had two."""
        key = f"{name}@{placement}"
        ours, theirs = (
            [it[key] for it in side if key in it] for side in zip(*self.pairs, strict=True)
        )
        if min(len(ours), len(theirs)) < 2:
            return None
        return statistics.median(ours), statistics.median(theirs)

    def times_by_placement(self, name: str) -> list[str]:
        cells = []
        for placement in PLACEMENTS:
            if rates := self.placed(name, placement):
                cells += [*(number(1e6 / rate) for rate in rates), f"{rates[0] / rates[1]:.2f}x"]
            else:
                cells += ["-"] * 3
        return cells

    def ratios_by_placement(self, name: str) -> list[str]:
        return self.times_by_placement(name)[2::3]


@dataclass
class Session:
    """What was asked for on the command line, and what has gone wrong so far."""

    prefix: Path
    out: Path
    wanted: Callable[[str], object]
    pairs: int | None
    effort: float  # scales iteration counts and durations
    sizes: list[int]
    errors: list[str] = field(default_factory=list)

    def build(self, name: str, *libraries: str) -> Path:
        flags = [*STRICT_C, *(f"-l{library}" for library in libraries)]
        return compile_c(HERE / f"{name}.c", self.out / "bin", upstream(), *flags)

    def compare(
        self, what: str, command: str, tls: str, pairs: int, rival: str | None = None
    ) -> Comparison | None:
        """Alternates `command` on this library with it, or with `rival`, on upstream."""
        try:
            return Comparison(
                [
                    (run(command, tls, self.prefix), run(rival or command, tls))
                    for _ in range(self.pairs or pairs)
                ]
            )
        except RunError as error:
            self.errors.append(f"{what}: {error}")
            return None


def number(value: float) -> str:
    """Three significant digits, or more rather than an exponent."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def size_name(size: int) -> str:
    unit, name = next(
        pair for pair in ((1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")) if size % pair[0] == 0
    )
    return f"{size // unit} {name}"


def table(title: str, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A Markdown section, aligned so that it also reads well in a terminal. Empty if no rows."""
    if not rows:
        return ""
    widths = [
        max(4, *(len(cell) for cell in column)) for column in zip(heading, *rows, strict=True)
    ]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        rest = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
        return "| " + " | ".join([cells[0].ljust(widths[0]), *rest]) + " |\n"

    return f"### {title}\n\n" + "".join(map(line, [heading, rule, *rows])) + "\n"
