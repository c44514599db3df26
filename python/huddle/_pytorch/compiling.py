"""Builds the shim for a PyTorch that the package has none for, and keeps it in the user's cache."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

from huddle._pytorch.shim import LIBRARY, PACKAGE, PREBUILT

SOURCE = PACKAGE / "shim-source"


def provide_shim(torch_folder: Path, interface: str) -> Path:
    """Many processes may call this together. One builds, and the others wait for it."""
    sources = sorted(path for path in SOURCE.rglob("*") if path.is_file())
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]
    home_cache = os.path.expanduser("~/.cache")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home_cache, "huddle", "shims")
    if not cache.is_absolute():
        raise _no_shim("has no folder to keep one in. Set XDG_CACHE_HOME to an absolute path")
    shim = cache / f"{interface}-{digest}-{sysconfig.get_config_var('SOABI')}.so"
    if os.path.exists(shim):
        return shim

    command = _command(torch_folder)
    log = shim.with_suffix(".log")
    try:
        earlier_failure = _stamp(log)
        cache.mkdir(parents=True, exist_ok=True)
        with shim.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # A build that has failed while this process waited would fail for it too.
            if not shim.exists() and _stamp(log) == earlier_failure:
                _build(command, [path for path in sources if path.suffix == ".cc"], shim, log)
    except OSError as error:
        raise _no_shim(
            f"cannot keep one in {cache}: {error.strerror}. Set XDG_CACHE_HOME to another folder"
        ) from None
    if not shim.exists():
        raise _no_shim(f"could not build one: see {log}. It needs GCC 11 or later, named in CXX")
    return shim


def _command(torch_folder: Path) -> list[str]:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise _no_shim(f"there is no {compiler[0]} to build one. Install g++, or name one in CXX")
    include = torch_folder / "include"
    python_include = Path(sysconfig.get_path("include"))
    if not (include / "ATen").exists():
        raise _no_shim(f"cannot build one without the headers in {include}. Reinstall PyTorch")
    if not (python_include / "Python.h").exists():
        raise _no_shim("cannot build one without Python's headers. Install python3-dev")
    # Triton comes with CUDA's headers, of which PyTorch's own wheels bring only some.
    cuda_include = torch_folder.parent / "triton/backends/nvidia/include"
    system = [include, include / "torch/csrc/api/include", python_include, cuda_include]
    return [
        *compiler,
        *["-std=c++20", "-O2", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"],
        *["-DNDEBUG", "-DUSE_DISTRIBUTED"],
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *[f"-I{SOURCE}", f"-I{PACKAGE / 'include'}", *(f"-isystem{it}" for it in system)],
        *["-xc++", "-", "-xnone", str(LIBRARY)],
        *[f"-L{torch_folder / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"],
    ]


def _build(command: list[str], sources: list[Path], shim: Path, log: Path) -> None:
    print(
        f"huddle: building its backend for PyTorch {torch.__version__}, once, in {shim.parent}",
        file=sys.stderr,
        flush=True,
    )
    # Machines that share the cache may not share its lock, so the shim appears whole or not at all.
    draft = shim.with_suffix(f".{os.urandom(8).hex()}")
    try:
        built = subprocess.run(
            [*command, "-o", draft],
            input=b"".join(b'#include "%s"\n' % bytes(it.relative_to(SOURCE)) for it in sources),
            cwd=SOURCE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if built.returncode == 0:
            draft.rename(shim)
        else:
            log.write_bytes(built.stdout)
    finally:
        draft.unlink(missing_ok=True)


def _stamp(log: Path) -> int | None:
    return log.stat().st_mtime_ns if log.exists() else None


def _no_shim(reason: str) -> ImportError:
    served = ", ".join(sorted(path.name.rpartition("-")[0] for path in PREBUILT.glob("*.so")))
    others = f", or use a PyTorch that it has one for: {served}" if served else ""
    return ImportError(
        f"huddle-ccl has no backend for this PyTorch {torch.__version__}, and {reason}. "
        f"Or upgrade huddle-ccl{others}"
    )
