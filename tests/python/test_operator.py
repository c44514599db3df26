"""torch.ops.huddle.all_reduce_, called eagerly and from compiled code."""

import os
import signal
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from harness import (
    LONG,
    Milestone,
    assert_same,
    expect_working,
    fails,
    freed,
    needs_a_compiler,
    processes,
    python,
    since,
)

COMPILERS = ["aot_eager", pytest.param("inductor", marks=needs_a_compiler)]


def summed(tensor, *group_name):
    torch.ops.huddle.all_reduce_(tensor, *group_name)
    return tensor


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_it_sums_in_place_again_and_again(run, mode):
    def body(rank, size):
        for dtype in [torch.float32, torch.bfloat16, torch.int64, torch.complex64]:
            for count in [0, 1, 1000, 300_000]:
                for step in range(3):
                    with mode():
                        ramp = (torch.arange(count) % 7 + step).to(dtype)
                        assert_same(summed(ramp * rank), ramp * sum(range(size)))

    run(body)


def test_it_takes_any_layout_and_matches_all_reduce(run):
    def body(rank, size):
        reduce = dist.all_reduce if rank == 0 else summed
        for view in [lambda it: it.T, lambda it: it[1:, ::2], lambda it: it[2]]:
            whole, expected = (torch.arange(12.0).view(3, 4) for _ in range(2))
            reduce(view(whole))
            view(expected).mul_(size)
            assert_same(whole, expected)
        whole = torch.full((3,), 1 + 2j)
        summed(whole.conj() if rank == 0 else whole)
        assert (whole == 2).all()
        assert_same(summed(torch.eye(3).to_sparse()).to_dense(), torch.eye(3) * size)

    run(body, 2)


def test_it_sums_over_a_named_group(run):
    def body(rank, size):
        pair, _ = dist.new_subgroups(2)
        assert summed(torch.tensor(rank), pair.group_name) == (1 if rank < 2 else 5)
        assert summed(torch.tensor(rank), dist.group.WORLD.group_name) == 6
        with pytest.raises(RuntimeError, match="nameless"):
            summed(torch.ones(1), "nameless")

    run(body)


def test_it_takes_keywords_and_modes_see_it(run_on_one_daemon):
    seen = []

    class FunctionMode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    class DispatchMode(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    def body(rank, size):
        tensor = torch.ones(1)
        torch.ops.huddle.all_reduce_(tensor=tensor, group_name=dist.group.WORLD.group_name)
        summed(tensor, None)
        for mode in [FunctionMode(), DispatchMode()]:
            with mode:
                summed(tensor)
        assert seen == ["huddle.all_reduce_", "huddle.all_reduce_.default"]
        assert tensor == size**4
        with pytest.raises(RuntimeError, match="Expected a value of type 'Tensor'"):
            summed([tensor])

    run_on_one_daemon(body, 2)


def test_it_follows_the_default_group(run):
    def body(rank, size):
        assert summed(torch.ones(1)) == 3
        dist.destroy_process_group()
        with pytest.raises(ValueError, match="there is no default process group"):
            summed(torch.ones(1))
        run.join(rank, size, store=dist.FileStore(str(run.folder / "again"), -1))
        assert summed(torch.ones(1)) == 3
        if rank == 1:
            return
        dist.shrink_group([1])
        assert summed(torch.ones(1)) == 2

    run(body, 3)


@pytest.mark.parametrize(("backend", "replace"), [("huddle", "0"), ("gloo", "1")])
def test_it_needs_no_import(outside, backend, replace):
    outside["env"]["HUDDLE_REPLACE_GLOO"] = replace
    script = f"""
        import torch, torch.distributed as dist
        operator = torch.ops.huddle.all_reduce_
        assert not hasattr(torch.ops.huddle, "all_gather_")
        dist.init_process_group("{backend}", store=dist.HashStore(), rank=0, world_size=1)
        operator(torch.ones(1))
        """
    python(script, outside)


def test_it_refuses_another_backends_group(run_on_one_daemon, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def body(rank, size):
        with pytest.raises(ValueError, match=r"needs a group of Huddle's, but .* uses gloo"):
            summed(torch.ones(1))
        assert summed(torch.ones(1), dist.new_group(backend="huddle").group_name) == size

    run_on_one_daemon(body, 2, backend="gloo")


def test_it_goes_through_the_checks_of_the_debug_mode(run_on_one_daemon, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def body(rank, size):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        run_on_one_daemon.join(rank, size)
        tensor = summed(torch.ones(1))
        assert tensor == size
        assert tensor._version > 0
        with pytest.raises(RuntimeError, match="Detected mismatch between collectives"):
            summed(torch.ones(rank + 1))

    run_on_one_daemon(body, 2, join=False)


def test_autograd_notices_the_write(run):
    def body(rank, size):
        weight = torch.ones(3, requires_grad=True)
        summed(weight * 3).sum().backward()
        assert (weight.grad == 3).all()
        saved = summed(weight.exp())
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            saved.sum().backward()

    run(body, 2)


@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
def test_it_comes_after_pending_calls_on_the_same_tensor(run, step):
    issued = Milestone()

    def body(rank, size):
        tensor = torch.ones(100)
        for _ in range(3):
            summed(torch.ones(100))
        if rank == 1:
            issued.wait()
        pending = [dist.all_reduce(tensor[::step], async_op=True) for _ in range(3)]
        issued.reach()
        assert (summed(tensor)[::step] == size**4).all()
        assert all(work.is_completed() for work in pending)

    run(body, 2)


def test_a_mismatch_fails_on_every_rank_after_calls_that_matched(run):
    def body(rank, size):
        for _ in range(3):
            summed(torch.ones(1))
            summed(torch.ones(2))
        with fails("2 x float32"):
            summed(torch.ones(rank + 1))

    run(body, 2, timeout=LONG)


def test_a_bad_tensor_fails_on_every_rank_and_the_group_goes_on(run):
    def body(rank, size):
        nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(3)])
        for bad, words in [(freed(), "has been freed"), (nested, "a nested tensor")]:
            with fails(f"rank 1 .*{words}") as failure:
                summed(bad if rank == 1 else torch.ones(4))
            assert failure.value.culprit == 1
            expect_working(size)

    run(body, 2, timeout=LONG)


def test_it_raises_the_failure_of_a_call_whose_handle_was_dropped(run):
    dropped = Milestone()

    def body(rank, size):
        if rank == 0:
            dist.all_reduce(torch.ones(4), async_op=True)
            dropped.reach()
            with fails("nobody waited for an earlier call"):
                summed(torch.ones(1))
        else:
            dropped.wait()
            with fails("has been freed"):
                summed(freed())
            summed(torch.ones(1))

    run(body, 2, timeout=LONG)


@pytest.mark.parametrize("dies", [True, False], ids=["dead", "late"])
def test_it_names_a_rank_that_is_missing(run, dies):
    told = Milestone()

    def body(rank, size):
        for _ in range(3):
            summed(torch.ones(4))
        if rank == 1:
            return os.kill(os.getpid(), signal.SIGKILL) if dies else told.wait()
        if not dies:
            dist.set_timeout(timedelta(seconds=0.3))
        with fails("rank 1 .* died" if dies else "timed out") as failure:
            summed(torch.ones(4))
        assert failure.value.culprit == 1
        told.reach()

    run(body, 2, timeout=LONG, killed=[1] if dies else [])


def test_a_forked_child_is_refused(run):
    def in_child():
        with fails("forked from"):
            summed(torch.ones(1))

    def body(rank, size):
        summed(torch.ones(1))
        child = processes.Process(target=in_child)
        child.start()
        child.join()
        assert child.exitcode == 0
        assert summed(torch.ones(1)) == size

    run(body, 2)


def compiled(function, compiler):
    # Inductor's pool of processes would outlive the rank.
    options = {"compile_threads": 1} if compiler == "inductor" else None
    return torch.compile(function, backend=compiler, fullgraph=True, options=options)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_compiled_calls_keep_their_order_and_none_is_dropped(run_on_one_daemon, compiler):
    # The calls differ in size, so any other order would not match that of the eager rank.
    def step(state, group):
        first, second = state[:2] + 1, state[:3] * 2
        summed(second)
        summed(state.new_ones(50_000))
        summed(first, group.group_name)
        summed(state[1:])
        hidden = state.view(3, 2) @ state.view(2, 3)
        old_hidden, old_state = hidden * 2, state * 2
        summed(hidden)
        summed(state)
        return first + 1, second + state.sum(), hidden - old_hidden / 4, old_state + state * 3

    def body(rank, size):
        group = dist.group.WORLD
        function = compiled(step, compiler) if rank == 0 else step
        for mode in [torch.inference_mode, torch.enable_grad]:
            outcomes = []
            for attempt in [step, function, function]:
                with mode():
                    results = attempt(state := torch.arange(6.0) + rank, group)
                outcomes.append([state, *results])
            torch.testing.assert_close(outcomes[1:], outcomes[:1] * 2)

    run_on_one_daemon(body, 2)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_compiled_code_has_the_same_gradients_and_errors(run_on_one_daemon, compiler):
    def step(weight):
        return summed(weight * 3).sin().sum()

    def body(rank, size):
        function = compiled(step, compiler) if rank == 0 else step
        function(weight := torch.ones(4, requires_grad=True)).backward()
        torch.testing.assert_close(weight.grad, 3 * torch.full((4,), 6.0).cos())
        with fails("has been freed") as failure:
            function(weight) if rank == 0 else summed(freed())
        assert failure.value.culprit == 1

    run_on_one_daemon(body, 2)


@needs_a_compiler
@since("2.16", "Inductor sums a copy")
def test_inductor_makes_no_copy(run_on_one_daemon):
    def step(state, matrix):
        return summed(summed(state) @ matrix).relu()

    def body(rank, size):
        function = compiled(step, "inductor")
        function(torch.ones(2, 8), torch.ones(8, 8))
        arguments = torch.ones(2, 8), torch.ones(8, 8)
        with torch.profiler.profile() as profile:
            function(*arguments)
        names = [event.name for event in profile.events()]
        assert names.count("huddle::all_reduce_") == 2
        assert not {"huddle::_all_reduce", "aten::clone"} & set(names)

    run_on_one_daemon(body, 1)
