"""Single calls on ordinary tensors. A call's size is the bytes in one block."""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

from bench.pytorch.libraries import AllReduce
from bench.pytorch.timing import Trial

# The period of the input pattern. It is prime, and small enough that sums over a few ranks are
# exact in bfloat16.
PERIOD = 31
ROOT = 0

# Takes the output and the input, and returns the call with all of its arguments in place.
Bind = Callable[[Tensor, Tensor], Callable[[], object]]


def pattern(rank: int, count: int, dtype: torch.dtype = torch.float32) -> Tensor:
    period = ((torch.arange(PERIOD) + 7 * rank) % PERIOD).to(dtype)
    return period.repeat(count // PERIOD + 1)[:count]


class Dense:
    """A call on dense tensors. Each iteration adds a different number to the input, so that an
    output left over from the previous call fails the check."""

    def __init__(
        self, given: Tensor, expected: Tensor, bind: Bind, summed: int = 1, in_place: bool = False
    ) -> None:
        """`expected` is empty on a rank that gets no result. `summed` is the number of inputs that
        add up to each element of it."""
        self.given, self.expected, self.summed, self.in_place = given, expected, summed, in_place
        self.input = torch.empty_like(given)
        self.output = self.input if in_place else torch.zeros_like(expected)
        self.call = bind(self.output, self.input)

    def prepare(self, iteration: int) -> None:
        torch.add(self.given, iteration % PERIOD, out=self.input)

    def is_right(self, iteration: int, calls: int) -> bool:
        if self.expected.numel() == 0:
            return True
        if self.in_place and calls > 1:
            self.output.div_(float(self.summed ** (calls - 1)))
        return torch.equal(self.output.sub_(self.summed * (iteration % PERIOD)), self.expected)


class CudaAllreduce(Dense):
    """The clock starts once the input is ready, and stops once the GPU has the result."""

    def __init__(self, given: Tensor, expected: Tensor) -> None:
        if not torch.cuda.is_available():
            sys.exit("this case needs a GPU, and PyTorch sees none")
        self.device = torch.device("cuda", dist.get_rank() % torch.cuda.device_count())
        super().__init__(
            given.to(self.device),
            expected.to(self.device),
            lambda tensor, _: partial(self.all_reduce, tensor),
            dist.get_world_size(),
            in_place=True,
        )

    def prepare(self, iteration: int) -> None:
        super().prepare(iteration)
        torch.cuda.synchronize(self.device)

    def all_reduce(self, tensor: Tensor) -> None:
        dist.all_reduce(tensor)
        torch.cuda.synchronize(self.device)


class Sparse:
    """A sparse allreduce of a tensor that is shaped like an embedding's gradient. Each rank has
    half of its rows in common with the next rank."""

    WIDTH = 64

    def __init__(self, size: int) -> None:
        self.rows = size // 4 // self.WIDTH

    def tensor_of(self, rank: int, iteration: int) -> Tensor:
        indices = 5 * (torch.arange(self.rows) + rank * self.rows // 2)
        values = pattern(rank, self.rows * self.WIDTH).view(self.rows, -1) + iteration % PERIOD
        shape = (5 * self.rows * dist.get_world_size(), self.WIDTH)
        return torch.sparse_coo_tensor(indices[None], values, shape, check_invariants=False)

    def prepare(self, iteration: int) -> None:
        self.tensor = self.tensor_of(dist.get_rank(), iteration)

    def call(self) -> None:
        dist.all_reduce(self.tensor)

    def is_right(self, iteration: int, calls: int) -> bool:
        expected = self.tensor_of(0, iteration)
        for rank in range(1, dist.get_world_size()):
            expected = expected + self.tensor_of(rank, iteration)
        expected, found = expected.coalesce(), self.tensor.coalesce()
        return torch.equal(found.indices(), expected.indices()) and torch.equal(
            found.values(), expected.values()
        )


def round_trip(output: Tensor, given: Tensor) -> None:
    if dist.get_rank() == ROOT:
        dist.send(given, 1)
        dist.recv(output, 1)
    else:
        dist.recv(output, ROOT)
        dist.send(given, ROOT)


def reduction(name: str, size: int, all_reduce: AllReduce) -> Dense:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    dtype = torch.bfloat16 if name == "allreduce_bfloat16" else torch.float32
    count = size // dtype.itemsize * (ranks if name == "reduce_scatter" else 1)
    inputs = [pattern(each, count, dtype) for each in range(ranks)]
    own, total = inputs[rank], sum(inputs[1:], inputs[0])
    if name == "cuda":
        return CudaAllreduce(own, total)
    if name == "reduce_scatter":
        expected = total.chunk(ranks)[rank]
        return Dense(own, expected, lambda *both: partial(dist.reduce_scatter_single, *both), ranks)
    if name == "reduce":
        expected = total if rank == ROOT else total[:0]
        return Dense(
            own, expected, lambda it, _: partial(dist.reduce, it, ROOT), ranks, in_place=True
        )
    return Dense(own, total, lambda it, _: partial(all_reduce, it), ranks, in_place=True)


def alltoall(count: int, is_uneven: bool) -> Dense:
    """If it is uneven, even ranks receive blocks of half the size, and odd ranks of 3/2 of it."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    counts = [count * (1 + each % 2 * 2) // 2 if is_uneven else count for each in range(ranks)]
    inputs = [pattern(each, sum(counts)) for each in range(ranks)]
    expected = torch.cat([it.split_with_sizes(counts)[rank] for it in inputs])
    splits = ([counts[rank]] * ranks, counts) if is_uneven else ()
    return Dense(
        inputs[rank], expected, lambda *both: partial(dist.all_to_all_single, *both, *splits)
    )


def movement(name: str, count: int) -> Dense:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    blocks = [pattern(each, count) for each in range(ranks)]
    own, whole = blocks[rank], torch.stack(blocks)
    on_root = whole if rank == ROOT else whole[:0]
    match name:
        case "broadcast":
            return Dense(
                own, blocks[ROOT], lambda it, _: partial(dist.broadcast, it, ROOT), in_place=True
            )
        case "allgather":
            return Dense(own, whole.flatten(), lambda *both: partial(dist.all_gather_single, *both))
        case "allgather_list":
            return Dense(own, whole, lambda out, it: partial(dist.all_gather, list(out), it))
        case "gather":
            return Dense(own, on_root, lambda out, it: partial(dist.gather, it, list(out), ROOT))
        case "scatter":
            return Dense(on_root, own, lambda out, it: partial(dist.scatter, out, list(it), ROOT))
        case "round_trip":
            return Dense(own, blocks[1 - rank], lambda *both: partial(round_trip, *both))
        case "barrier":
            return Dense(own[:0], own[:0], lambda *_: dist.barrier)
    raise ValueError(f"no call is named {name}")


def trial_of(name: str, size: int, all_reduce: AllReduce) -> Trial:
    if name == "sparse":
        return Sparse(size)
    if name in ("allreduce", "allreduce_bfloat16", "cuda", "reduce", "reduce_scatter"):
        return reduction(name, size, all_reduce)
    if name in ("alltoall", "alltoallv"):
        return alltoall(size // 4, is_uneven=name == "alltoallv")
    return movement(name, size // 4)
