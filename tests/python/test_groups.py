"""Making, splitting and ending process groups."""

import gc
import os
import random
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from harness import BOUND_CPU, WAIT_TIMEOUT, FolderStore, Milestone, eventually, fails, since


def sum_of_ranks(group=None):
    tensor = torch.tensor([dist.get_rank()])
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def test_subgroups_overlap(run):
    def body(rank, size):
        for ranks in [[0, 2], [1, 2, 3], [3]]:
            group = dist.new_group(ranks)
            if rank in ranks:
                assert sum_of_ranks(group) == sum(ranks)
                dist.broadcast(tensor := torch.tensor([rank]), ranks[-1], group=group)
                assert tensor == ranks[-1]
        assert sum_of_ranks() == 6

    run(body)


def test_a_subgroup_is_made_by_its_members_alone(run):
    def body(rank, size):
        if rank != 0:
            assert sum_of_ranks(dist.new_group([1, 2, 3], use_local_synchronization=True)) == 6

    run(body)


@since("2.15", "dist.split_group needs an accelerator")
def test_a_group_is_split_and_split_again(run):
    def body(rank, size):
        part = dist.split_group(split_ranks=[[0, 2, 3]], timeout=timedelta(seconds=WAIT_TIMEOUT))
        if rank == 1:
            assert part in (None, dist.GroupMember.NON_GROUP_MEMBER)
        else:
            assert sum_of_ranks(part) == 5
            smaller = dist.split_group(part, [[0], [1, 2]])
            assert sum_of_ranks(smaller) == (0 if rank == 0 else 5)
        assert sum_of_ranks() == 6

    run(body, device_id=torch.device("cpu", 0))


@pytest.mark.parametrize("device", [pytest.param(None, id="unbound"), BOUND_CPU])
def test_a_device_mesh_has_a_group_for_each_dimension(run, device):
    def body(rank, size):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "model"))
        assert dist.get_backend(mesh.get_group("data")) == "huddle"
        assert sum_of_ranks(mesh.get_group("data")) == [2, 4][rank % 2]
        assert sum_of_ranks(mesh.get_group("model")) == [1, 5][rank // 2]
        some = dist.new_group([1, 2])
        assert rank in (0, 3) or sum_of_ranks(some) == 3

    run(body, device_id=device)


@pytest.mark.parametrize(("default", "other"), [("huddle", "gloo"), ("gloo", "huddle")])
def test_a_gloo_group_works_beside_a_huddle_group(run, monkeypatch, default, other):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def body(rank, size):
        group = dist.new_group(backend=other)
        tensors = [torch.full((100_000,), rank + 1.0) for _ in range(2)]
        works = [
            dist.all_reduce(tensors[0], async_op=True),
            dist.all_reduce(tensors[1], group=group, async_op=True),
        ]
        for work in works:
            work.wait()
        assert all((it == 10).all() for it in tensors)
        assert [dist.get_backend(), dist.get_backend(group)] == [default, other]

    run(body, backend=default)


def test_the_backend_may_be_named_for_one_device(run):
    def body(rank, size):
        assert sum_of_ranks() == 6

    run(body, backend="cpu:huddle")


def test_detailed_debugging_wraps_the_backend(run, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def body(rank, size):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        run.join(rank, size)
        assert sum_of_ranks() == 1
        dist.monitored_barrier()
        with pytest.raises(RuntimeError, match="Detected mismatch between collectives"):
            dist.all_reduce(torch.ones(rank + 1))

    run(body, 2, join=False)


def serve_store():
    return dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)


class Port:
    """Tells the other ranks where rank 0 serves its store."""

    def __init__(self, folder):
        self.path = folder / "port"

    def store(self, rank):
        if rank == 0:
            store = serve_store()
            self.path.with_suffix(".new").write_text(str(store.port))
            self.path.with_suffix(".new").rename(self.path)
            return store
        eventually(self.path.exists)
        return dist.TCPStore("127.0.0.1", int(self.path.read_text()))


def test_groups_are_made_again_and_again_in_one_store_and_nothing_grows(run, tmp_path):
    def body(rank, size):
        store = Port(tmp_path).store(rank)
        usage = []
        for round_ in range(25):
            time.sleep(random.random() / 100)
            run.join(rank, size, store=store)
            group = dist.new_group()
            dist.all_reduce(tensor := torch.tensor([round_]), group=group)
            assert tensor == round_ * size
            dist.barrier()
            usage.append((len(os.listdir("/proc/self/fd")), store.num_keys()))
            dist.barrier()
            dist.destroy_process_group()
        assert usage[-1] <= max(usage[:5])

    run(body, 3, join=False)


def test_the_store_lives_as_long_as_the_group(run, tmp_path):
    def body(rank, size):
        run.join(rank, size, store=Port(tmp_path).store(rank))
        gc.collect()
        assert sum_of_ranks(dist.new_group()) == 1

    run(body, 2, join=False)


def test_ranks_meet_in_a_store_written_in_python(run, tmp_path):
    def body(rank, size):
        run.join(rank, size, store=(store := FolderStore(tmp_path)))
        assert sum_of_ranks() == 1
        dist.destroy_process_group()
        del store

    run(body, 2, join=False)


def test_destroying_lets_pending_calls_finish(run):
    destroying = Milestone()

    def body(rank, size):
        if rank == 1:
            destroying.wait()
        work = dist.all_reduce(tensor := torch.ones(300_000, 2)[:, 0], async_op=True)
        if rank == 0:
            dist.isend(torch.full((3,), 7.0), 1)
            destroying.reach()
        else:
            dist.recv(received := torch.empty(3), 0)
            assert (received == 7).all()
        dist.destroy_process_group()
        assert (tensor == 2).all()
        assert work.wait()

    run(body, 2)


def test_destroying_does_not_wait_for_a_receive_that_nobody_answers(run):
    def body(rank, size):
        work = dist.irecv(torch.empty(3), 1 - rank)
        dist.barrier()
        dist.destroy_process_group()
        with fails("aborted|left"):
            work.wait()

    run(body, 2, timeout=1800)


def test_groups_of_different_members_that_get_the_same_name_never_mix(run):
    def body(rank, size):
        ranks = [0, 1] if rank < 2 else [2, 3]
        # Ranks 0 and 3 arrive first, and must not form a group with each other.
        time.sleep([0, 1, 1, 0][rank])
        group = dist.new_group(ranks)
        assert group.group_name == "1"
        assert sum_of_ranks(group) == sum(ranks)

    run(body)


def test_ranks_of_different_jobs_are_refused_with_both_jobs_named(run):
    def body(rank, size):
        os.environ["HUDDLE_JOB"] = ["apples", "pears"][rank]
        with fails("apples.*pears|pears.*apples"):
            # Rank 0 waits for its own job's rank 1 until it times out, but rank 1 must fail sooner.
            run.join(rank, size, timeout=[10, 1800][rank])

    run(body, 2, join=False)


def test_a_key_in_the_options_is_not_dropped(run):
    def body(rank, size):
        with pytest.raises(ValueError, match="cannot apply the encryption_psk"):
            dist.new_group(pg_options=SimpleNamespace(encryption_psk="secret"))

    run(body, 2)
