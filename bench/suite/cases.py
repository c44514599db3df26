"""The benchmark cases: which calls are timed, on which libraries, and how they are compared."""

import platform
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KIB = 1 << 10
MIB = 1 << 20
SIZES = (8, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB)


@dataclass(frozen=True)
class Entrant:
    """One library with one setting. If several entrants have the same name, the results show the
    fastest of them at each size."""

    name: str
    program: str
    setting: str = "default"
    variables: dict[str, str] = field(default_factory=dict)
    # Whether each rank is bound to one CPU.
    is_bound: bool = True
    # The largest size, in bytes, that this entrant runs. It skips larger trials.
    largest: int = SIZES[-1]
    # The calls that this entrant runs, or None for all of the case's.
    calls: tuple[str, ...] | None = None
    # The folder that its timer and its daemon were built in.
    build: Path = ROOT / "build/release"
    # Another build, whose library and daemon run under this build's timer.
    baseline: Path | None = None

    @property
    def has_daemon(self) -> bool:
        return self.program in ("huddle", "numpy") or self.setting == "huddle"

    def runs(self, trial: "Trial") -> bool:
        return trial.size <= self.largest and (self.calls is None or trial.call in self.calls)

    def describe(self) -> str:
        words = [self.setting, *(f"{name}={value}" for name, value in self.variables.items())]
        return ", ".join([*words, "bound" if self.is_bound else "unbound"])


@dataclass(frozen=True)
class Trial:
    """One call at one size, timed repeatedly."""

    call: str
    # The bytes in one block.
    size: int
    # How many calls a round times with barriers between them.
    apart: int
    # How many calls a round times back to back, as one batch. A slow entrant makes fewer.
    batch: int = 0
    # Whether a second batch has each of its calls timed.
    times_each: bool = False
    # Whether a rival's rank may return before the other rank has called.
    rival_may_return_early: bool = False


@dataclass(frozen=True)
class Comparison:
    """A row of speed-ups in the results: that of `entrant` over the fastest of `rivals`."""

    entrant: str
    rivals: tuple[str, ...]
    # The largest size, in bytes, for which the speed-up is shown.
    largest: int = SIZES[-1]
    # What the results call the rivals, if not by their names.
    rivals_name: str = ""

    def title(self) -> str:
        return f"{self.entrant} over {self.rivals_name or ', '.join(self.rivals)}"


@dataclass(frozen=True)
class Case:
    """One placement of ranks on nodes, which becomes one table of the results."""

    name: str
    title: str
    ranks: int
    nodes: int
    trials: tuple[Trial, ...]
    entrants: tuple[Entrant, ...]
    comparisons: tuple[Comparison, ...]
    # The rate of the link between the nodes, in bits a second, or 0 for no limit. With a limit, the
    # nodes are network namespaces, which need root.
    link_rate: int = 0
    # How many turns each entrant takes at each trial.
    rounds: int = 21

    @property
    def needs_gpu(self) -> bool:
        return any(it.call == "cuda" for it in self.trials)

    @property
    def uses_sockets(self) -> bool:
        return self.nodes > 1 or any(it.setting == "gloo" for it in self.entrants)

    def with_build(self, build: Path) -> "Case":
        return replace(self, entrants=tuple(replace(it, build=build) for it in self.entrants))

    def with_baseline(self, build: Path) -> "Case":
        """Compares each entrant that uses the C library with the same one from another build."""
        own = [it for it in self.entrants if it.program == "huddle"]
        others = [replace(it, name=f"{it.name} (baseline)", baseline=build) for it in own]
        pairs = [Comparison(it.name, (f"{it.name} (baseline)",)) for it in own]
        return replace(
            self, entrants=(*self.entrants, *others), comparisons=(*self.comparisons, *pairs)
        )


def sweep(most_calls: int, sizes: tuple[int, ...] = SIZES, call: str = "allreduce") -> list[Trial]:
    return [Trial(call, size, max(1, min(most_calls, 64 * MIB // size))) for size in sizes]


def c_trials(call: str) -> list[Trial]:
    sizes = (8,) if call == "barrier" else (8, 64, 4 * KIB, 64 * KIB, MIB, 4 * MIB, 16 * MIB)
    return [
        Trial(
            call,
            size,
            apart=max(2, min(400, 8 * MIB // size)),
            batch=max(2, min(20480, 32 * MIB // size)),
            times_each=call == "allreduce" and size == 8,
            rival_may_return_early=call in ONE_WAY_CALLS,
        )
        for size in sizes
    ]


def with_and_without_lane(name: str, program: str, setting: str, **more: bool) -> list[Entrant]:
    return [
        Entrant(name, program, setting, **more),
        Entrant(f"{name}, lane off", program, setting, LANE_OFF, **more),
    ]


def open_mpi(transport: str, *algorithms: str, **parameters: str) -> list[Entrant]:
    """One entrant that lets Open MPI choose its algorithm, and one for each allreduce algorithm."""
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
            calls=("allreduce",) if more else None,
        )
        for more in [{}, *forced]
    ]


C_CALLS = (
    *("allreduce", "reduce", "broadcast", "allgather", "gather", "scatter", "reduce_scatter"),
    *("alltoall", "barrier", "allgatherv", "gatherv", "scatterv", "reduce_scatterv", "alltoallv"),
    *("round_trip", "stream"),
)
# In these, a rank that only sends data need not wait for the receiver.
ONE_WAY_CALLS = (
    *("reduce", "broadcast", "gather", "scatter", "gatherv", "scatterv"),
    *("round_trip", "stream"),
)
MPIS = ("Open MPI", "MPICH", "Intel MPI")
# Open MPI reads a large message with process_vm_readv by default. On some machines it is over twice
# as fast to copy it through shared memory, which these parameters choose.
TWO_COPIES = {"smsc": "^cma", "btl_sm_eager_limit": "32768", "btl_sm_fbox_size": "65536"}
OPEN_MPI_ON_UCX = Entrant(
    "Open MPI",
    "openmpi",
    variables={
        "UCX_TLS": "self,posix",
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_btl": "self",
        # Otherwise Open MPI uses UCX only with an RDMA device.
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
    },
)
# Intel MPI's own choice of copying routines is not always its fastest on another maker's CPU.
INTEL_MPI = tuple(
    Entrant("Intel MPI", "intelmpi", variables={"I_MPI_FABRICS": "shm", "I_MPI_SHM": routines})
    for routines in ("auto", "bdw_avx2")
)
LANE_OFF = {"HUDDLE_LANE": "off"}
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
        trials=tuple(trial for call in C_CALLS for trial in c_trials(call)),
        entrants=(
            Entrant("Huddle private", "huddle", "private"),
            Entrant("Huddle shared", "huddle", "shared"),
            *(
                Entrant(f"Huddle {it}, lane off", "huddle", it, LANE_OFF, calls=("allreduce",))
                for it in ("private", "shared")
            ),
            *open_mpi("sm", "segmented_ring"),
            *open_mpi("sm", "segmented_ring", **TWO_COPIES),
            OPEN_MPI_ON_UCX,
            Entrant("MPICH", "mpich", variables={"UCX_TLS": "self,sm"}),
            *(INTEL_MPI if platform.machine() == "x86_64" else ()),
            Entrant("memory floor", "memory_floor", calls=("allreduce",)),
        ),
        comparisons=(
            Comparison("Huddle private", MPIS, rivals_name="the fastest MPI"),
            Comparison("Huddle shared", MPIS, rivals_name="the fastest MPI"),
        ),
        rounds=11,
    ),
    Case(
        "numpy",
        "NumPy, 1 node, 2 ranks",
        ranks=2,
        nodes=1,
        trials=tuple(sweep(400, SIZES[:-1])),
        entrants=(
            Entrant("Huddle, out=", "numpy", "out"),
            Entrant("Huddle, new array", "numpy", "new array"),
            *(
                replace(it, name="mpi4py on Open MPI", setting="mpi4py")
                for it in (*open_mpi("sm"), *open_mpi("sm", **TWO_COPIES))
            ),
            Entrant("mpi4py on MPICH", "mpich", "mpi4py", {"UCX_TLS": "self,sm"}),
        ),
        comparisons=tuple(
            Comparison(name, ("mpi4py on Open MPI", "mpi4py on MPICH"))
            for name in ("Huddle, out=", "Huddle, new array")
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
            *open_mpi("sm", mpi_yield_when_idle="1", **TWO_COPIES),
            Entrant("memory floor", "memory_floor", "yielding"),
        ),
        comparisons=(Comparison("Huddle", ("Open MPI",)),),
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
            # When Gloo polls, both ranks block in their writes, so it hangs on a message that is
            # larger than the socket's buffer.
            Entrant("Gloo polling", "gloo", "polling ring", largest=MIB),
            Entrant("Gloo polling", "gloo", "polling ring_chunked", largest=MIB),
            *open_mpi("tcp", "segmented_ring", btl_tcp_if_include="lo"),
            Entrant("socket floor", "socket_floor"),
        ),
        comparisons=(
            # Polling speeds up Gloo's small calls a great deal, but PyTorch cannot use that mode.
            Comparison("Huddle", ("Gloo",), largest=64 * KIB),
            Comparison("Huddle", ("Gloo", "Gloo polling", "Open MPI")),
        ),
    ),
    Case(
        "link",
        "2 nodes on 1 Gbit/s, 4 ranks each",
        ranks=8,
        nodes=2,
        trials=(Trial("allreduce", 64 * MIB, 1),),
        entrants=(Entrant("Huddle", "huddle", "shared", is_bound=False), *GLOO),
        comparisons=(Comparison("Huddle", ("Gloo",)),),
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
            comparisons=(Comparison("huddle", ("gloo",)),),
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
        comparisons=(Comparison("huddle", ("gloo",)),),
    ),
    Case(
        "models",
        "PyTorch, models, 1 node, 2 ranks",
        ranks=2,
        nodes=1,
        trials=(Trial("ddp_step", 0, 1), Trial("token", 0, 12)),
        entrants=TORCH,
        comparisons=(Comparison("huddle", ("gloo",)),),
    ),
    *(
        Case(
            f"gpu{ranks}",
            f"PyTorch, CPU and CUDA tensors, 1 node, {ranks} ranks",
            ranks=ranks,
            nodes=1,
            trials=tuple(
                trial
                for kind in ("allreduce", "cuda")
                for trial in sweep(8, (4 * KIB, MIB, 32 * MIB), kind)
            ),
            entrants=tuple(it for it in TORCH if not it.variables),
            comparisons=(Comparison("huddle", ("gloo",)),),
        )
        for ranks in (2, 4, 8, 16)
    ),
)
