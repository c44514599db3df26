"""Puts the programs that the package carries on the PATH."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def huddle() -> NoReturn:
    _become("huddle")


def huddled() -> NoReturn:
    _become("huddled")


def _become(name: str) -> NoReturn:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(Path(__file__).parent / "bin" / name)
    os.execv(program, [program, *sys.argv[1:]])
