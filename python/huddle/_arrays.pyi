# The types and the documentation of the extension module that python/arrays/module.cc defines.
from collections.abc import Generator, Iterable
from typing import (
    Any,
    Generic,
    Literal,
    Protocol,
    Self,
    SupportsIndex,
    TypeAlias,
    TypeVar,
    overload,
)

from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import Buffer

T_co = TypeVar("T_co", covariant=True)

class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...

Array: TypeAlias = NDArray[Any]
Output: TypeAlias = Array | Buffer | SupportsDLPack
Input: TypeAlias = ArrayLike | Output
Lengths: TypeAlias = Iterable[SupportsIndex]
Op: TypeAlias = Literal["sum", "avg", "product", "min", "max", "band", "bor", "bxor"]

class Error(RuntimeError):
    """A call or a join has failed."""

    culprit: int | None
    """The rank at fault, as the group numbers it."""
    status: str
    """The kind of failure, such as "timeout"."""

def join(
    rank: int | None = None,
    size: int | None = None,
    *,
    name: str | None = None,
    store: str | None = None,
    timeout: float | None = None,
    job: str | None = None,
    allow_minority: bool = False,
) -> Group:
    """Joins a group, and returns once every rank has. The defaults come from the launcher."""

def array(shape: SupportsIndex | Lengths, dtype: DTypeLike = "float64") -> Array:
    """Like `numpy.empty`, but in memory that the daemon reads and writes in place."""

class Waker:
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...

class Pending(Generic[T_co]):
    """A call that was made with `wait=False`. Its arrays are Huddle's until it has ended."""

    def done(self) -> bool:
        """Whether the call has ended, well or badly."""
    def wait(self, timeout: float | None = None) -> T_co:
        """Gives the result. After a TimeoutError, the call is still pending."""
    def __await__(self) -> Generator[Any, None, T_co]: ...
    def _then_post(self, waker: Waker, token: int, /) -> None: ...

class Group:
    """One rank's handle to a group.

    A collective gives a new array, or fills `out` and gives that. `timeout` is in seconds, and
    fails the whole group if it runs out.
    """

    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def split(self, color: int | None, key: int = 0, name: str | None = None) -> Group | None:
        """Ranks of one color form a group, ordered by key. A rank with no color gets None."""
    def shrink(self) -> Group:
        """Makes a group of the ranks that have survived a failure."""
    def grow(
        self, size: int | None = None, *, store: str | None = None, timeout: float | None = None
    ) -> Group:
        """Makes a group of these ranks and of newcomers, who call `join`."""
    def check(self) -> None:
        """Raises if the group has failed. It never blocks."""
    def abort(self) -> None:
        """Fails the group on every rank."""
    def leave(self) -> None:
        """Waits for this rank's pending calls, and leaves. The end of a `with` block does this."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *raised: object) -> None: ...
    @overload
    def allreduce(
        self,
        x: Input,
        op: Op = "sum",
        out: Output | None = None,
        *,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> Array:
        """Gives every rank the element-wise reduction of all ranks' `x`."""
    @overload
    def allreduce(
        self,
        x: Input,
        op: Op = "sum",
        out: Output | None = None,
        *,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[Array]: ...
    @overload
    def reduce(
        self,
        x: Input,
        root: SupportsIndex = 0,
        op: Op = "sum",
        out: Output | None = None,
        *,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> Array | None:
        """Like `allreduce`, but ranks other than the root get None."""
    @overload
    def reduce(
        self,
        x: Input,
        root: SupportsIndex = 0,
        op: Op = "sum",
        out: Output | None = None,
        *,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[Array | None]: ...
    @overload
    def broadcast(
        self,
        x: Input | None,
        root: SupportsIndex = 0,
        out: Output | None = None,
        *,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> Array:
        """Gives every rank the root's `x`. Elsewhere, `x` or `out` gives the shape and dtype."""
    @overload
    def broadcast(
        self,
        x: Input | None,
        root: SupportsIndex = 0,
        out: Output | None = None,
        *,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[Array]: ...
    @overload
    def allgather(
        self,
        x: Input,
        out: Output | None = None,
        *,
        counts: Lengths | None = None,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> Array:
        """Stacks all ranks' `x`, or concatenates them if `counts` gives each one's rows."""
    @overload
    def allgather(
        self,
        x: Input,
        out: Output | None = None,
        *,
        counts: Lengths | None = None,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[Array]: ...
    @overload
    def gather(
        self,
        x: Input,
        root: SupportsIndex = 0,
        out: Output | None = None,
        *,
        counts: Lengths | None = None,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> Array | None:
        """Like `allgather`, but ranks other than the root get None."""
    @overload
    def gather(
        self,
        x: Input,
        root: SupportsIndex = 0,
        out: Output | None = None,
        *,
        counts: Lengths | None = None,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[Array | None]: ...
    @overload
    def scatter(
        self,
        x: Input | None,
        root: SupportsIndex = 0,
        out: Output | None = None,
        *,
        counts: Lengths | None = None,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> Array:
        """Gives rank i the root's `x[i]`, or its next `counts[i]` rows."""
    @overload
    def scatter(
        self,
        x: Input | None,
        root: SupportsIndex = 0,
        out: Output | None = None,
        *,
        counts: Lengths | None = None,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[Array]: ...
    @overload
    def reduce_scatter(
        self,
        x: Input,
        op: Op = "sum",
        out: Output | None = None,
        *,
        counts: Lengths | None = None,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> Array:
        """Gives rank i the reduction of all ranks' `x[i]`, or of their next `counts[i]` rows."""
    @overload
    def reduce_scatter(
        self,
        x: Input,
        op: Op = "sum",
        out: Output | None = None,
        *,
        counts: Lengths | None = None,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[Array]: ...
    @overload
    def alltoall(
        self,
        x: Input,
        out: Output | None = None,
        *,
        counts: Lengths | None = None,
        out_counts: Lengths | None = None,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> Array:
        """Rank i's `x[j]` becomes row i of rank j's result. Uneven blocks need both counts."""
    @overload
    def alltoall(
        self,
        x: Input,
        out: Output | None = None,
        *,
        counts: Lengths | None = None,
        out_counts: Lengths | None = None,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[Array]: ...
    @overload
    def sparse_allreduce(
        self,
        indices: Input,
        values: Input,
        shape: Lengths,
        op: Literal["sum", "avg"] = "sum",
        *,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> tuple[Array, Array]:
        """Sums sparse arrays in coordinate form, and gives the sum's indices and values."""
    @overload
    def sparse_allreduce(
        self,
        indices: Input,
        values: Input,
        shape: Lengths,
        op: Literal["sum", "avg"] = "sum",
        *,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[tuple[Array, Array]]: ...
    @overload
    def barrier(self, *, wait: Literal[True] = True, timeout: float | None = None) -> None:
        """Ends once every rank has called it."""
    @overload
    def barrier(self, *, wait: Literal[False], timeout: float | None = None) -> Pending[None]: ...
    @overload
    def send(
        self,
        x: Input,
        destination: SupportsIndex,
        tag: int = 0,
        *,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> None:
        """Sends `x`. It ends once the destination has received it."""
    @overload
    def send(
        self,
        x: Input,
        destination: SupportsIndex,
        tag: int = 0,
        *,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[None]: ...
    @overload
    def recv(
        self,
        out: Output,
        source: SupportsIndex | None = None,
        tag: int = 0,
        *,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> int:
        """Receives into `out`, from any rank if `source` is None, and gives the sender."""
    @overload
    def recv(
        self,
        out: Output,
        source: SupportsIndex | None = None,
        tag: int = 0,
        *,
        wait: Literal[False],
        timeout: float | None = None,
    ) -> Pending[int]: ...
