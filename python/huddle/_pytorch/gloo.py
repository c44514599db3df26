"""Makes Huddle serve every request for Gloo, when HUDDLE_REPLACE_GLOO is set.

Whether a program names Gloo, gets it by default or builds a group itself, it ends in the
constructor of ``ProcessGroupGloo``. So this module replaces that class.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from huddle._pytorch import backend, shim

# What follows uses PyTorch's private functions.
_c10d: Any = dist.distributed_c10d

# The name and the ranks of the group that PyTorch is making. It tells Gloo only after the
# constructor, but Huddle needs them to join.
_new_group: contextvars.ContextVar[tuple[str, Sequence[int]] | None]
_new_group = contextvars.ContextVar("huddle_new_group", default=None)


def replace() -> None:
    if torch.version.hip:
        _say("HUDDLE_REPLACE_GLOO is ignored, because Huddle cannot take ROCm's tensors")
        return
    try:
        backend.install()
        replacement = _make_class()
    except ImportError as error:
        replacement = _make_failing_class(error)
    for module in [torch._C._distributed_c10d, _c10d, dist]:
        vars(module)["ProcessGroupGloo"] = replacement
    backend.replace_function(_c10d, "_new_process_group_helper", _new_process_group_helper)
    # In 2.15, PyTorch would count on the backend to feed the flight recorder by itself.
    getattr(_c10d, "_FR_SELF_RECORDING_BACKENDS", set()).discard("gloo")


def _new_process_group_helper(original: Any, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    outer = _new_group.set((given["group_name"], given["global_ranks_in_group"]))
    try:
        group, store = original(*args, **kwargs)
    finally:
        _new_group.reset(outer)
    if isinstance(group, dist.ProcessGroup) and group.name() == "gloo":
        _hide_wrapper(group)
    return group, store


def _hide_wrapper(group: Any) -> None:
    """DDP's logger would take the wrapper of TORCH_DISTRIBUTED_DEBUG=DETAIL for Gloo, and crash."""
    for device in group._device_types:
        if hasattr(wrapper := group._get_backend(device), "wrapped_pg"):
            group._register_backend(device, group.BackendType.CUSTOM, wrapper)
            group._set_default_backend(group.BackendType.CUSTOM)


def _make_class() -> type:
    native: Any = shim.load()

    class Metaclass(type(native.Backend)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            # A backend that comes back from C++, as a split's does, has only the base class.
            kind = native.Backend if cls is ProcessGroupHuddle else cls
            return issubclass(type(instance), kind)

    class ProcessGroupHuddle(native.Backend, metaclass=Metaclass):  # type: ignore[misc]
        """Huddle's backend, with the constructors of ``ProcessGroupGloo``."""

        Device = native.Device
        _Options = native.Options

        def __init__(
            self,
            store: torch._C._distributed_c10d.Store,
            rank: int,
            size: int,
            timeout: timedelta | float = timedelta(minutes=30),
            enable_reconfigure: bool = False,
            *,
            options: Any = None,
        ) -> None:
            # Gloo's other constructor takes its options in the place of the timeout.
            if isinstance(timeout, native.Options):
                options = timeout
            elif options is None:
                options = native.Options()
                options._timeout = timeout
            enable_reconfigure |= getattr(options, "enable_reconfigure", False)
            made_by_pytorch = _new_group.get()
            name, ranks = made_by_pytorch or (options.group_name or "gloo", [])
            # Programs build a group by hand to reach the ranks of another job.
            spans_jobs = not ranks and (dist.is_initialized() or not made_by_pytorch)
            identity = backend.identify(options, name, ranks)
            with _on_interfaces(options._devices):
                super().__init__(store, rank, size, *identity, spans_jobs, enable_reconfigure)
            if (dist.get_rank() if dist.is_initialized() else rank) == 0:
                _say("serving this job's Gloo groups, because HUDDLE_REPLACE_GLOO is set")

        @staticmethod
        def create_device(hostname: str = "", interface: str = "", lazy_init: object = None) -> Any:
            if not hostname and not interface:
                raise ValueError("Specify either `hostname` or `interface` argument.")
            return native.Device("" if hostname else interface)

        @staticmethod
        def create_default_device(lazy_init: object = None) -> Any:
            return native.Device("")

    return ProcessGroupHuddle


def _make_failing_class(error: ImportError) -> type:
    """A process that makes no Gloo group has no use for the shim, and must still import PyTorch."""

    class ProcessGroupHuddle(_c10d.ProcessGroupGloo):  # type: ignore[misc]
        def __init__(self, *args: object, **kwargs: object) -> None:
            raise error

    return ProcessGroupHuddle


@contextlib.contextmanager
def _on_interfaces(devices: Sequence[Any]) -> Iterator[None]:
    """Makes a join use the interfaces that Gloo's devices name, unless HUDDLE_IFNAME names some."""
    names = ",".join(device.interface for device in devices if device.interface)
    if not names or "HUDDLE_IFNAME" in os.environ:
        yield
        return
    os.environ["HUDDLE_IFNAME"] = names
    try:
        yield
    finally:
        del os.environ["HUDDLE_IFNAME"]


@functools.cache
def _say(text: str) -> None:
    if sys.stderr:
        sys.stderr.write(f"huddle: {text}\n")
        sys.stderr.flush()
