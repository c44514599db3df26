"""Autograd learns of a collective's writes in exactly the same cases as with Gloo."""

import contextlib

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import ReduceOp
from torch.nn.parallel import DistributedDataParallel

from harness import Milestone, assert_same, eventually

SIZE = 2


@pytest.fixture(autouse=True)
def _gloo_on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


class Tensors:
    """Makes the tensors of one call, and keeps them in the order in which they were made."""

    def __init__(self, make):
        self.make = make
        self.all = []
        self.results = []

    def read(self, count=4):
        self.all.append(self.make(count, is_result=False))
        return self.all[-1]

    def written(self, count=4):
        self.all.append(self.make(count, is_result=True))
        self.results.append(self.all[-1])
        return self.all[-1]

    def each_read(self):
        return [self.read() for _ in range(SIZE)]

    def each_written(self):
        return [self.written() for _ in range(SIZE)]


def at_root(make):
    return make() if dist.get_rank() == 0 else None


def reduce_average(t, **options):
    # Gloo overwrites the tensors of ranks other than the root, but Huddle leaves them alone.
    tensor = t.written() if dist.get_rank() == 0 else torch.ones(4)
    return dist.reduce(tensor, 0, ReduceOp.AVG, **options)


def exchange(t, group, async_op):
    if dist.get_rank() == 0:
        return dist.isend(t.read(), 1, group)
    return dist.irecv(t.written(), 0, group)


def coalesced(call):
    def issue(t, group, async_op):
        with dist._coalescing_manager(group, async_ops=async_op) as manager:
            call(t, group=group)
            call(t, group=group)
        return manager if async_op else None

    return issue


CALLS = {
    "all_reduce": lambda t, **options: dist.all_reduce(t.written(), **options),
    "all_reduce max": lambda t, **options: dist.all_reduce(t.written(), ReduceOp.MAX, **options),
    "all_reduce avg": lambda t, **options: dist.all_reduce(t.written(), ReduceOp.AVG, **options),
    "all_reduce_coalesced": lambda t, **options: dist.all_reduce_coalesced(
        [t.written()], **options
    ),
    "reduce": lambda t, **options: dist.reduce(t.written(), 0, **options),
    "reduce avg": reduce_average,
    "broadcast": lambda t, **options: dist.broadcast(t.written(), 0, **options),
    "all_gather": lambda t, **options: dist.all_gather(t.each_written(), t.read(), **options),
    "all_gather_single": lambda t, **options: dist.all_gather_single(
        t.written(8), t.read(), **options
    ),
    "all_gather_coalesced": lambda t, **options: dist.all_gather_coalesced(
        [[it] for it in t.each_written()], [t.read()], **options
    ),
    "gather": lambda t, **options: dist.gather(t.read(), at_root(t.each_written), 0, **options),
    "scatter": lambda t, **options: dist.scatter(t.written(), at_root(t.each_read), 0, **options),
    "reduce_scatter": lambda t, **options: dist.reduce_scatter(
        t.written(), t.each_read(), **options
    ),
    "reduce_scatter_single": lambda t, **options: dist.reduce_scatter_single(
        t.written(), t.read(8), **options
    ),
    "reduce_scatter_single avg": lambda t, **options: dist.reduce_scatter_single(
        t.written(), t.read(8), ReduceOp.AVG, **options
    ),
    "all_to_all": lambda t, **options: dist.all_to_all(t.each_written(), t.each_read(), **options),
    "all_to_all_single": lambda t, **options: dist.all_to_all_single(
        t.written(), t.read(), **options
    ),
    "send and recv": exchange,
}
for name in ["all_reduce", "all_reduce avg", "all_gather_single", "reduce_scatter_single"]:
    CALLS[f"coalesced {name}"] = coalesced(CALLS[name])
if torch.__version__ < "2.12":
    del CALLS["all_to_all"]  # Gloo lacks it, so there is nothing to compare with.


def inference_tensor(count):
    with torch.inference_mode():
        return torch.ones(count)


KINDS = {
    "plain": torch.ones,
    "strided": lambda count: torch.ones(count, 2)[:, 0],
    "view": lambda count: torch.ones(count + 1)[1:],
    "parameter": lambda count: torch.ones(count, requires_grad=True),
    "view of a parameter": lambda count: torch.ones(count + 1, requires_grad=True)[1:],
    "activation": lambda count: torch.ones(count, requires_grad=True) + 0,
    "inference": inference_tensor,
}


def issue(call, tensors, group, async_op=False):
    if work := call(tensors, group=group, async_op=async_op):
        work.wait()


@contextlib.contextmanager
def no_autograd_fallback():
    """Keeps PyTorch from reading the history of a call's outputs as the call returns.

    PyTorch reads it only to warn that the call has no derivative. Gloo's worker thread may be
    rewriting it at the same moment, which leaves a stale gradient or crashes the process.
    """
    previous = torch._C._get_autograd_fallback_mode()
    torch._C._set_autograd_fallback_mode("nothing")
    try:
        yield
    finally:
        torch._C._set_autograd_fallback_mode(previous)


def moved(tensors):
    return [not it.is_inference() and it._version > 0 for it in tensors.all]


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_the_same_version_counters_move_as_with_gloo(run, mode):
    def body(rank, size):
        gloo = dist.new_group(backend="gloo")

        def observe(call, make, group, async_op):
            def make_outside_the_mode(count, is_result):
                with torch.inference_mode(False), torch.enable_grad():
                    return make(count)

            tensors = Tensors(make_outside_the_mode)
            with mode():
                issue(call, tensors, group, async_op)
            return tensors

        for name, call in CALLS.items():
            # Gloo refuses some kinds of tensor, so plain ones show which counters this call bumps.
            with_gloo = moved(observe(call, torch.ones, gloo, False))
            for kind, make in KINDS.items():
                expected = [it and kind != "inference" for it in with_gloo]
                if kind in ("plain", "view"):
                    assert moved(observe(call, make, gloo, True)) == expected, (name, kind)
                for async_op in (False, True):
                    assert moved(observe(call, make, None, async_op)) == expected, (name, kind)

    run(body, SIZE)


def test_a_sparse_sum_moves_its_version_counter_as_with_gloo(run):
    def body(rank, size):
        for group in [dist.new_group(backend="gloo"), None]:
            tensor = torch.ones(4).to_sparse()
            before = tensor._version
            dist.all_reduce(tensor, group=group)
            assert tensor._version > before

    run(body, SIZE)


def test_gradients_flow_through_results_as_with_gloo(run):
    def gradients(call, group, inputs_too):
        weights = []

        def make(count, is_result):
            if not (is_result or inputs_too):
                return torch.ones(count)
            weights.append(torch.ones(count + 1, requires_grad=True))
            return (weights[-1] * 3)[1:]

        issue(call, tensors := Tensors(make), group)
        if tensors.results:
            sum((it * torch.arange(len(it))).sum() for it in tensors.results).backward()
        return [torch.zeros_like(it) if it.grad is None else it.grad for it in weights]

    def body(rank, size):
        gloo = dist.new_group(backend="gloo")
        for name, call in CALLS.items():
            # Gloo raises for these calls, so the next test covers them.
            if "all_gather_single" in name:
                continue
            for inputs_too in {False, "reduce_scatter" in name}:
                with no_autograd_fallback():
                    expected = gradients(call, gloo, inputs_too)
                actual = gradients(call, None, inputs_too)
                assert_same({name: actual}, {name: expected})

    run(body, SIZE)


def test_no_gradient_flows_to_what_was_overwritten(run):
    def body(rank, size):
        weight = torch.ones(4, requires_grad=True)
        dist.all_gather_single(whole := weight * 3, torch.ones(2))
        whole.sum().backward()
        assert_same(weight.grad, torch.zeros(4))

        with pytest.raises(dist.DistBackendError, match="view that autograd cannot modify"):
            dist.all_gather(list((weight * 3).chunk(size)), torch.ones(2))

    run(body, SIZE)


def test_backward_refuses_a_saved_tensor_that_was_gathered_into(run):
    def body(rank, size):
        gathered = [torch.ones(2), torch.ones(2)]
        loss = (torch.ones(2, requires_grad=True) * gathered[1]).sum()
        dist.all_gather(gathered, torch.full((2,), 5.0))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    run(body, SIZE)


def test_backward_notices_a_write_that_is_pending_or_that_nobody_has_waited_for(run):
    saved = Milestone()

    def body(rank, size):
        weight = torch.ones(4, requires_grad=True)
        whole = torch.ones(4)
        if rank == 1:
            saved.wait()
            dist.all_gather_single(whole, torch.full((2,), 5.0))
            return
        before = (weight * whole).sum()
        work = dist.all_gather_single(whole, torch.full((2,), 5.0), async_op=True)
        during = (weight * whole).sum()
        saved.reach()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            before.backward()
        eventually(work.is_completed)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            during.backward()

        after = (weight * whole).sum()
        work.wait()
        after.backward()
        assert_same(weight.grad, torch.full((4,), 5.0))

    run(body, SIZE)


def test_ddp_broadcasts_into_a_buffer_that_a_forward_pass_has_saved(run):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(3))
            self.register_buffer("scale", torch.full((3,), 2.0))

        def forward(self, samples):
            return (self.weight * self.scale * samples).sum()

    def outcome(group):
        model = DistributedDataParallel(Scaled(), process_group=group)
        try:
            (model(torch.ones(3)) + model(torch.ones(3))).backward()
        except RuntimeError as error:
            return "modified by an inplace operation" in str(error)
        return model.module.weight.grad.tolist()

    def body(rank, size):
        assert outcome(None) == outcome(dist.new_group(backend="gloo"))

    run(body, SIZE)
