"""Reading a mask."""

from pathlib import Path

import numpy as np

from mpisurv.arrays import Bools
from mpisurv.design.grids import VoxelGrid
from mpisurv.errors import InputError
from mpisurv.images.nifti import open_nifti
from mpisurv.images.sources import Image, Voxels, explained
from mpisurv.wording import option


def read_mask(path: str, grid: VoxelGrid) -> Bools:
    """Which voxels of the images' grid are inside: those at which the file is neither 0 nor NaN."""
    name = f"{option('mask')} {path}"
    is_array = Path(path).suffix.lower() == ".npy"
    if grid.affine is None and not is_array:
        raise InputError(f"{name} must be a .npy array with the shape of one image, since the images are a stack.")
    if grid.affine is not None and is_array:
        raise InputError(f"{name} must be a NIfTI file, as the images are. An array does not say which way it faces.")
    with explained(name):
        image = _open_array(path) if is_array else open_nifti(path).facing_as(grid)
        if difference := image.grid.difference(grid):
            raise InputError(
                f"{name} differs from the images in {difference}. Resample it to their grid, by nearest neighbour."
            )
        values = image.read()[()]
    inside = (values != 0) & ~np.isnan(values)
    if not inside.any():
        raise InputError(f"{name} is empty: all its voxels are 0 or NaN. Those that are to be used must be nonzero.")
    return inside


def _open_array(path: str) -> Image:
    array = np.lib.format.open_memmap(path, "r")
    if array.dtype.kind not in "biuf":
        raise ValueError("it does not hold real numbers.")
    return Image(VoxelGrid(array.shape), lambda: Voxels(np.asarray(array)))
