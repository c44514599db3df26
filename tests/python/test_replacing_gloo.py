"""HUDDLE_REPLACE_GLOO, in fresh interpreters that do not import Huddle."""

import contextlib
import sys
from pathlib import Path

import pytest

from harness import joined_namespaces, output_of, python, running

ANNOUNCEMENT = "huddle: serving this job's Gloo groups, because HUDDLE_REPLACE_GLOO is set\n"


def run_two_ranks(arguments, outside, *variables, namespaces=None):
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank, own in enumerate(variables):
            environment = outside["env"] | {"HUDDLE_REPLACE_GLOO": "1", "RANK": str(rank)} | own
            enter = ["ip", "netns", "exec", namespaces[rank]] if namespaces else []
            command = [*enter, sys.executable, *arguments]
            ranks.append(stack.enter_context(running(command, env=environment, cwd=outside["cwd"])))
        return [output_of(rank) for rank in ranks]


def test_huddle_serves_every_request_for_gloo_and_rank_0_says_so_once(run_on_own_daemons, outside):
    daemons = run_on_own_daemons.daemons
    program = [Path(__file__).with_name("gloo_user.py"), "store"]
    outputs = run_two_ranks(
        program, outside, *({"HUDDLE_SOCKET": str(it.socket)} for it in daemons)
    )
    assert [output.count(ANNOUNCEMENT) for output in outputs] == [1, 0]
    for output, daemon in zip(outputs, daemons, strict=True):
        assert "made 11 sums" in output
        assert daemon.metric("huddle_operations_total", 'op="reduce"') == 11


def test_groups_that_are_built_by_hand_span_two_jobs_of_which_one_has_a_default_group(outside):
    script = """if True:
        import datetime, os, torch, torch.distributed as dist
        rank = int(os.environ["RANK"])
        if rank == 0:
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        options = dist.ProcessGroupGloo._Options()
        options.group_name = f"rank {rank}"
        plain = dist.ProcessGroupGloo(dist.FileStore("store"), rank, 2, options)
        # Servers of models get their weights from a trainer through such a group.
        weights, _ = dist.distributed_c10d._new_process_group_helper(
            2, rank, [], dist.Backend("gloo"), dist.FileStore("other"), "weights",
            timeout=datetime.timedelta(minutes=1),
        )
        total = torch.ones(1)
        for group in [plain, weights]:
            group.allreduce([total]).wait()
        print(total.item())
        """
    jobs = [{"TORCHELASTIC_RUN_ID": "trainer"}, {"SLURM_JOB_ID": "7"}]
    assert run_two_ranks(["-c", script], outside, *jobs) == [ANNOUNCEMENT + "4.0\n", "4.0\n"]


def test_pytorchs_debug_mode_works(outside):
    script = """if True:
        import os, torch, torch.distributed as dist
        rank = int(os.environ["RANK"])
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        dist.all_reduce(total := torch.ones(1), group=dist.new_group())
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        model(total).backward()
        assert "gloo_num_threads" not in model._get_ddp_logging_data()
        assert dist.get_backend() == "gloo"
        dist.monitored_barrier()
        print("total", total.item())
        """
    variables = {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"}
    assert all("total 2.0" in it for it in run_two_ranks(["-c", script], outside, *[variables] * 2))


def test_rpc_works(outside):
    script = """if True:
        import os, torch, torch.distributed.rpc as rpc
        rank = int(os.environ["RANK"])
        options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{os.getcwd()}/rpc")
        rpc.init_rpc(f"worker{rank}", rank=rank, world_size=2, rpc_backend_options=options)
        print("total", rpc.rpc_sync(1 - rank, torch.add, (torch.ones(1), 2)).item())
        rpc.shutdown()
        """
    variables = {"TP_SOCKET_IFNAME": "lo"}
    assert all("total 3.0" in it for it in run_two_ranks(["-c", script], outside, *[variables] * 2))


def test_a_devices_interface_is_used_between_machines(outside):
    script = """if True:
        import os, torch.distributed as dist
        for name in ["absent0", "eth0"]:
            options = dist.ProcessGroupGloo._Options()
            options._devices = [dist.ProcessGroupGloo.create_device(interface=name)]
            try:
                rank = int(os.environ["RANK"])
                dist.ProcessGroupGloo(dist.FileStore(name), rank, 2, options).barrier().wait()
                print("joined on", name)
            except dist.DistBackendError as error:
                print(error)
        """
    with joined_namespaces(["10.77.0.1", "10.77.0.2"]) as names:
        outputs = run_two_ranks(["-c", script], outside, {}, {}, namespaces=names)
    for output in outputs:
        assert 'is "absent0", but the interfaces that are up are' in output
        assert output.endswith("joined on eth0\n")


def test_a_value_that_means_nothing_is_an_error(outside):
    outside["env"]["HUDDLE_REPLACE_GLOO"] = "maybe"
    with pytest.raises(AssertionError, match="HUDDLE_REPLACE_GLOO is 'maybe', but must be 1 or 0"):
        python("import torch", outside)
