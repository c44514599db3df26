"""Runs tests on real daemons, with a real process for each rank."""

import contextlib
import glob
import itertools
import multiprocessing
import multiprocessing.connection
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import traceback
import urllib.request
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.tensor  # Imported once here, instead of in every forked rank.
from torch._C._distributed_c10d import ErrorType

# How long a test waits for something that should happen at once, on a slow and busy machine.
WAIT_TIMEOUT = 60
# Far longer than a test may take, so that no timeout can stand in for the error under test.
LONG = 1800
SCRIPTS = Path(sys.executable).parent
DAEMON = os.environ.get("HUDDLE_TEST_DAEMON", SCRIPTS / "huddled")
EXAMPLE = Path(__file__).parents[2] / "examples" / "train_ddp.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
ON_LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]

# The tests use the newest names of PyTorch's functions.
for new, old in [
    ("all_gather_single", dist.all_gather_into_tensor),
    ("reduce_scatter_single", dist.reduce_scatter_tensor),
    ("set_timeout", lambda *args: dist.distributed_c10d._set_pg_timeout(*args)),
]:
    vars(dist).setdefault(new, old)

# Ranks are forked, because a fresh interpreter spends seconds importing PyTorch.
processes = multiprocessing.get_context("fork")


def since(release, reason):
    """Skips a test on earlier releases of PyTorch."""
    return pytest.mark.skipif(torch.__version__ < release, reason=f"before {release}, {reason}")


needs_a_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="the PATH has no compiler")
BOUND_CPU = pytest.param(
    torch.device("cpu", 0), id="bound", marks=since("2.15", "a group cannot be bound to a CPU")
)


def expect_working(size):
    dist.all_reduce(tensor := torch.ones(3))
    assert (tensor == size).all()


def eventually(condition):
    deadline = time.monotonic() + WAIT_TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "a condition never came to hold"
        time.sleep(0.005)
    return result


def error_of_group():
    return dist.group.WORLD._get_backend(torch.device("cpu")).get_error()


def wait_until_group_has_failed():
    """Until this rank's node hears of an abort, a call can match one that was made before it."""
    eventually(lambda: error_of_group() != ErrorType.SUCCESS)


def fails(pattern):
    return pytest.raises(dist.DistBackendError, match=pattern)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def freed():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


def is_shared(tensor):
    """Whether the tensor lies in memory that a daemon can map."""
    return is_shared_address(tensor.data_ptr())


def is_shared_address(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        begin, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if begin <= address < end:
            return "huddle-heap" in line
    return False


class Milestone:
    """A point that some ranks reach and others wait for. Make it before the ranks start."""

    def __init__(self):
        self._reached = processes.RawValue("b", 0)

    def reach(self):
        self._reached.value = 1

    def wait(self):
        eventually(lambda: self._reached.value)


class FolderStore(dist.Store):
    """A store written in Python, with only the methods that Huddle needs."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    def _path(self, key):
        return self._folder / key.replace("/", "_")

    def set(self, key, value):
        draft = self._folder / f"draft-{os.getpid()}"
        draft.write_bytes(value)
        draft.rename(self._path(key))

    def get(self, key):
        eventually(self._path(key).exists)
        return self._path(key).read_bytes()

    def check(self, keys):
        return all(self._path(key).exists() for key in keys)


def scrape(address, timeout=WAIT_TIMEOUT):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics", timeout=timeout) as response:
        return response.read().decode()


class Daemon:
    """A running huddled, whose socket and log are in `folder`."""

    def __init__(self, folder, *flags):
        self.socket = folder / "socket"
        self._log = folder / "log"
        anywhere = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [DAEMON, "--socket", self.socket, *anywhere, *flags], stderr=log
            )
        eventually(lambda: " ready: " in self._log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self._log.read_text()
        self._metrics = re.search(r"metrics=(\S+)", self._log.read_text())[1]

    def metric(self, name, *labels, if_missing=None):
        """The sum of the series that have these labels.

        It is an error if there is none, unless `if_missing` gives the value for that case.
        """
        values = [
            float(line.split()[-1])
            for line in scrape(self._metrics).splitlines()
            if re.match(rf"{name}[{{ ]", line) and all(label in line for label in labels)
        ]
        assert values or if_missing is not None, f"the daemon has no series {name} with {labels}"
        return sum(values) if values else if_missing

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            assert self.process.wait(WAIT_TIMEOUT) == 0, self._log.read_text()


class Job:
    """Runs a function on every rank of a job. Each daemon gets a block of consecutive ranks."""

    def __init__(self, daemons, folder):
        self.daemons = daemons
        self.folder = folder
        self._runs = itertools.count()

    def __call__(self, body, size=4, *, timeout=WAIT_TIMEOUT, join=True, killed=(), **options):
        """Runs `body(rank, size)` on each rank, after joining the default group if `join` is set.

        `killed` lists the ranks that are expected to end with SIGKILL.
        """
        self.url = f"file://{self.folder}/store-{next(self._runs)}"

        def main(rank, report):
            try:
                torch.set_num_threads(1)
                daemon = self.daemons[rank * len(self.daemons) // size]
                os.environ["HUDDLE_SOCKET"] = str(daemon.socket)
                if join:
                    self.join(rank, size, **options)
                    # Ranks start slowly on a busy machine, so `timeout` is set only after the join.
                    dist.set_timeout(timedelta(seconds=timeout))
                body(rank, size)
                if dist.is_initialized():
                    dist.destroy_process_group()
            except BaseException:
                report.send(f"rank {rank}: {traceback.format_exc()}")

        pipes = [processes.Pipe(duplex=False) for _ in range(size)]
        ranks = [processes.Process(target=main, args=(i, pipes[i][1])) for i in range(size)]
        for rank in ranks:
            rank.start()
        failures = self._gather(ranks, [reader for reader, _ in pipes])
        if failures:
            pytest.fail("\n".join(failures), pytrace=False)
        expected = [-signal.SIGKILL if i in killed else 0 for i in range(size)]
        assert [rank.exitcode for rank in ranks] == expected

    def join(self, rank, size, backend="huddle", timeout=WAIT_TIMEOUT, **options):
        if "store" not in options:
            options["init_method"] = self.url
        dist.init_process_group(
            backend, rank=rank, world_size=size, timeout=timedelta(seconds=timeout), **options
        )

    @staticmethod
    def _gather(ranks, readers):
        failures = []
        deadline = time.monotonic() + 2 * WAIT_TIMEOUT
        try:
            while any(rank.is_alive() for rank in ranks):
                for reader in multiprocessing.connection.wait(readers, timeout=0.01):
                    failures.append(reader.recv())
                    # The others may be waiting for the rank that failed.
                    deadline = min(deadline, time.monotonic() + 3)
                if time.monotonic() > deadline:
                    stuck = [i for i, rank in enumerate(ranks) if rank.is_alive()]
                    return [*failures, f"ranks {stuck} did not end"]
            return failures + [reader.recv() for reader in readers if reader.poll()]
        finally:
            for rank in ranks:
                rank.kill()
                rank.join()


@contextlib.contextmanager
def running(command, **options):
    """Starts a process with its output captured, and terminates it when the block ends."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def output_of(process, timeout=3 * WAIT_TIMEOUT):
    output = process.communicate(timeout=timeout)[0]
    assert process.returncode == 0, output
    return output


def run_program(*command, **options):
    with running(command, **options) as process:
        return output_of(process)


@contextlib.contextmanager
def joined_namespaces(addresses):
    names = [f"huddle-torch-{os.getpid()}-{i}" for i in range(2)]
    if shutil.which("ip") is None or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        give_up = pytest.fail if os.environ.get("HUDDLE_TESTS_MUST_RUN") == "1" else pytest.skip
        give_up("making network namespaces takes root and the ip command")
    with contextlib.ExitStack() as stack:
        stack.callback(run_program, "ip", "netns", "delete", names[0])
        run_program("ip", "netns", "add", names[1])
        stack.callback(run_program, "ip", "netns", "delete", names[1])
        peer = ["peer", "name", "eth0", "netns", names[1]]
        run_program("ip", "-n", names[0], "link", "add", "eth0", "type", "veth", *peer)
        for name, address in zip(names, addresses, strict=True):
            run_program("ip", "-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            for link in ["lo", "eth0"]:
                run_program("ip", "-n", name, "link", "set", link, "up")
        yield names


def sockets_in(folder):
    # Path.glob raises if a daemon removes its folder during the search.
    return glob.glob("huddle-*/*.sock", root_dir=folder)


def python(script, outside):
    return run_program(sys.executable, "-c", textwrap.dedent(script), **outside)
