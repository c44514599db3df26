"""The console scripts, which run the programs that are bundled in the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def huddle() -> NoReturn:
    _exec_program("huddle")


def huddled() -> NoReturn:
    _exec_program("huddled")


def _exec_program(name: str) -> NoReturn:
    # Python ignores these signals, and the program would inherit that setting.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(Path(__file__).parent / "bin" / name)
    os.execv(program, [program, *sys.argv[1:]])
