"""Each term as one number for each row: its value, or the position of its level. NaN is a missing cell."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.design.levels import MISSING_LEVEL
from mpisurv.design.terms import Term
from mpisurv.wording import using

LARGEST = 1e140  # its square still adds up over any number of rows
HELD_CELLS, LEAST_HELD_TERMS = 8_000_000, 4


def term_values(blocks: Blocks, names: Sequence[str]) -> Iterator[tuple[Term, Floats]]:
    """Each pass over x serves as many terms as fit in memory. Values last until the next are asked for. Collective."""
    step = max(LEAST_HELD_TERMS, HELD_CELLS // max(len(blocks), 1))
    held = np.empty((min(step, len(names)), len(blocks)))
    for start in range(0, len(names), step):
        batch = [blocks.schema.located[name] for name in names[start : start + step]]
        for rows, x in blocks.tiles():
            for values, (term, span) in zip(held, batch, strict=False):
                values[rows] = _from_columns(term, x[:, span.start : span.stop])
        for values, (term, _) in zip(held, batch, strict=False):
            _refuse_impossible(blocks, term, values)
            if term.levels and MISSING_LEVEL in term.levels:
                values[values == term.levels.index(MISSING_LEVEL)] = np.nan
            yield term, values


def _from_columns(term: Term, columns: Floats) -> Floats:
    if term.levels is None:
        return columns[:, 0]
    with np.errstate(invalid="ignore"):
        return columns @ np.arange(1.0, len(term.levels))


def _refuse_impossible(blocks: Blocks, term: Term, values: Floats) -> None:
    if term.levels is None:
        remedy = f"Correct those cells, or leave the column out{using('exclude')}."
        blocks.refuse(np.abs(values) >= LARGEST, term.name, f"is infinite or beyond {LARGEST:g}", remedy)
    else:
        possible = np.isnan(values) | (values == np.clip(np.rint(values), 0, len(term.levels) - 1))
        blocks.refuse(~possible, term.name, "is at none of its levels", "Correct the file.")
