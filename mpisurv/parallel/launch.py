"""Starting ranks, and finding the others once started. Imports nothing heavy until it must."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NoReturn

from mpisurv.errors import InputError

if TYPE_CHECKING:
    from mpisurv.parallel.comm import Comm

SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")
TERMINAL_VARIABLE = "MPISURV_TERMINAL"  # under a launcher, standard error is a pipe even on a terminal


def launched_size() -> int | None:
    """How many processes the launcher says it started."""
    return _first_set(SIZE_VARIABLES)


def launched_rank() -> int | None:
    """Which of them this is, or None when no launcher started several."""
    if launched_size() == 1:
        return None
    rank = _first_set(RANK_VARIABLES)
    return _first_set(["SLURM_PROCID"]) if rank is None and launched_size() else rank


def on_terminal() -> bool:
    return sys.stderr.isatty() or TERMINAL_VARIABLE in os.environ


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def relaunch(ranks: int, arguments: Sequence[str]) -> NoReturn:
    """Replace this process by `mpiexec -n ranks mpisurv arguments`."""
    # The mpich wheel puts its launcher beside the interpreter, and mpi4py prefers that wheel's library.
    launcher = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if launcher is None:
        raise InputError("-n needs MPI, and there is no mpiexec. Load your MPI module, or `pip install mpich`.")
    if sys.stderr.isatty():
        os.environ[TERMINAL_VARIABLE] = "1"
    os.environ.setdefault("OMPI_MCA_rmaps_base_oversubscribe", "1")
    os.execv(launcher, [launcher, "-n", str(ranks), sys.executable, "-P", "-m", "mpisurv", *arguments])


@cache
def world() -> "Comm":
    """All the ranks of this job. Without a launcher it is one process, and MPI is never loaded."""
    from mpisurv.parallel.comm import SERIAL

    if launched_rank() is None:
        return SERIAL
    if (_first_set(["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"]) or 0) > len(usable_cores()):
        # With more ranks than cores, one that spins while it waits starves the one it waits for.
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
    try:
        from mpisurv.parallel.mpi import MpiComm
    except RuntimeError as error:
        raise InputError("No MPI library was found. Load your MPI module, or `pip install mpich`.") from error
    comm = MpiComm()
    if launched_size() not in (None, comm.size):
        raise InputError(
            f"The launcher started {launched_size()} processes but MPI sees {comm.size}, so it does not "
            "belong to the MPI library in use. Use that library's mpiexec, or give srun its --mpi option."
        )
    return comm


def _first_set(variables: Sequence[str]) -> int | None:
    return next((int(os.environ[name]) for name in variables if name in os.environ), None)
