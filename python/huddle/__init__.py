"""Huddle as a backend for ``torch.distributed``.

``init_process_group("huddle")`` works without importing this module. The module only adds
``empty``, which makes tensors that collectives use without a copy.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from huddle._build import VERSION

if TYPE_CHECKING:
    import torch

__all__ = ["__version__", "empty"]

__version__: str = VERSION


def empty(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    requires_grad: bool = False,
) -> torch.Tensor:
    """Like ``torch.empty``, but in CPU memory that the daemon reads and writes in place.

    The tensor can be made before any group exists, and any group may use it and its views.
    """
    import torch

    from huddle._loader import load_native

    # Let PyTorch parse the arguments, so that they mean the same and give the same errors.
    model = torch.empty(*size, dtype=dtype, device="meta")  # type: ignore[arg-type]
    return load_native().empty(model.shape, model.dtype).requires_grad_(requires_grad)
