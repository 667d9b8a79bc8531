"""Whole volumes, ridge, sites with an intercept each, and spikes."""

import literal
import numpy as np
import pandas as pd
import pytest
from samples import numbers, read_table, write_hdf5, write_table

import mpisurv
from mpisurv.data.blocks import Blocks
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.settings import TraceSettings
from mpisurv.tables.loading import open_data
from mpisurv.trace.regression import trace

pytestmark = pytest.mark.undrawn


def cohort(rows, shape, signal=1.0, seed=0):
    random = np.random.default_rng(seed)
    images, x = random.standard_normal((rows, *shape)), random.standard_normal((rows, 1))
    logged = signal * images.reshape(rows, -1)[:, :3].sum(axis=1) + x[:, 0] + random.normal(0, 0.5, rows)
    limit = random.normal(1.5, 2, rows)
    return x, np.exp(np.minimum(logged, limit)), logged <= limit, images


def fit_to_file(comm, path):
    with open_data([path], TableOptions(), comm, uses=["image"]) as blocks:
        return trace(blocks, TraceSettings(censoring="ipcw", folds=2, route="gather"))


def test_a_volume_is_the_mean_of_its_three_unfoldings(one_or_three, tmp_path):
    x, time, event, volumes = cohort(80, (2, 3, 4))
    volumes[:, 1, 2, 3] = 0
    padded = np.pad(volumes, [(0, 0), (1, 1), (0, 2), (1, 0)], constant_values=7)
    padded[:, 2, 2, 4] = 5  # the same voxel, which is inside the box and never varies
    found = one_or_three.run(fit_to_file, write_hdf5(tmp_path / "d.h5", x, time, event, image=padded))[-1]

    maps, fits = [], []
    for axis in range(3):
        moved = np.moveaxis(volumes, axis + 1, 1)
        matrices = Blocks.from_arrays(x, Outcomes(time, event), images=moved.reshape(80, moved.shape[1], -1))
        fits.append(trace(matrices, TraceSettings(censoring="ipcw", folds=2)))
        maps.append(np.moveaxis(fits[-1].theta.reshape(moved.shape[1:]), 0, axis))
    expected = np.mean(maps, axis=0)
    expected[1, 2, 3] = 0
    assert found.theta == pytest.approx(np.pad(expected, [(1, 1), (0, 2), (1, 0)]), abs=1e-4)
    assert [search.strength for search in found.searches] == pytest.approx([fit.searches[0].strength for fit in fits])
    coefficients = np.mean([list(fit.fit.model.coefficients.values()) for fit in fits], axis=0)
    assert list(found.fit.model.coefficients.values()) == pytest.approx(coefficients, abs=1e-4)
    assert found.verdict.images_help


@pytest.mark.parametrize("route", ["gather", "gram", "stream"])
def test_ridge_is_its_formula(one_or_three, tmp_path, route):
    x, time, event, images = cohort(40, (5, 9))
    weight = literal.ipc_weights(time, event)
    design = np.c_[literal.with_ones(x), images.reshape(40, -1)]
    weighted = design.T * weight / weight.sum()
    expected = np.linalg.solve(weighted @ design + np.diag([0, 0, *[0.3] * 45]), weighted @ np.log(time))
    data = write_hdf5(tmp_path / "d.h5", x, time, event, image=images)
    options = "--penalty", "ridge", "--lambda", 0.3, "--censoring", "ipcw", "--folds", 2, "--route", route
    found = one_or_three.json("trace", data, *options)
    assert [*found["coefficients"].values(), *np.ravel(found["theta"])] == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def scanners(tmp_path):
    """Survival and the images' intensity both depend on the scanner, and not on each other."""
    x, time, event, images = cohort(150, (3, 4), signal=0)
    scanner = np.arange(150) % 3
    np.savez(tmp_path / "scans.npz", id=np.arange(150), scans=images + 2 * scanner[:, None, None])
    columns = {"id": range(150), "time": time * np.exp(1.5 * scanner), "event": event, "age": x[:, 0]}
    return columns | {"scanner": np.array(["07", "GE", "Siemens"])[scanner]}, tmp_path / "scans.npz"


def test_a_scanner_is_no_discovery(serial, scanners, tmp_path):
    columns, scans = scanners
    table = write_table(tmp_path / "t.csv", **columns)
    serial.json("convert", table, tmp_path / "sites", "--site", "scanner", "--images", scans)
    assert not serial.json("trace", tmp_path / "sites", "--folds", 3)["images_help"]
    assert serial.json("trace", table, "--images", scans, "--exclude", "scanner", "--folds", 3)["images_help"]


def test_sites_predict_as_a_covariate_would_and_others_take_the_mean(on, scanners, tmp_path):
    columns, scans = scanners
    table = write_table(tmp_path / "t.csv", **columns)
    on[1].json("convert", table, tmp_path / "sites", "--site", "scanner", "--images", scans)
    options = "--lambda", 0.05, "--folds", 2
    on[3].json("trace", tmp_path / "sites", *options, "-o", tmp_path / "fit")
    on[1].json("trace", table, "--images", scans, "--categorical", "scanner", *options, "-o", tmp_path / "covariate")

    def predicted(model, *data):
        run = on[1].cli("predict", tmp_path / model, *data, "-o", tmp_path / "p.csv", "--force")
        found = read_table(tmp_path / "p.csv")
        return numbers(found["linear_predictor"])[np.argsort(numbers(found["id"]))], run.out + run.err

    own, _ = predicted("fit", table, "--images", scans)
    assert own == pytest.approx(predicted("covariate", table, "--images", scans)[0], abs=0.01)
    assert predicted("fit", tmp_path / "sites")[0] == pytest.approx(own)
    assert predicted("fit", tmp_path / "sites/site-07.h5")[0] == pytest.approx(own[::3])
    frame = pd.DataFrame({"age": columns["age"], "scanner": columns["scanner"], "image": list(np.load(scans)["scans"])})
    assert mpisurv.load(tmp_path / "fit").predict(frame) == pytest.approx(own)

    assert "with --images" in on[1].refusal("predict", tmp_path / "fit", table, "-o", tmp_path / "none.csv")
    unnamed = write_table(tmp_path / "u.csv", id=columns["id"], age=columns["age"])
    usual, said = predicted("fit", unnamed, "--images", scans)
    assert (usual.mean(), "no column 'scanner'" in " ".join(said.split())) == (pytest.approx(own.mean()), True)
    columns["scanner"] = np.where(columns["scanner"] == "GE", "Philips", columns["scanner"])
    mixed, said = predicted("fit", write_table(tmp_path / "m.csv", **columns), "--images", scans)
    assert mixed == pytest.approx(np.where(columns["scanner"] == "Philips", usual, own))
    assert "'Philips'" in said


def site_files(folder):
    """Two that were written apart."""
    cohorts = {name: cohort(40, (2, 2), seed=seed) for seed, name in enumerate(["north", "south"])}
    return [write_hdf5(folder / f"{name}.h5", *rows, image=images) for name, (*rows, images) in cohorts.items()]


def test_compare_holds_sites_out_or_says_that_only_trace_knows_them(serial, tmp_path):
    arguments = "compare", *site_files(tmp_path), "--methods", "trace:ridge:ipcw:lambda=1:folds=2,cox"
    said = "only in 'trace:ridge"
    assert said not in " ".join(serial.json(*arguments)["warnings"])
    assert said in " ".join(serial.json(*arguments, "--folds", 2)["warnings"])


def test_a_lone_site_file_takes_its_own_intercept(serial, tmp_path):
    files = site_files(tmp_path)
    serial.json("trace", *files, "--penalty", "ridge", "--lambda", 1, "--folds", 2, "-o", tmp_path / "fit")
    serial.json("predict", tmp_path / "fit", *files, "-o", tmp_path / "both.csv")
    serial.json("predict", tmp_path / "fit", files[1], "-o", tmp_path / "lone.csv")
    both, lone = (numbers(read_table(tmp_path / name)["linear_predictor"]) for name in ("both.csv", "lone.csv"))
    assert lone == pytest.approx(both[40:])


def test_subjects_with_spikes_are_named_with_limits_that_mend_them(one_or_three, tmp_path):
    _, time, event, images = cohort(60, (3, 4))
    images[[7, 55], 2, 2] = 200, -90
    np.savez(tmp_path / "scans.npz", id=[f"s{row}" for row in range(60)], scans=images)
    table = write_table(tmp_path / "t.csv", id=[f"s{row}" for row in range(60)], time=time, event=event)
    options = "--folds", 2, "--penalty", "ridge", "--route", "gather"
    arguments = "trace", table, "--images", tmp_path / "scans.npz", *options
    warning = one_or_three.json(*arguments)["warnings"][0]
    assert "2 subjects spike to as much as 200" in warning
    assert "'s7', 's55'" in warning
    limits = warning.partition("--clip ")[2].partition(", or")[0]
    others = np.delete(images, [7, 55], axis=0)
    assert list(map(float, limits.split(","))) == pytest.approx([others.min(), others.max()], abs=0.1)
    assert not any("spike" in each for each in one_or_three.json(*arguments, "--clip", limits)["warnings"])


def test_the_limits_of_smoothed_volumes_are_not_offered_for_their_sources(serial, tmp_path):
    _, time, event, volumes = cohort(40, (2, 2, 2))
    volumes[7, 0, 0, 0] = 500
    np.savez(tmp_path / "scans.npz", id=np.arange(40), scans=volumes)
    table = write_table(tmp_path / "t.csv", id=range(40), time=time, event=event)
    options = "--smooth", 3, "--penalty", "ridge", "--lambda", 1, "--folds", 2
    warning = serial.json("trace", table, "--images", tmp_path / "scans.npz", *options)["warnings"][0]
    assert "--clip, at the limits of the sound files" in warning


def test_heavy_censoring_is_not_taken_for_ties():
    random = np.random.default_rng(1)
    time = random.lognormal(size=93)
    event = (random.random(93) < 0.5) & (time < 1)
    event[np.argsort(time)[-2]] = True  # with two rows at risk, it halves the curve
    blocks = Blocks.from_arrays(np.empty((93, 0)), Outcomes(time, event), images=random.random((93, 2, 2)))
    fit = trace(blocks, TraceSettings(strength=10, folds=2)).fit
    assert np.max(-np.diff(fit.model.curve.surviving)) > 0.15
    assert not any("tied" in warning for warning in fit.remarks.warnings)
