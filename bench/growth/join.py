"""The time from init_process_group, and then from new_group, until every rank has had a sum."""

import math
import os
import select
import signal
import socket
import statistics
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

from bench.suite.case import ROOT
from huddle._pytorch import backend as huddle_backend

RANKS_PER_NODE = 32
ROUNDS = 3
LONGEST_SECONDS = 300
# An entrant that has taken this long gets no further round.
SECONDS_FOR_ROUNDS = 30
ENTRANTS = {
    "huddle": ("huddle", {}),
    "gloo": ("gloo", {}),
    "lazy": ("gloo", {"TORCH_GLOO_LAZY_INIT": "1"}),
}


def fork(body: Callable[[], None]) -> int:
    """Forks share the pages of PyTorch, without which a thousand ranks would not fit in memory."""
    if pid := os.fork():
        return pid
    try:
        body()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def kill_all(pids: list[int]) -> None:
    # They are stopped first, so that none reports the death of another.
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
    for pid in pids:
        os.waitpid(pid, 0)


def start_daemon(path: str, stack: ExitStack) -> None:
    flags = f"--socket {path} --listen 127.0.0.1:0 --metrics off --log-level error".split()
    daemon = stack.enter_context(subprocess.Popen([ROOT / "build/release/bin/huddled", *flags]))
    stack.callback(daemon.kill)
    while not Path(path).exists() and daemon.poll() is None:
        time.sleep(0.01)


def serve_store(listener: socket.socket) -> None:
    port = listener.getsockname()[1]
    _store = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.fileno())
    signal.pause()


def count_reports(pipe: int, wanted: int) -> bool:
    deadline = time.monotonic() + LONGEST_SECONDS
    while wanted and select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]:
        wanted -= len(os.read(pipe, wanted))
    return wanted == 0


def time_joins(ranks: int, backend: str, variables: dict[str, str]) -> tuple[float, float]:
    """The times for the world and for subgroups of half of it, which are infinite if they fail."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        pipes = (*os.pipe(), *os.pipe(), *os.pipe())
        for pipe in pipes:
            stack.callback(os.close, pipe)
        await_world, start_world, await_halves, start_halves, await_report, report = pipes
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=ranks))
        for node in range(math.ceil(ranks / RANKS_PER_NODE) if backend == "huddle" else 0):
            start_daemon(f"{directory}/{node}", stack)
        forks = [fork(partial(serve_store, listener))]
        stack.callback(kill_all, forks)

        def run_rank(rank: int) -> None:
            os.environ.update(variables, GLOO_SOCKET_IFNAME="lo")
            os.environ["HUDDLE_SOCKET"] = f"{directory}/{rank // RANKS_PER_NODE}"
            timeout = timedelta(seconds=2 * LONGEST_SECONDS)
            store = dist.TCPStore("127.0.0.1", listener.getsockname()[1], timeout=timeout)
            os.write(report, b".")
            os.read(await_world, 1)
            dist.init_process_group(
                backend, store=store, rank=rank, world_size=ranks, timeout=timeout
            )
            report_sum(None)
            os.read(await_halves, 1)
            halves = [dist.new_group(list(range(first, ranks, 2))) for first in (0, 1)]
            report_sum(halves[rank % 2])
            signal.pause()

        def report_sum(group: dist.ProcessGroup | None) -> None:
            dist.all_reduce(total := torch.ones(1), group=group)
            if total.item() == dist.get_world_size(group):
                os.write(report, b".")

        def time_from(start: int) -> float:
            began = time.monotonic()
            os.write(start, b"." * ranks)
            return time.monotonic() - began if count_reports(await_report, ranks) else math.inf

        forks.extend(fork(partial(run_rank, rank)) for rank in range(ranks))
        if not count_reports(await_report, ranks) or (world := time_from(start_world)) == math.inf:
            return math.inf, math.inf
        return world, time_from(start_halves)


def measure(counts: list[int], entrants: list[str]) -> None:
    torch.set_num_threads(1)
    # Gloo's code is loaded with PyTorch, and so before the forks too.
    huddle_backend.register()
    print(f"seconds for the world / for its halves; inf is over {LONGEST_SECONDS}")
    print("ranks", *(f"{name:>16}" for name in entrants))
    for ranks in counts:
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in entrants}
        for _ in range(ROUNDS):
            for name in entrants:
                if sum(map(sum, times[name])) < SECONDS_FOR_ROUNDS:
                    times[name].append(time_joins(ranks, *ENTRANTS[name]))
        medians = (map(statistics.median, zip(*it, strict=True)) for it in times.values())
        print(f"{ranks:5}", *("{:7.2f} / {:6.2f}".format(*it) for it in medians), flush=True)
