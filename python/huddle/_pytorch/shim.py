"""Loads the shim, the C++ part of the backend, which is compiled for one release of PyTorch."""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

import torch

from huddle._pytorch import release

PACKAGE = Path(__file__).parents[1]
PREBUILT = PACKAGE / "shims"
LIBRARY = PACKAGE / "lib" / "libhuddle.so.0"


class Shim(Protocol):
    """The interface of the extension module, which python/pytorch/module.cc defines."""

    Backend: type[Any]
    Options: type[Any]
    Device: type[Any]

    def set_default_group(self, group: torch.distributed.ProcessGroup | None, /) -> None: ...

    def add_shortcut(self, general: Callable[..., None], /) -> Callable[..., None]: ...

    def run_hook(self, hook: Callable[..., object], state: object, bucket: object, /) -> object: ...

    def leave_idle_groups(self) -> None: ...

    def find_culprit(self, text: str, /) -> int | None: ...

    def empty(self, sizes: Sequence[int], dtype: torch.dtype, /) -> torch.Tensor: ...


@functools.cache
def load() -> Shim:
    """Raises an ImportError that says what to do, if there is no shim and none can be built."""
    if not torch.distributed.is_available():
        raise ImportError("huddle-ccl needs torch.distributed, which this PyTorch is built without")
    folder = Path(torch.__file__).parent
    interface = release.interface_name(folder, torch.__version__)
    path = next(PREBUILT.glob(f"{interface}.so"), None)
    if path is None:
        from huddle._pytorch import compiling

        path = compiling.provide_shim(folder, interface)
    # A shim that was built here may serve several installations, so it has no path to the library.
    ctypes.CDLL(str(LIBRARY))
    loader = importlib.machinery.ExtensionFileLoader("huddle._shim", str(path))
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
    module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return cast(Shim, module)
