"""Has the entrants take turns at a trial, round after round."""

import random

from bench.suite.case import Case, Trial
from bench.suite.launch import Launch
from bench.suite.results import Json, Times, row_of

# A batch that would take longer than this is cut short, but to no less than a tenth.
BATCH_MICROSECONDS = 20_000


def mean_of_batch(launch: Launch, trial: Trial, calls: int) -> float:
    return max(mean for (mean,) in launch.time(trial, "batch", calls))


def warm_up(launch: Launch, trial: Trial) -> Times:
    """Takes a turn that is not counted, because it allocates the buffers and faults their pages in.
    It also decides the length of the entrant's batches."""
    launch.time(trial, "apart", trial.apart)
    if not trial.batch:
        return Times()
    least = max(2, trial.batch // 10)
    fitting = int(BATCH_MICROSECONDS / mean_of_batch(launch, trial, least))
    return Times(batch=max(least, min(trial.batch, fitting)))


def take_turn(launch: Launch, trial: Trial, times: Times) -> None:
    ranks = launch.time(trial, "apart", trial.apart)
    times.apart.append([max(call) for call in zip(*ranks, strict=True)])
    if trial.batch:
        times.means.append(mean_of_batch(launch, trial, times.batch))
    if trial.times_each:
        times.each += [time for rank in launch.time(trial, "each", times.batch) for time in rank]


def run_trial(case: Case, trial: Trial, launches: list[Launch]) -> Json:
    turns = {launch: warm_up(launch, trial) for launch in launches if launch.entrant.runs(trial)}
    order = list(turns)
    shuffler = random.Random(0)
    for _ in range(case.rounds):
        shuffler.shuffle(order)
        for launch in order:
            take_turn(launch, trial, turns[launch])
    return row_of(case, trial, [(launch.entrant, times) for launch, times in turns.items()])
