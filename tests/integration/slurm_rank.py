"""One rank of a Slurm job. It sums until it is told to stop, and saves a checkpoint at a signal."""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

folder = Path(sys.argv[1])
rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
signals = []
for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda number, _: signals.append(number))

torch.set_num_threads(1)
dist.init_process_group("huddle", f"file://{folder}/store", rank=rank, world_size=size)
dist.barrier()
dist.set_timeout(timedelta(seconds=5))
step, saved = 0, set()
while True:
    # A call is pending on one rank at nearly every moment.
    time.sleep(0.02 * rank)
    dist.all_reduce(tensor := torch.full((100_000,), float(step)))
    assert (tensor == step * size).all()
    step += 1
    news = torch.tensor([max(signals, default=0), (folder / "stop").exists()])
    dist.all_reduce(news, dist.ReduceOp.MAX)
    if rank == 0:
        (folder / "draft").write_text(str(step))
        (folder / "draft").rename(folder / "step")
    if news[0] and int(news[0]) not in saved:
        saved.add(int(news[0]))
        steps = [None] * size
        dist.all_gather_object(steps, step, group=dist.new_group())
        assert steps == [step] * size
        (folder / f"saved-{signal.Signals(int(news[0])).name}-{rank}").touch()
    if news[1] or news[0] == signal.SIGTERM:
        break
dist.destroy_process_group()
