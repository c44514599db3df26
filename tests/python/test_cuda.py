"""CUDA tensors. Each test also runs on the CPU, so that its code is exercised without a GPU."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import training
from harness import Milestone, assert_same, fails

# Initialising CUDA here would break the forked ranks, but counting devices does not initialise it.
GPUS = torch.cuda.device_count()
needs_gpu = pytest.mark.skipif(GPUS == 0, reason="PyTorch sees no GPU, and cannot use the double")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device_of(request):
    """Maps a rank to its device, which is never made current: the backend must use the tensors'."""
    if request.param == "cpu":
        return lambda rank: torch.device("cpu")
    return lambda rank: torch.device("cuda", (rank + 1) % GPUS)


def ramp(rank, device, count=300_000):
    return torch.arange(count, dtype=torch.float32, device=device) % 1000 + rank


def new_stream(device):
    module = torch.get_device_module(device)
    return module.stream(module.Stream(device) if device.type == "cuda" else module.Stream())


def delay(device):
    """Keeps the current stream busy for about 0.1 s."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda._sleep(200_000_000)


def test_every_call_takes_tensors_of_the_device(run, device_of):
    def body(rank, size):
        device = device_of(rank)
        everyones = [ramp(i, device) for i in range(size)]
        total = sum(everyones)

        def own():
            return everyones[rank].clone()

        def blanks():
            return [torch.zeros_like(total) for _ in range(size)]

        dist.all_reduce(tensor := own())
        assert_same(tensor, total)
        torch.ops.huddle.all_reduce_(tensor := own())
        assert_same(tensor, total)
        dist.reduce(tensor := own(), 1, dist.ReduceOp.MAX)
        assert_same(tensor, everyones[-1] if rank == 1 else own())
        dist.broadcast(tensor := own(), 1)
        assert_same(tensor, everyones[1])
        dist.all_gather(outputs := blanks(), own())
        assert_same(outputs, everyones)
        dist.all_gather_single(tensor := torch.cat(blanks()), own())
        assert_same(tensor, torch.cat(everyones))
        dist.gather(own(), outputs := blanks() if rank == 0 else None, 0)
        assert_same(outputs, everyones if rank == 0 else None)
        dist.scatter(tensor := own().zero_(), everyones if rank == 0 else None, 0)
        assert_same(tensor, own())
        dist.reduce_scatter(tensor := own(), everyones)
        assert_same(tensor, own() * size)
        dist.all_to_all_single(tensor := own().zero_(), own())
        assert_same(tensor, torch.cat([it.chunk(size)[rank] for it in everyones]))
        sent = dist.isend(own(), (rank + 1) % size)
        dist.recv(tensor := own(), (rank - 1) % size)
        sent.wait()
        assert_same(tensor, everyones[rank - 1])
        with dist._coalescing_manager():
            for tensor in (tensors := [own(), own()[:5]]):
                dist.all_reduce(tensor)
        assert_same(tensors, [total, total[:5]])
        dist.barrier()

    run(body, 3)


def test_layouts_and_dtypes_give_the_bits_that_cpu_tensors_do(run, device_of):
    def body(rank, size):
        torch.manual_seed(rank)
        for dtype in [torch.float16, torch.bfloat16, torch.float64, torch.int8, torch.complex64]:
            for view in [lambda it: it[1:], lambda it: it.t(), lambda it: it[::2, 3]]:
                expected = (torch.randn(301, 70) * 9).to(dtype)
                actual = expected.to(device_of(rank), copy=True)
                dist.all_reduce(view(expected))
                dist.all_reduce(view(actual))
                assert_same(actual.cpu(), expected)

    run(body, 3)


def test_a_rank_on_the_cpu_shares_a_call_with_the_others(run, device_of):
    def body(rank, size):
        dist.all_reduce(tensor := ramp(rank, "cpu" if rank == 0 else device_of(rank)))
        assert_same(tensor.cpu(), sum(ramp(i, "cpu") for i in range(size)))

    run(body, 3)


@pytest.mark.parametrize("step", [1, 2], ids=["direct", "copied"])
def test_a_call_follows_its_stream_and_any_stream_sees_the_result(run, device_of, step):
    def body(rank, size):
        device = device_of(rank)
        tensor = torch.empty(1 << 20, device=device)[::step]
        # The first turns also wait for the daemon to open IPC handles, which outlasts the delay.
        for turn in range(1, 4):
            with new_stream(device):
                delay(device)
                work = dist.all_reduce(tensor.fill_(rank + turn), async_op=True)
            with new_stream(device):
                work.wait()
                assert (tensor == 2 * turn + 1).all()

    run(body, 2)


def test_a_future_orders_the_streams_of_its_callback_and_its_waiter(run, device_of):
    def body(rank, size):
        def double(future):
            delay(device)
            return future.value()[0] * 2

        device = device_of(rank)
        with torch.inference_mode():
            outputs = [torch.empty(1000, device=device) for _ in range(size)]
            work = dist.all_gather(outputs, ramp(rank, device, 1000), async_op=True)
            future = work.get_future().then(double)
        with new_stream(device):
            assert_same(future.wait(), 2 * ramp(0, device, 1000))

    run(body, 2)


def test_the_allocator_may_reuse_and_free_memory_around_calls(run, device_of):
    def body(rank, size):
        device = device_of(rank)
        for turn in range(20):
            count = (turn % 3 + 1) << 20
            output = torch.empty(size * count, device=device)
            tensor = torch.full((count,), rank + turn + 0.0, device=device)
            work = dist.all_gather_single(output, tensor, async_op=True)
            del tensor
            reuser = torch.full((count,), -1.0, device=device)
            work.wait()
            assert (
                output.view(size, -1) == torch.tensor([[turn], [turn + 1]], device=device)
            ).all()
            del work, output, reuser
            torch.cuda.empty_cache()

    run(body, 2)


def test_a_sparse_tensor_is_summed_where_it_is(run, device_of):
    def body(rank, size):
        def rows(seed):
            dense = torch.zeros(40, 3, device=device_of(rank))
            dense[seed : 3 * seed] = seed
            return dense

        expected = sum(rows(i) for i in range(size)).to_sparse(1)
        dist.all_reduce(tensor := rows(rank).to_sparse(1))
        assert_same(tensor, expected)
        work = dist.all_reduce(rows(rank).to_sparse(1), async_op=True)
        assert_same(work.get_future().wait(), [expected])

    run(body, 3)


def test_ddp_matches_one_process_with_dense_and_sparse_gradients(run, device_of):
    def train(model, ranks, device):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(training.STEPS):
            optimizer.zero_grad()
            words = (training.batch(step, ranks).abs() * 5).long().to(device)
            model(words).square().mean().backward()
            optimizer.step()
        return model

    def body(rank, size):
        def make():
            torch.manual_seed(0)
            embedding = nn.Embedding(50, 8, sparse=True, dtype=torch.float64)
            return nn.Sequential(embedding, training.make_model()).to(device)

        device = device_of(rank)
        model = train(DistributedDataParallel(make()), [rank], device)
        training.assert_same_weights(model, train(make(), range(size), device))

    run(body, 2)


@needs_gpu
def test_tensors_of_two_devices_in_one_call_are_named(run_on_one_daemon):
    def body(rank, size):
        with fails("rank 1 passed tensors on both cuda:0 and cpu"):
            output = torch.empty(size, device="cpu" if rank == 1 else "cuda:0")
            dist.all_gather_single(output, torch.ones(1, device="cuda:0"))

    run_on_one_daemon(body, 2)


def growth_of(daemon, run):
    """Runs a job, and returns how much the daemon's counts of GPU work have grown."""
    series = {
        "kernel runs": ["huddle_cuda_kernel_runs_total"],
        "by kernel": ["huddle_cuda_reductions_total", 'by="kernel"'],
        "by host": ["huddle_cuda_reductions_total", 'by="host"'],
        "memory": ["huddle_cuda_handles_opened_total", 'kind="memory"'],
        "events": ["huddle_cuda_handles_opened_total", 'kind="event"'],
    }
    before = {name: daemon.metric(*it, if_missing=0) for name, it in series.items()}
    run()
    return {name: daemon.metric(*it, if_missing=0) - before[name] for name, it in series.items()}


@needs_gpu
def test_the_kernel_reduces_tensors_whose_handles_and_events_were_opened(run_on_one_daemon):
    def body(rank, size):
        tensor = torch.empty(1 << 20, device="cuda:0")
        for turn in range(3):
            delay(tensor.device)
            dist.all_reduce(tensor.fill_(rank + turn))
            assert (tensor == 2 * turn + 1).all()

    grown = growth_of(run_on_one_daemon.daemons[0], lambda: run_on_one_daemon(body, 2))
    assert grown == {"kernel runs": 3, "by kernel": 3, "by host": 0, "memory": 2, "events": 2}


@needs_gpu
def test_expandable_segments_are_counted_as_reduced_on_the_host(run_on_one_daemon):
    def body(rank, size):
        torch.cuda.memory._set_allocator_settings("expandable_segments:True")
        dist.all_reduce(tensor := ramp(rank, "cuda", 20_000_000))
        assert_same(tensor, sum(ramp(i, "cuda", 20_000_000) for i in range(size)))

    grown = growth_of(run_on_one_daemon.daemons[0], lambda: run_on_one_daemon(body, 2))
    assert (grown["kernel runs"], grown["by kernel"], grown["by host"]) == (0, 0, 1)


@needs_gpu
@pytest.mark.parametrize("step", [1, 2], ids=["direct", "copied"])
def test_a_call_and_its_future_end_during_the_capture_of_a_graph(run, step):
    capturing = Milestone()
    ended = Milestone()

    def body(rank, size):
        tensor = torch.full((1 << 20,), rank + 1.0, device="cuda:0")[::step]
        if rank == 1:
            capturing.wait()
            dist.all_reduce(tensor)
            return
        counter = torch.zeros(1, device="cuda:0")
        future = dist.all_reduce(tensor, async_op=True).get_future()
        future.add_done_callback(lambda _: ended.reach())
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            capturing.reach()
            ended.wait()
            counter += 1
        graph.replay()
        assert counter.item() == 1
        assert (future.wait()[0] == 3).all()

    run(body, 2)


@needs_gpu
def test_a_call_inside_a_capture_is_refused_and_leaves_the_capture_whole(run_on_one_daemon):
    def body(rank, size):
        tensor = torch.ones(5, device="cuda:0")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            tensor *= 2
            with fails("passed a tensor whose stream is being captured into a CUDA graph"):
                dist.all_reduce(tensor)
        graph.replay()
        dist.all_reduce(tensor)
        assert (tensor == 4).all()

    run_on_one_daemon(body, 2)


@needs_gpu
def test_the_helper_holds_tensors_until_the_cache_is_emptied(run_on_one_daemon):
    (daemon,) = run_on_one_daemon.daemons

    def body(rank, size):
        dist.all_reduce(ramp(rank, "cuda"))
        dist.barrier()
        assert daemon.metric("huddle_cuda_allocations") > 0
        dist.barrier()
        torch.cuda.empty_cache()
        dist.barrier()
        assert daemon.metric("huddle_cuda_allocations") == 0

    run_on_one_daemon(body, 2)
