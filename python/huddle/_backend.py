"""The entry point through which ``torch.distributed`` finds the backend."""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.distributed as dist

from huddle import _shrinking
from huddle._loader import load_native


def register() -> None:
    load_native()
    _shrinking.install()
    # PyTorch makes the exception objects itself, so the attribute has to be on their class.
    culprit = functools.cached_property(_culprit)
    culprit.__set_name__(dist.DistBackendError, "culprit")
    dist.DistBackendError.culprit = culprit  # type: ignore[attr-defined]
    # PyTorch for ROCm calls its devices "cuda" too, but the library would not know their memory.
    devices = ["cpu"] if torch.version.hip else ["cpu", "cuda"]
    dist.Backend.register_backend("huddle", _create, extended_api=True, devices=devices)


def _culprit(error: BaseException) -> int | None:
    """The global rank that the error blames, if it is one of Huddle's and blames any."""
    return load_native().find_culprit(str(error))


def _create(group: Any, options: object) -> Any:
    """Makes the backend of one process group.

    `options` is the script's ``pg_options``. Gloo's options choose network devices and threads,
    which do not apply to Huddle and are ignored.
    """
    if getattr(options, "encryption_psk", None) is not None:
        raise ValueError(
            "Huddle cannot apply the encryption_psk of pg_options. It encrypts with a cluster key"
        )
    return load_native().create(
        group.store,
        group.group_rank,
        group.group_size,
        group.timeout,
        group.group_id,
        _shrinking.original_ranks(group.global_ranks_in_group),
        group.global_ranks_in_group,
        # PyTorch has this from 2.16 on.
        getattr(group, "enable_reconfigure", False)
        or getattr(options, "enable_reconfigure", False),
    )
