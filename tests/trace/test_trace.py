"""AFT regression on images: the optimum, cross-validation, and the verdict."""

from itertools import product

import literal
import numpy as np
import pytest
from samples import ROOT, numbers, read_table, share, simulated, write_hdf5, write_table

from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.metrics.gehan import gehan_loss
from mpisurv.settings import TraceSettings
from mpisurv.studies import designs
from mpisurv.trace import path, regression

SHARED = ROOT.parent / "shared/data"


def problem(rows, shape, seed=0, signal=1.0):
    """Covariates that go with the images, a rectangular map of rank one, and pixels far from zero."""
    random = np.random.default_rng(seed)
    images, x = random.standard_normal((rows, *shape)), random.standard_normal((rows, 2))
    x[:, 0] += images[:, 0, 1]
    theta = signal * np.outer(np.linspace(-1, 0.5, shape[0]), np.linspace(0, 1, shape[1])) / 2
    y, limit = np.tensordot(images, theta) + x @ [0.5, -0.3] + random.normal(0, 0.5, rows), random.normal(1.5, 2, rows)
    return x, np.exp(np.minimum(y, limit)), y <= limit, images + 5, theta


def optimum(x, y, weight, images, strength, penalty):
    import cvxpy  # slow, and every rank imports this file

    theta, slopes = cvxpy.Variable(images.shape[1:]), cvxpy.Variable(3)
    fitted = literal.with_ones(x) @ slopes + images.reshape(len(x), -1) @ cvxpy.vec(theta, order="C")
    norm = cvxpy.normNuc(theta) if penalty == "nuclear" else cvxpy.sum(cvxpy.abs(theta))
    objective = cvxpy.sum_squares(cvxpy.multiply(np.sqrt(weight / weight.sum()), y - fitted)) + strength * norm
    cvxpy.Problem(cvxpy.Minimize(objective)).solve(cvxpy.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    return theta.value, slopes.value


@pytest.mark.parametrize(
    ("penalty", "rows", "ranks"),
    [*product(["nuclear", "lasso"], [120, 40], [1]), ("nuclear", 120, 3), ("lasso", 40, 3)],
    indirect=["ranks"],
)
def test_every_solver_and_route_reaches_the_optimum(ranks, tmp_path, penalty, rows):
    x, time, event, images, _ = problem(rows, (4, 6) if rows == 120 else (9, 5))  # fewer pixels than rows, or more
    theta, slopes = optimum(x, np.log(time), literal.ipc_weights(time, event), images, 0.2, penalty)
    data = write_hdf5(tmp_path / "d.h5", x, time, event, image=images)
    ways = [
        f"--censoring ipcw --route {route} --solver {solver}"
        for route in ("gather", "gram")
        for solver in ("prsm", "fista")
    ]
    for way in [*ways, "--censoring ipcw --route stream", "--as-published"]:
        found = ranks.json("trace", data, "--lambda", 0.2, "--penalty", penalty, "--folds", 2, *way.split())
        assert np.array(found["theta"]) == pytest.approx(theta, abs=5e-5), way
        assert list(found["coefficients"].values()) == pytest.approx(slopes, abs=1e-3), way
    assert found["rank"] == np.linalg.matrix_rank(theta, tol=1e-5)


def test_the_map_is_zero_from_lambda_max_up(serial, tmp_path):
    x, time, event, images, _ = problem(120, (4, 6))
    arguments = (
        "trace",
        write_hdf5(tmp_path / "d.h5", x, time, event, image=images),
        "--censoring",
        "ipcw",
        "--folds",
        2,
    )
    largest = serial.json(*arguments)["lambda_max"]
    above = serial.json(*arguments, "--lambda", 1.001 * largest, "-o", tmp_path / "out")  # to draw a zero map
    below = serial.json(*arguments, "--lambda", 0.999 * largest)
    assert (above["rank"], below["rank"]) == (0, 1)
    assert list(above["coefficients"].values()) == pytest.approx(
        literal.least_squares(literal.with_ones(x), np.log(time), literal.ipc_weights(time, event))
    )


@pytest.mark.parametrize("solver", ["prsm", "fista"])
def test_buckley_james_ends_at_the_optimum_for_its_own_imputation(serial, tmp_path, solver):
    x, time, event, images, _ = problem(400, (4, 6))
    found = serial.json(
        "trace", write_hdf5(tmp_path / "d.h5", x, time, event, image=images), "--lambda", 0.1, "--solver", solver
    )
    fitted = literal.with_ones(x) @ list(found["coefficients"].values()) + np.tensordot(images, found["theta"])
    response = fitted + literal.imputed(np.log(time) - fitted, event)
    assert np.array(found["theta"]) == pytest.approx(
        optimum(x, response, np.ones(400), images, 0.1, "nuclear")[0], abs=2e-3
    )


@pytest.mark.parametrize(
    ("route", "censoring"), [("gather", "buckley-james"), ("gram", "buckley-james"), ("stream", "ipcw")]
)
def test_cross_validation_ignores_the_ranks(on, tmp_path, route, censoring):
    x, time, event, images, theta = problem(200, (4, 6))
    data = write_hdf5(tmp_path / "d.h5", x, time, event, image=images)
    serial, parallel = (
        on[size].json("trace", data, "--route", route, "--censoring", censoring, "--folds", 3) for size in (1, 3)
    )
    assert parallel["lambda"] == pytest.approx(serial["lambda"])
    assert parallel["cross_validation"]["loss"] == pytest.approx(serial["cross_validation"]["loss"], rel=1e-3)
    assert np.array(parallel["theta"]) == pytest.approx(np.array(serial["theta"]), abs=2e-4)
    assert (serial["images_help"], serial["map_agreement"] > 0.8) == (True, True)
    assert np.linalg.norm(serial["theta"] - theta) < 0.4 * np.linalg.norm(theta)


def test_the_path_goes_on_while_its_last_penalty_wins():
    random = np.random.default_rng(0)
    images = random.standard_normal((300, 3, 3))
    time = np.exp(images.sum(axis=(1, 2)) + random.normal(0, 0.01, 300))
    result = regression.trace(
        Blocks.from_arrays(np.empty((300, 0)), Outcomes(time, time > 0), images=images), TraceSettings()
    )
    [search] = result.searches
    assert search.strength < 0.005 * search.strengths[1]


def test_on_noise_the_images_add_nothing(serial, tmp_path):
    for seed in range(10):
        x, time, event, images, _ = problem(120, (8, 8), seed, signal=0)
        result = serial.cli("trace", write_hdf5(tmp_path / "d.h5", x, time, event, image=images), "--folds", 3)
        assert (result.status, "VERDICT: the images add nothing" in result.out) == (0, True)


def test_an_open_gap_is_not_converged(serial, tmp_path, monkeypatch):
    monkeypatch.setattr(path, "MOST_ITERATIONS", 2)
    x, time, event, images, _ = problem(120, (4, 6))
    assert (
        serial.cli("trace", write_hdf5(tmp_path / "d.h5", x, time, event, image=images), "--censoring", "ipcw").status
        == 3
    )


def local_gehan(comm, residuals, event):
    return gehan_loss(Outcomes(*share(comm, residuals, event)), comm).value


def test_gehans_loss_is_the_double_sum(ranks):
    _, time, event = simulated(101, [1.0])
    residuals = np.round(np.log(time), 1)
    expected = np.mean(event[:, None] * np.maximum(residuals - residuals[:, None], 0))
    assert ranks.run(local_gehan, residuals, event) == pytest.approx([expected] * ranks.size)


@pytest.mark.undrawn(except_on=3)
def test_predictions_and_their_curves_hold_on_new_subjects(one_or_three, tmp_path):
    x, time, event, images, _ = problem(3150, (8, 9))
    train, test = (
        write_hdf5(tmp_path / f"{rows.start}.h5", x[rows], time[rows], event[rows], image=images[rows])
        for rows in (slice(0, 150), slice(150, None))
    )
    found = one_or_three.json("trace", train, "-o", tmp_path / "fit")
    one_or_three.json("predict", tmp_path / "fit", test, "-o", tmp_path / "p.csv")
    expected = literal.with_ones(x[150:]) @ list(found["coefficients"].values()) + np.tensordot(
        images[150:], found["theta"]
    )
    assert numbers(read_table(tmp_path / "p.csv")["linear_predictor"]) == pytest.approx(expected)
    assert np.loadtxt(tmp_path / "fit/theta.csv", delimiter=",").tolist() == found["theta"]
    scores = one_or_three.json("score", tmp_path / "fit", test, "--at", 1)
    assert scores["concordance"] == pytest.approx(found["concordance"], abs=0.03)
    assert max(abs(group["predicted"] - group["observed"]) for group in scores["calibration"]["1"]) < 0.15


def test_compare_finds_that_the_images_help(serial, tmp_path):
    x, time, event, images, _ = problem(150, (8, 9))
    np.savez(tmp_path / "scans.npz", id=range(150), scans=images)
    table = write_table(tmp_path / "t.csv", id=range(150), time=time, event=event, a=x[:, 0], b=x[:, 1])
    options = "--images", tmp_path / "scans.npz", "--methods", "trace:ridge,bj", "--folds", 3
    methods = serial.json("compare", table, *options)["methods"]
    assert methods["bj"]["differences"]["concordance"]["interval"][1] < 0


def test_what_trace_cannot_use_is_refused(one_or_three, tmp_path):
    x, time, event, images, _ = problem(60, (3, 4))

    def refusal(*options, **vectors):
        return one_or_three.refusal("trace", write_hdf5(tmp_path / "d.h5", x, time, event, **vectors), *options)

    assert "have no images" in refusal()
    assert "cannot use late entry" in refusal(image=images, entry=time / 2)
    assert "the same for every subject" in refusal(image=0 * images + 7)
    assert "8 subjects in each fold" in refusal("--folds", 10, image=images)
    assert "--lambda must be" in refusal("--lambda", 0, image=images)
    assert "PRSM needs" in refusal("--route", "stream", "--solver", "prsm", image=images)
    images[58, 1, 1] = np.nan
    assert "pixel in 1 row: row 59" in refusal(image=images)


def test_the_design_has_the_papers_censoring_limits_and_ignores_the_ranks(on, tmp_path):
    limits = [
        designs.trace(errors=law, censored=share).censoring_limit for law in designs.ERROR_LAWS for share in (0.2, 0.4)
    ]
    assert limits == pytest.approx([21.5, 4.90, 17.8, 3.85, 30.0, 6.52], rel=0.04)
    for size in (1, 3):
        truth = on[size].json("simulate", "trace", tmp_path / f"{size}.h5", "--rows", 4000, "--shape", "12x17")
    found = [on[1].json("trace", tmp_path / f"{size}.h5", "--folds", 2)["theta"] for size in (1, 3)]
    assert found[0] == found[1]
    assert np.linalg.norm(np.array(found[0]) - truth["theta"]) < 0.2


@pytest.mark.skipif(not SHARED.exists(), reason="needs the NHANES activity and the battery data")
def test_real_matrices_improve_on_the_covariates(on, tmp_path):
    activity = np.load(SHARED / "nhanes_accel_7x24.npz")
    table = write_table(
        tmp_path / "a.csv", **{name: activity[name] for name in ("seqn", "time", "event", "age", "female")}
    )
    found = on[2].json(
        "trace",
        table,
        "--id",
        "seqn",
        "--images",
        SHARED / "nhanes_accel_7x24.npz",
        "--image-scale",
        "log1p",
        "--min-time",
        0.5,
        "--folds",
        2,
    )
    assert found["images_help"]
    assert (found["concordance"], found["concordance_without_images"]) == pytest.approx((0.878, 0.870), abs=0.006)

    life = np.load(SHARED / "battery_100x99.npz")["time"]
    limit = np.random.default_rng(0).uniform(400, 1400, 124)
    (tmp_path / "cells.txt").write_text("\n".join(map(str, range(124))))
    table = write_table(tmp_path / "b.csv", id=range(124), time=np.minimum(life, limit), event=life <= limit)
    options = (
        "--images",
        SHARED / "battery_100x99.npz",
        "--image-ids",
        tmp_path / "cells.txt",
        "--clip",
        "0,1.2",
        "--resize",
        "10x10",
    )
    assert on[2].json("trace", table, *options, "--folds", 4)["concordance"] > 0.75
