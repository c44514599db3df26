"""Makes Huddle serve every request for Gloo, when HUDDLE_REPLACE_GLOO is set.

Whether a program names Gloo, gets it by default or builds a group itself, it ends in the
constructor of ``ProcessGroupGloo``. So this module replaces that class.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from huddle._pytorch import backend, shim

# What follows uses PyTorch's private functions.
_c10d: Any = dist.distributed_c10d

# How many threads' joins rely on the HUDDLE_IFNAME that the first of them has set.
_joins_on_interfaces = 0
_interfaces_lock = threading.Lock()


def replace() -> None:
    if torch.version.hip:
        _say("HUDDLE_REPLACE_GLOO is ignored, because Huddle cannot take ROCm's tensors")
        return
    try:
        backend.install()
        replacement = _make_class()
    except ImportError as error:
        replacement = _make_failing_class(error)
    # pickle finds a class by these.
    replacement.__module__, replacement.__qualname__ = _c10d.__name__, "ProcessGroupGloo"
    for module in [torch._C._distributed_c10d, _c10d, dist]:
        vars(module)["ProcessGroupGloo"] = replacement
    backend.replace_function(_c10d, "_new_process_group_helper", _new_process_group_helper)
    # In 2.15, PyTorch would count on the backend to feed the flight recorder by itself.
    getattr(_c10d, "_FR_SELF_RECORDING_BACKENDS", set()).discard("gloo")


def _new_process_group_helper(original: Any, *args: Any, **kwargs: Any) -> Any:
    group, store = original(*args, **kwargs)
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
            if options is None:
                options = native.Options()
                options._timeout = timeout
                options._devices = [self.create_default_device()]
            enable_reconfigure |= getattr(options, "enable_reconfigure", False)
            # Another backend's creator may build a smaller group while PyTorch is making its own.
            made = backend.new_group.get()
            name, ranks = (
                (made.name, made.ranks) if made and made.place == (rank, size) else (None, [])
            )
            identity = backend.prepare_join(copy.copy(options), name, ranks)
            with _on_interfaces(options._devices):
                super().__init__(store, rank, size, *identity, enable_reconfigure)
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
    global _joins_on_interfaces
    names = ",".join(device.interface for device in devices if device.interface)
    with _interfaces_lock:
        takes_part = bool(names and (_joins_on_interfaces or "HUDDLE_IFNAME" not in os.environ))
        if takes_part:
            _joins_on_interfaces += 1
            os.environ.setdefault("HUDDLE_IFNAME", names)
    try:
        yield
    finally:
        with _interfaces_lock:
            _joins_on_interfaces -= takes_part
            if takes_part and not _joins_on_interfaces:
                del os.environ["HUDDLE_IFNAME"]


@functools.cache
def _say(text: str) -> None:
    if sys.stderr:
        sys.stderr.write(f"huddle: {text}\n")
        sys.stderr.flush()
