"""Fits with formulas and with --splines: against R, and against the same columns made by hand."""

import json
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
from samples import FLCHAIN, FLCHAIN_OUTCOME, PBC, PBC_OUTCOME, ROOT, numbers, read_table, write_hdf5, write_table

import mpisurv
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError
from mpisurv.methods import COX, named
from mpisurv.metrics import apparent
from mpisurv.metrics.scores import Judge
from mpisurv.model.effects import effects
from mpisurv.model.file import load_model
from mpisurv.parallel.comm import SERIAL

R = json.loads((ROOT / "tests/expected/formulas.json").read_text())
COMPLETE = (*FLCHAIN_OUTCOME, "--drop-missing", "--where", "futime > 0")


def values(named):
    return list(named.values())


@pytest.mark.parametrize("command", ["cox", "aft"])
@pytest.mark.undrawn(except_on=3)
def test_fits_tests_and_predictions_match_r(one_or_three, tmp_path, command):
    expected = R[command]
    found = one_or_three.json(command, FLCHAIN, *COMPLETE, "--formula", R["formula"], "-o", tmp_path / "fit")
    assert found["log_likelihood"] == pytest.approx(expected["log_likelihood"], abs=1e-6)
    assert values(found["coefficients"]) == pytest.approx(expected["coefficients"], abs=1e-6)
    assert np.array(found["covariance"]) == pytest.approx(np.array(expected["covariance"]), rel=1e-4, abs=1e-9)
    assert [test["statistic"] for test in values(found["term_tests"])] == pytest.approx(expected["term_tests"], 1e-4)
    linearity = found["linearity_tests"]["ns(age, df = 4)"]
    assert (linearity["statistic"], linearity["df"]) == (pytest.approx(expected["linearity"], 1e-4), 6)
    assert found["concordance"] == pytest.approx(expected["concordance"], abs=1e-6)

    new = write_table(tmp_path / "new.csv", **R["new"])
    one_or_three.json("predict", tmp_path / "fit", new, "--at", 1000, "-o", tmp_path / "out.csv")
    predicted = read_table(tmp_path / "out.csv")
    assert numbers(predicted["linear_predictor"]) == pytest.approx(expected["predictor"], abs=1e-5)
    assert numbers(predicted["survival_at_1000"]) == pytest.approx(expected["survival"], abs=1e-6)
    loaded = mpisurv.load(tmp_path / "fit")
    assert loaded.formula == R["formula"]
    assert loaded.covariance_ == pytest.approx(np.array(found["covariance"])[-14:, -14:])

    if command == "cox":
        men = pd.read_csv(tmp_path / "fit/effects.csv").query("within == 'sex' and level == 'M'").iloc[[0, -1]]
        assert np.log(men.hazard_ratio).tolist() == pytest.approx(expected["age_in_men"], abs=1e-6)
        assert (np.log(men.upper / men.lower) / 3.919928).tolist() == pytest.approx(expected["its_error"], 1e-4)
        drawn = {"effects.png", "interactions.png"} <= {path.name for path in (tmp_path / "fit").iterdir()}
        assert drawn == one_or_three.draws


def test_an_effect_for_each_stratum(one_or_three, pbc, tmp_path):
    complete = tmp_path / "complete.csv"
    pd.read_csv(PBC).dropna().to_csv(complete, index=False)
    for data in ([pbc], [complete, *PBC_OUTCOME]):
        found = one_or_three.json("cox", *data, "--formula", "age + age:sex + log(bili)", "--strata", "sex")
        assert values(found["coefficients"]) == pytest.approx(R["stratified"]["coefficients"], abs=1e-6)
        assert found["concordance"] == pytest.approx(R["stratified"]["concordance"])


def test_a_numeric_stratum_stays_a_number_in_an_interaction(serial, pbc, tmp_path):
    pd.read_csv(PBC).dropna().to_csv(tmp_path / "complete.csv", index=False)
    options = "--formula", "age + age:edema", "--strata", "edema"
    outcome = *PBC_OUTCOME, "--censored-value", "0,1"  # or `score` would rank by absolute risk
    found = serial.json("cox", tmp_path / "complete.csv", *outcome, *options, "-o", tmp_path / "fit")
    assert found["coefficients"] == pytest.approx(serial.json("cox", pbc, *options)["coefficients"])
    scored = serial.json("score", tmp_path / "fit", tmp_path / "complete.csv")
    assert scored["concordance"] == pytest.approx(found["concordance"])


def test_a_loaded_model_takes_an_array_as_the_fitted_one_does(tmp_path):
    x, time, event = curved(200)
    y = {"time": time, "event": event}
    wide = np.c_[x[:, 0], x[::-1, 0], x[:, 1]]
    for name, data, formula in (
        ("frame", pd.DataFrame(x, columns=["a", "b"]), "b + a"),
        ("array", wide, "log(x3) + x1"),
    ):
        model = mpisurv.CoxRegression(formula=formula).fit(data, y)
        model.save(tmp_path / f"{name}.h5")
        with warnings.catch_warnings(action="ignore", category=mpisurv.FitWarning):
            assert mpisurv.load(tmp_path / f"{name}.h5").predict(np.asarray(data)) == pytest.approx(model.predict(data))


def test_equal_intervals_take_new_rows_beyond_their_ends(serial, pbc):
    assert serial.json("compare", pbc, "--formula", "cut(bili, 2) + age", "--methods", "cox")["warnings"] == []


def effects_of(fitted, tmp_path):
    fitted.save(tmp_path / "model.h5")
    return effects(load_model(tmp_path / "model.h5"))


def test_figures_hold_covariates_at_values_that_occur(tmp_path):
    table = pd.read_csv(PBC).assign(event=lambda table: table.status == 2, sex=lambda table: 1 + (table.sex == "m"))
    formula = "cut(age, c(-Inf, 50, Inf)) + I(bili/age) + ns(albumin, 2)*sex"
    found = effects_of(mpisurv.CoxRegression(formula=formula).fit(table, table[["time", "event"]]), tmp_path)
    assert 1 < next(effect for effect in found if effect.of.name == "bili").size < 10
    assert [contrast.within for contrast in found[-1].contrasts] == ["1", "2"]


def test_concordance_under_late_entry(one_or_three, tmp_path):
    table = pd.read_csv(FLCHAIN).query("futime > 0").dropna(subset="creatinine")
    table.assign(time=table.age + table.futime / 365.25).to_csv(tmp_path / "ages.csv", index=False)
    options = "--event", "death", "--entry", "age", "--formula", "log(kappa) + sex"
    found = one_or_three.json("cox", tmp_path / "ages.csv", *options)
    assert found["concordance"] == pytest.approx(R["late_entry"]["concordance"], abs=1e-6)


def curved(rows, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(0.1, 4, (rows, 2))
    log_time = np.sin(1.5 * x[:, 0]) + 0.3 * x[:, 1] + 0.5 * random.standard_normal(rows)
    limit = random.normal(1.5, 1, rows)
    return x, np.exp(np.minimum(log_time, limit)), log_time <= limit


def test_the_concordance_of_very_many_rows_is_that_of_a_sample(monkeypatch):
    x, time, event = curved(20_000)
    rows = Blocks.from_arrays(x, Outcomes(time, event))
    monkeypatch.setattr(apparent, "MOST_ROWS", 10_000)
    fit = COX().fit(rows)
    whole = Judge.of(rows.outcomes, SERIAL).concordance(x @ fit.model.slopes).harrell.value
    assert fit.concordance == pytest.approx(whole, abs=0.01)
    assert fit.remarks.details["concordance_rows"] == pytest.approx(10_000, abs=1)


@pytest.mark.parametrize(
    "command",
    [
        "average",
        "average --method os --blocks 2",
        "cox --average",
        "sequential --precision 0.3 --no-selection",
        "trace --lambda 0.05 --folds 2",
    ],
)
def test_every_regression_takes_a_formula(one_or_three, serial, tmp_path, command):
    x, time, event = curved(300)
    image = np.random.default_rng(1).standard_normal((300, 2, 2))
    raw = write_hdf5(tmp_path / "raw.h5", x.astype(np.float32), time, event, image=image)
    x = x.astype(np.float32).astype(float)
    ready = write_hdf5(
        tmp_path / "ready.h5", np.c_[np.log(x[:, 0]), x[:, 1], np.log(x[:, 0]) * x[:, 1]], time, event, image=image
    )
    found = one_or_three.json(*command.split(), raw, "--formula", "log(x1)*x2")
    assert values(found["coefficients"]) == pytest.approx(values(serial.json(*command.split(), ready)["coefficients"]))


def test_a_converted_file_keeps_its_formula(serial, tmp_path):
    formula = ("--formula", "ns(age, 3) + log(bili) + sex - chol")
    direct = serial.json("cox", PBC, *PBC_OUTCOME, *formula)["coefficients"]
    serial.json("convert", PBC, tmp_path / "sites", *PBC_OUTCOME, *formula, "--site", "edema")
    assert serial.json("cox", tmp_path / "sites")["coefficients"] == pytest.approx(direct)
    assert list(serial.json("cox", tmp_path / "sites", "--covariates", "age")["coefficients"]) == ["age"]
    assert list(serial.json("cox", tmp_path / "sites", "--formula", "log(age)")["coefficients"]) == ["log(age)"]
    assert serial.json("km", tmp_path / "sites", "--by", "sex")["rows"] == 418
    with h5py.File(next((tmp_path / "sites").iterdir())) as file:
        assert file.attrs["format_version"] == 2


def test_listed_candidates_may_name_a_formulas_terms(serial, pbc, tmp_path):
    (tmp_path / "models.txt").write_text("log(bili)\nns(age,df=3), log(bili)\nns(age, df = 3) sex\n")
    found = serial.json(
        "average", pbc, "--formula", "ns(age, df=3) + log(bili) + sex", "--candidates", tmp_path / "models.txt"
    )
    assert found["candidates"] == [["log(bili)"], ["ns(age, df = 3)", "log(bili)"], ["ns(age, df = 3)", "sex"]]


def test_compare_sets_formulas_against_each_other(one_or_three, serial, pbc):
    found = one_or_three.json("compare", pbc, "--formula", "age", "--formula", "age + log(bili)")
    assert list(found["methods"]) == ["cox ~ age", "cox ~ age + log(bili)"]
    alone = serial.json("compare", pbc, "--covariates", "age", "--methods", "cox")
    assert found["methods"]["cox ~ age"]["concordance"] == pytest.approx(alone["methods"]["cox"]["concordance"])
    assert found["methods"]["cox ~ age + log(bili)"]["differences"]["concordance"]["interval"][0] > 0.09


@pytest.mark.undrawn
def test_compare_takes_knots_from_the_training_rows_alone(serial, tmp_path):
    """Leaving a site out must give just the fit to the other, whose ages lie elsewhere."""
    sites = []
    for site in range(2):
        x, time, event = curved(200, site)
        sites.append(write_hdf5(tmp_path / f"site-{site}.h5", x + site, time, event))
    formula = ("--formula", "ns(x1, 4) + x2")
    found = serial.json("compare", *sites, *formula, "--methods", "cox", "--at", 2)["methods"]["cox"]["by_fold"]
    serial.json("cox", sites[1], *formula, "-o", tmp_path / "fit")
    assert found["brier_at_2"][0] == pytest.approx(
        serial.json("score", tmp_path / "fit", sites[0], "--at", 2)["brier_at_2"]
    )


@pytest.mark.parametrize("method", ["bj:splines", "cox:average:splines", "aft:lognormal:average:splines"])
def test_splines_learn_a_curve_and_leave_a_line_straight(method):
    x, time, event = curved(3000)
    model, _ = named(method).model(Blocks.from_arrays(x, Outcomes(time, event)))
    grid = np.linspace(0.3, 3.8, 30)

    def along(column):
        rows = np.full((30, 2), 2.0)
        rows[:, column] = grid
        return -model.risk(model.predictor(Blocks.from_arrays(rows, Outcomes.unknown(30))))

    assert np.corrcoef(along(0), np.sin(1.5 * grid))[0, 1] > 0.98
    assert np.corrcoef(along(1), grid)[0, 1] > 0.995


@pytest.mark.undrawn(except_on=3)
def test_splines_are_the_same_on_any_ranks_and_in_any_unit(on, tmp_path):
    x, time, event = curved(600)
    x = np.c_[x, np.arange(600) % 9, np.maximum(x[::-1, 0] - 3, 0)]  # too few values to bend, and too few knots
    found = []
    for size, factor in ((1, 1), (3, -1000)):
        path = write_hdf5(tmp_path / f"{size}.h5", x * factor, time, event)
        fit = on[size].json("average", path, "--splines", "-o", tmp_path / f"fit{size}")
        on[size].json("predict", tmp_path / f"fit{size}", path, "-o", tmp_path / f"{size}.csv")
        found.append(numbers(read_table(tmp_path / f"{size}.csv")["linear_predictor"]))
    assert found[0] == pytest.approx(found[1], abs=1e-3)
    assert list(fit["knots"]) == ["bend(x1)", "bend(x2)"]
    assert fit["knots"]["bend(x1)"] == pytest.approx(np.quantile(-1000 * x[:, 0], [0.05, 0.35, 0.65, 0.95]), rel=1e-14)


def test_splines_stay_level_in_the_far_tails():
    x, time, event = curved(600)
    model = mpisurv.ModelAveraging(formula="x1*x2", splines=True).fit(x, {"time": time, "event": event})
    top = np.quantile(x[:, 1], 0.995)
    inside, at_top, beyond = model.predict(np.array([[1, top - 0.1], [1, top], [1, top + 1]]))
    assert inside < at_top == pytest.approx(beyond)


def test_splines_need_averaging(serial, pbc):
    assert "--splines needs --average" in serial.refusal("cox", pbc, "--splines")


def test_subjects_who_arrive_in_batches_need_fixed_knots():
    x, time, event = curved(200)
    y = {"time": time, "event": event}
    with pytest.raises(InputError, match="subjects who have yet to come"):
        mpisurv.SequentialCox(0.1, formula="ns(x1, 2)").partial_fit(x, y)
    fixed = mpisurv.SequentialCox(9, formula="ns(x1, knots = 2, Boundary.knots = c(0, 4))", select=False)
    assert fixed.partial_fit(x, y).stopped_


def test_the_effect_of_one_factor_within_another(tmp_path):
    """With every cell in the model, it is the fit to the cells themselves."""
    table = pd.read_csv(PBC).assign(event=lambda table: table.status == 2)
    y = table[["time", "event"]]
    crossed = mpisurv.CoxRegression(formula="sex*cut(age, c(0, 50, Inf))").fit(table, y)
    cells = pd.DataFrame({"cell": np.where(table.age > 50, "old ", "young ") + table.sex})
    direct = mpisurv.CoxRegression(baseline={"cell": "old f"}).fit(cells, y)
    [effect] = effects_of(crossed, tmp_path)
    young, old = effect.contrasts
    assert (effect.of.name, young.within, old.within) == ("sex", "(0,50]", "(50,Inf]")
    assert (old.log_ratio[1], old.error[1]) == pytest.approx((direct.coef_[0], direct.standard_errors_[0]), 1e-5)
    assert len(crossed.plot("interactions").axes) == 1
