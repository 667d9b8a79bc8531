"""Stopping on a signal, and going on from a checkpoint."""

import signal
import subprocess
import time

import h5py
import pytest
from ranks import MPIEXEC, MPISURV, kept_files, signalled_after_one_unit
from samples import SIX

from mpisurv.parallel.launch import launch_environment


def result_of(summary):
    return {
        key: value for key, value in summary.items() if key not in ("seconds", "provenance", "files", "figure_files")
    }


@pytest.fixture(params=["compare", "trace", "trace by gram", "reproduce"])
def command(request, serial, pbc, tmp_path):
    if request.param == "compare":
        return "compare", pbc, *SIX, "--methods", "bj,cox", "--folds", 2
    if request.param == "reproduce":
        return "reproduce", "pbc", "--replications", 5
    serial.json("simulate", "trace", tmp_path / "d.h5", "--rows", 60, "--shape", "4x5")
    route = ("gram", "--folds", 3) if "gram" in request.param else ("gather",)  # gather needs more folds than ranks
    return "trace", tmp_path / "d.h5", "--censoring", "ipcw", "--route", *route


@pytest.mark.undrawn
def test_a_resumed_run_equals_an_uninterrupted_one(one_or_three, command, tmp_path):
    out = tmp_path / "out"
    arguments = (*command, "-o", out)
    stopped = one_or_three.run(signalled_after_one_unit, arguments)
    assert [run.status for run in stopped] == [75] * one_or_three.size
    assert "run the same command to go on" in stopped[0].err
    kept = kept_files(out)
    assert "is from a run that differs in" in one_or_three.refusal(*arguments, "--seed", 2)
    one_or_three.run(signalled_after_one_unit, arguments)
    assert kept < kept_files(out) or out.exists()
    assert result_of(one_or_three.json(*arguments, "--force")) == result_of(one_or_three.json(*command))
    assert not (tmp_path / "out.checkpoint").exists()


def test_a_checkpoint_suits_other_ranks_but_not_other_data(on, tmp_path):
    on[1].json("simulate", "scalable", tmp_path / "d.h5", "--rows", 200)
    arguments = ("compare", tmp_path / "d.h5", "--methods", "cox", "-o", tmp_path / "out")
    assert [on[size].run(signalled_after_one_unit, arguments)[0].status for size in (1, 3)] == [75, 75]
    with h5py.File(tmp_path / "d.h5", "r+") as file:
        file["x"][199, 3] += 1e-9
    assert "differs in 'data'" in on[1].refusal(*arguments)


@pytest.mark.parametrize("kept", [0, -1], ids=["emptied", "cut"])
def test_a_damaged_unit_stops_the_run_and_loses_nothing(one_or_three, pbc, tmp_path, kept):
    arguments = ("compare", pbc, *SIX, "--methods", "cox,aft", "-o", tmp_path / "out")
    one_or_three.run(signalled_after_one_unit, arguments)
    earlier = kept_files(tmp_path / "out")
    one_or_three.run(signalled_after_one_unit, arguments)
    [unit] = kept_files(tmp_path / "out") - earlier
    unit.write_bytes(unit.read_bytes()[:kept])
    (tmp_path / "out").mkdir()  # which must not hide the checkpoint
    assert "If it is damaged, delete it" in one_or_three.refusal(*arguments)
    assert unit.exists()


def test_a_forced_study_spares_the_users_own_figures(serial, tmp_path):
    (tmp_path / "figure-1.png").write_text("mine")
    serial.json("reproduce", "pbc", "--replications", 1, "-o", tmp_path, "--force")
    assert (tmp_path / "figure-1.png").read_text() == "mine"
    assert "already exists" in serial.refusal("reproduce", "pbc", "--part", "1/2", "-o", tmp_path)


@pytest.mark.undrawn
def test_parts_merge_into_the_whole_study(serial, tmp_path):
    arguments = ("reproduce", "pbc", "--quick")
    serial.json(*arguments, "--part", "1/3", "-o", tmp_path / "out")
    first = kept_files(tmp_path / "out")
    serial.json(*arguments, "--part", "3/3", "-o", tmp_path / "out")  # the merge makes up for the one that is missing
    assert len(kept_files(tmp_path / "out") - first) == 1
    assert serial.json(*arguments, "-o", tmp_path / "out")["tables"] == serial.json(*arguments)["tables"]


@pytest.mark.parametrize(
    ("launcher", "stop"), [([MPIEXEC, "-n", "2"], signal.SIGUSR1), ([], signal.SIGTERM)], ids=["mpiexec", "alone"]
)
def test_a_real_signal_gives_status_75(tmp_path, launcher, stop):
    command = [*launcher, MPISURV, "reproduce", "pbc", "--replications", "9999", "-o", tmp_path / "out"]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=launch_environment()
    ) as job:
        while job.poll() is None and len(kept_files(tmp_path / "out")) < 2:
            time.sleep(0.05)
        job.send_signal(stop)
        assert job.communicate(timeout=60)[1].count("Stopped on a signal") == 1
    assert (job.returncode, (tmp_path / "out").exists()) == (75, False)
