"""Makes Huddle's backends for ``torch.distributed``, and fits PyTorch's Python side to them."""

from __future__ import annotations

import contextvars
import functools
import inspect
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

import _huddle_autoload
from huddle._pytorch import operators, shim, shrinking

# What follows uses PyTorch's private functions.
_dist: Any = dist


class NewGroup(NamedTuple):
    """The group that PyTorch is making. It tells a backend some of this only after the join."""

    # This process's rank in the group, and the group's size.
    place: tuple[int, int]
    name: str
    ranks: Sequence[int]
    # The user's group_desc, or empty.
    label: str


new_group = contextvars.ContextVar[NewGroup | None]("huddle_new_group", default=None)


def register() -> None:
    """The entry point through which PyTorch finds the name "huddle"."""
    install()
    devices = _huddle_autoload.devices()
    dist.Backend.register_backend("huddle", create, extended_api=True, devices=devices)


def create(group: Any, pg_options: object) -> Any:
    """Makes the backend of one process group. Like Gloo, it takes nothing from `pg_options`."""
    install()
    if getattr(pg_options, "encryption_psk", None) is not None:
        raise ValueError(
            "Huddle cannot apply the encryption_psk of pg_options. It encrypts with a cluster key"
        )
    options = shim.load().Options("huddle")
    options._timeout = group.timeout
    # PyTorch has this from 2.14 on.
    awaits_reconfigure = any(getattr(it, "enable_reconfigure", False) for it in [group, pg_options])
    identity = prepare_join(options, group.group_id, group.global_ranks_in_group)
    return shim.load().Backend(
        group.store, group.group_rank, group.group_size, *identity, awaits_reconfigure
    )


def prepare_join(options: Any, name: str | None, ranks: Sequence[int]) -> tuple[Any, ...]:
    """Gives the arguments of the shim's Backend that say which group it is.

    `name` is PyTorch's, and None for a group that is built by hand. `ranks` are ranks of the
    default group. There are none for that group itself, whose name is a number, nor for a group
    that a program makes to reach the ranks of another job.
    """
    if multiprocessing.parent_process():
        _leave_before_exit(os.getpid())
    members = shrinking.original_ranks(ranks)
    if name is None:
        return options, "gloo", "", members, ranks, True
    options.group_name = name
    options.global_ranks_in_group = members
    is_default = not ranks and name.isdigit()
    made = new_group.get()
    label = made.label if made and made.name == name else ""
    spans_jobs = not ranks and not is_default
    return options, "world" if is_default else name, label, members, ranks, spans_jobs


@functools.cache
def _leave_before_exit(_pid: int) -> None:
    """A child that multiprocessing has forked ends with _exit, which would count as a death."""

    def leave() -> None:
        is_forked = multiprocessing.get_start_method() != "spawn"
        if is_forked and sum(not thread.daemon for thread in threading.enumerate()) == 1:
            shim.load().leave_idle_groups()

    multiprocessing.util.Finalize(None, leave, exitpriority=-sys.maxsize)


@functools.cache
def install() -> None:
    """Changes PyTorch where it assumes another backend. Other backends' groups work as before."""
    shim.load()
    operators.install()
    shrinking.install()
    # PyTorch makes the exception objects itself, so the attribute has to be on their class.
    culprit = functools.cached_property(_culprit)
    culprit.__set_name__(dist.DistBackendError, "culprit")
    _dist.DistBackendError.culprit = culprit
    replace_function(dist.distributed_c10d, "_new_process_group_helper", _new_process_group_helper)
    replace_function(dist, "_register_comm_hook", _register_comm_hook)
    replace_function(dist.ProcessGroup, "_register_backend", _register_backend)
    if torch.__version__ < "2.14":
        replace_function(dist, "monitored_barrier", _monitored_barrier)
        replace_function(dist.distributed_c10d, "_set_pg_timeout", _set_pg_timeout)


def replace_function(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the original function as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, call)


def _culprit(error: BaseException) -> int | None:
    """The global rank that the error blames, if it is one of Huddle's and blames any."""
    return shim.load().find_culprit(str(error))


def _new_process_group_helper(original: Any, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    label = given.get("group_desc")
    made = NewGroup(
        (given["group_rank"], given["group_size"]),
        given["group_name"],
        given["global_ranks_in_group"],
        "" if label in (None, "undefined", "default_pg") else str(label),
    )
    outer = new_group.set(made)
    try:
        return original(*args, **kwargs)
    finally:
        new_group.reset(outer)


def _register_comm_hook(original: Any, reducer: object, state: object, comm_hook: Any) -> None:
    original(reducer, state, functools.partial(shim.load().run_hook, comm_hook))


def _register_backend(
    original: Any, group: Any, device: Any, backend_type: Any, backend: Any = None
) -> None:
    """Lets Huddle share a group with another backend that PyTorch counts as custom, such as nccl2.

    A group keeps one backend of each type, and silently gives a second one's device to the first.
    """
    original(group, device, backend_type, backend)
    if backend is None or (first := group._get_backend(device)) is backend:
        return
    types = dist.ProcessGroup.BackendType
    if backend_type != types.CUSTOM or shrinking.is_huddle(first) == shrinking.is_huddle(backend):
        return
    if shrinking.is_huddle(backend):
        original(group, device, types.GLOO, backend)
    elif torch.device(device).type == "cuda":
        original(group, device, types.NCCL, backend)
        group._set_default_backend(types.NCCL)
    if group._get_backend(device) is not backend:
        raise ValueError(
            f"PyTorch cannot keep Huddle and the backend for {device} apart in this group. "
            'Name "gloo" in place of "huddle", and set HUDDLE_REPLACE_GLOO=1'
        )


def _monitored_barrier(
    original: Any, group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
) -> None:
    """Before 2.14, PyTorch allows this only for the name "gloo"."""
    if not shrinking.huddle_backend(group):
        return original(group, timeout, wait_all_ranks)  # type: ignore[no-any-return]
    limit = _dist.default_pg_timeout if timeout is None else timeout
    (group or _dist.group.WORLD).monitored_barrier(limit, wait_all_ranks=wait_all_ranks)


def _set_pg_timeout(original: Any, timeout: Any, group: Any = None) -> None:
    """Before 2.14, PyTorch sets the timeouts only of its own backends."""
    if not shrinking.huddle_backend(group):
        return original(timeout, group)  # type: ignore[no-any-return]
    (group or _dist.group.WORLD).set_timeout(timeout)
