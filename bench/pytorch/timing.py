"""The timing loops, which mirror cli/bench/timing.h."""

import itertools
import sys
import time
from typing import Protocol

from bench.pytorch.libraries import Library

# Each repeat of an in-place sum multiplies it by the number of ranks. Calls made back to back get a
# new input after this many, before the sum of 2 ranks would overflow.
MOST_REPEATS = 96


class Trial(Protocol):
    def prepare(self, iteration: int) -> None: ...
    def call(self) -> object: ...
    def is_right(self, iteration: int, calls: int) -> bool:
        """Checks the result of as many calls as were made since prepare()."""


class Timer:
    """Times one trial on this rank, in microseconds, and exits on a wrong result."""

    def __init__(self, name: str, trial: Trial, library: Library) -> None:
        self.name, self.trial, self.library = name, trial, library
        self.iterations = itertools.count()

    def apart(self, calls: int) -> list[float]:
        """The time of each call, with barriers and a check between the calls."""
        times = []
        for iteration in itertools.islice(self.iterations, calls):
            self.trial.prepare(iteration)
            self.library.barrier()
            times.append(self.time(1))
            self.check(iteration, 1)
        return times

    def batch(self, calls: int) -> list[float]:
        """The mean of calls made back to back. The clock stops while the input is renewed."""
        total = 0.0
        for done in range(0, calls, MOST_REPEATS):
            iteration, repeats = next(self.iterations), min(MOST_REPEATS, calls - done)
            self.trial.prepare(iteration)
            if done == 0:
                self.library.barrier()
            total += self.time(repeats)
        self.check(iteration, repeats)
        return [total / calls]

    def time(self, calls: int) -> float:
        call, loop = self.trial.call, range(calls)
        start = time.perf_counter_ns()
        for _ in loop:
            call()
        return (time.perf_counter_ns() - start) / 1000

    def check(self, iteration: int, calls: int) -> None:
        # A rank that is checking must not take a core or the memory bus from one still in the call.
        self.library.barrier()
        # The check runs even where it must fail, so that it disturbs every library's caches alike.
        if not self.trial.is_right(iteration, calls) and self.library.communicates:
            sys.exit(f"a wrong result in {self.name}")
