"""How each subject's image became a matrix or a small volume. The schema stores it, so that new ones get the same."""

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.errors import InputError, require_among
from mpisurv.wording import option, using

MAX_PIXELS = 1024 * 1024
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
class SlicePlace:
    """Which slice was taken of each volume."""

    axis: int  # of the source's array
    index: int  # from 0; the median one, if each subject gave its own brightest
    count: int  # of the slices across that axis
    is_each_brightest: bool
    # These are None unless the source says which way it faces.
    name: str | None = None  # sagittal, coronal or axial
    world_axis: str | None = None  # x, y or z
    millimetres: float | None = None  # of the slice's centre, along that axis


@dataclass(frozen=True)
class ImageLayout:
    shape: tuple[int, ...]  # of the stored matrix or volume
    preparation: Preparation = Preparation()  # with the axis, and any shared slice, as indices
    source_shape: tuple[int, ...] | None = None
    affine: tuple[float, ...] | None = None  # of NIfTI sources: 16 numbers, from voxel to world, in mm
    space: int = 0  # NIfTI's code for what that world is
    place: int = 0  # the slice on which a map belongs

    def __post_init__(self) -> None:
        if 1 <= math.prod(self.shape) <= MAX_PIXELS:
            return
        sides = " x ".join(map(str, self.shape))
        if self.is_volume:
            raise InputError(
                f"The volumes are {sides}, and may have from 1 to {MAX_PIXELS:,} voxels. "
                f"Average them down to larger voxels{using('voxel_size')}."
            )
        raise InputError(
            f"The images are {sides}, and may have from 1 to {MAX_PIXELS:,} pixels. "
            f"Change that with {option('resize')} or {option('crop')}."
        )

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_oriented(self) -> bool:
        """Whether left and right are known. Without that, a NIfTI file's affine gives only the voxels' size."""
        return self.affine is not None and self.space != 0

    @property
    def source_affine(self) -> Floats | None:
        return None if self.affine is None else np.reshape(self.affine, (4, 4))

    @property
    def format_version(self) -> int:
        return 2 if self.is_volume else 1

    def to_world(self) -> Floats:
        """The 4 x 4 affine from the stored array's indices to mm or, if the source has none, to the source's indices.

        A slice counts as a volume that is one voxel thick along `preparation.axis`.
        """
        source = self.source_shape or self.shape
        axes = list(range(len(source)))
        to_source = np.eye(4)
        if self.preparation.axis is not None:
            across = axes.pop(int(self.preparation.axis))
            to_source[across, 3] = self.place
        crop = self.preparation.crop or [edge for axis in axes for edge in (0, source[axis])]
        for axis, start, stop, size in zip(axes, crop[::2], crop[1::2], self.shape, strict=True):
            width = (stop - start) / size
            to_source[axis, axis] = width
            to_source[axis, 3] = start + (width - 1) / 2  # an index stands for a voxel's centre
        return to_source if self.source_affine is None else self.source_affine @ to_source

    def slice_place(self) -> SlicePlace | None:
        """None for a volume, and for a source that had only one slice."""
        steps = self.preparation
        if steps.axis is None or self.source_shape is None or self.source_shape[int(steps.axis)] == 1:
            return None
        axis = int(steps.axis)
        place = SlicePlace(axis, self.place, self.source_shape[axis], steps.slice == "each-brightest")
        if not self.is_oriented:
            return place
        to_world = self.to_world()
        world = int(np.argmax(np.abs(to_world[:3, axis])))
        centre = np.insert((np.array(self.shape) - 1) / 2, axis, 0)
        millimetres = float(to_world[world] @ [*centre, 1])
        return replace(place, name=ANATOMICAL_AXES[world], world_axis="xyz"[world], millimetres=millimetres)

    def matches(self, other: "ImageLayout") -> bool:
        """Whether a pixel means the same in both. Of an image that was written directly, only the shape is known."""
        if self.shape != other.shape:
            return False
        if self.source_shape is None or other.source_shape is None:
            return True
        if (self.affine is None) != (other.affine is None):
            return False
        same_grid = all(abs(a - b) < 1e-2 for a, b in zip(self.affine or (), other.affine or (), strict=False))
        return same_grid and (self.preparation, self.source_shape) == (other.preparation, other.source_shape)

    def to_dict(self) -> dict[str, Any]:
        """What format version 1 lacks is left out unless it is set, since a reader of that version refuses it."""
        stored = asdict(self)
        if self.preparation.voxel_size is None:
            del stored["preparation"]["voxel_size"]
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored | {"preparation": Preparation(**stored["preparation"])})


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
