"""A design's columns, built a tile at a time from the stored ones. The whole matrix is never made."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.expressions import evaluate, level_codes
from mpisurv.data.rows import Rows, tile_rows
from mpisurv.design.features import Bend, Cut, Factor, Feature, Spline, Value, column_names
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Design
from mpisurv.kernels.expansion import copy_columns, copy_rows_to_columns
from mpisurv.numerics.splines import SplineBasis


class Expansion:
    """Columns that are stored as they are wanted are copied. The rest are built as the rows of a scratch matrix:
    first each feature's, and then the products of those."""

    def __init__(self, design: Design) -> None:
        self._stored = Schema(design.variables)
        self._places: dict[Feature, slice] = {}
        self._products: list[list[int]] = []
        self._height = 0
        copied, built = {}, {}
        column = 0
        for term in design.terms:
            span = self._stored_span(term.features)
            for at, choice in enumerate(term.choices):
                if span is not None:
                    copied[column] = span[at]
                else:
                    built[column] = [self._place(each) + own for each, own in zip(term.features, choice, strict=True)]
                column += 1
        self.width = column
        rows = {column: self._row_of(factors) for column, factors in built.items()}
        self._copied = _sources_and_targets(copied)
        self._built = _sources_and_targets(rows)
        self._bases = {each: spline_basis(each) for each in self._places if isinstance(each, Spline | Bend)}
        self.tile_rows = tile_rows(4 * (self._height + self.width))

    def apply(self, x: Floats) -> Floats:
        """(rows, stored columns) to (rows, width)."""
        scratch = np.empty((self._height + len(self._products), len(x)))
        for feature, place in self._places.items():
            self._build(feature, x, scratch[place])
        for product, (first, second, *more) in zip(scratch[self._height :], self._products, strict=True):
            np.multiply(scratch[first], scratch[second], out=product)
            for factor in more:
                product *= scratch[factor]
        expanded = np.empty((len(x), self.width))
        copy_columns(x, *self._copied, expanded)
        copy_rows_to_columns(scratch, *self._built, expanded)
        return expanded

    def _build(self, feature: Feature, x: Floats, out: Floats) -> None:
        values = evaluate(feature.expression, x, self._stored)
        if isinstance(feature, Value):
            out[0] = values
        elif isinstance(feature, Factor):
            np.equal(values, np.array(feature.values)[:, None], out=out)
        elif isinstance(feature, Cut):
            np.equal(level_codes(feature, values), np.arange(feature.count)[:, None], out=out)
        else:
            self._bases[feature].evaluate(values, out)

    def _stored_span(self, features: tuple[Feature, ...]) -> range | None:
        """Where a term is among the stored columns, if it is."""
        feature, *others = features
        if others or not isinstance(feature.expression, str):
            return None
        term, span = self._stored.located[feature.expression]
        is_stored = isinstance(feature, Value) or (isinstance(feature, Factor) and feature.levels == term.levels)
        return span if is_stored else None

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


@dataclass(frozen=True)
class ExpandedRows:
    source: Rows
    expansion: Expansion
    is_float32 = False

    def __len__(self) -> int:
        return len(self.source)

    def tiles(self) -> Iterator[Floats]:
        step = self.expansion.tile_rows
        for tile in self.source.tiles():
            for start in range(0, len(tile), step):
                yield self.expansion.apply(tile[start : start + step])

    def images(self) -> Iterator[Floats]:
        return self.source.images()

    def numbers(self) -> Ints:
        return self.source.numbers()

    def ids(self) -> Array | None:
        return self.source.ids()


def expanded(blocks: Blocks, design: Design) -> Blocks:
    """The same rows, in the design's terms. They must have passed `require_defined`."""
    schema = blocks.schema.designed(design)
    if schema.columns == blocks.schema.columns:
        return replace(blocks, schema=schema)
    expansion = Expansion(design)
    parts = [replace(part, rows=ExpandedRows(part.rows, expansion)) for part in blocks.parts]
    return replace(blocks, schema=schema, parts=parts)


def _sources_and_targets(source_of: dict[int, int]) -> tuple[Ints, Ints]:
    return np.array([*source_of.values()], np.int64), np.array([*source_of], np.int64)


def spline_basis(feature: Spline | Bend) -> SplineBasis:
    return (SplineBasis.bends if isinstance(feature, Bend) else SplineBasis.natural)(feature.all_knots)
