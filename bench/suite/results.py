"""Turns the measured times into the medians and speed-ups that go into results.json."""

import math
import os
import platform
import statistics
from pathlib import Path
from typing import Any

from bench.suite.cases import Case, Entrant, Trial

Json = dict[str, Any]


def describe_machine() -> Json:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cpus": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
    }


def figures_of(rounds: list[list[float]]) -> Json:
    """The median is that of the rounds' medians, so that one disturbed round does not move it."""
    calls = sorted(time for times in rounds for time in times)
    medians = [statistics.median(times) for times in rounds]
    return {
        "median_us": statistics.median(medians),
        "p99_us": calls[math.ceil(0.99 * len(calls)) - 1],
        "round_medians_us": medians,
        "calls": len(calls),
    }


def speedups_of(case: Case, trial: Trial, best: dict[str, Json]) -> list[Json]:
    speedups = []
    for comparison in case.comparisons:
        rivals = [name for name in comparison.rivals if name in best]
        if trial.size > comparison.largest or comparison.entrant not in best or not rivals:
            continue
        rival = min(rivals, key=lambda name: best[name]["median_us"])
        # Ratios are taken round by round, because the machine's speed varies less within a round
        # than between rounds.
        theirs, ours = (best[name]["round_medians_us"] for name in (rival, comparison.entrant))
        factor = statistics.median(a / b for a, b in zip(theirs, ours, strict=True))
        speedups.append(
            {
                "entrant": comparison.entrant,
                "rivals": comparison.rivals,
                "fastest_rival": rival,
                "speedup": factor,
            }
        )
    return speedups


def row_of(case: Case, trial: Trial, turns: list[tuple[Entrant, list[list[float]]]]) -> Json:
    """The results of one trial. `turns` pairs each entrant with its times in each round."""
    settings = [
        {"entrant": entrant.name, "setting": entrant.describe()} | figures_of(rounds)
        for entrant, rounds in turns
    ]
    best: dict[str, Json] = {}
    for it in settings:
        if case.link_rate:
            # An allreduce between two nodes must send at least its own size in each direction.
            it["share_of_link"] = 8e6 * trial.size / it["median_us"] / case.link_rate
        known = best.get(it["entrant"], it)
        best[it["entrant"]] = min(known, it, key=lambda figures: figures["median_us"])
    return {
        "call": trial.kind,
        "bytes": trial.size,
        "best": best,
        "settings": settings,
        "speedups": speedups_of(case, trial, best),
    }
