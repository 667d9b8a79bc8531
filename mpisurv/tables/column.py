"""A batch of one column, as numbers or as codes with labels, whatever it was stored as."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from enum import IntEnum, auto
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.design.levels import as_label
from mpisurv.errors import InputError

NOTHINGS = ("NoneType", "NAType", "NaTType")  # by name, since pandas may not be installed
BREAKS = str.maketrans("\n\x1f", "  ", "\r\0")
JOINER = "\x1f"  # which no label holds
MIDNIGHT = re.compile(r" 00:00:00(\.0+)?$|(?<=:\d\d)\.0+\b")  # or a whole second's zeros
NUMPY_TYPES = {pa.from_numpy_dtype(code).id: np.dtype(code) for code in "bhiqBHIQefd"}  # by Arrow's id
DAY = np.timedelta64(1, "D")


class Kind(IntEnum):
    TEXT = auto()  # not yet read: `Spelling` turns it into one of the others
    MISSING = auto()
    NUMBER = auto()
    NAMED = auto()  # a word that also has a number: TRUE, or the labelled end of a scale
    WORD = auto()
    ERROR = auto()  # a spreadsheet's, such as #DIV/0!
    DOUBT = auto()  # 1,234 or 01/02/2024, where nothing settles it
    OTHER_ORDER = auto()  # a date with the month first, among dates with the day first


class Cell(NamedTuple):
    """One of a column's distinct values."""

    text: str  # as written, but trimmed
    kind: Kind = Kind.TEXT
    label: str = ""
    number: float = math.nan

    @classmethod
    def of(cls, value: Any) -> "Cell":
        """A stored number is one already, and is never respelled."""
        if isinstance(value, Cell):
            return value
        if type(value) is str and value.isascii() and value.isprintable():  # as nearly all are
            return cls(value.strip())
        if _is_number(type(value)) and math.isfinite(value):
            return cls(str(value), Kind.NUMBER, as_label(str(value)), float(str(value)))
        if _is_number(type(value)) or type(value).__name__ in NOTHINGS:
            return cls("", Kind.MISSING)
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        text = MIDNIGHT.sub("", text) if isinstance(value, date) else text
        return cls(unicodedata.normalize("NFC", text.translate(BREAKS).strip()))


@dataclass(frozen=True)
class Column:
    values: Array  # numbers, of which those that are not finite are missing; or positions among the `cells`
    cells: Sequence[Cell] | None = None
    order: tuple[str, ...] = ()  # of the levels, if their maker chose one
    is_category: bool = False  # whether it was stored as one
    is_duration: bool = False  # and so in days
    is_complete: bool = False  # whether it is known to lack no number

    @classmethod
    def of(cls, name: str, stored: Any) -> "Column":
        """From an array of Arrow or NumPy, or a list."""
        if isinstance(stored, Column):
            return stored
        if isinstance(stored, pa.Array):
            return _of_arrow(name, stored)
        if isinstance(stored, list):
            return _of_objects(name, stored)
        if stored.ndim > 1 or stored.dtype.kind in "cV":
            raise _unreadable(name, "arrays or complex numbers")
        return cls(stored) if stored.dtype.kind in "fiu" else _of_other_array(name, stored)

    @classmethod
    def coded(cls, codes: Array, values: Iterable[Any], order: Iterable[Any] | None = None) -> "Column":
        """The code after the last value is missing. With an `order`, even an empty one, it is a category."""
        cells = [*map(Cell.of, values), Cell.of(None)]
        chosen = () if order is None else order
        return cls(codes, cells, tuple(as_label(Cell.of(each).text) for each in chosen), order is not None)

    @classmethod
    def joined(cls, columns: Sequence["Column"]) -> "Column":
        """End to end, in memory of its own."""
        like = next((column for column in columns if column.order), columns[0])
        if all(column.cells is None for column in columns):
            return replace(like, values=np.concatenate([column.values for column in columns]), is_complete=False)
        whole = _of_objects("", [cell for column in columns for cell in column.labelled().each_cell()])
        return replace(like, values=whole.values, cells=whole.cells, is_complete=False)

    @classmethod
    def crossed(cls, columns: Sequence["Column"]) -> "Column":
        """Each row's labels in all these columns, between JOINERs."""
        codes = np.zeros(len(columns[0].values), np.int64)
        for column in columns:
            size = len(column.cells or ())
            _, first, codes = np.unique(codes * size + column.values, return_index=True, return_inverse=True)
        rows = zip(*(column[first].each_cell() for column in columns), strict=True)
        return cls(codes, [Cell("", Kind.WORD, JOINER.join(cell.label for cell in row)) for row in rows])

    def __getitem__(self, rows: Bools | Ints | slice) -> "Column":
        return Column(self.values[rows], self.cells, self.order, self.is_category, self.is_duration, self.is_complete)

    def labelled(self) -> "Column":
        """With each distinct number as a cell."""
        if self.cells is not None:
            return self
        distinct, codes = np.unique(self.values, return_inverse=True)
        return replace(self, values=codes, cells=[Cell.of(value) for value in distinct])

    def each_cell(self) -> list[Cell]:
        cells = self.cells or ()
        return [cells[code] for code in self.values.tolist()]

    @cached_property
    def kinds(self) -> set[Kind]:
        """Those that its cells may have."""
        return {Kind.NUMBER} if self.cells is None else {cell.kind for cell in self.cells}

    def holds(self, *kinds: Kind) -> Bools:
        """Which rows have a cell of these kinds."""
        if self.cells is not None:
            return np.array([cell.kind in kinds for cell in self.cells], bool).take(self.values)
        finite = np.ones(len(self.values), bool) if self.is_complete else np.isfinite(self.values)
        return np.where(finite, Kind.NUMBER in kinds, Kind.MISSING in kinds)

    def has_number(self, rows: Bools) -> bool:
        if self.cells is None and len(rows) and rows[0] and math.isfinite(self.values[0]):
            return True
        return Kind.NUMBER in self.kinds and bool(self.holds(Kind.NUMBER)[rows].any())

    def missing(self) -> Bools | None:
        """None if no cell is, which spares most columns any more work."""
        if self.cells is None and (self.is_complete or np.isfinite(self.values).all()):
            return None
        missing = self.holds(Kind.MISSING)
        return missing if missing.any() else None

    def numbers(self) -> Floats:
        """NaN for a word."""
        return self.values if self.cells is None else np.array([cell.number for cell in self.cells])[self.values]

    def codes(self, code_of: Mapping[str, int], otherwise: int = 0) -> Ints:
        column = self.labelled()
        of_cells = np.array([code_of.get(cell.label, otherwise) for cell in column.cells or ()], np.int64)
        return of_cells.take(column.values)

    def counts(self, *kinds: Kind) -> Counter[str]:
        """The rows with each label of these kinds."""
        cells = self.cells or ()
        counts = Counter[str]()
        rows = np.bincount(self.values, minlength=len(cells)) if cells else np.empty(0)
        for at in np.flatnonzero(rows).tolist():
            if cells[at].kind in kinds:
                counts[cells[at].label] += int(rows[at])
        return counts

    def text(self, row: int) -> str:
        [cell] = self[row : row + 1].labelled().each_cell()
        return cell.label if self.cells is None else cell.text


def from_arrow(numbers: pa.Array, missing: float = math.nan) -> Array:
    """With no copy, unless there are nulls. Arrow's own way imports pandas, which takes longer than most reads."""
    dtype = NUMPY_TYPES[numbers.type.id]
    known, data = numbers.buffers()
    rows = slice(numbers.offset, numbers.offset + len(numbers))
    values = np.frombuffer(data or b"", dtype, rows.stop)[rows]
    if not numbers.null_count:
        return values
    return np.where(np.unpackbits(np.frombuffer(known, np.uint8), bitorder="little")[rows], values, missing)


def _of_arrow(name: str, stored: pa.Array) -> Column:
    kind = stored.type
    if kind.id in NUMPY_TYPES:
        return Column(from_arrow(stored))
    if pa.types.is_dictionary(kind):
        values = stored.dictionary.to_pylist()
        is_chosen = kind.ordered or values != sorted(filter(None, values))  # pandas sorts those that it finds
        return Column.coded(from_arrow(stored.indices.cast("int32"), len(values)), values, values if is_chosen else ())
    if pa.types.is_decimal(kind):
        return Column(from_arrow(stored.cast("string").cast("float64")))  # a direct cast may miss by one bit
    if pa.types.is_duration(kind):
        return Column(from_arrow(stored.cast("int64")) / (DAY / np.timedelta64(1, kind.unit)), is_duration=True)
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or pa.types.is_null(kind):
        return _of_objects(name, stored.to_pylist())
    encoded = stored.dictionary_encode()
    if pa.types.is_timestamp(kind):  # as a CSV file has them
        values = [MIDNIGHT.sub("", text) for text in encoded.dictionary.cast("string").to_pylist()]
    else:
        values = encoded.dictionary.to_pylist()
    return Column.coded(from_arrow(encoded.indices, len(values)), values)


def _of_other_array(name: str, stored: Array) -> Column:
    if stored.dtype == bool:
        return Column.coded(stored.view(np.int8), [False, True])
    if stored.dtype.kind == "m":
        return Column(stored / DAY, is_duration=True)
    return _of_objects(name, (stored.astype("M8[us]") if stored.dtype.kind == "M" else stored).tolist())


def _of_objects(name: str, objects: list[Any]) -> Column:
    kinds = {kind for kind in set(map(type, objects)) if kind.__name__ not in NOTHINGS}
    if all(map(_is_number, kinds)):
        precision = np.float32 if kinds == {np.float32} else np.float64
        return Column(np.array([each if type(each) in kinds else math.nan for each in objects], precision))
    if all(issubclass(kind, timedelta) for kind in kinds):
        days = [each / timedelta(1) if type(each) in kinds else math.nan for each in objects]
        return Column(np.array(days), is_duration=True)
    for kind in kinds:
        if not _is_number(kind) and not issubclass(kind, str | bytes | bool | np.bool_ | date | Cell):
            raise _unreadable(name, f"objects of type {kind.__name__}")
    codes = {each: code for code, each in enumerate(dict.fromkeys(objects))}
    return Column.coded(np.fromiter(map(codes.get, objects), np.int32, len(objects)), codes)


def _is_number(kind: type) -> bool:
    return kind not in (str, bool, np.timedelta64) and issubclass(kind, Real | Decimal)


def _unreadable(name: str, what: str) -> InputError:
    return InputError(f"Column {name!r} holds {what}. Turn it into numbers or labels, or leave it out.")
