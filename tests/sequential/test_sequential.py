"""Sequential estimation."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from samples import read_table, simulated, write_hdf5
from scipy.stats import chi2

from mpisurv.cox.regression import choose_route, cox
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.model.fit import Detail
from mpisurv.sequential import estimation
from mpisurv.sequential.subjects import Subjects
from mpisurv.settings import CoxSettings
from mpisurv.studies.designs import AdaptiveDesign

DRAWN = AdaptiveDesign((-1.2, 2.0, 0.0, 0.0)).draw(np.random.default_rng(3), 600)


@pytest.fixture
def path(tmp_path):
    return write_hdf5(tmp_path / "d.h5", DRAWN.x, DRAWN.outcomes.time, DRAWN.outcomes.event)


def literal_rule(precision, mode):
    """Fit each size afresh, and try each set of variables as the method is written."""
    for count in range(20, 601):
        blocks = Blocks.from_arrays(DRAWN.x[:count], DRAWN.outcomes[:count])
        slopes = cox(blocks, CoxSettings(), Detail.MODEL).model.slopes
        route = choose_route(blocks, np.zeros(4), CoxSettings())
        covariance = np.linalg.inv(route.derivatives(route.at(slopes))[1][0])
        order = np.argsort(-np.abs(slopes) / (1 if mode == "--as-published" else np.sqrt(np.diag(covariance))))
        deviances = []
        for size in range(5):
            out = order[size:]
            wald = slopes[out] @ np.linalg.solve(covariance[np.ix_(out, out)], slopes[out])
            deviances.append(
                -2 * route.at(slopes * ~np.isin(np.arange(4), out)).log_likelihood if mode == "--as-published" else wald
            )
        sizes = {np.argmin(deviances + times * np.log(count) * np.arange(5)) for times in ((1,) if mode else (1, 2))}
        kept = np.sort(order[: 4 if mode == "--no-selection" else max(sizes)])
        if (
            len(sizes) == 1
            and len(kept)
            and chi2.ppf(0.95, len(kept)) * np.linalg.eigvalsh(covariance[np.ix_(kept, kept)])[-1] <= precision**2
        ):
            return count, [f"x{j + 1}" for j in kept]
    return None


@pytest.mark.parametrize("mode", ["", "--as-published", "--no-selection"])
def test_the_stopping_size_is_the_literal_one_on_any_ranks(on, path, mode):
    expected = literal_rule(0.6, mode)
    for job in on.values():
        found = job.json("sequential", path, "--precision", 0.6, *mode.split())
        assert (found["status"], found["rows"], found["selected"]) == ("stopped", *expected)
        assert found["confidence_set"]["longest_semi_axis"] == pytest.approx(0.6)


def test_compiled_fits_are_those_of_cox_with_ties_and_strata():
    outcomes = Outcomes(np.ceil(4 * DRAWN.outcomes.time), DRAWN.outcomes.event)
    blocks = Blocks.from_arrays(DRAWN.x, outcomes)
    blocks = replace(blocks, strata=np.arange(600) % 3, schema=replace(blocks.schema, strata=("a", "b", "c")))
    fits = Subjects.of(blocks, np.ones(4), np.full(4, 2.0)).fits(range(100, 140))
    for at in (0, 1, 2, 39):
        fit = cox(blocks.select(np.arange(600) < 100 + at), CoxSettings(), Detail.MODEL)
        assert fits.slopes[at] == pytest.approx(fit.model.slopes, abs=1e-9)
        assert np.diag(fits.covariances[at]) ** 0.5 == pytest.approx(list(fit.standard_errors.values()), rel=1e-5)


@pytest.mark.undrawn(except_on=3)
def test_the_estimate_is_the_refit_on_the_selected(one_or_three, path, tmp_path):
    found = one_or_three.json("sequential", path, "--precision", 0.5, "-o", tmp_path / "fit")
    taken = DRAWN.outcomes[: found["rows"]]
    refit = one_or_three.json(
        "cox", write_hdf5(tmp_path / "t.h5", DRAWN.x[: found["rows"], :2], taken.time, taken.event)
    )
    assert found["coefficients"] == pytest.approx({**refit["coefficients"], "x3": 0, "x4": 0})
    assert np.sqrt(np.diag(found["confidence_set"]["covariance"])) == pytest.approx(
        list(refit["standard_errors"].values()), rel=1e-5
    )
    assert read_table(tmp_path / "fit/precision.csv")["subjects"] == [
        str(count) for count in range(20, found["rows"] + 1)
    ]
    assert one_or_three.json("score", tmp_path / "fit", path)["concordance"] > 0.8


def test_when_the_data_run_out_it_says_how_many_more(one_or_three, path, tmp_path):
    short = write_hdf5(tmp_path / "short.h5", DRAWN.x[:200], DRAWN.outcomes.time[:200], DRAWN.outcomes.event[:200])
    found, whole = (one_or_three.json("sequential", data, "--precision", 0.3) for data in (short, path))
    assert (found["status"], whole["status"]) == ("exhausted", "stopped")
    assert 200 + found["rows_needed"] == pytest.approx(whole["rows"], rel=0.2)
    assert one_or_three.json("sequential", short, "--precision", 5, "--start", 300)["rows_needed"] == 100


@pytest.mark.undrawn(except_on=3)
def test_noise_selects_nothing(one_or_three, tmp_path):
    path = write_hdf5(tmp_path / "d.h5", *simulated(150, [0.0, 0.0, 0.0], seed=1))
    found = one_or_three.json("sequential", path, "--precision", 0.1, "-o", tmp_path / "fit")
    assert (found["status"], found["selected"], set(found["coefficients"].values())) == ("nothing-selected", [], {0})


@pytest.mark.undrawn(except_on=3)
def test_a_fit_that_never_converges_says_so(one_or_three, tmp_path):
    path = write_hdf5(tmp_path / "d.h5", np.arange(30) < 15, np.arange(30) + 1, np.ones(30))
    assert one_or_three.cli("sequential", path, "--precision", 1, "-o", tmp_path / "fit").status == 3


def test_a_column_that_starts_to_vary_late_leaves_the_ranks_agreed(on, tmp_path):
    x = np.c_[DRAWN.x[:, :2], (np.arange(600) >= 250) & (np.arange(600) % 2 == 0)]
    path = write_hdf5(tmp_path / "d.h5", x, DRAWN.outcomes.time, DRAWN.outcomes.event)
    [size] = {job.json("sequential", path, "--precision", 0.6)["rows"] for job in (on[1], on[3])}
    assert size > 250
    row = np.arange(600)
    path = write_hdf5(tmp_path / "d.h5", x, row % 2 + 1, row % 2, entry=row % 2, id=row // 2)
    assert "one row for each subject" in on[3].refusal("sequential", path, "--precision", 0.6)


def test_late_entry_and_strata_are_honoured(one_or_three, tmp_path):
    x, time, event = simulated(120, [1.0])
    path = write_hdf5(
        tmp_path / "d.h5", x, time, event, entry=time * (np.arange(120) % 3) / 3, stratum=np.arange(120) % 2
    )
    found = one_or_three.json("sequential", path, "--precision", 0.01, "--no-selection")
    assert found["coefficients"] == pytest.approx(one_or_three.json("cox", path)["coefficients"])


def test_a_precision_past_the_limit_is_refused(serial, path, monkeypatch):
    monkeypatch.setattr(estimation, "MAX_SUBJECTS", 300)
    assert "The limit here is 300" in serial.refusal("sequential", path, "--precision", 0.1)


def test_the_design_is_adaptive_across_chunks(on, tmp_path):
    for size in (1, 2):
        on[size].json("simulate", "sequential", tmp_path / f"{size}.h5", "--rows", 25_000)
    with h5py.File(tmp_path / "1.h5") as one, h5py.File(tmp_path / "2.h5") as two:
        x = one["x"][()]
        assert np.array_equal(x, two["x"])
    noise = x[1:] - (np.cumsum(x, axis=0) / np.arange(1, 25_001)[:, None])[:-1]
    assert np.abs(noise[-5000:].mean(axis=0)).max() < 0.06 < np.abs(x[-5000:].mean(axis=0)).max()
    assert list(on[1].json("cox", tmp_path / "1.h5")["coefficients"].values()) == pytest.approx(
        AdaptiveDesign().slopes, abs=0.05
    )
