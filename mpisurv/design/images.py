"""How each subject's image became a matrix or a small volume. The schema stores it, so that new ones get the same."""

import base64
import math
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.design.grids import Turn, VoxelGrid
from mpisurv.design.image_options import ANATOMICAL_AXES, Preparation
from mpisurv.errors import InputError
from mpisurv.wording import option

MAX_PIXELS = 1024 * 1024
LATER_FIELDS = {"voxel_size", "mask", "packed_mask"}  # those that format version 1 lacks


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
    packed_mask: str | None = field(default=None, repr=False)  # see `with_mask`

    def __post_init__(self) -> None:
        if 1 <= math.prod(self.shape) <= MAX_PIXELS:
            return
        sides = " x ".join(map(str, self.shape))
        if self.is_volume:
            raise InputError(
                f"The volumes are {sides}, and may have from 1 to {MAX_PIXELS:,} voxels. "
                f"Give a larger {option('voxel_size')}."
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
        """Whether left and right are known."""
        return self.source_grid.is_oriented

    @property
    def source_grid(self) -> VoxelGrid:
        affine = None if self.affine is None else np.reshape(self.affine, (4, 4))
        return VoxelGrid(self.source_shape or self.shape, affine, self.space)

    @property
    def format_version(self) -> int:
        return 2 if self.is_volume or self.packed_mask else 1

    def with_mask(self, inside: Bools) -> Self:
        """It is kept as text: a bit for each of the source's voxels, in C order, through zlib and base 64."""
        return replace(self, packed_mask=base64.b64encode(zlib.compress(np.packbits(inside).tobytes())).decode())

    def mask(self) -> Bools | None:
        """Which of the source's voxels are inside it."""
        if self.packed_mask is None:
            return None
        shape = self.source_grid.shape
        bits = np.frombuffer(zlib.decompress(base64.b64decode(self.packed_mask)), np.uint8)
        return np.unpackbits(bits)[: math.prod(shape)].reshape(shape).view(bool)

    def kept_edges(self) -> list[tuple[int, int]]:
        """For each stored axis, the first of the source's voxels that it covers, and the one past the last."""
        if crop := self.preparation.crop:
            return list(zip(crop[::2], crop[1::2], strict=True))
        return [(0, size) for axis, size in enumerate(self.source_grid.shape) if str(axis) != self.preparation.axis]

    def to_world(self) -> Floats:
        """The 4 x 4 affine from the stored array's indices to mm or, if the source has none, to the source's indices.

        A slice counts as a volume that is one voxel thick along `preparation.axis`.
        """
        axes = list(range(len(self.source_grid.shape)))
        to_source = np.eye(4)
        if self.preparation.axis is not None:
            across = axes.pop(int(self.preparation.axis))
            to_source[across, 3] = self.place
        for axis, (start, stop), size in zip(axes, self.kept_edges(), self.shape, strict=True):
            width = (stop - start) / size
            to_source[axis, axis] = width
            to_source[axis, 3] = start + (width - 1) / 2  # an index stands for a voxel's centre
        return to_source if self.affine is None else np.reshape(self.affine, (4, 4)) @ to_source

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

    def turn_to(self, standard: "ImageLayout") -> Turn:
        """That which makes a stored volume face as the standard's do. It is exact, since the averaging is symmetric."""
        return self.source_grid.turn_to(standard.source_grid) if self.is_volume else Turn()

    def difference(self, standard: "ImageLayout") -> str | None:
        """Why, even after `turn_to`, a voxel would not mean the same in both.

        Of an image that was written directly, only the shape is known.
        """
        turn = self.turn_to(standard)
        if self.is_volume != standard.is_volume:
            return "kind: one has whole volumes, and the other slices"
        if self.source_shape and standard.source_shape:
            grid = self.source_grid.turned(turn)
            usual = standard.source_grid
            if grid.turn_to(usual):
                return f"orientation: they are slices of {usual.facing} and of {grid.facing} files"
            if difference := grid.difference(usual):
                return difference
            if self.preparation != standard.preparation:
                return "preparation"
            mask = self.mask()
            usual_mask = standard.mask()
            if not np.array_equal(() if mask is None else turn.of(mask), () if usual_mask is None else usual_mask):
                return "their mask"
        if turn.of_shape(self.shape) != standard.shape:
            return f"the shape that is stored: {self.shape} against {standard.shape}"
        return None

    def to_dict(self) -> dict[str, Any]:
        """What format version 1 lacks is left out unless it is set, since a reader of that version refuses it."""
        stored = asdict(self)
        for fields in (stored, stored["preparation"]):
            for name in LATER_FIELDS & fields.keys():
                if fields[name] is None:
                    del fields[name]
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        layout = replace(cls(**stored), preparation=Preparation(**stored["preparation"]))
        try:
            layout.mask()
        except zlib.error as error:
            raise ValueError("the mask is damaged") from error
        return layout


def best_known(layouts: Sequence[ImageLayout | None]) -> ImageLayout | None:
    """The one that the others are held to: the first that knows its source, if any does."""
    return next((layout for layout in layouts if layout and layout.source_shape), layouts[0])
