"""Fits ``torch.ops.huddle.all_reduce_``, whose kernel is in the shim, to PyTorch's Python side.

A compiler may reorder calls that write different tensors, and drop one whose result is unused. It
does neither to an operator with an ordered effect, but such an operator may not write its
arguments. So tracing replaces each call with ``_all_reduce``, which has that effect and returns a
new tensor. Inductor then turns it back wherever the old value is not needed.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch._library.effects import EffectType
from torch._subclasses.functional_tensor import FunctionalTensorMode

from huddle._pytorch import shim

# What follows uses PyTorch's private functions.
_c10d: Any = dist.distributed_c10d
_jit: Any = torch.jit
_library: Any = torch.library


@functools.cache
def install() -> None:
    shim.load()
    # The hook of _huddle_autoload has done its job.
    vars(torch.ops.huddle).pop("__getattr__", None)
    _add_shortcut()
    _follow_default_group()
    torch.library.register_fake("huddle::all_reduce_", lambda tensor, group_name=None: None)
    torch.library.register_fake(
        "huddle::_all_reduce", lambda tensor, group_name=None: torch.empty_like(tensor)
    )
    _library._register_effectful_op("huddle::_all_reduce", EffectType.ORDERED)
    torch.library.register_torch_dispatch("huddle::all_reduce_", FunctionalTensorMode, _trace)


def _add_shortcut() -> None:
    operator = torch.ops.huddle.all_reduce_
    operator._op = shim.load().add_shortcut(operator._op)
    # TorchScript knows an operator by that function.
    _jit._builtins._register_builtin(operator._op, "huddle::all_reduce_")


def _follow_default_group() -> None:
    original = _c10d._World.default_pg

    def assign(world: object, group: object) -> None:
        original.fset(world, group)
        shim.load().set_default_group(group if isinstance(group, dist.ProcessGroup) else None)

    _c10d._World.default_pg = original.setter(assign)
    _c10d._world.default_pg = _c10d._world.default_pg


def _trace(mode: Any, _op: object, _types: object, args: Any, kwargs: Any) -> None:
    ops = torch.ops.huddle
    # In 2.11, Inductor fails on a graph in which it turns back two calls. The releases between
    # that and 2.16 have not been tried.
    if torch.__version__ >= "2.16":
        # Inductor takes seconds to import, so this waits until something is compiled.
        from torch._inductor.fx_passes.reinplace import InplaceableOp, inplaceable_ops

        inplaceable_ops[ops._all_reduce.default] = InplaceableOp(ops.all_reduce_.default, 0)
    with mode:
        args[0].copy_(ops._all_reduce.default(*args, **kwargs))
