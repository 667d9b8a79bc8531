"""A design's columns, built a tile at a time from the stored ones. The whole matrix is never made."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Self

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.data.rows import tile_rows
from mpisurv.design.features import Bend, Cut, Expression, Factor, Feature, Spline, Value, column_names
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Design, Product
from mpisurv.kernels import expansion as kernels
from mpisurv.kernels import tiles
from mpisurv.numerics.splines import SplineBasis

TILE_CELLS = 600_000  # of stored, built and finished columns together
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
    "clip": lambda values, least, greatest: values.clip(least, greatest) + 0 * values,  # NaN for an infinite one
}


@dataclass(frozen=True)
class _Moves:
    """Which of some sources make which of the design's columns."""

    sources: Ints
    columns: Ints

    @classmethod
    def of(cls, source_of: dict[int, int]) -> Self:
        return cls(np.array([*source_of.values()], np.int64), np.array([*source_of], np.int64))


class Expansion:
    """Its methods take a tile x of the stored columns, and stand for the tile X of the design's.

    A column that is stored as it is wanted is just copied. The rest are built as the rows of a scratch matrix: first
    each feature's, and then the products of those. Products with a vector need neither the copies nor X.
    """

    def __init__(self, design: Design) -> None:
        self._stored = Schema(design.variables)
        self._places: dict[Feature, slice] = {}  # in the scratch matrix
        self._height = 0  # of the features there
        self._products: list[list[int]] = []  # the rows that make each further one

        copied: dict[int, int] = {}
        taken: set[int] = set()  # the stored columns among those
        factors: dict[int, list[int]] = {}
        self.width = 0
        for term in design.terms:
            columns = range(self.width, self.width + len(term.choices))
            self.width = columns.stop
            if span := self._stored_span(term, taken):
                taken.update(span)
                copied |= zip(columns, span, strict=True)
                continue
            firsts = np.array([self._place(feature) for feature in term.features])
            factors |= {
                column: (firsts + choice).tolist() for column, choice in zip(columns, term.choices, strict=True)
            }
        self._copied = _Moves.of(copied)
        self._runs = _runs(self._copied)
        self._built = _Moves.of({column: self._row_of(rows) for column, rows in factors.items()})
        self._builders = {feature: _builder(feature) for feature in self._places}
        self.tile_rows = tile_rows(1 + self._stored.width + self._height + self.width, 8 * TILE_CELLS)

    def apply(self, x: Floats) -> Floats:
        """X"""
        expanded = np.empty((len(x), self.width))
        kernels.copy_columns(x, *self._runs, expanded)
        kernels.copy_rows_to_columns(self._scratch(x), self._built.sources, self._built.columns, expanded)
        return expanded

    def multiply(self, x: Floats, centre: Floats, slopes: Floats, out: Floats) -> None:
        """out = (X - centre) @ slopes"""
        built = self._built
        tiles.multiply(x, self._as_stored(centre), self._as_stored(slopes), out)
        kernels.add_multiples(self._scratch(x), built.sources, centre[built.columns], slopes[built.columns], out)

    def add_weighted_rows(self, x: Floats, centre: Floats, values: Floats, total: Floats) -> None:
        """total += values @ (X - centre)"""
        of_stored = np.zeros(x.shape[1])
        tiles.add_weighted_rows(x, self._as_stored(centre), values, of_stored)
        total[self._copied.columns] += of_stored[self._copied.sources]

        built = self._built
        of_built = np.empty(len(built.columns))
        kernels.weighted_sums(self._scratch(x), built.sources, centre[built.columns], values, of_built)
        total[built.columns] += of_built

    def _as_stored(self, by_column: Floats) -> Floats:
        """With zero for a stored column that is not copied."""
        spread = np.zeros(self._stored.width)
        spread[self._copied.sources] = by_column[self._copied.columns]
        return spread

    def _scratch(self, x: Floats) -> Floats:
        scratch = np.empty((self._height + len(self._products), len(x)))
        for expression, features in groupby(self._places, attrgetter("expression")):
            values = evaluate(expression, x, self._stored)
            for feature in features:
                self._builders[feature](values, out=scratch[self._places[feature]])
                if not isinstance(feature, Value):  # a missing cell is in no level, not even the baseline
                    scratch[self._places[feature], np.flatnonzero(np.isnan(values))] = np.nan
        for product, (first, second, *more) in zip(scratch[self._height :], self._products, strict=True):
            np.multiply(scratch[first], scratch[second], out=product)
            for factor in more:
                product *= scratch[factor]
        return scratch

    def _stored_span(self, term: Product, taken: set[int]) -> range | None:
        """Where a term is among the stored columns, if it is."""
        feature, *others = term.features
        if others or not isinstance(feature.expression, str):
            return None
        variable, span = self._stored.located[feature.expression]
        is_stored = isinstance(feature, Value) or (isinstance(feature, Factor) and feature.levels == variable.levels)
        return span if is_stored and span.start not in taken else None

    def _place(self, feature: Feature) -> int:
        """The first of its rows in the scratch matrix."""
        if feature not in self._places:
            self._places[feature] = slice(self._height, self._height + len(column_names(feature)))
            self._height = self._places[feature].stop
        return self._places[feature].start

    def _row_of(self, factors: list[int]) -> int:
        if len(factors) == 1:
            return factors[0]
        self._products.append(factors)
        return self._height + len(self._products) - 1


def evaluate(expression: Expression, x: Floats, stored: Schema) -> Floats:
    """In the rows of a tile. What has no value is NaN or infinite."""
    if isinstance(expression, tuple):
        operation, *operands = expression
        with np.errstate(all="ignore"):
            return OPERATIONS[operation](*(evaluate(operand, x, stored) for operand in operands))
    if not isinstance(expression, str):
        return np.float64(expression)  # type: ignore[return-value]
    term, span = stored.located[expression]
    if term.levels is None:
        return np.ascontiguousarray(x[:, span.start])
    with np.errstate(invalid="ignore"):  # the position of its level, from the 0/1 columns of all but the first
        return x[:, span.start : span.stop] @ np.arange(1.0, len(term.levels))


def level_limits(feature: Factor | Cut) -> tuple[Floats, Floats]:
    """The least and the greatest value that each level takes in."""
    if isinstance(feature, Factor):
        return np.array(feature.values), np.array(feature.values)
    breaks = np.array(feature.breaks)
    lower = np.nextafter(breaks[:-1], np.inf) if feature.right else breaks[:-1].copy()
    upper = breaks[1:].copy() if feature.right else np.nextafter(breaks[1:], -np.inf)
    if feature.include_lowest:
        lower[0] = breaks[0]
        upper[-1] = breaks[-1]
    return lower, upper


def spline_basis(feature: Spline | Bend) -> SplineBasis:
    return (SplineBasis.bends if isinstance(feature, Bend) else SplineBasis.natural)(feature.all_knots)


def _builder(feature: Feature) -> Callable[..., object]:
    """From the values of its expression, to its rows of the scratch matrix."""
    if isinstance(feature, Value):
        return lambda values, out: np.copyto(out, values)
    if isinstance(feature, Factor | Cut):
        lower, upper = level_limits(feature)
        return partial(kernels.mark_intervals, lower=lower, upper=upper)
    return spline_basis(feature).evaluate


def _runs(moves: _Moves) -> tuple[Ints, Ints]:
    """Stretches of columns that stay side by side, as `copy_columns` takes them."""
    is_first = (np.diff(moves.sources, prepend=-2) != 1) | (np.diff(moves.columns, prepend=-2) != 1)
    is_last = np.roll(is_first, -1)
    return np.column_stack([moves.sources[is_first], moves.sources[is_last] + 1]).ravel(), moves.columns[is_first]
