"""Refusing the rows in which a formula's arithmetic has no value."""

from collections.abc import Sequence

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.expansion import evaluate, level_limits
from mpisurv.data.term_values import LARGEST, whole_columns
from mpisurv.design.features import Cut, Factor, Feature, Value, names_in
from mpisurv.errors import InputError, counted, listed
from mpisurv.wording import using


def require_defined(blocks: Blocks, features: Sequence[Feature], missing_allowed: bool = False) -> None:
    """R would drop such rows, or fail later and elsewhere. One pass. Collective."""
    features = [each for each in features if not (isinstance(each, Value) and isinstance(each.expression, str))]
    if not features:
        return
    faulty = np.zeros(len(features))
    for _, x in blocks.tiles():
        for at, feature in enumerate(features):
            undefined = _undefined(feature, evaluate(feature.expression, x, blocks.schema))
            if missing_allowed:
                for name in names_in(feature.expression):
                    undefined &= np.isfinite(evaluate(name, x, blocks.schema))
            faulty[at] += undefined.any()
    faulty = blocks.comm.max(faulty)
    if not faulty.any():
        return
    first = features[np.flatnonzero(faulty)[0]]
    if missing_allowed:
        cells = whole_columns(blocks, list(names_in(first.expression)))
        blocks = blocks.select(np.all([np.isfinite(each) for each in cells], axis=0))
    else:
        passes.refuse_bad_cells(blocks)  # a missing cell is the simpler fault to tell
    raise _fault(blocks, first)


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
