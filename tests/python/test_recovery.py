"""Culprits, and reconfiguring a group with other ranks."""

import os
import re
import signal
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from harness import EXAMPLE, WAIT_TIMEOUT, Milestone, fails, run_program

needs_reconfigure = pytest.mark.skipif(
    not hasattr(dist, "_reconfigure"), reason="PyTorch has reconfigure from 2.16 on"
)


def everyones(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def start_unconfigured(run, rank, size):
    store = dist.FileStore(run.url.removeprefix("file://"), -1)
    run.join(rank, size, store=store, enable_reconfigure=True)
    return store


def exchange_handles(store, own_name, names):
    store.set(f"handle/{own_name}", dist._get_reconfigure_handle())
    return [store.get(f"handle/{name}").decode() for name in names]


def test_a_culprit_can_be_passed_to_shrink_group_again_and_again(run):
    def body(rank, size):
        for victim, culprit in [(1, 1), (3, 2)]:
            model = DistributedDataParallel(torch.nn.Linear(2, 2))
            dist.barrier()
            if rank == victim:
                os.kill(os.getpid(), signal.SIGKILL)
            with fails("died") as failure:
                model(torch.ones(2)).sum().backward()
            assert failure.value.culprit == culprit
            dist.shrink_group([failure.value.culprit])
        assert everyones(rank) == [0, 2]

    run(body, killed=[1, 3])


def test_a_join_names_its_culprit_and_other_errors_have_none(run_on_one_daemon):
    def body(rank, size):
        with fails("rank 1 has not joined") as failure:
            run_on_one_daemon.join(0, 2, timeout=0.2)
        assert failure.value.culprit == 1
        assert dist.DistBackendError("from another backend").culprit is None

    run_on_one_daemon(body, 1, join=False)


@needs_reconfigure
def test_a_replacement_takes_a_lost_ranks_place(run):
    joined = Milestone()

    def body(process, size):
        # Process 3 is the replacement of rank 1, and another launcher has started it.
        is_replacement = process == 3
        if is_replacement:
            os.environ["TORCHELASTIC_RUN_ID"] = "later"
            joined.wait()
        store = start_unconfigured(run, 1 if is_replacement else process, 3)
        assert dist._supports_reconfigure()
        with fails("call reconfigure"):
            dist.barrier()
        if not is_replacement:
            handles = exchange_handles(store, process, [0, 1, 2])
            dist._reconfigure(1, handles[::-1]).wait()
            assert (dist.get_rank(), everyones(process)) == (2 - process, [2, 1, 0])
            if process == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            with fails("died") as failure:
                dist.barrier()
            assert failure.value.culprit == 1
            dist._reconfigure(2, {handles[0], handles[2]}).get_future().wait()
            assert everyones(process) == [0, 2]
            joined.reach()
        dist._reconfigure(3, set(exchange_handles(store, process, [0, 2, 3]))).wait()
        assert everyones(process) == [0, 3, 2]
        torch.ops.huddle.all_reduce_(total := torch.tensor(process))
        assert total == 5

    run(body, join=False, killed=[1])


@needs_reconfigure
def test_reconfiguring_cancels_pending_calls_and_works_after_a_timeout(run):
    def body(rank, size):
        handles = everyones(dist._get_reconfigure_handle())
        store = dist.FileStore(str(run.folder / "order"), -1)
        if rank == 0:
            pending = dist.all_reduce(torch.ones(3), async_op=True)
            with fails("rank 1 has not joined"):
                dist._reconfigure(1, handles, timeout=timedelta(seconds=0.2))
            with fails("aborted"):
                pending.wait()
            store.set("gave up", "")
        store.wait(["gave up"], timedelta(seconds=WAIT_TIMEOUT))
        dist._reconfigure(2, handles).wait()
        assert everyones(rank) == [0, 1]

    run(body, 2)


@needs_reconfigure
def test_a_replacement_joins_survivors_that_have_shrunk(run):
    def body(process, size):
        store = start_unconfigured(run, 1 if process == 3 else process, 3)
        if process != 3:
            dist._reconfigure(1, exchange_handles(store, process, [0, 1, 2])).wait()
            if process == 1:
                return
            dist.shrink_group([1])
        names = [f"later {it}" for it in (0, 2, 3)]
        dist._reconfigure(2, set(exchange_handles(store, f"later {process}", names))).wait()
        assert everyones(process) == [0, 3, 2]

    run(body, join=False)


@needs_reconfigure
def test_a_reconfigure_lets_earlier_calls_and_other_ranks_sends_finish(run):
    reconfiguring = Milestone()

    def body(rank, size):
        handles = everyones(dist._get_reconfigure_handle())
        pending = dist.all_reduce(total := torch.ones(1), async_op=True)
        if rank == 1:
            pending.wait()
            reconfiguring.reach()
        else:
            reconfiguring.wait()
            time.sleep(0.3)
            inbox = torch.zeros(1)
            dist.send(torch.ones(1), 2) if rank == 0 else dist.recv(inbox, 0)
            assert inbox == rank // 2
        if rank != 2:
            dist._reconfigure(1, handles[:2]).wait()
        pending.wait()
        assert total == size

    run(body, 3)


@needs_reconfigure
def test_a_reconfigured_subgroup_names_its_culprit_by_its_global_rank(run):
    def body(rank, size):
        group = dist.new_group([1, 2, 3])
        handles = everyones(dist._get_reconfigure_handle(group) if rank != 0 else None)
        if rank == 0:
            return
        dist._reconfigure(1, handles[:0:-1], group).wait()
        if rank == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        with fails("died") as failure:
            dist.barrier(group)
        assert failure.value.culprit == 3

    run(body, killed=[3])


@needs_reconfigure
def test_bad_handles_and_a_used_uuid_are_refused_and_leave_the_group_alone(run_on_one_daemon):
    def body(rank, size):
        handles = everyones(dist._get_reconfigure_handle())
        dist._reconfigure(1, handles).wait()
        for uuid, given, words in [
            (2, [], "at least one handle"),
            (2, [*handles, "gloo:0:-1:0:"], "not a handle of Huddle's"),
            (2, handles * 2, "must be unique"),
            (2, [handles[1 - rank]], "is not part of the new group"),
            (1, handles, "was already used"),
        ]:
            with fails(words):
                dist._reconfigure(uuid, given)
        assert everyones(rank) == [0, 1]

    run_on_one_daemon(body, 2)


@needs_reconfigure
def test_the_elastic_example_survives_its_kills():
    kills = os.environ.get("HUDDLE_TEST_KILLS", "3")
    script = EXAMPLE.with_name("train_elastic.py")
    output = run_program(sys.executable, script, "--ranks", "3", "--kills", kills, "--steps", "20")
    killed = re.findall(r"killing rank (\d)", output)
    assert len(killed) == int(kills)
    assert set(re.findall(r"culprit (\w+)", output)) <= set(killed)
    assert "all 3 ranks end after" in output
