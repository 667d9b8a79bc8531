"""The collectives over MPI."""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5
from numpy.typing import ArrayLike

from mpisurv.arrays import Array, Ints
from mpisurv.errors import OUT_OF_MEMORY, Halt, Stranded, naming_shortages
from mpisurv.parallel.comm import Comm, Operation, T

OPERATIONS = {"sum": MPI.SUM, "max": MPI.MAX, "product": MPI.PROD}
PATIENCE = 0.05  # seconds that a waiting rank spins before it lets others have its core
POLLS = 4  # between pauses, since each takes a roll call one step on, and the shortest pause is 50 microseconds
MAX_COUNT = 2**30  # elements in one call, since many libraries count in 32 bits


@contextmanager
def _allocating() -> Iterator[None]:
    """Marks a collective that takes memory after its roll call. If it gets none, the others answer no further one."""
    try:
        yield
    except MemoryError as error:
        raise Stranded(OUT_OF_MEMORY) from error


class MpiComm(Comm):
    """No rank waits for one that has stopped, because every collective starts with a roll call.

    A rank that must halt, as on bad input, answers the next roll call with its reason, wherever
    the others are. All then raise that same exception.
    """

    def __init__(self, comm: Any) -> None:
        self._comm = pkl5.Intracomm(comm)  # whose Python objects may be of any size
        self._shared_halt: Halt | None = None
        self._reversed: Any = None
        self.rank = comm.rank
        self.size = comm.size

    def reduce(self, local: ArrayLike, operation: Operation) -> Array:
        total = np.array(local, float, order="C")
        comm = self._roll_call()
        for piece in _pieces(total):
            comm.Allreduce(MPI.IN_PLACE, piece, OPERATIONS[operation])
        return total

    @_allocating()
    def before(self, local: ArrayLike, operation: Operation) -> Array:
        return self._exscan(self._roll_call(), local, operation)

    @_allocating()
    def after(self, local: ArrayLike, operation: Operation) -> Array:
        comm = self._roll_call()
        self._reversed = self._reversed or comm.Split(0, self.size - self.rank)
        return self._exscan(self._reversed, local, operation)

    @_allocating()
    def broadcast(self, value: T, root: int = 0) -> T:
        return self._roll_call().bcast(value, root)

    def collect(self, local: T) -> list[T]:
        return self.broadcast(self.to_root(local))

    @_allocating()
    def to_root(self, local: T) -> list[T]:
        return self._roll_call().gather(local) or []

    @_allocating()
    def deal(self, hands: list[T]) -> list[T]:
        return self._roll_call().alltoall(hands)

    def concatenate(self, local: Array) -> Array:
        local = np.ascontiguousarray(local)
        counts = np.empty(self.size, np.int64)
        self._roll_call().Allgather(np.array([len(local)], np.int64), counts)
        whole = np.empty((counts.sum(), *local.shape[1:]), local.dtype)
        self._roll_call()  # a rank may have no room for the whole
        if whole.size <= MAX_COUNT:
            self._comm.Allgatherv(local, (whole, counts * math.prod(local.shape[1:])))
            return whole
        shares = _split(whole, counts)
        shares[self.rank][:] = local
        for rank, share in enumerate(shares):
            for piece in _pieces(share):
                self._comm.Bcast(piece, rank)
        return whole

    def exchange(self, local: Array, counts: Ints) -> tuple[Array, Ints]:
        local = np.ascontiguousarray(local)
        arriving = np.empty_like(counts)
        self._roll_call().Alltoall(counts, arriving)
        received = np.empty((arriving.sum(), *local.shape[1:]), local.dtype)
        width = math.prod(local.shape[1:])
        if self.max(max(local.size, received.size)) <= MAX_COUNT:
            self._comm.Alltoallv((local, counts * width), (received, arriving * width))
            return received, arriving
        requests = [
            start(piece, rank)
            for start, array, sizes in ((self._comm.Irecv, received, arriving), (self._comm.Isend, local, counts))
            for rank, share in enumerate(_split(array, sizes))
            for piece in _pieces(share)
        ]
        MPI.Request.Waitall(requests)
        return received, arriving

    @contextmanager
    def team(self, colour: int) -> Iterator[Comm]:
        with lent(self._roll_call().Split(colour, self.rank)) as team:
            yield team

    @contextmanager
    def node(self) -> Iterator[Comm]:
        with lent(self._roll_call().Split_type(MPI.COMM_TYPE_SHARED, self.rank)) as node:
            yield node

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            with naming_shortages():
                yield
            self._roll_call()
        except Halt as halt:
            if halt is not self._shared_halt:
                self._roll_call(halt)
            raise

    def abort(self, status: int) -> NoReturn:
        self._comm.Abort(status)
        sys.exit(status)

    def free(self) -> None:
        """A run may make thousands of communicators, and MPICH allows only about 2,000 at once."""
        for comm in filter(None, (self._reversed, self._comm)):
            comm.Free()

    def _exscan(self, comm: Any, local: ArrayLike, operation: Operation) -> Array:
        lower = np.array(local, float, order="C")
        for piece in _pieces(lower):
            comm.Exscan(piece.copy(), piece, OPERATIONS[operation])
        return lower if comm.rank else super().before(local, operation)

    def _roll_call(self, halt: Halt | None = None) -> Any:
        """Raise the halt of the lowest rank that has one, which is the one with the earliest rows."""
        halted = np.array(self.rank if halt else self.size)
        request = self._comm.Iallreduce(MPI.IN_PLACE, halted, MPI.MIN)
        restless_until = time.perf_counter() + PATIENCE
        while not any(request.Test() for _ in range(POLLS)):
            time.sleep(0 if time.perf_counter() < restless_until else 0.001)
        if halted < self.size:
            kind, message = self._comm.bcast((type(halt), str(halt)), int(halted))
            self._shared_halt = shared = kind(message)
            shared.is_shared = True
            raise shared from halt
        return self._comm


def started_world() -> MpiComm:
    if not MPI.Is_initialized():
        # MPICH gives up its core while it waits only at the highest level, which otherwise just costs locks.
        MPI.Init_thread(MPI.THREAD_MULTIPLE if "MPIR_CVAR_ENABLE_HEAVY_YIELD" in os.environ else MPI.THREAD_FUNNELED)
    return MpiComm(MPI.COMM_WORLD)


def _pieces(array: Array) -> list[Array]:
    """Views of a contiguous array, none too long for one call."""
    flat = array.reshape(-1)
    return [flat[start : start + MAX_COUNT] for start in range(0, len(flat), MAX_COUNT)]


def _split(array: Array, counts: Ints) -> list[Array]:
    return np.split(array, np.cumsum(counts)[:-1])


@contextmanager
def lent(comm: Any) -> Iterator[Comm]:
    """A new communicator, freed at the end; but not after an interrupt, when the other ranks may be anywhere."""
    team = MpiComm(comm)
    try:
        with team.together():
            yield team
    except Halt:
        team.free()
        raise
    team.free()
