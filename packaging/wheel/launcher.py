"""The `rucx` command. This package's folder is an install of rucx."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores this signal, and the user's program would inherit that.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "rucx", ["rucx", *sys.argv[1:]])
