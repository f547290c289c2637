"""UCXX, Dask and NIXL from their wheels, and their own test suites."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from case import HERE, PYTHON_SETTINGS, Case
from harness import peer

PYTEST = "-m pytest -q -p no:cacheprovider"
# pytest's last line, when some tests passed or all need a GPU.
PYTEST_END = r"(?m)^\d+ (passed|skipped)"


def cases(prefix: Path, ucxx_source: Path | None, nixl_source: Path | None) -> Iterator[Case]:
    """No package holds the suites of UCXX and NIXL, so they come from checkouts."""

    def python(arguments: object, interpreter: str = "ompi") -> str:
        # UCXX's wheel needs the C++ library of the environment, and NIXL's bundles UCX under other
        # names, which preloading alone does not replace.
        return (
            f"{PYTHON_SETTINGS} PYTHONPATH={peer('wheels')}:{peer('dask')} "
            f"LD_LIBRARY_PATH={peer(interpreter)}/lib "
            f"{prefix}/bin/rucx run {peer(interpreter)}/bin/python {arguments}"
        )

    for name in ("ucxx", "dask", "nixl"):
        yield Case(name, partial(python, HERE / f"{name}_check.py"), preload=False)

    def ucxx_module(path: Path) -> str:
        # A copy, so that the checkout's own `ucxx` folder does not hide the wheel's.
        run = python(f"{PYTEST} --asyncio-mode=auto tests/{path.name}")
        # pytest exits with 5 if it skips a whole module.
        return f"cp -r {path.parent} tests && UCXPY_IFNAME=lo {run} || test $? = 5"

    if ucxx_source:
        for path in modules(ucxx_source / "python/ucxx/ucxx", "_lib*/tests/test_*.py"):
            name = f"ucxx-suite/{path.parent.parent.name}/{path.stem}"
            yield Case(name, partial(ucxx_module, path), PYTEST_END, preload=False)
    if nixl_source:
        for path in modules(nixl_source / "test/python", "test_*.py"):
            command = partial(python, f"{PYTEST} {path}", "torch")
            yield Case(f"nixl-suite/{path.stem}", command, PYTEST_END, preload=False)


def modules(folder: Path, pattern: str) -> list[Path]:
    if found := sorted(folder.resolve().glob(pattern)):
        return found
    raise SystemExit(f"{folder} has no {pattern}")
