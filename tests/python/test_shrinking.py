"""Training and new groups after shrink_group, and which side of a divided group may go on."""

import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import SHRINK_ABORT
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from harness import BOUND_CPU, FolderStore, Milestone, eventually, fails, since
from training import assert_same_weights, make_model, train


def everyones(value, group=None):
    values = [None] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group=group)
    return values


def expect_training(group=None):
    model = DistributedDataParallel(make_model(), process_group=group)
    train(model, [dist.get_rank(group)])
    assert_same_weights(model, train(make_model(), range(dist.get_world_size(group))))


@pytest.mark.parametrize("device", [pytest.param(None, id="unbound"), BOUND_CPU])
def test_ddp_trains_after_each_of_two_shrinks(run, device):
    def body(rank, size):
        for excluded, survivors in [(1, [0, 2, 3]), (0, [2, 3])]:
            if rank not in survivors:
                return
            dist.shrink_group([excluded])
            assert everyones(rank) == survivors
            assert dist.get_process_group_ranks(None) == list(range(len(survivors)))
            assert dist.get_backend() == "huddle"
            expect_training()
            dist.barrier()
            dist.monitored_barrier()

    run(body, device_id=device)


def test_a_shrunk_group_keeps_the_devices_of_its_parent(run):
    def body(rank, size):
        devices = {it.type for it in dist.group.WORLD._device_types}
        if rank == 0:
            assert {it.type for it in dist.shrink_group([1])._device_types} == devices

    run(body, 2)


def test_a_shrunk_subgroup_knows_its_global_ranks_and_new_groups_still_form(run):
    def body(rank, size):
        group = dist.new_group([1, 2, 3])
        if rank in (1, 3):
            group = dist.shrink_group([1], group)
            assert dist.get_process_group_ranks(group) == [1, 3]
            dist.broadcast(tensor := torch.tensor([rank]), 3, group=group)
            assert tensor == 3
            expect_training(group)
            dist.destroy_process_group(group)
        assert everyones(rank, dist.new_group()) == [0, 1, 2, 3]

    run(body)


def test_groups_of_every_kind_are_made_after_a_shrink(run, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def body(rank, size):
        # This group's keys stay in the store, and a group made after the shrink gets the same name.
        dist.barrier(dist.new_group(backend="gloo"))
        if rank == 1:
            return
        dist.shrink_group([1])
        some = dist.new_group([1, 2])
        assert everyones(rank, dist.new_group(backend="gloo")) == [0, 2, 3]
        # Before 2.15, PyTorch splits only the groups of accelerators.
        if torch.__version__ >= "2.15":
            part = dist.split_group(split_ranks=[[0], [1, 2]])
            assert everyones(rank, part) == ([0] if rank == 0 else [2, 3])
            expect_training(part)
        if rank != 0:
            assert everyones(rank, some) == [2, 3]
            expect_training(some)

        model = fully_shard(make_model(), mesh=init_device_mesh("cpu", (3,)))
        assert_same_weights(train(model, [dist.get_rank()]), train(make_model(), range(3)))

        dist.destroy_process_group()
        run.url += "-again"
        run.join([0, 2, 3].index(rank), 3)
        assert everyones(rank) == [0, 2, 3]

    run(body)


def test_a_shrink_that_aborts_does_not_wait_for_the_excluded(run):
    shrunk = Milestone()

    def body(rank, size):
        if rank == 2:
            return shrunk.wait()
        work = dist.barrier(async_op=True)
        dist.shrink_group([2], shrink_flags=SHRINK_ABORT)
        with fails("aborted"):
            work.wait()
        assert everyones(rank) == [0, 1]
        shrunk.reach()

    run(body, 3, timeout=1800)


def test_an_excluded_rank_cannot_pass_for_the_survivor_that_took_its_number(run):
    done = Milestone()
    waiting = Milestone()

    def body(rank, size):
        if rank == 1:
            waiting.reach()
            with fails("has not joined"):
                dist.new_group([0, 1], timeout=timedelta(seconds=3))
            return done.reach()
        dist.shrink_group([1])
        waiting.wait()
        # The second group has the same name and ranks as the one that the excluded rank is joining.
        for is_second in (False, True):
            if rank == 2 and is_second:
                done.wait()
            assert everyones(rank, dist.new_group([0, 1])) == [0, 2]

    run(body, 3)


def test_errors_after_a_shrink_give_the_ranks_that_the_job_started_with(run):
    def body(rank, size):
        if rank == 0:
            return
        dist.shrink_group([0])
        group = dist.new_group([0, 2])
        dist.barrier()
        if rank == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 1:
            with fails("rank 1 of this group is global rank 3"):
                dist.barrier(group)

    run(body, killed=[3])


def shrink_to(side, size):
    dist.shrink_group([it for it in range(size) if it not in side])


def test_halves_that_exclude_each_other_never_mix_and_only_one_goes_on(run):
    def body(rank, size):
        # Ranks 0 and 3 arrive first, and must not form a group with each other.
        time.sleep([0, 1, 1, 0][rank])
        if rank < 2:
            shrink_to([0, 1], size)
            assert everyones(rank) == [0, 1]
        else:
            with fails(r"to global ranks \[2, 3\] failed: .* shrunk to global ranks \[0, 1\]"):
                shrink_to([2, 3], size)

    run(body)


@pytest.mark.parametrize("delay", [0, 4], ids=["together", "one_late"])
def test_a_majority_goes_on_though_a_minority_shrinks_first(run, delay):
    shrinking = Milestone()

    def body(rank, size):
        if rank == 0:
            shrinking.reach()
            with fails(r"to global ranks \[0\] failed: .* shrunk to global ranks \[1, 2, 3\]"):
                shrink_to([0], size)
        else:
            shrinking.wait()
            time.sleep(delay if rank == 3 else 0)
            shrink_to([1, 2, 3], size)
            assert everyones(rank) == [1, 2, 3]

    run(body)


def test_a_minority_waits_for_a_majority_no_longer_than_its_own_timeout(run):
    gathering, refused = Milestone(), Milestone()

    def body(rank, size):
        dist.barrier()
        if rank == 0:
            gathering.wait()
            options = dist.group.WORLD._get_backend(torch.device("cpu")).options
            options._timeout = timedelta(seconds=1)
            with fails("a majority that excludes them is still gathering after 1000 ms"):
                dist.shrink_group([1, 2], pg_options=options)
            return refused.reach()
        if rank == 1:
            gathering.reach()
        else:
            refused.wait()
        shrink_to([1, 2], size)
        assert everyones(rank) == [1, 2]

    run(body, 3)


def test_a_minority_does_not_wait_for_a_majority_that_counts_on_it(run):
    def body(rank, size):
        if rank == 3:
            shrink_to([3], size)
            assert everyones(rank) == [3]
        elif rank != 0:
            with fails(r"to global ranks \[1, 2, 3\] failed: .* shrunk to global ranks \[3\]"):
                shrink_to([1, 2, 3], size)

    run(body, timeout=1800)


def test_a_minority_goes_on_once_a_majority_has_died_while_gathering(run):
    gathering = Milestone()

    def body(rank, size):
        if rank == 0:
            gathering.wait()
            shrink_to([0], size)
            assert everyones(rank) == [0]
        elif rank == 1:
            gathering.reach()
            threading.Timer(1, os.kill, [os.getpid(), signal.SIGKILL]).start()
            shrink_to([1, 2], size)

    run(body, 3, killed=[1], timeout=1800)


def test_a_minority_may_drop_live_ranks_which_then_cannot_go_on(run):
    shrunk = Milestone()

    def body(rank, size):
        if rank == 3:
            shrink_to([3], size)
            assert everyones(rank) == [3]
            shrunk.reach()
        else:
            shrunk.wait()
            with fails(r"to global ranks \[0, 1, 2\] failed: .* shrunk to global ranks \[3\]"):
                shrink_to([0, 1, 2], size)

    run(body)


@pytest.mark.parametrize("is_late", [False, True], ids=["waiting", "late"])
def test_a_side_does_not_wait_for_a_rank_that_went_on_with_the_other(run, is_late):
    shrinking, shrunk, refused = Milestone(), Milestone(), Milestone()

    def body(rank, size):
        if rank == 3:
            shrinking.reach()
            if is_late:
                shrunk.wait()
            with fails(r"to global ranks \[2, 3\] failed: .* shrunk to global ranks \[0, 1, 2\]"):
                shrink_to([2, 3], size)
            return refused.reach()
        shrinking.wait()
        shrink_to([0, 1, 2], size)
        assert everyones(rank) == [0, 1, 2]
        shrunk.reach()
        refused.wait()

    run(body, timeout=1800)


def test_a_later_group_of_the_same_name_shrinks_another_way(run, tmp_path):
    def body(rank, size):
        store = dist.FileStore(str(tmp_path / "shared"), size)
        for excluded in (2, 0):
            run.join(rank, size, store=store)
            if rank != excluded:
                dist.shrink_group([excluded])
                assert excluded not in everyones(rank)
            dist.destroy_process_group()
            store.add(f"left {excluded}", 1)
            eventually(lambda key=f"left {excluded}": store.add(key, 0) == size)

    run(body, 3, join=False)


def test_only_a_majority_goes_on_with_a_store_that_cannot_compare(run, tmp_path):
    def body(rank, size):
        run.join(rank, size, store=(store := FolderStore(tmp_path)))
        if rank == 0:
            with fails(r"to global ranks \[0\] failed: .* no majority of global ranks \[0, 1, 2\]"):
                shrink_to([0], size)
        else:
            shrink_to([1, 2], size)
            assert everyones(rank) == [1, 2]
        dist.destroy_process_group()
        del store

    run(body, 3, join=False)


def test_not_even_a_majority_goes_on_if_the_store_fails_to_compare(run, tmp_path):
    class Failing(FolderStore):
        def compare_set(self, key, expected, desired):
            raise OSError("the cable is out")

    def body(rank, size):
        run.join(rank, size, store=(store := Failing(tmp_path)))
        if rank != 2:
            with fails("the store has failed: .*the cable is out"):
                shrink_to([0, 1], size)
        dist.destroy_process_group()
        del store

    run(body, 3, join=False)


@since("2.12", "its wrapper cannot shrink")
def test_a_group_that_detailed_debugging_wraps_is_shrunk(run, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def body(rank, size):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        run.join(rank, size)
        dist.barrier()
        if rank != 1:
            dist.shrink_group([1])
            assert everyones(rank) == [0, 2]

    run(body, 3, join=False)
