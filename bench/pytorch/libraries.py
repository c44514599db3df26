"""The libraries that a PyTorch rank can time."""

import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

CACHE_LINE = 64

AllReduce = Callable[[Tensor], object]


class Library(NamedTuple):
    version: str
    barrier: Callable[[], object]
    # Sums a tensor in place. Every other call goes to the default process group.
    all_reduce: AllReduce
    # PyTorch's fake backend moves no data, so its results cannot be checked.
    communicates: bool = True


class SpinBarrier:
    """A barrier in shared memory, for libraries that have none and for those compared with them.
    Each rank counts its arrivals, modulo 256, in a cache line of its own."""

    def __init__(self, path: Path, rank: int, ranks: int) -> None:
        with path.open("a+b") as file:
            file.truncate(ranks * CACHE_LINE)
            self.counts = mmap.mmap(file.fileno(), 0)
        self.own = rank * CACHE_LINE

    def __call__(self) -> None:
        before = self.counts[self.own]
        self.counts[self.own] = (before + 1) % 256
        for place in range(0, len(self.counts), CACHE_LINE):
            while self.counts[place] == before:
                os.sched_yield()


def load_deepspeed(name: str, barrier: Callable[[], object]) -> str:
    """Builds and starts DeepSpeed's shared-memory operator, and returns its version."""
    # The operator uses the address and the port only to name its files in /dev/shm.
    os.environ.update(
        DS_ACCELERATOR="cpu",
        LOCAL_SIZE=str(dist.get_world_size()),
        MASTER_ADDR=name,
        MASTER_PORT="0",
    )
    import deepspeed  # type: ignore[import-untyped]
    from deepspeed.comm.torch import build_shm_op  # type: ignore[import-untyped]

    build_shm_op().initialize(dist.get_world_size(), dist.get_rank())
    barrier()
    # Every rank has mapped the files, and DeepSpeed never removes them.
    for path in Path("/dev/shm").glob(f"deepspeed_*_{name}_0_{dist.get_rank()}"):
        path.unlink()
    return f"DeepSpeed {deepspeed.__version__}"


def join(directory: Path, setting: str) -> Library:
    """`setting` is the name of a backend, "huddle operator" or "deepspeed". With BENCH_BARRIER=spin
    in the environment, the ranks wait for each other in a SpinBarrier."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    backend = {"huddle operator": "huddle", "deepspeed": "fake"}.get(setting, setting)
    dist.init_process_group(backend, f"file://{directory}/store", rank=rank, world_size=ranks)
    barrier: Callable[[], object] = dist.barrier
    if os.environ.get("BENCH_BARRIER") == "spin":
        barrier = SpinBarrier(directory / "barrier", rank, ranks)

    if setting == "deepspeed":
        version = load_deepspeed(directory.name, barrier)
        return Library(version, barrier, torch.ops.deepspeed.inference_all_reduce_)
    version = f"PyTorch {torch.__version__}"
    if setting == "huddle operator":
        return Library(version, barrier, torch.ops.huddle.all_reduce_)
    return Library(version, barrier, dist.all_reduce, communicates=setting != "fake")
