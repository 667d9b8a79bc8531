"""The values of a formula's arithmetic in the stored rows, and refusing the rows where it has none."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.term_values import HELD_CELLS, LARGEST, LEAST_HELD_TERMS
from mpisurv.design.features import Cut, Expression, Factor, Feature, names_in
from mpisurv.design.schema import Schema
from mpisurv.errors import InputError, counted, listed
from mpisurv.wording import using

OPERATIONS: dict[str, Callable[..., Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": lambda base, exponent: base**exponent,  # which, unlike np.power, knows a square when it sees one
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
}


@np.errstate(all="ignore")
def evaluate(expression: Expression, x: Floats, stored: Schema) -> Floats:
    """In the rows of a tile. What has no value is NaN or infinite."""
    if isinstance(expression, tuple):
        operation, *operands = expression
        return OPERATIONS[operation](*(evaluate(operand, x, stored) for operand in operands))
    if not isinstance(expression, str):
        return np.float64(expression)  # type: ignore[return-value]
    term, span = stored.located[expression]
    if term.levels is None:
        return np.ascontiguousarray(x[:, span.start])
    return x[:, span.start : span.stop] @ np.arange(1.0, len(term.levels))


def level_codes(feature: Factor | Cut, values: Floats) -> Ints:
    """The position of each value's level, or -1 if it has none."""
    if isinstance(feature, Factor):
        order = np.argsort(feature.values)
        known = np.array(feature.values)[order]
        nearest = np.searchsorted(known[:-1], values)
        return np.where(known[nearest] == values, order[nearest], -1)
    codes = np.searchsorted(feature.breaks, values, side="left" if feature.right else "right") - 1
    if feature.include_lowest:
        codes[values == feature.breaks[0]] = 0
        codes[values == feature.breaks[-1]] = feature.count - 1
    return np.where(codes < feature.count, codes, -1)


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


def require_defined(blocks: Blocks, features: Sequence[Feature]) -> None:
    """R would drop such rows, or fail later and elsewhere. One pass. Collective."""
    faulty = np.zeros(len(features))
    for _, x in blocks.tiles():
        for at, feature in enumerate(features):
            faulty[at] += _undefined(feature, evaluate(feature.expression, x, blocks.schema)).any()
    for at in np.flatnonzero(blocks.comm.max(faulty))[:1]:
        passes.refuse_bad_cells(blocks)
        raise _fault(blocks, features[at])


def _undefined(feature: Feature, values: Floats) -> Bools:
    undefined = ~(np.abs(values) < LARGEST)
    if (isinstance(feature, Factor) and feature.values) or (isinstance(feature, Cut) and feature.breaks):
        undefined |= level_codes(feature, values) < 0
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
