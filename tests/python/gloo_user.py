"""One of 2 ranks of a program that asks for Gloo in every way, and knows nothing of Huddle."""

import copy
import os
import pickle
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroupGloo
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

RANK = int(os.environ["RANK"])
CPU = torch.device("cpu")
MINUTE = timedelta(minutes=1)
sums = 0


def check_sum(group):
    """Nothing else uses `reduce`, so the daemon's count of that tells who served these calls."""
    global sums
    group.reduce([total := torch.tensor([RANK + 1])], dist.ReduceOptions()).wait()
    assert RANK == 1 or total == 3
    sums += 1


def check_training(group, threads=2):
    model = DistributedDataParallel(torch.nn.Linear(1, 1), process_group=group)
    model(torch.tensor([float(RANK)])).backward()
    assert model.module.weight.grad == 0.5
    # PyTorch reads this through a cast to its own class.
    assert model._get_ddp_logging_data()["gloo_num_threads"] == threads


def by_name(store):
    for backend in ["gloo", None, "cpu:gloo", "cpu:gloo,cuda:gloo"]:
        prefixed = dist.PrefixStore(str(backend), store)
        dist.init_process_group(backend, store=prefixed, rank=RANK, world_size=2, timeout=MINUTE)
        check_sum(dist.group.WORLD)
        dist.destroy_process_group()

    dist.init_process_group("gloo", store=store, rank=RANK, world_size=2, timeout=MINUTE)
    assert dist.get_backend() == dist.group.WORLD.name() == "gloo"
    assert isinstance(dist.group.WORLD._get_backend(CPU), ProcessGroupGloo)
    check_training(None)
    dist.monitored_barrier()
    check_sum(dist.new_group(backend="gloo", pg_options=ProcessGroupGloo._Options()))
    check_sum(init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp")).get_group("tp"))
    check_sum(part := dist.group.WORLD.split_group([0, 1]))
    assert isinstance(part._get_backend(CPU), ProcessGroupGloo)

    dist.group.WORLD.allreduce([conjugated := torch.tensor([1j]).conj()]).wait()
    assert conjugated == -2j
    with torch.profiler.profile() as profile:
        dist.barrier()
    assert "gloo:barrier" in [event.name for event in profile.events()]
    if torch.__version__ >= "2.16":
        last = pickle.loads(torch._C._distributed_c10d._dump_fr_trace())["entries"][-1]
        assert (last["profiling_name"], last["state"]) == ("gloo:barrier", "completed")


def inside_another_backend():
    def create(store, rank, _size, timeout):
        alone = ProcessGroupGloo(dist.PrefixStore(f"node {rank}", store), 0, 1, timeout)
        assert alone.size() == 1
        return ProcessGroupGloo(store, rank, 2, timeout)

    dist.Backend.register_backend("layered", create, devices=["cpu"])
    check_sum(dist.new_group(backend="layered", timeout=MINUTE))


def by_hand(store):
    assert pickle.loads(pickle.dumps(ProcessGroupGloo)) is ProcessGroupGloo

    class Subclass(ProcessGroupGloo):
        def __init__(self, prefix):
            super().__init__(dist.PrefixStore(prefix, store), RANK, 2, timeout=MINUTE)

    check_sum(subclassed := Subclass("subclass"))
    check_sum(ProcessGroupGloo(dist.PrefixStore("plain", store), RANK, 2))

    options = ProcessGroupGloo._Options()
    options._devices = [ProcessGroupGloo.create_device(interface="lo")]
    options._timeout, options._threads = MINUTE, 7
    backend = ProcessGroupGloo(dist.PrefixStore("options", store), RANK, 2, copy.deepcopy(options))
    assert isinstance(subclassed, ProcessGroupGloo)
    assert not isinstance(backend, Subclass)
    backend._set_default_timeout(2 * MINUTE)
    assert backend.options._timeout == 2 * MINUTE

    # vLLM puts a group together in this way.
    group = dist.ProcessGroup(store, RANK, 2)
    group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
    backend._set_sequence_number_for_group()
    group._register_backend(CPU, dist.ProcessGroup.BackendType.GLOO, backend)
    check_sum(group)
    check_training(group, threads=7)


def main():
    store = dist.FileStore(sys.argv[1])
    by_name(store)
    inside_another_backend()
    by_hand(store)
    dist.barrier()
    print(f"made {sums} sums")


main()
