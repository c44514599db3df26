"""The cases that time the C library, and its NumPy binding, on one node."""

import platform
from dataclasses import replace

from bench.suite.case import KIB, LANE_OFF, MIB, SIZES, Case, Comparison, Entrant, Trial, sweep


def trials_of(call: str) -> list[Trial]:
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


CALLS = (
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

CASES = (
    Case(
        "two",
        "1 node, 2 ranks",
        ranks=2,
        nodes=1,
        trials=tuple(trial for call in CALLS for trial in trials_of(call)),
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
            Comparison(name, ("mpi4py on Open MPI", "mpi4py on MPICH"), rivals_name="mpi4py")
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
            Entrant("Huddle", "huddle", "private"),
            Entrant("Huddle, lane off", "huddle", "private", LANE_OFF),
            *open_mpi("sm", "segmented_ring", mpi_yield_when_idle="1"),
            *open_mpi("sm", mpi_yield_when_idle="1", **TWO_COPIES),
            Entrant("memory floor", "memory_floor", "yielding"),
        ),
        comparisons=(Comparison("Huddle", ("Open MPI",)),),
    ),
)
