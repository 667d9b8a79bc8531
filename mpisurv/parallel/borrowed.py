"""Working on a communicator that belongs to the user's own MPI script, which has started MPI itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from mpi4py import MPI

from mpisurv.errors import Halt, InputError
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.mpi import lent
from mpisurv.parallel.threads import shared_cores


@contextmanager
def borrowed(theirs: object) -> Iterator[Comm]:
    """A duplicate, so that our messages never meet theirs. Any error on one rank is raised on all. Collective."""
    if not isinstance(theirs, MPI.Intracomm) or theirs == MPI.COMM_NULL:
        raise InputError("`comm` must be an intracommunicator that this rank belongs to, such as MPI.COMM_WORLD.")
    with lent(theirs.Dup()) as comm, shared_cores(comm):
        try:
            yield comm
        except Halt:
            raise
        except Exception as error:  # the job is the user's, and not ours to abort
            raise Halt(f"Rank {comm.rank} failed with {error!r}.") from error
