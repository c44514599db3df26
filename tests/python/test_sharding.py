"""FSDP2, DTensor, functional collectives, pipelines and checkpoints match a single process."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from harness import assert_same
from training import STEPS, assert_same_weights, batch, loss_of, make_model, make_optimizer, train


def shard(model, mesh):
    for part in [model[0], model[2], model]:
        fully_shard(part, mesh=mesh)
    return model


@pytest.mark.parametrize("shape", [(3,), (2, 2)], ids=["uneven", "hybrid"])
def test_fsdp2(run, shape):
    def body(rank, size):
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("copies", "shards")[-len(shape) :])
        model = train(shard(make_model(), mesh), [rank])
        assert_same_weights(model, train(make_model(), range(size)))

    run(body, torch.Size(shape).numel())


def test_fsdp2_takes_its_buffers_from_the_group_on_request(run):
    def heap_is_mapped():
        with open("/proc/self/maps") as maps:
            return "huddle-heap" in maps.read()

    def body(rank, size):
        model = shard(make_model(), init_device_mesh("cpu", (size,)))
        train(model, [rank], optimizer := make_optimizer(model.parameters()), [0])
        assert not heap_is_mapped()
        for part in [model[0], model[2], model]:
            part.set_allocate_memory_from_process_group_for_comm(True)
        train(model, [rank], optimizer, range(1, STEPS))
        assert heap_is_mapped()
        assert_same_weights(model, train(make_model(), range(size)))

    run(body, 2)


def test_tensor_parallelism(run):
    def body(rank, size):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        plan["4"] = ColwiseParallel(output_layouts=Replicate())
        model = parallelize_module(make_model(), init_device_mesh("cpu", (size,)), plan)
        expected = train(make_model(), [0])
        assert_same_weights(train(model, [0]), expected)
        with torch.no_grad():
            torch.testing.assert_close(model(batch(9, [0])), expected(batch(9, [0])))

    run(body)


def test_a_dtensor_is_redistributed_every_way(run):
    def body(rank, size):
        mesh = init_device_mesh("cpu", (size,))
        whole = torch.arange(35.0).view(5, 7)
        placements = [Shard(0), Shard(1), Replicate()]
        for after in placements:
            for before in placements:
                tensor = distribute_tensor(whole * (rank + 1), mesh, [before])
                assert_same(tensor.redistribute(mesh, [after]).full_tensor(), whole)
            partial = DTensor.from_local(whole * rank, mesh, [Partial()])
            assert_same(partial.redistribute(mesh, [after]).full_tensor(), whole * 6)

    run(body)


def test_functional_collectives(run):
    def body(rank, size):
        world = dist.group.WORLD
        inputs = [torch.arange(16.0).view(4, 4) + i for i in range(size)]
        own, total = inputs[rank], sum(inputs)

        def check(actual, expected):
            assert_same(actual + 0, expected)

        check(functional.all_reduce(own, "sum", world), total)
        check(functional.all_reduce(own.t(), "avg", world), total.t() / size)
        check(functional.broadcast(own, 2, world), inputs[2])
        check(functional.all_gather_tensor(own, 1, world), torch.cat(inputs, 1))
        check(functional.reduce_scatter_tensor(own, "sum", 1, world), total[:, rank : rank + 1])
        check(
            functional.all_to_all_single(own, None, None, world),
            torch.stack([it[rank] for it in inputs]),
        )
        check(
            functional.permute_tensor(own.flatten(), [1, 2, 3, 0], world),
            inputs[rank - 1].flatten(),
        )
        pair = [own, own.long()]
        for actual in functional.all_reduce_coalesced(pair, "max", world):
            check(actual.float(), inputs[-1])
        for actual in functional.all_gather_into_tensor_coalesced(pair, world):
            check(actual.float(), torch.cat(inputs))
        for actual in functional.reduce_scatter_tensor_coalesced(pair, "sum", [0, 0], world):
            check(actual.float(), total[rank : rank + 1])

        leaf = own.clone().requires_grad_()
        (functional.all_gather_tensor_autograd(leaf, 0, world) * (rank + 1)).sum().backward()
        check(leaf.grad, torch.full((4, 4), 10.0))

    run(body)


def test_collectives_in_a_compiled_function(run_on_one_daemon):
    def body(rank, size):
        @torch.compile(backend="aot_eager", fullgraph=True)
        def normalise(tensor):
            total = tensor.sum()
            dist.all_reduce(total)
            return tensor / total

        assert_same(normalise(torch.ones(4)), torch.full((4,), 0.125))

    run_on_one_daemon(body, 2)


@pytest.mark.parametrize("schedule", [ScheduleGPipe, Schedule1F1B])
def test_pipelining(run, schedule):
    def part_of(model, rank):
        return model[2 * rank : 2 * rank + 2]

    def body(rank, size):
        part = part_of(make_model(), rank)
        stage = PipelineStage(part, rank, size, torch.device("cpu"))
        pipeline = schedule(stage, n_microbatches=4, loss_fn=nn.functional.mse_loss)
        optimizer = make_optimizer(part.parameters())
        for step in range(STEPS):
            samples = batch(step, range(4))
            optimizer.zero_grad()
            pipeline.step(*[samples] * (rank == 0), target=samples.flip(1))
            optimizer.step()
        assert_same_weights(part, part_of(train(make_model(), range(4)), rank))

    run(body, 3)


@pytest.mark.parametrize("in_background", [False, True], ids=["blocking", "async"])
def test_a_checkpoint_is_resumed_on_fewer_ranks(run, tmp_path, in_background):
    def prepare(size):
        model = shard(make_model(), init_device_mesh("cpu", (size,)))
        return model, make_optimizer(model.parameters())

    def state_of(model, optimizer):
        return dict(zip(["model", "optimizer"], get_state_dict(model, optimizer), strict=True))

    def save(rank, size):
        model, optimizer = prepare(size)
        train(model, [rank], optimizer, range(2))
        state = state_of(model, optimizer)
        if in_background:
            saving = checkpoint.async_save(
                state, checkpoint_id=tmp_path / "saved", process_group=dist.new_group()
            )
            loss_of(model, batch(0, [rank])).backward()
            saving.result()
        else:
            checkpoint.save(state, checkpoint_id=tmp_path / "saved")

    def resume(rank, size):
        model, optimizer = prepare(size)
        checkpoint.load(state := state_of(model, optimizer), checkpoint_id=tmp_path / "saved")
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        train(model, [2 * rank, 2 * rank + 1], optimizer, range(2, STEPS))
        assert_same_weights(model, train(make_model(), range(4)))

    run(save, 4)
    run(resume, 2)
