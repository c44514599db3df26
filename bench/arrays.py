"""One rank that sums NumPy arrays, with Huddle or with mpi4py. It takes the same arguments and uses
the same pipes as bench/timers/main.cc, and its timing loop mirrors cli/bench/timing.h."""

import itertools
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = np.typing.NDArray[np.float32]


class Library(NamedTuple):
    version: str
    rank: int
    size: int
    barrier: Callable[[], object]
    # Times one call, and gives its nanoseconds and its result.
    allreduce: Callable[[Array, Array], tuple[int, Array]]


def huddle_library(makes_result: bool) -> Library:
    import huddle

    group = huddle.join()

    def into(given: Array, out: Array) -> tuple[int, Array]:
        start = time.perf_counter_ns()
        group.allreduce(given, out=out)
        return time.perf_counter_ns() - start, out

    def anew(given: Array, _out: Array) -> tuple[int, Array]:
        start = time.perf_counter_ns()
        result = group.allreduce(given)
        return time.perf_counter_ns() - start, result

    call = anew if makes_result else into
    return Library(f"Huddle {huddle.__version__}", group.rank, group.size, group.barrier, call)


def mpi_library() -> Library:
    import mpi4py.MPI

    world: Any = mpi4py.MPI.COMM_WORLD

    def into(given: Array, out: Array) -> tuple[int, Array]:
        start = time.perf_counter_ns()
        world.Allreduce(given, out)
        return time.perf_counter_ns() - start, out

    vendor, release = mpi4py.MPI.get_vendor()
    version = f"mpi4py {mpi4py.__version__} on {vendor} {'.'.join(map(str, release))}"
    return Library(version, world.rank, world.size, world.Barrier, into)


def main() -> None:
    directory, _, setting = sys.argv[1:]
    library = mpi_library() if setting == "mpi4py" else huddle_library(setting == "new array")
    iterations = itertools.count()
    with (
        open(f"{directory}/{library.rank}.orders") as orders,
        open(f"{directory}/{library.rank}.times", "w") as out,
    ):
        print(library.version, file=out, flush=True)
        for _, size, _, calls in map(str.split, orders):
            warmup = (int(calls) + 2) // 4
            given, result = np.zeros((2, int(size) // 4), np.float32)
            times = []
            for iteration in itertools.islice(iterations, warmup + int(calls)):
                # Each iteration has its own sum, so that an output left over fails the check.
                given.fill(iteration % 31 + library.rank)
                library.barrier()
                nanoseconds, total = library.allreduce(given, result)
                library.barrier()
                times.append(nanoseconds / 1000)
                if (total != sum(iteration % 31 + rank for rank in range(library.size))).any():
                    sys.exit(f"{library.version} gave a wrong result")
            print(*times[warmup:], file=out, flush=True)


main()
