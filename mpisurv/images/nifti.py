"""Images that each have a NIfTI file."""

import math
from typing import Any

import numpy as np

from mpisurv.design.grids import VoxelGrid
from mpisurv.design.image_options import ImageOptions
from mpisurv.errors import InputError
from mpisurv.images.finding import by_identifier, find_files
from mpisurv.images.sources import Image, ImageSource, Voxels, read_values

MILLIMETRES = {1: 1000.0, 3: 0.001}  # in a metre and a micron, by NIfTI's codes. Any other unit is taken for mm.
SPATIAL_UNIT_BITS = 0b111


def open_files(options: ImageOptions) -> ImageSource:
    if options.ids or options.key:
        raise InputError("NIfTI files are named by their subjects, so leave out --image-ids and --image-key.")
    files = find_files(options.source)
    fitting = by_identifier(files)
    positions = {name: each[0] for name, each in fitting.items()}
    files_of = {name: [files[at] for at in each] for name, each in fitting.items()}
    subjects = [file.subject for file in files]
    return ImageSource(options.source, subjects, positions, files_of, lambda at: open_nifti(files[at].path))


def open_nifti(path: str) -> Image:
    """Only the header is read. Lengths are put in mm, and a matrix is a volume one voxel thick."""
    image = _loaded(path)
    if image.get_data_dtype().kind not in "biuf":
        raise ValueError("its voxels are not real numbers.")
    if not (np.isfinite(image.affine).all() and image.affine[:3, :3].any(axis=0).all()):
        raise ValueError("its header gives the voxels no size or no place.")
    shape = (*image.shape, 1, 1)[:3] if set(image.shape[3:]) <= {1} else image.shape
    space = int(image.header.get("sform_code", 0)) or int(image.header.get("qform_code", 0))
    unit = MILLIMETRES.get(int(image.header.get("xyzt_units", 0)) & SPATIAL_UNIT_BITS, 1.0)
    grid = VoxelGrid(tuple(map(int, shape)), image.affine, space).scaled(unit)
    return Image(grid, lambda: _voxels(image.dataobj, shape), unit)


def _loaded(path: str) -> Any:
    try:
        import nibabel
        from nibabel.arrayproxy import ArrayProxy
        from nibabel.filebasedimages import ImageFileError
        from nibabel.spatialimages import HeaderDataError
    except ImportError as error:
        raise InputError("Reading NIfTI files needs nibabel: `pip install nibabel`.") from error
    try:
        image = nibabel.load(path)
    except (ImageFileError, HeaderDataError) as error:
        raise ValueError(error) from error
    if type(getattr(image, "dataobj", None)) is not ArrayProxy:
        raise ValueError("it is not a NIfTI image.")
    return image


def _voxels(stored: Any, shape: tuple[int, ...]) -> Voxels:
    """nibabel's own reading would copy them twice, and stop short of gzip's checksum."""
    from nibabel.openers import ImageOpener

    with ImageOpener(stored.file_like) as file:
        raw = read_values(file.fobj, stored.offset, math.prod(shape), stored.dtype)
        file.read(1)  # the checksum is tested at the end
    return Voxels(raw.reshape(shape, order="F"), float(stored.slope), float(stored.inter))
