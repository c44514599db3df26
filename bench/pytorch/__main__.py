"""One rank of a PyTorch backend under test. It takes the same arguments and uses the same pipes as
bench/timers/main.cc, and its timing loop mirrors cli/bench/timing.h."""

import itertools
import os
import sys
import time
from collections.abc import Iterable

import torch
import torch.distributed as dist

from bench.pytorch.calls import Trial, trial_of
from bench.pytorch.models import DdpStep, Token


def sample(trial: Trial, iterations: Iterable[int]) -> list[float]:
    times = []
    for iteration in iterations:
        trial.prepare(iteration)
        dist.barrier()
        start = time.perf_counter_ns()
        trial.call()
        times.append((time.perf_counter_ns() - start) / 1000)
        dist.barrier()
        if not trial.is_right(iteration):
            sys.exit(f"{dist.get_backend()} gave a wrong result in {type(trial).__name__}")
    return times


def main() -> None:
    directory, _, backend = sys.argv[1:]
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, f"file://{directory}/store", rank=rank, world_size=size)
    iterations = itertools.count()
    with (
        open(f"{directory}/{rank}.orders") as orders,
        open(f"{directory}/{rank}.times", "w") as out,
    ):
        print("PyTorch", torch.__version__, file=out, flush=True)
        for (kind, count), turns in itertools.groupby(map(str.split, orders), lambda it: it[:2]):
            model = {"ddp_step": DdpStep, "token": Token}.get(kind)
            trial = model() if model else trial_of(kind, int(count))
            for *_, calls in turns:
                warmup = (int(calls) + 2) // 4
                times = sample(trial, itertools.islice(iterations, warmup + int(calls)))
                print(*times[warmup:], file=out, flush=True)
    dist.destroy_process_group()


main()
