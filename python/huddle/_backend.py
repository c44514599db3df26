"""The entry point through which ``torch.distributed`` finds the backend."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from huddle._loader import load_native


def register() -> None:
    load_native()
    # PyTorch for ROCm calls its devices "cuda" too, but the library would not know their memory.
    devices = ["cpu"] if torch.version.hip else ["cpu", "cuda"]
    dist.Backend.register_backend("huddle", _create, extended_api=True, devices=devices)


def _create(group: Any, options: object) -> Any:
    """`options` are a script's ``pg_options``. Gloo's choose devices and threads, and are moot."""
    del options
    return load_native().create(
        group.store,
        group.group_rank,
        group.group_size,
        group.timeout,
        group.group_id,
        group.global_ranks_in_group,
    )
