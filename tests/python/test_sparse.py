"""All-reduce of sparse COO tensors."""

import pytest
import torch
import torch.distributed as dist

from harness import Milestone, assert_same, fails


def sparse(seed, entries, sizes=(50, 40), dense=(3,), dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    indices = torch.stack([torch.randint(it, (entries,), generator=generator) for it in sizes])
    values = torch.randint(1, 4, (entries, *dense), generator=generator).to(dtype)
    return torch.sparse_coo_tensor(indices, values, (*sizes, *dense), check_invariants=True)


@pytest.mark.parametrize("entries", [(0, 1, 1000, 7), (0, 0, 0, 0)])
def test_a_sparse_tensor_is_summed_in_place_and_through_the_future(run, entries):
    def body(rank, size):
        for dense in [(), (3, 2)]:
            for dtype in [torch.float32, torch.bfloat16, torch.int64]:
                inputs = [sparse(i, entries[i], dense=dense, dtype=dtype) for i in range(size)]
                expected = sum(it.to_dense() for it in inputs)

                dist.all_reduce(tensor := inputs[rank].clone())
                assert_same(tensor.to_dense(), expected)

                work = dist.all_reduce(tensor := inputs[rank].clone(), async_op=True)
                (result,) = work.get_future().wait()
                assert result.is_coalesced()
                assert_same(result, expected.to_sparse(2))
                assert_same(tensor.to_dense(), expected)

    run(body)


def test_pending_sums_of_one_sparse_tensor_follow_each_other(run):
    def body(rank, size):
        tensor = sparse(rank, rank * 5)
        works = [dist.all_reduce(tensor, async_op=True) for _ in range(2)]
        works.append(dist.all_reduce(tensor, dist.ReduceOp.AVG, async_op=True))
        works[-1].wait()
        assert_same(tensor.to_dense(), size * sum(sparse(i, i * 5).to_dense() for i in range(size)))

    run(body)


def test_a_sparse_tensor_is_summed_in_inference_mode(run):
    def body(rank, size):
        with torch.inference_mode():
            future = dist.all_reduce(sparse(0, 9), async_op=True).get_future()
        assert_same(future.wait()[0].to_dense(), sparse(0, 9).to_dense() * size)

    run(body)


def test_what_sparse_tensors_cannot_do_is_named(run):
    def body(rank, size):
        with fails("max"):
            dist.all_reduce(sparse(0, 3), dist.ReduceOp.MAX)
        with fails("rank 3 called allreduce, but the others called sparse_allreduce"):
            dist.all_reduce(sparse(0, 3).to_dense() if rank == 3 else sparse(0, 3))

    run(body)


def test_a_large_result_can_be_changed_and_resized_like_any_tensor(run):
    def body(rank, size):
        rows = torch.arange(20_000)
        tensor = torch.sparse_coo_tensor(
            rows[None] * size + rank,
            torch.ones(20_000, 64),
            (20_000 * size, 64),
            check_invariants=True,
        )
        dist.all_reduce(tensor)
        tensor.mul_(rank + 2)
        dist.barrier()
        assert_same(tensor.to_dense(), torch.full((20_000 * size, 64), rank + 2.0))

        values = tensor._values()
        values.untyped_storage().resize_(2 * values.nbytes)
        del tensor
        assert_same(values, torch.full((20_000 * size, 64), rank + 2.0))

    run(body)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_complex_sparse_tensor_is_summed_in_place(run, mode):
    @mode()
    def body(rank, size):
        inputs = [sparse(i, i * 5, dtype=torch.complex64) * (1 + 2j) for i in range(size)]
        expected = sum(it.to_dense() for it in inputs)

        dist.all_reduce(tensor := inputs[rank].clone())
        assert_same(tensor.to_dense(), expected)

        works = [dist.all_reduce(tensor, async_op=True) for _ in range(2)]
        (result,) = works[-1].get_future().wait()
        assert_same(tensor.to_dense(), expected * size**2)
        assert_same(result.to_dense(), torch.view_as_real(expected * size**2))

    run(body)


def test_a_complex_sum_that_ends_while_the_next_is_being_issued_loses_neither(run):
    issued = Milestone()

    def body(rank, size):
        tensor = sparse(0, 5, dtype=torch.complex64) * (1 + 2j)
        expected = tensor.to_dense() * size**2
        if rank != 0:
            issued.wait()
        first = dist.all_reduce(tensor, async_op=True)
        # These are the steps of all_reduce, with the end of the first sum between them.
        view = torch.view_as_real(tensor)
        issued.reach()
        first.wait()
        dist.all_reduce(view)
        assert_same(tensor.to_dense(), expected)

    run(body, 2)


def test_a_real_view_that_has_parted_from_its_complex_tensor_is_summed_alone(run):
    def body(rank, size):
        original = sparse(0, 5, dtype=torch.complex64)
        view = torch.view_as_real(original)
        expected = view.to_dense() * size
        original.zero_()
        dist.all_reduce(view)
        assert_same(view.to_dense(), expected)
        assert original._nnz() == 0

    run(body)
