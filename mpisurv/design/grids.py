"""Where an image's voxels lie, and the flips and swaps of axes that take one such grid to another."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Floats

DIRECTIONS = ("LR", "PA", "IS")  # down and up each of the world's axes


@dataclass(frozen=True)
class Turn:
    """The default leaves an array as it is."""

    axes: tuple[int, ...] | None = None  # the old axis that each new one is
    flipped: tuple[int, ...] = ()  # the new axes that then run backwards

    def __bool__(self) -> bool:
        return self.axes is not None

    def of(self, array: Array) -> Array:
        """A view of it."""
        return array if self.axes is None else np.flip(array.transpose(self.axes), self.flipped)

    def of_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape if self.axes is None else tuple(shape[axis] for axis in self.axes)


@dataclass(frozen=True)
class VoxelGrid:
    shape: tuple[int, ...]
    affine: Floats | None = None  # of NIfTI files: 4 x 4, from voxel to mm
    space: int = 0  # NIfTI's code for the world that those mm are in

    @property
    def is_oriented(self) -> bool:
        """Whether left and right are known. Without that, a NIfTI file's affine gives only the voxels' size."""
        return self.affine is not None and self.space != 0

    @property
    def voxel_sizes(self) -> Floats:
        return np.ones(len(self.shape)) if self.affine is None else np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def directions(self) -> Floats:
        """In each column, the unit vector along an axis."""
        return np.eye(3) if self.affine is None else self.affine[:3, :3] / self.voxel_sizes

    @property
    def facing(self) -> str:
        """Where each axis points, as in RAS: to the right, anterior and superior."""
        worlds = np.abs(self.directions).argmax(axis=0)
        return "".join(DIRECTIONS[world][int(self.directions[world, axis] > 0)] for axis, world in enumerate(worlds))

    def scaled(self, factor: float) -> Self:
        """With all lengths multiplied."""
        return self if self.affine is None else replace(self, affine=np.diag([factor, factor, factor, 1]) @ self.affine)

    def turn_to(self, standard: "VoxelGrid") -> Turn:
        """That which makes these axes point most nearly as the standard's do. None is made unless both are known."""
        if not (self.is_oriented and standard.is_oriented and len(self.shape) == 3):
            return Turn()
        cosines = self.directions.T @ standard.directions  # these axes x the standard's
        axes = tuple(np.abs(cosines).argmax(axis=0).tolist())
        flipped = tuple(new for new, old in enumerate(axes) if cosines[old, new] < 0)
        is_idle = axes == (0, 1, 2) and not flipped
        return Turn() if is_idle or len(set(axes)) < 3 else Turn(axes, flipped)

    def turned(self, turn: Turn) -> Self:
        """The same voxels, in the same places, under their new indices."""
        if turn.axes is None or self.affine is None:
            return self
        shape = turn.of_shape(self.shape)
        affine = self.affine[:, [*turn.axes, 3]]
        for axis in turn.flipped:
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return replace(self, shape=shape, affine=affine)

    def difference(self, standard: "VoxelGrid") -> str | None:
        """What a voxel here differs in from the one there that has the same indices."""
        if (self.affine is None) != (standard.affine is None):
            return "kind: only NIfTI files say which way they face"
        if self.shape != standard.shape:
            return f"shape: {self.shape} against {standard.shape}"
        if self.affine is None or standard.affine is None:
            return None
        if not np.allclose(self.voxel_sizes, standard.voxel_sizes, rtol=1e-3):
            return f"voxel size: {_rounded(self.voxel_sizes)} against {_rounded(standard.voxel_sizes)}"
        is_parallel = np.allclose(self.directions, standard.directions, atol=1e-3)
        is_in_place = np.allclose(self.affine[:3, 3], standard.affine[:3, 3], atol=0.05 * standard.voxel_sizes.min())
        if is_parallel and is_in_place:
            return None
        if self.is_oriented != standard.is_oriented:
            return "orientation: only one side's headers give one"
        return "position" if is_parallel else "orientation"


def _rounded(sizes: Floats) -> str:
    return " x ".join(f"{size:.4g}" for size in sizes) + " mm"
