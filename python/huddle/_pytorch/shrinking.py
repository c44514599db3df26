"""The last step of ``shrink_group``, which makes a process group of the survivors' backend.

PyTorch's version of this step was written for NCCL. It registers the backend for one device only,
and as Gloo or NCCL whatever its name. It also mistakes the excluded group ranks for global ranks,
and leaves a subgroup's survivors with a count of groups that is one higher than the other ranks'.
So this module replaces the step for Huddle's groups.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from huddle._pytorch import shim

# These are PyTorch's private functions.
_c10d: Any = distributed_c10d


@functools.cache
def install() -> None:
    original = _c10d._finalize_shrunk_group

    # PyTorch passes the flags from 2.16 on.
    def finalize(parent_info: Any, excluded: set[int], backend: Any, *flags: int) -> Any:
        if not is_huddle(backend):
            return original(parent_info, excluded, backend, *flags)
        return _replace(parent_info["process_group"], excluded, backend, flags)

    _c10d._finalize_shrunk_group = finalize


def is_huddle(backend: object) -> bool:
    # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps every backend.
    return isinstance(getattr(backend, "wrapped_pg", backend), shim.load().Backend)


def huddle_backend(group: Any) -> Any:
    """Huddle's backend in a process group, or None. No group means the default one."""
    group = group or dist.group.WORLD
    for device in getattr(group, "_device_types", ()):
        if is_huddle(backend := group._get_backend(device)):
            return getattr(backend, "wrapped_pg", backend)
    return None


def original_ranks(ranks: Sequence[int]) -> list[int]:
    """Converts ranks of the current default group to those given to ``init_process_group``.

    PyTorch renumbers the survivors when the default group shrinks. Huddle keeps the original
    numbers, so that an excluded rank is never mistaken for the one that has taken its number.
    """
    world = huddle_backend(None)
    members = world.members if world else None
    return [members[rank] if members else rank for rank in ranks]


def _replace(parent: Any, excluded: set[int], backend: Any, flags: tuple[int, ...]) -> Any:
    is_default = parent is dist.group.WORLD
    backend_name, parent_store = _c10d._world.pg_map[parent]
    backend_config = _c10d._world.pg_backend_config[parent]
    global_ranks = [
        global_rank
        for rank, global_rank in enumerate(dist.get_process_group_ranks(parent))
        if rank not in excluded
    ]
    identity = f"{parent.group_name}/{global_ranks}"
    name = hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()
    # The prefix must be new: later groups join under the default group's prefix, and their names
    # start again from 0.
    store = _c10d.PrefixStore(f"{name}/", parent_store)

    group = _c10d.ProcessGroup(store, backend.rank(), backend.size())
    group.bound_device_id = parent.bound_device_id
    types = dist.ProcessGroup.BackendType
    kind = types.GLOO if huddle_backend(parent).options.backend == "gloo" else types.CUSTOM
    for device in parent._device_types:
        if is_huddle(parent._get_backend(device)):
            group._register_backend(device, kind, backend)
    group._set_default_backend(kind)
    group._set_group_name(name)
    group._set_group_desc("default:shrunken" if is_default else f"{parent.group_name}:shrunk")

    if is_default:
        _c10d._destroy_all_other_groups(exclude_group=parent)
    _c10d._cleanup_original_group(parent, is_default, *flags)
    if is_default:
        _c10d._update_default_pg(group)
        global_ranks = list(range(backend.size()))
    register = (
        functools.partial(_c10d._register_pg_in_world, add_to_default_tag=True)
        if torch.__version__ >= "2.13"
        else _c10d._update_process_group_global_state
    )
    register(
        group,
        backend_name=backend_name,
        store=store,
        group_name=name,
        backend_config=backend_config,
        rank_mapping={global_rank: rank for rank, global_rank in enumerate(global_ranks)},
    )
    return group
