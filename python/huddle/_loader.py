"""Loads the C++ extension, which works only with the PyTorch that it was built for."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Protocol, cast

import torch

from huddle._build import TORCH_VERSION


class Native(Protocol):
    """The interface of the extension module, which python/native/module.cc defines."""

    Backend: type[Any]

    def create(
        self,
        store: object,
        rank: int,
        size: int,
        timeout: timedelta,
        name: str,
        members: Sequence[int],
        world_ranks: Sequence[int],
        awaits_reconfigure: bool,
        /,
    ) -> Any: ...

    def find_culprit(self, text: str, /) -> int | None: ...

    def empty(self, sizes: Sequence[int], dtype: torch.dtype, /) -> torch.Tensor: ...


@functools.cache
def load_native() -> Native:
    # Builds of one release for different accelerators, such as +cpu and +cu130, share an ABI.
    installed = torch.__version__.partition("+")[0]
    if installed != TORCH_VERSION:
        raise ImportError(
            f"huddle-ccl was built for PyTorch {TORCH_VERSION}, but this is PyTorch {installed}. "
            "Build it again, from its source: "
            "pip install --force-reinstall --no-deps --no-cache-dir SOURCE"
        )
    if not torch.distributed.is_available():
        raise ImportError("huddle-ccl needs torch.distributed, which this PyTorch is built without")
    return cast(Native, importlib.import_module("huddle._native"))
