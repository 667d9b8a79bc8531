"""Strata by the thousand."""

import h5py
import numpy as np
import pytest
from samples import INFERENCE, read_table, reference_cohort, write_hdf5
from scipy.optimize import minimize
from scipy.special import expit

pytestmark = pytest.mark.undrawn


def matched_pairs(path, pairs=3000):
    """A case and a control in each, in no order. Returns the cases' covariates less the controls'."""
    random = np.random.default_rng(4)
    x = random.standard_normal((pairs, 2, 2)) + 300 * random.standard_normal((pairs, 1, 1))
    gaps = x[:, 0] - x[:, 1]
    first_is_case = random.random(pairs) < expit(gaps @ [0.7, -0.3])
    event = np.c_[first_is_case, ~first_is_case]
    order = random.permutation(2 * pairs)
    stratum = np.arange(pairs).repeat(2)
    write_hdf5(path, x.reshape(-1, 2)[order], np.ones(2 * pairs), event.ravel()[order], stratum=stratum[order])
    return np.where(first_is_case[:, None], gaps, -gaps)


def test_pairs_give_conditional_logistic_regression(one_or_three, tmp_path):
    gaps = matched_pairs(tmp_path / "d.h5")
    best = minimize(lambda slopes: np.logaddexp(0, -gaps @ slopes).sum(), np.zeros(2), tol=1e-10)
    chance = expit(gaps @ best.x)
    found = one_or_three.json("cox", tmp_path / "d.h5")
    assert list(found["coefficients"].values()) == pytest.approx(best.x, abs=1e-6)
    assert found["covariance"] == pytest.approx(np.linalg.inv(gaps.T * chance * (1 - chance) @ gaps), rel=1e-5)
    assert found["log_likelihood"] == pytest.approx(-best.fun)
    assert found["concordance"] == pytest.approx(np.mean(chance > 0.5))
    assert not found["warnings"]


@pytest.mark.parametrize("copies", [1, 10])
def test_sets_of_four_match_r(one_or_three, tmp_path, copies):
    """Ten copies, each in strata of its own, are past the number that can be listed."""
    pbc, expected = reference_cohort("pbc"), INFERENCE["matched_sets"]
    stratum = (pbc.set.to_numpy() + 1000 * np.arange(copies)[:, None]).ravel()
    x = np.tile(pbc[["age", "logbili", "albumin"]], (copies, 1))
    path = write_hdf5(tmp_path / "d.h5", x, np.tile(pbc.time, copies), np.tile(pbc.death, copies), stratum=stratum)
    found = one_or_three.json("cox", path)
    assert list(found["coefficients"].values()) == pytest.approx(expected["coefficients"], rel=1e-6)
    assert list(found["standard_errors"].values()) == pytest.approx(np.divide(expected["se"], copies**0.5), rel=1e-5)
    assert found["log_likelihood"] == pytest.approx(copies * expected["log_likelihood"])


def test_one_large_stratum_among_many_is_shared_between_ranks(on, tmp_path):
    """With late entry and clusters, against the other route on the same rows without the strata of one row."""
    random = np.random.default_rng(6)
    x = random.standard_normal((4000, 2))
    time = np.ceil(20 * random.exponential(size=4000) / np.exp(x[:, 0]))
    data = {"x": x, "time": time, "event": random.random(4000) < 0.7, "entry": np.floor(time * random.random(4000) / 2)}
    data |= {"cluster": random.integers(0, 500, 4000), "stratum": np.append(np.arange(1, 1201), np.zeros(2800))}
    large = write_hdf5(tmp_path / "large.h5", **{name: column[1200:] for name, column in data.items()})
    expected = on[1].json("cox", large, "--route", "sums")
    found = on[3].json("cox", write_hdf5(tmp_path / "all.h5", **data))
    for key in ("coefficients", "standard_errors"):
        assert found[key] == pytest.approx(expected[key], rel=1e-6)


def test_a_matched_model_predicts_only_the_linear_predictor(serial, tmp_path):
    path, folder = tmp_path / "d.h5", tmp_path / "fit"
    matched_pairs(path)
    serial.json("cox", path, "-o", folder)
    assert (folder / "model.h5").stat().st_size < 20_000
    serial.json("predict", folder, path, "-o", tmp_path / "p.csv")
    assert list(read_table(tmp_path / "p.csv")) == ["row", "linear_predictor", "out_of_range"]
    assert "no baseline hazards" in serial.refusal("predict", folder, path, "--at", 1, "-o", tmp_path / "q.csv")
    assert "over 1,000 strata" in serial.refusal("cox", path, "--route", "sums")

    with h5py.File(path, "a") as file:
        file["event"][:50] = 1
    assert "no conditional logistic regression" in " ".join(serial.json("cox", path)["warnings"])
