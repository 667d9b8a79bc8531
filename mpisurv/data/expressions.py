"""A formula's arithmetic over all of a rank's rows, and refusing the rows where it has no value."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.expansion import evaluate, level_limits
from mpisurv.data.term_values import HELD_CELLS, LARGEST, LEAST_HELD_TERMS
from mpisurv.design.features import Cut, Expression, Factor, Feature, Value, names_in
from mpisurv.errors import InputError, counted, listed
from mpisurv.wording import using


def whole_columns(blocks: Blocks, expressions: Sequence[Expression]) -> Iterator[Floats]:
    """Each one's values in this rank's rows, valid until the next are asked for. A pass serves as many as fit."""
    step = max(LEAST_HELD_TERMS, HELD_CELLS // max(len(blocks), 1))
    held = np.empty((min(step, len(expressions)), len(blocks)))
    for start in range(0, len(expressions), step):
        batch = expressions[start : start + step]
        for rows, x in blocks.tiles():
            for values, expression in zip(held, batch, strict=False):
                values[rows] = evaluate(expression, x, blocks.schema)
        yield from held[: len(batch)]


def require_defined(blocks: Blocks, features: Sequence[Feature], missing_allowed: bool = False) -> None:
    """R would drop such rows, or fail later and elsewhere. One pass. Collective."""
    features = [each for each in features if not (isinstance(each, Value) and isinstance(each.expression, str))]
    faulty = np.zeros(len(features))
    for _, x in blocks.tiles() if features else ():
        for at, feature in enumerate(features):
            undefined = _undefined(feature, evaluate(feature.expression, x, blocks.schema))
            for name in names_in(feature.expression) if missing_allowed else ():
                undefined &= np.isfinite(evaluate(name, x, blocks.schema))
            faulty[at] += undefined.any()
    for at in np.flatnonzero(blocks.comm.max(faulty))[:1]:
        if missing_allowed:
            cells = whole_columns(blocks, list(names_in(features[at].expression)))
            blocks = blocks.select(np.all([np.isfinite(each) for each in cells], axis=0))
        else:
            passes.refuse_bad_cells(blocks)
        raise _fault(blocks, features[at])


def _undefined(feature: Feature, values: Floats) -> Bools:
    undefined = ~(np.abs(values) < LARGEST)
    if isinstance(feature, Factor) and feature.values:
        undefined |= ~np.isin(values, feature.values)
    if isinstance(feature, Cut) and feature.breaks:
        lower, upper = level_limits(feature)
        undefined |= (values < lower[0]) | (values > upper[-1])
    return undefined


def _fault(blocks: Blocks, feature: Feature) -> InputError:
    """Collective."""
    names = list(dict.fromkeys(names_in(feature.expression)))[:4]
    values = next(whole_columns(blocks, [feature.expression]))
    bad = _undefined(feature, values)
    count, first = blocks.find(bad)
    mine = [column[bad][:1].tolist() for column in whole_columns(blocks, [feature.expression, *names])]
    [value], *cells = next(found for found in blocks.comm.collect(mine) if found[0])

    def shown(name: str, cell: float) -> str:
        levels = blocks.schema.located[name][0].levels
        return f"{name} is {repr(levels[int(cell)]) if levels else f'{cell:.15g}'}"

    if not abs(value) < LARGEST:
        remedy = "A logarithm needs a number above zero, as log1p(x) does not; a root, none below; a ratio, no zero."
        remedy += " Change the formula, correct those cells"
    elif isinstance(feature, Factor):
        remedy = f"Its levels are {listed(feature.levels)}. Recode those rows"
    else:
        remedy = "That is in none of its intervals. Widen them, as with -Inf, Inf or include.lowest = TRUE"
    where = " and ".join(shown(name, cell) for name, [cell] in zip(names, cells, strict=True))
    return InputError(
        f"The formula's {feature.name} has no value in {counted(count, 'row')}, first in {first}, where {where}. "
        f"{remedy}, or leave such rows out{using('where')}."
    )
