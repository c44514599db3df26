"""The NumPy API: what each call gives, on arrays of every kind and layout."""

import array
import ctypes
import re

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import huddle
from harness import is_shared_address


def values(rank, *shape, dtype="float32"):
    return (np.arange(np.prod(shape, dtype=int)) % 7 + 3 * rank + 1).reshape(shape).astype(dtype)


def expect(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def refused(text):
    return pytest.raises(huddle.Error, match=re.escape(text))


def test_every_collective_gives_a_new_array_of_its_shape(on_arrays):
    def body(group):
        rank, size = group.rank, group.size
        everyone = np.stack([values(it, size, 2, 3) for it in range(size)])
        own = everyone[rank].copy()
        own.flags.writeable = False
        expect(group.allreduce(own), everyone.sum(0))
        expect(group.allreduce(own, "max"), everyone.max(0))
        expect(group.broadcast(own, 2), everyone[2])
        expect(group.allgather(own), everyone)
        expect(group.scatter(own, 1), everyone[1, rank])
        expect(group.reduce_scatter(own, "min"), everyone.min(0)[rank])
        expect(group.alltoall(own), everyone[:, rank])
        reduced, gathered = group.reduce(own, 1, "product"), group.gather(own, 1)
        if rank == 1:
            expect(reduced, everyone.prod(0))
            expect(gathered, everyone)
        else:
            assert reduced is gathered is None
        assert group.barrier() is None

    on_arrays(body, 3)


def test_only_the_root_needs_an_input_to_broadcast_or_scatter(on_arrays):
    def body(group):
        given = values(0, 2, 4) if group.rank == 0 else None
        expect(group.broadcast(given, out=np.empty((2, 4), "f4")), values(0, 2, 4))
        expect(group.scatter(given, out=np.empty(4, "f4")), values(0, 2, 4)[group.rank])

    on_arrays(body, 2)


def test_uneven_blocks_are_concatenated(on_arrays):
    def body(group):
        rank, counts = group.rank, [2, 0, 3]
        blocks = [values(it, counts[it], 4) for it in range(3)]
        whole = np.concatenate(blocks)
        expect(group.allgather(blocks[rank], counts=np.array(counts)), whole)
        gathered = group.gather(blocks[rank], 2, counts=counts)
        assert gathered is None if rank != 2 else (gathered == whole).all()
        expect(group.scatter(whole, counts=counts), blocks[rank])
        expect(group.reduce_scatter(whole, counts=counts), 3 * blocks[rank])
        # Rank i sends i + j rows to rank j.
        rows = [rank + it for it in range(3)]
        sent = np.concatenate([np.full((rank + it, 2), 10 * rank + it) for it in range(3)])
        received = np.concatenate([np.full((rank + it, 2), 10 * it + rank) for it in range(3)])
        expect(group.alltoall(sent, counts=rows, out_counts=rows), received)

    on_arrays(body, 3)


def test_sparse_sums_have_distinct_sorted_entries(on_arrays):
    def body(group):
        rows = np.array([[1, 1j], [2, 2j], [4, 4j]])
        indices, sums = group.sparse_allreduce([[7, group.rank, 7]], rows[::-1], (10, 2))
        expect(indices, np.array([[0, 1, 7]]))
        expect(sums, np.array([[2, 2j], [2, 2j], [10, 10j]]))
        assert group.sparse_allreduce([[]], [], (10,))[0].shape == (1, 0)
        with refused("for a sparse array of shape (10, 3)"):
            group.sparse_allreduce([[7, 0, 7]], rows, (10, 3))

    on_arrays(body, 2)


def test_every_number_type_is_reduced_and_other_dtypes_are_moved(on_arrays):
    def body(group):
        for dtype in [*"bBhHiIlLqQefdFD", ml_dtypes.bfloat16]:
            total = group.allreduce(values(group.rank, 5, dtype=dtype))
            expect(total, values(0, 5, dtype=dtype) + values(1, 5, dtype=dtype))
        expect(
            group.allreduce([True, False, group.rank == 0], "band"), np.array([True, False, False])
        )
        for dtype in ["U3", "S2", "M8[s]", "m8[s]", "g", "i2,f8", ml_dtypes.float8_e5m2]:
            moved = group.allgather(values(group.rank, 5, dtype="i8").astype(dtype))
            expect(moved[1], values(1, 5, dtype="i8").astype(dtype))
        assert group.allreduce(group.rank + 0.5) == 2
        expect(group.allgather(np.int8(group.rank)), np.arange(2, dtype="i1"))
        expect(group.allgather(np.empty((0, 3))), np.empty((2, 0, 3)))

    on_arrays(body, 2)


def unaligned(like):
    return np.frombuffer(bytearray(like.nbytes + 1), like.dtype, offset=1).reshape(like.shape)


def in_a_record(like):
    return np.zeros(like.shape, [("before", "i1"), ("it", like.dtype)])["it"]


LAYOUTS = [
    np.empty_like,
    lambda like: np.empty_like(like, order="F"),
    lambda like: np.empty_like(like)[::-1, :, ::-1],
    lambda like: np.empty((*like.shape, 2), like.dtype)[..., 1],
    lambda like: np.empty((2, *like.shape), like.dtype).swapaxes(0, 1)[:, 0][::-1],
    lambda like: np.empty_like(like, like.dtype.newbyteorder()),
    lambda like: np.empty_like(like, like.dtype.newbyteorder(), order="F"),
    lambda like: huddle.array(like.shape, like.dtype),
    unaligned,
    in_a_record,
]


def laid_out(layout, contents):
    made = LAYOUTS[layout % len(LAYOUTS)](contents)
    made[...] = contents
    return made


@pytest.mark.parametrize("dtype", ["int16", "complex64", "complex128"])
def test_any_layout_may_be_an_input_or_an_output_and_ranks_may_differ(on_arrays, dtype):
    def body(group):
        rank = group.rank
        everyone = np.stack([values(it, 2, 3, 5, dtype=dtype) for it in range(2)])
        for first, second in np.ndindex(len(LAYOUTS), len(LAYOUTS)):
            given = laid_out(first + rank, everyone[rank])
            out = laid_out(second, np.zeros_like(everyone[0]))
            assert group.allreduce(given, out=out) is out
            assert_array_equal(out, everyone.sum(0))
            assert_array_equal(group.alltoall(given, out), everyone[:, rank])
            sending = group.send(given, 1 - rank, wait=False)
            assert group.recv(out) == 1 - rank
            sending.wait()
            assert_array_equal(out, everyone[1 - rank])
            assert_array_equal(given, everyone[rank])
            assert_array_equal(group.allreduce(given, out=given), everyone.sum(0))

    on_arrays(body, 2)


def test_ranks_may_differ_in_the_byte_order_of_dtypes_that_are_only_moved(on_arrays):
    def body(group):
        nested = [("a", "i2", (2,)), ("b", [("c", "c8"), ("d", "U2")])]
        for dtype in map(np.dtype, ["U3", "M8[s]", "g", "G", "i2,f8", nested]):
            expected = np.stack([values(it, 5, dtype="i8").astype(dtype) for it in range(2)])
            swapped = dtype.newbyteorder()
            own = expected[group.rank].astype(swapped if group.rank else dtype)
            expect(group.allgather(own), expected)
            expect(group.allgather(own, np.zeros((2, 5), swapped)).astype(dtype), expected)

    on_arrays(body, 2)


def test_an_input_may_be_expanded_or_overlap_the_output(on_arrays):
    def body(group):
        expect(group.allreduce(np.broadcast_to(np.arange(3), (2, 3))), np.array([[0, 2, 4]] * 2))
        line = np.arange(300_000)
        expect(group.allreduce(line[:-1], out=line[1:]), 2 * np.arange(299_999))
        square = values(0, 300, 300)
        expect(group.allreduce(square.T, out=square), 2 * values(0, 300, 300).T)

    on_arrays(body, 2)


def test_buffers_and_dlpack_tensors_are_read_and_written_in_place(on_arrays):
    def body(group):
        numbers, raw = array.array("d", [1, 2]), (ctypes.c_int32 * 2)(1, 2)
        tensors = [torch.ones(4, 3, dtype=it).t() for it in [torch.float32, torch.bfloat16]]
        for each in [numbers, raw, *tensors]:
            assert group.allreduce(each, out=each) is each
        assert list(numbers) == list(raw) == [2, 4]
        assert all((it == 2).all() for it in tensors)
        expect(group.allreduce(tensors[1]), np.full((3, 4), 4, ml_dtypes.bfloat16))
        assert group.allgather(b"ab" if group.rank else b"cd", bytearray(4)) == b"cdab"

    on_arrays(body, 2)


def test_shared_arrays_outlive_their_group_and_their_views_keep_them(on_arrays):
    def body(group):
        view = huddle.array((1024, 1024), "float32")[5:]
        assert is_shared_address(view.ctypes.data)
        view[:] = group.rank + 1
        group.allreduce(view, out=view)
        group.leave()
        assert (view == 3).all()
        assert huddle.array(0).shape == (0,)
        with pytest.raises(TypeError, match="cannot hold objects"):
            huddle.array(3, object)

    on_arrays(body, 2)


def read_only():
    made = np.ones(4)
    made.flags.writeable = False
    return made


SELF_OVERLAPPING = np.lib.stride_tricks.as_strided(np.ones(4), (2, 2), (8, 8))
MISTAKES = [
    ("a read-only numpy.ndarray as the output", {"out": read_only()}),
    ("a read-only bytes as the output", {"out": bytes(32)}),
    ("an output of type list, which is not an array", {"out": [0.0] * 4}),
    ("an output whose elements share memory", {"out": SELF_OVERLAPPING}),
    ("an output of float32 for an input of float64", {"out": np.ones(4, "f4")}),
    ("an output of shape (5,), but the result has 4 elements", {"out": np.ones(5)}),
    ("an array of object, whose elements are pointers", {"x": np.array([{}] * 4)}),
    ("an array of object", {"x": None}),
    ("a masked array", {"x": np.ma.ones(4)}),
    ("an array of <U1, which can be moved but not reduced", {"x": np.array(list("abcd"))}),
    ("an array of complex128, which takes only sum and avg", {"x": np.ones(4, "D"), "op": "max"}),
    ("an argument that cannot be used: ", {"x": [[1], [2, 3]]}),
    ("an argument that cannot be used: ", {"x": torch.ones(4, requires_grad=True)}),
    ("a lazily negated tensor", {"x": torch.ones(4, dtype=torch.complex128).conj().imag}),
    ("the op 'mean', but the ops are", {"op": "mean"}),
    ("the timeout 0", {"timeout": 0}),
]


def test_one_ranks_bad_array_fails_every_ranks_call_and_leaves_the_group_usable(on_arrays):
    def body(group):
        for text, arguments in MISTAKES:
            with refused(f"rank 1 passed {text}") as raised:
                group.allreduce(**{"x": np.ones(4), **(arguments if group.rank == 1 else {})})
            assert raised.value.culprit == 1
        with refused(
            "rank 1 passed an array of shape (4,), but a block for each rank makes 3 rows"
        ):
            group.alltoall(np.ones(3 + (group.rank == 1)))
        with refused("rank 2 passed 2 counts, but the group has 3 ranks"):
            group.allgather(np.ones(1), counts=[1] * (3 - (group.rank == 2)))
        with refused("send to rank 2"):
            group.send(None, 2)
        with refused("a read-only"):
            group.recv(read_only(), 0)
        assert group.allreduce(1) == 3

    on_arrays(body, 3)
