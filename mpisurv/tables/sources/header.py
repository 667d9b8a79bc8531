"""The header of a text file or a sheet, and what it asks of the lines below it."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from mpisurv.design.levels import MISSING
from mpisurv.design.names import TRANSPOSE
from mpisurv.errors import InputError, counted
from mpisurv.tables import numbers
from mpisurv.tables.sources.batch import Batch, Sighting
from mpisurv.tables.spelling import NO_ANSWER

HEAD_LINES = 50  # the header is among this many
WORD = re.compile(r"[^\W\d]")
SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|median|min|max|sd|count):?( ?\(.*\))?", re.IGNORECASE)

Line = Sequence[Any]  # of cells: text or, from a sheet, any values
RowNames = Callable[[list[str], list[str]], bool]  # whether, under this header, these first cells are row names


class Likeness(NamedTuple):
    """Of a line to a header."""

    names: int  # how many of the expected ones it holds
    words: int  # how many different cells that are no number


@dataclass(frozen=True)
class TableHeader:
    names: list[str]
    lines: int  # before the first row
    widths: tuple[int, ...]  # that a row may have, the usual one first: there may be separators at its end
    notes: tuple[str, ...]

    @classmethod
    def find(
        cls, path: Path, head: Sequence[Line], expected: Collection[str], has_row_names: RowNames | None = None
    ) -> Self:
        at = _header_line(path, head, expected)
        names = [str(cell).strip() for cell in head[at]]
        below = [line for line in head[at + 1 :] if not is_blank(line)]
        notes = []
        if at:
            notes.append(f"The column names of {path.name} are on line {at + 1}; what is above them is not read.")
        if has_row_names and _have_one_more(below, names) and has_row_names(names, [row[0] for row in below]):
            names.insert(0, "")
            notes.append(f"The rows of {path.name} have one more cell than its header, so each starts with its name.")
        if described := _description_lines(head[at + 1 :]):
            lines = f"Lines {at + 2} to {at + 1 + described}" if described > 1 else f"Line {at + 2}"
            notes.append(f"{lines} of {path.name} can only describe the columns, and so no row is read there.")
        # Past the last column that has a name or a cell, any cell has spilled over from one that holds the separator.
        in_use = [j for j, name in enumerate(names) if name or not all(is_blank(row[j : j + 1]) for row in below)]
        width = in_use[-1] + 1
        widths = [len(names), width]
        if below and len(below[0]) >= width:
            widths.insert(0, len(below[0]))
        return cls(names[:width], at + 1 + described, tuple(widths), tuple(notes))

    def batch(self, lines: Sequence[Line], positions: Iterable[int], column: Callable[[list[Any]], Any]) -> Batch:
        """Row by row, in Python. `column` stores a list of cells."""
        width = len(self.names)
        blank = np.array([is_blank(line) for line in lines], bool)
        ragged = ~blank & np.array([len(line) not in self.widths or not is_blank(line[width:]) for line in lines], bool)
        rows = [[""] * width if unread else line for line, unread in zip(lines, blank | ragged, strict=True)]
        flaws = {}
        if ragged.any():
            first = int(np.argmax(ragged))
            flaws["ragged"] = Sighting(int(ragged.sum()), first, self._about_ragged(lines[first]))
        cells = {at: column([row[at] for row in rows]) for at in positions}
        return Batch(len(lines), cells, empty=blank | ragged, flaws=flaws)

    def _about_ragged(self, line: Line) -> str:
        remedy = "Complete the row or, if it is a note, remove it."
        if len(line) > len(self.names):
            remedy = "Name every column (from R, write with row.names = FALSE), and quote a cell with the separator."
        cells = counted(len(line), "cell")
        return f", which starts {str(line[0])[:40]!r}, has {cells}, but the header has {len(self.names):,}. {remedy}"


def likeness_to_header(line: Line, expected: Collection[str]) -> Likeness:
    """The `expected` names are casefolded."""
    words = {cell.strip().casefold() for cell in line if isinstance(cell, str) and WORD.search(cell)}
    return Likeness(len(words.intersection(expected)), len(words))


def _header_line(path: Path, head: Sequence[Line], expected: Collection[str]) -> int:
    """Of the lines with the most `expected` names, the first that is full: a title may hold one of them too."""
    likenesses = [likeness_to_header(line, expected) for line in head]
    best = max(likenesses, default=Likeness(0, 0))
    if not best.words:
        raise InputError(f"{path} has no column names in its first lines.")
    at = next(at for at, each in enumerate(likenesses) if each.names == best.names and 2 * each.words > best.words)
    first_column = [line[0] for line in head if len(line) > 1]
    if best.names == 1 and likeness_to_header(first_column, expected).names > 1:
        name = str(head[at][0]).strip()
        raise InputError(f"In {path}, names such as {name!r} run down the first column. {TRANSPOSE}")
    return at


def summary_label(last: Line, is_level: Callable[[int, str], bool]) -> str | None:
    """The first word of a last row, if it is such as Total."""
    at = next((at for at, cell in enumerate(last) if isinstance(cell, str) and WORD.search(cell)), None)
    if at is None or not SUMMARY.fullmatch(last[at].strip()) or is_level(at, last[at]):
        return None
    return last[at].strip()


def recurs(lines: Callable[[], Iterable[Line]], at: int, word: str) -> bool:
    """Whether a column has this word in more than one row, as a level would be."""
    return len(list(islice((line for line in lines() if word in line[at : at + 1]), 2))) > 1


def is_blank(line: Line) -> bool:
    return not any(str(cell).strip() for cell in line)


def _have_one_more(rows: Sequence[Line], names: Line) -> bool:
    """As from R's write.table: each row has one cell more than the header, and its first is its own."""
    firsts = {row[0] for row in rows if len(row) == len(names) + 1}
    return len(firsts) == len(rows) > 1 and not all(is_blank(row[-1:]) for row in rows)


def _description_lines(lines: Sequence[Line]) -> int:
    """How many lines open with no number, words in two or more columns of numbers, and no cell of the rows below."""
    opening = list(takewhile(lambda line: not is_blank(line) and not any(map(_is_number, line)), lines))
    rows = [line for line in lines[len(opening) :] if opening and len(line) == len(opening[0])]
    columns = [{cell for cell in column if not _is_missing(cell)} for column in zip(*rows, strict=True)]

    def describes(line: Line) -> bool:
        pairs = [(cell, column) for cell, column in zip(line, columns, strict=False) if column]
        over_numbers = [cell for cell, column in pairs if all(map(_is_number, column))]
        words = [cell for cell in over_numbers if not _is_missing(cell)]
        is_a_subjects = any(cell in column for cell, column in pairs) or any(map(NO_ANSWER.match, map(str, words)))
        return len(words) > 1 and not is_a_subjects

    return len(list(takewhile(describes, opening)))


def _is_missing(cell: Any) -> bool:
    return bool(re.fullmatch(MISSING, str(cell).strip()))


def _is_number(cell: Any) -> bool:
    return bool(numbers.interpretations(str(cell).strip()))
