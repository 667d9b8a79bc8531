"""The options that attach images to a table."""

import re
from dataclasses import astuple
from typing import Annotated, Any

from typer import Option

from mpisurv.design.image_options import SCALINGS, ImageOptions, Preparation
from mpisurv.errors import InputError


def _image(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel="Image options", show_default=False)


def image_source(
    images: Annotated[
        str | None, _image("PATH", "A .npy or .npz stack, a NIfTI or BIDS folder, or a path with {id} or *.")
    ] = None,
    image_ids: Annotated[
        str | None, _image("NAME|FILE", "The array or text file that names a stack's subjects.")
    ] = None,
    image_key: Annotated[str | None, _image("NAME", "The array of images in a .npz file.")] = None,
) -> ImageOptions | None:
    if images is None and (image_ids or image_key):
        raise InputError("--image-ids and --image-key need --images.")
    return None if images is None else ImageOptions(images, image_ids, image_key)


def image_steps(
    mask: Annotated[str | None, _image("FILE", "Use only the voxels at which this NIfTI or .npy is not 0.")] = None,
    voxel_size: Annotated[
        float | None, _image("MM", "Average whole volumes down to this. About 8 for a brain.")
    ] = None,
    smooth: Annotated[float | None, _image("FWHM", "Gaussian smoothing: in mm for NIfTI, else in pixels.")] = None,
    slice_axis: Annotated[
        str | None, _image("AXIS", "Of one slice: sagittal, coronal (default), axial, 0, 1, 2.")
    ] = None,
    slice: Annotated[str | None, _image("N", "Fit one slice: an index, brightest or each-brightest.")] = None,
    crop: Annotated[str | None, _image("A:B,C:D", "Keep these rows and columns of one slice, from 0.")] = None,
    resize: Annotated[str | None, _image("RxC", "Resize a matrix, or one slice, as to 100x100.")] = None,
    clip: Annotated[str | None, _image("LOW,HIGH", "Bring wild pixels within these limits.")] = None,
    image_scale: Annotated[str, _image("HOW", f"For each image: {', '.join(SCALINGS)}.")] = "none",
) -> Preparation:
    number = r"(-?\d+\.?\d*(?:e-?\d+)?)"
    limits = tuple(map(float, parsed("--clip", clip, f"{number},{number}", "0,1.2"))) or None
    box = tuple(map(int, parsed("--crop", crop, r"(\d+):(\d+),(\d+):(\d+)", "10:90,20:120"))) or None
    return Preparation(smooth, slice_axis, slice, box, shape("--resize", resize), limits, image_scale, voxel_size, mask)


def with_steps(images: ImageOptions | None, steps: Preparation) -> ImageOptions | None:
    if images is None and astuple(steps) != astuple(Preparation()):
        raise InputError(
            "Images are prepared as they are read, so those options need a table and --images. "
            "An HDF5 file holds its images prepared already: to change them, convert again."
        )
    return images and ImageOptions(images.source, images.ids, images.key, steps)


def shape(flag: str, text: str | None) -> tuple[int, ...] | None:
    return tuple(map(int, parsed(flag, text, r"(\d+)[x,](\d+)", "100x100"))) or None


def parsed(flag: str, text: str | None, pattern: str, example: str) -> tuple[str, ...]:
    match = re.fullmatch(pattern, (text or "").replace(" ", "").lower())
    if text is not None and not match:
        raise InputError(f"{flag} must look like {example}, not {text!r}.")
    return match.groups() if match else ()
