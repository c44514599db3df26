"""What a PyTorch job that is stuck says of itself, and what someone with only the wheel can see."""

import json
import re
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import huddle
from harness import (
    ON_LOOPBACK,
    SCRIPTS,
    TORCHRUN,
    Milestone,
    eventually,
    fails,
    output_of,
    run_program,
    running,
    scrape,
)

MESH = """
import os, time, torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
for step in range(12):
    while dist.get_rank() == 3 and step == 11 and not os.path.exists("crash"):
        time.sleep(0.05)
    assert dist.get_rank() != 3 or step < 11
    dist.all_reduce(torch.ones(4), group=mesh.get_group("tp"))
    dist.all_reduce(torch.ones(4), group=mesh.get_group("dp"))
"""
CAUSE = (
    r'job "train.py" has waited \d+ s\. root cause: rank 3 \(pid \d+ on \S+\) '
    r'has not called allreduce #12 in group "mesh_tp"\n'
)


def metrics_if_served(address):
    try:
        return scrape(address, timeout=1)
    except OSError:
        return ""


def test_an_unchanged_mesh_under_torchrun_names_its_sleeping_rank_and_leaves_a_report(outside):
    folder = Path(outside["cwd"])
    (folder / "train.py").write_text(MESH)
    outside["env"] |= {
        "HUDDLE_REPLACE_GLOO": "1",
        "HUDDLE_WARN_AFTER": "2",
        "HUDDLE_METRICS": "127.0.0.1:0",
        "XDG_STATE_HOME": str(folder),
    }
    with running([*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=4", "train.py"], **outside) as job:
        assert any(re.fullmatch("huddle: " + CAUSE, line) for line in job.stdout)
        with running([SCRIPTS / "huddle", "status", "--check"], **outside) as check:
            assert re.search(CAUSE, check.stdout.read())
            assert check.wait() == 1
        daemons = json.loads(run_program(SCRIPTS / "huddle", "status", "--json", **outside))
        (daemon,) = (it for it in daemons["daemons"] if "train.py" in json.dumps(it["jobs"]))
        metrics = metrics_if_served(daemon["metrics"])
        assert re.search(r'huddle_group_ranks\{group="mesh_tp",.*job_name="train.py"', metrics)
        (folder / "crash").touch()
        job.communicate()

    def last_report():
        return run_program(SCRIPTS / "huddle", "report", "--failed", **outside)

    assert re.search(
        CAUSE.replace(r"\n", "<"),
        eventually(lambda: "has failed" in (page := last_report()) and page),
    )


def test_a_timeout_names_the_meshs_groups_and_its_root_cause(run):
    timed_out = Milestone()

    def body(rank, size):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        if rank == 0:

            def is_rank_2_waiting():
                return "victim: rank 2" in run_program(SCRIPTS / "huddle", "status")

            eventually(is_rank_2_waiting)
            dist.set_timeout(timedelta(seconds=0.3), mesh.get_group("dp"))
            with fails(r'in group "mesh_dp" timed out.*root cause: rank 3 .* in group "mesh_tp"'):
                dist.all_reduce(torch.ones(1), group=mesh.get_group("dp"))
            timed_out.reach()
        if rank == 3:
            timed_out.wait()
        if rank >= 2:
            dist.all_reduce(torch.ones(1), group=mesh.get_group("tp"))
        timed_out.wait()

    run(body)


def test_a_cycle_of_numpy_receives_is_stuck(outside):
    script = """
import huddle, numpy
group = huddle.join()
group.recv(numpy.ones(1), 1 - group.rank)
"""
    outside["env"]["HUDDLE_WARN_AFTER"] = "0.5"
    command = [SCRIPTS / "huddle", "run", "-n", "2", "--", sys.executable, "-c", script]
    with running(command, **outside) as job:
        assert "root cause: a cycle: rank 0" in job.stdout.readline()


@pytest.mark.parametrize("label", ["of rank {rank}", "é" * 150], ids=["differing", "long"])
def test_any_description_of_a_group_joins_as_on_gloo(run, label):
    def body(rank, size):
        group = dist.new_group([0, 1], group_desc="x" + label.format(rank=rank))
        if rank < 2:
            with fails(f'in group "x{label.format(rank=0)[:20]}'):
                dist.all_reduce(torch.ones(1 + rank), group=group)

    run(body)


def test_a_job_whose_metrics_port_is_taken_runs_and_takes_it_once_it_is_free(outside):
    script = (
        "import huddle; group = huddle.join(0, 1, store='file://' + input()); "
        "print('joined', flush=True); input()"
    )
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        outside["env"]["HUDDLE_METRICS"] = address
        with running([sys.executable, "-c", script], stdin=subprocess.PIPE, **outside) as job:
            print(outside["cwd"], file=job.stdin, flush=True)
            assert job.stdout.readline().startswith("huddle: HUDDLE_METRICS: cannot listen on")
            assert job.stdout.readline() == "joined\n"
            holder.close()
            eventually(lambda: "huddle_groups 1" in metrics_if_served(address))
            print(file=job.stdin)
            output_of(job)


def test_the_package_has_the_alert_rules_and_the_dashboard():
    for name in ["alerts.yml", "dashboard.json"]:
        source = Path(__file__).parents[2] / "metrics" / name
        assert (
            Path(huddle.__file__).parent / "share/huddle" / name
        ).read_text() == source.read_text()
