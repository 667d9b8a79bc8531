"""The collectives over MPI. Importing this module starts MPI."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NoReturn

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from mpisurv.arrays import Array, Ints
from mpisurv.errors import InputError
from mpisurv.parallel.comm import Comm, Operation, T

OPERATIONS = {"sum": MPI.SUM, "max": MPI.MAX, "product": MPI.PROD}
PATIENCE = 0.05  # seconds that a waiting rank spins before it lets others have its core


class MpiComm(Comm):
    """No rank waits for one that has failed, because every collective starts with a roll call.

    A rank that meets bad input answers the next roll call with its error, wherever the others
    are. All then raise that same error.
    """

    def __init__(self, comm: Any = MPI.COMM_WORLD) -> None:
        self._comm = comm
        self._shared_error: InputError | None = None
        self._reversed: Any = None
        self.rank, self.size = comm.rank, comm.size

    def reduce(self, local: ArrayLike, operation: Operation) -> Array:
        total = np.array(local, float, order="C")
        self._roll_call().Allreduce(MPI.IN_PLACE, total, OPERATIONS[operation])
        return total

    def before(self, local: ArrayLike, operation: Literal["sum", "product"]) -> Array:
        lower = np.array(local, float, order="C")
        self._roll_call().Exscan(lower.copy(), lower, OPERATIONS[operation])
        return super().before(local, operation) if self.is_root else lower

    def carried(self, local: ArrayLike, closed: bool, backward: bool = False) -> Array:
        def joined(earlier: tuple[Array, bool], later: tuple[Array, bool]) -> tuple[Array, bool]:
            return later if later[1] else (earlier[0] + later[0], earlier[1])

        comm = self._roll_call()
        if backward:
            comm = self._reversed = self._reversed or comm.Split(0, self.size - self.rank)
        found = comm.exscan((np.array(local, float), closed), joined)
        return np.asarray(found[0]) if found else super().carried(local, closed)

    def broadcast(self, value: T, root: int = 0) -> T:
        return self._roll_call().bcast(value, root)

    def collect(self, local: T) -> list[T]:
        return self._roll_call().allgather(local)

    def to_root(self, local: T) -> list[T]:
        return self._roll_call().gather(local) or []

    def concatenate(self, local: Array) -> Array:
        counts = np.array(self.collect(len(local)))
        whole = np.empty((counts.sum(), *local.shape[1:]), local.dtype)
        self._comm.Allgatherv(np.ascontiguousarray(local), (whole, counts * math.prod(local.shape[1:])))
        return whole

    def exchange(self, local: Array, counts: Ints) -> tuple[Array, Ints]:
        arriving = np.empty_like(counts)
        self._roll_call().Alltoall(counts, arriving)
        received = np.empty((arriving.sum(), *local.shape[1:]), local.dtype)
        width = math.prod(local.shape[1:])
        self._comm.Alltoallv((np.ascontiguousarray(local), counts * width), (received, arriving * width))
        return received, arriving

    @contextmanager
    def team(self, colour: int) -> Iterator[Comm]:
        yield from _lend(self._roll_call().Split(colour, self.rank))

    @contextmanager
    def node(self) -> Iterator[Comm]:
        yield from _lend(self._roll_call().Split_type(MPI.COMM_TYPE_SHARED, self.rank))

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
            self._roll_call()
        except InputError as error:
            if error is not self._shared_error:
                self._roll_call(error)
            raise

    def abort(self, status: int) -> NoReturn:
        self._comm.Abort(status)
        sys.exit(status)

    def _roll_call(self, error: InputError | None = None) -> Any:
        """Raise the error of the lowest rank that has one, which is the one with the earliest rows."""
        failed = np.array(self.rank if error else self.size)
        request = self._comm.Iallreduce(MPI.IN_PLACE, failed, MPI.MIN)
        restless_until = time.perf_counter() + PATIENCE
        while not request.Test():
            time.sleep(0 if time.perf_counter() < restless_until else 0.001)
        if failed < self.size:
            self._shared_error = InputError(self._comm.bcast(str(error), int(failed)))
            raise self._shared_error from error
        return self._comm


def _lend(comm: Any) -> Iterator[Comm]:
    team = MpiComm(comm)
    try:
        with team.together():
            yield team
    except InputError:
        comm.Free()
        raise
    comm.Free()
