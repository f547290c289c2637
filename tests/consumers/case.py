"""What the lists of cases share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import STRICT_C, compile_c, peer

HERE = Path(__file__).resolve().parent
PORT = 13337  # the default of ucx_perftest and of the examples
PYTHON_SETTINGS = "PYTHONDONTWRITEBYTECODE=1 OPENBLAS_NUM_THREADS=1"
PERFTESTS = [
    "tag_lat",
    "tag_bw",
    "tag_sync_lat",
    "tag_sync_bw",
    "ucp_put_lat",
    "ucp_put_bw",
    "ucp_get",
    "ucp_add",
    "ucp_fadd",
    "ucp_swap",
    "ucp_cswap",
    "stream_bw",
    "stream_lat",
    "ucp_am_lat",
    "ucp_am_bw",
]


@dataclass(frozen=True)
class Case:
    name: str
    # Called only if the case is wanted, since it may fetch and compile.
    command: Callable[[], str]
    expect: str = "verified"
    preload: bool = True


def mpi_program(name: str, mpi: str, out: Path, *libraries: str) -> Path:
    return compile_c(HERE / f"{name}.c", out, peer(mpi), *STRICT_C, *libraries, "-lmpi")
