"""How ranks are started, and told apart from copies of a serial job."""

import json
import os
import signal
import socket
import subprocess

import pytest
from ranks import MPIEXEC, MPISURV, mpisurv
from threadpoolctl import ThreadpoolController

from mpisurv.parallel import launch

needs_mpich = pytest.mark.skipif("MPI4PY_LIBMPI" in os.environ, reason="speaks to the mpich wheel")


@needs_mpich
def test_a_launcher_that_gives_a_port_starts_one_job(pbc):
    done = subprocess.run(
        [MPIEXEC, "-pmi-port", "-n", "2", MPISURV, "km", pbc, "--json"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=60,
        env=os.environ | {"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"},  # as when srun starts its one proxy
    )
    assert json.loads(done.stdout)["provenance"]["ranks"] == 2


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MV2_COMM_WORLD_RANK": "0", "MV2_COMM_WORLD_SIZE": "4"}, "MVAPICH's launcher started 4 processes, but"),
        ({"PALS_RANKID": "0", "PALS_LOCAL_SIZE": "2"}, "PALS started the processes, but"),
    ],
    ids=["mvapich", "with-no-size"],
)
def test_copies_from_another_librarys_launcher_are_refused(pbc, variables, message):
    result = mpisurv("info", pbc, environment=variables)
    assert (result.status, result.out, message in result.err) == (2, "", True)


@needs_mpich
def test_sigterm_ends_a_rank_that_waits_for_the_others_to_start(pbc):
    silent_launcher, theirs = socket.socketpair()
    variables = {"PMI_RANK": "0", "PMI_SIZE": "2", "PMI_FD": str(theirs.fileno())}
    rank = subprocess.Popen([MPISURV, "info", pbc], env=os.environ | variables, pass_fds=[theirs.fileno()])
    with silent_launcher, theirs:
        try:
            silent_launcher.settimeout(60)
            silent_launcher.recv(1)
            rank.terminate()
            assert rank.wait(30) == -signal.SIGTERM
        finally:
            rank.kill()


@pytest.mark.parametrize(("ranks", "asked", "threads"), [(64, "", "1"), (4, "64", "16"), (4, "2", "2"), (99, "", "1")])
def test_n_limits_blas_before_the_ranks_start(monkeypatch, ranks, asked, threads):
    launched = {}
    monkeypatch.setattr(os, "execve", lambda path, arguments, environment: launched.update(environment))
    monkeypatch.setattr(launch, "usable_cores", lambda: set(range(64)))
    for name in launch.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    launch.relaunch(ranks, ["doctor"])
    assert (launched["OMP_NUM_THREADS"], launched["OPENBLAS_NUM_THREADS"]) == (threads, threads)


def test_doctor_with_a_blas_that_it_does_not_know(serial, monkeypatch):
    no_pools = ThreadpoolController().select(user_api="unknown")
    monkeypatch.setattr("threadpoolctl.threadpool_info", no_pools.info)
    monkeypatch.setattr("mpisurv.parallel.threads.ThreadpoolController", lambda: no_pools)
    monkeypatch.setattr(launch, "find_launcher", lambda: None)  # or it would take seconds to try two ranks
    found = serial.json("doctor")
    assert (found["blas"], found["threads_per_rank"], found["problems"]) == ([], [], [])
    assert any("BLAS library" in warning for warning in found["warnings"])
