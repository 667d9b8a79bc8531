"""The command that checks an installation."""

import json
import os
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from mpisurv import __version__
from mpisurv.cli.job import Job
from mpisurv.errors import Exit, InputError
from mpisurv.parallel import launch

PROBE_SECONDS = 60
PROBE = "from mpisurv.parallel.launch import world; print('size', world().size)"


class Rank(NamedTuple):
    host: str
    threads: int | None  # of its BLAS, if they can be counted
    version: str


def doctor(job: Job) -> int:
    """Check the MPI library, the launcher, ranks and threads. Run it as you would run a fit."""
    from threadpoolctl import threadpool_info

    from mpisurv.kernels.compile import cache_folder
    from mpisurv.report.layout import NOTHING, line, table, warning_list
    from mpisurv.report.report import Report

    comm = job.comm
    library = launch.library_name()
    launcher = launch.find_launcher()
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    threads = max(filter(None, (pool["num_threads"] for pool in pools)), default=None)
    own = Rank(socket.gethostname(), threads, __version__)
    ranks = comm.collect(own)
    hosts = Counter(rank.host for rank in ranks)

    problems = []
    if library and launcher and comm.size == 1 and (failure := _probe(launcher)):
        problems.append(f"{launcher} cannot start two ranks of {library}: {failure}")
    if len({rank.version for rank in ranks}) > 1:
        problems.append("The hosts have different versions of mpisurv.")
    warnings = list(_warnings(job, own, hosts[own.host]))
    facts: dict[str, Any] = {
        "version": __version__,
        "python": sys.executable,
        "mpi_library": library,
        "started_by": launch.launcher_name(),
        "launcher_for_n": launcher,
        "ranks": comm.size,
        "hosts": dict(hosts),
        "threads_per_rank": sorted({rank.threads for rank in ranks if rank.threads}),
        "blas": sorted(set(map(_blas_name, pools))),
        "kernel_cache": cache_folder(),
    }
    rows = ([name.replace("_", " "), _in_words(value)] for name, value in facts.items())
    blocks = (
        table(["Item", "Found"], rows, left=(0, 1)),
        warning_list(warnings),
        NOTHING if problems else line("Nothing is mismatched."),
    )
    job.deliver(lambda: Report(blocks, {**facts, "problems": problems}, warnings))
    if problems:
        raise InputError(" ".join(problems))
    return Exit.OK


def _warnings(job: Job, own: Rank, ranks_on_host: int) -> Iterator[str]:
    from mpisurv.kernels.compile import cache_has_room

    if launch.library_name() is None:
        yield "No MPI library was found, so only one process works. Load your MPI module, or `pip install mpich`."
    elif job.comm.size == 1 and launch.find_launcher() is None:
        yield "There is no mpiexec on the path, so -n cannot start ranks. srun still may."
    if ranks_on_host > (os.cpu_count() or 1):
        yield "This host has more ranks than cores. That works, but slowly."
    if job.comm.is_root and not cache_has_room():
        yield "Compiled code cannot be cached, so each run compiles again. Set NUMBA_CACHE_DIR to a folder with room."
    if own.threads is None:
        yield (
            "The BLAS library is not one whose threads can be counted. -n limits them; "
            "under another launcher, set OMP_NUM_THREADS, or VECLIB_MAXIMUM_THREADS on a Mac."
        )
    if "OPENBLAS_CORETYPE" in os.environ:
        yield "OPENBLAS_CORETYPE is set, which can slow BLAS."


def _blas_name(pool: dict[str, Any]) -> str:
    return f"{pool['internal_api']} {pool['version']} {pool.get('architecture', '')}".strip()


def _in_words(fact: object) -> str:
    if isinstance(fact, str):
        return fact
    return json.dumps(fact) if fact else "none"


def _probe(launcher: str) -> str | None:
    """Why two ranks do not start, if they do not."""
    command = [launcher, "-n", "2", sys.executable, "-P", "-c", PROBE]
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            timeout=PROBE_SECONDS,
            env=launch.launch_environment(),
            stdin=subprocess.DEVNULL,
        )
    except subprocess.TimeoutExpired:
        return f"nothing happened for {PROBE_SECONDS} seconds."
    if done.stdout.count("size") == done.stdout.count("2") == 2:
        return None
    said = [line for line in done.stderr.splitlines() if line.strip(" -")]
    return next((line.partition("InputError: ")[2] for line in said if "InputError: " in line), " ".join(said[:2]))
