"""The cases that time the C library between two nodes, beside Gloo and Open MPI."""

from dataclasses import replace

from bench.suite.c_cases import CALLS, open_mpi, trials_of
from bench.suite.case import KIB, MIB, Case, Comparison, Entrant, Link, Trial, sweep

GLOO = tuple(
    Entrant("Gloo", "gloo", setting, is_bound=False) for setting in ("default", "ring_chunked")
)
HUDDLE = tuple(Entrant(f"Huddle {it}", "huddle", it) for it in ("private", "shared"))


def on_link(name: str, title: str, link: Link, ranks: int = 2) -> Case:
    return Case(
        name,
        title,
        ranks=ranks,
        nodes=2,
        trials=(Trial("allreduce", 64 * MIB, 1),),
        entrants=(*(replace(it, is_bound=False) for it in HUDDLE), *GLOO),
        comparisons=tuple(Comparison(it.name, ("Gloo",)) for it in HUDDLE),
        link=link,
        # On the longest link, BBR's pause to measure the round trip slows one call in four.
        rounds=15 if link.round_trip_ms > 10 else 7,
    )


CASES = (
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
        "tcp",
        "2 nodes on loopback, 1 rank each, every call",
        ranks=2,
        nodes=2,
        trials=tuple(
            replace(trial, apart=min(trial.apart, 100), batch=0, times_each=False)
            for call in CALLS
            for trial in trials_of(call)
            if call == "barrier" or trial.size not in (8, 4 * KIB)
        ),
        entrants=(*HUDDLE, *open_mpi("tcp", "segmented_ring", btl_tcp_if_include="lo")),
        comparisons=tuple(Comparison(it.name, ("Open MPI",)) for it in HUDDLE),
        rounds=11,
    ),
    on_link("link", "2 nodes on 1 Gbit/s, 4 ranks each", Link(), ranks=8),
    on_link("links", "2 nodes on two links of 1 Gbit/s", Link(count=2)),
    *(
        on_link(f"far{ms}", f"1 Gbit/s with a round trip of {ms} ms", Link(round_trip_ms=ms))
        for ms in (1, 10, 50)
    ),
    on_link("capped", "1 Gbit/s with 250 Mbit/s for each flow", Link(flow_rate=250 * 10**6)),
)
