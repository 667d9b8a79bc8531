"""Absolute risks, restricted means and survival from a given time."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import INFERENCE, PBC, PBC_OUTCOME, ROOT, reference_cohort, share, write_table

import mpisurv
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Term
from mpisurv.errors import InputError
from mpisurv.methods import SEQUENTIAL, named
from mpisurv.model.curves import HazardCurve
from mpisurv.model.file import model_bytes, model_from_bytes

COHORT = reference_cohort("pbc")
THREE = ["age", "logbili", "albumin"]
SCHEMA = Schema((Term("a"), Term("b")), causes=("other",))
pytestmark = pytest.mark.undrawn


def competing(rows, spread=0.0, seed=0):
    """x and outcomes. Both causes have Weibull times, of different shapes, and `a` hastens both."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, 2))
    errors = np.log(random.exponential(size=(2, rows)))
    own = np.exp(-0.5 * x[:, 0] + 0.3 * x[:, 1] + 0.7 * np.exp(spread * x[:, 1]) * errors[0])
    times = np.array([random.uniform(0.5, 4, rows), own, np.exp(0.3 - 0.6 * x.sum(axis=1) + 1.2 * errors[1])])
    first = times.argmin(axis=0)
    return x, Outcomes(times.min(axis=0), first == 1, competing=(first == 2).astype(np.uint8))


def aalen_johansen(outcomes, times):
    """The risk of the event, with no ties."""
    outcomes = outcomes[np.argsort(outcomes.time)]
    at_risk = np.arange(len(outcomes), 0, -1)
    free = np.append(1, np.cumprod(1 - outcomes.of_any_cause.event / at_risk)[:-1])
    return np.array([(free * outcomes.event / at_risk)[outcomes.time <= time].sum() for time in times])


def literal_survival(model, rows, grid):
    """The recursion, on a grid with every step and many times between. Also the chance of no event of any kind."""
    others = [replace(rows, linear=linear, spread=None) for linear in rows.competing.T] if model.competitors else []
    curves = zip([model.curve, *(each.curve for each in model.competitors)], [rows, *others], strict=True)
    hazards = np.array([curve.hazard(own, grid) for curve, own in curves]).clip(max=1e100)
    assert np.exp(-hazards[0, :, 700]) == pytest.approx(model.curve.survival(rows, grid[700]))
    rises = np.diff(hazards, prepend=0).clip(min=0) * (grid > rows.since[:, None])
    total = rises.sum(axis=0)
    free = np.exp(-np.cumsum(np.pad(total, ((0, 0), (1, 0)))[:, :-1], axis=1))
    return 1 - np.cumsum(free * -np.expm1(-total) * rises[0] / np.maximum(total, 1e-300), axis=1), free * np.exp(-total)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_absolute_risks_are_those_of_r(one_or_three, ties, tmp_path):
    case = INFERENCE["cause_specific"]
    fit = one_or_three.json(
        "cox", PBC, *PBC_OUTCOME, "--formula", "age + log(bili) + albumin", "--ties", ties, "-o", tmp_path / "fit"
    )
    transplant = list(fit["competing_models"]["1"]["coefficients"].values())
    assert transplant == pytest.approx(case[ties]["coefficients"][0], rel=1e-7)
    assert pd.read_csv(tmp_path / "fit/competing_events.csv").coefficient.tolist() == pytest.approx(transplant)

    age, logbili, albumin = np.transpose(case["new"])
    new = write_table(tmp_path / "new.csv", age=age, bili=np.exp(logbili), albumin=albumin)
    note = one_or_three.json("predict", tmp_path / "fit", new, "--at", "365,1826,3652", "-o", tmp_path / "out.csv")
    assert "There are no intervals for absolute risks under competing events." in note["notes"]
    found = pd.read_csv(tmp_path / "out.csv")
    death, other, free, survival = (
        found[[f"{name}_at_{time}" for time in case["times"]]].to_numpy()
        for name in ("risk", "risk_of_1", "event_free", "survival")
    )
    assert np.stack([other, death], axis=1) == pytest.approx(np.array(case[ties]["incidence"]), rel=1e-6)
    assert death + other + free == pytest.approx(1, abs=1e-12)
    assert death + survival == pytest.approx(1, abs=1e-12)


@pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")
def test_restricted_means_and_conditional_curves_are_those_of_r(serial, tmp_path):
    case = INFERENCE["cox_curves"]
    expected = case["efron"]
    new = pd.DataFrame(case["new"], columns=THREE).assign(open_for=[2, 2.9])
    model = mpisurv.CoxRegression(time="years", event="death").fit(COHORT[THREE], COHORT[["years", "death"]])
    assert model.predict_restricted_mean(new, 10) == pytest.approx(expected["rmst"], rel=1e-7)
    conditional = np.exp(-np.array(expected["given"]["hazard"]))
    for given in (2.5, "open_for", new.open_for):
        assert model.predict_survival(new, case["times"], given) == pytest.approx(conditional, rel=1e-6)
    assert model.predict_survival_interval(new, case["times"], 2)[0] == pytest.approx(
        np.array(expected["given"]["lower"]), rel=1e-5
    )

    from_zero = mpisurv.CoxRegression().fit(COHORT[THREE], {"time": COHORT.years - 1, "event": COHORT.death})
    lower, _ = from_zero.predict_survival_interval(new, [2, 4, 9])
    assert lower == pytest.approx(np.array(expected["lower"]), rel=1e-5)

    model.save(tmp_path / "model.h5")
    pd.concat([new, new[:1].assign(open_for=12)]).to_csv(tmp_path / "new.csv", index=False)
    asked = ("predict", tmp_path / "model.h5", tmp_path / "new.csv", "-o", tmp_path / "out.csv", "--force")
    note = serial.json(*asked, "--at", "1,5", "--given", "open_for", "--mean-to", 10)
    assert "In 1 row, first row 3, the given time is past the end" in note["warnings"][0]
    found = pd.read_csv(tmp_path / "out.csv")
    assert "In 1 row, the given time is already past" in note["warnings"][1]
    assert found.survival_at_1[:2].tolist() == [1, 1]
    assert found.survival_at_5_upper[:2].tolist() == pytest.approx(np.array(expected["given"]["upper"])[:, 1], rel=1e-5)
    assert found.remaining_median[1] == pytest.approx(4 - 2.9)  # its hazard passes log 2 between 3 and 5
    steps = model.predict_survival(new, np.arange(3, 10), "open_for").sum(axis=1)
    assert found.remaining_mean[:2].tolist() == pytest.approx(3 - new.open_for + steps)
    assert found.reason.isna().tolist() == [True, True, False]
    assert found.filter(regex="_at_|_mean|median_time|_median").iloc[2].isna().all()
    assert "can be at most 14." in serial.refusal(*asked, "--mean-to", 15)
    assert "not negative" in serial.refusal(*asked, "--given", -1)


@pytest.mark.parametrize("method", ["cox", "aft", "aft:lognormal", "aft:loglogistic", "bj", "whole", "strata"])
def test_curves_medians_and_means_follow_the_literal_recursion(method):
    x, outcomes = competing(4000, spread=0.3)
    unit = 40 if method == "whole" else 1
    outcomes = replace(outcomes, time=np.ceil(unit * outcomes.time)) if method == "whole" else outcomes
    blocks = Blocks.from_arrays(x, outcomes, schema=SCHEMA)
    if method == "strata":
        blocks = replace(blocks, strata=np.arange(4000) % 2, schema=replace(SCHEMA, strata=(("u",), ("v",))))
    model = model_from_bytes(model_bytes(named({"whole": "bj", "strata": "cox"}.get(method, method)).model(blocks)[0]))
    assert (model.spread is not None) == (method in ("bj", "whole"))

    end, given = 2.5 * unit, unit * np.array([0, 0.02, 0.3, 1, 0.1, 0.5, 0, 0.7])
    steps = outcomes.time[outcomes.time < end]
    grid = np.unique(np.r_[np.linspace(0, 1, 8001) ** 2 * end, steps, np.nextafter(steps, 0), given])
    rows = replace(model.predictor(blocks)[:8], given=given)
    for fitted, error in ((model, 5e-5 if "aft" in method else 1.5e-3), (replace(model, competitors=()), 1e-6)):
        literal, free = literal_survival(fitted, rows, grid)
        survival = fitted.survival(rows, grid)
        assert np.abs(survival - literal).max() < error
        assert np.diff(survival).max() < 1e-15
        assert (fitted.survival(rows[2:4], grid[[5000]])[:, 0] == survival[2:4, 5000]).all()

        mean = fitted.restricted_mean(rows, end)
        assert mean == pytest.approx(np.trapezoid(literal, grid), abs=max(error / 3, 1e-4 * (method == "whole")) * end)
        lasting = fitted.event_free_mean(rows, end)
        assert lasting == pytest.approx(np.trapezoid(free, grid), abs=max(error / 3, 1e-4 * (method == "whole")) * end)
        median, reached = fitted.median(rows), literal[:, -1] < 0.5
        assert reached.any()
        assert (median < end).tolist() == reached.tolist()
        first = grid[np.argmax(literal <= 0.5, axis=1)]
        assert median[reached] == pytest.approx(first[reached], abs=0.6 if method == "whole" else 5e-3)

    harmless = replace(model, competitors=(replace(model.competitors[0], curve=HazardCurve.none(0.0)),))
    assert harmless.event_free_mean(rows, end) == pytest.approx(mean, abs=5e-4 * end)

    # The chance of no event is known without the recursion.
    rows = replace(rows, given=None)
    other = model.competitors[0].curve.survival(replace(rows, linear=rows.competing[:, 0], spread=None), end)
    free = 1 - model.risks(rows, [end]).sum(axis=1)[:, 0]
    assert free == pytest.approx(model.curve.survival(rows, end) * other, abs=1e-4)


@pytest.mark.parametrize("method", ["cox:average", "aft:average", "bj", "trace:lambda=0.01:folds=2", "sequential"])
def test_every_kind_of_model_is_calibrated_against_aalen_johansen(method):
    def rows(count, seed):
        x, outcomes = competing(count, seed=seed)
        images = np.random.default_rng(seed + 9).standard_normal((count, 2, 2)) if "trace" in method else None
        return Blocks.from_arrays(x, outcomes, schema=SCHEMA, images=images)

    if method == "sequential":
        model = SEQUENTIAL(precision=0.2, start=2990).fit(rows(3100, 0)).fit.model
        assert model.competitors[0].events == competing(3100)[1].competing[:2990].sum()
    else:
        model = named(method).model(rows(3000, 0))[0]
    new, times = rows(30_000, 1), [0.3, 1, 2]
    risks = 1 - model.survival(model.predictor(new)[:3000], times)
    # Groups are of covariates, since the risks are worked out for only some of the rows.
    groups = np.digitize(new.matrix() @ [0.2, -1], [-0.5, 0.5])
    for group in range(3):
        observed = aalen_johansen(new.outcomes[groups == group], times)
        assert risks[groups[:3000] == group].mean(axis=0) == pytest.approx(observed, abs=0.035)


def awkward_competitors(comm, method):
    """Causes with no case at one level, with cases that a covariate separates, with 4 cases, with 1, and with none."""
    x, outcomes = competing(400)
    level = x[:, 1] > 1
    cause = outcomes.competing * ~level
    censored = np.flatnonzero(~outcomes.of_any_cause.event)
    cause[censored[:4]], cause[censored[4]] = 3, 4
    marker = np.random.default_rng(1).uniform(size=400)
    cause[censored[5:25]], marker[censored[5:25]] = 2, 2.5 - outcomes.time[censored[5:25]] / 4
    outcomes = replace(outcomes, competing=cause)
    schema = Schema((Term("a"), Term("g", ("u", "v")), Term("marker")), causes=tuple("ABCDE"))
    x, rows, offset = share(comm, np.c_[x[:, 0], level, marker], np.arange(400), x[:, 0] / 2)
    blocks = replace(Blocks.from_arrays(x, outcomes[rows], comm, schema), offset=offset)
    model = named(method).model(blocks)[0]
    possible = x[:, 1] == 0
    alone = Blocks.from_arrays(x[possible][:, [0, 2]], outcomes[rows][possible].of_cause(1), comm)
    return model, named(method.split(":")[0]).model(alone)[0], model.risks(model.predictor(blocks), [2.0]), possible


@pytest.mark.parametrize("method", ["cox", "aft:average"])
def test_a_competitor_that_cannot_be_fitted_gets_a_simpler_model(one_or_three, method):
    [(model, alone, risks, possible), *_] = one_or_three.run(awkward_competitors, method)
    absent, separated, few, one, none = model.competitors
    assert "never occurs at some values of 'g[v]'" in absent.note
    assert absent.slopes[[0, 2]] == pytest.approx(alone.slopes, abs=1e-5)  # and so without the offset
    assert risks[~possible, 1].max() < 1e-7
    assert (separated.slopes[2] == 0) == (method == "cox")  # a law still has a maximum
    assert "only 4 cases for 3 coefficients" in few.note
    assert not few.slopes.any()
    assert (one.events, none.events) == (1, 0)
    assert (risks[:, 5] == 0).all()
    assert (risks[possible, :4] > 0).all()
    assert risks.sum(axis=1).max() <= 1 + 1e-12


@pytest.mark.parametrize("method", ["cox", "aft:lognormal"])
def test_risks_stay_right_where_the_baseline_level_cannot_have_the_competitor_and_one_value_is_wild(method):
    x, outcomes = competing(3000)
    level = np.arange(3000) % 3
    outcomes = replace(outcomes, competing=outcomes.competing * (level > 0))
    schema = Schema((Term("a"), Term("g", ("u", "v", "w")), Term("b")), causes=("other",))
    x = np.c_[x[:, 0], level == 1, level == 2, x[:, 1]]
    clean = Blocks.from_arrays(x, outcomes, schema=schema)
    model = named(method).model(clean)[0]
    risks = model.risks(model.predictor(clean), [2.0])[:, :, 0]
    assert risks[level == 0, 1].max() < 1e-7
    for each in range(3):
        assert risks[level == each, 0].mean() == pytest.approx(
            aalen_johansen(outcomes[level == each], [2])[0], abs=0.04
        )

    wild = x.copy()
    wild[np.argmax(outcomes.competing > 0), 3] = 999
    ordinary = Blocks.from_arrays(wild[level > 0][:, [0, 3]], outcomes[level > 0], schema=SCHEMA)
    [competitor] = named(method).model(ordinary)[0].competitors
    assert "leaves out their 1 row" in competitor.note
    assert competitor.slopes == pytest.approx(model.competitors[0].slopes[[0, 3]], abs=0.02)


def test_python_gives_every_cause_and_refuses_what_a_model_cannot_know(serial, tmp_path):
    x, y = COHORT[THREE], COHORT[["time", "status"]]
    roles = {"event": "status", "event_value": 2}
    with warnings.catch_warnings(action="ignore"):
        model = mpisurv.CoxRegression(**roles).fit(x, y)
        mpisurv.CoxRegression(fine_gray=True, **roles).fit(x, y).save(tmp_path / "gray.h5")
        unclear = mpisurv.CoxRegression(event="status", event_value=3).fit(x, y.assign(status=y.status + 1))
        late = mpisurv.CoxRegression(entry="entry", **roles).fit(x, y.assign(entry=500, time=y.time + 500))
    risks = model.predict_incidence(x[:3], [1000, 2000], given=[0, 500, 1500])
    assert (model.causes_, risks.shape) == (["1"], (3, 2, 2))
    assert (1 - risks[:, 0] == model.predict_survival(x[:3], [1000, 2000], given=[0, 500, 1500])).all()
    assert model.predict_incidence(x[:0], [1000]).shape == (0, 2, 1)
    with pytest.warns(mpisurv.FitWarning, match="no row before time 500"):
        late.predict_median(x)
    with pytest.raises(InputError, match="one for each of the 418 rows"):
        model.predict_median(x, given=[1, 2])

    gray = mpisurv.load(tmp_path / "gray.h5")
    assert gray.fine_gray
    with pytest.raises(InputError, match="Fit again without `fine_gray=True`"):
        gray.predict_median(x, given=100)
    with pytest.raises(InputError, match="only the event's own risk"):
        gray.predict_event_free_mean(x, 1000)

    unclear.save(tmp_path / "unclear.h5")
    x.to_csv(tmp_path / "x.csv", index=False)
    asked = ("predict", tmp_path / "unclear.h5", tmp_path / "x.csv", "-o", tmp_path / "out.csv")
    assert "Fit the model again, naming the censored codes with --censored-value" in serial.refusal(*asked, "--at", 365)
    assert serial.json(*asked)["warnings"][0].startswith("median_time is empty")
    assert pd.read_csv(tmp_path / "out.csv").median_time.isna().all()


def test_a_stored_model_of_format_2_predicts_as_it_did(serial, tmp_path):
    stored = ROOT / "tests/stored"
    asked = ("--where", "id <= 12", "--at", 2000, "--given", 365, "--mean-to", 3652, "-o", tmp_path / "out.csv")
    serial.json("predict", stored / "model-2.h5", PBC, *asked)
    expected = pd.read_csv(stored / "predictions-2.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv")[expected.columns], expected, rtol=1e-10)

    found, rows = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(PBC)[:12]
    lasting = mpisurv.load(stored / "model-2.h5").predict_event_free_mean(rows, 3652, given=365)
    assert found.event_free_mean.tolist() == pytest.approx(lasting)
    assert found.remaining_event_free_mean.tolist() == pytest.approx(lasting - 365)
    assert (found.remaining_event_free_mean < found.remaining_mean).all()


def test_bands_are_right_wherever_batches_cut_the_tiles(serial, saved, tmp_path, monkeypatch):
    with warnings.catch_warnings(action="ignore"):
        fitted = mpisurv.AFTRegression(formula="ns(age, df = 2) + logbili", event="death")
        fitted.fit(COHORT[THREE], COHORT[["time", "death"]])
    fitted.save(tmp_path / "model.h5")
    lower, _ = fitted.predict_survival_interval(COHORT, 1000)
    monkeypatch.setattr("mpisurv.data.hdf5.tile_rows", lambda _: 50)
    monkeypatch.setattr("mpisurv.model.predictions.BATCH_CELLS", 9 * 70)
    serial.json("predict", tmp_path / "model.h5", saved(COHORT[THREE]), "--at", 1000, "-o", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").survival_at_1000_lower.to_numpy() == pytest.approx(lower[:, 0], rel=1e-12)
