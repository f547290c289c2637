"""Two real hosts over their RDMA fabric, by upstream's ucx_perftest on each library."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import (
    LIBRARIES,
    TIME_LIMIT_S,
    Comparison,
    Figures,
    RunError,
    Session,
    last_lines,
    size_name,
    table,
    upstream,
)

PORT = 13337
# Each test, with whether it is run at every size.
TESTS = {
    "tag_lat": True,
    "tag_bw": True,
    "ucp_am_lat": True,
    "ucp_put_bw": True,
    "ucp_get": True,
    "ucp_fadd": False,
}
SIZES = (8, 1 << 10, 8 << 10, 64 << 10, 1 << 20, 16 << 20)


def on(host: str, script: str) -> list[str]:
    return [*shlex.split(os.environ.get("LAUNCHER") or "ssh -o BatchMode=yes"), host, script]


def perftest(prefix: Path | None, arguments: str) -> str:
    """A shell command. It takes this process's UCX_ settings along."""
    settings = {"UCX_TLS": "ib"} | {k: v for k, v in os.environ.items() if k.startswith("UCX_")}
    libraries = [f"{prefix}/lib/{it}" for it in LIBRARIES] if prefix else []
    settings["LD_PRELOAD"] = ":".join(libraries)
    program = str(upstream() / "bin/ucx_perftest")
    words = ["timeout", str(TIME_LIMIT_S), "env", *(f"{k}={v}" for k, v in settings.items())]
    # The loader would only warn of a library that is missing, and go on with upstream's.
    check = f"ls {shlex.join([program, *libraries])} >/dev/null"
    return f"{check} && {shlex.join([*words, program])} -p {PORT} {arguments}"


def rate(hosts: list[str], prefix: Path | None, arguments: str) -> Figures:
    """Messages a second, with the server on the first host."""
    listens = f"ss -ltnH | grep -q ':{PORT} '"
    serve = (
        f"({perftest(prefix, '')}) 2>&1 & "
        f"until {listens}; do kill -0 $! 2>/dev/null || exit 1; sleep .05; done; echo ready; wait"
    )
    client = perftest(prefix, f"{shlex.quote(hosts[0].split('@')[-1])} {arguments} -f -v")
    pipe, merged, nothing = subprocess.PIPE, subprocess.STDOUT, subprocess.DEVNULL
    with subprocess.Popen(
        on(hosts[0], serve), stdin=nothing, stdout=pipe, stderr=merged, text=True
    ) as server:
        assert server.stdout
        output = ""
        for line in server.stdout:
            if line == "ready\n":
                break
            output += line
        else:
            raise RunError(f"no server started on {hosts[0]}: {last_lines(output)}")
        done = subprocess.run(
            on(hosts[1], client), stdin=nothing, stdout=pipe, stderr=merged, text=True, check=False
        )
        found = re.findall(r"(?m)^[\d., ]+,([\d.]+)$", done.stdout)
        if done.returncode or not found:
            server.kill()
            raise RunError(f"{prefix or 'upstream'} on {hosts[1]}: {last_lines(done.stdout)}")
        server.communicate()
    return {"rate": float(found[-1])}


def verbs(session: Session) -> Iterator[str]:
    """Two hosts that have RDMA, and this install at the same path: HOSTS=a,b."""
    hosts = re.findall(r"[^,\s]+", os.environ.get("HOSTS", ""))
    if not hosts:
        print("verbs: skipped, since it needs HOSTS=a,b\n")
        return
    if len(hosts) != 2:
        raise RunError(f"HOSTS must name two hosts, not {len(hosts)}")
    rows = []
    for test, is_swept in TESTS.items():
        for size in SIZES if is_swept else SIZES[:1]:
            if not session.wanted(f"verbs/{test}/{size}"):
                continue
            count = max(20, int(session.effort * min(100_000, (4 << 30) // size)))
            arguments = f"-t {test} -s {size} -n {count} -w {count // 10}"
            pairs = [
                (rate(hosts, session.prefix, arguments), rate(hosts, None, arguments))
                for _ in range(session.pairs or 3)
            ]
            rows.append([test, size_name(size), *Comparison(pairs).times("rate")])
    heading = ["Test", "Size", "rucx (us)", "Upstream (us)", "Faster by"]
    yield table(f"Verbs, from {hosts[1]} to {hosts[0]}", heading, rows)
