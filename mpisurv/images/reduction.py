"""Blurring, cropping and averaging, as one small matrix for each axis of an image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Floats

SLAB_VOXELS = 2**16  # as float64, they stay in the cache

Box = tuple[slice, ...]


@dataclass(frozen=True)
class AxisWeights:
    reach: slice  # the old voxels that have any weight
    matrix: Floats | None = None  # new voxels x those; None if they are taken as they are

    @classmethod
    def of(cls, old: int, kept: slice, new: int, width: float) -> "AxisWeights":
        """Blur `old` voxels by a standard deviation of `width`, crop them to `kept`, and average those to `new`."""
        count = kept.stop - kept.start
        averaging = None if new == count else _overlaps(count, new)
        if not width:
            return cls(kept, averaging)
        blur = _blur(old, width)[kept]
        matrix = blur if averaging is None else averaging @ blur
        used = np.flatnonzero(matrix.any(axis=0))
        reach = slice(used[0], used[-1] + 1)
        return cls(reach, matrix[:, reach])

    def apply(self, values: Floats, axis: int) -> Floats:
        if self.matrix is None:
            return values
        return np.moveaxis(np.tensordot(values, self.matrix, (axis, 1)), -1, axis)


def reduced(values_in: Callable[[Box], Floats], weights: Sequence[AxisWeights], like: Array) -> Floats:
    """new[a, b, c] = sum over i, j, k of A[a, i] B[b, j] C[c, k] old[i, j, k], and the same for a matrix.

    `values_in` gives the old values within a box. They are asked for in slabs, in the order in which the array `like`
    lies in memory. None out of reach is asked for, so a NaN there does no harm.
    """
    order = sorted(range(like.ndim), key=lambda axis: -abs(like.strides[axis]))
    outer, *inner = (weights[axis] for axis in order)
    box = [each.reach for each in weights]
    thickness = max(1, SLAB_VOXELS * like.shape[order[0]] // like.size)
    slabs = []
    for start in range(outer.reach.start, outer.reach.stop, thickness):
        box[order[0]] = slice(start, min(start + thickness, outer.reach.stop))
        slab = values_in(tuple(box)).transpose(order)
        for axis in range(len(inner), 0, -1):
            slab = inner[axis - 1].apply(slab, axis)
        slabs.append(slab)
    return outer.apply(np.concatenate(slabs), 0).transpose(np.argsort(order))


def _blur(size: int, width: float) -> Floats:
    """The matrix of a Gaussian blur that is cut off at four standard deviations, and at the edges."""
    distance = np.abs(np.arange(size)[:, None] - np.arange(size)) / max(width, 1e-9)
    weights = np.exp(-0.5 * np.minimum(distance, 5) ** 2) * (distance <= 4)
    return weights / weights.sum(axis=1, keepdims=True)


def _overlaps(old: int, new: int) -> Floats:
    """The matrix that makes each new voxel the mean of the old ones under it, so nothing is aliased.

    On an axis of length old x new, all edges are whole numbers. So zeros are exact, and a flip changes no weight.
    """
    new_edges = old * np.arange(new + 1)[:, None]
    covered = np.clip(new_edges - new * np.arange(old), 0, new)  # of each old voxel, below each new edge
    return np.diff(covered, axis=0) / old
