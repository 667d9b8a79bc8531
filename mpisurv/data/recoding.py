"""From the columns that a file stores to those of the terms in use, whose levels may be more, or in another order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.design.agreement import level_positions
from mpisurv.design.names import find_column
from mpisurv.design.schema import Schema


@dataclass(frozen=True)
class Recoding:
    width: int
    copied: Ints  # the columns that are stored as they are wanted
    sources: Ints  # where those are stored
    rebuilt: Sequence[tuple[range, range, Floats]]  # for each other term: where it goes, where it is, and its `levels`

    @classmethod
    def between(cls, stored: Schema, wanted: Schema, source: str) -> Self:
        if stored.terms == wanted.terms:
            return cls(wanted.width, np.arange(wanted.width), np.arange(wanted.width), [])
        found = stored.located
        copied: dict[int, int] = {}
        rebuilt = []
        for term, span in zip(wanted.terms, wanted.spans, strict=True):
            given, stored_span = found[find_column(term.name, found, source)]
            if given.levels == term.levels:
                copied |= zip(span, stored_span, strict=True)
            else:
                codes = list(level_positions(given.name, given.levels or (), term.levels or ()).values())
                rebuilt.append((span, stored_span, np.equal.outer(codes, range(1, len(span) + 1)).astype(float)))
        return cls(wanted.width, np.array([*copied], np.int64), np.array([*copied.values()], np.int64), rebuilt)

    def apply(self, tile: Array) -> Floats:
        """Row j of `levels` holds the wanted 0/1 columns of the stored level j. With the stored columns D, that gives

        levels[0] + D @ (levels[1:] - levels[0]).
        """
        if not self.rebuilt:  # choosing here is three times faster than choosing in HDF5
            is_whole = np.array_equal(self.sources, np.arange(tile.shape[1]))
            return (tile if is_whole else tile.take(self.sources, axis=1)).astype(np.float64, copy=False)
        x = np.empty((len(tile), self.width))
        x[:, self.copied] = tile[:, self.sources]
        for span, stored_span, levels in self.rebuilt:
            x[:, span] = levels[0] + tile[:, stored_span] @ (levels[1:] - levels[0])
        return x
