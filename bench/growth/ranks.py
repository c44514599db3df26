"""The CPU time and the memory that a call takes for each rank, with the lane and without it."""

import statistics
import subprocess
from contextlib import ExitStack

from bench.growth.usage import cpu_seconds, shared_kibibytes
from bench.suite.case import LANE_OFF, ROOT, Case, Entrant, Trial
from bench.suite.launch import Launch
from bench.suite.machines import Machine

CALLS = (
    "barrier:8,allreduce:256,allreduce:65536,allreduce:1048576,broadcast:65536,reduce:65536,"
    "allgather:256,reduce_scatter:256,alltoall:256,alltoallv:256"
)
ENTRANTS = (
    Entrant("default", "huddle", "private", is_bound=False),
    Entrant("lane off", "huddle", "private", LANE_OFF, is_bound=False),
)
ROUNDS = 11
BATCH_SECONDS = 0.08


def cpu_for_batch(launch: Launch, trial: Trial, calls: int) -> float:
    processes = launch.ranks + launch.daemons
    before = cpu_seconds(processes)
    launch.time(trial, "batch", calls)
    return cpu_seconds(processes) - before


def cpu_for_call(launch: Launch, trial: Trial, calls: int) -> float:
    """A short batch is subtracted, so that filling and checking the buffers does not count. A batch
    makes a quarter more calls than it is asked for, as a warm-up."""
    return (cpu_for_batch(launch, trial, calls + 4) - cpu_for_batch(launch, trial, 4)) / (
        calls * 1.25
    )


def compare(ranks: int, trial: Trial) -> str:
    case = Case("ranks", "", ranks, 1, (trial,), ENTRANTS, ())
    with ExitStack() as stack:
        launches = [Launch(case, it, [Machine()], stack) for it in ENTRANTS]
        idle = [shared_kibibytes(it.ranks + it.daemons) for it in launches]
        slowest = max(it.time(trial, "batch", 8)[0][0] for it in launches) / 1e6
        calls = 4 * max(4, round(BATCH_SECONDS / slowest / 4))
        rounds = [[cpu_for_call(it, trial, calls) for it in launches] for _ in range(ROUNDS)]
        used = [shared_kibibytes(it.ranks + it.daemons) for it in launches]
    times = (statistics.median(it) / ranks * 1e6 for it in zip(*rounds, strict=True))
    memory = ((after - before) / ranks for before, after in zip(idle, used, strict=True))
    ratio = statistics.median(default / off for default, off in rounds)
    return "{:8.1f} {:8.1f} {:6.2f}x {:8.0f} {:8.0f}".format(*times, ratio, *memory)


def measure(counts: list[int], calls: str) -> None:
    for call in calls.split(","):
        name, size = call.split(":")
        print(f"\n{name} of {size} B, for each rank and call")
        print("ranks  CPU, us lane off   ratio      KiB lane off")
        # Sums in place that follow each other would round, and fail the check.
        trial = Trial(name.replace("allreduce", "allreduce_out_of_place"), int(size), apart=0)
        for ranks in counts:
            print(f"{ranks:5}", compare(ranks, trial), flush=True)


def measure_cold(counts: list[int]) -> None:
    def run(ranks: int) -> list[float]:
        build = ROOT / "build/release"
        command = f"{build}/bin/huddle run -n {ranks} -- {build}/bench/cold_calls 0 256 65536"
        return list(map(float, subprocess.check_output(command.split()).split()))

    rounds = [list(map(run, counts)) for _ in range(5)]
    print("CPU in us, for each rank and call\nranks  barrier    256 B   64 KiB")
    for ranks, times in zip(counts, zip(*rounds, strict=True), strict=True):
        print(f"{ranks:5}", *(f"{statistics.median(it):8.1f}" for it in zip(*times, strict=True)))
