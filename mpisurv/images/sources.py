"""Finding each subject's image, by identifier and never by order."""

import glob
import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.design.images import ImageLayout, ImageOptions, Preparation
from mpisurv.design.levels import as_label
from mpisurv.errors import InputError, listed

NIFTI_SUFFIX = r"\.nii(?:\.gz)?"
MAX_VOXELS = 2**28  # of one source image, which is read whole: 2 GB as float64


@dataclass(frozen=True)
class Image:
    read: Any  # a function that gives the voxels, so that the shape can be checked first
    shape: tuple[int, ...]
    affine: Floats | None = None
    space: int = 0


@dataclass(frozen=True)
class ImageSource:
    name: str
    positions: dict[str, int]  # by identifier
    _open: Callable[[int], Image]

    def image(self, subject: str) -> Image:
        with _explained(f"the image of subject {subject!r} in {self.name}"):
            image = self._open(self.positions[subject])
        if math.prod(image.shape) > MAX_VOXELS:
            raise InputError(
                f"The image of {subject!r} has shape {image.shape}, and the limit is {MAX_VOXELS:,} voxels. "
                "Resample the images first."
            )
        return image

    def voxels(self, subject: str) -> Floats:
        image = self.image(subject)
        with _explained(f"the image of subject {subject!r} in {self.name}"):
            return np.asarray(image.read(), np.float64).reshape(image.shape)


def open_images(options: ImageOptions, id_column: str) -> ImageSource:
    with _explained(options.source):
        ids, opener = _stack(options, id_column) if options.is_stack else _nifti_files(options)
    ids = [as_label(name.strip()) for name in ids]
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{options.source} has more than one image of {listed(repeated)}. Keep one for each subject.")
    return ImageSource(options.source, {name: position for position, name in enumerate(ids)}, opener)


def require_few_pixels(source: ImageSource, steps: Preparation) -> None:
    """Refuse, from one image's header, matrices that would be too large whichever way it is sliced."""
    for subject in list(source.positions)[:1]:
        shape = source.image(subject).shape
        if steps.resize or (
            len(shape) in (2, 3) and all(shape) and not steps.crop and (len(shape) == 2 or steps.makes_slice)
        ):
            ImageLayout(steps.resize or (shape if len(shape) == 2 else tuple(sorted(shape)[:2])))


def _stack(options: ImageOptions, id_column: str) -> tuple[list[str], Callable[[int], Image]]:
    loaded = np.load(options.source, mmap_mode="r")
    arrays = {"": (loaded.shape, loaded.dtype)} if isinstance(loaded, np.ndarray) else _headers(loaded.zip)
    array = cache(lambda key: loaded[key] if key else loaded)
    named = [options.key] if options.key else [key for key, (shape, _) in arrays.items() if len(shape) > 2]
    shape, kind = arrays.get(named[0], ((), None)) if len(named) == 1 else ((), None)
    if len(shape) not in (3, 4) or kind is None or kind.kind not in "biuf":
        which = f" Say which of {listed(arrays)} it is with --image-key." if "" not in arrays else ""
        raise InputError(f"{options.source} must hold one stack of matrices or volumes, with subjects first.{which}")
    own = next(
        (
            key
            for key in arrays
            if key.casefold() in ((options.ids or id_column).casefold(), *["id", "ids"] * (not options.ids))
        ),
        None,
    )
    if own:
        ids = _labels(array(own))
    elif options.ids and Path(options.ids).is_file():
        path = Path(options.ids)
        ids = (
            _labels(np.load(path))
            if path.suffix == ".npy"
            else list(filter(str.strip, path.read_text("utf-8-sig").splitlines()))
        )
    else:
        raise InputError(
            f"Images are joined by identifier, never by order, and {options.source} has no "
            f"array {options.ids or id_column!r}. "
            "Give --image-ids: an array of numbers or str in it, or a text file with one identifier a line."
        )
    if len(ids) != shape[0]:
        raise InputError(f"{options.source} has {shape[0]:,} images, but there are {len(ids):,} identifiers for them.")
    return ids, lambda position: Image(lambda: array(named[0])[position], shape[1:])


def _headers(archive: zipfile.ZipFile) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
    """The shape and type of each array in a .npz file, but for those that would take pickle to read."""
    found = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as file:
                old = np.lib.format.read_magic(file) == (1, 0)
                shape, _, kind = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                    file
                )
            if not kind.hasobject:
                found[name.removesuffix(".npy")] = shape, kind
    return found


def _nifti_files(options: ImageOptions) -> tuple[list[str], Callable[[int], Image]]:
    try:
        import nibabel
        from nibabel.filebasedimages import ImageFileError
        from nibabel.spatialimages import HeaderDataError
    except ImportError as error:
        raise InputError("Reading NIfTI files needs nibabel: `pip install nibabel`.") from error
    if options.ids or options.key:
        raise InputError("NIfTI files are named by their subjects, so leave out --image-ids and --image-key.")
    source = Path(options.source)
    pieces = str(source).split("{id}") if "{id}" in str(source) else [str(source / "_")[:-1], ""]
    pattern = (
        re.escape(pieces[0])
        + r"(?P<id>[^/]+?)"
        + "(?P=id)".join(map(re.escape, pieces[1:]))
        + NIFTI_SUFFIX * (not pieces[-1])
    )
    names = sorted(glob.glob("*".join(map(glob.escape, pieces))))  # noqa: PTH207  (the pattern may be absolute)
    found = [match for name in names if (match := re.fullmatch(pattern, name))]
    if not found:
        raise InputError(
            f"--images {source} matches no file. Give a .npy or .npz stack, "
            f"a folder of ID.nii.gz files, or a path with {{id}} in it."
        )

    def opened(position: int) -> Image:
        try:
            image: Any = nibabel.load(found[position][0])
        except (ImageFileError, HeaderDataError) as error:
            raise ValueError(error) from error
        if image.get_data_dtype().kind not in "biuf":
            raise ValueError("its voxels are not real numbers.")
        shape = image.shape[:3] if set(image.shape[3:]) <= {1} else image.shape
        space = int(image.header.get("sform_code", 0)) or int(image.header.get("qform_code", 0))
        return Image(lambda: image.dataobj, (*shape, 1)[:3] if len(shape) < 3 else shape, image.affine, space)

    return [match["id"] for match in found], opened


def require_alike(source: ImageSource, subjects: Sequence[str], standard: Image, whose: str) -> None:
    """Name the subjects whose images lie on another grid than the standard one."""
    unlike: dict[str, list[str]] = {}
    for subject in subjects:
        if difference := _difference(source.image(subject), standard):
            unlike.setdefault(difference, []).append(subject)
    for difference, names in unlike.items():
        raise InputError(
            f"The images of {listed(names)} differ from {whose} in {difference}. "
            "Register and resample them to one grid first."
        )


def _difference(image: Image, standard: Image) -> str | None:
    if (image.affine is None) != (standard.affine is None):
        return "kind: only NIfTI files say which way they face"
    if image.shape != standard.shape:
        return f"shape: {image.shape} against {standard.shape}"
    if image.affine is None or standard.affine is None:
        return None
    sizes, usual = (
        np.linalg.norm(each.affine[:3, :3], axis=0) for each in (image, standard) if each.affine is not None
    )
    if not np.allclose(sizes, usual, rtol=1e-3):
        return f"voxel size: {sizes.round(3).tolist()} against {usual.round(3).tolist()}"
    if not np.allclose(image.affine[:3, :3] / sizes, standard.affine[:3, :3] / usual, atol=1e-3):
        return "orientation"
    return None if np.allclose(image.affine[:3, 3], standard.affine[:3, 3], atol=0.05 * usual.min()) else "position"


def _labels(array: Array) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in array.ravel().tolist()]


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {what}: {' '.join(str(error).split())}") from error
