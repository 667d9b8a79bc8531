"""From a subject's image or volume to a matrix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.images import ANATOMICAL_AXES, ImageLayout, Preparation
from mpisurv.errors import InputError
from mpisurv.images.sources import Image, ImageSource, require_alike
from mpisurv.job import progress
from mpisurv.wording import option

FWHM_PER_SD = 2 * np.sqrt(2 * np.log(2))
USUAL_VOXEL_SIZE = 8.0
FEWEST_VOXELS, MOST_VOXELS = 24, 40


def plan_layout(source: ImageSource, subjects: Sequence[str], steps: Preparation) -> ImageLayout:
    """Check that the images share a grid, and settle the axis and the slice."""
    first = source.image(subjects[0])
    if len(first.shape) > 3 or 0 in first.shape:
        raise InputError(f"The image of {subjects[0]!r} has shape {first.shape}. It must be one matrix or one volume.")
    require_alike(source, subjects, first, f"that of {subjects[0]!r}")
    affine = None if first.affine is None else tuple(first.affine.ravel().tolist())
    if len(first.shape) == 3 and 1 not in first.shape and not steps.makes_slice:
        return ImageLayout(volume_shape(first, steps.voxel_size), steps, first.shape, affine, first.space)
    plane, place = list(first.shape), 0
    if len(plane) == 2 and (steps.axis or steps.slice):
        raise InputError(f"The images are matrices already, so leave out {option('slice')} and {option('slice_axis')}.")
    if len(plane) == 3:
        axis = _axis(steps.axis, first)
        depth, index = plane.pop(axis), steps.slice or "brightest"
        if depth > 1 and 1 in plane:
            raise InputError(f"These images are one slice thick already, so leave out {option('slice_axis')}.")
        if index.isdecimal():
            place = int(index)
        else:
            totals = np.empty((len(subjects), depth))
            for done, subject in enumerate(subjects):
                totals[done] = _slice_totals(source.voxels(subject), axis)
                progress.advance(done + 1, len(subjects))
            # The brightest of all subjects together, so that their pixels line up.
            place = int(np.argmax(totals.sum(axis=0)) if index == "brightest" else np.median(totals.argmax(axis=1)))
            index = str(place) if index == "brightest" else index
        if place >= depth:
            raise InputError(
                f"{option('slice')} {index} is outside the volume, whose slices run from 0 to {depth - 1}."
            )
        steps = replace(steps, axis=str(axis), slice=index)
    if crop := steps.crop:
        if not (0 <= crop[0] < crop[1] <= plane[0] and 0 <= crop[2] < crop[3] <= plane[1]):
            raise InputError(f"{option('crop')} must lie within the slice, 0:{plane[0]},0:{plane[1]}.")
        plane = [crop[1] - crop[0], crop[3] - crop[2]]
    return ImageLayout(steps.resize or tuple(plane), steps, first.shape, affine, first.space, place)


def require_layout(source: ImageSource, subjects: Sequence[str], layout: ImageLayout) -> None:
    """New images must lie on the grid of those that a model was fitted to."""
    affine = None if layout.affine is None else np.reshape(layout.affine, (4, 4))
    require_alike(source, subjects, Image(None, layout.source_shape or layout.shape, affine), "the model's")


def prepared(source: ImageSource, subject: str, layout: ImageLayout) -> Floats:
    voxels, steps = source.voxels(subject), layout.preparation
    sizes = (
        [1.0] * voxels.ndim
        if layout.affine is None
        else np.linalg.norm(np.reshape(layout.affine, (4, 4))[:3, :3], axis=0).tolist()
    )
    widths = [(steps.smooth or 0) / FWHM_PER_SD / size for size in sizes]
    if layout.is_volume:
        voxels = voxels.clip(*steps.clip) if steps.clip else voxels
        for old, new, width in zip(voxels.shape, layout.shape, widths, strict=True):
            voxels = np.tensordot(voxels, _overlaps(old, new) @ _blur(old, width), (0, 1))
        if not np.isfinite(voxels).all():
            raise InputError(f"The image of subject {subject!r} has missing or infinite values.")
        return _scaled(voxels, steps.scale)
    if steps.axis is not None and steps.slice is not None:
        axis = int(steps.axis)
        index = int(steps.slice) if steps.slice.isdecimal() else int(np.argmax(_slice_totals(voxels, axis)))
        across = _blur(voxels.shape[axis], widths.pop(axis))[index]
        voxels = np.tensordot(across[across > 0], np.moveaxis(voxels, axis, 0)[across > 0], 1)
    crop = steps.crop or (0, voxels.shape[0], 0, voxels.shape[1])
    if steps.smooth:
        down, along, known = _blur(voxels.shape[0], widths[0]), _blur(voxels.shape[1], widths[1]).T, np.isfinite(voxels)
        # A missing value spoils only the pixels within its reach, which may yet be cropped away.
        voxels = np.where(down @ ~known @ along > 0, np.nan, down @ np.where(known, voxels, 0) @ along)
    matrix = voxels[crop[0] : crop[1], crop[2] : crop[3]]
    with np.errstate(invalid="ignore", divide="ignore"):
        if steps.resize:
            matrix = (
                _overlaps(matrix.shape[0], steps.resize[0]) @ matrix @ _overlaps(matrix.shape[1], steps.resize[1]).T
            )
        if not np.isfinite(matrix).all():
            raise InputError(
                f"The image of subject {subject!r} has missing or infinite values. Fill them in first, as with zeros."
            )
        matrix = _scaled(matrix.clip(steps.clip[0], steps.clip[1]) if steps.clip else matrix, steps.scale)
    if not np.isfinite(matrix).all():
        raise InputError(
            f"{option('image_scale')} {steps.scale} cannot be applied to subject {subject!r}, "
            "whose image is blank or negative."
        )
    return matrix


def volume_shape(image: Image, voxel_size: float | None) -> tuple[int, ...]:
    """That of the stored volume, which covers the whole field of view, and is nowhere finer than the source."""
    sizes = np.ones(3) if image.affine is None else np.linalg.norm(image.affine[:3, :3], axis=0)
    lengths = sizes * image.shape
    if voxel_size is None and image.affine is None:
        voxel_size = np.ceil(lengths.max() / MOST_VOXELS)
    elif voxel_size is None:
        voxel_size = np.clip(USUAL_VOXEL_SIZE, lengths.max() / MOST_VOXELS, lengths.max() / FEWEST_VOXELS)
    return tuple(np.clip(np.rint(lengths / voxel_size), 1, image.shape).astype(int).tolist())


def _axis(name: str | None, image: Image) -> int:
    if name is not None and name.isdecimal():
        return int(name)
    if name is None and 1 in image.shape:
        return image.shape.index(1)
    if image.affine is None:
        raise InputError(f"These volumes do not say which way they face, so give {option('slice_axis')} as 0, 1 or 2.")
    directions = image.affine[:3, :3] / np.linalg.norm(image.affine[:3, :3], axis=0)
    return int(np.argmax(np.abs(directions[ANATOMICAL_AXES.index(name or "coronal")])))


def _slice_totals(voxels: Floats, axis: int) -> Floats:
    return np.nansum(voxels, axis=tuple(each for each in range(3) if each != axis))


def _blur(size: int, width: float) -> Floats:
    """The matrix of a Gaussian blur that is cut off at four standard deviations, and at the edges."""
    distance = np.abs(np.arange(size)[:, None] - np.arange(size)) / max(width, 1e-9)
    weights = np.exp(-0.5 * np.minimum(distance, 5) ** 2) * (distance <= 4)
    return weights / weights.sum(axis=1, keepdims=True)


def _overlaps(old: int, new: int) -> Floats:
    """The matrix that makes each new pixel the mean of the old ones under it, so nothing is aliased."""
    edges = np.linspace(0, old, new + 1)[:, None]
    return np.diff(np.clip(edges - np.arange(old), 0, 1), axis=0) * new / old


def _scaled(matrix: Floats, scale: str) -> Floats:
    if scale == "zscore":
        return (matrix - matrix.mean()) / matrix.std()
    return (
        np.log1p(matrix) if scale == "log1p" else matrix / max(float(matrix.mean()), 0.0) if scale == "mean" else matrix
    )
