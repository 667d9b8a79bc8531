"""Holding small data in memory. A comparison makes hundreds of passes, and each would go back to every site's file."""

from collections.abc import Iterator
from dataclasses import replace

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.rows import KEPT_BYTES, Rows


class KeptRows:
    """Another set of rows, whose covariates are read once."""

    def __init__(self, source: Rows) -> None:
        self._source = source
        self._tiles = [tile.copy() for tile in source.tiles()]
        self.is_float32 = source.is_float32

    def __len__(self) -> int:
        return len(self._source)

    def tiles(self) -> Iterator[Floats]:
        return iter(self._tiles)

    def images(self) -> Iterator[Floats]:
        return self._source.images()

    def numbers(self) -> Ints:
        return self._source.numbers()

    def ids(self) -> Array | None:
        return self._source.ids()


def kept_if_small(blocks: Blocks) -> Blocks:
    if 8 * len(blocks) * len(blocks.schema.columns) > KEPT_BYTES:
        return blocks
    return replace(blocks, parts=[replace(part, rows=KeptRows(part.rows)) for part in blocks.parts])
