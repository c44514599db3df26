"""Work objects, futures, and the threads behind them."""

import gc
import threading
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from harness import WAIT_TIMEOUT, Milestone, assert_same, eventually, fails


def strided(count, value):
    """A tensor that the backend has to copy."""
    return torch.full((count, 2), float(value))[:, 0]


def start_each_kind(rank, size):
    """Starts each kind of call, and yields its name, its Work and its expected result."""

    def ones(count=2):
        return strided(count, 1)

    def blanks():
        return [strided(2, 0) for _ in range(size)]

    later = {"async_op": True}
    at_root = rank == 0
    yield "all_reduce", dist.all_reduce(ones(), **later), [ones() * size]
    yield "reduce", dist.reduce(ones(), 0, **later), [ones() * (size if at_root else 1)]
    yield "broadcast", dist.broadcast(strided(2, at_root), 0, **later), [ones()]
    yield "all_gather", dist.all_gather(blanks(), ones(), **later), [ones()] * size
    gathered = dist.gather(ones(), blanks() * at_root, 0, **later)
    yield "gather", gathered, [ones()] * size * at_root
    yield "scatter", dist.scatter(strided(2, 0), [ones()] * size * at_root, 0, **later), [ones()]
    scattered = dist.reduce_scatter(strided(2, 0), [ones()] * size, **later)
    yield "reduce_scatter", scattered, [ones() * size]
    yield "all_to_all", dist.all_to_all(blanks(), [ones()] * size, **later), [ones()] * size
    yield "barrier", dist.barrier(**later), []
    sent = dist.isend(ones(), (rank + 1) % size)
    yield "recv", dist.irecv(strided(2, 0), (rank - 1) % size), [ones()]
    yield "send", sent, [ones()]


def test_every_call_can_be_waited_for(run):
    def body(rank, size):
        for _, work, expected in start_each_kind(rank, size):
            assert work.wait()
            assert work.is_completed()
            assert work.get_future().done()
            assert_same(work.get_future().value(), expected)

    run(body)


def test_every_call_completes_when_it_is_only_polled(run):
    def body(rank, size):
        for _, work, expected in start_each_kind(rank, size):
            eventually(work.is_completed)
            assert_same(work.get_future().value(), expected)

    run(body)


def test_every_calls_future_completes_by_itself(run):
    def body(rank, size):
        futures = [(work.get_future(), wanted) for _, work, wanted in start_each_kind(rank, size)]
        for future, expected in futures:
            assert_same(future.wait(), expected)

    run(body)


def test_profiles_show_every_call(run):
    def body(rank, size):
        names = []
        with torch.profiler.profile(record_shapes=True) as profile:
            for name, work, _ in start_each_kind(rank, size):
                work.wait()
                names.append(f"huddle:{name}")
        events = {it.name: it for it in profile.events() if it.name.startswith("huddle:")}
        assert sorted(events) == sorted(names)
        assert events["huddle:all_reduce"].input_shapes == [[2]]
        assert all(it.time_range.elapsed_us() > 0 for it in events.values())

    run(body, 2)


def test_a_call_is_pending_until_the_last_rank_makes_it(run):
    looked = Milestone()

    def body(rank, size):
        if rank == 1:
            looked.wait()
        work = dist.all_reduce(tensor := torch.ones(3), async_op=True)
        future = work.get_future()
        if rank == 0:
            assert not work.is_completed()
            assert not future.done()
            with fails(r"timed out after 0.01 s\. The call is still pending"):
                work.wait(timedelta(milliseconds=10))
            looked.reach()
        work.wait(timedelta(seconds=WAIT_TIMEOUT))
        assert future.done()
        assert_same(tensor, torch.full((3,), 2.0))

    run(body, 2)


def test_a_call_whose_handle_is_dropped_completes_and_lets_go_of_its_tensor(run):
    def body(rank, size):
        received = strided(300_000, 0)
        dist.isend(strided(300_000, 5), (rank + 1) % size)
        dist.irecv(received, (rank - 1) % size)
        dist.all_reduce(summed := strided(300_000, 1), async_op=True)
        eventually(lambda: (received == 5).all() and (summed == size).all())

        storage = weakref.ref(summed.untyped_storage())
        summed = None
        eventually(lambda: gc.collect() >= 0 and storage() is None)

    run(body, 2)


def test_a_pending_call_keeps_the_memory_that_its_tensors_had(run):
    replaced = Milestone()

    def body(rank, size):
        own = torch.full((1 << 20,), rank + 1.0)
        blocks = [torch.zeros_like(own) for _ in range(size)]
        if rank == 1:
            replaced.wait()
        work = dist.all_gather(blocks, own, async_op=True)
        own.data = blocks[0].data = torch.empty(0)
        replaced.reach()
        work.wait()
        assert (blocks[1] == 2).all()

    run(body, 2)


def test_pending_calls_take_effect_in_order_whatever_their_layouts(run):
    def body(rank, size):
        matrix = torch.ones(300, 300, dtype=torch.float64)
        for _ in range(10):
            for view in [matrix, matrix.t(), matrix[:, 0]]:
                dist.all_reduce(view, async_op=True)
        outputs = [torch.empty_like(matrix) for _ in range(size)]
        dist.all_gather(outputs, matrix, async_op=True)
        dist.all_reduce(outputs[1], async_op=True)
        dist.barrier()
        assert (outputs[0][:, 1:] == 2**20).all()
        assert (outputs[0][:, 0] == 2**30).all()
        assert_same(outputs[1], outputs[0] * 2)

    run(body, 2)


def test_a_blocking_call_packs_its_list_after_the_pending_calls_on_it(run):
    def body(rank, size):
        for _ in range(10):
            blocks = [torch.ones(100_000) for _ in range(size)]
            for block in blocks:
                dist.all_reduce(block, async_op=True)
            dist.reduce_scatter(output := torch.empty(100_000), blocks)
            assert (output == size**2).all()

    run(body, 2)


def test_pending_calls_on_a_copy_on_write_tensor_take_effect_in_order(run):
    issued = Milestone()

    def body(rank, size):
        if rank == 1:
            issued.wait()
        original = torch.ones(30, 30)
        clone = original._lazy_clone()
        works = [dist.all_reduce(view, async_op=True) for view in (clone.t(), clone)]
        issued.reach()
        works[-1].wait()
        assert (clone == 4).all()
        assert (original == 1).all()

    run(body, 2)


def test_thousands_of_calls_may_be_pending(run):
    issued = Milestone()

    def body(rank, size):
        if rank == 1:
            issued.wait()
        tensors = [strided(4, i) for i in range(2000)]
        works = [dist.all_reduce(it, async_op=True) for it in tensors]
        if rank == 0:
            issued.reach()
        for work in reversed(works):
            work.wait()
        assert [it[3].item() for it in tensors] == list(range(0, 4000, 2))

    run(body, 2)


def test_queued_calls_go_on_while_their_rank_does_something_else(run):
    finished = Milestone()

    def body(rank, size):
        tensor = strided(3, 1)
        works = [dist.all_reduce(tensor, async_op=True) for _ in range(5)]
        if rank == 0:
            finished.wait()
        works[-1].wait()
        finished.reach()
        assert (tensor == 32).all()

    run(body, 2)


@pytest.mark.parametrize("wait", ["blocking", "future", "earlier_future"])
def test_a_callback_may_block_on_another_collective(run, wait):
    attached = Milestone()

    def body(rank, size):
        def reduce_again(future):
            tensor = future.value()[0]
            if wait == "blocking":
                dist.all_reduce(tensor)
            elif wait == "future":
                dist.all_reduce(tensor, async_op=True).get_future().wait()
            else:
                tensor *= other.wait()[0]
            return [tensor]

        if rank != 0:
            attached.wait()
        future = dist.all_reduce(torch.ones(300_000), async_op=True).get_future()
        other = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        for _ in range(4):
            future = future.then(reduce_again)
        attached.reach()
        assert (future.wait()[0] == size**5).all()

    run(body, 2)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, torch.enable_grad])
def test_work_on_other_threads_runs_in_the_submitters_mode(run, mode):
    attached = Milestone()

    def body(rank, size):
        def current_mode(_=None):
            return torch.is_inference_mode_enabled(), torch.is_grad_enabled()

        if rank != 0:
            attached.wait()
        with mode():
            submitters = current_mode()
            outputs = [strided(3, 0) for _ in range(size)]
            work = dist.all_gather(outputs, strided(3, rank), async_op=True)
        seen = work.get_future().then(lambda _: (threading.get_ident(), current_mode()))
        attached.reach()
        thread, its_mode = seen.wait()
        assert_same(outputs, [strided(3, i) for i in range(size)])
        if rank == 0:
            assert thread != threading.get_ident()
            assert its_mode == submitters

    run(body, 2)


def test_waiting_lets_other_threads_run_python(run):
    spoke = Milestone()
    waiting = Milestone()

    def body(rank, size):
        if rank == 0:
            work = dist.barrier(async_op=True)
            threading.Thread(target=lambda: (waiting.wait(), spoke.reach())).start()
            waiting.reach()
            work.wait()
        else:
            spoke.wait()
            dist.barrier()

    run(body, 2)


def test_threads_wait_for_one_groups_calls_in_any_order(run):
    def body(rank, size):
        tensors = [strided(50_000, i) for i in range(40)]
        works = [dist.all_reduce(it, async_op=True) for it in tensors]
        right = []

        def check(first):
            for i in reversed(range(first, 40, 4)):
                works[i].wait()
                right.append(bool((tensors[i] == i * size).all()))

        threads = [threading.Thread(target=check, args=(i,)) for i in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert right == [True] * 40

    run(body, 2)


def test_a_pending_receive_and_another_groups_call_hold_up_nothing(run):
    def body(rank, size):
        groups = [dist.new_group(), dist.new_group()]
        receive = dist.irecv(received := strided(3, 0), 1 - rank)
        tensors = [strided(300_000, 1), strided(300_000, 2)]
        works = [
            dist.all_reduce(tensors[i], group=groups[i], async_op=True) for i in (rank, 1 - rank)
        ]
        works[0].wait()
        dist.barrier()
        dist.send(strided(3, 9), 1 - rank)
        for work in [works[1], receive]:
            work.wait()
        assert [tensors[0][-1], tensors[1][-1], received[-1]] == [2, 4, 9]

    run(body, 2)


def test_a_future_taken_in_a_backward_pass_holds_up_nothing(run):
    def body(rank, size):
        other = dist.new_group()
        tensors = [torch.ones(3), torch.ones(3)]

        def hook(_gradient):
            if rank == 1:
                dist.barrier(other)
            futures = [dist.all_reduce(each, async_op=True).get_future() for each in tensors]
            if rank == 0:
                dist.barrier(other)
            torch.futures.wait_all(futures)

        leaf = torch.ones(1, requires_grad=True)
        leaf.register_hook(hook)
        leaf.sum().backward()
        assert_same(tensors, [torch.full((3,), 2.0)] * 2)

    run(body, 2)
