"""The default's candidates and penalty, against a literal version."""

import literal
import numpy as np
import pytest
from samples import SIX, fit, simulated, write_hdf5
from scipy.optimize import isotonic_regression, minimize

import mpisurv
from mpisurv.numerics.isotonic import falling_fit


def test_the_falling_fit_is_isotonic_regression():
    random = np.random.default_rng(0)
    for size in (1, 2, 7, 40):
        values, weights = random.normal(size=size), random.exponential(size=size)
        expected = isotonic_regression(values, weights=weights, increasing=False).x
        assert falling_fit(values, weights) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_blend_minimises_its_criterion(seed):
    x, time, event = simulated(400, [0.6, 0.15, 0.1, 0.1, 0], seed, censoring=-1)
    x[:, 1] += x[:, 0]
    found = fit(x, time, event, spread="constant")
    largest, covariance = found.model.slope_estimates()
    gram = 400 * np.cov(x.T, bias=True)
    variance = np.trace(gram @ covariance) / 5

    order = [int(name[1]) - 1 for name in found.average.candidates[5]]
    centred = x - x.mean(axis=0)
    nested = np.array([literal.least_squares(centred, centred @ largest, None, order[:size]) for size in range(6)])
    falls = np.diff(nested @ gram @ largest)
    fits, freedoms = [], []
    for phi in (2, 4, 8, 16):
        shares = isotonic_regression(1 - phi * variance / (2 * falls), weights=falls, increasing=False).x.clip(0, 1)
        fits.append(shares @ np.diff(nested, axis=0))
        freedoms.append(np.sum((2 - shares)[shares > 0]))
    ridges = [np.linalg.solve(gram + each * np.diag(np.diag(gram)), gram) for each in (0, *np.logspace(-3, 2, 21))]
    fits = np.array([*fits, *(ridge @ largest for ridge in ridges)])
    freedoms = np.array([*freedoms, *map(np.trace, ridges)])

    def criterion(weights):
        gap = weights @ fits - largest
        return gap @ gram @ gap / variance + 2 * weights @ freedoms

    on_simplex = {"bounds": [(0, 1)] * 26, "constraints": {"type": "eq", "fun": lambda weights: weights.sum() - 1}}
    best = minimize(criterion, np.full(26, 1 / 26), method="SLSQP", tol=1e-13, options={"maxiter": 500}, **on_simplex)
    assert found.model.slopes == pytest.approx(best.x @ fits, abs=2e-4)
    assert found.average.weights @ np.vstack([nested, fits[5:]]) == pytest.approx(found.model.slopes)
    assert found.average.weights.sum() == pytest.approx(1)


def test_a_criterion_or_phi_chooses_the_forward_candidates(serial, pbc):
    default = serial.json("average", pbc, *SIX)
    assert len(default["candidates"]) == len(default["penalties"]) == 7 + 21
    assert default["candidates"][-1] == default["candidates"][6]
    forward = serial.json("average", pbc, *SIX, "--candidates", "forward")
    assert "penalties" not in forward
    for options in (("--phi", 2), ("--criterion", "mallows")):
        assert serial.json("average", pbc, *SIX, *options)["weights"] == forward["weights"]
    assert len(serial.json("cox", pbc, *SIX, "--average")["candidates"]) == 7
    assert "has its own criterion" in serial.refusal("average", pbc, "--candidates", "blend", "--phi", 3)
    assert "has no sandwich" in serial.refusal("average", pbc, "--candidates", "blend", "--method", "full")


def test_noise_is_shrunk_under_heavy_censoring():
    losses = np.zeros(2)
    for seed in range(60):
        model = fit(*simulated(600, np.zeros(8), seed, censoring=-2.3)).model
        losses += np.sum(model.slopes**2), np.sum(model.slope_estimates()[0] ** 2)
    assert losses[0] / losses[1] < 0.2


def test_ridge_shrinks_a_categorical_term_whatever_its_baseline():
    x, time, event = simulated(500, [0.2, 0.2, 0.2])
    table = {"a": x[:, 0], "b": x[:, 1], "band": np.digitize(x[:, 2], [-1, 0, 1])}
    y = {"time": time, "event": event}
    first, last = (mpisurv.ModelAveraging(baseline={"band": level}).fit(table, y) for level in (0, 3))
    assert first.weights_[first.penalties_ > 0].sum() > 0.3
    assert first.predict(table) == pytest.approx(last.predict(table), abs=2e-3)  # the sandwich's steps differ


def test_a_wild_value_on_a_row_that_tells_nothing_sets_no_penalty(one_or_three, tmp_path):
    x, time, event = simulated(1000, [1.0, 0.3, 0.2])
    clean = one_or_three.json("average", write_hdf5(tmp_path / "a.h5", x[:-1], time[:-1], event[:-1]))
    x[-1, 0], event[-1] = 99999, False
    wild = one_or_three.json("average", write_hdf5(tmp_path / "b.h5", x, time, event))
    assert wild["coefficients"] == pytest.approx(clean["coefficients"], abs=0.005)
