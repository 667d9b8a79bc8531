"""Settling, from the images' grid and the steps that were asked for, what will be stored."""

from dataclasses import replace

import numpy as np

from mpisurv.design.grids import VoxelGrid
from mpisurv.design.image_options import ANATOMICAL_AXES, Preparation
from mpisurv.design.images import ImageLayout
from mpisurv.errors import InputError
from mpisurv.wording import option

USUAL_VOXEL_SIZE = 8.0  # mm
FEWEST_VOXELS = 24  # along a volume's longest side, unless their size is given
MOST_VOXELS = 40


def plan_layout(grid: VoxelGrid, steps: Preparation) -> ImageLayout:
    """A brightest slice is left to be found."""
    place = 0
    if len(grid.shape) == 3 and 1 not in grid.shape and not steps.makes_slice:
        shape = _volume_shape(grid, steps.voxel_size)
    elif steps.voxel_size:
        raise InputError(f"The images are matrices, so give {option('resize')} in place of {option('voxel_size')}.")
    elif len(grid.shape) == 3:
        axis = _axis(steps.axis, grid)
        plane = grid.shape[:axis] + grid.shape[axis + 1 :]
        if grid.shape[axis] > 1 and 1 in plane:
            raise InputError(f"These images are one slice thick already, so leave out {option('slice_axis')}.")
        chosen = _slice(steps.slice or "brightest", grid.shape[axis])
        place = int(chosen) if chosen.isdecimal() else 0
        steps = replace(steps, axis=str(axis), slice=chosen)
        shape = _matrix_shape(plane, steps)
    elif steps.axis or steps.slice:
        raise InputError(f"The images are matrices already, so leave out {option('slice')} and {option('slice_axis')}.")
    else:
        shape = _matrix_shape(grid.shape, steps)
    affine = None if grid.affine is None else tuple(grid.affine.ravel().tolist())
    return ImageLayout(shape, steps, grid.shape, affine, grid.space, place)


def require_few_pixels(grid: VoxelGrid, steps: Preparation) -> None:
    """Refuse matrices that are sure to be too large."""
    if steps.resize or (len(grid.shape) == 2 and 0 not in grid.shape and not steps.crop):
        ImageLayout(steps.resize or grid.shape)


def layout_of_arrays(shape: tuple[int, ...]) -> ImageLayout:
    """By the default steps. If those change nothing, the images count as written directly."""
    if 0 in shape:
        raise InputError(f"The images are empty: each has shape {shape}.")
    layout = plan_layout(VoxelGrid(shape), Preparation())
    return ImageLayout(shape) if layout.shape == shape else layout


def _volume_shape(grid: VoxelGrid, voxel_size: float | None) -> tuple[int, ...]:
    """It covers the whole field of view, and is nowhere finer than the source."""
    lengths = grid.voxel_sizes * grid.shape
    if voxel_size is None and grid.affine is None:
        voxel_size = np.ceil(lengths.max() / MOST_VOXELS)
    elif voxel_size is None:
        voxel_size = np.clip(USUAL_VOXEL_SIZE, lengths.max() / MOST_VOXELS, lengths.max() / FEWEST_VOXELS)
    counts = np.rint(lengths / np.maximum(voxel_size, grid.voxel_sizes))
    return tuple(max(int(count), 1) for count in counts)


def _matrix_shape(plane: tuple[int, ...], steps: Preparation) -> tuple[int, ...]:
    top, bottom, left, right = steps.crop or (0, plane[0], 0, plane[1])
    if not (0 <= top < bottom <= plane[0] and 0 <= left < right <= plane[1]):
        raise InputError(f"{option('crop')} must lie within the slice, 0:{plane[0]},0:{plane[1]}.")
    return steps.resize or (bottom - top, right - left)


def _axis(name: str | None, grid: VoxelGrid) -> int:
    if name is not None and name.isdecimal():
        return int(name)
    if name is None and 1 in grid.shape:
        return grid.shape.index(1)
    if not grid.is_oriented:
        raise InputError(f"These volumes do not say which way they face, so give {option('slice_axis')} as 0, 1 or 2.")
    return int(np.argmax(np.abs(grid.directions[ANATOMICAL_AXES.index(name or "coronal")])))


def _slice(wanted: str, count: int) -> str:
    if wanted.isdecimal() and int(wanted) >= count:
        raise InputError(f"{option('slice')} {wanted} is outside the volume, whose slices run from 0 to {count - 1}.")
    return "0" if wanted == "brightest" and count == 1 else wanted
