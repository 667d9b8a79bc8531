"""Whole columns, for the work that cannot be done a tile at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.data.expansion import evaluate
from mpisurv.design.features import Expression
from mpisurv.design.levels import MISSING_LEVEL
from mpisurv.design.terms import Term
from mpisurv.wording import using

LARGEST = 1e140  # its square still adds up over any number of rows
HELD_CELLS = 8_000_000
LEAST_HELD_COLUMNS = 4


def whole_columns(blocks: Blocks, expressions: Sequence[Expression]) -> Iterator[Floats]:
    """Each one's values in this rank's rows, valid until the next are asked for. A pass serves as many as fit."""
    step = max(LEAST_HELD_COLUMNS, HELD_CELLS // max(len(blocks), 1))
    held = np.empty((min(step, len(expressions)), len(blocks)))
    for start in range(0, len(expressions), step):
        batch = expressions[start : start + step]
        for rows, x in blocks.tiles():
            for values, expression in zip(held, batch, strict=False):
                values[rows] = evaluate(expression, x, blocks.schema)
        yield from held[: len(batch)]


def term_values(blocks: Blocks, names: Sequence[str]) -> Iterator[tuple[Term, Floats]]:
    """The `whole_columns` of these terms, checked: values, or positions of levels. NaN is missing. Collective."""
    for name, values in zip(names, whole_columns(blocks, names), strict=True):
        term, _ = blocks.schema.located[name]
        _refuse_impossible(blocks, term, values)
        if term.levels and MISSING_LEVEL in term.levels:
            values[values == term.levels.index(MISSING_LEVEL)] = np.nan
        yield term, values


def _refuse_impossible(blocks: Blocks, term: Term, values: Floats) -> None:
    if term.levels is None:
        remedy = f"Correct those cells, or leave the column out{using('exclude')}."
        blocks.refuse(np.abs(values) >= LARGEST, term.name, f"is infinite or beyond {LARGEST:g}", remedy)
    else:
        possible = np.isnan(values) | (values == np.clip(np.rint(values), 0, len(term.levels) - 1))
        blocks.refuse(~possible, term.name, "is at none of its levels", "Correct the file.")
