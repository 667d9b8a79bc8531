"""Settling a formula's knots, breaks and levels from the rows of a fit. The same, to the bit, on any ranks."""

from dataclasses import replace

import numpy as np

from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.expressions import require_defined
from mpisurv.data.term_values import whole_columns
from mpisurv.design.features import (
    FARTHEST,
    Bend,
    Cut,
    Expression,
    Factor,
    Feature,
    Spline,
    Value,
    interval_labels,
    names_in,
)
from mpisurv.design.formula import parse
from mpisurv.design.levels import positions
from mpisurv.design.schema import Schema
from mpisurv.design.syntax import quoted
from mpisurv.design.terms import Design, Landmarks
from mpisurv.errors import InputError, listed
from mpisurv.job import progress
from mpisurv.numerics.quantiles import Ordered, quantiles_of_sorted
from mpisurv.parallel.comm import Comm
from mpisurv.wording import option

MAX_LEVELS = 1000
LANDMARKS = (0.01, 0.25, 0.5, 0.75, 0.99)
FEW_VALUES = 5  # a figure shows a column with no more as if they were levels
BEND_KNOTS = (0.05, 0.35, 0.65, 0.95)
LEVEL_BEYOND = (0.005, 0.995)  # a few extreme rows would otherwise set the slope of a whole tail
FEWEST_TO_BEND = 10  # different values


def designed(blocks: Blocks, splines: bool, missing_allowed: bool = False) -> Blocks:
    """The rows in the terms of their formula, with a bend for each numeric term if `splines`. Collective.

    If missing cells are allowed, so is whatever is built from them, and knots and levels come from the other rows.
    """
    schema = blocks.schema
    if not (schema.options.formula or splines):
        return blocks
    with progress.stage("designing"):
        formula, *others = schema.options.formula or (".",)
        if others:
            raise InputError(f"A fit takes one {option('formula')}. To set several against each other, use `compare`.")
        products = typed_products(formula, schema)
        features = list(dict.fromkeys(feature for product in products for feature in product))
        require_defined(blocks, features, missing_allowed)

        bendable = {feature for feature, *others in products if splines and not others and isinstance(feature, Value)}
        marked = _drawn_variables(products, bendable, schema)
        waiting: dict[Expression, list[Feature]] = {name: [] for name in marked}
        for feature in features:
            if needs_data(feature) or feature in bendable:
                waiting.setdefault(feature.expression, []).append(feature)

        settled, bends, landmarks = _settle(blocks, waiting, set(marked), missing_allowed)

        terms: list[tuple[Feature, ...]] = []
        for product in products:
            terms.append(tuple(settled.get(feature, feature) for feature in product))
            if len(product) == 1 and product[0] in bends:
                terms.append((bends[product[0]],))
        return blocks.expanded(Design(schema.terms, tuple(terms), landmarks))


def _settle(
    blocks: Blocks, waiting: dict[Expression, list[Feature]], marked: set[str], missing_allowed: bool
) -> tuple[dict[Feature, Feature], dict[Feature, Bend], dict[str, Landmarks]]:
    """Each feature as it is settled, the bend of each that gets one, and the marked columns' landmarks. Collective."""
    comm = blocks.comm
    settled: dict[Feature, Feature] = {}
    bends: dict[Feature, Bend] = {}
    landmarks = {}
    counts = blocks.outcomes.unweighted.weight  # as in R, weights of sampling move no knot
    for expression, values in zip(waiting, whole_columns(blocks, list(waiting)), strict=True):
        known = np.isfinite(values) if missing_allowed else slice(None)
        ordered = Ordered.of(values[known], None if counts is None else counts[known])
        if comm.any(not (np.isfinite(ordered.values[:1]) & np.isfinite(ordered.values[-1:])).all()):
            passes.refuse_bad_cells(blocks)
        if expression in marked:
            few = _distinct(ordered, FEW_VALUES + 1, comm)
            landmarks[str(expression)] = Landmarks(
                _quantiles(ordered, LANDMARKS, comm), few if len(few) <= FEW_VALUES else ()
            )
        for feature in waiting[expression]:
            if not isinstance(feature, Value):
                settled[feature] = _settled(feature, ordered, comm)
            elif curved := _curved(feature, ordered, comm):
                settled[feature], bends[feature] = curved
    return settled, bends, landmarks


def needs_data(feature: Feature) -> bool:
    if isinstance(feature, Spline):
        return feature.boundary is None or (feature.knots is None and feature.df > 1)
    if isinstance(feature, Cut):
        return not feature.breaks
    return isinstance(feature, Factor) and not feature.values


def typed_products(formula: str, schema: Schema) -> list[tuple[Feature, ...]]:
    """The formula's terms, once it is known which columns are categorical."""
    dot = [name for name in schema.names if name not in schema.options.strata]
    return [tuple(_typed(each, schema) for each in product) for product in parse(formula, schema.names, dot).products]


def _typed(feature: Feature, schema: Schema) -> Feature:
    """With its levels' values, if they follow from the formula and the schema."""
    for name in names_in(feature.expression):
        levels = schema.located[name][0].levels
        if levels is None:
            continue
        if feature.expression != name or not isinstance(feature, Value | Factor):
            raise InputError(f"The formula's {feature.name} needs numbers, and {name!r} holds {listed(levels, 5)}.")
        wanted = feature.levels if isinstance(feature, Factor) and feature.levels else levels
        found = positions(wanted, levels)
        if unknown := [level for level in wanted if level not in found]:
            raise InputError(
                f"The formula's {feature.name} names {listed(unknown)}, and {name!r} has {listed(levels)}."
            )
        codes = [found[level] for level in wanted]
        return Factor(feature.name, name, tuple(levels[code] for code in codes), tuple(map(float, codes)))
    if isinstance(feature, Factor):
        try:
            return replace(feature, values=tuple(map(float, feature.levels)))
        except ValueError as error:
            raise InputError(
                f"The levels of the formula's {feature.name} must be numbers, as its values are."
            ) from error
    if isinstance(feature, Spline) and not needs_data(feature):
        _require_ordered(feature)
    return feature


def _drawn_variables(products: list[tuple[Feature, ...]], bendable: set[Value], schema: Schema) -> list[str]:
    """The numeric columns whose effect is more than one slope."""
    names: list[str] = []
    for first, *others in products:
        if others or first in bendable or not (isinstance(first, Value) and isinstance(first.expression, str)):
            names += [name for feature in (first, *others) for name in names_in(feature.expression)]
    return [name for name in dict.fromkeys(names) if schema.located[name][0].levels is None]


def _settled(feature: Feature, ordered: Ordered, comm: Comm) -> Feature:
    """Collective."""
    if isinstance(feature, Spline):
        return _with_knots(feature, ordered, comm)
    if isinstance(feature, Cut):
        return _with_breaks(feature, *comm.extent(ordered.values))
    distinct = _distinct(ordered, MAX_LEVELS + 1, comm)
    if len(distinct) > MAX_LEVELS:
        raise InputError(f"The formula's {feature.name} has over {MAX_LEVELS:,} levels. Use cut() or ns() instead.")
    return Factor(feature.name, feature.expression, tuple(f"{each:.15g}" for each in distinct), distinct)


def _with_breaks(cut: Cut, least: float, greatest: float) -> Cut:
    """As R: evenly spaced, with the ends moved out a little. Here the outer intervals also take any new row beyond."""
    if least == greatest:
        raise InputError(f"The formula's {cut.name} cannot cut what is always {least:g}. Take it out.")
    breaks = np.linspace(least, greatest, cut.count + 1)
    breaks[0] -= (greatest - least) / 1000
    breaks[-1] += (greatest - least) / 1000
    cut = replace(cut, breaks=tuple(breaks.tolist()))
    opened = (-FARTHEST, *cut.breaks[1:-1], FARTHEST)
    return replace(cut, levels=cut.levels or interval_labels(cut), breaks=opened)


def _with_knots(spline: Spline, ordered: Ordered, comm: Comm) -> Spline:
    """As R: the range, and evenly spaced quantiles within it. Collective."""
    lower, upper = spline.boundary or comm.extent(ordered.values)
    knots = spline.knots
    if knots is None:
        knots = _quantiles(ordered.between(lower, upper), tuple(np.arange(1, spline.df) * (1 / spline.df)), comm)
        if inner := [knot for knot in knots if lower < knot < upper]:  # move any on a boundary just inside it
            moved = {lower: lower + (inner[0] - lower) / 8, upper: upper - (upper - inner[-1]) / 8}
            knots = tuple(moved.get(knot, knot) for knot in knots)
    spline = replace(spline, knots=knots, boundary=(lower, upper))
    _require_ordered(spline)
    return spline


def _require_ordered(spline: Spline) -> None:
    lower, upper = spline.boundary or ()
    knots = spline.knots or ()
    if not (lower < upper and all(lower < knot < upper and knots.count(knot) <= 3 for knot in knots)):
        raise InputError(
            f"The knots of the formula's {spline.name} must be spread out between {lower:g} and {upper:g}, "
            f"and they are {', '.join(f'{knot:g}' for knot in knots) or 'none'}. Give other knots, or a smaller df."
        )


def _curved(line: Value, ordered: Ordered, comm: Comm) -> tuple[Value, Bend] | None:
    """The line and its bend, both level in the far tails. None if too few values differ. Collective."""
    if len(_distinct(ordered, FEWEST_TO_BEND, comm)) < FEWEST_TO_BEND:
        return None
    least, greatest, *knots = _quantiles(ordered, LEVEL_BEYOND + BEND_KNOTS, comm)
    if len(set(knots)) < 3:
        return None
    clipped = ("clip", line.expression, least, greatest)
    name = quoted(line.name) if line.name == line.expression else line.name
    return Value(line.name, clipped), Bend(f"bend({name})", clipped, tuple(sorted(set(knots))))


def _distinct(ordered: Ordered, most: int, comm: Comm) -> tuple[float, ...]:
    """All ranks' different values, in order; or at least `most` of them. Collective."""
    values = ordered.values
    found: list[float] = []
    at = 0
    while at < len(values) and len(found) < most:
        found.append(values[at] + 0.0)
        at = int(np.searchsorted(values, values[at], side="right"))
    return tuple(np.unique(comm.concatenate(np.array(found, float))).tolist())


def _quantiles(ordered: Ordered, probabilities: tuple[float, ...], comm: Comm) -> tuple[float, ...]:
    """Collective."""
    return tuple(quantiles_of_sorted([ordered], probabilities, comm)[0].tolist()) if probabilities else ()
