"""GPU memory. On the stand-in driver only counts mean anything, and on a real one only times."""

import os
from collections.abc import Iterator

from harness import Session, number, table

TRANSPORTS = {"ipc": "sm,self,cuda_copy,cuda_ipc", "tcp": "tcp,self,cuda_copy"}
TITLE = "A batch of 2,048 blocks of 32 KiB of GPU memory"


def gpu(session: Session) -> Iterator[str]:
    """driver calls and staged bytes on the stand-in in $STANDIN, or else times on a GPU"""
    standin = os.environ.get("STANDIN")
    rows = []
    for transport, tls in TRANSPORTS.items():
        for how in ("put", "get", "tag"):
            if not session.wanted(name := f"gpu/{transport}/{how}"):
                continue
            command = f"{session.build('gpu_blocks', 'ucp', 'dl')} {how}"
            command = f"LD_LIBRARY_PATH={standin} {command}" if standin else command
            if not (result := session.compare(name, command, tls, 1 if standin else 5)):
                continue
            sides = (result.ours, result.theirs)
            counts = [number(side("calls")) for side in sides]
            counts += [number(side("staged") / (1 << 20)) for side in sides]
            rows.append([name, *(counts if standin else result.times("rate"))])
    if standin:
        heading = ["Row", "Calls: rucx", "Upstream", "Staged MiB: rucx", "Upstream"]
        yield table(f"{TITLE}, on the stand-in driver", heading, rows)
    else:
        yield table(TITLE, ["Row", "rucx (us)", "Upstream (us)", "Faster by"], rows)
