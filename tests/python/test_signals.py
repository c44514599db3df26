"""Ctrl-C, and the handlers of other signals."""

import os
import signal
import sys
import threading
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from harness import (
    LONG,
    WAIT_TIMEOUT,
    Milestone,
    expect_working,
    fails,
    wait_until_group_has_failed,
)


def interrupt_when_blocked(number=signal.SIGINT, then=lambda: None):
    """Sends the signal once the main thread has stayed on one instruction for a while."""

    def place():
        frame = sys._current_frames()[threading.main_thread().ident]
        return frame.f_code, frame.f_lasti

    def interrupt():
        seen = []
        while len(seen) < 30 or len(set(seen[-30:])) > 1:
            seen.append(place())
            time.sleep(0.01)
        os.kill(os.getpid(), number)
        then()

    threading.Thread(target=interrupt, daemon=True).start()


@pytest.mark.parametrize(
    "wait", ["blocking", "operator", "receive", "future", "chain", "backward", "destroy"]
)
def test_ctrl_c_ends_a_wait_and_the_tensor_is_not_written_afterwards(run, wait):
    interrupted = Milestone()
    called = Milestone()

    def body(rank, size):
        model = DistributedDataParallel(torch.nn.Linear(2, 2))
        tensor = torch.ones(5)
        if rank == 1:
            interrupted.wait()
            wait_until_group_has_failed()
            with fails("rank 0 .*aborted"):
                dist.send(tensor, 0) if wait == "receive" else dist.all_reduce(tensor)
            called.reach()
            return

        def start():
            return dist.all_reduce(tensor, async_op=True)

        def backward():
            try:
                model(torch.ones(2)).sum().backward()
            except dist.DistBackendError:
                # Older releases raise this first. Python handles the signal in its next call.
                if torch.__version__ < "2.14":
                    time.sleep(0)
                raise

        block = {
            "blocking": lambda: dist.all_reduce(tensor),
            "operator": lambda: torch.ops.huddle.all_reduce_(tensor),
            "receive": lambda: dist.recv(tensor, 1),
            "future": lambda: start().get_future().wait(),
            "chain": lambda: start().get_future().then(lambda it: it.value()).wait(),
            "backward": backward,
            "destroy": lambda: (start(), dist.destroy_process_group()),
        }[wait]
        interrupt_when_blocked()
        with pytest.raises(KeyboardInterrupt):
            block()
        tensor.fill_(7)
        interrupted.reach()
        called.wait()
        assert (tensor == 7).all()

    run(body, 2, timeout=LONG)


def test_ctrl_c_ends_a_join(run_on_one_daemon):
    def body(rank, size):
        interrupt_when_blocked()
        with pytest.raises(KeyboardInterrupt):
            run_on_one_daemon.join(0, 2, timeout=LONG)

    run_on_one_daemon(body, 1, join=False)


@pytest.mark.parametrize("through_future", [False, True], ids=["blocking", "future"])
def test_a_handler_that_raises_nothing_leaves_the_call_alone(run, through_future):
    signalled = Milestone()

    def body(rank, size):
        handled = []
        if rank == 0:
            signal.signal(signal.SIGINT, lambda *_: handled.append(True))
        else:
            signalled.wait()
        work = dist.all_reduce(tensor := torch.ones(3), async_op=True)
        awaited = work.get_future() if through_future else work
        if rank == 0:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            # Several times as long as the backend takes to abort after an unanswered Ctrl-C.
            threading.Timer(1, signalled.reach).start()
        awaited.wait()
        assert (tensor == size).all()
        assert handled == [True] * (rank == 0)

    run(body, 2, timeout=WAIT_TIMEOUT)


class PreemptedError(Exception):
    pass


def hooked_backward_pass():
    layers = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(4)])
    model = DistributedDataParallel(layers, bucket_cap_mb=0.01)
    model.register_comm_hook(None, allreduce_hook)

    def step():
        model(torch.ones(64)).sum().backward()

    # DDP makes its several buckets in the second step.
    step()
    step()
    return step


@pytest.mark.parametrize(
    ("raised", "prepare"),
    [
        (PreemptedError, lambda: dist.barrier),
        (KeyboardInterrupt, lambda: dist.barrier),
        (SystemExit, lambda: dist.new_group),
        (PreemptedError, hooked_backward_pass),
    ],
    ids=["call", "keyboard_interrupt", "join", "ddp_hook"],
)
def test_a_sigterm_handler_that_raises_leaves_the_group_able_to_save(run, raised, prepare):
    signalled = Milestone()

    def on_sigterm(*_):
        raise raised

    def body(rank, size):
        call = prepare()
        if rank == 0:
            signal.signal(signal.SIGTERM, on_sigterm)
            interrupt_when_blocked(signal.SIGTERM, then=signalled.reach)
            with pytest.raises(raised):
                call()
        else:
            signalled.wait()
            # Longer than Ctrl-C would be given.
            time.sleep(0.6)
            call()
        expect_working(size)

    run(body, 2, timeout=LONG)


def test_a_sigterm_handler_sees_the_call_finished_and_one_ctrl_c_is_one_wakeup(run):
    signalled, interrupted = Milestone(), Milestone()

    def body(rank, size):
        tensor, seen = torch.ones(1), []
        reader, writer = os.pipe2(os.O_NONBLOCK)
        if rank == 0:
            signal.set_wakeup_fd(writer)
            signal.signal(signal.SIGTERM, lambda *_: seen.append(tensor.item()))
            interrupt_when_blocked(signal.SIGTERM, then=signalled.reach)
        else:
            signalled.wait()
            time.sleep(0.3)
        dist.all_reduce(tensor)
        if rank == 0:
            assert seen == [size]
            signal.signal(signal.SIGINT, lambda *_: interrupted.reach())
            interrupt_when_blocked()
        else:
            interrupted.wait()
        dist.barrier()
        if rank == 0:
            assert list(os.read(reader, 10)) == [signal.SIGTERM, signal.SIGINT]

    run(body, 2, timeout=LONG)


def test_ctrl_c_ends_a_hang_whatever_its_handler_raises_and_after_a_sigterm(run):
    interrupted = Milestone()

    def body(rank, size):
        if rank == 1:
            interrupted.wait()
            return
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.signal(signal.SIGINT, lambda *_: sys.exit(3))
        interrupt_when_blocked(signal.SIGTERM, then=interrupt_when_blocked)
        with pytest.raises(SystemExit):
            dist.barrier()
        interrupted.reach()

    run(body, 2, timeout=LONG)
