"""The default method when the spread of log time depends on the covariates, and when times are whole numbers."""

import h5py
import numpy as np
import pytest
from samples import ROOT, fit, numbers, read_table, write_hdf5
from scipy.special import ndtr

import mpisurv
from mpisurv.averaging import location_scale, subsample
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes

FRENCH = ROOT.parent / "shared/data/french_disability.csv.gz"


def spreading(rows, seed=0, strength=0.5):
    """log T = x1 + exp(strength x1 - 0.4 x2) error. x2 is 0 or 1, and about half the rows are censored."""
    random = np.random.default_rng(seed)
    x = np.c_[random.standard_normal(rows), random.random(rows) < 0.3]
    log_time = x[:, 0] + true_spread(x, strength) * random.standard_normal(rows)
    limit = random.normal(0, 1.5, rows)
    return x, np.exp(np.minimum(log_time, limit)), log_time <= limit


def true_spread(x, strength=0.5):
    return np.exp(strength * (x[:, 0] - 0.8 * x[:, 1]))


def test_slopes_intervals_and_curves_are_right():
    slopes, covered, spread_covered, curve_errors = [], [], [], []
    for seed in range(60):
        x, time, event = spreading(2000, seed)
        found = fit(x, time, event)
        estimates, covariance = found.model.slope_estimates()
        slopes.append(estimates)
        covered.append(np.abs(estimates - [1, 0]) < 1.96 * np.sqrt(np.diag(covariance)))
        effect = found.spread.effects["x2"]
        spread_covered.append(abs(effect["log_ratio"] + 0.4) < 1.96 * effect["standard_error"])
        predictor = found.model.predictor(Blocks.from_arrays(x, Outcomes.unknown(2000)))
        curve_errors.append(np.abs(found.model.curve.survival(predictor, 1) - ndtr(x[:, 0] / true_spread(x))).mean())
    assert np.mean(slopes, axis=0) == pytest.approx([1, 0], abs=0.02)
    assert 0.88 <= np.mean(covered) < 1
    assert np.mean(spread_covered) >= 0.85
    assert np.mean(curve_errors) <= 0.015
    assert fit(x, time, event, spread="constant").model.slopes[0] < 0.8


def test_a_constant_spread_keeps_the_plain_fit():
    varies = [fit(*spreading(600, seed, strength=0)).model.spread is not None for seed in range(40)]
    assert np.mean(varies) <= 0.1
    data = spreading(600, varies.index(False), strength=0)
    assert fit(*data).model.slopes.tolist() == fit(*data, spread="constant").model.slopes.tolist()


def test_a_spread_that_varies_twentyfold_is_found():
    for seed in range(4):
        assert fit(*spreading(2000, seed, strength=1)).model.slopes[0] == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("carriers", [1, 3, 12])
@pytest.mark.parametrize("is_baseline", [False, True])
def test_a_rare_level_does_not_stop_it(carriers, is_baseline):
    for seed in range(6):
        x, time, event = spreading(2000, seed)
        rare = np.zeros(2000, bool)
        rare[np.flatnonzero(event)[:carriers]] = True
        levels = np.c_[~rare & (x[:, 1] == 0), ~rare & (x[:, 1] == 1)] if is_baseline else np.c_[x[:, 1], rare]
        assert fit(np.c_[x[:, 0], levels], time, event).model.slopes[0] == pytest.approx(1, abs=0.08)


def test_a_splines_sign_does_not_matter():
    x, time, event = spreading(2000)
    y = {"time": time, "event": event}
    plain, negated = (mpisurv.ModelAveraging(formula="ns(x1, 3) + x2").fit(each, y) for each in (x, -x))
    assert negated.predict(-x) == pytest.approx(plain.predict(x), abs=0.01)


def test_late_entry():
    x, time, event = spreading(30_000)
    entry = np.random.default_rng(1).exponential(0.3, 30_000) * (np.arange(30_000) % 5 > 0)
    seen = entry < time
    found = fit(x[seen], time[seen], event[seen], entry[seen])
    assert found.model.slopes == pytest.approx([1, 0], abs=0.04)
    assert found.model.spread.linear[0] / found.model.spread.scale[0] == pytest.approx(0.5, abs=0.05)


def test_one_that_does_not_converge_keeps_the_plain_fit_and_says_so(monkeypatch):
    monkeypatch.setattr(location_scale, "MAX_STEPS", 2)
    found = fit(*spreading(1000))
    assert (found.model.spread, found.model.converged) == (None, True)
    assert "slopes may be biased" in found.remarks.warnings[0]


@pytest.mark.undrawn
def test_predictions_scores_and_the_file_follow_the_spread(one_or_three, tmp_path):
    x, time, event = spreading(20_000)
    path = write_hdf5(tmp_path / "d.h5", x, time, event)
    summary = one_or_three.cli("average", path, "-o", tmp_path / "fit").out
    assert "The spread of log time depends on the covariates" in summary
    assert "geometric mean" in summary
    with h5py.File(tmp_path / "fit/model.h5") as file:
        assert file.attrs["model_format_version"] == 2

    new = np.array([[-1.0, 0], [0, 1], [1, 0]])
    rows = write_hdf5(tmp_path / "new.h5", new, np.ones(3), np.ones(3))
    one_or_three.json("predict", tmp_path / "fit", rows, "--at", 2, "-o", tmp_path / "p.csv")
    predicted = {name: numbers(cells) for name, cells in read_table(tmp_path / "p.csv").items()}
    assert predicted["survival_at_2"] == pytest.approx(ndtr((new[:, 0] - np.log(2)) / true_spread(new)), abs=0.015)
    assert predicted["median_time"] == pytest.approx(np.exp(new[:, 0]), rel=0.06)
    assert predicted["spread"] / predicted["spread"][0] == pytest.approx(
        true_spread(new) / true_spread(new)[0], rel=0.06
    )

    loaded = mpisurv.load(tmp_path / "fit")
    assert loaded.predict_spread(new) == pytest.approx(predicted["spread"])
    ranked = loaded.predict_survival(x[:50], np.exp(np.log(time).mean()))[:, 0]
    assert (np.diff(ranked[np.argsort(loaded.predict_risk(x[:50]))]) <= 0).all()
    compared = one_or_three.json("compare", path, "--methods", "bj,bj:constant", "--at", 2, "--folds", 2)
    assert compared["methods"]["bj:constant"]["differences"]["brier_at_2"]["verdict"] == "worse"


def few_in_a_sample(comm, count):
    subsample.SAMPLE_EVENTS, subsample.EFFECTIVE_EVENTS = count


@pytest.fixture
def small_samples(on):
    """So that 40,000 rows are subsampled, and the spread's fit starts from their sample."""
    usual = subsample.SAMPLE_EVENTS, subsample.EFFECTIVE_EVENTS
    for size in (1, 3):
        on[size].run(few_in_a_sample, (2500, 200))
    yield
    for size in (1, 3):
        on[size].run(few_in_a_sample, usual)


@pytest.mark.parametrize("strength", [0, 0.5])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.usefixtures("small_samples")
def test_a_subsample_ignores_order_scale_unit_and_ranks(on, tmp_path, strength, tied):
    x, time, event = spreading(40_000, strength=strength)
    x = np.c_[x, np.random.default_rng(1).standard_normal(40_000)]
    if tied:  # so that rows are alike by the dozen
        x, time = np.round(x), np.exp(np.round(np.log(time), 1))
    order = np.argsort(time)
    factors = np.array([1e3, -1, 1e-3])
    one = on[1].json("average", write_hdf5(tmp_path / "a.h5", x, time, event))
    changed = write_hdf5(tmp_path / "b.h5", (x * factors + 7)[order, ::-1], 365 * time[order], event[order])
    three = on[3].json("average", changed)
    assert one["spread"]["varies"] == (strength > 0) or tied
    for key, tolerance in (("coefficients", 1e-7), ("largest_model_standard_errors", 1e-7)):
        assert list(three[key].values())[:0:-1] * np.abs(factors) == pytest.approx(
            list(one[key].values())[1:] * (np.sign(factors) if key == "coefficients" else np.ones(3)), abs=tolerance
        )


def test_rows_that_are_alike_count_as_often_as_they_occur(monkeypatch):
    x, time, event = spreading(60_000)
    x, time = np.round(x), np.exp(np.round(np.log(time), 1))
    held_once = fit(x, time, event).model
    monkeypatch.setattr(subsample, "SAMPLE_EVENTS", 10**9)
    assert held_once.covariance == pytest.approx(fit(x, time, event).model.covariance, rel=1e-6)


@pytest.mark.parametrize("raised", [False, True])
def test_whole_days_are_read_at_the_half(raised):
    random = np.random.default_rng(0)
    x = random.standard_normal((20_000, 1))
    days = np.round(np.exp(1.2 + 0.4 * x[:, 0] + 0.6 * random.standard_normal(20_000)))
    days = np.maximum(days, 0.5 if raised else 1)
    model = mpisurv.ModelAveraging().fit(x, {"time": days, "event": np.ones(20_000)})
    predicted = model.predict_survival(x, [0, 1, 2, 3, 3.9, 5]).mean(axis=0)
    assert predicted == pytest.approx([np.mean(days > day) for day in (0, 1, 2, 3, 3, 5)], abs=0.015)


@pytest.mark.skipif(not FRENCH.exists(), reason="needs a copy of the French claims; see docs/studies.md")
def test_the_first_days_of_the_french_claims():
    from mpisurv.parallel.comm import SERIAL
    from mpisurv.studies import default_cohorts as cohorts

    for line in cohorts.first_days(cohorts.cohort(FRENCH, cohorts.FRENCH_OPTIONS, SERIAL)):
        assert line["predicted"] == pytest.approx(line["Kaplan-Meier"], abs=0.015)
