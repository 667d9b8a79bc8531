"""From the columns that a file stores to those of the terms in use, whose levels may be more, or in another order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.design.agreement import level_positions
from mpisurv.design.names import find_column
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Term


@dataclass(frozen=True)
class Recoding:
    width: int
    copied: dict[int, int]  # for each column that is stored as it is wanted, where
    rebuilt: Sequence[tuple[range, range, Floats]]  # for each other term: where it goes, where it is, and its `levels`

    @classmethod
    def between(cls, stored: Sequence[Term], wanted: Schema, source: str) -> Self:
        found = Schema(tuple(stored)).located
        copied: dict[int, int] = {}
        rebuilt = []
        for term, span in zip(wanted.terms, wanted.spans, strict=True):
            given, stored_span = found[find_column(term.name, found, source)]
            if given.levels == term.levels:
                copied |= zip(span, stored_span, strict=True)
            else:
                codes = list(level_positions(given.name, given.levels or (), term.levels or ()).values())
                rebuilt.append((span, stored_span, np.equal.outer(codes, range(1, len(span) + 1)).astype(float)))
        return cls(len(wanted.columns), copied, rebuilt)

    def apply(self, tile: Array) -> Floats:
        """Row j of `levels` holds the wanted 0/1 columns of the stored level j. With the stored columns D, that gives

        levels[0] + D @ (levels[1:] - levels[0]).
        """
        sources = list(self.copied.values())
        if not self.rebuilt:  # choosing here is three times faster than choosing in HDF5
            is_whole = sources == list(range(tile.shape[1]))
            return (tile if is_whole else tile.take(sources, axis=1)).astype(np.float64, copy=False)
        x = np.empty((len(tile), self.width))
        x[:, list(self.copied)] = tile[:, sources]
        for span, stored_span, levels in self.rebuilt:
            x[:, span] = levels[0] + tile[:, stored_span] @ (levels[1:] - levels[0])
        return x
