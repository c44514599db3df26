import contextlib
import os
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

import huddle  # noqa: E402
from harness import WAIT_TIMEOUT, Daemon, Job, eventually, sockets_in  # noqa: E402

KEPT_VARIABLES = ["PATH", "HOME", "XDG_STATE_HOME"]

# A script's background commands inherit SIGINT ignored, and no test's Ctrl-C would arrive.
signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def two_daemons(*flags):
    with contextlib.ExitStack() as stack:
        daemons = []
        for _ in range(2):
            # The paths of pytest's own folders are too long for a Unix socket.
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            daemons.append(Daemon(Path(folder), *flags))
            stack.callback(daemons[-1].stop)
        yield daemons


@pytest.fixture(scope="session")
def daemons():
    with two_daemons() as started:
        yield started


@pytest.fixture(params=[1, 2], ids=["one_daemon", "two_daemons"])
def run(request, daemons, tmp_path):
    return Job(daemons[: request.param], tmp_path)


@pytest.fixture(params=[1, 2], ids=["one_daemon", "two_daemons"])
def run_with_few_calls(request, tmp_path):
    """Runs a job on daemons that let a user have only 8 calls in flight."""
    config = tmp_path / "huddled.toml"
    config.write_text("[quotas]\ncalls = 8\n")
    with two_daemons("--config", config) as started:
        yield Job(started[: request.param], tmp_path)


@pytest.fixture
def on_arrays(run):
    """Runs `body(group)` on each rank of a group of the NumPy API."""

    def run_on_arrays(body, size=4, timeout=WAIT_TIMEOUT):
        def main(rank, size):
            with huddle.join(rank, size, store=run.url, timeout=timeout) as group:
                body(group)

        run(main, size, join=False)

    return run_on_arrays


@pytest.fixture
def run_on_one_daemon(daemons, tmp_path):
    return Job(daemons[:1], tmp_path)


@pytest.fixture
def run_on_own_daemons(tmp_path):
    """Runs a job on daemons that no other test uses, so that it may kill or stop them."""
    with two_daemons() as started:
        yield Job(started, tmp_path)


@pytest.fixture
def outside():
    """Options for subprocess that run a program as a user would, with its own private daemons."""
    with tempfile.TemporaryDirectory() as folder:
        keep = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ}
        yield {"cwd": folder, "env": {**keep, "TMPDIR": folder}}
        # A private daemon exits by itself, and removes its folder.
        eventually(lambda: not sockets_in(folder))
