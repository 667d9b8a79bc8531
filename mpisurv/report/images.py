"""What every result says of its images: their size and, if they are slices of volumes, which slice."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.images import ImageLayout, SlicePlace
from mpisurv.report.layout import NOTHING, Block, lines, paragraph
from mpisurv.wording import offered, option

OTHER_SLICES = "The other slices were not examined."


def slice_of(layout: ImageLayout | None) -> SlicePlace | None:
    return layout.slice_place() if layout else None


def slice_name(place: SlicePlace) -> str:
    """Such as "the coronal slice at y = -18 mm"."""
    if place.millimetres is None:
        kind = f"slice across axis {place.axis}"
        where = f"index {place.index}"
    else:
        kind = f"{place.name} slice"
        where = f"{place.world_axis} = {coordinate(place.millimetres)} mm"
    if place.is_each_brightest:
        return f"each subject's brightest {kind} (median {where})"
    return f"the {kind} at {where}"


def slice_note(layout: ImageLayout | None) -> str:
    """Empty unless the images are slices of volumes."""
    place = slice_of(layout)
    return f"Only {slice_name(place)} is used. {OTHER_SLICES}" if place else ""


def slice_keys(layout: ImageLayout | None) -> dict[str, Any]:
    place = slice_of(layout)
    return {"slice": asdict(place) | {"note": slice_note(layout)}} if place else {}


def to_whole_volumes() -> str:
    """The remedy for a slice that shows nothing."""
    if not offered("slice"):
        return "An effect may lie elsewhere, so fit the whole volumes."
    slicing = f"{option('slice')}, {option('slice_axis')}, {option('crop')} and {option('resize')}"
    return f"An effect may lie elsewhere. To fit the whole volumes, read the images without {slicing}."


def images_block(layout: ImageLayout | None) -> Block:
    if layout is None:
        return NOTHING
    words = f"{'Volumes' if layout.is_volume else 'Images'}: {by(layout.shape)}"
    if layout.is_volume:
        words += " voxels"
        if layout.affine:
            words += f" of {by(voxel_sizes(layout))} mm"
        if layout.source_shape not in (None, layout.shape):
            words += f", averaged down from {by(layout.source_shape)}"
    if steps := _steps(layout):
        words += f" ({'; '.join(steps)})"
    words += "."
    if layout.is_volume and not layout.is_oriented:
        words += " They do not say which way they face."
    return lines(paragraph(words, rest="  "), paragraph(slice_note(layout)))


def image_keys(layout: ImageLayout | None) -> dict[str, Any]:
    if layout is None:
        return {}
    keys: dict[str, Any] = {"image_shape": layout.shape}
    if layout.is_volume and layout.affine:
        keys["voxel_size"] = voxel_sizes(layout)
    if (mask := layout.mask()) is not None:
        keys["mask_voxels"] = int(mask.sum())
    return keys | slice_keys(layout)


def voxel_sizes(layout: ImageLayout) -> Floats:
    """Of the stored array's three axes: in mm, or else in the source's voxels."""
    return np.linalg.norm(layout.to_world()[:3, :3], axis=0)


def coordinate(value: float) -> str:
    """To a tenth, and never -0."""
    return f"{round(value, 1) + 0.0:g}"


def by(sizes: Iterable[float]) -> str:
    return " x ".join(str(size) if isinstance(size, int) else f"{size:.3g}" for size in sizes)


def _steps(layout: ImageLayout) -> list[str]:
    """Those that the shape and the note on the slice do not tell."""
    steps = layout.preparation
    taken = []
    if (mask := layout.mask()) is not None:
        taken.append(f"within a mask of {mask.sum():,} of the source's {mask.size:,} voxels")
    if steps.smooth:
        taken.append(f"smoothed by {steps.smooth:g} {'mm' if layout.affine else 'pixels'}")
    if (place := layout.slice_place()) and not place.is_each_brightest:
        taken.append(f"slice {place.index} of axis {place.axis}")
    if steps.crop:
        taken.append("cropped to {}:{},{}:{}".format(*steps.crop))
    if steps.resize:
        taken.append("resized")
    if steps.clip:
        taken.append("clipped to between {:g} and {:g}".format(*steps.clip))
    if steps.scale != "none":
        taken.append(f"scaled by {steps.scale}")
    return taken
