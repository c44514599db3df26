"""What a benchmark case is: the calls that are timed, the libraries, and their comparisons."""

from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KIB = 1 << 10
MIB = 1 << 20
SIZES = (8, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB)
LANE_OFF = {"HUDDLE_LANE": "off"}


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
        return self.program in ("huddle", "numpy") or self.setting.startswith("huddle")

    def runs(self, trial: "Trial") -> bool:
        return trial.size <= self.largest and (self.calls is None or trial.call in self.calls)

    def describe(self) -> str:
        words = [self.setting, *(f"{name}={value}" for name, value in self.variables.items())]
        return ", ".join([*words, "bound" if self.is_bound else "unbound"])


@dataclass(frozen=True)
class Trial:
    """One call at one size, timed repeatedly."""

    call: str
    # The bytes in one block, or 0 for a step of a model.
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
class Link:
    """What joins two nodes. Rates are in bits a second, in each direction."""

    rate: int = 10**9
    # How many such links there are, each with its own pair of interfaces.
    count: int = 1
    round_trip_ms: int = 0
    # The most that one TCP connection gets, or 0 for no limit.
    flow_rate: int = 0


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
    # With a shaped link between them, the nodes are network namespaces, which need root.
    link: Link | None = None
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
