"""Which launcher started this process, if any, by the variables that each one sets."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Launcher:
    name: str
    rank_variable: str
    size_variable: str | None = None
    foreign_library: str | None = None  # one that would abort under it, or run as separate copies

    @property
    def is_present(self) -> bool:
        return all(name in os.environ for name in (self.rank_variable, self.size_variable) if name)

    @property
    def rank(self) -> int:
        return int(os.environ[self.rank_variable])

    @property
    def size(self) -> int | None:
        return int(os.environ[self.size_variable]) if self.size_variable else None


# The first that is present counts, since any of the others may run inside srun.
LAUNCHERS = (
    Launcher("Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", foreign_library="MPICH"),
    Launcher("MVAPICH's launcher", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    Launcher("a PMI launcher", "PMI_ID", foreign_library="Open MPI"),
    Launcher("a PMI launcher", "PMI_RANK", "PMI_SIZE"),
    Launcher("PALS", "PALS_RANKID"),
    Launcher("aprun", "ALPS_APP_PE"),
    Launcher("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    Launcher("a PMIx launcher", "PMIX_RANK"),
)
# How many ranks are on this host. Every mpiexec sets one of these, and srun sets none.
LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")
PARENT, TERMINAL, IGNORED_SIGNALS = 1, 4, 30  # among the fields after a process's name in its stat: see proc(5)


def launcher() -> Launcher | None:
    if in_slurm_shell():
        return None
    return next((each for each in LAUNCHERS if each.is_present), None)


def local_size() -> int | None:
    return next((int(os.environ[name]) for name in LOCAL_SIZES if name in os.environ), None)


def in_slurm_shell() -> bool:
    """Whether this was typed into a shell from `srun --pty` or `salloc`. The shell is then srun's task, and we are not.

    The tasks of a further srun inherit the variable, but they descend from SLURM's daemon, and not from the shell.
    """
    return "SLURM_PTY_PORT" in os.environ and local_size() is None and _descends_from_interactive_shell()


def _descends_from_interactive_shell() -> bool:
    """Such a shell has a terminal, and ignores Ctrl-Z."""
    ancestor = os.getppid()
    while ancestor > 1:
        try:
            fields = Path(f"/proc/{ancestor}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:  # a site may hide other users' processes
            return False
        ancestor = int(fields[PARENT])
        if int(fields[TERMINAL]) and int(fields[IGNORED_SIGNALS]) & (1 << (signal.SIGTSTP - 1)):
            return True
    return False
