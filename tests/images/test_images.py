"""Importing and preparing images."""

import nibabel
import numpy as np
import pytest
from samples import ROOT, numbers, read_table, write_table
from scans import AFFINE, IDS, VOLUMES, save
from scipy import ndimage

TEMPLATE = ROOT.parent / "shared/data/mni152_2009a_gm.nii.gz"
TILT = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(z=0.1))


def test_stacks_are_joined_by_identifier_and_never_by_order(serial, table, converted, tmp_path):
    matrices, order = VOLUMES[..., 0], [2, 0, 3, 1]
    np.savez(tmp_path / "s.npz", pictures=matrices[order], ID=np.array(IDS)[order])
    np.save(tmp_path / "s.npy", matrices[order])
    (tmp_path / "ids.txt").write_text("c\r\na\r\nd\r\nb\r\n\r\n")
    assert np.array_equal(converted(tmp_path / "s.npz", "--shuffle", 1), matrices)
    assert np.array_equal(converted(tmp_path / "s.npy", "--image-ids", tmp_path / "ids.txt"), matrices)
    assert "never by order" in serial.refusal("convert", table, tmp_path / "x.h5", "--images", tmp_path / "s.npy")


def test_missing_duplicate_and_unmatched_subjects_are_named(serial, table, tmp_path):
    def arguments(ids, source=table):
        np.savez(tmp_path / "s.npz", images=VOLUMES[..., 0], id=list(ids))
        return "convert", source, tmp_path / "x.h5", "--force", "--images", tmp_path / "s.npz"

    assert "no image for 1 subject: 'd'" in serial.refusal(*arguments("abcz"))
    assert "more than one image of 'a'" in serial.refusal(*arguments("abca"))
    twice = write_table(tmp_path / "twice.csv", id=list("abb"), time=[1, 2, 3], event=[1, 1, 1])
    assert "more than one row for 'b'" in serial.refusal(*arguments("abcd", twice))
    text = serial.cli(*arguments("abcz"), "--drop-missing").out
    assert "1 missing image" in text
    assert "no row for 1 image: 'z'" in text


@pytest.mark.parametrize(
    ("volume", "affine", "message"),
    [
        (VOLUMES[0, 1:], AFFINE, "in shape"),
        (VOLUMES[0], np.eye(4), "in voxel size"),
        (VOLUMES[0], TILT @ AFFINE, "in orientation"),
        (VOLUMES[0], AFFINE * [-1, 1, 1, 1], "in position"),
        (VOLUMES[0], AFFINE + np.eye(4, k=3) * 5, "in position"),
        (
            VOLUMES[0] * np.nan,
            AFFINE,
            "missing or infinite values. Fill them in first, as with zeros, or fit with a --mask",
        ),
    ],
)
def test_an_unlike_image_is_named(serial, table, tmp_path, volume, affine, message):
    save(save(tmp_path / "scans"), [volume], ["c"], affine)
    refusal = serial.refusal("convert", table, tmp_path / "x.h5", "--images", tmp_path / "scans")
    assert "'c'" in refusal
    assert message in refusal
    assert not (tmp_path / "x.h5").exists()


def test_a_damaged_image_is_named(serial, table, tmp_path):
    damaged = save(tmp_path / "scans") / "b.nii.gz"
    whole = damaged.read_bytes()
    wrong_checksum = whole[:-8] + bytes(4) + whole[-4:]
    for content in (whole[:2000], wrong_checksum, b"junk"):
        damaged.write_bytes(content)
        assert "image of subject 'b'" in serial.refusal("convert", table, tmp_path / "x.h5", "--images", damaged.parent)


@pytest.mark.undrawn
def test_a_stack_cannot_stand_in_for_nifti_files(serial, tmp_path):
    ids, random = [f"s{at}" for at in range(40)], np.random.default_rng(0)
    volumes = random.random((40, 3, 4, 5))
    table = write_table(tmp_path / "t.csv", id=ids, time=range(1, 41), event=[1] * 40)
    volumes[:, :, 0] += 1
    serial.json(
        "trace",
        table,
        "--images",
        save(tmp_path / "scans", volumes, ids),
        "--slice",
        "each-brightest",
        "-o",
        tmp_path / "fit",
    )
    assert nibabel.load(tmp_path / "fit/theta.nii.gz").affine[1, 3] == 0  # the slice that every subject used
    np.savez(tmp_path / "s.npz", images=volumes, id=ids, notes=np.array({}))
    assert "which way they face" in serial.refusal("score", tmp_path / "fit", table, "--images", tmp_path / "s.npz")


def test_slices(converted, tmp_path):
    volumes = VOLUMES.copy()
    volumes[:, :, 5] += 1
    volumes[0, :, 9] += 2
    folder = save(tmp_path / "scans", volumes, [f"sub-{name}_gm" for name in IDS])
    pattern = folder / "sub-{id}_gm.nii.gz"
    assert np.array_equal(converted(pattern, "--slice", "brightest"), volumes[:, :, 5])
    assert np.array_equal(converted(pattern, "--slice", "each-brightest"), volumes[range(4), :, [9, 5, 5, 5]])
    assert np.array_equal(
        converted(pattern, "--slice-axis", "axial", "--slice", 3, "--crop", "2:9,1:4"), volumes[:, 2:9, 1:4, 3]
    )


def test_smoothing_resizing_and_scaling(converted, tmp_path):
    options = (save(tmp_path / "scans"), "--slice", 6)
    widths = 2.5 / 2.3548200450309493 / np.diag(AFFINE)[:3]
    smoothed = np.array([ndimage.gaussian_filter(volume, widths)[:, 6] for volume in VOLUMES])
    assert converted(*options, "--smooth", 2.5)[:, 3:-3, 3:-3] == pytest.approx(smoothed[:, 3:-3, 3:-3], abs=1e-4)
    plain = VOLUMES[:, :, 6]
    assert converted(*options, "--resize", "8x6") == pytest.approx(plain.reshape(4, 8, 2, 6, 3).mean(axis=(2, 4)))
    assert converted(*options, "--resize", "7x25").mean() == pytest.approx(plain.mean())
    assert converted(*options, "--clip", "0.2,0.7", "--image-scale", "log1p") == pytest.approx(
        np.log1p(plain.clip(0.2, 0.7))
    )
    assert converted(*options, "--image-scale", "zscore").std(axis=(1, 2)) == pytest.approx([1] * 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--slice 12", "from 0 to 11"),
        ("--crop 0:99,0:4", "within the slice"),
        ("--voxel-size 4 --resize 4x4", "is for whole volumes"),
        ("--voxel-size 0", "must be a positive number"),
        ("--resize big", "must look like"),
        ("--resize 2000x2000", "1,048,576"),
    ],
)
def test_impossible_steps_are_refused(serial, table, tmp_path, options, message):
    assert message in serial.refusal(
        "convert", table, tmp_path / "x.h5", "--images", save(tmp_path / "scans"), *options.split()
    )


def blob(shape, affine, centre, width):
    world = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    return np.exp(-0.5 * np.sum((world - centre) ** 2, axis=-1) / width**2)


@pytest.mark.parametrize("stored", [pytest.param("RAS", marks=pytest.mark.undrawn), "PIL"])
@pytest.mark.parametrize(
    "anatomy",
    [
        "flat",
        pytest.param(
            "template",
            marks=[pytest.mark.undrawn, pytest.mark.skipif(not TEMPLATE.exists(), reason="needs the MNI template")],
        ),
    ],
)
def test_a_planted_effect_is_found_in_the_right_place(on, tmp_path, stored, anatomy):
    """Less grey matter in the left hippocampus brings the event sooner, however the files are turned."""
    plain = nibabel.Nifti1Image(np.ones((33, 39, 32)), nibabel.affines.from_matvec(6 * np.eye(3), [-98, -134, -72]))
    base = nibabel.load(TEMPLATE).slicer[::6, ::6, ::6] if anatomy == "template" else plain
    turn = nibabel.orientations.ornt_transform(
        nibabel.io_orientation(base.affine), nibabel.orientations.axcodes2ornt(stored)
    )
    base = base.as_reoriented(turn)
    grey, place = base.get_fdata() / base.get_fdata().max(), np.array([-26, -20, -14])
    random = np.random.default_rng(0)
    loss, ids = random.standard_normal(120), [f"s{at}" for at in range(120)]
    planted = blob(grey.shape, base.affine, place, 8)
    volumes = (
        (grey * (1 - 0.2 * each * planted) + random.normal(0, 0.03, grey.shape)).astype(np.float32) for each in loss
    )
    scans = save(tmp_path / "scans", volumes, ids, base.affine, ".nii")
    time, limit = np.exp(-loss + random.normal(0, 0.3, 120)), random.uniform(0, 5, 120)
    table = write_table(tmp_path / "t.csv", id=ids, time=np.minimum(time, limit), event=time <= limit)
    index = np.rint(nibabel.affines.apply_affine(np.linalg.inv(base.affine), place))[1 if stored == "RAS" else 0]
    steps = ("--slice", int(index), "--smooth", 8, "--crop", "2:30,1:31", "--resize", "20x24")

    assert on[2].json("trace", table, "--images", scans, *steps, "--folds", 2, "-o", tmp_path / "fit")["images_help"]
    found = nibabel.load(tmp_path / "fit/theta.nii.gz")
    theta = found.get_fdata()
    strong = np.where(theta > 0.5 * np.abs(theta).max(), theta, 0)
    assert nibabel.affines.apply_affine(found.affine, ndimage.center_of_mass(strong)) == pytest.approx(place, abs=4)

    # The model prepares new images as it did its own, and refuses any that were prepared otherwise.
    on[1].json("predict", tmp_path / "fit", table, "--images", scans, "-o", tmp_path / "p.csv")
    assert np.corrcoef(numbers(read_table(tmp_path / "p.csv")["linear_predictor"]), loss)[0, 1] < -0.9
    on[1].json("convert", table, tmp_path / "other.h5", "--images", scans, *steps[:2], *steps[4:])
    assert "their images differ" in on[1].refusal("score", tmp_path / "fit", tmp_path / "other.h5")
