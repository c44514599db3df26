"""Whatever a tensor's layout, it gets the same result as a contiguous copy would."""

import numpy
import pytest
import torch
import torch.distributed as dist

import huddle
from harness import assert_same, fails

SHAPE = (4, 3, 2, 5)

# Each gives a view of SHAPE into a flat tensor of 1,000 elements.
LAYOUTS = [
    lambda flat: flat[:120].view(SHAPE),
    lambda flat: flat[1:121].view(SHAPE),
    lambda flat: flat[:360].view(*SHAPE, 3)[..., 1],
    lambda flat: flat[:120].view(SHAPE[::-1]).permute(3, 2, 1, 0),
    lambda flat: flat[:120].view(4, 2, 5, 3).permute(0, 3, 1, 2),
    lambda flat: flat[:480].view(8, 3, 2, 10)[::2, :, :, 2:7],
]


def values(seed):
    return torch.arange(120.0).view(SHAPE) + 1000 * seed


class Placed:
    """Makes tensors in one layout, surrounded by memory that calls must not change."""

    def __init__(self, layout, allocate):
        self.layout = layout
        self.allocate = allocate
        self.flats = []

    def __call__(self, content):
        self.flats.append(self.allocate(1000).fill_(-7))
        return self.layout(self.flats[-1]).copy_(content)

    def check_surroundings(self):
        outside = torch.ones(1000, dtype=torch.bool)
        outside[self.layout(torch.arange(1000)).flatten()] = False
        assert all((flat[outside] == -7).all() for flat in self.flats)


@pytest.mark.parametrize("allocate", [torch.empty, huddle.empty], ids=["ordinary", "shared"])
def test_layouts_may_differ_between_ranks(run, allocate):
    def body(rank, size):
        everyones = [values(i) for i in range(size)]
        for turn in range(len(LAYOUTS)):
            place = Placed(LAYOUTS[(turn + rank) % len(LAYOUTS)], allocate)

            dist.all_reduce(tensor := place(values(rank)))
            assert_same(tensor, sum(everyones))

            dist.reduce(tensor := place(values(rank)), 1)
            assert_same(tensor, sum(everyones) if rank == 1 else values(rank))

            dist.broadcast(tensor := place(values(rank)), 2)
            assert_same(tensor, values(2))

            dist.all_gather(outputs := [place(0) for _ in range(size)], place(values(rank)))
            assert_same(outputs, everyones)

            dist.all_gather_single(tensor := place(0), place(values(rank))[:1])
            assert_same(tensor, torch.cat([it[:1] for it in everyones]))

            dist.scatter(tensor := place(0), [place(it) for it in everyones] * (rank == 0), 0)
            assert_same(tensor, values(rank))

            dist.reduce_scatter_single(block := place(0)[:1], place(values(rank)))
            assert_same(block[0], sum(everyones)[rank])

            dist.all_to_all_single(tensor := place(0), place(values(rank)))
            assert_same(tensor, torch.stack([it[rank] for it in everyones]))

            sent = dist.isend(place(values(rank)), (rank + 1) % size)
            dist.recv(tensor := place(0), (rank - 1) % size)
            sent.wait()
            assert_same(tensor, values((rank - 1) % size))

            place.check_surroundings()

    run(body)


@pytest.mark.parametrize("allocate", [torch.empty, huddle.empty], ids=["ordinary", "shared"])
@pytest.mark.parametrize("count", [3, 100_000])
def test_an_input_may_lie_anywhere_inside_the_output(run, allocate, count):
    def body(rank, size):
        everyones = [torch.arange(count * 1.0) + i for i in range(size)]
        for start in [rank * count, (size - 1 - rank) * count, 1]:
            whole = allocate(size * count).zero_()
            dist.all_gather_single(whole, whole[start : start + count].copy_(everyones[rank]))
            assert_same(whole, torch.cat(everyones))

            dist.reduce_scatter_single(block := whole[start : start + count], whole)
            assert_same(block, everyones[rank] * size)

            block.copy_(everyones[rank])
            dist.all_gather(list(whole.chunk(size)), block)
            assert_same(whole, torch.cat(everyones))

        dist.all_to_all_single(whole, whole)
        assert_same(whole, everyones[rank].repeat(size))

        outputs = [allocate(count).copy_(everyones[rank]) for _ in range(size)]
        dist.all_gather(outputs, outputs[0])
        assert_same(outputs, everyones)

    run(body)


@pytest.mark.parametrize("size", [2, 3])
def test_large_lists_of_any_layout_may_overlap_in_all_to_all(run, size):
    count = 40_000

    def block(source, destination):
        return torch.arange(count) + count * (10 * source + destination)

    def body(rank, size):
        def blanks(step):
            return [torch.zeros(count * step, dtype=torch.int64)[::step] for _ in range(size)]

        for step in [1, 2]:
            for outputs_for in [lambda _: blanks(1), lambda _: blanks(2), list, reversed]:
                inputs = [it.copy_(block(rank, i)) for i, it in enumerate(blanks(step))]
                outputs = list(outputs_for(inputs))
                dist.all_to_all(outputs, inputs)
                assert_same(outputs, [block(i, rank) for i in range(size)])

    run(body, size)


def test_an_expanded_tensor_holds_a_result_if_it_can(run):
    def body(rank, size):
        tensor = torch.full((3, 1), rank + 1.0).expand(3, 5)
        dist.all_reduce(tensor)
        assert_same(tensor, torch.full((3, 5), 3.0))

        tensor = torch.ones(1).expand(5) if rank == 0 else torch.arange(5.0)
        if rank == 0:
            with fails(r"strides \[0\] has elements that share memory"):
                dist.all_reduce(tensor)
        else:
            dist.all_reduce(tensor)
            assert_same(tensor, torch.arange(5.0) + 1)

    run(body, 2)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_root_broadcasts_from_read_only_memory(run, tmp_path):
    numpy.save(tmp_path / "weights.npy", numpy.arange(100_000.0))

    def body(rank, size):
        weights = torch.from_numpy(numpy.load(tmp_path / "weights.npy", mmap_mode="r"))
        tensor = weights if rank == 0 else torch.empty_like(weights)
        dist.broadcast(tensor, 0)
        assert_same(tensor, weights)

    run(body)


def test_a_parameter_is_reduced_in_place_unseen_by_autograd(run):
    def body(rank, size):
        for parameter in [torch.ones(3, 2), torch.ones(2, 3).t()]:
            parameter.requires_grad_()
            dist.all_reduce(parameter)
            assert parameter.is_leaf
            assert (parameter == size).all()

    run(body)


LAZY_VIEWS = {"conjugated": torch.conj, "negated": lambda tensor: tensor.conj().imag}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", LAZY_VIEWS)
def test_a_lazy_view_gets_its_result(run, kind, mode):
    def content(seed):
        return values(seed) * (1 + 2j) if kind == "conjugated" else values(seed)

    def lazy(seed):
        return LAZY_VIEWS[kind](torch.zeros(SHAPE, dtype=torch.complex64)).copy_(content(seed))

    def check(tensor, expected):
        assert tensor.is_conj() or tensor.is_neg()
        assert_same(tensor.resolve_conj().resolve_neg(), expected)

    @mode()
    def body(rank, size):
        # Some functions of `dist` refuse conjugated tensors, but the group's methods do not.
        world = dist.group.WORLD
        total = content(0) + content(1)

        world.allreduce([tensor := lazy(rank)]).wait()
        check(tensor, total)

        world.broadcast(tensor := lazy(rank), 1).wait()
        check(tensor, content(1))

        dist.reduce(tensor := lazy(rank), 0)
        check(tensor, total if rank == 0 else content(rank))

        dist.reduce_scatter_single(tensor := lazy(9)[:2], lazy(rank))
        check(tensor, total.chunk(size)[rank])

        world.alltoall_base(tensor := lazy(9), lazy(rank), [], []).wait()
        check(tensor, torch.cat([content(i).chunk(size)[rank] for i in range(size)]))

        sent = world.send([lazy(rank)], 1 - rank, 0)
        world.recv([tensor := lazy(9)], 1 - rank, 0).wait()
        sent.wait()
        check(tensor, content(1 - rank))

    run(body, 2)


def test_a_gloo_group_still_gets_the_values_of_a_lazy_view(run, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def body(rank, size):
        gloo = dist.new_group(backend="gloo")
        negated = torch._neg_view(torch.ones(3))
        work = dist.all_reduce(negated, group=gloo, async_op=True)
        assert_same(work.get_future().wait()[0], torch.full((3,), -2.0))

    run(body, 2)
