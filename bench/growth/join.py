"""The time from init_process_group until every rank has the result of its first allreduce."""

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

RANKS_PER_NODE = 32
ROUNDS = 3
LONGEST_SECONDS = 300
ENTRANTS = {
    "huddle": ("huddle", {}),
    "gloo": ("gloo", {}),
    "gloo, lazy": ("gloo", {"TORCH_GLOO_LAZY_INIT": "1"}),
}


def fork(body: Callable[[], None], stack: ExitStack) -> None:
    """Forks share the pages of PyTorch, without which a thousand ranks would not fit in memory."""
    if pid := os.fork():
        stack.callback(os.waitpid, pid, 0)
        stack.callback(os.kill, pid, signal.SIGKILL)
        return
    try:
        body()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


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


def time_join(ranks: int, backend: str, variables: dict[str, str]) -> float | None:
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        pipes = (*os.pipe(), *os.pipe())
        for pipe in pipes:
            stack.callback(os.close, pipe)
        await_start, start, await_report, report = pipes
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=ranks))
        fork(partial(serve_store, listener), stack)

        def run_rank(rank: int) -> None:
            os.environ.update(variables, GLOO_SOCKET_IFNAME="lo")
            os.environ["HUDDLE_SOCKET"] = f"{directory}/{rank // RANKS_PER_NODE}"
            timeout = timedelta(seconds=2 * LONGEST_SECONDS)
            store = dist.TCPStore("127.0.0.1", listener.getsockname()[1], timeout=timeout)
            os.write(report, b".")
            os.read(await_start, 1)
            dist.init_process_group(
                backend, store=store, rank=rank, world_size=ranks, timeout=timeout
            )
            dist.all_reduce(total := torch.ones(1))
            if total.item() == ranks:
                os.write(report, b".")
            signal.pause()

        for rank in range(ranks):
            if backend == "huddle" and rank % RANKS_PER_NODE == 0:
                start_daemon(f"{directory}/{rank // RANKS_PER_NODE}", stack)
            fork(partial(run_rank, rank), stack)
        if not count_reports(await_report, ranks):
            return None
        began = time.monotonic()
        os.write(start, b"." * ranks)
        return time.monotonic() - began if count_reports(await_report, ranks) else None


def measure(counts: list[int]) -> None:
    torch.set_num_threads(1)
    print("ranks", *(f"{name:>12}" for name in ENTRANTS), "  in seconds")
    for ranks in counts:
        times: dict[str, list[float | None]] = {name: [] for name in ENTRANTS}
        for _ in range(ROUNDS):
            for name, entrant in ENTRANTS.items():
                if None not in times[name]:
                    times[name].append(time_join(ranks, *entrant))
        medians = (
            f"over {LONGEST_SECONDS}" if None in it else f"{statistics.median(filter(None, it)):.2f}"
            for it in times.values()
        )
        print(f"{ranks:5}", *(f"{it:>12}" for it in medians), flush=True)
