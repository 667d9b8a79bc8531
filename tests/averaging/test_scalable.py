"""Synthetic responses, subsets, singular components, the jackknife and information criteria."""

import itertools

import literal
import numpy as np
import pytest
from samples import B, fit, simulated, write_hdf5, write_table
from scipy.optimize import lsq_linear

X, TIME, EVENT = simulated(60, [1.0, 0.4, 0.1])
DESIGN, WEIGHT = literal.with_ones(X), literal.ipc_weights(TIME, EVENT)
SUBSETS = [[0, *chosen] for size in range(4) for chosen in itertools.combinations([1, 2, 3], size)]


def synthetic(as_published=False):
    anchor = 0 if as_published else np.log(TIME.max())
    return anchor + WEIGHT * (np.log(TIME) - anchor)


def left_out_fits(design, y, weight, columns):
    return [
        design[i] @ literal.least_squares(design, y, weight * (np.arange(len(y)) != i), columns) for i in range(len(y))
    ]


@pytest.fixture
def path(tmp_path):
    return write_hdf5(tmp_path / "d.h5", X, TIME, EVENT)


@pytest.mark.parametrize("method", ["rclma", "wlsma"])
def test_nested_jackknife_is_literal_refitting(ranks, tmp_path, method):
    y, weight = (synthetic(), np.ones(60)) if method == "rclma" else (np.log(TIME), WEIGHT)
    order = [2, 0, 1]  # so that forward selection has to put the columns back
    path = write_hdf5(tmp_path / "d.h5", X[:, order], TIME, EVENT)
    found = ranks.json("average", path, "--method", method, "--candidates", "forward", "--criterion", "jackknife")
    models = [[0, *(order[int(name[1]) - 1] + 1 for name in terms)] for terms in found["candidates"]]
    fits = np.array([left_out_fits(DESIGN, y, weight, columns) for columns in models])
    assert models[1] == [0, 1]
    assert found["weights"] == pytest.approx(
        literal.on_simplex(lambda w: weight @ (y - w @ fits) ** 2 / 60, 4), abs=1e-5
    )


@pytest.mark.parametrize("as_published", [False, True])
def test_svd_jackknife_is_literal_refitting(ranks, path, as_published):
    y = synthetic(as_published)
    y = y if as_published else y - y.mean()
    u = np.linalg.svd(DESIGN if as_published else (X - X.mean(0)) / X.std(0), full_matrices=False)[0]
    fits = np.array([left_out_fits(u, y, np.ones(60), [j]) for j in range(u.shape[1])]).T
    found = ranks.json("average", path, "--method", "rc-sjma", *["--as-published"] * as_published)
    assert found["weights"] == pytest.approx(lsq_linear(fits, y, (0, 1), method="bvls").x, abs=1e-8)


def test_a_row_that_cannot_be_left_out_is_named(ranks, tmp_path):
    path = write_table(tmp_path / "b.csv", **B, lone=[0] * 7 + [1])
    assert "cannot leave out row 8" in ranks.refusal("average", path, "--criterion", "jackknife")


@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.parametrize("criterion", ["saic", "sbic", "aic", "bic", "equal"])
def test_information_criteria(one_or_three, path, criterion, as_published):
    found = one_or_three.json(
        "average", path, "--method", "rclma", "--criterion", criterion, *["--as-published"] * as_published
    )
    assert found["candidates"] == [[f"x{j}" for j in columns[1:]] for columns in SUBSETS]
    y, sizes = synthetic(as_published), np.array([len(columns) for columns in SUBSETS])
    fits = np.array([literal.least_squares(DESIGN, y, columns=columns) for columns in SUBSETS])
    scores = (
        60 * np.log(np.sum((y - fits @ DESIGN.T) ** 2, axis=1) / (60 - sizes))
        + (2 if "aic" in criterion else np.log(60)) * sizes
    )
    weights = {"s": np.exp(-scores / (120 if as_published else 2)), "e": np.ones(8)}.get(
        criterion[0], scores == scores.min()
    )
    assert found["weights"] == pytest.approx(weights / weights.sum())
    assert list(found["coefficients"].values()) == pytest.approx(weights @ fits / weights.sum())


@pytest.mark.parametrize("method", ["rc-smma", "rc-sjma", "rclma"])
def test_only_the_published_response_depends_on_the_unit_of_time(method):
    slopes = {
        (unit, published): fit(X, TIME * unit, EVENT, method=method, as_published=published).model.slopes
        for unit in (1, 365)
        for published in (False, True)
    }
    assert slopes[365, False] == pytest.approx(slopes[1, False])
    assert slopes[365, True] != pytest.approx(slopes[1, True], abs=0.1)


def test_fifteen_terms_give_all_subsets_and_sixteen_are_refused(serial, tmp_path):
    x, time, event = simulated(400, 1 / np.arange(1, 22))
    path, columns = write_hdf5(tmp_path / "d.h5", x, time, event), [f"x{j + 1}" for j in range(21)]
    found = serial.json("average", path, "--method", "rclma", "--covariates", ",".join(columns[:15]))
    assert len(found["weights"]) == 32_768
    assert np.count_nonzero(found["weights"]) <= 17
    sixteen = ("average", path, "--method", "rclma", "--covariates", ",".join(columns[:16]))
    assert "--method rc-smma" in serial.refusal(*sixteen)
    smoothed = serial.json(*sixteen, "--criterion", "sbic")
    assert (smoothed["candidate_count"], len(smoothed["weights"])) == (65_536, 1000)
    assert "the limit here is 20 terms" in serial.refusal("average", path, "--method", "rclma", "--criterion", "aic")


@pytest.mark.parametrize(
    "options",
    [
        "os --criterion jackknife",
        "gei1 --candidates svd",
        "rclma --criterion jackknife",
        "rc-smma --criterion aic",
        "rc-sjma --phi 3",
        "rclma --criterion event-mallows",
    ],
)
def test_combinations_without_meaning_are_refused(serial, path, options):
    assert "--" in serial.refusal("average", path, "--method", *options.split())
