"""Standard errors of the default method's largest model."""

import literal
import numpy as np
import pytest
from samples import SIX, fit, simulated, write_hdf5

from mpisurv.averaging import subsample
from mpisurv.studies import default

SLOPES = np.array([1.0, 0.3, 0.0, -0.5])


def errors_of(*data):
    return np.array(list(fit(*data).model.errors.values()))


@pytest.mark.parametrize(("rows", "censored", "late"), [(500, 0.4, False), (2000, 0.9, False), (1000, 0.4, True)])
def test_intervals_cover(rows, censored, late):
    covered = []
    for seed in range(200):
        random = np.random.default_rng(seed)
        x = random.standard_normal((rows, 4))
        x[:, 1], x[:, 3] = x[:, 1] + x[:, 0], x[:, 3] > 0.5
        y, limit = x @ SLOPES + random.standard_normal(rows), random.normal(0, 1.5, rows)
        limit += np.quantile(y - limit, 1 - censored)
        time, entry = np.exp(np.minimum(y, limit)), random.exponential(0.5, rows) * late
        seen = entry < time
        found = fit(x[seen], time[seen], (y <= limit)[seen], entry[seen] if late else None).model
        estimates, errors = (np.array(list(named.values()))[1:] for named in (found.estimates, found.errors))
        covered.append(np.abs(estimates - SLOPES) < 1.96 * errors)
    assert 0.92 <= np.mean(covered) <= 0.97


def test_without_censoring_they_are_those_of_least_squares():
    x, time, _ = simulated(4000, SLOPES)
    design, y = literal.with_ones(x + 2), np.log(time)
    residuals = y - design @ literal.least_squares(design, y)
    spread = np.linalg.solve(design.T @ design, design.T * residuals)
    assert errors_of(x + 2, time, np.ones(4000, bool)) == pytest.approx(np.linalg.norm(spread, axis=1), rel=0.08)


def test_they_follow_the_columns_and_ignore_the_ranks(on, pbc):
    serial = on[1].json("average", pbc, *SIX)["largest_model_standard_errors"]
    backwards = ",".join(reversed(SIX[1].split(",")))
    assert on[3].json("average", pbc, "--covariates", backwards)["largest_model_standard_errors"] == pytest.approx(
        serial, rel=1e-6
    )


@pytest.mark.parametrize("late", [False, True])
def test_heavy_ties_give_the_same_on_any_ranks(on, tmp_path, late):
    """With binary covariates and whole years, many residuals tie with the least, and many with the greatest."""
    for seed in range(3):
        random = np.random.default_rng(seed)
        x = (random.random((600, 2)) < 0.4).astype(float)
        years = np.ceil(np.exp(1 + x @ [0.5, -0.3] + 0.7 * random.standard_normal(600)))
        limit = random.integers(1, 9, 600)
        time = np.minimum(years, limit)
        entry = np.floor(0.7 * time * random.random(600)) * late
        path = write_hdf5(tmp_path / f"{seed}.h5", x, time, years <= limit, entry=entry)
        one, three = (on[size].json("average", path) for size in (1, 3))
        for key in ("largest_model", "largest_model_standard_errors"):
            assert three[key] == pytest.approx(one[key], rel=1e-9)


@pytest.mark.parametrize("rare", [False, True])
def test_a_subsample_gives_nearly_those_of_all_rows(monkeypatch, rare):
    x, time, event = simulated(100_000, SLOPES)
    if rare:
        x[:, 2] = np.arange(100_000) % 301 == 0
    sampled = errors_of(x, time, event)
    monkeypatch.setattr(subsample, "SAMPLE_EVENTS", 10**9)
    assert sampled == pytest.approx(errors_of(x, time, event), rel=0.04)


def test_under_late_entry_intervals_cover_and_curves_are_unbiased():
    found = [record for seed in range(100) for record in default.late_entry(np.random.default_rng(seed), (2000,))]
    for line in default.late_entry_lines(found):
        assert line["coverage"] >= 0.9
        assert line["worst curve bias"] <= 0.01
