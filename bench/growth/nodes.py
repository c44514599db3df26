"""What a daemon costs while its group of many nodes makes no calls."""

import time
from contextlib import ExitStack

from bench.growth.usage import cpu_seconds, descriptors, kibibytes
from bench.suite.case import KIB, Case, Entrant, Trial
from bench.suite.launch import Launch
from bench.suite.machines import Machine

IDLE_SECONDS = 20


def measure(counts: list[int]) -> None:
    entrant = Entrant("Huddle", "huddle", "private", is_bound=False)
    trial = Trial("allreduce", 64 * KIB, apart=0)
    print("the most of any daemon\nnodes  idle CPU  descriptors  private MiB")
    for nodes in counts:
        with ExitStack() as stack:
            case = Case("nodes", "", nodes, nodes, (trial,), (entrant,), ())
            launch = Launch(case, entrant, [Machine()] * nodes, stack)
            launch.time(trial, "batch", 8)
            before = {it: cpu_seconds([it]) for it in launch.daemons}
            time.sleep(IDLE_SECONDS)
            share = max(cpu_seconds([it]) - used for it, used in before.items()) / IDLE_SECONDS
            memory = max(kibibytes(it, "status", "RssAnon") for it in launch.daemons) / KIB
            most_open = max(map(descriptors, launch.daemons))
            print(f"{nodes:5} {share:9.3%} {most_open:12} {memory:12.1f}", flush=True)
