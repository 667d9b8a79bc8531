"""The Python classes: against R and the command line, and inside scikit-learn."""

import json
import pickle
import re
import subprocess
import sys
import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from samples import B_ENTRY, B_G, B_Z, PBC, PBC_OUTCOME, ROOT, B, numbers, read_table, simulated
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mpisurv
from mpisurv import (
    AFTRegression,
    CoxRegression,
    FitWarning,
    InputError,
    KaplanMeier,
    ModelAveraging,
    SequentialCox,
    TraceRegression,
)
from mpisurv.report.report import Report

pytestmark = pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")

R = json.loads((ROOT / "tests/expected/regressions.json").read_text())
TABLE = pd.read_csv(PBC)
STAGED = TABLE.dropna(subset="stage")
X, Y = STAGED[["age", "bili", "albumin", "edema", "stage"]], STAGED[["time", "status"]]
DEATH = {"event": "status", "event_value": 2}
NONE_COMPETING = {**DEATH, "censored_value": [0, 1]}
B_Y = {"time": B["time"], "event": B["event"]}


def test_cox_is_rs():
    model, expected = CoxRegression(categorical="stage", **NONE_COMPETING).fit(X, Y), R["cox_pbc"]
    assert model.coef_names_[-4:] == ["edema", "stage[2]", "stage[3]", "stage[4]"]
    assert model.coef_ == pytest.approx(expected["coefficients"])
    assert model.standard_errors_ == pytest.approx(expected["standard_errors"])
    assert model.predict_survival(X[:4], 1000)[:, 0] == pytest.approx(expected["survival"])
    assert model.score(X, Y) == pytest.approx(expected["concordance"])


def test_strata_and_late_entry_are_rs():
    x = STAGED[["sex", "age", "bili", "edema", "albumin"]]
    model = CoxRegression(strata=["edema", "sex"], **NONE_COMPETING).fit(x, Y)
    assert model.coef_ == pytest.approx(R["cox_pbc_strata"]["coefficients"])
    assert model.predict_survival(x[:4], 1000)[:, 0] == pytest.approx(R["cox_pbc_strata"]["survival"])
    report = model.evaluate(x, Y, 1000).document
    assert report["concordance"] == pytest.approx(R["cox_pbc_strata"]["concordance"])
    assert 0 < report["brier_at_1000"] < report["null_brier"]["1000"]
    assert CoxRegression(strata="g").fit({"z": B_Z, "g": B_G}, B_Y).coef_ == pytest.approx([-0.129142], abs=1e-6)
    late = CoxRegression("breslow").fit(B["x"], {**B_Y, "entry": B_ENTRY})
    assert late.coef_ == pytest.approx([0.708022], abs=1e-6)
    assert -np.log(late.predict_survival([0], 7)) == pytest.approx(0.652455, abs=1e-6)
    with pytest.raises(InputError, match="no column 'entry' in y"):
        late.score(B["x"], B_Y)
    with pytest.raises(InputError, match="the stratum '0, x', which the model never saw"):
        model.predict_survival(x[1:2].assign(sex="x"), 1000)


def write_only_the_model(report, folder, *_):
    """Figures take time."""
    report.files["model.h5"](folder / "model.h5")
    return report


@pytest.mark.parametrize(
    ("model", "command"),
    [
        (ModelAveraging(), "average"),
        (ModelAveraging("os", blocks=2, horizon=3000), "average --method os --blocks 2 --horizon 3000"),
        (CoxRegression(strata="edema", baseline={"sex": "m"}), "cox --strata edema --baseline sex=m"),
        (CoxRegression(categorical="trt", missing_level="trt"), "cox --categorical trt --missing-level trt"),
        (
            AFTRegression("log-normal", average=True, min_time=99),
            "aft --distribution lognormal --average --min-time 99",
        ),
        (SequentialCox(0.1, start=350), "sequential --precision 0.1 --start 350"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_python_and_the_command_line_share_one_fit_and_one_model_file(serial, tmp_path, monkeypatch, model, command):
    monkeypatch.setattr(Report, "write", write_only_the_model)
    columns, y = ["age", "sex", "bili", "edema", *["trt"] * ("trt" in command)], TABLE[["time", "status"]]
    name, *options = command.split()
    theirs = serial.json(name, PBC, *PBC_OUTCOME, "--covariates", ",".join(columns), *options, "-o", tmp_path / "cli")
    ours = clone(model).set_params(**DEATH).fit(TABLE[columns], y)
    assert ours.summary().document["coefficients"] == pytest.approx(theirs["coefficients"], rel=1e-10)
    assert ours.intercept_ == pytest.approx(theirs["coefficients"].get("intercept", 0))

    ours.save(tmp_path / "python.h5")
    serial.json("predict", tmp_path / "python.h5", PBC, "--at", 1000, "-o", tmp_path / "p.csv")
    concordance, written = (
        serial.json("score", tmp_path / "python.h5", PBC)["concordance"],
        read_table(tmp_path / "p.csv"),
    )
    loaded = mpisurv.load(tmp_path / "cli")
    assert type(loaded) is type(model)
    for each in (ours, loaded, pickle.loads(pickle.dumps(ours))):
        assert each.predict(TABLE) == pytest.approx(numbers(written["linear_predictor"]), rel=1e-9)
        assert each.predict_median(TABLE) == pytest.approx(numbers(written["median_time"]), rel=1e-9, nan_ok=True)
        assert each.predict_survival(TABLE, [5, 1000])[:, 1] == pytest.approx(numbers(written["survival_at_1000"]))
        assert each.score(TABLE, y) == pytest.approx(concordance)


def test_images_are_fitted_and_prepared_as_on_the_command_line(serial, tmp_path, monkeypatch):
    monkeypatch.setattr(Report, "write", write_only_the_model)
    x, time, event = simulated(100, [0.5, 1.0, 1.0, 0, 0, 0, 0])
    raw, y = np.expm1(x[:, 1:].reshape(100, 2, 3) + 5), pd.DataFrame({"time": time, "event": event})
    np.savez(tmp_path / "i.npz", images=raw, id=np.arange(100))
    y.assign(age=x[:, 0]).to_csv(tmp_path / "t.csv", index_label="id")
    pictures = ("--id", "id", "--images", tmp_path / "i.npz", "--image-scale", "log1p")
    theirs = serial.json("trace", tmp_path / "t.csv", *pictures, "--lambda", 0.1, "-o", tmp_path / "cli")
    frame = pd.DataFrame({"age": x[:, 0], "image": list(np.log1p(raw))})
    ours = TraceRegression(0.1).fit(frame, y)
    assert ours.theta_ == pytest.approx(np.array(theirs["theta"]), abs=1e-5)
    assert (ours.strength_, ours.images_help_) == (0.1, True)
    by_hand = ours.intercept_ + x[:, 0] * ours.coef_ + np.tensordot(np.log1p(raw), ours.theta_)
    assert ours.predict(frame) == pytest.approx(by_hand)
    assert mpisurv.load(tmp_path / "cli").predict({"image": raw, "age": x[:, 0]}) == pytest.approx(by_hand, abs=1e-4)
    with pytest.raises(InputError, match=r"shape \(3, 2\), and the model takes \(2, 3\)"):
        ours.predict({"image": raw.transpose(0, 2, 1), "age": x[:, 0]})
    assert cross_val_score(TraceRegression(0.2, folds=2), np.log1p(raw), y, cv=2).min() > 0.65


@pytest.mark.parametrize(
    ("model", "sign"), [(CoxRegression(), -1), (SequentialCox(0.5), -1), (AFTRegression(), 1), (ModelAveraging(), 1)]
)
def test_risk_and_score_run_one_way_whichever_way_predict_does(model, sign):
    x, time, event = simulated(200, [1.5])
    y = {"time": time, "event": event}
    assert model.fit(x, y).score(x, y) > 0.75
    assert np.sign(np.diff(model.predict([0, 1]))) == sign
    assert np.diff(model.predict_risk([0, 1])) < 0 < np.diff(model.predict_median([0, 1]))


@pytest.mark.parametrize("model", [CoxRegression(), KaplanMeier()])
def test_a_pipeline_scores_with_metadata_routing_on(model):
    x, time, event = simulated(80, [1.0, 0.5])
    y = np.rec.fromarrays([event, time])
    pipeline = make_pipeline(StandardScaler(), model).fit(x, y)
    expected = pipeline.score(x, y)
    with config_context(enable_metadata_routing=True):
        assert pipeline.score(x, y) == expected
    assert pipeline.score(x, y, sample_weight=np.ones(80)) == pytest.approx(pipeline.score(x, y))


def test_kaplan_meier_by_hand():
    whole = KaplanMeier().fit(B_Y)
    assert whole.predict_survival(times=[1, 3, 7]) == pytest.approx(np.array([[1, 5 / 8, 15 / 32]]))
    assert whole.medians_ == {"all": 7}
    groups = KaplanMeier("g").fit({"z": B_Z, "g": B_G}, B_Y)
    new = {"g": ["b", "A"]}
    assert groups.predict_survival(new, [3, 11]) == pytest.approx(np.array([[0.5, np.nan], [0.75, 0.375]]), nan_ok=True)
    assert groups.predict(new) == pytest.approx([3 + 5 * 0.5 + 2 * 0.25, 2 + 5 * 0.75 + 3 * 0.375])
    assert (groups.log_rank_.df, whole.log_rank_, whole.score(None, B_Y)) == (1, None, 0.5)
    assert groups.score({"g": B_G}, B_Y) == CoxRegression().fit({"g": B_G}, B_Y).score({"g": B_G}, B_Y)
    with pytest.raises(InputError, match="has the level 'c'"):
        groups.predict({"g": ["c"]})


def test_listed_candidates_use_only_their_columns():
    model = ModelAveraging(candidates=[["bili"], ["bili", "albumin"]], **DEATH).fit(X, Y)
    assert (model.coef_names_, model.candidates_) == (["bili", "albumin"], [["bili"], ["bili", "albumin"]])
    assert model.coef_[1] == pytest.approx(model.weights_[1] * model.largest_coef_[1])
    assert model.standard_errors_ is None
    assert model.largest_standard_errors_.shape == (2,)


def test_in_a_pipeline_and_a_grid_search():
    coding = make_column_transformer(
        (OneHotEncoder(drop="first"), ["stage"]), (StandardScaler(), ["age"]), remainder="drop", sparse_threshold=1
    )
    search = GridSearchCV(
        make_pipeline(coding, AFTRegression(**DEATH)), {"aftregression__distribution": ["weibull", "lognormal"]}, cv=2
    ).fit(X, Y)
    x, direct = X[["stage", "age"]], AFTRegression(search.best_params_.popitem()[1], categorical="stage", **DEATH)
    by_hand = [direct.fit(x.iloc[a], Y.iloc[a]).score(x.iloc[b], Y.iloc[b]) for a, b in KFold(2).split(x)]
    assert search.best_score_ == pytest.approx(np.mean(by_hand))
    assert search.predict(X) == pytest.approx(direct.fit(x, Y).predict(x))
    with pytest.raises(NotFittedError):
        clone(direct).predict(x)


def test_a_failed_fit_leaves_no_model_to_predict_from():
    model = CoxRegression().fit(B["x"], B_Y)
    with pytest.raises(InputError):
        model.fit([1] * 8, B_Y)
    with pytest.raises(NotFittedError):
        model.predict([1])
    with pytest.warns(ConvergenceWarning, match="'x1' is unbounded") as caught:
        model.fit([1, 1, 0, 0], {"time": [1, 2, 3, 4], "event": [1] * 4})
    assert (caught[0].filename, model.converged_) == (__file__, False)
    with pytest.raises(InputError, match=r"did not converge.*unbounded"):
        model.predict([1])


def test_messages_name_parameters_and_not_flags():
    with pytest.warns(FitWarning, match="use `strata`"):
        model = CoxRegression().fit(np.arange(200) % 2, {"time": crossing_times(), "event": np.ones(200)})
    assert "use `strata`" in " ".join(model.summary().text.split())
    with pytest.raises(InputError, match="`as_published` has no meaning with `method` bj"):
        ModelAveraging(as_published=True).fit(B["x"], B_Y)
    with pytest.raises(InputError, match="ModelAveraging without `method`, CoxRegression, AFTRegression"):
        ModelAveraging("full").fit(B["x"], {**B_Y, "entry": B_ENTRY})


def crossing_times():
    """Odd rows fail very early or very late, and even ones in between."""
    rows = np.arange(200)
    return np.select([rows % 4 == 1, rows % 4 == 3], [rows, 2000 + rows], 1000 + rows)


def test_saving_loses_nothing_unasked(tmp_path):
    first, second = CoxRegression().fit(B["x"], B_Y), CoxRegression().fit(B_Z, B_Y)
    first.save(tmp_path / "m.h5")
    first.save(str(tmp_path / "m.h5"))
    with pytest.raises(InputError, match=r"already exists.*`force`"):
        second.save(tmp_path / "m.h5")
    assert mpisurv.load(tmp_path / "m.h5").coef_ == first.coef_
    second.save(tmp_path / "m.h5", force=True)
    assert mpisurv.load(tmp_path / "m.h5").predict([[3.0]]) == second.predict([3])

    with pytest.raises(InputError, match="would be a folder"):
        first.save(tmp_path / "m.pkl")

    folder = tmp_path / "fit"
    folder.mkdir()
    for name in ("model.h5", "summary.json", "weights.png", "notes.txt"):
        (folder / name).write_text("earlier")
    with pytest.raises(InputError, match="already exists"):
        first.save(folder)
    with pytest.raises(InputError, match="results of a fit"):
        KaplanMeier().fit(B_Y).save(folder, force=True)
    first.save(folder, force=True)
    assert {"report.html", "notes.txt"} <= (left := {path.name for path in folder.iterdir()})
    assert "weights.png" not in left
    assert mpisurv.load(folder).coef_ == first.coef_


def test_a_notebook_shows_the_summary_and_the_figures():
    model = CoxRegression().fit({"<b>": B["x"]}, B_Y)
    shown = model._repr_mimebundle_()
    assert "0.9011" in shown["text/plain"]
    assert "&lt;b&gt;" in shown["text/html"]
    drawing = model.plot_survival({"<b>": [0, 1]}, ["low", "high"])
    assert drawing.axes[0].lines[1].get_ydata()[-1] == model.predict_survival({"<b>": [1]}, 12)
    assert drawing._repr_png_().startswith(b"\x89PNG")
    assert "Hazard ratios" in model.plot().get_suptitle()
    with pytest.raises(InputError, match="'baseline_hazard'"):
        model.plot("weights")


def arrivals():
    x, time, event = simulated(300, [-1.0, 0.0], seed=2)
    site = np.where(
        np.arange(300) < 40, np.array(["a", "b"])[np.arange(300) % 2], np.array(["a", "b", "c"])[np.arange(300) % 3]
    )
    return pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "site": site}), pd.DataFrame({"time": time, "event": event})


@pytest.mark.parametrize("edges", [[*range(9), *range(60, 301, 60)], [0, 70, 300]])
def test_partial_fit_stops_where_fit_does(edges):
    x, y = arrivals()
    whole, model, statuses = SequentialCox(0.25).fit(x, y), SequentialCox(0.25), []
    for start, stop in pairwise(edges):
        statuses.append(model.partial_fit(x[start:stop], y[start:stop]).status_)
        model = pickle.loads(pickle.dumps(model))
    assert (statuses[0], statuses[-1]) == ("waiting" if edges[1] == 1 else "exhausted", "stopped")
    assert 70 < model.subjects_ == whole.subjects_ < 300
    assert model.coef_ == pytest.approx(whole.coef_)
    assert model.selected_.tolist() == [True, False, False, False]
    assert x["u"][0].tobytes() not in pickle.dumps(model)
    with pytest.warns(FitWarning, match="already stopped"):
        model.partial_fit(x, y)


def test_partial_fit_goes_on_from_fit_and_survives_a_bad_batch():
    x, y = arrivals()
    model = SequentialCox(0.01).fit(x[:60], y[:60])
    with pytest.raises(InputError, match="'time' is negative in 1 row: row 60"):
        model.partial_fit(x[60:61], y[60:61].assign(time=-1))
    with pytest.raises(InputError, match="Only some of the rows of X have 'v'"):
        model.partial_fit(x[60:61].drop(columns="v"), y[60:61])
    with warnings.catch_warnings(action="error"):
        model.partial_fit(x[["site", "v", "u"]][60:63], y[60:63])
    assert model.subjects_ == 63
    assert model.coef_ == pytest.approx(SequentialCox(0.01).fit(x[:63], y[:63]).coef_)
    with pytest.warns(FitWarning, match="still no estimate. Column 'v' is constant"):
        stuck = SequentialCox(0.3).partial_fit(x.assign(v=1), y)
    with pytest.raises(NotFittedError, match="'v' is constant"):
        stuck.predict(x)


def test_the_exports_are_lazy_and_type_checkers_see_them():
    script = "import sys, mpisurv; assert 'CoxRegression' in dir(mpisurv) and 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert re.findall(r"import (\w+) as", (ROOT / "mpisurv/__init__.pyi").read_text()) == mpisurv.__all__


def test_without_comm_the_classes_import_and_fit_with_no_mpi(monkeypatch):
    monkeypatch.delattr(mpisurv, "estimators")
    for name in [name for name in sys.modules if name.startswith("mpisurv.estimators")]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("mpi4py", "mpisurv.parallel.borrowed", "mpisurv.parallel.mpi", "mpisurv.parallel.library"):
        monkeypatch.setitem(sys.modules, name, None)  # which makes importing it an error
    assert mpisurv.CoxRegression is not CoxRegression
    assert mpisurv.CoxRegression().fit(B["x"], B_Y).coef_ == pytest.approx([0.901099], abs=1e-6)
