"""What is measured, who takes part, and what Huddle aims for."""

from dataclasses import dataclass, field

KIB = 1 << 10
MIB = 1 << 20
SIZES = (8, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB)


@dataclass(frozen=True)
class Entrant:
    """One library on one setting. Those of one name compete, and the best counts."""

    name: str
    program: str
    setting: str = "default"
    variables: dict[str, str] = field(default_factory=dict)
    # Each rank keeps to one CPU.
    is_bound: bool = True
    # It sits out the trials that are larger.
    largest: int = SIZES[-1]

    @property
    def has_daemon(self) -> bool:
        return self.program == "huddle" or self.setting == "huddle"

    def describe(self) -> str:
        words = [self.setting, *(f"{name}={value}" for name, value in self.variables.items())]
        return ", ".join([*words, "bound" if self.is_bound else "unbound"])


@dataclass(frozen=True)
class Trial:
    """A call that is made again and again. Only PyTorch's ranks know others than allreduce."""

    size: int
    # In each round. A quarter as many come before them, untimed.
    calls: int
    kind: str = "allreduce"


@dataclass(frozen=True)
class Target:
    """The speed-up of `entrant` over the fastest of `rivals` that is wanted, by size. With 0 it
    is only shown."""

    entrant: str
    rivals: tuple[str, ...]
    factors: dict[int, float]


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    ranks: int
    nodes: int
    trials: tuple[Trial, ...]
    entrants: tuple[Entrant, ...]
    targets: tuple[Target, ...]
    # In bits a second. The nodes are then network namespaces, which takes root.
    link_rate: int = 0

    @property
    def uses_sockets(self) -> bool:
        return self.nodes > 1 or any(it.setting == "gloo" for it in self.entrants)


def sweep(most_calls: int, sizes: tuple[int, ...] = SIZES, kind: str = "allreduce") -> list[Trial]:
    return [Trial(size, max(1, min(most_calls, 64 * MIB // size)), kind) for size in sizes]


def by_size(*factors: float) -> dict[int, float]:
    return {size: factor for size, factor in zip(SIZES, factors, strict=True) if factor}


def with_and_without_lane(name: str, program: str, setting: str, **more: bool) -> list[Entrant]:
    return [
        Entrant(name, program, setting, **more),
        Entrant(f"{name}, lane off", program, setting, {"HUDDLE_LANE": "off"}, **more),
    ]


def open_mpi(transport: str, *algorithms: str, **parameters: str) -> list[Entrant]:
    """On its own choice of algorithm, and on each of some others."""
    common = {"pml": "ob1", "btl": f"self,{transport}", **parameters}
    forced = [
        {"coll_tuned_use_dynamic_rules": "1", "coll_tuned_allreduce_algorithm": algorithm}
        for algorithm in algorithms
    ]
    return [
        Entrant(
            "Open MPI",
            "openmpi",
            variables={f"OMPI_MCA_{key}": value for key, value in (common | more).items()},
        )
        for more in [{}, *forced]
    ]


MPIS = ("Open MPI", "MPICH")
GLOO = tuple(
    Entrant("Gloo", "gloo", setting, is_bound=False) for setting in ("default", "ring_chunked")
)
TORCH = (
    *with_and_without_lane("huddle", "torch", "huddle", is_bound=False),
    Entrant("gloo", "torch", "gloo", is_bound=False),
)
OTHER_CALLS = ("bfloat16", "allgather", "reduce_scatter", "broadcast", "alltoall", "sparse")

CASES = (
    Case(
        "two",
        "1 node, 2 ranks",
        ranks=2,
        nodes=1,
        trials=tuple(sweep(400)),
        entrants=(
            *with_and_without_lane("Huddle shared", "huddle", "shared"),
            *with_and_without_lane("Huddle private", "huddle", "private"),
            *open_mpi("sm", "segmented_ring"),
            Entrant("MPICH", "mpich", variables={"UCX_TLS": "self,sm"}),
            Entrant("memory floor", "memory_floor"),
        ),
        targets=(
            Target("Huddle shared", MPIS, by_size(1, 1, 1, 2, 2, 2)),
            Target("Huddle private", MPIS, by_size(1, 1, 1, 1, 1.5, 1.5)),
        ),
    ),
    Case(
        "four",
        "1 node, 4 ranks, private buffers",
        ranks=4,
        nodes=1,
        trials=tuple(sweep(200)),
        entrants=(
            *with_and_without_lane("Huddle", "huddle", "private"),
            *open_mpi("sm", "segmented_ring", mpi_yield_when_idle="1"),
            Entrant("memory floor", "memory_floor", "yielding"),
        ),
        targets=(Target("Huddle", ("Open MPI",), dict.fromkeys(SIZES, 1.5)),),
    ),
    Case(
        "loopback",
        "2 nodes on loopback, 1 rank each, shared buffers",
        ranks=2,
        nodes=2,
        trials=tuple(sweep(100)),
        entrants=(
            Entrant("Huddle", "huddle", "shared"),
            *GLOO,
            # Both ranks block in their writes, so it hangs once a message overfills the socket.
            Entrant("Gloo polling", "gloo", "polling ring", largest=MIB),
            Entrant("Gloo polling", "gloo", "polling ring_chunked", largest=MIB),
            *open_mpi("tcp", "segmented_ring", btl_tcp_if_include="lo"),
            Entrant("socket floor", "socket_floor"),
        ),
        targets=(
            Target("Huddle", ("Gloo",), by_size(5, 5, 5, 0, 0, 0)),
            Target("Huddle", ("Gloo", "Gloo polling"), by_size(5, 5, 5, 0, 0, 0)),
            Target(
                "Huddle",
                ("Gloo", "Gloo polling", "Open MPI"),
                dict.fromkeys(SIZES, 0.0) | by_size(0, 0, 0, 1.5, 1.5, 1.5),
            ),
        ),
    ),
    Case(
        "link",
        "2 nodes on 1 Gbit/s, 4 ranks each",
        ranks=8,
        nodes=2,
        trials=(Trial(64 * MIB, 1),),
        entrants=(Entrant("Huddle", "huddle", "shared", is_bound=False), *GLOO),
        targets=(Target("Huddle", ("Gloo",), {64 * MIB: 1.5}),),
        link_rate=10**9,
    ),
    *(
        Case(
            f"torch{ranks}",
            f"PyTorch, 1 node, {ranks} ranks",
            ranks=ranks,
            nodes=1,
            trials=tuple(sweep(24)),
            entrants=TORCH,
            targets=(Target("huddle", ("gloo",), by_size(10, 10, 10, 10, 3, 3)),),
        )
        for ranks in (2, 4)
    ),
    Case(
        "calls",
        "PyTorch, other calls, 1 node, 2 ranks",
        ranks=2,
        nodes=1,
        trials=tuple(
            trial for kind in OTHER_CALLS for trial in sweep(12, (64 * KIB, 16 * MIB), kind)
        ),
        entrants=TORCH,
        targets=(Target("huddle", ("gloo",), {64 * KIB: 2, 16 * MIB: 2}),),
    ),
    Case(
        "models",
        "PyTorch, models, 1 node, 2 ranks",
        ranks=2,
        nodes=1,
        trials=(Trial(0, 1, "ddp_step"), Trial(0, 12, "token")),
        entrants=TORCH,
        targets=(Target("huddle", ("gloo",), {0: 0}),),
    ),
)
