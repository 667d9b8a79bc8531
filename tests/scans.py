"""Small NIfTI files."""

import nibabel
import numpy as np

IDS = ["a", "b", "c", "d"]
VOLUMES = np.random.default_rng(0).random((4, 16, 12, 18))
AFFINE = np.diag([2.0, 1.0, 3.0, 1.0])


def save(folder, volumes=VOLUMES, ids=IDS, affine=AFFINE, suffix=".nii.gz", facing=None, unit="unknown"):
    """With `facing`, such as LAS, the same voxels lie in the same places, but are stored in another order."""
    for name, volume in zip(ids, volumes, strict=True):
        image = nibabel.Nifti1Image(volume, affine)
        if facing:
            own, wanted = nibabel.io_orientation(affine), nibabel.orientations.axcodes2ornt(facing)
            image = image.as_reoriented(nibabel.orientations.ornt_transform(own, wanted))
        image.header.set_xyzt_units(unit)
        path = folder / f"{name}{suffix}"
        path.parent.mkdir(exist_ok=True, parents=True)
        image.to_filename(path)
    return folder
