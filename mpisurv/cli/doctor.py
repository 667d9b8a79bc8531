"""The command that checks an installation."""

import json
import os
import socket
import subprocess
import sys
from collections import Counter
from typing import Any

from mpisurv import __version__
from mpisurv.cli.job import Job
from mpisurv.errors import Exit, InputError
from mpisurv.parallel import launch

PROBE_SECONDS = 60
PROBE = "from mpisurv.parallel.launch import world; print('size', world().size)"


def doctor(job: Job) -> int:
    """Check the MPI library, the launcher, ranks and threads. Run it as you would run a fit."""
    from threadpoolctl import threadpool_info

    from mpisurv.kernels.compile import cache_folder, cache_has_room
    from mpisurv.report.layout import NOTHING, line, table, warning_list
    from mpisurv.report.report import Report

    comm, library, launcher = job.comm, launch.library_name(), launch.find_launcher()
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    own_threads = max(filter(None, (pool["num_threads"] for pool in pools)), default=None)
    ranks = comm.collect((socket.gethostname(), own_threads, __version__))
    hosts = Counter(host for host, _, _ in ranks)
    problems, warnings = [], []
    if library is None:
        warnings.append(
            "No MPI library was found, so only one process works. Load your MPI module, or `pip install mpich`."
        )
    elif comm.size == 1 and launcher is None:
        warnings.append("There is no mpiexec on the path, so -n cannot start ranks. srun still may.")
    elif comm.size == 1 and launcher and (failure := _probe(launcher)):
        problems.append(f"{launcher} cannot start two ranks of {library}: {failure}")
    if len({version for _, _, version in ranks}) > 1:
        problems.append("The hosts have different versions of mpisurv.")
    if hosts[socket.gethostname()] > (os.cpu_count() or 1):
        warnings.append("This host has more ranks than cores. That works, but slowly.")
    if comm.is_root and not cache_has_room():
        warnings.append(
            "Compiled code cannot be cached, so each run compiles again. Set NUMBA_CACHE_DIR to a folder with room."
        )
    if own_threads is None:
        warnings.append(
            "The BLAS library is not one whose threads can be counted. -n limits them; "
            "under another launcher, set OMP_NUM_THREADS, or VECLIB_MAXIMUM_THREADS on a Mac."
        )
    if "OPENBLAS_CORETYPE" in os.environ:
        warnings.append("OPENBLAS_CORETYPE is set, which can slow BLAS.")
    facts: dict[str, Any] = {
        "version": __version__,
        "python": sys.executable,
        "mpi_library": library,
        "started_by": launch.launcher_name(),
        "launcher_for_n": launcher,
        "ranks": comm.size,
        "hosts": dict(hosts),
        "threads_per_rank": sorted({threads for _, threads, _ in ranks if threads}),
        "blas": sorted(
            {f"{pool['internal_api']} {pool['version']} {pool.get('architecture', '')}".strip() for pool in pools}
        ),
        "kernel_cache": cache_folder(),
    }
    lines = (
        [name.replace("_", " "), value if isinstance(value, str) else json.dumps(value) if value else "none"]
        for name, value in facts.items()
    )
    blocks = (
        table(["Item", "Found"], lines, left=(0, 1)),
        warning_list(warnings),
        NOTHING if problems else line("Nothing is mismatched."),
    )
    job.deliver(lambda: Report(blocks, {**facts, "problems": problems}, warnings))
    if problems:
        raise InputError(" ".join(problems))
    return Exit.OK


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
