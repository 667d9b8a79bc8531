"""Whole volumes, and masks."""

import json

import h5py
import nibabel
import numpy as np
import pytest
from scans import AFFINE, IDS, VOLUMES, save
from scipy import ndimage

from mpisurv.design.grids import VoxelGrid
from mpisurv.design.image_options import Preparation
from mpisurv.design.images import SlicePlace
from mpisurv.errors import InputError
from mpisurv.images.planning import plan_layout

MASK = np.random.default_rng(1).random(VOLUMES.shape[1:]) < 0.6
MASK[:6] = False


def in_blocks(volumes):
    """Averaged to 6 mm, once the first axis is cut to 15 voxels."""
    return volumes.reshape(-1, 5, 3, 2, 6, 9, 2).mean(axis=(2, 4, 6))


def blurred(volumes, width):
    """The Gaussian mean of the voxels that there are."""
    deviations = width / 2.3548200450309493 / np.diag(AFFINE)[:3]
    options = {"sigma": deviations, "mode": "constant", "radius": (4 * deviations).astype(int), "axes": (1, 2, 3)}
    return ndimage.gaussian_filter(volumes, **options) / ndimage.gaussian_filter(np.ones_like(volumes), **options)


@pytest.mark.parametrize(
    ("source", "sizes", "stored"),
    [
        ((197, 233, 189), (1, 1, 1), (25, 29, 24)),
        ((99, 117, 95), (2, 2, 2), (25, 29, 24)),
        ((114, 132, 80), (0.1, 0.1, 0.1), (21, 24, 15)),  # a mouse
        ((250, 250, 900), (2, 2, 2), (11, 11, 40)),  # a whole body
        ((240, 240, 12), (1, 1, 12), (30, 30, 12)),
        ((10, 12, 9), (1, 1, 1), (10, 12, 9)),
        ((40, 33, 7), None, (40, 33, 7)),
        ((96, 120, 96), None, (32, 40, 32)),
    ],
)
def test_the_default_voxels_suit_the_field_of_view(source, sizes, stored):
    grid = VoxelGrid(source, sizes and np.diag([*sizes, 1.0]), 2)
    assert plan_layout(grid, Preparation()).shape == stored


def test_too_many_voxels_are_refused():
    with pytest.raises(InputError, match=r"1,048,576 voxels.*--voxel-size"):
        plan_layout(VoxelGrid((197, 233, 189), np.eye(4), 2), Preparation(voxel_size=1))


def test_volumes_are_clipped_smoothed_averaged_and_scaled(converted, stored_layout, tmp_path):
    volumes = VOLUMES[:, :15].copy()
    volumes[0, 3, 3, 3] = 1e6
    options = (save(tmp_path / "scans", volumes), "--voxel-size", 6)
    assert converted(*options) == pytest.approx(in_blocks(volumes))
    # The first block's centre lies among the source's voxels 0 to 2, 0 to 5, and 0 to 1.
    assert stored_layout().to_world() == pytest.approx(nibabel.affines.from_matvec(6 * np.eye(3), [2, 2.5, 1.5]))
    assert stored_layout().slice_place() is None
    expected = in_blocks(blurred(volumes.clip(0.1, 1), 5))
    found = converted(*options, "--clip", "0.1,1", "--smooth", 5, "--image-scale", "mean")
    assert found == pytest.approx(expected / expected.mean(axis=(1, 2, 3), keepdims=True))


def test_scaled_integers_are_read_as_their_values(converted, tmp_path):
    for name, volume in zip(IDS, VOLUMES, strict=True):
        nibabel.Nifti2Image(volume + 5, AFFINE, dtype=">i2").to_filename(tmp_path / f"{name}.nii")
    expected = [nibabel.load(tmp_path / f"{name}.nii").get_fdata() for name in IDS]
    assert converted(tmp_path, "--voxel-size", 1) == pytest.approx(np.array(expected), abs=1e-12)


@pytest.mark.parametrize("order", ["C", "F"])
def test_stacks_of_volumes_are_shared_among_ranks(on, converted, tmp_path, order):
    shuffled = [2, 0, 3, 1]
    stack = np.asarray(VOLUMES[shuffled], order=order)
    np.savez_compressed(tmp_path / "s.npz", images=stack, id=np.array(IDS)[shuffled])
    expected = VOLUMES.reshape(4, 8, 2, 6, 2, 9, 2).mean(axis=(2, 4, 6))
    assert converted(tmp_path / "s.npz", "--voxel-size", 2, on=on[3]) == pytest.approx(expected)


def test_only_volumes_and_masks_need_the_later_format(converted, stored_layout, tmp_path):
    def stored(*options):
        converted(*options)
        with h5py.File(tmp_path / "out.h5") as file:
            return file.attrs["format_version"], json.loads(file.attrs["schema"])["image"]

    scans = save(tmp_path / "scans")
    assert stored(scans)[0] == 2
    assert stored(scans, "--slice", 3, "--mask", scans / "a.nii.gz")[0] == 2
    version, image = stored(scans, "--slice-axis", "axial", "--slice", 3)
    assert version == 1
    assert list(image) == ["shape", "preparation", "source_shape", "affine", "space", "place"]
    assert list(image["preparation"]) == ["smooth", "axis", "slice", "crop", "resize", "clip", "scale"]
    assert stored_layout().slice_place() == SlicePlace(2, 3, 18, False, "axial", "z", 9.0)
    assert stored(save(tmp_path / "thin", VOLUMES[:, :, :1]))[1]["shape"] == [16, 18]
    assert stored_layout().slice_place() is None


def test_a_block_holds_what_is_inside_the_mask(converted, tmp_path):
    volumes, inside = VOLUMES[:, :15], MASK[:15]
    mask = save(tmp_path, [np.where(inside, -0.5, np.nan)], ["mask"], facing="PIL") / "mask.nii.gz"
    options = (save(tmp_path / "scans", np.where(inside, volumes, np.nan)), "--voxel-size", 6, "--mask", mask)
    assert converted(*options) == pytest.approx(in_blocks(volumes * inside))

    shares = in_blocks(inside)
    means = in_blocks(blurred(volumes * inside, 9)) / in_blocks(blurred(1.0 * inside[None], 9))
    centred = means - np.sum(shares * means, axis=(1, 2, 3), keepdims=True) / shares.sum()
    spreads = np.sqrt(np.sum(shares * centred**2, axis=(1, 2, 3), keepdims=True) / shares.sum())
    found = converted(*options, "--smooth", 9, "--image-scale", "zscore")
    assert found == pytest.approx(shares * centred / spreads)
    assert not found[:, :2].any()


@pytest.mark.parametrize(
    "steps",
    [
        "--voxel-size 2.5 --smooth 3 --clip 0.2,0.9 --image-scale mean",
        "--slice-axis 0 --smooth 3 --resize 5x5 --image-scale zscore",
        "--slice-axis 1 --slice each-brightest --clip 0.2,0.9 --image-scale log1p",
    ],
)
def test_voxels_outside_the_mask_have_no_influence(converted, tmp_path, steps):
    np.save(tmp_path / "mask.npy", MASK)
    found = []
    for outside in (0, 1e9, np.nan):
        np.savez(tmp_path / "s.npz", images=np.where(MASK, VOLUMES, outside), id=IDS)
        found.append(converted(tmp_path / "s.npz", "--mask", tmp_path / "mask.npy", *steps.split()))
    assert found[0].any()
    assert np.array_equal(found[0], found[1])
    assert np.array_equal(found[0], found[2])


def test_unsuitable_masks_are_refused(refused, tmp_path):
    scans = save(tmp_path / "scans", np.where(MASK, VOLUMES, np.nan))
    masks = save(tmp_path, [0.0 * MASK, 1.0 * MASK[1:], 1.0 * MASK, np.ones(MASK.shape)], ["none", "cut", "own", "all"])
    assert "is empty" in refused(scans, "--mask", masks / "none.nii.gz")
    assert "differs from the images in shape" in refused(scans, "--mask", masks / "cut.nii.gz")
    assert "Cannot read --mask" in refused(scans, "--mask", masks / "absent.nii.gz")
    assert "must be a NIfTI file" in refused(scans, "--mask", masks / "own.npy")
    assert "infinite values inside the mask" in refused(scans, "--mask", masks / "all.nii.gz")
    assert "no voxel in" in refused(scans, "--mask", masks / "own.nii.gz", "--slice-axis", 0, "--slice", 2)
