"""Less common parts of ProcessGroup, which must work as they do on Gloo."""

import os
import pickle
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.nn.parallel import DistributedDataParallel

from harness import (
    WAIT_TIMEOUT,
    Milestone,
    assert_same,
    eventually,
    expect_working,
    fails,
    processes,
    since,
)

c10d = torch._C._distributed_c10d


def test_lists_with_several_tensors_from_each_rank_give_gloos_results(run):
    def results(group, rank):
        def given():
            return [torch.arange(6).view(2, 3).t() * (i + 2) + rank for i in range(3)]

        def dense():
            return [it.contiguous() for it in given()]

        found = []
        for op in ["SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"]:
            group.allreduce(tensors := dense(), getattr(dist.ReduceOp, op)).wait()
            found.append(tensors)
        options = dist.BroadcastOptions()
        options.rootRank, options.rootTensor = 1, 2
        group.broadcast(tensors := dense(), options).wait()
        outputs = [[torch.zeros(3, 2, dtype=torch.long) for _ in range(6)] for _ in range(3)]
        group.allgather(outputs, given()).wait()
        group.allreduce(sparse := [it.float().to_sparse() for it in given()]).wait()
        return [found, tensors, outputs, [it.to_dense() for it in sparse]]

    def body(rank, size):
        assert_same(results(dist.group.WORLD, rank), results(dist.new_group(backend="gloo"), rank))
        with fails("rank 1 passed a list of tensors that differ in shape"):
            dist.group.WORLD.allreduce([torch.ones(2), torch.ones(2 + rank)]).wait()

    run(body, 2)


def test_a_sharded_tensor_is_gathered_on_a_machine_with_no_gpu(run):
    def body(rank, size):
        tensor = sharded_tensor.ones(ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"]), 4, 2)
        tensor.gather(0, whole := torch.zeros(4, 2) if rank == 0 else None)
        assert rank == 1 or whole.all()

    run(body, 2)


@since("2.15", "its flight recorder is closed to other backends")
def test_the_flight_recorder_tells_finished_calls_from_a_stuck_one(run):
    looked = Milestone()

    def states():
        entries = pickle.loads(c10d._dump_fr_trace(backend="huddle"))["entries"]
        return [(it["state"], it["retired"]) for it in entries]

    def body(rank, size):
        dist.all_reduce(torch.ones(3))
        dist.all_reduce(torch.ones(3), async_op=True)
        dist.recv(torch.ones(3), 0) if rank else dist.send(torch.ones(3), 1)
        if rank == 1:
            looked.wait()
        stuck = dist.broadcast(torch.ones(3), 1, async_op=True)
        if rank == 0:
            eventually(lambda: states() == [("completed", True)] * 3 + [("scheduled", False)])
            looked.reach()
        stuck.wait()
        eventually(lambda: states() == [("completed", True)] * 4)

    run(body, 2)


def test_a_works_result_tells_how_it_ended(run):
    timed_out = Milestone()

    def result_of(tensor):
        return c10d.WorkResult(dist.all_reduce(tensor, async_op=True).get_future_result().wait())

    def body(rank, size):
        dist.group.WORLD._enable_collectives_timing()
        assert result_of(torch.ones(3)) == c10d.WorkResult.SUCCESS
        if rank == 1:
            with fails("not defined for float8"):
                result_of(torch.ones(3).to(torch.float8_e5m2))
        else:
            assert result_of(torch.ones(3)) == c10d.WorkResult.COMM_ERROR
            dist.set_timeout(timedelta(seconds=0.1))
            assert result_of(torch.ones(3)) == c10d.WorkResult.TIMEOUT
            timed_out.reach()
        timed_out.wait()

    run(body, 2)


def test_a_wait_completes_the_future_of_the_result(run):
    taken = Milestone()

    def body(rank, size):
        if rank == 1:
            taken.wait()
        work = dist.barrier(async_op=True)
        result = work.get_future_result()
        taken.reach()
        work.wait()
        assert c10d.WorkResult(result.wait()) == c10d.WorkResult.SUCCESS

    run(body, 2)


@since("2.14", "its Work has no timeout")
def test_a_work_knows_its_timeout(run_on_one_daemon):
    def body(rank, size):
        assert dist.barrier(async_op=True).timeout == timedelta(seconds=17)

    run_on_one_daemon(body, 1, timeout=17)


def test_the_groups_of_two_jobs_merge(run, tmp_path, monkeypatch):
    def body(rank, size):
        job = rank // 2
        monkeypatch.setenv("HUDDLE_JOB", f"job {job}")
        run.join(rank % 2, 2, store=dist.FileStore(str(tmp_path / f"job-{job}"), 2))
        store = dist.FileStore(str(tmp_path / "both"), size)
        merged = dist.group.WORLD.merge_remote_group(store, size, timedelta(seconds=WAIT_TIMEOUT))
        merged.allreduce(total := torch.tensor([1 << rank])).wait()
        assert total == 15

    run(body, join=False)


@pytest.mark.parametrize("backends", ["cpu:huddle,cuda:other", "cuda:other,cpu:huddle"])
def test_another_custom_backend_keeps_its_device(run_on_one_daemon, backends):
    def body(rank, size):
        # Like nccl2, which needs a GPU, this is a backend of the type CUSTOM.
        dist.Backend.register_backend("other", dist.ProcessGroupGloo, devices=["cuda"])
        run_on_one_daemon.join(rank, size, backends)
        names = [dist.group.WORLD._get_backend(torch.device(it)).name() for it in ["cpu", "cuda"]]
        assert names == ["huddle", "gloo"]
        DistributedDataParallel(torch.nn.Linear(1, 1))(torch.ones(1)).backward()

    run_on_one_daemon(body, 2, join=False)


def test_a_backend_that_cannot_keep_its_device_fails_the_start(run_on_one_daemon):
    def body(rank, size):
        dist.Backend.register_backend("other", dist.ProcessGroupGloo, devices=["xpu"])
        with pytest.raises(ValueError, match="cannot keep Huddle and the backend for xpu apart"):
            run_on_one_daemon.join(rank, size, "cpu:huddle,xpu:other")

    run_on_one_daemon(body, 1, join=False)


def test_a_model_trains_on_after_its_group_has_been_destroyed(run):
    def body(rank, size):
        model = DistributedDataParallel(torch.nn.Linear(1, 1))
        dist.destroy_process_group()
        model(torch.tensor([float(rank)])).backward()
        assert model.module.weight.grad == 0.5

    run(body, 2)


def test_a_forked_rank_that_returns_with_its_group_alive_has_not_died(run):
    pid = processes.RawValue("i", 0)

    def join_and_return(size):
        run.join(2, size)
        pid.value = os.getpid()

    def body(rank, size):
        if rank == 2:
            (child := processes.Process(target=join_and_return, args=(size,))).start()
            return child.join()
        run.join(rank, size)
        eventually(lambda: pid.value and not os.path.exists(f"/proc/{pid.value}"))
        with fails("rank 2 .* has left the group"):
            dist.recv(torch.ones(1), 2)
        dist.recv(torch.ones(1), 0) if rank else dist.send(torch.ones(1), 1)

    run(body, 3, join=False)


def test_a_store_needs_no_more_methods_than_gloo_uses(run, tmp_path):
    class Minimal(dist.Store):
        def __init__(self):
            super().__init__()
            self.files = dist.FileStore(str(tmp_path / "minimal"))

        def set(self, key, value):
            self.files.set(key, value)

        def get(self, key):
            return self.files.get(key)

        def add(self, key, amount):
            return self.files.add(key, amount)

        def wait(self, keys, timeout=None):
            self.files.wait(keys)

    def body(rank, size):
        run.join(rank, size, store=(store := Minimal()))
        expect_working(size)
        dist.barrier(dist.new_group())
        dist.destroy_process_group()
        del store

    run(body, 3, join=False)


def test_destroying_ends_though_nobody_receives_the_ranks_sends(run_on_one_daemon):
    def body(rank, size):
        dist.isend(torch.ones(3), 1 - rank)
        dist.destroy_process_group()

    run_on_one_daemon(body, 2, timeout=1800)
