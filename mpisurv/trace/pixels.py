"""The pixels or voxels that a fit uses, and the matrices that it arranges them in."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.errors import InputError

# Smoothing leaves faint tails all round a brain. The penalty would give them no say, so they are not worth the work.
FAINT = 1e-3  # of a lively voxel's span
LIVELY = 0.9  # a quantile among those that vary
ALL_ALIKE = "The images are the same for every subject, apart from what the covariates explain."


@dataclass(frozen=True)
class PixelRanges:
    """What a first pass over the images finds."""

    mean: Floats  # of each pixel, in the images' shape
    span: Floats  # the same: from its least value to its greatest
    lowest: Floats  # of each of this rank's images
    highest: Floats

    @classmethod
    def of(cls, blocks: Blocks) -> Self:
        """Collective."""
        comm = blocks.comm
        shape = blocks.schema.image_shape
        total = np.zeros(math.prod(shape))
        least = np.full(len(total), np.inf)
        greatest = -least
        lowest, highest = np.empty((2, len(blocks)))
        for rows, tile in passes.image_tiles(blocks):
            total += tile.sum(axis=0)
            np.minimum(least, tile.min(axis=0), out=least)
            np.maximum(greatest, tile.max(axis=0), out=greatest)
            lowest[rows] = tile.min(axis=1)
            highest[rows] = tile.max(axis=1)
        mean = comm.sum(total) / blocks.sample.rows
        span = comm.max(greatest) + comm.max(-least)
        if not span.any():
            raise InputError(ALL_ALIKE)
        return cls(mean.reshape(shape), span.reshape(shape), lowest, highest)


@dataclass(frozen=True)
class Unfolding:
    """The matrix whose nuclear norm is penalised. Under another penalty it has no cells."""

    axis: int | None  # of a volume, which is laid against the other two
    cells: Ints  # positions in the vector of coefficients: first those of the pixels in use, and then the rest


@dataclass(frozen=True)
class Pixels:
    """All of a matrix, or the voxels of a volume that vary. About half of a brain's box never does."""

    used: Bools  # in the images' shape

    @classmethod
    def among(cls, ranges: PixelRanges) -> Self:
        span = ranges.span
        if span.ndim == 2:
            return cls(np.ones(span.shape, bool))
        return cls(span > FAINT * np.quantile(span[span > 0], LIVELY))

    def __len__(self) -> int:
        return int(self.used.sum())

    def read(self, blocks: Blocks) -> Floats:
        """This rank's: (rows, pixels). Collective."""
        columns = np.flatnonzero(self.used)
        images = np.empty((len(blocks), len(columns)))
        for rows, tile in passes.image_tiles(blocks):
            images[rows] = tile[:, columns]
        return images

    def as_image(self, values: Floats) -> Floats:
        """Zero at the pixels that are not used."""
        image = np.zeros(self.used.shape)
        image[self.used] = values
        return image

    def unfoldings(self, penalty: str) -> list[Unfolding]:
        if penalty != "nuclear":
            return [Unfolding(None, np.empty((0, 0), np.int64))]
        box = self.used[tuple(slice(at.min(), at.max() + 1) for at in np.nonzero(self.used))]
        places = np.empty(box.shape, np.int64)
        places[box] = np.arange(len(self))
        places[~box] = np.arange(len(self), box.size)
        if places.ndim == 2:
            return [Unfolding(None, _wide(places))]
        in_front = [np.moveaxis(places, axis, 0) for axis in range(3)]
        return [Unfolding(axis, _wide(moved.reshape(len(moved), -1))) for axis, moved in enumerate(in_front)]


def _wide(matrix: Ints) -> Ints:
    """Its transpose has the same norm, and the solvers decompose the shorter side."""
    return np.ascontiguousarray(matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T)
