"""Files that face other ways, have other units, or do not say, and the models that read them."""

import shutil

import h5py
import numpy as np
import pytest
from samples import numbers, read_table, write_table
from scans import AFFINE, IDS, VOLUMES, save

import mpisurv

SUBJECTS = [f"s{at}" for at in range(24)]
COHORT = np.random.default_rng(0).random((24, 5, 6, 4))
TIMES = np.exp(3 * COHORT[:, :2, :3, :2].mean(axis=(1, 2, 3)))
QUICK = ("--penalty", "ridge", "--lambda", 0.01, "--folds", 2)

pytestmark = pytest.mark.undrawn


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_table(folder / "t.csv", id=SUBJECTS, time=TIMES, event=[1] * 24)
    for facing in ("RAS", "ILA"):
        save(folder / facing, COHORT, SUBJECTS, suffix=".nii", facing=facing)
        save(folder, [1.0 * (COHORT[0] > 0.2)], [f"mask_{facing}"], facing=facing)
    return folder


@pytest.fixture
def predicted(serial, tmp_path):
    def run(*data, on=serial):
        on.json("predict", tmp_path / "fit", *data, "-o", tmp_path / "p.csv", "--force")
        return numbers(read_table(tmp_path / "p.csv")["linear_predictor"])

    return run


@pytest.mark.parametrize("steps", ["--voxel-size 7 --smooth 4", "--slice brightest --crop 1:9,2:7"])
def test_a_cohort_is_turned_to_face_as_its_first(on, converted, tmp_path, steps):
    scans = save(tmp_path / "scans")
    expected = converted(scans, *steps.split())
    for volume, name, facing in zip(VOLUMES[1:], IDS[1:], ["LAS", "PIL", "SRP"], strict=True):
        save(scans, [volume], [name], facing=facing)
    assert converted(scans, *steps.split(), on=on[3]) == pytest.approx(expected, abs=1e-14)


def test_mirrored_files_give_the_mirrored_volume_in_the_same_place(converted, stored_layout, tmp_path):
    plain = converted(save(tmp_path / "RAS"), "--voxel-size", 7)
    last = stored_layout().to_world() @ [plain.shape[1] - 1, 0, 0, 1]
    assert converted(save(tmp_path / "LAS", facing="LAS"), "--voxel-size", 7) == pytest.approx(plain[:, ::-1])
    assert stored_layout().to_world()[:, 3] == pytest.approx(last)


def test_a_model_of_volumes_reads_them_in_every_form(on, cohort, predicted, tmp_path):
    table, steps = cohort / "t.csv", ("--voxel-size", 3, "--smooth", 2)
    mask = shutil.copy(cohort / "mask_RAS.nii.gz", tmp_path)
    on[3].json("trace", table, "--images", cohort / "RAS", *steps, "--mask", mask, *QUICK, "-o", tmp_path / "fit")
    (tmp_path / "mask_RAS.nii.gz").unlink()
    expected = predicted(table, "--images", cohort / "RAS")
    assert np.corrcoef(expected, TIMES)[0, 1] > 0.5
    assert predicted(table, "--images", cohort / "ILA", on=on[3]) == pytest.approx(expected)
    assert mpisurv.load(tmp_path / "fit").predict(COHORT) == pytest.approx(expected)

    def converted(name, facing, *more):
        on[1].json("convert", table, tmp_path / name, "--images", cohort / facing, *steps, *more)
        return tmp_path / name

    sites = [converted(f"{each}.h5", each, "--mask", cohort / f"mask_{each}.nii.gz") for each in ("ILA", "RAS")]
    assert predicted(*sites) == pytest.approx(np.tile(expected, 2))
    assert "differ in their mask" in on[1].refusal("score", tmp_path / "fit", converted("unmasked.h5", "RAS"))


def test_a_model_of_slices_turns_files_but_refuses_slices_that_face_otherwise(serial, cohort, predicted, tmp_path):
    table = cohort / "t.csv"
    serial.json("trace", table, "--images", cohort / "RAS", "--slice", 1, *QUICK, "-o", tmp_path / "fit")
    assert predicted(table, "--images", cohort / "ILA") == pytest.approx(predicted(table, "--images", cohort / "RAS"))
    serial.json("convert", table, tmp_path / "other.h5", "--images", cohort / "ILA", "--slice", 1)
    assert "slices of RAS and of ILA files" in serial.refusal("score", tmp_path / "fit", tmp_path / "other.h5")


@pytest.mark.parametrize(("unit", "per_mm"), [("micron", 1000), ("meter", 0.001)])
def test_other_units_are_put_in_millimetres(converted, stored_layout, tmp_path, unit, per_mm):
    steps = ("--smooth", 5, "--voxel-size", 7)
    expected, to_world = converted(save(tmp_path / "mm"), *steps), stored_layout().to_world()
    scans = save(tmp_path / unit, affine=np.diag([per_mm] * 3 + [1]) @ AFFINE, unit=unit)
    assert converted(scans, *steps) == pytest.approx(expected, rel=1e-5)
    assert stored_layout().to_world() == pytest.approx(to_world)


def test_a_model_whose_lengths_are_in_microns_reads_its_files(serial, cohort, predicted, tmp_path):
    """Format version 1 took the header's numbers as they stood."""
    table, affine = cohort / "t.csv", np.diag([20.0, 10, 30, 1])
    unlabelled = save(tmp_path / "plain", COHORT, SUBJECTS, affine, ".nii")
    serial.json("trace", table, "--images", unlabelled, "--slice", 1, "--smooth", 30, *QUICK, "-o", tmp_path / "fit")
    labelled = save(tmp_path / "microns", COHORT, SUBJECTS, affine, ".nii", "LAS", "micron")
    assert predicted(table, "--images", labelled) == pytest.approx(predicted(table, "--images", unlabelled))


def test_files_with_no_orientation_have_no_anatomical_axes(converted, refused, stored_layout, tmp_path):
    scans = save(tmp_path / "scans", affine=None)
    for steps in (("--slice", 3), ("--slice-axis", "axial")):
        assert "give --slice-axis as 0, 1 or 2" in refused(scans, *steps)
    assert np.array_equal(converted(scans, "--slice-axis", 1, "--slice", 3), VOLUMES[:, :, 3])
    assert stored_layout().slice_place().millimetres is None
    assert np.array_equal(converted(scans), VOLUMES)
    assert not stored_layout().is_oriented
    save(scans, VOLUMES[:1], ["c"], np.eye(4))
    assert "only one side's headers" in refused(scans)


@pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")
def test_arrays_of_volumes_are_averaged_down_as_a_stack_is(serial, predicted, tmp_path):
    large = np.repeat(COHORT, 12, axis=1)  # 60 x 6 x 4, so the blocks are 2 x 2 x 2
    outcomes = {"time": TIMES, "event": np.ones(24)}
    model = mpisurv.TraceRegression(0.01, penalty="ridge", folds=2).fit(large, outcomes)
    assert model.theta_.shape == (30, 3, 2)
    with h5py.File(tmp_path / "direct.h5", "w") as file:
        file.update(outcomes, x=np.empty((24, 0)), image=large.reshape(24, 30, 2, 3, 2, 2, 2).mean(axis=(2, 4, 6)))
        file["x"].attrs["columns"] = np.array([], h5py.string_dtype())
    serial.json("trace", tmp_path / "direct.h5", *QUICK, "-o", tmp_path / "fit")
    assert model.predict({"image": large}) == pytest.approx(predicted(tmp_path / "direct.h5"))
