"""DistributedDataParallel and ZeRO give the same results as one process."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from harness import Milestone, is_shared
from training import (
    BATCH,
    STEPS,
    assert_same_weights,
    batch,
    loss_of,
    make_model,
    make_optimizer,
    train,
)

# About one bucket for each layer.
SMALL_BUCKETS = {"bucket_cap_mb": 0.001}


@pytest.mark.parametrize(
    "options",
    [{}, {"gradient_as_bucket_view": True}, {"static_graph": True}],
    ids=["plain", "bucket_view", "static_graph"],
)
def test_ddp(run, options):
    def body(rank, size):
        model = make_model()
        # DDP starts every rank from rank 0's weights.
        model[0].weight.data += rank
        model = DistributedDataParallel(model, **SMALL_BUCKETS, **options)
        assert_same_weights(train(model, [rank]), train(make_model(), range(size)))

    run(body)


@pytest.mark.parametrize("shared", [False, True], ids=["ordinary", "shared"])
def test_buckets_are_shared_only_on_request(run, monkeypatch, shared):
    if shared:
        monkeypatch.setenv("DDP_DISABLE_COMM_MEM", "0")

    def body(rank, size):
        model = DistributedDataParallel(make_model(), gradient_as_bucket_view=True)
        assert_same_weights(train(model, [rank]), train(make_model(), range(size)))
        assert [is_shared(it.grad) for it in model.parameters()] == [shared] * 6

    run(body, 2)


@pytest.mark.parametrize(
    ("hook", "tolerance"),
    [
        (default_hooks.allreduce_hook, 1e-12),
        (default_hooks.fp16_compress_hook, 2e-4),
        (default_hooks.bf16_compress_hook, 2e-3),
    ],
    ids=["allreduce", "fp16", "bf16"],
)
def test_comm_hooks(run, hook, tolerance):
    def body(rank, size):
        model = DistributedDataParallel(make_model(), **SMALL_BUCKETS)
        model.register_comm_hook(None, hook)
        assert_same_weights(train(model, [rank]), train(make_model(), range(size)), tolerance)

    run(body)


def with_power_sgd(group):
    model = DistributedDataParallel(make_model(), process_group=group, **SMALL_BUCKETS)
    state = powerSGD_hook.PowerSGDState(
        group, matrix_approximation_rank=2, start_powerSGD_iter=2, min_compression_rate=1
    )
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return model, state


def test_power_sgd_over_several_buckets(run):
    def body(rank, size):
        # PowerSGD is linear, so one process that compresses the mean gradient gets the same result.
        alone, _ = dist.new_subgroups(1)
        expected = train(with_power_sgd(alone)[0], range(size), steps=range(20))
        model, state = with_power_sgd(None)
        assert_same_weights(train(model, [rank], steps=range(20)), expected, 1e-9)
        assert len(state.error_dict) > 1

    run(body)


def test_power_sgd_under_join(run):
    def body(rank, size):
        model, _ = with_power_sgd(None)
        with model.join():
            train(model, [rank], steps=range(5 + 10 * rank))
        weights = [torch.empty(16, 16, dtype=torch.float64) for _ in range(size)]
        dist.all_gather(weights, model.module[2].weight.detach())
        assert weights[0].isfinite().all()
        assert torch.equal(*weights)

    run(body, 2)


@pytest.mark.parametrize("compression", ["fp16", "power_sgd"])
def test_a_backward_pass_goes_on_while_its_hooks_calls_wait(run, compression):
    reached_first_layer = Milestone()

    def body(rank, size):
        if compression == "fp16":
            model = DistributedDataParallel(make_model(), **SMALL_BUCKETS)
            model.register_comm_hook(None, default_hooks.fp16_compress_hook)
        else:
            model, _ = with_power_sgd(None)
        # DDP makes its several buckets in the second step, and PowerSGD starts in the third.
        train(model, [rank], steps=range(3))
        loss = loss_of(model, batch(0, [rank]))
        if rank == 0:
            loss.register_hook(
                lambda _: torch.autograd.Variable._execution_engine.queue_callback(
                    reached_first_layer.reach
                )
            )
        else:
            reached_first_layer.wait()
        loss.backward()

    run(body, 2)


def test_collectives_from_callbacks_and_from_the_backward_pass_keep_one_order(run):
    def body(rank, size):
        def exchange(value):
            dist.all_gather(seen := [torch.zeros(1) for _ in range(size)], torch.tensor([value]))
            assert all(it == value for it in seen)

        def in_two_steps(_state, bucket):
            index = float(bucket.index())

            def second_step(first):
                time.sleep(random.random() / 200)
                exchange(index)
                return first.value()[0] / size

            time.sleep(random.random() / 200)
            return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(second_step)

        random.seed(rank)
        model = DistributedDataParallel(make_model(), **SMALL_BUCKETS)
        model.register_comm_hook(None, in_two_steps)
        model.module[0].weight.register_hook(lambda _: exchange(-1.0))
        assert_same_weights(train(model, [rank]), train(make_model(), range(size)))

    run(body, 2)


def test_a_future_that_a_hook_keeps_holds_up_no_later_bucket(run):
    def body(rank, size):
        other, kept = dist.new_group(), []

        def with_a_call_on_the_side(_state, bucket):
            if rank == 0:
                kept.append(dist.barrier(other, async_op=True).get_future())
            else:
                kept.append(None)
            return default_hooks.allreduce_hook(None, bucket)

        model = DistributedDataParallel(make_model(), **SMALL_BUCKETS)
        model.register_comm_hook(None, with_a_call_on_the_side)
        assert_same_weights(train(model, [rank]), train(make_model(), range(size)))
        for future in kept:
            future.wait() if rank == 0 else dist.barrier(other)

    run(body, 2)


def test_a_hook_may_leave_its_collective_to_another_thread(run):
    def body(rank, size):
        def on_a_thread(pool, bucket):
            counting = dist.all_reduce(ranks := torch.ones(1), async_op=True).get_future()

            def average():
                dist.all_reduce(bucket.buffer())
                return bucket.buffer() / ranks

            return counting.then(lambda _: pool.submit(average).result())

        model = DistributedDataParallel(make_model(), **SMALL_BUCKETS)
        model.register_comm_hook(ThreadPoolExecutor(1), on_a_thread)
        assert_same_weights(train(model, [rank]), train(make_model(), range(size)))

    run(body, 2)


def test_a_hook_may_exchange_buckets_through_futures_of_receives(run):
    def body(rank, size):
        def average(_state, bucket):
            own = bucket.buffer()
            received = dist.irecv(theirs := torch.empty_like(own), 1 - rank).get_future()
            dist.barrier()
            dist.send(own, 1 - rank)
            return received.then(lambda _: (own + theirs) / 2)

        model = DistributedDataParallel(torch.nn.Linear(1, 1))
        model.register_comm_hook(None, average)
        model(torch.tensor([float(rank)])).backward()
        assert model.module.weight.grad == 0.5

    run(body, 2)


def test_join_with_uneven_inputs(run):
    def body(rank, size):
        model = DistributedDataParallel(make_model(), **SMALL_BUCKETS)
        with model.join(divide_by_initial_world_size=False):
            train(model, [rank], steps=range(2 + rank))

        expected = make_model()
        optimizer = make_optimizer(expected.parameters())
        for step in range(1 + size):
            train(expected, range(max(step - 1, 0), size), optimizer, [step])
        assert_same_weights(model, expected)

    run(body)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = make_model()
        self.heads = nn.ModuleList(nn.Linear(8, 8).double() for _ in range(3))

    def forward(self, samples, head):
        return self.heads[head](self.trunk(samples))


def test_unused_parameters(run):
    def fit(model, ranks):
        optimizer = make_optimizer(model.parameters())
        for step in range(STEPS):
            optimizer.zero_grad()
            losses = [model(batch(step, [it]), (it + step) % 2).square().mean() for it in ranks]
            torch.stack(losses).mean().backward()
            optimizer.step()
        return model

    def body(rank, size):
        model = DistributedDataParallel(Branches(), find_unused_parameters=True, **SMALL_BUCKETS)
        assert_same_weights(fit(model, [rank]), fit(Branches(), range(size)))
        assert model.module.heads[2].weight.grad is None

    run(body)


def test_sparse_embeddings(run):
    def fit(wrap, ranks):
        torch.manual_seed(0)
        model = wrap(nn.Sequential(nn.Embedding(50, 8, sparse=True), nn.Linear(8, 1)).double())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(STEPS):
            optimizer.zero_grad()
            model((batch(step, ranks).abs() * 10).long()).square().mean().backward()
            assert next(model.parameters()).grad.is_sparse
            optimizer.step()
        return model

    def body(rank, size):
        assert_same_weights(fit(DistributedDataParallel, [rank]), fit(lambda it: it, range(size)))

    run(body)


@pytest.mark.parametrize("shared", [False, True], ids=["ordinary", "shared"])
def test_forked_loader_workers(run, monkeypatch, shared):
    monkeypatch.setenv("DDP_DISABLE_COMM_MEM", "0" if shared else "1")

    def body(rank, size):
        model = DistributedDataParallel(make_model(), gradient_as_bucket_view=True)
        optimizer = make_optimizer(model.parameters())

        def scribble(_):
            for parameter in model.parameters():
                parameter.data.fill_(torch.nan)
                if parameter.grad is not None:
                    parameter.grad.fill_(torch.nan)

        for step in range(STEPS):
            loader = DataLoader(
                batch(step, [rank]),
                BATCH,
                num_workers=2,
                worker_init_fn=scribble,
                multiprocessing_context="fork",
            )
            optimizer.zero_grad(set_to_none=False)
            for samples in loader:
                loss_of(model, samples).backward()
            optimizer.step()
        assert_same_weights(model, train(make_model(), range(size)))

    run(body, 2)


@pytest.mark.parametrize("flat", [False, True], ids=["by_parameter", "by_bucket"])
def test_zero_redundancy_optimizer(run, flat):
    def body(rank, size):
        model = DistributedDataParallel(make_model())
        optimizer = ZeroRedundancyOptimizer(
            model.parameters(), torch.optim.Adam, parameters_as_bucket_view=flat, lr=0.01
        )
        expected = make_model()
        its_optimizer = torch.optim.Adam(expected.parameters(), lr=0.01)
        train(expected, range(size), its_optimizer)
        assert_same_weights(train(model, [rank], optimizer), expected, 1e-9)

        optimizer.consolidate_state_dict(to=1)
        if rank == 1:
            states = [it.state_dict()["state"] for it in (optimizer, its_optimizer)]
            torch.testing.assert_close(*states)

    run(body)
