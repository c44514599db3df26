"""The cases that time Huddle from PyTorch, beside its other backends and DeepSpeed."""

from dataclasses import replace
from pathlib import Path

from bench.suite.case import KIB, LANE_OFF, MIB, Case, Comparison, Entrant, Trial, sweep

ALLREDUCES = ("allreduce", "allreduce_bfloat16")
CALLS = (
    *ALLREDUCES,
    *("reduce", "broadcast", "allgather", "allgather_list", "gather", "scatter", "reduce_scatter"),
    *("alltoall", "alltoallv", "barrier", "round_trip", "sparse"),
)


def trials_of(call: str) -> list[Trial]:
    sizes = [64, 4 * KIB, 64 * KIB, MIB, 16 * MIB]
    # One row of the sparse tensor is larger than the first size.
    sizes = {"barrier": sizes[:1], "sparse": sizes[1:]}.get(call, sizes)
    return [Trial(call, size, max(2, min(24, 8 * MIB // size))) for size in sizes]


def with_batch(call: str, size: int) -> Trial:
    apart, batch = min(200, 16 * MIB // size), min(4800, 64 * MIB // size)
    return Trial(call, size, max(2, apart), max(2, batch))


def deepspeed_calls() -> tuple[str, ...]:
    """DeepSpeed's operator crashes on a CPU that lacks the instructions for a dtype."""
    flags = Path("/proc/cpuinfo").read_text().split()
    needs = {"allreduce": "avx2", "allreduce_bfloat16": "avx512bw", "token": "avx2"}
    return tuple(call for call, flag in needs.items() if flag in flags)


# These run as torchrun would start them.
HUDDLE = Entrant("huddle", "torch", "huddle", is_bound=False)
GLOO = Entrant("gloo", "torch", "gloo", is_bound=False)
HUDDLE_LANE_OFF = replace(HUDDLE, name="huddle, lane off", variables=LANE_OFF, calls=("allreduce",))
OVER_GLOO = Comparison("huddle", ("gloo",))

# DeepSpeed's operator and the fake backend have no barrier, so the benchmark supplies one.
SPIN = {"BENCH_BARRIER": "spin"}
NO_RECORDER = SPIN | {"TORCH_FR_BUFFER_SIZE": "0"}
OPERATOR = Entrant("huddle operator", "torch", "huddle operator", SPIN)
DEEPSPEED = Entrant("DeepSpeed", "torch", "deepspeed", SPIN, calls=deepspeed_calls())
OVER_DEEPSPEED = Comparison("huddle operator", ("DeepSpeed",))

CASES = (
    Case(
        "torch2",
        "PyTorch, 1 node, 2 ranks",
        ranks=2,
        nodes=1,
        trials=tuple(trial for call in CALLS for trial in trials_of(call)),
        entrants=(HUDDLE, HUDDLE_LANE_OFF, GLOO),
        comparisons=(OVER_GLOO,),
        rounds=11,
    ),
    Case(
        "torch4",
        "PyTorch, 1 node, 4 ranks",
        ranks=4,
        nodes=1,
        trials=tuple(sweep(24)),
        entrants=(HUDDLE, HUDDLE_LANE_OFF, GLOO),
        comparisons=(OVER_GLOO,),
    ),
    Case(
        "operator",
        "PyTorch operators, 1 node, 2 ranks",
        ranks=2,
        nodes=1,
        trials=tuple(
            with_batch(call, size)
            for call in ALLREDUCES
            for size in (64, 4 * KIB, 64 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB)
        ),
        entrants=(OPERATOR, DEEPSPEED),
        comparisons=(OVER_DEEPSPEED,),
    ),
    Case(
        "overhead",
        "PyTorch, flight recorder off, 1 node, 2 ranks",
        ranks=2,
        nodes=1,
        trials=(with_batch("allreduce", 64),),
        entrants=(
            Entrant("huddle", "torch", "huddle", NO_RECORDER),
            Entrant("huddle, recorder on", "torch", "huddle", SPIN),
            Entrant("fake", "torch", "fake", NO_RECORDER),
        ),
        comparisons=(Comparison("huddle", ("fake",)),),
    ),
    Case(
        "models",
        "PyTorch, DistilGPT-2, 1 node, 2 ranks",
        ranks=2,
        nodes=1,
        trials=(Trial("ddp_step", 0, 1), Trial("pipeline_step", 0, 1), Trial("token", 0, 12)),
        entrants=(
            HUDDLE,
            replace(OPERATOR, calls=("token",)),
            GLOO,
            DEEPSPEED,
            Entrant("no communication", "torch", "fake", SPIN),
        ),
        comparisons=(
            OVER_GLOO,
            Comparison("huddle", ("no communication",)),
            OVER_DEEPSPEED,
            Comparison("huddle operator", ("no communication",)),
        ),
        rounds=11,
    ),
    *(
        Case(
            f"gpu{ranks}",
            f"PyTorch, CPU and CUDA tensors, 1 node, {ranks} ranks",
            ranks=ranks,
            nodes=1,
            trials=tuple(
                trial
                for call in ("allreduce", "cuda")
                for trial in sweep(8, (4 * KIB, MIB, 32 * MIB), call)
            ),
            entrants=(HUDDLE, GLOO),
            comparisons=(OVER_GLOO,),
        )
        for ranks in (2, 4, 8, 16)
    ),
)
