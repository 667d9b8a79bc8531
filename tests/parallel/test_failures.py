"""Things that go wrong in a real job. Each must end it soon, with a non-zero status, and spare the earlier result."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from ranks import MPIEXEC, mpisurv
from samples import PBC, SIX

from mpisurv.parallel.launch import launch_environment

# The real entry point, with something else happening on rank 1 in the middle of the fit.
SCRIPT = """
import os, pathlib, signal, sys, time
from mpisurv.averaging import buckley_james
from mpisurv.cli.main import main
from mpisurv.parallel.launch import world
if world().rank == 1:
    buckley_james.residual_law = lambda *_: {mishap}
main()
"""


@pytest.fixture(scope="module")
def first_result(on, pbc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
    on[1].json("average", pbc, "--covariates", "age", "-o", folder)
    return folder


@pytest.fixture
def earlier(first_result, tmp_path):
    """A result folder, which must be as it was at the end of the test."""

    def contents():
        return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}

    folder = shutil.copytree(first_result, tmp_path / "out")
    before = contents()
    yield folder
    assert contents() == before


def start(mishap, pbc, folder):
    command = [
        MPIEXEC,
        "-n",
        "2",
        sys.executable,
        "-c",
        SCRIPT.format(mishap=mishap),
        "average",
        pbc,
        *SIX,
        "-o",
        folder,
        "--force",
    ]
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=launch_environment(),
    )


def stuck_job(pbc, folder):
    flag = folder.with_name("stuck")
    job = start(f"(pathlib.Path({str(flag)!r}).touch(), time.sleep(100))", pbc, folder)
    while not flag.exists():
        assert job.poll() is None
        time.sleep(0.05)
    return job


def test_a_rank_killed_mid_fit(pbc, earlier):
    job = start("os.kill(os.getpid(), signal.SIGKILL)", pbc, earlier)
    assert "signal 9" in job.communicate(timeout=60)[0]  # only the launcher is left to say so
    assert job.returncode != 0


def test_an_exception_on_one_rank(pbc, earlier):
    job = start("1 / 0", pbc, earlier)
    assert job.communicate(timeout=60)[0].count("This is a bug in mpisurv") == 1
    assert job.returncode == 70


def test_no_memory_in_the_middle_of_a_collective(pbc, earlier):
    job = start('world().broadcast(type("Huge", (), {"__reduce__": lambda _: bytes(2**60)})(), 1)', pbc, earlier)
    assert job.communicate(timeout=60)[0].count("error: Out of memory") == 1
    assert job.returncode == 2


def test_a_second_job_with_the_same_output_and_then_ctrl_c(serial, pbc, earlier):
    job = stuck_job(pbc, earlier)
    second = serial.cli("average", pbc, "-o", earlier, "--force")
    job.send_signal(signal.SIGINT)
    assert job.communicate(timeout=30)[0].count("Interrupted.") == 1
    assert job.returncode != 0
    assert (second.status, "Another job is already working" in second.err) == (2, True)
    assert not list(earlier.glob(".*"))


def test_an_unwritable_folder(on, pbc, tmp_path):
    (tmp_path / "locked").mkdir(0o500)
    output = "/sys/out" if os.geteuid() == 0 else tmp_path / "locked/out"
    assert "Cannot write" in on[2].refusal("average", pbc, "-o", output)


def test_truncated_missing_and_unlike_files(on, pbc, earlier, tmp_path):
    (tmp_path / "cut.h5").write_bytes(pbc.read_bytes()[:30_000])
    for stage in (2, 3):
        options = (
            "--event",
            "status",
            "--event-value",
            2,
            "--covariates",
            "stage",
            *["--categorical", "stage"] * (stage == 2),
        )
        on[1].json("convert", PBC, tmp_path / f"{stage}.h5", *options, "--where", f"stage >= {stage}")
    for names, message in (
        (["cut"], "Is it whole?"),
        (["2", "absent"], "There is no file"),
        (["2", "3"], "'stage' holds '2', '3', '4' in one, and numbers"),
    ):
        assert message in on[3].refusal("cox", *(tmp_path / f"{name}.h5" for name in names), "-o", earlier, "--force")


def in_small_pieces(comm):
    from mpisurv.parallel import mpi

    usual, mpi.MAX_COUNT = mpi.MAX_COUNT, 5
    try:
        mine = np.arange(14.0 * comm.rank).reshape(-1, 2) + 100 * comm.rank
        sent = comm.exchange(mine, np.bincount(np.arange(len(mine)) % comm.size, minlength=comm.size))[0]
        return mine, comm.sum(np.arange(12) * comm.rank), comm.before(np.ones(12), "sum"), comm.concatenate(mine), sent
    finally:
        mpi.MAX_COUNT = usual


def test_collectives_too_long_for_one_call_are_split(on):
    mine, totals, before, gathered, received = zip(*on[3].run(in_small_pieces), strict=True)
    for rank in range(3):
        assert (list(totals[rank]), list(before[rank])) == (list(range(0, 36, 3)), [rank] * 12)
        assert np.array_equal(gathered[rank], np.vstack(mine))
        assert np.array_equal(received[rank], np.vstack([np.array_split(rows, 3)[rank] for rows in mine]))


def test_doctor_reports_the_job_and_a_missing_library(on):
    found = on[3].json("doctor")
    assert (found["ranks"], sum(found["hosts"].values()), found["problems"]) == (3, 3, [])
    assert on[1].json("doctor")["mpi_library"] == found["mpi_library"]
    alone = mpisurv("doctor", environment={"MPI4PY_LIBMPI": "/absent.so"})
    assert (alone.status, "only one process works" in alone.out) == (0, True)
