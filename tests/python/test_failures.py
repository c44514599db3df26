"""Bad arguments, timeouts and deaths."""

import os
import signal
import socket
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import ErrorType
from torch.distributed.distributed_c10d import _abort_process_group

from harness import (
    LONG,
    Milestone,
    assert_same,
    error_of_group,
    eventually,
    expect_working,
    fails,
    freed,
    since,
    wait_until_group_has_failed,
)


def gather_into(count):
    return lambda: dist.all_gather([torch.empty(2) for _ in range(count)], torch.ones(2))


def exchange(splits):
    return lambda: dist.all_to_all_single(torch.empty(4), torch.ones(4), None, splits)


def reduce(tensor, op=dist.ReduceOp.SUM):
    return lambda: dist.reduce(tensor(), 0, op)


def scatter_sum(count):
    return lambda: dist.reduce_scatter_single(torch.empty(2), torch.ones(count))


def test_one_ranks_bad_argument_fails_the_call_everywhere_and_spares_the_group(run):
    fine = reduce(lambda: torch.ones(4))
    cases = [
        (gather_into(4), gather_into(3), "an output list of 3 tensors, but the group has 4 ranks"),
        (scatter_sum(8), scatter_sum(9), "an input of 9 elements, but 4 ranks with 2 each need 8"),
        (exchange(None), exchange([1, 1, 1, 2]), r"an input of 4 rows, with the split sizes \[1,"),
        (exchange(None), exchange([2, 2]), "an input with 2 split sizes"),
        (fine, reduce(lambda: torch.ones(4), dist.ReduceOp.BOR), "op bor, which is not defined"),
        (fine, reduce(lambda: torch.ones(4).to(torch.float8_e5m2)), "op sum, .* float8_e5m2"),
        (fine, reduce(lambda: torch.ones(4) * 1j, dist.ReduceOp.MAX), "a tensor of complex64"),
        (fine, reduce(freed), r"a tensor of shape \[4\] whose storage has been freed"),
    ]

    def body(rank, size):
        for right, wrong, message in cases:
            with fails(f'in group "world" failed: rank 2 passed {message}'):
                (wrong if rank == 2 else right)()
            expect_working(size)

    run(body, timeout=LONG)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (
            lambda: dist.broadcast(torch.ones(5), 0),
            "5 x float32, but the others passed 4 x float32",
        ),
        (lambda: dist.broadcast(torch.ones(4).int(), 0), "4 x int32, but .* 4 x float32"),
        (lambda: dist.broadcast(torch.ones(4), 1), "root 1, but the others passed root 0"),
        (lambda: dist.all_reduce(torch.ones(4)), "allreduce, but .* broadcast"),
    ],
    ids=["count", "dtype", "root", "collective"],
)
def test_a_mismatch_gives_every_rank_both_values(run, odd, message):
    def body(rank, size):
        with fails(f"rank 3 .*{message}"):
            odd() if rank == 3 else dist.broadcast(torch.ones(4), 0)

    run(body, timeout=LONG)


def test_a_receive_of_the_wrong_size_writes_nothing(run):
    def body(rank, size):
        inbox = torch.zeros(10)
        with fails("8 x float32.*5 x float32|5 x float32.*8 x float32"):
            dist.send(torch.ones(8), 1) if rank == 0 else dist.recv(inbox[:5], 0)
        assert_same(inbox, torch.zeros(10))

    run(body, 2, timeout=LONG)


def test_a_dead_rank_is_named_by_waits_and_futures_with_its_global_rank(run):
    def body(rank, size):
        group = dist.new_group([0, 1, 3])
        if rank == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 2:
            return
        work = dist.all_reduce(torch.ones(3), group=group, async_op=True)
        message = r"rank 2 \(pid \d+ on .*\) died \(rank 2 of this group is global rank 3\)"
        for awaited in (work.get_future(), work):
            with fails(message) as failure:
                awaited.wait()
            assert failure.value.culprit == 3
        assert work.is_completed()

    run(body, timeout=LONG, killed=[3])


def test_a_dead_daemon_is_named_and_a_new_group_can_be_made(run_on_own_daemons):
    run = run_on_own_daemons

    def body(rank, size):
        if rank == 1:
            os.kill(run.daemons[1].process.pid, signal.SIGKILL)
        with fails("daemon"):
            dist.all_reduce(torch.ones(3))
        dist.destroy_process_group()
        os.environ["HUDDLE_SOCKET"] = str(run.daemons[0].socket)
        run.url += "-again"
        run.join(rank, size)
        expect_working(size)

    run(body, 2, timeout=LONG)


def test_survivors_shrink_the_group_and_go_on(run):
    def body(rank, size):
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with fails(r"rank 1 .* died"):
            dist.barrier()
        survivors = dist.shrink_group([1])
        ranks = [None] * 3
        dist.all_gather_object(ranks, rank, group=survivors)
        assert ranks == [0, 2, 3]
        expect_working(3)

    run(body, timeout=LONG, killed=[1])


def test_a_frozen_daemon_is_named_on_both_nodes(run_on_own_daemons, monkeypatch):
    monkeypatch.setenv("HUDDLE_PEER_TIMEOUT", "2")
    run = run_on_own_daemons
    frozen = Milestone()

    def body(rank, size):
        if rank == 1:
            os.kill(run.daemons[1].process.pid, signal.SIGSTOP)
            frozen.reach()
        frozen.wait()
        with fails("has been frozen" if rank == 1 else "rank 1 .* cannot be reached"):
            dist.all_reduce(torch.ones(3), async_op=True).get_future().wait()

    run(body, 2, timeout=LONG)


def test_a_rank_that_leaves_before_a_subgroups_first_call_is_named(run):
    def body(rank, size):
        group = dist.new_group([1, 2, 3])
        if rank in (1, 2):
            with fails("rank 2 .* has left the group .*global rank 3"):
                dist.all_reduce(torch.ones(3), group=group)

    run(body, timeout=LONG)


def test_a_rank_is_named_though_its_forked_child_lives_on(run):
    told = Milestone()

    def body(rank, size):
        if rank == 1:
            if os.fork() == 0:
                told.wait()
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        with fails("rank 1 .* died"):
            dist.all_reduce(torch.ones(300_000))
        told.reach()

    run(body, 2, timeout=LONG, killed=[1])


def barrier_in_new_group(timeout):
    group = dist.new_group(timeout=timedelta(seconds=2))
    return lambda: dist.barrier(group)


def barrier_after_change(timeout):
    group = dist.new_group()
    dist.set_timeout(timeout, group)
    return lambda: dist.barrier(group)


@pytest.mark.parametrize(
    "prepare",
    [
        barrier_in_new_group,
        barrier_after_change,
        pytest.param(
            lambda timeout: lambda: dist.barrier(timeout=timeout),
            marks=since("2.14", "a barrier takes no timeout"),
        ),
        lambda timeout: lambda: dist.monitored_barrier(timeout=timeout, wait_all_ranks=True),
    ],
    ids=["of_group", "changed_later", "of_call", "monitored"],
)
def test_a_timeout_names_the_ranks_that_never_called(run, prepare):
    told = [Milestone(), Milestone()]

    def body(rank, size):
        dist.barrier()
        call = prepare(timedelta(seconds=1))
        if rank in (0, 2):
            with fails(r"timed out after [12] s: rank 1 .* and rank 3 .* have not called it"):
                call()
            told[rank // 2].reach()
        for each in told:
            each.wait()

    run(body, timeout=LONG)


def test_a_join_names_the_rank_that_never_came(run):
    def body(rank, size):
        if rank == 0:
            with fails("timed out after 0.2 s: rank 1 has not joined"):
                run.join(rank, size, timeout=0.2)

    run(body, 2, join=False)


def test_a_subgroups_join_gives_the_global_rank_that_never_came(run):
    def body(rank, size):
        if rank == 1:
            with fails(r"rank 1 has not joined.*\(rank 1 of this group is global rank 3\)"):
                dist.new_group([1, 3], timeout=timedelta(seconds=1))

    run(body)


def test_a_wait_that_gives_up_lists_the_global_ranks(run):
    given_up = Milestone()

    def body(rank, size):
        group = dist.new_group([1, 3])
        if rank == 1:
            work = dist.barrier(group, async_op=True)
            with fails(r'in group "1" of global ranks \[1, 3\] timed out'):
                work.wait(timedelta(milliseconds=1))
            given_up.reach()
        given_up.wait()

    run(body)


def test_a_join_says_who_hosts_the_store_that_has_failed(run):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def body(rank, size):
        run.url = f"tcp://{address}"
        run.join(rank, size)
        dist.barrier()
        if rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        eventually(lambda: error_of_group() != ErrorType.SUCCESS)
        with fails(rf"\(global rank 0 hosts the store, at {address}\)"):
            dist.shrink_group([0])

        os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", MASTER_PORT=address.split(":")[1])
        with fails("torchrun's agent hosts the store"):
            dist.new_group([1, 2])

    run(body, 3, join=False, killed=[0])


def test_a_group_that_a_quota_has_failed_says_so(run_with_few_calls):
    told = Milestone()

    def body(rank, size):
        assert error_of_group() == ErrorType.SUCCESS
        dist.barrier()
        if rank == 0:
            with fails("quota"):
                works = [dist.irecv(torch.empty(1 << 18), 1, tag=tag) for tag in range(20)]
                works[-1].wait()
            assert error_of_group() == ErrorType.COMM_ERROR
            told.reach()
        told.wait()
        eventually(lambda: error_of_group() == ErrorType.COMM_ERROR)

    run_with_few_calls(body, 2)


def test_a_group_that_is_still_usable_reports_no_error(run):
    def body(rank, size):
        with fails("an output list"):
            gather_into(size + 1)()
        if rank == 2:
            return
        with fails("has left"):
            dist.recv(torch.empty(1), 2)
        assert error_of_group() == ErrorType.SUCCESS
        dist.send(torch.ones(1), 1) if rank == 0 else dist.recv(torch.empty(1), 0)

    run(body, 3, timeout=LONG)


def test_a_group_reports_a_death_with_no_call_pending(run):
    def body(rank, size):
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        eventually(lambda: error_of_group() == ErrorType.REMOTE_ERROR)

    run(body, 2, timeout=LONG, killed=[1])


@pytest.mark.parametrize("through_future", [False, True], ids=["wait", "future"])
def test_a_failure_whose_handle_was_dropped_is_raised_by_the_next_collective(run, through_future):
    dropped = Milestone()

    def body(rank, size):
        if rank == 0:
            dist.all_reduce(torch.ones(4), async_op=True)
            dropped.reach()
            work = dist.barrier(async_op=True)
            with fails("nobody waited for an earlier call, and allreduce #1 .* has been freed"):
                (work.get_future() if through_future else work).wait()
        else:
            dropped.wait()
            with fails("has been freed"):
                dist.all_reduce(freed(), async_op=True)
            dist.barrier()
        expect_working(size)

    run(body, 2, timeout=LONG)


def test_a_call_that_has_failed_gives_no_result(run):
    def body(rank, size):
        work = dist.all_reduce(torch.ones(rank + 1), async_op=True)
        eventually(work.is_completed)
        with fails("2 x float32"):
            work.result()

    run(body, 2, timeout=LONG)


def test_a_group_is_destroyed_after_a_wait_has_given_up(run):
    destroyed = Milestone()

    def body(rank, size):
        if rank == 0:
            with fails("still pending"):
                dist.barrier(async_op=True).wait(timedelta(milliseconds=1))
            dist.destroy_process_group()
            destroyed.reach()
        destroyed.wait()

    run(body, 2, timeout=LONG)


def test_an_abort_from_another_thread_ends_every_wait_and_a_new_group_works(run):
    aborted = Milestone()

    def body(rank, size):
        if rank == 0:
            tensor = torch.ones(3, 2)[:, 0]
            works = [dist.all_reduce(tensor, async_op=True) for _ in range(3)]
            works.append(dist.irecv(torch.empty(3), 1))
            aborter = threading.Thread(target=_abort_process_group)
            aborter.start()
            for work in works:
                with fails("rank 0 .*aborted"):
                    work.wait()
            aborter.join()
            aborted.reach()
        else:
            aborted.wait()
            wait_until_group_has_failed()
            with fails("rank 0 .*aborted"):
                dist.all_reduce(torch.ones(3))
            dist.destroy_process_group()
        run.url += "-again"
        run.join(rank, size)
        expect_working(size)

    run(body, 2, timeout=LONG)


def test_a_wait_for_a_receive_may_be_longer_than_the_groups_timeout(run):
    def body(rank, size):
        dist.barrier()
        dist.set_timeout(timedelta(seconds=0.5))
        if rank == 0:
            dist.irecv(inbox := torch.zeros(1), 1).wait(timedelta(seconds=LONG))
            assert inbox == 1
        else:
            time.sleep(1.5)
            dist.isend(torch.ones(1), 0).wait(timedelta(seconds=LONG))

    run(body, 2)


def test_a_receive_that_is_posted_early_times_out_only_once_it_is_waited_for(run):
    def body(rank, size):
        inboxes = torch.zeros(2, 1)
        with torch.profiler.profile():
            early = [dist.irecv(inboxes[tag], 0, tag=tag) for tag in range(2 * rank)]
        for _ in range(4):
            assert not any(work.is_completed() for work in early)
            time.sleep(0.4)
        dist.set_timeout(timedelta(seconds=LONG))
        dist.barrier()
        if rank == 0:
            dist.send(torch.ones(1), 1)
        else:
            early[0].wait()
            assert inboxes[0] == 1
        with fails("timed out after 1 s: rank 0 .* has not sent"):
            early[1].wait() if rank == 1 else dist.barrier()

    run(body, 2, timeout=1)
