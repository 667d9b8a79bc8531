"""Many ranks as the threads of one process, with every MPI call counted.

The ranks run mpisurv's own `MpiComm`, roll calls and all, over a stand-in for mpi4py's communicator. Bytes are those
that a rank hands to MPI for other ranks, and gets from them. What MPI forwards along its own trees is not counted.
"""

import io
import json
import os
import pickle
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from types import FrameType, SimpleNamespace
from typing import Any, TypeVar
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import mpisurv.parallel.library  # noqa: F401  (loads MPI without starting it)
from mpisurv.arrays import Array, Ints
from mpisurv.cli import main
from mpisurv.parallel import launch, mpi
from mpisurv.parallel.comm import SERIAL, Comm

T = TypeVar("T")
UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "product": np.multiply}
SITE_DEPTH = 3  # callers that name a call site


@dataclass
class Count:
    calls: int = 0
    sent: int = 0
    received: int = 0
    largest: int = 0  # the most bytes of one call, either way

    @property
    def moved(self) -> int:
        return max(self.sent, self.received)


Ledger = dict[tuple[str, str], Count]  # one rank's, by MPI call and call site


def on_threads(size: int, work: Callable[[Comm], T]) -> tuple[list[T], list[Ledger]]:
    """What `work` returns on each rank, and each rank's traffic."""
    rooms: list[_Room] = []
    world, ledgers = _Room(size, rooms), [defaultdict[tuple[str, str], Count](Count) for _ in range(size)]
    errors: list[BaseException] = []

    def one(rank: int) -> T:
        try:
            return work(mpi.MpiComm(_Communicator(world, rank, ledgers[rank])))
        except BaseException as error:
            errors.append(error)
            for room in rooms:  # or the others would wait for ever
                room.barrier.abort()
            raise errors[0] from None

    # Python 3.11 locks a cached property for all threads, and one may be collective. Its lock is kept for afterwards.
    no_lock = property(lambda _: nullcontext(), lambda cached, lock: vars(cached).update(lock=lock))
    with (
        mock.patch("mpi4py.util.pkl5.Intracomm", lambda comm: comm),
        mock.patch.object(cached_property, "lock", no_lock, create=True),
        ThreadPoolExecutor(size) as pool,
    ):
        return list(pool.map(one, range(size))), [dict(ledger) for ledger in ledgers]


def command_on_threads(size: int, arguments: list[str]) -> tuple[dict[str, Any], list[Ledger]]:
    """The JSON that a command line prints, and each rank's traffic."""
    own = threading.local()

    def work(comm: Comm) -> None:
        own.comm = comm if size > 1 else SERIAL
        with own.comm.together():
            if status := main.run([*arguments, "--json"]):
                raise SystemExit(f"mpisurv {' '.join(arguments)} ended with status {status}.\n{said.getvalue()}")

    with (
        mock.patch.object(launch, "world", side_effect=lambda: own.comm),
        mock.patch("signal.signal"),  # which only the main thread may call
        mock.patch.dict(os.environ, PYDANTIC_DISABLE_PLUGINS="1"),  # or Typer's threads race to set and unset it
        threadpool_limits(1),
        redirect_stdout(io.StringIO()) as printed,
        redirect_stderr(io.StringIO()) as said,
    ):
        _, ledgers = on_threads(size, work)
    return json.loads(printed.getvalue()), ledgers


class _Room:
    """Where ranks meet. The last to arrive works out the answer for all, while their buffers lie still."""

    def __init__(self, size: int, rooms: list["_Room"]) -> None:
        self.size, self.rooms, self.barrier = size, rooms, threading.Barrier(size, self._combine)
        self._brought: list[Any] = [None] * size
        rooms.append(self)

    def meet(self, rank: int, value: Any, combine: Callable[[list[Any]], T]) -> T:
        self._brought[rank], self._how = value, combine
        self.barrier.wait()
        return self._answer

    def _combine(self) -> None:
        self._answer = self._how(self._brought)


class _Communicator:
    """The calls that `MpiComm` makes of mpi4py, for messages of under 2^30 elements."""

    def __init__(self, room: _Room, rank: int, ledger: Ledger) -> None:
        self._room, self.rank, self.size, self._ledger = room, rank, room.size, ledger

    def Iallreduce(self, _: object, halted: Array, least: object) -> Any:
        halted[...] = self._meet(halted, np.min)
        self._count("roll call", halted.nbytes, halted.nbytes)
        return SimpleNamespace(Test=lambda: True)

    def Allreduce(self, _: object, values: Array, operation: object) -> None:
        values[:] = self._meet(values, _ufunc(operation).reduce)
        self._count("Allreduce", values.nbytes, values.nbytes)

    def Exscan(self, values: Array, lower: Array, operation: object) -> None:
        lower[:] = self._meet(values, _ufunc(operation).accumulate)[self.rank - 1]  # undefined on rank 0
        self._count("Exscan", values.nbytes, values.nbytes)

    def bcast(self, value: T, root: int = 0) -> T:
        message = self._meet(value, lambda values: pickle.dumps(values[root]))
        self._count("Bcast", len(message) * (self.rank == root), len(message) * (self.rank != root))
        return pickle.loads(message)

    def gather(self, value: T) -> list[T] | None:
        messages = self._meet(pickle.dumps(value), list)
        if self.rank:
            self._count("Gather", len(messages[self.rank]), 0)
            return None
        self._count("Gather", 0, sum(map(len, messages[1:])))
        return [pickle.loads(message) for message in messages]

    def alltoall(self, hands: list[T]) -> list[T]:
        sent = [pickle.dumps(hand) for hand in hands]
        received = [of_rank[self.rank] for of_rank in self._meet(sent, list)]
        kept = len(sent[self.rank])
        self._count("Alltoall", sum(map(len, sent)) - kept, sum(map(len, received)) - kept)
        return [pickle.loads(message) for message in received]

    def Allgather(self, local: Array, whole: Array) -> None:
        whole[:] = self._meet(local, np.concatenate)
        self._count("Allgather", local.nbytes, whole.nbytes - local.nbytes)

    def Allgatherv(self, local: Array, whole: tuple[Array, Ints]) -> None:
        self.Allgather(local, whole[0])

    def Alltoall(self, local: Array, arriving: Array) -> None:
        each = np.full(self.size, local.size // self.size)
        self.Alltoallv((local, each), (arriving, each))

    def Alltoallv(self, local: tuple[Array, Ints], arriving: tuple[Array, Ints]) -> None:
        def deliver(ranks: list[tuple[list[Array], Array]]) -> None:
            for rank, (_, inbox) in enumerate(ranks):
                np.concatenate([pieces[rank] for pieces, _ in ranks], out=inbox.reshape(-1))

        pieces = np.split(local[0].reshape(-1), np.cumsum(local[1])[:-1])
        self._meet((pieces, arriving[0]), deliver)
        kept = pieces[self.rank].nbytes
        self._count("Alltoall", local[0].nbytes - kept, arriving[0].nbytes - kept)

    def Split(self, colour: int, key: int) -> "_Communicator":
        def seats(wishes: list[tuple[int, int]]) -> dict[int, tuple[_Room, int]]:
            teams = defaultdict(list)
            for rank in sorted(range(self.size), key=wishes.__getitem__):
                teams[wishes[rank][0]].append(rank)
            rooms = [(_Room(len(team), self._room.rooms), team) for team in teams.values()]
            return {rank: (room, place) for room, team in rooms for place, rank in enumerate(team)}

        self._count("Split", 8, 8 * (self.size - 1))  # inside MPI, an Allgather of the colours and keys
        return _Communicator(*self._meet((colour, key), seats)[self.rank], self._ledger)

    def Split_type(self, _: object, key: int) -> "_Communicator":
        """Each rank is a host of its own, which is the worst case."""
        return self.Split(self.rank, key)

    def Free(self) -> None:
        """Threads have nothing to free."""

    def _meet(self, value: Any, combine: Callable[[list[Any]], T]) -> T:
        return self._room.meet(self.rank, value, combine)

    def _count(self, call: str, sent: int, received: int) -> None:
        if self.size > 1:
            count = self._ledger[call, "anywhere" if call == "roll call" else _call_site()]
            count.calls += 1
            count.sent += sent
            count.received += received
            count.largest = max(count.largest, sent, received)


def _ufunc(operation: object) -> np.ufunc:
    return next(UFUNCS[name] for name, known in mpi.OPERATIONS.items() if known is operation)


def _call_site() -> str:
    """The nearest callers in mpisurv, other than the collectives themselves."""
    frame: FrameType | None = sys._getframe()
    callers: list[str] = []
    while frame and len(callers) < SITE_DEPTH:
        module = frame.f_globals["__name__"]
        if module.startswith("mpisurv.") and module not in (mpi.__name__, Comm.__module__):
            callers.append(f"{module.removeprefix('mpisurv.')}:{frame.f_lineno}")
        frame = frame.f_back
    return " < ".join(callers)
