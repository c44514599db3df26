"""The last step of ``shrink_group``, which makes a process group of the survivors' backend.

PyTorch's version of this step was written for NCCL. It registers a CPU backend as Gloo, and DDP
then casts the backend to Gloo's class. It also mistakes the excluded group ranks for global ranks,
and leaves a subgroup's survivors with a count of groups that is one higher than the other ranks'.
So this module replaces the step for Huddle's groups.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from huddle._loader import load_native

# These are PyTorch's private functions. The package runs only with the release it was built for.
_c10d: Any = distributed_c10d


@functools.cache
def install() -> None:
    original = _c10d._finalize_shrunk_group

    # PyTorch passes the flags from 2.16 on.
    def finalize(parent_info: Any, excluded: set[int], backend: Any, *flags: int) -> Any:
        if not isinstance(backend, load_native().Backend):
            return original(parent_info, excluded, backend, *flags)
        return _replace(parent_info["process_group"], excluded, backend, flags)

    _c10d._finalize_shrunk_group = finalize


def original_ranks(ranks: Sequence[int]) -> list[int]:
    """Converts ranks of the current default group to those given to ``init_process_group``.

    PyTorch renumbers the survivors when the default group shrinks. Huddle keeps the original
    numbers, so that an excluded rank is never mistaken for the one that has taken its number.
    """
    world: Any = dist.group.WORLD
    for device in world._device_types if world is not None else ():
        backend = world._get_backend(device)
        if isinstance(backend, load_native().Backend):
            members = backend.members
            return [members[rank] for rank in ranks]
    return list(ranks)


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
    custom = dist.ProcessGroup.BackendType.CUSTOM
    for device in parent._device_types:
        if parent._get_backend(device).name() == backend.name():
            group._register_backend(device, custom, backend)
    group._set_default_backend(custom)
    group._set_group_name(name)
    group._set_group_desc("default:shrunken" if is_default else f"{parent.group_name}:shrunk")

    if is_default:
        _c10d._destroy_all_other_groups(exclude_group=parent)
    _c10d._cleanup_original_group(parent, is_default, *flags)
    if is_default:
        _c10d._update_default_pg(group)
        global_ranks = list(range(backend.size()))
    _c10d._register_pg_in_world(
        group,
        backend_name=backend_name,
        store=store,
        group_name=name,
        backend_config=backend_config,
        rank_mapping={global_rank: rank for rank, global_rank in enumerate(global_ranks)},
        add_to_default_tag=True,
    )
    return group
