"""What a user may say of images: where they are, and how to prepare them."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from mpisurv.errors import InputError, require_among
from mpisurv.wording import option

ANATOMICAL_AXES = ("sagittal", "coronal", "axial")  # slices across the world's x, y and z
SCALINGS = ("none", "log1p", "mean", "zscore")


@dataclass(frozen=True)
class Preparation:
    """The steps that a user may ask for. Without one that makes a slice, a volume is kept whole."""

    smooth: float | None = None  # full width at half maximum: in mm for NIfTI, else in pixels
    axis: str | None = None  # across which a volume is sliced
    slice: str | None = None  # an index, brightest or each-brightest
    crop: tuple[int, ...] | None = None  # first row, row past the last, and the same for columns
    resize: tuple[int, ...] | None = None
    clip: tuple[float, ...] | None = None
    scale: str = "none"
    voxel_size: float | None = field(default=None, compare=False)  # as asked for; what counts is the shape that it gave
    mask: str | None = field(default=None, compare=False)  # the file's name; what counts is the layout's copy of it

    def __post_init__(self) -> None:
        require_among(option("image_scale"), self.scale, SCALINGS)
        if self.axis is not None:
            require_among(option("slice_axis"), self.axis, ("0", "1", "2", *ANATOMICAL_AXES))
        if self.slice is not None and not self.slice.isdecimal() and self.slice not in ("brightest", "each-brightest"):
            raise InputError(
                f"{option('slice')} must be an index from 0, brightest or each-brightest, not {self.slice!r}."
            )
        if self.smooth is not None and not 0 < self.smooth <= 100:
            raise InputError(f"{option('smooth')} must be above 0 and at most 100, not {self.smooth:g}.")
        if self.clip and not self.clip[0] < self.clip[1]:
            raise InputError(f"{option('clip')} takes the lower limit first.")
        if self.voxel_size is not None and not 0 < self.voxel_size < math.inf:
            raise InputError(f"{option('voxel_size')} must be a positive number, not {self.voxel_size:g}.")
        if self.voxel_size and self.makes_slice:
            raise InputError(
                f"{option('voxel_size')} is for whole volumes, so it does not go with {option('slice')}, "
                f"{option('slice_axis')}, {option('crop')} or {option('resize')}, which take one slice."
            )

    @property
    def makes_slice(self) -> bool:
        return any(step is not None for step in (self.axis, self.slice, self.crop, self.resize))


@dataclass(frozen=True)
class ImageOptions:
    """Where a table's images are."""

    source: str  # a .npy or .npz stack, a folder of NIfTI files, or a path with {id} or * in it
    ids: str | None = None  # for a stack: the file or the array that names its subjects
    key: str | None = None  # the array of images in a .npz file
    preparation: Preparation = Preparation()

    @property
    def is_stack(self) -> bool:
        return Path(self.source).suffix.lower() in (".npy", ".npz")
