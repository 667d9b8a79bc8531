"""Counted rows cut into pieces, each of which counts some of the row's subjects."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.rows import Rows, tile_rows


class RepeatedRows:
    """Another set of rows, taken at positions that never fall."""

    def __init__(self, source: Rows, positions: Ints) -> None:
        self._source = source
        self._positions = positions
        self.is_float32 = source.is_float32

    def __len__(self) -> int:
        return len(self._positions)

    def tiles(self) -> Iterator[Floats]:
        return self._repeated(self._source.tiles())

    def images(self) -> Iterator[Floats]:
        return self._repeated(self._source.images())

    def numbers(self) -> Ints:
        return self._source.numbers()[self._positions]

    def ids(self) -> Array | None:
        ids = self._source.ids()
        return None if ids is None else ids[self._positions]

    def _repeated(self, tiles: Iterator[Floats]) -> Iterator[Floats]:
        first = 0
        for tile in tiles:
            start, stop = np.searchsorted(self._positions, [first, first + len(tile)])
            step = tile_rows(tile.shape[1])
            for at in range(start, stop, step):
                yield tile[self._positions[at : min(at + step, stop)] - first]
            first += len(tile)


def repeated(blocks: Blocks, rows: Ints, counts: Floats) -> Blocks:
    """These local rows, which are in order, with these counts. Collective."""
    parts = []
    for part, span in blocks.spans():
        start, stop = np.searchsorted(rows, [span.start, span.stop])
        parts.append(replace(part, rows=RepeatedRows(part.rows, rows[start:stop] - span.start)))
    strata = None if blocks.strata is None else blocks.strata[rows]
    offset = None if blocks.offset is None else blocks.offset[rows]
    pieces = replace(blocks, parts=parts, strata=strata, offset=offset)
    return pieces.with_outcomes(replace(blocks.outcomes[rows], weight=counts))
