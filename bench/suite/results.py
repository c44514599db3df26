"""Turns the measured times into the figures and speed-ups that go into results.json."""

import math
import os
import platform
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.suite.case import Case, Entrant, Trial

Json = dict[str, Any]
# The median of calls with barriers between them, and the mean of calls made back to back.
MEASURES = ("median", "mean")


@dataclass
class Times:
    """What one entrant took in one trial, in microseconds."""

    # For each round, the slowest rank's time for each call that had barriers around it.
    apart: list[list[float]] = field(default_factory=list)
    # For each round, the slowest rank's mean over the calls made back to back.
    means: list[float] = field(default_factory=list)
    # How many calls each of those means is over.
    batch: int = 0
    # Every rank's time for each call that was made back to back and timed by itself.
    each: list[float] = field(default_factory=list)


def describe_machine() -> Json:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cpus": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
    }


def quantile(ordered: list[float], share: float) -> float:
    return ordered[math.ceil(share * len(ordered)) - 1]


def over_rounds(rounds: list[float], calls: int) -> Json:
    """A figure is the median of the rounds' figures, so one disturbed round does not move it."""
    return {"us": statistics.median(rounds), "rounds_us": rounds, "calls": calls}


def figures_of(times: Times) -> Json:
    calls = sorted(time for turn in times.apart for time in turn)
    medians = [statistics.median(turn) for turn in times.apart]
    figures = {"median": over_rounds(medians, len(calls)) | {"p99_us": quantile(calls, 0.99)}}
    if times.means:
        figures["mean"] = over_rounds(times.means, times.batch * len(times.means))
    if each := sorted(times.each):
        figures["each"] = {
            "us": quantile(each, 0.5),
            "mean_us": statistics.fmean(each),
            "p99_us": quantile(each, 0.99),
            "p99.9_us": quantile(each, 0.999),
        }
    return figures


def speedup_by(measure: str, ours: Json, rivals: dict[str, Json]) -> Json:
    rival = min(rivals, key=lambda name: rivals[name][measure]["us"])
    # Ratios are taken round by round, because the machine's speed varies less within a round than
    # between rounds.
    pairs = zip(rivals[rival][measure]["rounds_us"], ours[measure]["rounds_us"], strict=True)
    return {"speedup": statistics.median(a / b for a, b in pairs), "fastest_rival": rival}


def speedups_of(case: Case, trial: Trial, best: dict[str, Json]) -> list[Json]:
    speedups = []
    for comparison in case.comparisons:
        rivals = {name: best[name] for name in comparison.rivals if name in best}
        if trial.size > comparison.largest or comparison.entrant not in best or not rivals:
            continue
        ours = best[comparison.entrant]
        speedups.append(
            {"title": comparison.title()}
            | {it: speedup_by(it, ours, rivals) for it in MEASURES if it in ours}
        )
    return speedups


def row_of(case: Case, trial: Trial, turns: list[tuple[Entrant, Times]]) -> Json:
    """The results of one trial. By each measure, a library is represented by its best setting."""
    settings = []
    best: dict[str, Json] = {}
    for entrant, times in turns:
        figures = figures_of(times)
        if case.link:
            # An allreduce between two nodes must send at least its own size in each direction.
            median = figures["median"]
            rate = 8e6 * trial.size / median["us"]
            median["share_of_link"] = rate / (case.link.rate * case.link.count)
        settings.append({"entrant": entrant.name, "setting": entrant.describe()} | figures)
        known = best.setdefault(entrant.name, {})
        for measure, it in figures.items():
            if measure not in known or it["us"] < known[measure]["us"]:
                known[measure] = it | {"setting": entrant.describe()}
    return {
        "call": trial.call,
        "bytes": trial.size,
        "rival_may_return_early": trial.rival_may_return_early,
        "best": best,
        "settings": settings,
        "speedups": speedups_of(case, trial, best),
    }
