"""The averaging methods against literal versions, identities and simulations."""

from dataclasses import replace

import literal
import numpy as np
import pytest
from samples import FLCHAIN, PBC, PBC_OUTCOME, SIX, fit, numbers, read_table, simulated, write_hdf5

from mpisurv.averaging import buckley_james
from mpisurv.model.curves import Predictor

SLOPES = np.array([1.0, 0.3, 0.1, 0.0])


def values(named):
    return np.array(list(named.values()))


def nested_fits(design, y, weight):
    return np.array([literal.least_squares(design, y, weight, slice(size)) for size in range(1, design.shape[1] + 1)])


def event_mallows(design, y, event, fits, phi):
    variance = np.sum((y - design @ fits[-1])[event] ** 2) / (event.sum() - len(fits))
    return literal.mallows(design, y, event * 1.0, fits, np.arange(len(fits)) + 1, variance, phi)


@pytest.mark.parametrize("curve", ["global", "block"])
def test_one_shot_is_the_papers_recipe(one_or_three, tmp_path, curve):
    x, time, event = simulated(302, SLOPES)
    time = np.ceil(time * 20)
    path = write_hdf5(tmp_path / "d.h5", x, time, event)
    found = one_or_three.json("average", path, "--method", "os", "--blocks", 4, "--phi", 3, "--censoring-curve", curve)

    design, y, blocks = literal.with_ones(x), np.log(time), np.split(np.arange(302), [76, 152, 227])
    weight = literal.ipc_weights(time, event)
    if curve == "block":
        weight = np.concatenate([literal.ipc_weights(time[rows], event[rows]) for rows in blocks])
    fits = sum(len(rows) / 302 * nested_fits(design[rows], y[rows], weight[rows]) for rows in blocks)
    weights = sum(len(rows) / 302 * event_mallows(design[rows], y[rows], event[rows], fits, 3) for rows in blocks)
    assert found["weights"] == pytest.approx(weights, abs=1e-4)
    assert values(found["coefficients"]) == pytest.approx(np.array(found["weights"]) @ fits)


@pytest.mark.parametrize("method", ["gei1", "gei2"])
def test_published_gei_takes_plain_rounds(one_or_three, tmp_path, method):
    x, time, event = simulated(900, SLOPES, censoring=3)
    path = write_hdf5(tmp_path / "d.h5", x, time, event)
    found = one_or_three.json("average", path, "--method", method, "--blocks", 3, "--as-published", "--rounds", 2)

    design, y, weight = literal.with_ones(x), np.log(time), literal.ipc_weights(time, event)
    blocks = np.split(np.arange(900), 3)
    grams = [design[rows].T * weight[rows] @ design[rows] / 300 for rows in blocks]
    local = [literal.least_squares(design[rows], y[rows], weight[rows]) for rows in blocks]
    estimate = local[0] if method == "gei1" else np.mean(local, axis=0)
    for _ in range(2):
        gradient = design.T @ (weight * (y - design @ estimate)) / 900
        estimate = estimate + np.mean([np.linalg.solve(gram, gradient) for gram in grams], axis=0)
    assert values(found["largest_model"]) == pytest.approx(estimate, rel=1e-9)


def test_repaired_gei_reaches_the_pooled_fit_from_singular_blocks(one_or_three, tmp_path):
    x, time, event = simulated(400, SLOPES)
    x[:, 1] = np.arange(400) // 50  # constant within each block
    path = write_hdf5(tmp_path / "d.h5", x, time, event)
    pooled = literal.least_squares(literal.with_ones(x), np.log(time), literal.ipc_weights(time, event))
    for method in ("gei1", "gei2"):
        found = one_or_three.json("average", path, "--method", method, "--blocks", 8)
        assert values(found["largest_model"]) == pytest.approx(pooled, abs=1e-9)
    assert "'x2' is constant among the rows with an event in block 1" in one_or_three.refusal(
        "average", path, "--method", "os", "--blocks", 8
    )
    assert one_or_three.cli("average", path, "--method", "gei1", "--blocks", 8, "--rounds", 1).status == 3


def test_a_horizon_fits_the_capped_time():
    x, time, event = simulated(300, SLOPES)
    found = fit(x, time, event, method="full", horizon=2.0, criterion="mallows")
    design, y = literal.with_ones(x), np.log(np.minimum(time, 2))
    weight = literal.ipc_weights(np.minimum(time, 2), event | (time >= 2))
    fits = nested_fits(design, y, weight)
    variance = weight @ (y - design @ fits[-1]) ** 2 / (np.count_nonzero(weight) - 5)
    expected = literal.mallows(design, y, weight, fits, np.arange(1, 6), variance) @ fits
    assert values(found.model.coefficients) == pytest.approx(expected, abs=1e-4)
    assert found.remarks.details["survival_left"] == pytest.approx(0, abs=1e-12)
    assert "capped at 2" in found.model.target


def test_short_follow_up_is_measured_and_explained():
    x, time, event = simulated(300, SLOPES)
    time, event = np.minimum(time, 1.0), event & (time < 1)
    remarks = fit(x, time, event, method="full").remarks
    assert remarks.details["survival_left"] == pytest.approx(literal.kaplan_meier(time, event, 1.0))
    assert "still event-free when follow-up ends" in remarks.warnings[0]


def test_the_default_is_the_exact_iteration_and_then_mallows():
    x, time, event = simulated(600, SLOPES)
    found = fit(x, time, event, candidates="nested")
    design, y = literal.with_ones(x), np.log(time)
    largest = literal.buckley_james(design, y, event)
    assert values(found.model.estimates) == pytest.approx(largest, abs=0.002)  # standard errors are 0.05

    imputed = literal.imputed(y - design @ largest, event)
    variance = np.trace(600 * np.cov(x.T, bias=True) @ found.model.covariance[1:, 1:]) / 4
    response, ones = design @ largest + imputed, np.ones(600)
    expected = literal.mallows(design, response, ones, nested_fits(design, response, ones), np.arange(1, 6), variance)
    assert found.average.weights == pytest.approx(expected, abs=0.01)


def test_without_censoring_the_default_is_least_squares():
    x, time, _ = simulated(200, SLOPES)
    found = fit(x, time, np.ones(200, bool)).model.estimates
    assert values(found) == pytest.approx(literal.least_squares(literal.with_ones(x), np.log(time)), abs=1e-12)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("rows", "censoring", "tied"), [(100, -1.5, False), (300, 1, True), (3000, -3, False)])
def test_the_default_ignores_order_scale_offset_and_unit(seed, rows, censoring, tied):
    x, time, event = simulated(rows, SLOPES, seed, censoring)
    time = np.ceil(time * 4) if tied else time
    random = np.random.default_rng(seed)
    order, columns = random.permutation(rows), random.permutation(4)
    changed = x[:, columns] * [1e-6, -3, 1e7, 1] + [0, 100, -1e8, 1e5]
    plain, other = fit(x, time, event).model, fit(changed[order], time[order] * 365, event[order]).model

    first = plain.level + (x - plain.centre) @ plain.slopes
    second = other.level + (changed - other.centre) @ other.slopes
    assert second - np.log(365) == pytest.approx(first, abs=1e-6)
    other = replace(other, curve=replace(other.curve, whole_times=False))  # which alone goes by the unit
    plain = replace(plain, curve=replace(plain.curve, whole_times=False))
    assert other.curve.survival(Predictor(second), 2 * 365) == pytest.approx(
        plain.curve.survival(Predictor(first), 2), abs=1e-5
    )
    assert other.curve.median(Predictor(second)) / 365 == pytest.approx(
        plain.curve.median(Predictor(first)), rel=1e-5, nan_ok=True
    )


def test_the_default_nearly_matches_uncensored_least_squares_in_the_papers_design():
    slopes = 1.5 / np.arange(2, 51)
    errors, censored = np.zeros(2), []
    for seed in range(10):
        random = np.random.default_rng(seed)
        x = random.standard_normal((8192, 49))
        mean = 1.5 + x @ slopes
        y, limit = mean + random.normal(0, np.linalg.norm(slopes), 8192), random.uniform(0, 2.09, 8192)
        design = literal.with_ones(x[:, :19])
        ours = values(fit(x[:, :19], np.exp(np.minimum(y, limit)), y <= limit).model.coefficients)
        errors += [np.mean((design @ each - mean) ** 2) for each in (ours, literal.least_squares(design, y))]
        censored.append(np.mean(y > limit))
    assert np.mean(censored) == pytest.approx(0.6, abs=0.01)
    assert errors[0] / errors[1] < 1.15


def test_the_default_allows_for_late_entry():
    x, time, event = simulated(30_000, [1.0], censoring=2)
    entry = np.random.default_rng(1).exponential(1, 30_000) * (np.arange(30_000) % 10 > 0)
    seen = entry < time
    model = fit(x[seen], time[seen], event[seen], entry[seen]).model
    assert values(model.coefficients) == pytest.approx([0, 1], abs=0.04)
    assert model.curve.survival(Predictor(np.zeros(1)), 1.0) == pytest.approx(0.5, abs=0.03)
    assert fit(x[seen], time[seen], event[seen]).model.slopes[0] < 0.9


def test_one_early_event_in_a_thin_risk_set_does_not_ruin_the_curves():
    table = read_table(FLCHAIN)
    age, days, death, kappa = (numbers(table[name]) for name in ("age", "futime", "death", "kappa"))
    x, time, event = np.log(kappa)[:, None], age + np.maximum(days, 1) / 365.25, death == 1
    plain = fit(x, time, event, age).model
    early = fit(np.vstack([x, [0]]), np.append(time, 31), np.append(event, True), np.append(age, 30)).model
    assert values(early.coefficients) == pytest.approx(values(plain.coefficients), abs=0.002)
    assert early.curve.median(Predictor(np.array([early.level]))) == pytest.approx(84, abs=2)  # Kaplan-Meier gives 83.6


def test_without_covariates_the_curve_is_kaplan_meier_at_tied_times():
    x, time, event = simulated(500, [1.0])
    time = np.minimum(np.ceil(time), 6)
    found = fit(x[:, :0], time, event)
    for at in (0.5, 1, 2, 2.5, 3, 6):
        predicted = found.model.curve.survival(Predictor(np.array([found.model.level])), at)
        assert predicted == pytest.approx(literal.kaplan_meier(time, event, at))
    assert "Many times are tied" in found.remarks.warnings[0]


@pytest.mark.parametrize("method", ["bj", "full"])
def test_curves_are_calibrated_even_where_the_slopes_are_flattened(method):
    x, time, event = simulated(60_000, [1.0], censoring=3)
    model = fit(x, np.minimum(time, 2.0), event & (time < 2), method=method).model
    at = model.level + (np.array([[-1.0], [0.0], [1.0]]) - model.centre) @ model.slopes
    assert model.curve.survival(Predictor(at), 1.0) == pytest.approx([0.159, 0.5, 0.841], abs=0.015)
    assert model.curve.median(Predictor(at)) == pytest.approx(np.exp([-1, 0, 1]), rel=0.04)


def test_a_fit_that_runs_out_of_steps_is_not_converged(serial, pbc, monkeypatch):
    monkeypatch.setattr(buckley_james, "MAX_STEPS", 2)
    result = serial.cli("average", pbc, *SIX)
    assert result.status == 3
    assert "NOT CONVERGED" in result.out


@pytest.mark.parametrize("method", ["bj", "full"])
def test_a_wild_event_row_is_named(one_or_three, tmp_path, method):
    x, time, event = simulated(2000, SLOPES, censoring=4)
    arguments = ("average", write_hdf5(tmp_path / "clean.h5", x, time, event), "--method", method)
    assert one_or_three.json(*arguments)["warnings"] == []
    x[1998, 0], event[1998] = 99999, True
    wild = write_hdf5(tmp_path / "wild.h5", x, time, event)
    [warning] = one_or_three.json("average", wild, "--method", method, "--keep-extremes", "--spread", "constant")[
        "warnings"
    ]
    assert "row 1999" in warning


def test_a_file_sorted_by_time_is_noticed_and_shuffling_mends_it(one_or_three, tmp_path):
    x, time, event = simulated(3000, SLOPES, censoring=4)
    order = np.argsort(time)
    arguments = ("--method", "os", "--blocks", 3)
    [warning] = one_or_three.json(
        "average", write_hdf5(tmp_path / "a.h5", x[order], time[order], event[order]), *arguments
    )["warnings"]
    assert "convert --shuffle" in warning
    assert one_or_three.json("average", write_hdf5(tmp_path / "b.h5", x, time, event), *arguments)["warnings"] == []


def test_candidates_from_a_file(one_or_three, tmp_path):
    x, time, event = simulated(300, SLOPES)
    path, models = write_hdf5(tmp_path / "d.h5", x, time, event), tmp_path / "models.txt"
    models.write_text("# three models\nintercept\n\nx1, X2\nx1 x3\n")
    found = one_or_three.json("average", path, "--method", "full", "--criterion", "mallows", "--candidates", models)
    assert found["candidates"] == [[], ["x1", "x2"], ["x1", "x3"]]

    design, y, weight = literal.with_ones(x[:, :3]), np.log(time), literal.ipc_weights(time, event)
    fits = np.array([literal.least_squares(design, y, weight, columns) for columns in ([0], [0, 1, 2], [0, 1, 3])])
    variance = weight @ (y - design @ literal.least_squares(design, y, weight)) ** 2 / (event.sum() - 4)
    expected = literal.mallows(design, y, weight, fits, np.array([1, 3, 3]), variance) @ fits
    assert values(found["coefficients"]) == pytest.approx(expected, abs=1e-4)

    models.write_text("x1,x2\nx2,x1\n")
    assert "1 and 2 are the same model" in one_or_three.refusal("average", path, "--candidates", models)
    models.write_text("x1,x9\n")
    assert "no column 'x9'" in one_or_three.refusal("average", path, "--candidates", models)


def test_the_columns_of_a_categorical_term_enter_together(serial):
    found = serial.json(
        "average",
        PBC,
        *PBC_OUTCOME,
        "--covariates",
        "stage,bili",
        "--categorical",
        "stage",
        "--drop-missing",
        "--method",
        "full",
    )
    assert found["candidates"] == [[], ["stage"], ["stage", "bili"]]
    assert list(found["coefficients"]) == ["intercept", "stage[2]", "stage[3]", "stage[4]", "bili"]


@pytest.mark.parametrize("method", ["bj", "full", "os", "gei1"])
@pytest.mark.undrawn(except_on=3)
def test_no_covariates_and_a_perfect_fit(one_or_three, tmp_path, method):
    x = np.arange(12.0) % 4
    path = write_hdf5(tmp_path / "d.h5", x, 2**x, np.ones(12))
    assert one_or_three.json("average", path, "--method", method)["coefficients"] == pytest.approx(
        {"intercept": 0, "x1": np.log(2)}, abs=1e-9
    )
    alone = one_or_three.json("average", path, "--method", method, "--exclude", "x1", "-o", tmp_path / "out")
    assert alone["coefficients"] == pytest.approx({"intercept": 1.5 * np.log(2)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method ols", "--method must be one of"),
        ("--horizon 1000", "--horizon has no meaning with --method bj"),
        ("--as-published", "--as-published has no meaning"),
        ("--censoring-curve block", "--censoring-curve has no meaning"),
        ("--criterion event-mallows", "event-mallows has no meaning"),
        ("--method os --rounds 3", "--rounds has no meaning"),
        ("--method full --horizon 9999", "The limit is 4556"),
        ("--method full --horizon 10", "no events before"),
        ("--phi nan", "--phi must be"),
        ("--blocks 277", "--blocks must be from 1 to 276"),
        ("--method os --blocks 12", "too few events in block"),
        ("--candidates backward", "'backward' is neither"),
    ],
)
def test_options_without_meaning_are_refused(one_or_three, pbc, options, message):
    assert message in one_or_three.refusal("average", pbc, *SIX, *options.split())
