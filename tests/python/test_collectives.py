"""Every form of every collective, and of sending and receiving."""

import functools

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

from harness import assert_same

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
COMPLEX = [torch.complex64, torch.complex128]
ONLY_MOVED = [
    torch.float8_e4m3fn,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
    torch.float4_e2m1fn_x2,
]
# An empty tensor, a scalar, fewer elements than ranks, an odd count, and several slices.
SHAPES = [(0,), (), (3,), (5, 7), (300_001,)]


def data(seed, shape=(6,), dtype=torch.float32):
    """Small whole numbers, whose sums and products are exact in every dtype."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(0, 4, shape, generator=generator)
    if dtype.is_complex:
        return torch.complex(values.double(), 3 - values.double()).to(dtype)
    return values.to(dtype)


def total(tensors):
    return functools.reduce(torch.add, tensors)


def reference(op, tensors):
    dtype = tensors[0].dtype
    wide = [it if dtype.is_floating_point or dtype == torch.bool else it.long() for it in tensors]
    if op == ReduceOp.AVG:
        rounding = None if dtype.is_floating_point else "trunc"
        return torch.div(total(wide), len(wide), rounding_mode=rounding).to(dtype)
    combine = {
        ReduceOp.SUM: torch.add,
        ReduceOp.PRODUCT: torch.mul,
        ReduceOp.MIN: torch.minimum,
        ReduceOp.MAX: torch.maximum,
        ReduceOp.BAND: torch.bitwise_and,
        ReduceOp.BOR: torch.bitwise_or,
        ReduceOp.BXOR: torch.bitwise_xor,
    }[op]
    return functools.reduce(combine, wide).to(dtype)


def test_every_op_reduces_every_dtype(run):
    plain = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
    bitwise = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
    cases = [(dtype, op) for dtype in FLOATS for op in [*plain, ReduceOp.AVG]]
    cases += [(it, op) for it in INTEGERS + UNSIGNED for op in [*plain, *bitwise, ReduceOp.AVG]]
    cases += [(torch.bool, op) for op in plain + bitwise]

    def body(rank, size):
        for dtype, op in cases:
            inputs = [data(i, (size * 9,), dtype) for i in range(size)]
            expected = reference(op, inputs)

            tensor = inputs[rank].clone()
            dist.all_reduce(tensor, op)
            assert_same(tensor, expected)

            tensor = inputs[rank].clone()
            dist.reduce(tensor, 2, op)
            assert_same(tensor, expected if rank == 2 else inputs[rank])

            block = torch.empty(9, dtype=dtype)
            dist.reduce_scatter_single(block, inputs[rank], op)
            assert_same(block, expected.chunk(size)[rank])

    run(body)


def test_an_integer_average_neither_overflows_nor_rounds_away_from_zero(run):
    def body(rank, size):
        tensor = torch.tensor([127, -rank, rank], dtype=torch.int8)
        dist.all_reduce(tensor, ReduceOp.AVG)
        assert tensor.tolist() == [127, -1, 1]

    run(body)


def test_premul_sum_takes_each_ranks_own_factor_as_a_number_or_a_tensor(run):
    premul_sum = (
        ReduceOp.PREMUL_SUM if callable(ReduceOp.PREMUL_SUM) else dist._make_nccl_premul_sum
    )

    def body(rank, size):
        for dtype in [*FLOATS, torch.int32, torch.complex64]:
            expected = total([data(i, (8,), dtype) * (i + 1) for i in range(size)])
            for factor in [rank + 1.0, torch.tensor([rank + 1.0])]:
                tensor = data(rank, (8,), dtype)
                dist.all_reduce(tensor, premul_sum(factor))
                assert_same(tensor, expected)

                block = torch.empty(2, dtype=dtype)
                dist.reduce_scatter_single(block, data(rank, (8,), dtype), premul_sum(factor))
                assert_same(block, expected.chunk(size)[rank])

    run(body)


def test_complex_numbers_are_summed_and_averaged(run):
    def body(rank, size):
        for dtype in COMPLEX:
            inputs = [data(i, (8,), dtype) for i in range(size)]
            for op, expected in [
                (ReduceOp.SUM, total(inputs)),
                (ReduceOp.AVG, total(inputs) / size),
            ]:
                tensor = inputs[rank].clone()
                dist.all_reduce(tensor, op)
                assert_same(tensor, expected)

                tensor = inputs[rank].clone()
                dist.reduce(tensor, 0, op)
                assert_same(tensor, expected if rank == 0 else inputs[rank])

                block = torch.empty(2, dtype=dtype)
                dist.reduce_scatter(block, list(inputs[rank].chunk(size)), op)
                assert_same(block, expected.chunk(size)[rank])

    run(body)


@pytest.mark.parametrize("stride", [1, 2])
def test_every_dtype_is_moved_bit_for_bit(run, stride):
    def body(rank, size):
        for dtype in [*FLOATS, *INTEGERS, *UNSIGNED, *COMPLEX, *ONLY_MOVED, torch.bool]:
            move(rank, size, dtype)

    def move(rank, size, dtype):
        def noise(seed, count=4):
            generator = torch.Generator().manual_seed(seed)
            length = (count * stride * dtype.itemsize,)
            random = torch.randint(0, 256, length, dtype=torch.uint8, generator=generator)
            return random.view(dtype)[::stride]

        def bits(*tensors):
            return torch.cat([it.unsqueeze(1).view(torch.uint8).flatten() for it in tensors])

        everyones = bits(*[noise(i) for i in range(size)])

        tensor = noise(rank)
        dist.broadcast(tensor, 1)
        assert_same(bits(tensor), bits(noise(1)))

        outputs = [noise(99) for _ in range(size)]
        dist.all_gather(outputs, noise(rank))
        assert_same(bits(*outputs), everyones)

        outputs = [noise(99) for _ in range(size)]
        dist.gather(noise(rank), outputs if rank == 3 else None, 3)
        assert rank != 3 or torch.equal(bits(*outputs), everyones)

        dist.scatter(tensor, [noise(i) for i in range(size)] if rank == 2 else None, 2)
        assert_same(bits(tensor), bits(noise(rank)))

        dist.all_to_all_single(tensor, noise(rank))
        assert_same(bits(tensor), bits(*[noise(i)[rank : rank + 1] for i in range(size)]))

        sent = dist.isend(noise(rank), (rank + 1) % size)
        dist.recv(tensor, (rank - 1) % size)
        sent.wait()
        assert_same(bits(tensor), bits(noise((rank - 1) % size)))

    run(body)


@pytest.mark.parametrize("ranks", [1, 3])
def test_list_forms_take_any_shape(run, ranks):
    def body(rank, size):
        root = size - 1
        for shape in SHAPES:
            inputs = [data(i, shape) for i in range(size)]

            tensor = inputs[rank].clone()
            dist.all_reduce(tensor)
            assert_same(tensor, total(inputs))

            tensor = inputs[rank].clone()
            dist.broadcast(tensor, root)
            assert_same(tensor, inputs[root])

            outputs = [torch.empty(shape) for _ in range(size)]
            dist.all_gather(outputs, inputs[rank])
            assert_same(outputs, inputs)

            outputs = [torch.empty(shape) for _ in range(size)]
            dist.gather(inputs[rank], outputs if rank == root else None, root)
            if rank == root:
                assert_same(outputs, inputs)

            dist.scatter(tensor, inputs if rank == root else None, root)
            assert_same(tensor, inputs[rank])

            dist.reduce_scatter(tensor, [it + rank for it in inputs])
            assert_same(tensor, total([inputs[rank] + i for i in range(size)]))

            dist.all_to_all(outputs, [it + 10 * rank for it in inputs])
            assert_same(outputs, [inputs[rank] + 10 * i for i in range(size)])

    run(body, ranks)


@pytest.mark.parametrize("combine", [torch.cat, torch.stack])
def test_tensor_forms_take_concatenated_and_stacked_blocks(run, combine):
    def body(rank, size):
        inputs = [data(i, (2, 3)) for i in range(size)]
        whole = combine(inputs)

        output = torch.empty_like(whole)
        dist.all_gather_single(output, inputs[rank])
        assert_same(output, whole)

        if torch.__version__ >= "2.14":
            output = torch.empty_like(whole)
            dist.gather_single(inputs[rank], output if rank == 1 else None, 1)
            assert rank != 1 or torch.equal(output, whole)

        block = torch.empty(2, 3)
        dist.reduce_scatter_single(block, whole * (rank + 1))
        assert_same(block, inputs[rank] * sum(range(1, size + 1)))

        dist.all_to_all_single(output, whole + 10 * rank)
        assert_same(output, combine([inputs[rank] + 10 * i for i in range(size)]))

    run(body)


def test_blocks_may_be_uneven(run):
    def body(rank, size):
        inputs = [data(i, (i * 40_000, 2)) for i in range(size)]

        outputs = [torch.empty_like(it) for it in inputs]
        dist.all_gather(outputs, inputs[rank])
        assert_same(outputs, inputs)

        block = torch.empty_like(inputs[rank])
        dist.reduce_scatter(block, inputs)
        assert_same(block, inputs[rank] * size)

        def message(sender, receiver):
            # Rank 0's blocks all have the same size, but the other ranks' do not.
            return data(sender * size + receiver, ((sender * receiver + 1) % 3, 2))

        sent = [message(rank, i) for i in range(size)]
        expected = [message(i, rank) for i in range(size)]
        outputs = [torch.empty_like(it) for it in expected]
        dist.all_to_all(outputs, sent)
        assert_same(outputs, expected)

        output = torch.empty_like(torch.cat(expected))
        splits = [[len(it) for it in side] if rank else None for side in (expected, sent)]
        dist.all_to_all_single(output, torch.cat(sent), *splits)
        assert_same(output, torch.cat(expected))

    run(body)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_coalesced_forms(run):
    shapes = [(3,), (0,), (200, 500), ()]

    def body(rank, size):
        inputs = [[data(i + j, shape) for j, shape in enumerate(shapes)] for i in range(size)]

        tensors = [it.clone() for it in inputs[rank]]
        future = dist.all_reduce_coalesced(tensors, async_op=True)
        assert_same(future.wait(), [total(each) for each in zip(*inputs, strict=True)])
        assert_same(tensors, future.value())

        outputs = [[torch.empty(shape) for shape in shapes] for _ in range(size)]
        assert_same(dist.all_gather_coalesced(outputs, inputs[rank], async_op=True).wait(), inputs)
        assert_same(outputs, inputs)

        twice = data(rank)
        dist.all_reduce_coalesced([twice, twice[2:]])
        assert_same(twice, total([data(i) for i in range(size)]))

    run(body)


def test_the_coalescing_manager_takes_mixed_dtypes(run):
    dtypes = [torch.float32, torch.int64, torch.float32, torch.bfloat16]

    def body(rank, size):
        inputs = [[data(i + j, (8,), it) for j, it in enumerate(dtypes)] for i in range(size)]
        columns = list(zip(*inputs, strict=True))

        tensors = [it.clone() for it in inputs[rank]]
        with dist._coalescing_manager():
            for tensor in tensors:
                dist.all_reduce(tensor)
        assert_same(tensors, [total(each) for each in columns])

        outputs = [torch.empty(8 * size, dtype=dtype) for dtype in dtypes]
        with dist._coalescing_manager(async_ops=True) as manager:
            for output, tensor in zip(outputs, inputs[rank], strict=True):
                dist.all_gather_single(output, tensor)
        manager.wait()
        assert_same(outputs, [torch.cat(each) for each in columns])

        outputs = [torch.empty(2, dtype=dtype) for dtype in dtypes]
        with dist._coalescing_manager():
            for output, tensor in zip(outputs, inputs[rank], strict=True):
                dist.reduce_scatter_single(output, tensor)
        assert_same(outputs, [total(each).chunk(size)[rank] for each in columns])

    run(body)


def test_object_forms(run):
    def body(rank, size):
        things = [{"rank": i, "text": "x" * 1000 * i} for i in range(size)]

        gathered = [None] * size
        dist.all_gather_object(gathered, things[rank])
        assert gathered == things

        gathered = [None] * size if rank == 1 else None
        dist.gather_object(things[rank], gathered, 1)
        assert gathered == (things if rank == 1 else None)

        box = list(things) if rank == 2 else [None] * size
        dist.broadcast_object_list(box, 2)
        assert box == things

        box = [None]
        dist.scatter_object_list(box, things if rank == 3 else None, 3)
        assert box == [things[rank]]

        if rank == 0:
            dist.send_object_list(things, 3)
        elif rank == 3:
            box = [None] * size
            assert dist.recv_object_list(box, 0) == 0
            assert box == things

    run(body)


def test_receives_match_by_tag_and_by_source(run):
    def body(rank, size):
        tensor = torch.empty(6)
        if rank != 0:
            works = [dist.isend(data(10 * rank + tag), 0, tag=tag) for tag in (1, 2)]
            for work in works:
                work.wait()
            return
        for source in range(1, size):
            assert dist.recv(tensor, source, tag=2) == source
            assert_same(tensor, data(10 * source + 2))
        senders = set()
        for _ in range(1, size):
            senders.add(source := dist.recv(tensor, tag=1))
            assert_same(tensor, data(10 * source + 1))
        assert senders == {1, 2, 3}

    run(body)


def test_a_batch_exchanges_with_every_rank(run):
    def body(rank, size):
        inboxes = [torch.empty(100_000) for _ in range(size)]
        batch = [dist.P2POp(dist.isend, data(rank + 9 * i, (100_000,)), i) for i in range(size)]
        batch += [dist.P2POp(dist.irecv, inboxes[i], i) for i in range(size)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        assert_same(inboxes, [data(i + 9 * rank, (100_000,)) for i in range(size)])

    run(body)


def test_the_daemon_carries_the_calls(run_on_one_daemon):
    def count():
        daemon = run_on_one_daemon.daemons[0]
        return daemon.metric("huddle_operations_total", 'op="allreduce"', 'status="ok"')

    def body(rank, size):
        assert dist.get_backend() == "huddle"
        for _ in range(5):
            dist.all_reduce(torch.ones(3))

    before = count()
    run_on_one_daemon(body)
    assert count() == before + 5
