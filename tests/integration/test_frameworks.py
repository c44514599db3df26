"""Runs each job of jobs/ twice, unchanged: on Gloo, and on Huddle through HUDDLE_REPLACE_GLOO.

scripts/test-integration runs this in a network namespace that has only loopback.
"""

import ast
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest

from harness import ON_LOOPBACK, TORCHRUN, Daemon, output_of, running

JOBS = Path(__file__).with_name("jobs")
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
}
ON_CPU = {
    "CUDA_VISIBLE_DEVICES": "",
    "DS_ACCELERATOR": "cpu",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_TARGET_DEVICE": "cpu",
}


def torchrun(ranks):
    return [*TORCHRUN, *ON_LOOPBACK, f"--nproc-per-node={ranks}"]


def result_of(command, variables):
    # The paths of pytest's own folders are too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | QUIET | ON_CPU | variables | {"RAY_TMPDIR": folder}
        with running(command, env=environment, cwd=folder) as job:
            output = output_of(job, timeout=900)
    assert ("huddle: serving" in output) == ("HUDDLE_REPLACE_GLOO" in variables), output
    return ast.literal_eval(re.search(r"^result: (.*)", output, re.MULTILINE)[1])


# The counts are the fewest calls of each kind that the job must make: for training, an allreduce
# in each step.
@pytest.mark.parametrize(
    ("job", "launcher", "fewest_calls"),
    [
        ("trainer", torchrun(2), {"allreduce": 4, "broadcast": 1}),
        ("accelerate", torchrun(2), {"allreduce": 4, "allgather": 4}),
        # Each of 12 tokens takes 2 sums in each of 30 layers.
        ("tp_plan", torchrun(3), {"allreduce": 12 * 2 * 30}),
        ("lightning", [sys.executable], {"allreduce": 8, "allgather": 8}),
        ("deepspeed", torchrun(2), {"allreduce": 8, "allgather": 8}),
        ("ray", [sys.executable], {"allreduce": 8}),
        ("vllm", torchrun(2), {"allreduce": 2, "send": 1}),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_job_gives_gloos_result(job, launcher, fewest_calls):
    command = [*launcher, JOBS / f"on_{job}.py"]
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder))
        try:
            on_gloo = result_of(command, {"HUDDLE_SOCKET": str(daemon.socket)})
            assert daemon.metric("huddle_operations_total", if_missing=0) == 0
            on_huddle = result_of(
                command, {"HUDDLE_SOCKET": str(daemon.socket), "HUDDLE_REPLACE_GLOO": "1"}
            )
            calls = {
                op: daemon.metric("huddle_operations_total", f'op="{op}"', 'status="ok"')
                for op in fewest_calls
            }
        finally:
            daemon.stop()
    print(f"{job}: Huddle served {calls}, and both gave {on_huddle}")
    assert on_gloo
    # Sums of two ranks have the same bits in any order. The job with three gives text.
    assert on_huddle == on_gloo
    assert all(calls[op] >= fewest for op, fewest in fewest_calls.items()), calls
