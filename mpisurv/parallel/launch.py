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

# Each launcher's word for the size of the job. The first that is set counts, since mpiexec may run inside srun.
LAUNCHERS = {"OMPI_COMM_WORLD_SIZE": "Open MPI's mpirun", "PMI_SIZE": "a PMI launcher", "SLURM_STEP_NUM_TASKS": "srun"}
RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")
TERMINAL_VARIABLE = "MPISURV_TERMINAL"  # under a launcher, standard error is a pipe even on a terminal


def launched_size() -> int | None:
    """How many processes the launcher says it started."""
    return _first_set(list(LAUNCHERS))


def launched_rank() -> int | None:
    """Which of them this is, or None when no launcher started several."""
    if launched_size() == 1:
        return None
    rank = _first_set(RANK_VARIABLES)
    return _first_set(["SLURM_PROCID"]) if rank is None and launched_size() else rank


def launcher_name() -> str | None:
    return next((name for variable, name in LAUNCHERS.items() if variable in os.environ), None)


def library_name() -> str | None:
    """The MPI library that mpi4py loads, without starting it."""
    try:
        from mpisurv.parallel.library import NAME
    except (RuntimeError, ImportError):
        return None
    return NAME


def on_terminal() -> bool:
    return sys.stderr.isatty() or TERMINAL_VARIABLE in os.environ


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def find_launcher() -> str | None:
    """The mpich wheel puts its mpiexec beside the interpreter, and wins unless MPI4PY_LIBMPI names a library."""
    scripts, path = sysconfig.get_path("scripts"), os.get_exec_path()
    folders = [folder for folder in path if folder != scripts] if "MPI4PY_LIBMPI" in os.environ else [scripts, *path]
    return shutil.which("mpiexec", path=os.pathsep.join(folders))


def launch_environment() -> dict[str, str]:
    terminal = {TERMINAL_VARIABLE: "1"} if sys.stderr.isatty() else {}
    oversubscribe = {
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    return oversubscribe | terminal | dict(os.environ)


def relaunch(ranks: int, arguments: Sequence[str]) -> NoReturn:
    """Replace this process by `mpiexec -n ranks mpisurv arguments`."""
    launcher = find_launcher()
    if launcher is None:
        raise InputError("-n needs MPI, and there is no mpiexec. Load your MPI module, or `pip install mpich`.")
    os.execve(
        launcher, [launcher, "-n", str(ranks), sys.executable, "-P", "-m", "mpisurv", *arguments], launch_environment()
    )


@cache
def world() -> "Comm":
    """All the ranks of this job. Without a launcher it is one process, and MPI is never loaded."""
    from mpisurv.parallel.comm import SERIAL

    if launched_rank() is None:
        return SERIAL
    if (_first_set(["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"]) or 0) > (os.cpu_count() or 1):
        # With more ranks than cores, one that spins while it waits starves the one it waits for.
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
    library = library_name()
    if library is None:
        raise InputError("No MPI library was found. Load your MPI module, or `pip install mpich`.")
    if "OMPI_COMM_WORLD_SIZE" in os.environ and library.startswith("MPICH"):  # starting it would abort
        raise _mismatch(library, "cannot start them")
    from mpisurv.parallel.mpi import started_world

    comm = started_world()
    if launched_size() not in (None, comm.size):
        raise _mismatch(library, f"sees {comm.size}")
    return comm


def _mismatch(library: str, symptom: str) -> InputError:
    return InputError(
        f"The launcher does not match the MPI library: {launcher_name()} started {launched_size()} processes, but "
        f"{library} {symptom}. Use that library's own mpiexec, "
        "or give srun --mpi=pmi2 for MPICH or --mpi=pmix for Open MPI."
    )


def _first_set(variables: Sequence[str]) -> int | None:
    return next((int(os.environ[name]) for name in variables if name in os.environ), None)
