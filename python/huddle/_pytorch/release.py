"""Names the binary interface of a PyTorch, which decides the shim that it needs.

This file imports neither PyTorch nor the package, because the build runs it as a script: with a
PyTorch's folder it prints that name, and with no argument the folder of the PyTorch that pip is
installing beside, if there is one.
"""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

# The headers of the classes that the shim derives from or lays out. PyTorch does not promise that a
# patch release leaves them alone, though none has changed them so far.
_HEADERS = [
    "ATen/ThreadLocalState.h",
    "ATen/core/ivalue_inl.h",
    "c10/core/TensorImpl.h",
    "pybind11/detail/internals.h",
    "torch/csrc/distributed/c10d/Backend.hpp",
    "torch/csrc/distributed/c10d/ProcessGroupGloo.hpp",
    "torch/csrc/distributed/c10d/Store.hpp",
    "torch/csrc/distributed/c10d/Types.hpp",
    "torch/csrc/distributed/c10d/Work.hpp",
]


def interface_name(folder: Path, version: str) -> str:
    """Gives a name such as "2.16-1f0c3a9e", which is also a pattern for `Path.glob`.

    The patch releases of a release share it, and so do its builds for different accelerators. It
    ends in a wildcard if the headers have been deleted, as they are from some images.
    """
    release = re.fullmatch(r"(\d+\.\d+)\.\d+(\+(?!git).*)?", version)
    series = release[1] if release else version
    include = folder / "include"
    if not (include / "ATen").exists():
        return f"{series}-*"
    digest = hashlib.sha256()
    for header in _HEADERS:
        # A PyTorch that was built with the system's pybind11 has none of its own.
        if (include / header).exists():
            digest.update((include / header).read_bytes())
    return f"{series}-{digest.hexdigest()[:8]}"


def _version_in(folder: Path) -> str:
    text = (folder / "version.py").read_text()
    found = re.search(r"""^__version__.*?=\s*['"]([^'"]+)""", text, re.MULTILINE)
    return found[1] if found else sys.exit(f"cannot tell which release the PyTorch in {folder} is")


def _installed_folder() -> str:
    probe = "import importlib.util as u; it = u.find_spec('torch'); print(it and it.origin or '')"
    # pip hides the environment from an isolated build through PYTHONPATH, which -E ignores.
    origin = subprocess.check_output([sys.executable, "-P", "-E", "-c", probe])
    return os.path.dirname(os.fsdecode(origin).strip())


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(interface_name(Path(sys.argv[1]), _version_in(Path(sys.argv[1]))), end="")
    else:
        print(_installed_folder(), end="")
