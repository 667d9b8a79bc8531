"""The same rows in another form: in some of their columns, or held in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Blocks, Part
from mpisurv.data.rows import ArrayRows, Rows
from mpisurv.design.terms import Term


def with_columns(blocks: Blocks, columns: Sequence[int], terms: Sequence[Term] | None = None) -> Blocks:
    """Some of the design's columns, picked out on each pass. They make up these `terms`, or else one term each."""
    if terms is None:
        terms = [Term(blocks.schema.columns[column]) for column in columns]
    schema = replace(blocks.schema, terms=tuple(terms), design=None, ranges=None)
    picked = np.array(columns, np.int64)
    parts = [replace(part, rows=_Picked(part.rows, blocks, part, picked)) for part in blocks.parts]
    return replace(blocks, schema=schema, parts=parts, expansion=None)


def in_memory(blocks: Blocks) -> Blocks:
    """With the stored columns read once, and held."""
    x = blocks.stored.matrix()
    return replace(blocks, parts=[replace(part, rows=_Held(part.rows, x[span])) for part, span in blocks.spans()])


@dataclass(frozen=True)
class _View:
    """All that other tiles leave as it was."""

    source: Rows

    def __len__(self) -> int:
        return len(self.source)

    @property
    def is_float32(self) -> bool:
        return self.source.is_float32

    def images(self) -> Iterator[Floats]:
        return self.source.images()

    def numbers(self) -> Ints:
        return self.source.numbers()

    def ids(self) -> Array | None:
        return self.source.ids()


@dataclass(frozen=True)
class _Held(_View):
    x: Floats

    def tiles(self) -> Iterator[Floats]:
        return ArrayRows(self.x).tiles()


@dataclass(frozen=True)
class _Picked(_View):
    blocks: Blocks  # which hold the part, and build any columns of a formula
    part: Part
    columns: Ints

    @property
    def is_float32(self) -> bool:
        return self.blocks.is_float32

    def tiles(self) -> Iterator[Floats]:
        if not len(self.columns):  # then nothing need be read
            return ArrayRows(np.empty((len(self), 0))).tiles()
        return (x.take(self.columns, axis=1) for _, x in self.blocks.tiles(self.part))
