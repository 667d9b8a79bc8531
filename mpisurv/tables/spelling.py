"""What a cell of text says. That can depend on the rest of its table, as 1,234 and 01/02/2024 do.

So a table is read under a `Spelling`, which starts from its first rows. Reading gathers `Clues`, and in the rare case
that they change the spelling, the table is read again.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpisurv.arrays import Array, Ints
from mpisurv.data.labels import NO_LABEL, has_code, label_codes, padded, words_in
from mpisurv.design.levels import MISSING, MISSING_WORDS, TRUTH, as_label, folded, meaning
from mpisurv.design.names import list_items
from mpisurv.design.options import TableOptions
from mpisurv.tables import dates, numbers
from mpisurv.tables.column import Cell, Column, Kind, from_arrow

NOT_FINITE = re.compile(r"[-+]?(inf|infinity|nan)", re.IGNORECASE)  # missing among numbers, but a word among words
NO_ANSWER = re.compile(r"\b(unk|don.t know|miss|refus|declin|no answer|not |n/?[ad]\b|dk\b)", re.IGNORECASE)
SPREADSHEET_ERROR = re.compile(r"#[^ ]+[!?]")
REMEMBERED_CELLS = 200_000

ReadAs = Literal["quantity", "label", "date"]
# What a cell can show of its table:
#   ("mark", m)                  m is the decimal mark, as in 3,5
#   ("grouped", m)               the same, and the other mark groups thousands, as in 1.234,5
#   ("dmy" or "mdy", column)     the order of its dates, as in 31/01/2024
#   ("words", column)            it has a word
#   ("words matter", column)     whether it has one changes how its other cells are read
#   ("whole", text)              this label holds a comma, and is named in --missing-value
#   ("cased", column)            its labels are codes, in which letter case matters
Clue = tuple[str, Any]
Clues = Counter[Clue]


@dataclass(frozen=True)
class Spelling:
    options: TableOptions
    levels: frozenset[str] = frozenset()  # a model's, which are never missing
    mark: str | None = None  # the decimal mark
    grouped: bool = False  # whether the other mark is known to group thousands
    orders: Mapping[str, str] = field(default_factory=dict)  # of day and month, by column
    worded: frozenset[str] = frozenset()  # the columns with words, of those where that matters
    whole: frozenset[str] = frozenset()  # the texts of --missing-value that are labels, commas and all
    cased: frozenset[str] = frozenset()  # the columns of codes in which letter case matters

    @classmethod
    def given(cls, options: TableOptions, levels: Collection[str]) -> Self:
        return cls(options, frozenset(levels), numbers.MARKS.get(options.decimal or ""), bool(options.decimal))

    def refined(self, clues: Clues) -> Self:
        """What is settled stays so: a cell against it is refused."""
        mark = self.mark or _vote({mark: clues["mark", mark] for mark in numbers.OTHER})
        dated = {name for clue, name in clues if clue in dates.ORDERS}
        orders = {name: _vote({order: clues[order, name] for order in dates.ORDERS}) or "" for name in dated}
        worded = {name for clue, name in clues if clue == "words matter" and clues["words", name]}
        return replace(
            self,
            mark=mark,
            grouped=self.grouped or clues["grouped", mark] > 0,
            orders=orders | dict(self.orders),
            worded=self.worded | worded,
            whole=self.whole | {text for clue, text in clues if clue == "whole"},
            cased=self.cased | {name for clue, name in clues if clue == "cased"},
        )

    @cached_property
    def missing_values(self) -> tuple[str, ...]:
        return tuple(list_items(self.options.missing_value, self.whole))

    def column(self, name: str, stored: Any, reading: ReadAs, clues: Clues, has_locale: bool) -> Column:
        """The column with every cell read. Python looks only at the distinct cells of a batch that fails a cast."""
        quick = self._cast(stored, reading)
        column = Column.of(name, stored) if quick is None else Column(quick)
        if reading == "label" or column.is_category or (reading == "date" and quick is None):
            column = column.labelled()
        if column.cells is None:
            return self._without_missing_numbers(column) if self.missing_values else column
        known = self._known.setdefault((name, reading, has_locale), {})
        if len(known) > REMEMBERED_CELLS // len(self._known):
            known.clear()
        for cell in column.cells:
            if cell not in known:
                known[cell] = self._cell(name, cell, reading, clues, has_locale)
        cells = [known[cell] for cell in column.cells]
        column = replace(column, cells=cells)
        clues["words", name] += not column.kinds.isdisjoint((Kind.WORD, Kind.ERROR))
        return column

    def codes(self, name: str, stored: Any) -> Ints:
        """Of a column that may have millions of labels, as `data/labels.py` has them."""
        cased = name in self.cased
        codes = _label_codes(name, stored, cased)
        if self.missing_values:
            in_any_case = _label_codes(name, stored, False) if cased else codes
            codes[np.isin(in_any_case, label_codes(name, np.array(self.missing_values)))] = NO_LABEL
        return codes

    def words(self, name: str, stored: Any, clues: Clues) -> Array:
        """The distinct ones of such a column."""
        stored = _unwrapped(stored)
        if not (isinstance(stored, pa.Array) and is_text(stored)):
            stored = np.array([cell.text for cell in Column.of(name, stored).cells or ()], str)
        words = words_in(name, stored)
        if name not in self.cased and has_code(words):
            clues["cased", name] = 1
        return words

    def _cast(self, stored: Any, reading: ReadAs) -> Array | None:
        if not isinstance(stored, pa.Array):
            return None
        if reading == "date" and not self.missing_values and (is_text(stored) or pa.types.is_temporal(stored.type)):
            return dates.cast_dates(stored)
        if reading == "quantity" and is_text(stored):
            return numbers.cast_numbers(stored, self.mark, self._missing_pattern)
        return None

    @cached_property
    def _known(self) -> dict[tuple[str, ReadAs, bool], dict[Cell, Cell]]:
        """Labels and dates come again in every batch."""
        return {}

    @cached_property
    def _missing_pattern(self) -> str:
        return "|".join([MISSING, *(re.sub(r"([!-/:-@[-`{-~])", r"\\\1", text) for text in self.missing_values)])

    @cached_property
    def _missing_meanings(self) -> set[str | float]:
        return set(map(meaning, self.missing_values))

    def _without_missing_numbers(self, column: Column) -> Column:
        codes = [code for code in self._missing_meanings if isinstance(code, float)]
        missing = np.isin(column.values, np.array(codes, np.result_type(column.values, 1.0)))  # as float32 holds them
        return replace(column, values=np.where(missing, np.nan, column.values), is_complete=False)

    def _cell(self, name: str, cell: Cell, reading: ReadAs, clues: Clues, has_locale: bool) -> Cell:
        """The cell as it is read. What it shows is added to the `clues`."""
        clue: Clue | None = None
        if reading == "date" and cell.kind != Kind.MISSING:
            cell, order = _date(cell.text, self.options.date_order or self.orders.get(name))
            clue = (order, name) if order else None
        elif cell.kind == Kind.TEXT:
            cell, marks = _number_or_word(cell.text, self.mark, self.grouped, has_locale)
            clues.update(marks if reading == "quantity" else ())  # labels have no say in the decimal mark
        if cell.kind == Kind.MISSING and NOT_FINITE.fullmatch(cell.text) and cell.text not in MISSING_WORDS:
            clue = ("words matter", name)
            cell = cell._replace(kind=Kind.WORD if name in self.worded else cell.kind)
        if cell.kind == Kind.MISSING and cell.label in self.levels:
            cell = cell._replace(kind=Kind.WORD)
        if self.missing_values:
            if "," in cell.text and any(folded(cell.text) in folded(text) for text in self.options.missing_value):
                clues["whole", cell.text] = 1
            if {meaning(cell.label), cell.number} & self._missing_meanings:
                cell = Cell(cell.text, Kind.MISSING)
        if clue:
            clues[clue] += 1
        return cell


def identifiers(name: str, stored: Any) -> Array:
    """As UTF-8, and empty where missing. There may be one for each row, so Arrow does the work."""
    if isinstance(stored, np.ndarray) and stored.dtype.kind in "iu":
        return stored.astype("S")
    stored = _unwrapped(stored)
    if not (isinstance(stored, pa.Array) and (is_text(stored) or pa.types.is_integer(stored.type))):
        stored = pa.array([cell.text for cell in Column.of(name, stored).labelled().each_cell()], pa.string())
    text = pc.utf8_trim_whitespace(stored.cast(pa.string()))
    odd = rf"^(?:(-?\d+)\.0|{MISSING})$"
    if pc.any(pc.match_substring_regex(text, odd)).as_py():  # which is far quicker than replacing
        text = pc.replace_substring_regex(text, odd, r"\1")
    return padded(name, text)


def _label_codes(name: str, stored: Any, cased: bool) -> Ints:
    stored = _unwrapped(stored)
    if isinstance(stored, pa.Array) and is_text(stored):
        return label_codes(name, stored, cased)
    if isinstance(stored, pa.Array) and pa.types.is_integer(stored.type):  # as floats, long ones would be rounded
        return label_codes(name, from_arrow(stored.cast("int64", safe=False), NO_LABEL))
    column = Column.of(name, stored)
    if column.cells is None:
        return label_codes(name, column.values)
    return label_codes(name, np.array([cell.text for cell in column.cells], str), cased)[column.values]


def _unwrapped(stored: Any) -> Any:
    """Text as Arrow holds it plainly, from a dictionary or from Python's objects. Anything else is left as it is."""
    if isinstance(stored, pa.DictionaryArray):
        return stored.dictionary_decode()
    if isinstance(stored, pa.Array) and pa.types.is_string_view(stored.type):
        return stored.cast(pa.large_string())
    if isinstance(stored, list) or (isinstance(stored, np.ndarray) and stored.dtype.kind in "OU" and stored.ndim == 1):
        with suppress(pa.ArrowException, UnicodeError):
            text = pa.array(stored, pa.large_string(), from_pandas=True)
            return text if isinstance(text, pa.Array) else stored
    return stored


def is_text(stored: pa.Array) -> bool:
    return pa.types.is_string(stored.type) or pa.types.is_large_string(stored.type)


def _number_or_word(text: str, mark: str | None, grouped: bool, has_locale: bool) -> tuple[Cell, tuple[Clue, ...]]:
    """Also what it shows of the table's marks."""
    if re.fullmatch(MISSING, text) or NOT_FINITE.fullmatch(text):
        return Cell(text, Kind.MISSING, text), ()
    if text.casefold() in TRUTH:
        return Cell(text, Kind.NAMED, text, TRUTH[text.casefold()]), ()
    by_mark = numbers.interpretations(text)
    if not by_mark:
        return Cell(text, Kind.ERROR if SPREADSHEET_ERROR.fullmatch(text) else Kind.WORD, text), ()

    clues = _mark_clues(text, by_mark, has_locale)
    is_ambiguous = len(set(by_mark.values())) > 1
    is_settled = mark and (grouped or mark in text)  # the other mark is not taken for thousands without proof
    if is_ambiguous and not is_settled:
        return Cell(text, Kind.DOUBT, text), clues
    plain = by_mark.get(mark) if mark else next(iter(by_mark.values()))
    if plain is None:  # a number only under the other mark
        return Cell(text, Kind.WORD, text), clues
    number = float(plain)
    return Cell(text, Kind.NUMBER if math.isfinite(number) else Kind.MISSING, as_label(plain), number), clues


def _mark_clues(text: str, by_mark: Mapping[str, str], has_locale: bool) -> tuple[Clue, ...]:
    """From a cell's `interpretations`. 12 shows nothing, 3,5 shows a decimal comma, and 1,234 could be either.

    So could 1.234. But where there is no locale, as between commas, it shows a decimal point.
    """
    if len(by_mark) == 1:
        [mark] = by_mark
        return (("mark", mark), ("grouped", mark)) if numbers.OTHER[mark] in text else (("mark", mark),)
    return (("mark", "."),) if "." in text and not has_locale else ()


def _date(text: str, order: str | None) -> tuple[Cell, str | None]:
    """Its number is in seconds, and its label in ISO form. Also the order that it shows, as 31/01/2024 does."""
    found = dates.interpretations(text)
    shown = next(iter(found)) if len(found) == 1 else None
    if not found:
        return Cell(text, Kind.MISSING if re.fullmatch(MISSING, text) else Kind.WORD, text), None
    if not order and len(set(found.values())) > 1:
        return Cell(text, Kind.DOUBT, text), None
    if (moment := found.get(order or shown or "dmy")) is None:
        return Cell(text, Kind.OTHER_ORDER, text), shown
    return Cell(text, Kind.NUMBER, str(moment).removesuffix(" 00:00:00"), dates.seconds(moment)), shown


def _vote(counts: Mapping[str, int]) -> str | None:
    """The one with the most clues, if any has one."""
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None
