"""A file as column names and rows of text, whatever its format: finding the header, and checking the rows below it."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path

from mpisurv.errors import InputError, counted

HEAD = 50  # the header is among this many lines
WORD = re.compile(r"[^\W\d]")
SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|median|min|max|sd|count):?( ?\(.*\))?", re.IGNORECASE)

Lines = Callable[[], Iterator[list[str]]]
Rows = Iterator[Sequence[str] | None]  # None for an empty row


@dataclass(frozen=True)
class Grid:
    path: Path
    names: list[str]  # "" for a column with no name
    rows: Callable[[list[int]], Rows] | None  # the cells at these positions; None for Parquet, which DuckDB reads
    header_line: int | None = None  # from 1, in a format that has lines
    unnamed: tuple[int, ...] = ()  # the columns, from 1, that have cells but no name
    notes: tuple[str, ...] = ()
    has_locale: bool = False  # whether 1.234 might be a thousand and more


def likeness_to_header(cells: list[str], expected: Collection[str]) -> tuple[int, int]:
    """How many of the expected names a line holds, and how many cells that are no number."""
    words = {cell.strip().casefold() for cell in cells if WORD.search(cell)}
    return len(words & {name.casefold() for name in expected}), len(words)


def below_header(path: Path, lines: Lines, expected: Collection[str]) -> Grid:
    """The grid of a text file or a sheet. Its header is the first full line with the most expected names."""
    head = list(islice(lines(), HEAD))
    likeness = [likeness_to_header(cells, expected) for cells in head]
    if not any(words for _, words in likeness):
        raise InputError(f"{path} has no column names in its first lines.")
    most_names, most_words = max(likeness)
    at = next(at for at, (found, words) in enumerate(likeness) if found == most_names and 2 * words > most_words)
    names, below = head[at], [cells for cells in head[at + 1 :] if not _blank(cells)]
    named = max(position for position, name in enumerate(names, 1) if name.strip())
    unnamed = [j + 1 for j, name in enumerate(names) if _blank([name]) and not all(_blank(r[j : j + 1]) for r in below)]
    width = max([named, *unnamed])  # a cell past this has spilled over from one that holds the separator
    # A trailing separator may be on the header alone, or on the rows alone.
    widths = {len(names), named, *(len(cells) for cells in below[:1] if len(cells) > named)}

    def rows(positions: list[int]) -> Rows:
        pick = itemgetter(*positions) if len(positions) > 1 else lambda cells: [cells[at] for at in positions]
        last: list[str] = []
        last_line, blanks = at + 1, 0
        for line, cells in enumerate(islice(lines(), at + 1, None), at + 2):
            if blanks or len(cells) != width or not cells[0].strip():  # most rows are spared all this
                if len(cells) < 2 and _blank(cells):
                    blanks += 1  # counted once a row follows them: blank lines at the end are no rows
                    continue
                yield from [None] * (blanks + _blank(cells))
                blanks = 0
                if _blank(cells):
                    continue
                if len(cells) != width and (len(cells) not in widths or not _blank(cells[width:])):
                    raise _ragged(path, line, cells, named)
            last, last_line = cells, line
            yield pick(cells)
        _refuse_summary(path, lines, last, last_line)

    notes = [f"The column names of {path.name} are on line {at + 1}; what is above them is not read."] if at else []
    return Grid(path, names, rows, at + 1, tuple(unnamed), tuple(notes))


def _blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _ragged(path: Path, line: int, cells: list[str], named: int) -> InputError:
    remedy = (
        "Name every column (from R, write with row.names = FALSE), and put quotes around a cell with the separator."
        if len(cells) > named
        else "Complete the row or, if it is a note, remove it."
    )
    return InputError(
        f"Line {line} of {path}, which starts {cells[0][:40]!r}, has {counted(len(cells), 'cell')}, "
        f"but the header has {named:,}. {remedy}"
    )


def _refuse_summary(path: Path, lines: Lines, last: list[str], line: int) -> None:
    """A last row of totals would pass for a subject with a very long follow-up."""
    at = next((at for at, cell in enumerate(last) if WORD.search(cell)), None)  # its first word
    if at is None or not SUMMARY.fullmatch(last[at].strip()):
        return
    if not any(cells[at : at + 1] == [last[at]] for cells in islice(lines(), line - 1)):  # else it is a level
        raise InputError(
            f"Line {line} of {path}, the last, is marked {last[at].strip()!r} like a row of totals. "
            "Remove it or, if it is a subject, move it up."
        )
