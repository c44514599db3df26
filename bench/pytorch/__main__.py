"""One rank of a library that is called from PyTorch. It takes the same arguments and uses the same
pipes as bench/timers/main.cc."""

import itertools
import sys
from pathlib import Path

import torch.distributed as dist

from bench.pytorch import calls
from bench.pytorch.libraries import Library, join
from bench.pytorch.timing import Timer, Trial


def trial_of(name: str, size: int, library: Library) -> Trial:
    if size:
        return calls.trial_of(name, size, library.all_reduce)
    # Imported this late because only the models need transformers.
    from bench.pytorch import tensor_parallel, training

    if name == "token":
        return tensor_parallel.Token(library.all_reduce)
    return training.DdpStep() if name == "ddp_step" else training.PipelineStep()


def main() -> None:
    directory, _, setting = sys.argv[1:]
    library = join(Path(directory), setting)
    with (
        open(f"{directory}/{dist.get_rank()}.orders") as orders,
        open(f"{directory}/{dist.get_rank()}.times", "w") as out,
    ):
        print(library.version, file=out, flush=True)
        for (name, size), turns in itertools.groupby(map(str.split, orders), lambda it: it[:2]):
            timer = Timer(f"{name} of {size} bytes", trial_of(name, int(size), library), library)
            for *_, method, count in turns:
                sample = {"apart": timer.apart, "batch": timer.batch}[method]
                if warmup := (int(count) + 2) // 4:
                    sample(warmup)
                print(*sample(int(count)), file=out, flush=True)
    dist.destroy_process_group()


main()
