"""How each subject's image became a matrix. Stored with the schema, so that new images get the same treatment."""

import math
from dataclasses import dataclass
from pathlib import Path

from mpisurv.errors import InputError, require_among
from mpisurv.wording import option

MAX_PIXELS = 1024 * 1024
ANATOMICAL_AXES = ("sagittal", "coronal", "axial")  # slices across the world's x, y and z
SCALINGS = ("none", "log1p", "mean", "zscore")


@dataclass(frozen=True)
class Preparation:
    """The steps, in the order in which they are taken."""

    smooth: float | None = None  # full width at half maximum: in mm for NIfTI, else in pixels
    axis: str | None = None  # across which a volume is sliced
    slice: str | None = None  # an index, brightest or each-brightest
    crop: tuple[int, ...] | None = None  # first row, row past the last, and the same for columns
    resize: tuple[int, ...] | None = None
    clip: tuple[float, ...] | None = None
    scale: str = "none"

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


@dataclass(frozen=True)
class ImageLayout:
    shape: tuple[int, ...]  # of the matrix
    preparation: Preparation = Preparation()  # with the axis, and any shared slice, as indices
    source_shape: tuple[int, ...] | None = None
    affine: tuple[float, ...] | None = None  # of NIfTI sources: 16 numbers, from voxel to world
    space: int = 0  # NIfTI's code for what that world is
    place: int = 0  # the slice on which a map belongs

    def __post_init__(self) -> None:
        if not 1 <= math.prod(self.shape) <= MAX_PIXELS:
            raise InputError(
                f"The images are {self.shape[0]} x {self.shape[1]}, and may have from 1 to {MAX_PIXELS:,} pixels. "
                f"Change that with {option('resize')} or {option('crop')}."
            )

    def matches(self, other: "ImageLayout") -> bool:
        """Whether a pixel means the same in both. Of a matrix that was written directly, only the shape is known."""
        if self.source_shape is None or other.source_shape is None:
            return self.shape == other.shape
        if (self.affine is None) != (other.affine is None):
            return False
        same_grid = all(abs(a - b) < 1e-2 for a, b in zip(self.affine or (), other.affine or (), strict=False))
        return same_grid and (self.preparation, self.source_shape) == (other.preparation, other.source_shape)


@dataclass(frozen=True)
class ImageOptions:
    """Where a table's images are."""

    source: str  # a .npy or .npz stack, a folder of NIfTI files, or a path with {id} in it
    ids: str | None = None  # for a stack: the file or the array that names its subjects
    key: str | None = None  # the array of images in a .npz file
    preparation: Preparation = Preparation()

    @property
    def is_stack(self) -> bool:
        return Path(self.source).suffix.lower() in (".npy", ".npz")
