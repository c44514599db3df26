"""The entry point that every ``import torch`` runs.

It is outside the ``huddle`` package, so that it imports nothing unless it has work to do. Until
then, a program's own module of that name cannot break ``import torch``.
"""

import os
import sys
from typing import Any


def run() -> None:
    value = os.environ.get("HUDDLE_REPLACE_GLOO", "").lower()
    if value not in ("", "0", "off", "1", "on"):
        raise ValueError(f"HUDDLE_REPLACE_GLOO is {value!r}, but must be 1 or 0")
    backends = getattr(sys.modules["torch"].distributed, "Backend", None)
    if backends is None:  # This PyTorch is built without torch.distributed.
        return
    # From 2.14 on, PyTorch looks for a backend's own entry point when its name is first used.
    if not hasattr(backends, "_ensure_backend_registered"):
        backends.register_backend("huddle", _create, extended_api=True, devices=devices())
    # A namespace of operators is a module, so this function sees the names that it lacks.
    vars(sys.modules["torch"].ops.huddle)["__getattr__"] = _load_operator
    if value in ("1", "on"):
        from huddle._pytorch import gloo

        gloo.replace()


def devices() -> list[str]:
    """The devices that the name "huddle" claims. PyTorch takes a claim to mean that one exists."""
    # PyTorch for ROCm calls its devices "cuda" too, but the library would not know their memory.
    # Asking CUDA itself would be slow, and would break it in forked children.
    has_driver = any(map(os.path.exists, ["/dev/nvidiactl", "/dev/dxg", "/dev/nvhost-gpu"]))
    return ["cpu", "cuda"] if has_driver and sys.modules["torch"].version.cuda else ["cpu"]


def _load_operator(name: str) -> Any:
    if name not in ("all_reduce_", "_all_reduce"):
        # PyTorch then looks the name up in its dispatcher.
        raise AttributeError(name)
    from huddle._pytorch import operators

    operators.install()
    return getattr(sys.modules["torch"].ops.huddle, name)


def _create(group: Any, options: object) -> Any:
    from huddle._pytorch import backend

    return backend.create(group, options)
