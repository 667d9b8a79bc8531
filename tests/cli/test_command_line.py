"""What users and their scripts see: output, files, statuses and launching."""

import io
import json
import signal
import subprocess
import sys
import time
from functools import partial

import h5py
import numpy as np
import pytest
from ranks import mpisurv
from samples import PBC, PBC_OUTCOME, SIX, B, numbers, read_table, simulated, write_hdf5, write_table
from threadpoolctl import threadpool_info

from mpisurv import __version__
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.parallel.launch import usable_cores
from mpisurv.report import fit_figures


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_dash_n_starts_mpiexec_and_the_fit_leaves_whole_results(pbc, tmp_path):
    result = mpisurv("average", pbc, *SIX, "--method", "os", "--json", "-o", tmp_path / "new/out", "-n", 2)
    files = listing(tmp_path / "new/out")
    assert set(files) == {
        "model.h5",
        "summary.json",
        "report.html",
        "coefficients.csv",
        "coefficients.png",
        "competing_events.csv",
        "weights.png",
        "kaplan_meier.png",
    }
    summary = result.json
    assert summary == json.loads(files["summary.json"])
    assert [summary[key] for key in ("method", "rows", "events", "ranks", "blocks", "converged")] == [
        "os",
        276,
        111,
        2,
        2,
        True,
    ]
    assert result.err == f"warning: {summary['warnings'][0]}\n"
    assert "total" in summary["seconds"]
    origin = summary["provenance"]
    assert (origin["version"], origin["ranks"], origin["inputs"][0]["bytes"]) == (__version__, 2, pbc.stat().st_size)
    assert origin["command"].startswith(f"mpisurv average {pbc} --covariates")
    with h5py.File(tmp_path / "new/out/model.h5") as model, h5py.File(pbc) as data:
        assert json.loads(model.attrs["provenance"]) == origin
        assert json.loads(data.attrs["provenance"])["inputs"][0]["path"] == str(PBC)
    table = read_table(tmp_path / "new/out/coefficients.csv")
    assert dict(zip(table["term"], numbers(table["coefficient"]), strict=True)) == summary["coefficients"]
    assert numbers(table["time_ratio"][1:]) == pytest.approx(np.exp(numbers(table["coefficient"][1:])))


@pytest.mark.parametrize(
    "arguments", [("average", "absent.h5"), ("average", "--no-such-option"), ("info", PBC, "-n", 3)]
)
def test_bad_input_under_mpiexec_gives_one_line_and_status_2(arguments):
    result = mpisurv(*arguments, ranks=2)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)


def test_copies_of_a_serial_job_never_look_like_success(pbc):
    result = mpisurv("info", pbc, environment={"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"})
    assert (result.status, result.out) == (2, "")
    assert "srun started 4 processes, but" in result.err


def fail_inside_a_team(comm):
    with comm.team(comm.rank // 2) as team:
        if comm.rank == 3:
            raise InputError("only on the last rank")
        team.sum(1)
    comm.sum(1)


def test_an_error_in_a_team_reaches_every_rank(on):
    with pytest.raises(InputError, match="only on the last rank"):
        on[4].run(fail_inside_a_team)


def blas_threads(comm):
    return max(pool["num_threads"] for pool in threadpool_info())


def test_ranks_share_the_cores(on):
    assert max(on[4].run(blas_threads)) <= max(1, len(usable_cores()) // 4)


def test_the_summary_explains_itself(serial, pbc):
    text = serial.cli("average", pbc, "--covariates", "bili,sex", "--method", "full").out
    ratio = np.exp(serial.json("average", pbc, "--covariates", "bili,sex", "--method", "full")["coefficients"]["bili"])
    for phrase in (
        "276 rows, 111 events",
        "Left out: 142 rows",
        f"{ratio:.3f}",
        "sex = f",
        "Weights of",
        "Assumed",
        "event-free",
    ):
        assert phrase in text


@pytest.mark.undrawn(except_on=3)
def test_earlier_results_are_kept_unless_forced(one_or_three, pbc, tmp_path):
    one_or_three.json("average", pbc, *SIX, "-o", tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = listing(tmp_path)
    assert "--force" in one_or_three.refusal("average", "never-read.h5", "-o", tmp_path)
    one_or_three.refusal("average", pbc, "--covariates", "absent", "-o", tmp_path, "--force")
    assert listing(tmp_path) == before
    assert "holds the results of a fit" in one_or_three.refusal("km", pbc, "-o", tmp_path, "--force")
    one_or_three.json("average", pbc, "--covariates", "age", "-o", tmp_path, "--force")
    after = listing(tmp_path)
    assert (after.keys(), after["notes.txt"]) == (before.keys(), b"mine")
    assert after["model.h5"] != before["model.h5"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_conversion_leaves_nothing(tmp_path, stop):
    (tmp_path / "t.csv").write_text("time,event,x\n" + "1.5,1,2.5\n" * 3_000_000)
    command = [sys.executable, "-m", "mpisurv", "convert", tmp_path / "t.csv", tmp_path / "out.h5"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits it ignored
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while process.poll() is None and not any(path.is_dir() for path in tmp_path.iterdir()):  # its scratch space
            time.sleep(0.01)
        process.send_signal(stop)
        assert process.stderr.read() == "Interrupted.\n"
        assert process.wait() in (130, -signal.SIGINT)  # as Python ends if it was importing; a shell shows both as 130
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_a_failed_write_leaves_the_earlier_results(serial, pbc, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "full")

    serial.json("average", pbc, *SIX, "-o", tmp_path)
    before = listing(tmp_path)
    monkeypatch.setattr(fit_figures, "draw_weights", full_disk)
    assert "No space left" in serial.refusal("average", pbc, "-o", tmp_path, "--force")
    assert listing(tmp_path) == before


@pytest.mark.undrawn
def test_an_input_is_never_overwritten(one_or_three, tmp_path):
    first, second = write_table(tmp_path / "a.csv", **B), write_table(tmp_path / "b.csv", **B)
    assert "must end in .h5" in one_or_three.refusal("convert", first, second, "--force")
    one_or_three.json("average", first, "-o", tmp_path / "model")
    assert "is an input" in one_or_three.refusal("predict", tmp_path / "model", second, "-o", second, "--force")
    assert "Cannot write" in one_or_three.refusal("average", first, "-o", second / "below-a-file")
    assert second.read_text() == first.read_text()


@pytest.mark.undrawn
def test_predictions_follow_the_coefficients_in_input_order(ranks, pbc, tmp_path):
    coefficients = ranks.json("average", pbc, "--covariates", "bili,sex", "-o", tmp_path)["coefficients"]
    found = ranks.json("predict", tmp_path, PBC, "--at", "0,1000,9000", "-o", tmp_path / "p.csv")
    table, predicted = read_table(PBC), read_table(tmp_path / "p.csv")
    expected = coefficients["intercept"] + coefficients["bili"] * numbers(table["bili"])
    expected += coefficients["sex[m]"] * (np.array(table["sex"]) == "m")
    assert (predicted["id"], numbers(predicted["linear_predictor"])) == (table["id"], pytest.approx(expected))
    assert set(predicted["survival_at_0"]) == {"1.0"}
    median = numbers(predicted["median_time"])
    assert np.array_equal(~(median <= 1000), numbers(predicted["survival_at_1000"]) > 0.5)
    assert np.array_equal(median > 4556, numbers(predicted["median_extrapolated"]))
    assert "9000 is an extrapolation" in found["warnings"][0]


@pytest.mark.undrawn
def test_a_median_that_is_never_reached_is_left_empty(serial, tmp_path):
    x, times, event = simulated(2000, [0.1])
    path = write_hdf5(tmp_path / "d.h5", x, np.minimum(times, 0.3), event & (times < 0.3))
    serial.json("average", path, "-o", tmp_path)
    serial.json("predict", tmp_path, path, "-o", tmp_path / "p.csv")
    assert set(read_table(tmp_path / "p.csv")["median_time"]) == {""}


@pytest.mark.undrawn(except_on=3)
def test_what_cannot_predict_is_explained(one_or_three, pbc, tmp_path):
    out = ("-o", tmp_path / "p.csv")
    one_or_three.json("average", pbc, *SIX, "-o", tmp_path / "good")
    assert "'stage' is missing" in one_or_three.refusal("predict", tmp_path / "good", PBC, *out)
    assert "not a model file" in one_or_three.refusal("predict", pbc, pbc, *out)
    assert "--at takes times" in one_or_three.refusal("predict", tmp_path / "good", pbc, "--at", "soon", *out)
    diverging = ("--method", "gei1", "--blocks", 2, "--as-published", "--rounds", 500)
    assert one_or_three.cli("average", pbc, *SIX, *diverging, "-o", tmp_path / "bad").status == 3
    assert "did not converge" in one_or_three.refusal("predict", tmp_path / "bad", pbc, *out)


@pytest.mark.undrawn
def test_a_model_file_does_not_grow_with_the_rows(serial, tmp_path):
    shapes = []
    for rows in (100, 50_000):
        serial.json("average", write_hdf5(tmp_path / "d.h5", *simulated(rows, [1.0])), "-o", tmp_path, "--force")
        with h5py.File(tmp_path / "model.h5") as file:
            shapes.append((file.id.get_filesize(), file["curve/residuals"].shape))
    assert shapes[0] == shapes[1]


def test_text_stays_text_in_spreadsheets_and_figures(serial, tmp_path):
    name = r"=cost_$\oops$"
    path = write_table(tmp_path / "t.csv", **B, who=["@a", "-1", *"bcdefg"], **{name: ["+low", "_$\\high$"] * 4})
    serial.json("average", path, "--id", "who", "-o", tmp_path / "fit")
    serial.json("predict", tmp_path / "fit", path, "-o", tmp_path / "p.csv")
    serial.json("km", path, "--by", name, "-o", tmp_path / "km")
    assert read_table(tmp_path / "fit/coefficients.csv")["term"][2].startswith("'=cost")
    assert read_table(tmp_path / "p.csv")["id"][:2] == ["'@a", "-1"]
    assert read_table(tmp_path / "km/kaplan_meier.csv")["group"][0] == "'+low"


def test_info_describes_a_table(one_or_three):
    found = one_or_three.json("info", PBC, *PBC_OUTCOME, "--covariates", "age,sex")
    assert (found["rows"], found["events"], found["bytes"]) == (418, 161, PBC.stat().st_size)
    assert found["means"] == pytest.approx({"age": numbers(read_table(PBC)["age"]).mean(), "sex[m]": 44 / 418})


@pytest.mark.parametrize(("elapsed", "drawn"), [(0.5, False), (2.0, True)])
def test_only_long_work_draws_a_bar(monkeypatch, elapsed, drawn):
    clock, stream = [0.0], io.StringIO()
    monkeypatch.setattr(progress.time, "perf_counter", lambda: clock[0])
    with progress.watched(progress.Monitor(stream, terminal=True)) as monitor, progress.stage("reading"):
        clock[0] = elapsed
        progress.advance(1, 2)
    assert ("50%    2 s  reading" in stream.getvalue()) == drawn
    assert monitor.seconds() == {"reading": elapsed, "total": elapsed}
