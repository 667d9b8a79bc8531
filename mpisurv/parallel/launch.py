"""Starting ranks, and finding the others once started. Imports nothing heavy until it must."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NoReturn

from mpisurv.errors import InputError
from mpisurv.parallel import launchers

if TYPE_CHECKING:
    from mpisurv.parallel.comm import Comm

TERMINAL_VARIABLE = "MPISURV_TERMINAL"  # under a launcher, standard error is a pipe even on a terminal
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def launched_rank() -> int | None:
    """Which of a launcher's processes this is, or None when no launcher started several."""
    found = launchers.launcher()
    return None if found is None or found.size == 1 else found.rank


def launcher_name() -> str | None:
    found = launchers.launcher()
    return found.name if found else None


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
    scripts = sysconfig.get_path("scripts")
    path = os.get_exec_path()
    folders = [folder for folder in path if folder != scripts] if "MPI4PY_LIBMPI" in os.environ else [scripts, *path]
    return shutil.which("mpiexec", path=os.pathsep.join(folders))


def launch_environment() -> dict[str, str]:
    terminal = {TERMINAL_VARIABLE: "1"} if sys.stderr.isatty() else {}
    oversubscribe = {
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    environment = oversubscribe | terminal | dict(os.environ)
    return _outside_step(environment) if launchers.in_slurm_shell() else environment


def thread_limits(cores_each: int) -> dict[str, str]:
    """BLAS starts its threads as it loads, before they can be limited in any other way. A lower setting stands."""
    asked = [int(value) for name in THREAD_VARIABLES if (value := os.environ.get(name, "")).isdecimal()]
    threads = min([max(1, cores_each), *filter(None, asked)])
    return dict.fromkeys(THREAD_VARIABLES, str(threads))


def relaunch(ranks: int, arguments: Sequence[str]) -> NoReturn:
    """Replace this process by `mpiexec -n ranks mpisurv arguments`."""
    launcher = find_launcher()
    if launcher is None:
        raise InputError("-n needs MPI, and there is no mpiexec. Load your MPI module, or `pip install mpich`.")
    command = [launcher, "-n", str(ranks), sys.executable, "-P", "-m", "mpisurv", *arguments]
    os.execve(launcher, command, launch_environment() | thread_limits(len(usable_cores()) // ranks))


@cache
def world() -> "Comm":
    """All the ranks of this job. Without a launcher it is one process, and MPI is never loaded."""
    launcher = launchers.launcher()
    if launcher is None or launcher.size == 1:
        from mpisurv.parallel.comm import SERIAL

        return SERIAL
    neighbours = launchers.local_size() or 1
    _share_host(neighbours)
    library = library_name()
    if library is None:
        raise InputError("No MPI library was found. Load your MPI module, or `pip install mpich`.")
    if launcher.foreign_library and library.startswith(launcher.foreign_library):
        raise _mismatch(launcher, library, "cannot start them")
    from mpisurv.parallel.mpi import started_world

    comm = started_world()
    if launcher.size not in (None, comm.size) or comm.size < max(launcher.rank + 1, neighbours):
        raise _mismatch(launcher, library, f"sees {comm.size}")
    return comm


def _share_host(ranks: int) -> None:
    """What must be set before BLAS and MPI are loaded."""
    cores = os.cpu_count() or 1
    os.environ |= thread_limits(min(cores // ranks, len(usable_cores())))
    if ranks > cores:  # a rank that spins while it waits would starve the one that it waits for
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")


def _outside_step(environment: dict[str, str]) -> dict[str, str]:
    """New ranks must not join the shell's own MPI job. mpiexec starts them by srun, on cores that the shell holds."""
    of_step = [name for name in environment if name.startswith(("PMI_", "PMIX_")) and "_MCA_" not in name]
    return {name: value for name, value in environment.items() if name not in of_step} | {"SLURM_OVERLAP": "1"}


def _mismatch(launcher: launchers.Launcher, library: str, symptom: str) -> InputError:
    return InputError(
        f"The launcher does not match the MPI library: {launcher.name} started {launcher.size or 'the'} processes, but "
        f"{library} {symptom}. Use that library's own mpiexec, "
        "or give srun --mpi=pmi2 for MPICH or --mpi=pmix for Open MPI."
    )
