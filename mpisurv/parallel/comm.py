"""The collective operations, as they are on one process. `MpiComm` gives them on many."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NoReturn, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mpisurv.arrays import Array, Floats, Ints

T = TypeVar("T")
Operation = Literal["sum", "max", "product"]


class Comm:
    """A communicator of size one, which needs no MPI. Every method but `abort` is collective."""

    rank = 0
    size = 1

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def sum(self, local: ArrayLike) -> Array:
        return self.reduce(local, "sum")

    def max(self, local: ArrayLike) -> Array:
        return self.reduce(local, "max")

    def count(self, local: int | np.integer[Any] | Floats) -> int:
        return int(self.sum(local))

    def extent(self, local: Floats) -> tuple[float, float]:
        """The least and the greatest of all ranks' values."""
        least, greatest = self.max([-local.min(initial=np.inf), local.max(initial=-np.inf)])
        return -float(least), float(greatest)

    def any(self, local: bool | np.bool_) -> bool:
        return bool(self.max(int(local)))

    def reduce(self, local: ArrayLike, operation: Operation) -> Array:
        """Allreduce, always in float64, so that an idle rank's integer zero cannot meet another's float.

        The last bit may differ between ranks, so `broadcast` any decision taken from it.
        """
        return np.array(local, float)

    def before(self, local: ArrayLike, operation: Operation) -> Array:
        """Exscan: the reduction over the lower ranks."""
        return np.full_like(local, {"sum": 0, "product": 1, "max": -np.inf}[operation], float)

    def after(self, local: ArrayLike, operation: Operation) -> Array:
        """The same over the higher ranks."""
        return self.before(local, operation)

    def broadcast(self, value: T, root: int = 0) -> T:
        return value

    def from_root(self, work: Callable[[], T]) -> T:
        """What `work` gives on rank 0, which alone does it."""
        [result] = self.broadcast([work()] if self.is_root else [])
        return result

    def collect(self, local: T) -> list[T]:
        """Allgather of small Python objects."""
        return [local]

    def to_root(self, local: T) -> list[T]:
        """Gather of Python objects. Other ranks get an empty list."""
        return [local]

    def deal(self, hands: list[T]) -> list[T]:
        """Alltoall of Python objects: send hands[r] to rank r. Returns what each rank sent to this one."""
        return hands

    def concatenate(self, local: Array) -> Array:
        """Allgatherv along the first axis."""
        return local

    def exchange(self, local: Array, counts: Ints) -> tuple[Array, Ints]:
        """Alltoallv: send the next counts[r] rows to rank r. Returns the rows received, and their counts."""
        return local, counts

    @contextmanager
    def team(self, colour: int) -> Iterator["Comm"]:
        """The ranks that pass the same colour. Inside, use only the team's collectives."""
        yield self

    @contextmanager
    def node(self) -> Iterator["Comm"]:
        """The team of ranks on this host."""
        yield self

    @contextmanager
    def together(self) -> Iterator[None]:
        """A `Halt`, such as an `InputError`, raised inside, on any rank, is raised on all of them."""
        yield

    def abort(self, status: int) -> NoReturn:
        """End every rank now."""
        sys.exit(status)


SERIAL = Comm()
