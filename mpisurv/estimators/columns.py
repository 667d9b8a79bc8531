"""A column of the user's, as numbers or as labels, whatever it was stored as."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.errors import InputError
from mpisurv.tables.table import MISSING

FLAGS = ("False", "True")
NOTHINGS = ("NoneType", "NAType", "NaTType")  # by name, since pandas may not be installed


@dataclass(frozen=True)
class Column:
    values: Array  # numbers or, with `labels`, positions among them; NaN where missing
    labels: tuple[str, ...] | None = None
    order: tuple[str, ...] | None = None  # if stored as categories: the order that the user chose, or ()

    @classmethod
    def of(cls, name: str, cells: Any) -> "Column":
        order = None
        if isinstance(cells, nw.Series):
            order = _chosen_order(cells) if cells.dtype in (nw.Categorical, nw.Enum) else None
            if cells.dtype.is_temporal():
                raise _not_a_number(name, "dates or durations")
            plain = cells.dtype.is_numeric() or (cells.dtype == nw.Boolean and not cells.null_count())
            cells = cells.to_numpy() if plain else np.fromiter(cells.to_list(), object, len(cells))
        if cells.ndim > 1 or cells.dtype.kind in "mMcV":
            raise _not_a_number(name, "dates or durations" if cells.dtype.kind in "mM" else "arrays or complex numbers")
        cells = filled(cells)
        if cells.dtype.kind in "fiu":
            return cls(cells)
        return (
            cls(cells.astype(float), FLAGS)
            if cells.dtype == bool
            else replace(_of_objects(name, cells.tolist(), order is not None), order=order)
        )

    @classmethod
    def joined(cls, pieces: Sequence["Column"]) -> "Column":
        order = next((piece.order for piece in pieces if piece.order is not None), None)
        if all(piece.labels is None for piece in pieces):
            return cls(np.concatenate([piece.values for piece in pieces]), order=order)
        return replace(_of_objects("", [text for piece in pieces for text in piece.texts()]), order=order)

    def __getitem__(self, rows: Bools | slice) -> "Column":
        return replace(self, values=self.values[rows])

    @property
    def missing(self) -> Bools:
        return ~np.isfinite(self.values)

    @property
    def is_flags(self) -> bool:
        return bool(self.labels) and set(self.labels or ()) <= set(FLAGS)

    def numbers(self) -> Floats:
        """NaN for a word."""
        if self.labels is None:
            return self.values
        numbers = np.array([*map(as_number, self.labels), np.nan])
        return numbers[np.where(self.missing, -1, self.values).astype(np.int64)]

    def levels(self) -> list[str]:
        """The labels of the cells that are not missing."""
        present = np.unique(self.values[~self.missing])
        return [label(value) if self.labels is None else self.labels[int(value)] for value in present]

    def positions(self, levels: Sequence[str]) -> Ints:
        """Of each cell among `levels`, or -1."""
        known, present = {level: at for at, level in enumerate(levels)}, np.unique(self.values[~self.missing])
        found = np.array([*(known.get(level, -1) for level in self.levels()), -1])
        return found[np.where(self.missing, -1, np.searchsorted(present, self.values))]

    def texts(self) -> Array:
        """Each cell's label, and "" where it is missing."""
        levels = self.levels()
        return np.array([*levels, ""], object)[self.positions(levels)]


def label(cell: Any) -> str:
    """As in a table: trimmed, composed, and with 1.0 the same label as 1."""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", text.strip()))


def as_number(text: str) -> float:
    try:
        return np.nan if "_" in text else float(FLAGS.index(text) if text in FLAGS else text)
    except ValueError:
        return np.nan


def filled(cells: Any) -> Array:
    """A plain array, with a masked cell as a missing one."""
    if not np.ma.is_masked(cells):
        return np.asarray(cells)
    return np.where(cells.mask, np.nan, cells.data if cells.dtype.kind in "fiu" else cells.data.astype(object))


def _of_objects(name: str, objects: list[Any], categories: bool = False) -> Column:
    """Numbers, if they all are. Only `categories` may be of any type, such as the intervals of `pandas.cut`."""
    kinds = {kind for kind in set(map(type, objects)) if kind.__name__ not in NOTHINGS}
    numeric = {kind for kind in kinds if issubclass(kind, Real | Decimal)} - {bool, np.timedelta64}
    others = [kind.__name__ for kind in kinds - numeric if not issubclass(kind, str | bytes | bool | np.bool_)]
    if others and not categories:
        raise _not_a_number(name, f"objects of type {min(others)}")
    if kinds == numeric:
        return Column(np.array([cell if type(cell) in kinds else np.nan for cell in objects], float))
    texts = {cell: label(cell) if type(cell) in kinds else "" for cell in dict.fromkeys(objects)}
    labels = tuple(text for text in dict.fromkeys(texts.values()) if not re.fullmatch(MISSING, text))
    positions = {text: at for at, text in enumerate(labels)}
    codes = {cell: positions.get(text, np.nan) for cell, text in texts.items()}
    return Column(np.fromiter(map(codes.get, objects), float, len(objects)), labels)


def _chosen_order(series: "nw.Series[Any]") -> tuple[str, ...]:
    """pandas sorts the categories that it finds, and Polars lists them as they come. Neither is a choice."""
    if isinstance(series.dtype, nw.Enum):
        return tuple(map(label, series.dtype.categories))
    if not series.implementation.is_pandas_like():
        return ()
    categories = series.to_native().cat.categories
    return () if categories.is_monotonic_increasing else tuple(map(label, categories))


def _not_a_number(name: str, what: str) -> InputError:
    return InputError(f"Column {name!r} holds {what}. Turn it into numbers, such as days, or leave it out.")
