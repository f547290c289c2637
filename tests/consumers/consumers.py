"""Runs programs that were built for upstream UCX on an install of this library.

A case passes if it exits with 0, prints what it should, and loads no other UCX.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gpu_programs
import python_programs
import two_hosts
from case import PERFTESTS, PORT, PYTHON_SETTINGS, Case, mpi_program
from harness import (
    OMPI_ANY,
    OMPI_UCX,
    TRANSPORTS,
    RunError,
    client_server,
    compile_c,
    last_lines,
    output_of,
    peer,
)

UCT_DEVICES = {"shm": ("posix", "memory"), "tcp": ("tcp", "lo")}

# These modules fail or hang under Open MPI on upstream UCX 1.22 too.
MPI4PY_SKIPS = {
    "ompi/test_comm_inter",  # Open MPI cannot make an intercommunicator from groups
    "ompi/test_spawn",  # does not end in 40 s over shared memory
    "ompi/test_ulfm",  # pml/ucx cannot revoke
    "ompi/test_util_sync",  # hangs in osc/ucx
}


def launcher(mpi: str) -> str:
    """Starts two ranks, which use UCX even though they share a host."""
    if mpi == "mpich":
        return f"MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_NOLOCAL=1 {peer(mpi)}/bin/mpiexec -n 2"
    return f"{peer(mpi)}/bin/mpirun -n 2 --oversubscribe --bind-to none {OMPI_UCX}"


def parallel_libraries(out: Path) -> Iterator[Case]:
    def program(name: str, mpi: str, *libraries: str) -> Path:
        return mpi_program(name, mpi, out, *libraries)

    def openshmem() -> str:
        return (
            f"{peer('ompi')}/bin/oshrun -n 2 --oversubscribe {OMPI_UCX} --mca spml ucx "
            f"--mca atomic ucx {program('shmem', 'ompi', '-loshmem')}"
        )

    def ucc() -> str:
        return (
            f"UCC_TLS=ucp,self UCC_CLS=basic UCC_COLL_TRACE=info {peer('ompi')}/bin/mpirun -n 2 "
            f"--oversubscribe {OMPI_ANY} --mca pml ucx --mca btl self --mca coll_ucc_enable 1 "
            f"--mca coll_ucc_priority 100 {program('mpi', 'ompi')} two-sided"
        )

    yield Case("openmpi", lambda: f"{launcher('ompi')} {program('mpi', 'ompi')}")
    yield Case("mpich", lambda: f"{launcher('mpich')} {program('mpi', 'mpich')}")
    yield Case("openshmem", openshmem)
    # UCC falls back silently, so its trace must name the UCX transport.
    yield Case("ucc", ucc, r"(?s)(?=.*\{TL_UCP\}).*verified")


def upstream_examples(out: Path, transport: str) -> Iterator[Case]:
    def example(name: str, options: str, address_flag: str = "-n", exits: bool = True) -> str:
        source = peer("ompi") / f"share/ucx/examples/{name}.c"
        binary = compile_c(source, out, peer("ompi"), "-lucp", "-luct", "-lucs", "-lm")
        server = f"{binary} {options}"
        return client_server(server, f"{server} {address_flag} 127.0.0.1", PORT, exits)

    for suffix, options in (("", ""), ("-wakeup", "-w")):
        command = partial(example, "ucp_hello_world", options)
        yield Case(f"ucp_hello_world{suffix}", command, "UCP TEST SUCCESS")
    tl, device = UCT_DEVICES[transport]
    yield Case("uct_hello_world", partial(example, "uct_hello_world", f"-t {tl} -d {device}"), "")
    if transport == "tcp":
        for api in ("tag", "am", "stream"):
            command = partial(example, "ucp_client_server", f"-c {api}", "-a", exits=False)
            yield Case(f"ucp_client_server-{api}", command, "")


def upstream_tools(transport: str) -> Iterator[Case]:
    def perftest(options: str) -> str:
        tool = f"{peer('ompi')}/bin/ucx_perftest {options}"
        return client_server(tool, f"{tool} -n 500 -w 10 127.0.0.1", PORT)

    def io_demo() -> str:
        tool = f"{peer('ompi')}/bin/io_demo -p {PORT} -d 1024:524288 -q"
        client = f"{tool} -o read,write -i 2000 -w 16 127.0.0.1"
        return client_server(tool, client, PORT, server_exits=False)

    for test in PERFTESTS:
        yield Case(f"perftest-{test}", partial(perftest, f"-t {test}"), "Final")
    tl, device = UCT_DEVICES[transport]
    yield Case("perftest-uct", partial(perftest, f"-t am_lat -x {tl} -d {device}"), "Final")
    if transport == "tcp":
        yield Case("io_demo", io_demo, "OK")


def mpi4py() -> Iterator[Case]:
    tests = peer("mpi4py-tests") / "test"

    def module(mpi: str, name: str) -> str:
        return (
            f"{PYTHON_SETTINGS} {launcher(mpi)} {peer(mpi)}/bin/python {tests}/main.py "
            f"--no-builddir -i '^{name}.py' -x testDistgraphcomm"
        )

    for mpi in ("ompi", "mpich"):
        for name in sorted(path.stem for path in tests.glob("test_*.py")):
            if f"{mpi}/{name}" not in MPI4PY_SKIPS:
                yield Case(f"mpi4py/{mpi}/{name}", partial(module, mpi, name), "OK")


def problem_of(case: Case, tls: str, prefix: Path) -> str | None:
    try:
        output = output_of(case.command(), tls, prefix, case.preload)
    except RunError as error:
        return str(error)
    return None if re.search(case.expect, output) else f"no {case.expect!r}: {last_lines(output)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="the install to test")
    parser.add_argument("--filter", type=re.compile, default="", help="regex on TRANSPORT/NAME")
    parser.add_argument("--mpi4py", action="store_true", help="also run mpi4py's test suite")
    parser.add_argument("--ucxx-source", type=Path, help="also run the suite of this checkout")
    parser.add_argument("--nixl-source", type=Path, help="also run the suite of this checkout")
    parser.add_argument("--out", type=Path, default=Path("target/consumers"))
    parser.add_argument("--standin", type=Path, default=Path("target/tmp/standin"))
    options = parser.parse_args()
    prefix, out = options.prefix.resolve(), options.out.resolve()
    over_tcp = [
        *python_programs.cases(prefix, options.ucxx_source, options.nixl_source),
        *two_hosts.cases(prefix, out),
    ]

    ran = failed = 0
    for transport, tls in TRANSPORTS.items():
        for case in (
            *parallel_libraries(out),
            *upstream_examples(out, transport),
            *upstream_tools(transport),
            *gpu_programs.cases(prefix, out, options.standin.resolve(), transport),
            *(over_tcp if transport == "tcp" else ()),
            *(mpi4py() if options.mpi4py else ()),
        ):
            if options.filter.search(name := f"{transport}/{case.name}"):
                problem = problem_of(case, tls, prefix)
                print(f"FAIL {name}: {problem}" if problem else f"ok   {name}", flush=True)
                ran += 1
                failed += bool(problem)
    if not ran:
        parser.error(f"no case matches {options.filter.pattern!r}")
    print(f"{ran - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
