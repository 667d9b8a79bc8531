"""What users see of a penalised fit: its report and files, its classes, `compare`, and competing events."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

import mpisurv
from mpisurv.methods import COX, named
from mpisurv.penalised.path import PathFits

GENES = [f"g{at}" for at in range(1, 41)]
QUICK = ("--folds", 3)


@pytest.fixture(scope="module")
def cohort():
    """Age and two genes drive the event, and a third gene drives cause 2. Cause 3 is rare."""
    random = np.random.default_rng(3)
    frame = pd.DataFrame(random.standard_normal((120, 40)), columns=GENES).assign(age=random.normal(60, 10, 120))
    ends = np.column_stack(
        [
            random.exponential(6, 120),
            random.exponential(np.exp(frame.g2 - frame.g1 - (frame.age - 60) / 20)),
            random.exponential(3 * np.exp(-1.5 * frame.g3)),
        ]
    )
    status = np.where(np.arange(120) < 8, 3, ends.argmin(axis=1))
    return frame.assign(g1=frame.g1 / 100, time=ends.min(axis=1), event=status == 1, status=status)


@pytest.fixture(scope="module")
def table(cohort, tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / "t.csv"
    cohort.drop(columns="status").to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def arrays(cohort):
    return cohort[["age", *GENES]], cohort[["time", "event"]]


@pytest.fixture(scope="module")
def stack(arrays):
    return mpisurv.CoxRegression(penalty="stack", adjust=0, folds=3).fit(*arrays)


@pytest.mark.undrawn
def test_the_files_give_back_the_model(one_or_three, table, stack, tmp_path):
    found = one_or_three.json("cox", table, "--penalty", "stack", "--adjust", "age", *QUICK, "-o", tmp_path)
    assert [found["coefficients"][name] for name in stack.coef_names_] == pytest.approx(stack.coef_, rel=1e-3, abs=1e-5)
    assert found["selected"] == stack.selected_terms_
    assert {"g1", "g2"} <= set(found["selected"])
    assert found["held_out"]["columns_help"]
    assert not {"standard_errors", "weights", "lambda"} & set(found)

    fits = pd.read_csv(tmp_path / "path.csv").merge(pd.read_csv(tmp_path / "cross_validation.csv"))
    assert fits.coefficient.all()
    assert (fits.coefficient * fits.weight).groupby(fits.term).sum().to_dict() == pytest.approx(found["coefficients"])
    columns = pd.read_csv(tmp_path / "coefficients.csv", index_col="term")
    deviation = pd.read_csv(table).g1.std(ddof=0)
    assert columns.per_standard_deviation["g1"] == pytest.approx(found["coefficients"]["g1"] * deviation)


def test_the_summary_is_short_and_ranks_by_standard_deviations(stack, arrays):
    text = stack.summary().text
    shown = [line.split()[0] for line in text.splitlines() if line.startswith("  g")]
    effects = (arrays[0].std() * stack.coef_).abs().drop("age")
    assert shown == list(effects[effects > 0].nlargest(15).index)
    assert "optimistic" in text


def test_the_figures_name_the_leading_columns(stack):
    assert {"g1", "g2"} <= {text.get_text() for text in stack.plot("path").axes[0].get_legend().texts}
    assert stack.plot().axes[0].get_yticklabels()[0].get_text() == "age"
    assert stack.plot("cross_validation").axes[1].lines[0].get_ydata() == pytest.approx(
        stack.paths_["ridge"].losses[1:]
    )


@pytest.mark.parametrize("kind", [mpisurv.CoxRegression, mpisurv.ModelAveraging])
def test_noise_is_said_to_add_nothing(arrays, kind):
    x, y = arrays
    report = kind(penalty="lasso", adjust="age", folds=3).fit(x.drop(columns=GENES[:30]), y).summary()
    assert "add nothing" in report.text
    assert json.loads(report.json({}))["held_out"]["columns_help"] is False


def test_a_model_is_pickled_saved_and_searched(stack, arrays, tmp_path):
    x, y = arrays
    stack.save(tmp_path / "m.h5")
    loaded = mpisurv.load(tmp_path / "m.h5")
    assert loaded.predict_survival(x, 1) == pytest.approx(stack.predict_survival(x, 1))
    assert (loaded.paths_, loaded.standard_errors_, stack.strength_) == (None, None, None)
    assert (pickle.loads(pickle.dumps(stack)).selected_ == stack.selected_).all()
    search = GridSearchCV(mpisurv.CoxRegression(penalty="lasso"), {"strength": [9, 0.1]}, cv=2).fit(x, y)
    assert search.best_estimator_.strength_ == 0.1


def test_a_curve_is_drawn_with_no_band(arrays):
    model = mpisurv.CoxRegression(formula="ns(age, df = 2) + g1 + g2", penalty="ridge", strength=0.1, adjust="age")
    assert not model.fit(*arrays).plot("effects").axes[0].collections


def test_a_wild_adjuster_is_found_inside_a_spline(arrays):
    x, y = arrays
    model = mpisurv.CoxRegression(formula="ns(age, df = 2) + g1", penalty="ridge", strength=0.1, adjust="age")
    with pytest.warns(mpisurv.FitWarning) as warned:
        model.fit(x.assign(age=x.age.mask(x.index == 20, 99999)), y)
    assert any("wild values in 1 row" in str(each.message) for each in warned)


def test_adjusters_join_the_covariates(serial, table):
    words = ("--penalty", "lasso", "--lambda", 0.05, "--covariates", "g1,G2", "--adjust", "age,g2")
    assert list(serial.json("cox", table, *words)["coefficients"]) == ["age", "g1", "g2"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("average --penalty stack --blocks 2", "--blocks does not go with --penalty"),
        ("cox --penalty stack --fine-gray", "--fine-gray does not go with --penalty"),
        ("compare --methods cox --adjust age", "none is named"),
        ("compare --methods adjusters", "needs --adjust"),
    ],
)
def test_what_means_nothing_is_refused(serial, table, words, message):
    assert message in serial.refusal(*words.split(), table)


@pytest.mark.parametrize("given", [{"residuals": True}, {"adjust": 1.5}, {"adjust": 99}])
def test_bad_parameters_are_refused(arrays, given):
    with pytest.raises(mpisurv.InputError, match=r"residuals|adjust|no column 99"):
        mpisurv.CoxRegression(penalty="lasso", **given).fit(*arrays)


def test_a_name_takes_an_exponent():
    assert named("cox:ridge:lambda=1e-3") == COX(penalty="ridge", strength=0.001)


def test_the_rival_of_the_adjusters_is_their_plain_fit(one_or_three, table):
    words = ("compare", table, "--folds", 2, "--methods")
    found = one_or_three.json(*words, "adjusters,cox:lasso:lambda=0.1", "--adjust", "age,g9")["methods"]
    plain = one_or_three.json(*words, "cox", "--covariates", "age,g9")["methods"]["cox"]
    assert found["adjusters"]["integrated_brier"] == pytest.approx(plain["integrated_brier"], rel=1e-3)
    assert found["cox:lasso:lambda=0.1"]["concordance"] > plain["concordance"] + 0.1


def test_wide_data_get_penalised_rivals(serial, table, monkeypatch):
    monkeypatch.setattr("mpisurv.rivals.PENALISED", ("cox:ridge:lambda=1",))
    assert list(serial.json("compare", table, "--folds", 2)["methods"]) == ["cox:ridge:lambda=1"]


def test_each_competing_cause_gets_the_model_that_its_cases_allow(cohort, arrays):
    x = arrays[0]
    settings = {"penalty": "lasso", "strength": 0.1, "adjust": "age"}
    model = mpisurv.CoxRegression(event="status", event_value=1, **settings).fit(x, cohort[["time", "status"]])
    found = model.summary().document["competing_models"]
    common = mpisurv.CoxRegression(**settings).fit(x, {"time": cohort.time, "event": cohort.status == 2})
    rare = mpisurv.CoxRegression().fit(x[["age"]], {"time": cohort.time, "event": cohort.status == 3})
    assert list(found["2"]["coefficients"].values()) == pytest.approx(common.coef_)
    assert list(found["3"]["coefficients"].values()) == pytest.approx([*rare.coef_, *np.zeros(40)])
    assert "only 8 cases" in found["3"]["note"]
    assert (model.predict_incidence(x, 2).sum(axis=1) <= 1 + 1e-9).all()


def test_few_clusters_make_few_folds_and_no_talk_of_robust_errors(serial, cohort, tmp_path):
    cohort[["time", "event", "g1", "g2"]].assign(clinic=np.arange(120) % 4).to_csv(tmp_path / "t.csv", index=False)
    found = serial.json("cox", tmp_path / "t.csv", "--cluster", "clinic", "--penalty", "ridge")
    assert found["held_out"]["folds"].startswith("4 folds of whole clusters")
    assert "robust" not in json.dumps(found)


def test_folds_check_a_given_lambda(arrays):
    alone, checked = (mpisurv.CoxRegression(penalty="ridge", strength=1, folds=each).fit(*arrays) for each in (None, 2))
    assert checked.coef_ == pytest.approx(alone.coef_, rel=1e-4)
    assert alone.paths_["ridge"].losses is None
    assert "from 2 folds" in " ".join(str(checked.summary()).split())


@pytest.mark.parametrize(("failing", "is_used"), [(lambda penalty: 0 < penalty < 0.05, False), (lambda _: True, True)])
def test_only_the_fits_in_the_model_must_converge(arrays, monkeypatch, failing, is_used):
    monkeypatch.setattr(PathFits, "converged", property(lambda path: not failing(path.fits[0].strengths[-1])))
    x, y = arrays
    with pytest.warns(Warning, match="did not converge"):
        model = mpisurv.CoxRegression(penalty="stack", folds=2).fit(x[["g1", "g2", *GENES[20:]]], y)
    assert ("NOT CONVERGED" in str(model.summary())) == is_used
