"""Huddle's collectives on NumPy arrays, and its backend for ``torch.distributed``.

``join`` gives a group whose methods take arrays, and needs no PyTorch. The backend needs no import
of this module, which only adds ``empty`` for it.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from huddle._build import VERSION

if TYPE_CHECKING:
    import torch

    from huddle._arrays import Error, Group, Pending, array, join
else:
    # NumPy takes a while to import and starts threads, so it waits until it is needed.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'huddle' has no attribute {name!r}")
        from huddle import _arrays

        return globals().setdefault(name, getattr(_arrays, name))

    def __dir__() -> list[str]:
        return __all__


__all__ = ["Error", "Group", "Pending", "__version__", "array", "empty", "get_include", "join"]

__version__: str = VERSION


def get_include() -> str:
    """The folder of the C and C++ headers. The library is in ``lib`` beside it."""
    return os.path.join(os.path.dirname(__file__), "include")


def empty(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    requires_grad: bool = False,
) -> torch.Tensor:
    """Like ``torch.empty``, but in CPU memory that the daemon reads and writes in place.

    The tensor can be made before any group exists, and any group may use it and its views.
    """
    import torch

    from huddle._pytorch import shim

    # Let PyTorch parse the arguments, so that they mean the same and give the same errors.
    model = torch.empty(*size, dtype=dtype, device="meta")  # type: ignore[arg-type]
    return shim.load().empty(model.shape, model.dtype).requires_grad_(requires_grad)
