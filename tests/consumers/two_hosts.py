"""Jobs across two test hosts, on which `on-host` stands in for ssh."""

import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from case import HERE, PERFTESTS, PORT, Case, mpi_program
from harness import OMPI_UCX, TOOLS, peer

A, B = "10.77.1.1", "10.77.1.2"
ON_HOST = HERE / "on-host"
DOCTOR_PORT = 13338


def across(on_a: str, on_b: str = "", port: int = 0, first: str = "true") -> str:
    """Runs `first`, starts `on_b` and waits until it listens on `port`, and then runs `on_a`."""
    script = f"{ON_HOST} {A} {shlex.quote(on_a)}"
    if on_b:
        script = (
            f"{ON_HOST} {B} {shlex.quote(on_b)} & "
            f"until ip netns exec b ss -ltnH | grep -q ':{port} '; do "
            f"kill -0 $! || exit 1; sleep .02; done; {script} && wait $!"
        )
    return f"{TOOLS / 'hosts'} 2 sh -ec {shlex.quote(f'{first}; {script}')}"


def open_mpi(hosts: str = f"{A},{B}") -> str:
    return (
        f"{peer('ompi')}/bin/mpirun --prtemca plm_ssh_agent {ON_HOST} -H {hosts} "
        f"--bind-to none {OMPI_UCX} -n 2"
    )


def hydra(options: str = "") -> str:
    return (
        f"{peer('mpich')}/bin/mpiexec -launcher ssh -launcher-exec {ON_HOST} -hosts {A},{B} "
        f"-iface eth1 -genv MPIR_CVAR_CH4_NETMOD ucx {options} -n 2"
    )


def cases(prefix: Path, out: Path) -> Iterator[Case]:
    rucx, perftest = prefix / "bin/rucx", prefix / "bin/ucx_perftest"

    def job(launcher: Callable[[], str], mpi: str, program: str) -> str:
        return across(f"{rucx} run {launcher()} {mpi_program(program, mpi, out)}")

    def reports() -> str:
        rank = f"{rucx} run --report-json job.json {mpi_program('mpi', 'ompi', out)}"
        return across(f"{rucx} run {open_mpi()} {rank} && {rucx} report job*.json")

    def every_perftest() -> str:
        lines = [f"{test} -t {test}" for test in PERFTESTS]
        lines += [f"{it}_1m -t {it} -s 1m" for it in ("tag_bw", "ucp_am_lat", "ucp_put_lat")]
        write = f"printf '%s\\n' {shlex.join(lines)} > batch"
        client = f"{rucx} run {perftest} {B} -b batch -n 50 -f"
        return across(client, str(perftest), PORT, write)

    def doctor(first: str) -> str:
        listen = f"{rucx} doctor --listen"
        return across(f"{rucx} run {rucx} doctor --peer {B}", listen, DOCTOR_PORT, first)

    def case(name: str, command: partial[str], expect: str = "verified") -> Case:
        return Case(f"hosts/{name}", command, f"(?sm){expect}", preload=False)

    yield case("openmpi", partial(job, open_mpi, "ompi", "mpi"))
    # Only `mpirun` is on the first host. When a spawn spans hosts, this release's daemons read past
    # their buffers and may crash, on upstream UCX too.
    yield case("openmpi-spawn", partial(job, partial(open_mpi, f"{B}:4"), "ompi", "spawn"))
    # By default Hydra passes on all variables, with no help from `rucx run`.
    few_variables = partial(hydra, "-genvlist LD_DEBUG,LD_DEBUG_OUTPUT")
    yield case("mpich", partial(job, few_variables, "mpich", "mpi"))
    yield case("mpich-spawn", partial(job, hydra, "mpich", "spawn"))
    yield case(
        "reports", partial(reports), r"^ +0  a .*tcp/eth1.*^ +1  b .*processes 2,[^\n]*errors 0$"
    )
    rows = ".*".join(rf"^{test} +50 " for test in [*PERFTESTS, "ucp_put_lat_1m"])
    yield case("perftest", partial(every_perftest), rows)
    works = r"^ok +peer +tcp from {0} to {0}"
    yield case("doctor", partial(doctor, "true"), f"{works.format('eth1')}.*{works.format('eth2')}")
    # A wrong hardware address loses all that is sent over the second link.
    cut = "ip -n a neighbour add 10.77.2.2 lladdr 02:00:00:00:00:01 dev eth2"
    warning = rf"{works.format('eth1')}.*^WARN +peer +tcp/eth2 reaches no device"
    yield case("doctor-cut", partial(doctor, cut), warning)
