"""Intervals for predicted survival."""

from dataclasses import replace

import numpy as np
import pytest
from samples import INFERENCE, reference_cohort, share, simulated
from scipy.special import expit, ndtr

from mpisurv.cox import curve_errors
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.methods import named
from mpisurv.model.bands import survival_band, why_no_band
from mpisurv.model.curves import Predictor
from mpisurv.model.file import model_bytes, model_from_bytes
from mpisurv.model.fit import Z95, Detail

PBC = reference_cohort("pbc")
PBC_X = PBC[["age", "logbili", "albumin"]].to_numpy()


def fitted(comm, method, x, time, event, entry=None, weight=None, cluster=None, stratum=None):
    """The model, as its file gives it back."""
    x, time, event, entry, weight, cluster, stratum = share(comm, x, time, event, entry, weight, cluster, stratum)
    outcomes = Outcomes(time * 1.0, event == 1, entry, weight, units=None if cluster is None else Units(cluster))
    blocks = Blocks.from_arrays(x, outcomes, comm)
    if stratum is not None:
        blocks = replace(blocks, strata=stratum, schema=replace(blocks.schema, strata=(("a",), ("b",))))
    return model_from_bytes(model_bytes(named(method).fit(blocks, detail=Detail.BANDS).model))


def band(model, new, times, given=None, strata=None):
    x = np.array(new, float)
    predictor = Predictor(model.level + (x - model.centre) @ model.slopes, strata)
    return survival_band(model, x, predictor, times, None if given is None else np.full(len(x), given))


def hazards_and_errors(model, new, times, strata=None):
    """From the lower limit of Cox's band, which is never capped."""
    predictor = Predictor(model.level + (np.array(new) - model.centre) @ model.slopes, strata)
    hazards = -np.log([model.curve.survival(predictor, time) for time in times]).T
    return hazards, (-np.log(band(model, new, times, strata=strata)[0]) - hazards) / Z95


@pytest.mark.parametrize(("ties", "route"), [("efron", "sums"), ("efron", "rows"), ("breslow", "auto")])
def test_cox_bands_are_survfits(one_or_three, ties, route):
    case = INFERENCE["cox_curves"]
    [model, *_] = one_or_three.run(fitted, f"cox:{ties}:{route}", PBC_X, PBC.years, PBC.death)
    for given, expected in ((None, case[ties]), (2.0, case[ties]["given"])):
        limits = band(model, case["new"], case["times"], given)
        assert np.array(limits) == pytest.approx(np.array([expected["lower"], expected["upper"]]), rel=1e-6)
    assert np.array(band(model, case["new"], [0, 0.5])).tolist() == np.ones((2, 2, 2)).tolist()


def test_robust_cox_errors_are_the_jackknifes_in_r(serial):
    expected = INFERENCE["jackknife"]["curves"]
    [model] = serial.run(fitted, "cox", PBC_X, PBC.years, PBC.death, None, PBC.w, PBC.family)
    hazards, errors = hazards_and_errors(model, [[50, 0, 3.5]], [3, 5, 10])
    assert hazards[0] == pytest.approx(expected["estimate"][:3], rel=1e-7)
    assert errors[0] == pytest.approx(expected["cluster_se"][:3], rel=1e-5)
    assert "robust" in why_no_band(model, conditional=True)


def test_robust_errors_with_late_entry_and_strata_are_the_derivatives_in_each_clusters_weight(on):
    x, time, event = simulated(90, [0.5, -0.3])
    time, row = np.ceil(3 * time), np.arange(90)
    data = x, time, event, np.floor(time * (row % 3) / 4)
    weight, cluster, stratum = 0.5 + row % 5 / 4, row % 11, row % 2
    new, times, strata = [[1, 0.5], [-1, 0]], [1, 3, 9], np.array([0, 1])

    def hazards(change):
        [model] = on[1].run(fitted, "cox", *data, weight * (1 + change), cluster, stratum)
        return hazards_and_errors(model, new, times, strata)[0]

    slopes = [(hazards(1e-3 * (cluster == each)) - hazards(-1e-3 * (cluster == each))) / 2e-3 for each in range(11)]
    for route in ("sums", "rows"):
        [model, *_] = on[3].run(fitted, f"cox:{route}", *data, weight, cluster, stratum)
        errors = hazards_and_errors(model, new, times, strata)[1]
        assert errors == pytest.approx(np.linalg.norm(slopes, axis=0), rel=1e-4)


def test_a_hundred_knots_hold_the_errors_and_fewer_give_none(serial, monkeypatch):
    data = simulated(3000, [0.5, -0.3])
    new, times = [[1, 0.5], [-1, 0]], np.geomspace(0.05, 20, 30)
    [exact] = serial.run(fitted, "cox", *data)
    monkeypatch.setattr(curve_errors, "MOST_NUMBERS", 200)
    [model] = serial.run(fitted, "cox", *data)
    assert len(model.bands.knots) <= 100 < len(exact.bands.knots)
    assert hazards_and_errors(model, new, times)[1] == pytest.approx(hazards_and_errors(exact, new, times)[1], rel=2e-3)
    monkeypatch.setattr(curve_errors, "MOST_NUMBERS", 198)
    assert band(*serial.run(fitted, "cox", *data), new, times) is None


@pytest.mark.parametrize(
    ("distribution", "survival"),
    [
        ("weibull", lambda z: np.exp(-np.exp(z))),
        ("lognormal", lambda z: ndtr(-z)),
        ("loglogistic", lambda z: expit(-z)),
    ],
)
def test_parametric_bands_are_those_of_survregs_quantiles(one_or_three, distribution, survival):
    case = INFERENCE["aft"]
    z, reach = np.array(case[distribution]["z"]), Z95 * np.array(case[distribution]["z_se"])
    [model, *_] = one_or_three.run(fitted, f"aft:{distribution}", PBC_X, PBC.time, PBC.death)
    assert np.array(band(model, case["new"], case["times"])) == pytest.approx(
        survival(np.array([z + reach, z - reach])), rel=1e-5
    )

    # From day 500 on, by differences in [intercept, slopes, log scale].
    def log_hazard(parameters):
        at = (np.log([500, 1826]) - parameters[:-1] @ np.append(1, case["new"][0])) / np.exp(parameters[-1])
        return np.log(np.log(survival(at[0]) / survival(at[1])))

    point = np.append(list(model.coefficients.values()), np.log(model.curve.scale))
    gradient = np.array([log_hazard(point + step) - log_hazard(point - step) for step in 1e-6 * np.eye(5)]) / 2e-6
    with_scale = model.bands.log_scale - np.eye(5)[0] * (model.centre @ model.bands.log_scale[1:-1])
    covariance = np.vstack([np.c_[model.covariance, with_scale[:-1]], with_scale])
    reach = Z95 * np.sqrt(gradient @ covariance @ gradient)
    lower, upper = band(model, case["new"][:1], [400, 1826], 500.0)
    assert [lower[0, 1], upper[0, 1]] == pytest.approx(np.exp(-np.exp(log_hazard(point) + np.array([reach, -reach]))))
    assert lower[0, 0] == upper[0, 0] == 1
