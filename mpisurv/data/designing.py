"""Settling a formula's knots, breaks and levels from the rows of a fit. The same, to the bit, on any ranks."""

from dataclasses import replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.expressions import require_defined, whole_columns
from mpisurv.design.features import Bend, Cut, Expression, Factor, Feature, Spline, Value, interval_labels, names_in
from mpisurv.design.formula import parse
from mpisurv.design.levels import positions
from mpisurv.design.schema import Schema
from mpisurv.design.syntax import quoted
from mpisurv.design.terms import Design
from mpisurv.errors import InputError, listed
from mpisurv.job import progress
from mpisurv.numerics.quantiles import quantiles_of_sorted
from mpisurv.parallel.comm import Comm
from mpisurv.wording import option

MAX_LEVELS = 1000
LANDMARKS = (0.01, 0.25, 0.5, 0.75, 0.99)
BEND_KNOTS = (0.05, 0.35, 0.65, 0.95)
LEVEL_BEYOND = (0.005, 0.995)  # a few extreme rows would otherwise set the slope of a whole tail
FEWEST_TO_BEND = 10  # different values


def designed(blocks: Blocks, splines: bool) -> Blocks:
    """The rows in the terms of their formula, with a bend for each numeric term if `splines`. Collective."""
    schema = blocks.schema
    if not (schema.options.formula or splines):
        return blocks
    with progress.stage("designing"):
        products = _products(schema)
        features = list(dict.fromkeys(feature for product in products for feature in product))
        require_defined(blocks, features)

        bendable = [feature for feature, *others in products if splines and not others and isinstance(feature, Value)]
        marked = _drawn_variables(products, bendable, schema)
        waiting: dict[Expression, list[Feature]] = {name: [] for name in marked}
        for feature in features:
            if needs_data(feature) or feature in bendable:
                waiting.setdefault(feature.expression, []).append(feature)

        settled: dict[Feature, Feature] = {}
        curves: dict[Feature, tuple[Feature, ...]] = {}
        landmarks = {}
        for expression, values in zip(waiting, whole_columns(blocks, list(waiting)), strict=True):
            values.sort()  # as all that follows takes them
            if blocks.comm.any(not (np.isfinite(values[:1]) & np.isfinite(values[-1:])).all()):
                passes.refuse_bad_cells(blocks)
            if expression in marked:
                landmarks[str(expression)] = _quantiles(values, LANDMARKS, blocks.comm)
            for feature in waiting[expression]:
                if isinstance(feature, Value):
                    curves[feature] = _curved(feature, values, blocks.comm)
                else:
                    settled[feature] = _settled(feature, values, blocks.comm)

        terms: list[tuple[Feature, ...]] = []
        for product in products:
            if len(product) == 1 and product[0] in curves:
                terms += [(part,) for part in curves[product[0]]]
            else:
                terms.append(tuple(settled.get(feature, feature) for feature in product))
        return blocks.expanded(Design(schema.terms, tuple(terms), dict(landmarks)))


def needs_data(feature: Feature) -> bool:
    if isinstance(feature, Spline):
        return feature.boundary is None or (feature.knots is None and feature.df > 1)
    if isinstance(feature, Cut):
        return not feature.breaks
    return isinstance(feature, Factor) and not feature.values


def _products(schema: Schema) -> list[tuple[Feature, ...]]:
    """The formula's terms, once it is known which columns are categorical."""
    text, *others = schema.options.formula or (".",)
    if others:
        raise InputError(f"A fit takes one {option('formula')}. To set several against each other, use `compare`.")
    dot = [name for name in schema.names if name not in schema.options.strata]
    return [tuple(_typed(each, schema) for each in product) for product in parse(text, schema.names, dot).products]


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


def _drawn_variables(products: list[tuple[Feature, ...]], bendable: list[Value], schema: Schema) -> list[str]:
    """The numeric columns whose effect is more than one slope."""
    names: list[str] = []
    for first, *others in products:
        if others or first in bendable or not (isinstance(first, Value) and isinstance(first.expression, str)):
            names += [name for feature in (first, *others) for name in names_in(feature.expression)]
    return [name for name in dict.fromkeys(names) if schema.located[name][0].levels is None]


def _settled(feature: Feature, values: Floats, comm: Comm) -> Feature:
    """Collective."""
    if isinstance(feature, Spline):
        return _with_knots(feature, values, comm)
    if isinstance(feature, Cut):
        return _with_breaks(feature, *comm.extent(values))
    distinct = _distinct(values, MAX_LEVELS + 1, comm)
    if len(distinct) > MAX_LEVELS:
        raise InputError(f"The formula's {feature.name} has over {MAX_LEVELS:,} levels. Use cut() or ns() instead.")
    return Factor(feature.name, feature.expression, tuple(f"{each:.15g}" for each in distinct), distinct)


def _with_breaks(cut: Cut, least: float, greatest: float) -> Cut:
    """As R: evenly spaced, with the ends moved out by a thousandth of the range."""
    if least == greatest:
        raise InputError(f"The formula's {cut.name} cannot cut what is always {least:g}. Take it out.")
    breaks = np.linspace(least, greatest, cut.count + 1)
    breaks[0] -= (greatest - least) / 1000
    breaks[-1] += (greatest - least) / 1000
    cut = replace(cut, breaks=tuple(breaks.tolist()))
    return replace(cut, levels=cut.levels or interval_labels(cut))


def _with_knots(spline: Spline, values: Floats, comm: Comm) -> Spline:
    """As R: the range, and evenly spaced quantiles within it. Collective."""
    lower, upper = spline.boundary or comm.extent(values)
    knots = spline.knots
    if knots is None:
        inside = values[(values >= lower) & (values <= upper)] if spline.boundary else values
        knots = _quantiles(inside, tuple(np.arange(1, spline.df) * (1 / spline.df)), comm)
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


def _curved(line: Value, values: Floats, comm: Comm) -> tuple[Feature, ...]:
    """The line and its bend, both level in the far tails; or the line alone, if too few values differ. Collective."""
    if len(_distinct(values, FEWEST_TO_BEND, comm)) < FEWEST_TO_BEND:
        return (line,)
    least, greatest, *knots = _quantiles(values, LEVEL_BEYOND + BEND_KNOTS, comm)
    if len(set(knots)) < 3:
        return (line,)
    clipped = ("clip", line.expression, least, greatest)
    name = quoted(line.name) if line.name == line.expression else line.name
    return Value(line.name, clipped), Bend(f"bend({name})", clipped, tuple(sorted(set(knots))))


def _distinct(values: Floats, most: int, comm: Comm) -> tuple[float, ...]:
    """All ranks' different values, in order; or at least `most` of them. Collective."""
    found = values[np.diff(values, prepend=-np.inf) > 0]
    return tuple(np.unique(comm.concatenate(found[:most] + 0.0)).tolist())


def _quantiles(values: Floats, probabilities: tuple[float, ...], comm: Comm) -> tuple[float, ...]:
    """Collective."""
    return tuple(quantiles_of_sorted([values], probabilities, comm)[0].tolist()) if probabilities else ()
