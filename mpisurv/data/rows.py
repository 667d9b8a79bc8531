"""Sources of covariate rows, each of which hands them out a tile at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints

TILE_BYTES = 4 << 20  # fits in the last-level cache, and makes a read's overhead negligible
LARGEST_TILE_BYTES = 32 << 20
KEPT_BYTES = 32 << 20  # rows that take no more may stay in memory between passes


def tile_rows(columns: int, wanted_bytes: int = TILE_BYTES) -> int:
    """At least 1,024, which matrix products need to run at full speed, unless that takes too much memory."""
    row_bytes = 8 * max(columns, 1)
    fewest = min(1024, LARGEST_TILE_BYTES // row_bytes)
    return max(1, fewest, wanted_bytes // row_bytes)


class Rows(Protocol):
    """Consecutive rows of covariates, wherever they are kept."""

    def __len__(self) -> int: ...

    @property
    def is_float32(self) -> bool:
        """Whether they are stored so, and a copy needs no more."""

    def tiles(self) -> Iterator[Floats]:
        """C-contiguous and not empty. A tile is valid only until the next is asked for."""

    def images(self) -> Iterator[Floats]:
        """Tiles of flattened images, if the schema says that there are any."""

    def numbers(self) -> Ints:
        """What the user calls each row: its number in their table, from 1."""

    def ids(self) -> Array | None: ...


@dataclass(frozen=True)
class ArrayRows:
    x: Floats
    first: int = 1  # the user's number for the first row
    pictures: Floats | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def is_float32(self) -> bool:
        return self.x.dtype == np.float32

    def tiles(self) -> Iterator[Floats]:
        step = tile_rows(self.x.shape[1])
        for start in range(0, len(self), step):
            yield np.ascontiguousarray(self.x[start : start + step], dtype=np.float64)

    def images(self) -> Iterator[Floats]:
        if self.pictures is not None and len(self):
            yield np.asarray(self.pictures, np.float64).reshape(len(self), -1)

    def numbers(self) -> Ints:
        return np.arange(self.first, self.first + len(self))

    def ids(self) -> Array | None:
        return None


class ChosenRows:
    """Some of another set of rows. A few are kept in memory after the first pass; many are picked out each time."""

    def __init__(self, source: Rows, chosen: Bools) -> None:
        self._source = source
        self._chosen = chosen
        self._count = int(np.count_nonzero(chosen))
        self._kept: Floats | None = None
        self.is_float32 = source.is_float32

    def __len__(self) -> int:
        return self._count

    def tiles(self) -> Iterator[Floats]:
        if self._kept is not None:
            yield from ArrayRows(self._kept).tiles()
            return
        picked = []
        for rows in self._among(self._source.tiles()):
            if self._count * rows[0].nbytes <= KEPT_BYTES and 2 * self._count <= len(self._source):
                picked.append(rows)
            else:
                yield rows
        if picked:
            self._kept = np.concatenate(picked)
            yield from self.tiles()

    def images(self) -> Iterator[Floats]:
        return self._among(self._source.images())

    def numbers(self) -> Ints:
        return self._source.numbers()[self._chosen]

    def ids(self) -> Array | None:
        ids = self._source.ids()
        return None if ids is None else ids[self._chosen]

    def _among(self, tiles: Iterator[Floats]) -> Iterator[Floats]:
        """The chosen rows of each of the source's tiles that has any."""
        if not self._count:
            return
        start = 0
        for tile in tiles:
            rows = tile[self._chosen[start : start + len(tile)]]
            start += len(tile)
            if len(rows):
                yield rows
