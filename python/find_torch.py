"""Finds the PyTorch to build for: the one in the environment that pip is installing into.

The extension works with one release, so the wheel must require exactly that. scikit-build-core
calls the two ``dynamic_metadata`` functions, and CMake runs this file as a script.
"""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

OLDEST = (2, 14)

_PROBE = (
    "import importlib.util as util; found = util.find_spec('torch');"
    "print(found and found.origin or '')"
)


class Torch(NamedTuple):
    folder: Path
    release: str


def find() -> Torch | None:
    # pip hides the environment from an isolated build through PYTHONPATH, which -E ignores. The
    # second attempt looks in pip's build environment, which has PyTorch only if the user's has not.
    for flags in (["-E"], []):
        probe = subprocess.run(
            [sys.executable, "-P", *flags, "-c", _PROBE], check=True, capture_output=True
        )
        if origin := os.fsdecode(probe.stdout).strip():
            return _describe(Path(origin).parent)
    return None


def _describe(folder: Path) -> Torch:
    # Importing PyTorch would take seconds, and its dependencies may be hidden.
    text = (folder / "version.py").read_text()
    found = re.search(r"""^__version__.*?=\s*['"]((\d+)\.(\d+)[^'"+]*)""", text, re.MULTILINE)
    if found is None:
        sys.exit(f"cannot tell which release the PyTorch in {folder} is")
    if (int(found[2]), int(found[3])) < OLDEST:
        sys.exit(
            f"huddle-ccl needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, "
            f"but {folder} holds {found[1]}"
        )
    return Torch(folder, found[1])


def require() -> Torch:
    return find() or sys.exit(f"{sys.executable} has no PyTorch. Install it first")


def get_requires_for_dynamic_metadata(_settings: Mapping[str, Any]) -> list[str]:
    return [] if find() else [f"torch>={OLDEST[0]}.{OLDEST[1]}"]


def dynamic_metadata(_settings: Mapping[str, Any], _project: Mapping[str, Any]) -> dict[str, Any]:
    return {"dependencies": [f"torch=={require().release}"]}


if __name__ == "__main__":
    print(*require(), sep=";", end="")
