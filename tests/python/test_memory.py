"""Ordinary tensors, shared ones, and fork."""

import os

import pytest
import torch
import torch.distributed as dist

import huddle
from harness import Milestone, assert_same, fails, is_shared, processes


def in_child(body):
    child = processes.Process(target=body)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_empty_takes_what_torch_empty_takes(run_on_one_daemon):
    def body(rank, size):
        assert huddle.empty(2, 3).shape == huddle.empty((2, 3)).shape == (2, 3)
        assert huddle.empty(()).shape == ()
        assert huddle.empty(0, 4).shape == (0, 4)
        assert huddle.empty(3).dtype == torch.get_default_dtype()
        assert huddle.empty(3, dtype=torch.int16).dtype == torch.int16
        assert huddle.empty(3, requires_grad=True).requires_grad
        assert is_shared(huddle.empty(3))
        with pytest.raises(RuntimeError, match="negative"):
            huddle.empty(-1)
        with pytest.raises(torch.OutOfMemoryError, match="this machine has only"):
            huddle.empty(1 << 50)

    run_on_one_daemon(body, 1, join=False)


def test_a_shared_tensor_stays_shared_when_its_storage_is_resized(run):
    def body(rank, size):
        tensor = huddle.empty(1000).fill_(1)
        tensor.resize_(300_000)[1000:] = 2
        dist.all_reduce(tensor)
        assert is_shared(tensor)
        assert tensor[[0, 999, 1000, -1]].tolist() == [2, 2, 4, 4]

    run(body, 2)


def test_a_shared_tensor_outlives_its_group_and_may_be_saved(run, tmp_path):
    def body(rank, size):
        dist.all_reduce(tensor := huddle.empty(5).fill_(1))
        dist.destroy_process_group()
        torch.save(tensor, tmp_path / f"{rank}.pt")
        assert_same(torch.load(tmp_path / f"{rank}.pt"), torch.full((5,), 2.0))

    run(body, 2)


def shared_mebibytes():
    with open("/proc/self/status") as status:
        return next(int(it.split()[1]) for it in status if it.startswith("RssShmem")) >> 10


def test_freed_shared_memory_is_kept_only_within_bounds(run_on_one_daemon):
    def body(rank, size):
        tensors = [huddle.empty(100 << 20, dtype=torch.uint8).fill_(1) for _ in range(7)]
        assert shared_mebibytes() >= 700
        del tensors
        assert shared_mebibytes() <= 512

    run_on_one_daemon(body, 1, join=False)


@pytest.mark.parametrize("allocate", [torch.empty, huddle.empty], ids=["ordinary", "shared"])
def test_a_forked_child_harms_neither_its_parents_tensors_nor_its_group(run, allocate):
    def body(rank, size):
        tensor = allocate(300_000).fill_(1)
        dist.all_reduce(tensor, async_op=True).get_future().wait()
        assert is_shared(tensor) == (allocate is huddle.empty)
        pending = dist.irecv(received := torch.zeros(1), 1 - rank)

        def child():
            tensor.fill_(-1)
            allocate(300_000).fill_(-1)
            for attempt in [dist.barrier, pending.wait]:
                with fails("the process that this one was forked from"):
                    attempt()
            dist.destroy_process_group()

        in_child(child)
        dist.all_reduce(tensor)
        dist.send(torch.ones(1), 1 - rank)
        pending.wait()
        assert (tensor == 4).all()
        assert received == 1

    run(body, 2)


def test_a_forked_child_makes_groups_of_its_own(run_on_one_daemon):
    def body(rank, size):
        dist.barrier(async_op=True).get_future().wait()

        def child():
            dist.destroy_process_group()
            run_on_one_daemon.url += f"-{os.getpid()}"
            run_on_one_daemon.join(0, 1)
            future = dist.all_reduce(huddle.empty(3).fill_(5), async_op=True).get_future()
            assert (future.wait()[0] == 5).all()

        in_child(child)

    run_on_one_daemon(body, 2)


def test_freed_shared_memory_is_given_back_before_a_fork(run):
    def body(rank, size):
        huddle.empty(100 << 20, dtype=torch.uint8).fill_(1)
        assert shared_mebibytes() >= 100
        in_child(lambda: None)
        assert shared_mebibytes() < 50
        assert is_shared(huddle.empty(3))

    run(body, 1)


def test_a_forked_child_keeps_what_a_shared_tensor_held_at_the_fork(run):
    def body(rank, size):
        # A fork copies smaller allocations first, so these would use up its limit if cached.
        freed = [huddle.empty(2 << 20, dtype=torch.uint8) for _ in range(200)]
        overwritten, dropped = (huddle.empty(1 << 20).fill_(1) for _ in range(2))
        del freed
        changed = Milestone()

        def check():
            changed.wait()
            assert (overwritten == 1).all()
            assert (dropped == 1).all()

        child = processes.Process(target=check)
        child.start()
        dist.all_reduce(overwritten)
        dropped.untyped_storage().resize_(0)
        huddle.empty(1 << 20).fill_(-1)
        changed.reach()
        child.join()
        assert child.exitcode == 0

    run(body, 2)
