"""The simulated cohort of volumes."""

import h5py
import nibabel
import numpy as np
import pytest
from samples import read_table

from mpisurv.studies.volumes import VolumeDesign, ball


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_cohort_is_the_same_on_any_ranks_and_in_either_form(on, tmp_path):
    for size in (1, 3):
        planted = on[size].json("simulate", "volumes", tmp_path / str(size), "--rows", 8)["planted"]
    folder = tmp_path / "1"
    assert contents(folder) == contents(tmp_path / "3")
    truth = nibabel.load(folder / "truth/theta.nii.gz")
    places = nibabel.affines.apply_affine(truth.affine, np.argwhere(truth.get_fdata()))
    assert places.mean(axis=0) == pytest.approx(planted["centre"])

    on[3].json("simulate", "volumes", tmp_path / "direct.h5", "--rows", 8)
    said = on[1].cli("convert", folder / "subjects.csv", tmp_path / "converted.h5", "--id", "id", "--images", folder)
    assert (said.status, "theta" in said.out + said.err) == (0, False)  # the truth is no subject
    with h5py.File(tmp_path / "direct.h5") as direct, h5py.File(tmp_path / "converted.h5") as converted:
        for name in ("image", "x", "time", "event"):
            np.testing.assert_allclose(direct[name], converted[name], atol=1e-6)
    on[1].json("info", tmp_path / "direct.h5", tmp_path / "converted.h5")  # which needs one layout


def test_force_replaces_the_whole_cohort_and_nothing_else(serial, tmp_path):
    (tmp_path / "sub-0003.nii.gz").write_text("mine")
    serial.json("simulate", "volumes", tmp_path, "--rows", 3)
    first = read_table(tmp_path / "subjects.csv")
    assert "already exists" in serial.refusal("simulate", "volumes", tmp_path)
    assert "--censored must be" in serial.refusal("simulate", "volumes", tmp_path, "--censored", 1, "--force")
    serial.json("simulate", "volumes", tmp_path, "--rows", 2, "--seed", 2, "--force")
    assert read_table(tmp_path / "subjects.csv")["time"] != first["time"][:2]
    ours = {"sim-0001.nii.gz", "sim-0002.nii.gz", "subjects.csv", "truth/theta.nii.gz", "truth/mask.nii.gz"}
    assert contents(tmp_path).keys() == {"sub-0003.nii.gz", *ours}


def test_another_template_holds_the_stated_truth():
    affine = np.diag([-5.0, 6, 9, 1])
    template = np.random.default_rng(0).uniform(0.5, 1, (5, 4, 3))
    design = VolumeDesign(template, affine, ball(template.shape, affine, (-10, 6, 9), 9), censored=0.6, effect=0.5)
    drawn = design.draw(np.random.default_rng(1), 4000)
    by_volume = np.tensordot(drawn.images, design.theta, 3)
    intercept, per_year = design.coefficients.values()
    assert drawn.mean == pytest.approx(intercept + by_volume + per_year * drawn.x[:, 0])
    assert (by_volume.std(), 1 - drawn.outcomes.event.mean()) == pytest.approx((0.5, 0.6), abs=0.02)
    assert drawn.images[:, 4, 3, 2].std() / template[4, 3, 2] == pytest.approx(0.1, abs=0.005)
