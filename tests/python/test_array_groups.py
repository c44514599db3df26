"""The NumPy API: pending calls, threads, failures, and making one group of another."""

import asyncio
import contextlib
import gc
import os
import pickle
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import huddle
from harness import LONG, WAIT_TIMEOUT, Milestone, eventually


def test_pending_calls_take_effect_in_order_whatever_their_layouts(on_arrays):
    def body(group):
        grid = np.ones((400, 400))
        views = [grid, grid.T, grid[::2], grid[1::2], grid[::-1]] * 4
        pending = [group.allreduce(view, out=view, wait=False) for view in views]
        assert group.allreduce(grid[0, :1]) == 2**17
        assert all(it.done() and it.wait() is view for it, view in zip(pending, views, strict=True))
        assert (grid == 2**16).all()

    on_arrays(body, 2)


def test_a_wait_that_times_out_leaves_the_call_pending(on_arrays):
    timed_out = Milestone()

    def body(group):
        if group.rank == 1:
            timed_out.wait()
        pending = group.allreduce(1, wait=False)
        if group.rank == 0:
            assert not pending.done()
            with pytest.raises(TimeoutError, match="still pending"):
                pending.wait(0.06)
            timed_out.reach()
        assert pending.wait() == 2

    on_arrays(body, 2)


def test_a_dropped_call_keeps_its_arrays_until_it_has_ended(on_arrays):
    dropped = Milestone()

    def body(group):
        if group.rank == 1:
            dropped.wait()
        given, out = np.ones(1 << 20), np.zeros((1 << 20, 2))[:, 0]
        group.allreduce(given, out=out, wait=False)
        given = weakref.ref(given)
        gc.collect()
        assert given() is not None
        dropped.reach()
        group.barrier()
        assert (out == 2).all()
        eventually(lambda: group.check() or given() is None)

    on_arrays(body, 2)


@pytest.mark.parametrize("is_polled", [False, True], ids=["dropped", "polled"])
@pytest.mark.parametrize("then", ["barrier", "split", "leave"])
def test_the_failure_of_a_dropped_call_is_not_lost(on_arrays, then, is_polled):
    issued, refused = Milestone(), Milestone()

    def body(group):
        go_on = {"barrier": group.barrier, "split": lambda: group.split(0), "leave": group.leave}
        if group.rank == 1:
            issued.wait()
            with pytest.raises(huddle.Error):
                group.allreduce(None)
            refused.reach()
            with contextlib.suppress(huddle.Error):
                go_on[then]()
            return
        pending = group.allreduce(np.ones(3), wait=False)
        issued.reach()
        if is_polled:
            eventually(pending.done)
        del pending
        with pytest.raises(huddle.Error, match="nobody waited for an earlier call") as raised:
            go_on[then]()
        assert raised.value.culprit == 1
        refused.wait()

    on_arrays(body, 2)


def test_a_dropped_receive_still_writes_a_strided_array(on_arrays):
    def body(group):
        out = np.zeros((3, 2))[:, 0]
        group.recv(out, 1 - group.rank, wait=False)
        group.send(np.ones(3), 1 - group.rank)
        eventually(lambda: group.check() or out.all())

    on_arrays(body, 2)


def test_awaiting_lets_the_event_loop_run_and_may_be_cancelled(on_arrays):
    async def exchange(group):
        other = 1 - group.rank
        boxes = np.zeros((2000, 1), int)
        receives = [group.recv(box, other, tag, wait=False) for tag, box in enumerate(boxes)]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(receives[0], 0.01)
        await group.barrier(wait=False)

        async def send_all():
            for tag in range(len(boxes)):
                await group.send(tag, other, tag, wait=False)

        *senders, _ = await asyncio.gather(*receives, send_all())
        assert set(senders) == {other}
        assert (boxes[:, 0] == np.arange(len(boxes))).all()
        with pytest.raises(huddle.Error, match="rank 0 passed"):
            await group.allreduce(group.rank or None, wait=False)

    def body(group):
        asyncio.run(exchange(group))
        asyncio.run(exchange(group))

    on_arrays(body, 2)


def test_a_blocked_call_releases_the_gil(on_arrays):
    def body(group):
        box = np.zeros(1)
        receiver = threading.Thread(target=group.recv, args=(box,))
        receiver.start()
        group.barrier()
        group.send(7.0, 1 - group.rank)
        receiver.join()
        assert box == 7

    on_arrays(body, 2)


@pytest.mark.parametrize("wait", ["call", "pending", "split", "join"])
def test_ctrl_c_ends_a_wait(on_arrays, tmp_path, wait):
    interrupted = Milestone()

    def body(group):
        if group.rank == 1:
            return interrupted.wait()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        calls = {
            "call": group.barrier,
            "pending": lambda: group.recv(np.zeros(1), wait=False).wait(),
            "split": lambda: group.split(0),
            "join": lambda: huddle.join(0, 2, store=f"file://{tmp_path}/alone", timeout=LONG),
        }
        with pytest.raises(KeyboardInterrupt):
            calls[wait]()
        interrupted.reach()

    on_arrays(body, 2, timeout=LONG)


def test_an_exception_leaves_the_block_without_waiting_for_a_receive(on_arrays):
    def body(group):
        with pytest.raises(ZeroDivisionError), group:  # noqa: PT012
            group.recv(np.zeros(1), group.rank, wait=False)
            raise ZeroDivisionError
        with pytest.raises(huddle.Error, match="has left the group"):
            group.barrier()

    on_arrays(body, 1, timeout=LONG)


def test_an_exception_ends_another_threads_call_as_it_leaves_the_block(on_arrays):
    left = Milestone()

    def body(group):
        if group.rank == 1:
            group.recv(np.zeros(1), 0)
            return left.wait()
        with ThreadPoolExecutor() as pool:
            # Rank 1 takes the first tag only.
            stuck = pool.submit(group.send, 1.0, 1, 7)
            eventually(stuck.running)
            group.send(1.0, 1)
            with contextlib.suppress(ZeroDivisionError), group:
                raise ZeroDivisionError
            assert isinstance(stuck.exception(WAIT_TIMEOUT), huddle.Error)
        left.reach()

    on_arrays(body, 2, timeout=LONG)


def test_a_timeout_names_the_rank_that_is_missing(on_arrays):
    timed_out = Milestone()

    def body(group):
        if group.rank == 1:
            return timed_out.wait()
        with pytest.raises(huddle.Error, match=r"rank 1 .* has not called it") as raised:
            group.barrier(timeout=0.1)
        timed_out.reach()
        copy = pickle.loads(pickle.dumps(raised.value))
        assert (copy.culprit, copy.status) == (1, "timeout")

    on_arrays(body, 2)


def test_splitting_orders_by_key_and_leaves_out_a_rank_with_no_color(on_arrays):
    def body(group):
        part = group.split(None if group.rank == 1 else 0, key=-group.rank)
        if group.rank == 1:
            assert part is None
        else:
            with part:
                assert part.allgather(group.rank).tolist() == [3, 2, 0]

    on_arrays(body)


def test_survivors_shrink_and_take_in_a_replacement(run):
    shrunk = Milestone()

    def body(rank, _size):
        place = {"store": run.url, "timeout": WAIT_TIMEOUT, "job": "regrown"}
        if rank == 3:
            shrunk.wait()
            with huddle.join(1, 3, **place) as grown:
                assert grown.allgather(rank).tolist() == [0, 3, 2]
            return
        with huddle.join(rank, 3, **place) as group:
            if rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            with pytest.raises(huddle.Error, match="died") as raised:
                group.barrier()
            assert raised.value.culprit == 1
            with group.shrink() as survivors:
                assert survivors.allgather(rank).tolist() == [0, 2]
                shrunk.reach()
                with survivors.grow() as grown:
                    assert grown.allgather(rank).tolist() == [0, 3, 2]

    run(body, join=False, killed=[1])


def test_a_join_that_cannot_work_says_why(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(huddle.Error, match="RANK and WORLD_SIZE are not set") as raised:
        huddle.join()
    assert raised.value.culprit is None
    with pytest.raises(ValueError, match="only one of rank and size"):
        huddle.join(rank=1)
