"""Delimited text. Arrow splits it into cells; Python looks at lines to find the header, and where Arrow cannot."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from mpisurv.arrays import Bools
from mpisurv.design.levels import MISSING_WORDS
from mpisurv.design.names import IDENTIFIER
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.tables import numbers
from mpisurv.tables.column import from_arrow
from mpisurv.tables.sources.batch import Batch, Sighting, Wanted, batch_rows, not_text
from mpisurv.tables.sources.header import HEAD_LINES, TableHeader, likeness_to_header, recurs, summary_label
from mpisurv.tables.sources.lines import MAX_ROW_BYTES, SCANNED_BYTES, TextFile, line_start
from mpisurv.tables.spelling import is_text

SEPARATORS = ",;\t| "
NUMERALS = "0123456789.,+-eE "
CACHED_BYTES = 1 << 19
RUN_BYTES = 256 << 20  # at most
FEWEST_HEAD_LINES = 8  # of a very wide table
STRAY_QUOTE = (
    " has a quote out of place: it is never closed, or more of the cell follows it, or it takes in whole rows."
)

csv.field_size_limit(MAX_ROW_BYTES)


class Text:
    def __init__(self, path: Path, encoding: str | None, expected: Collection[str]) -> None:
        file = TextFile.of(path, encoding)
        with file.opened() as stream:
            raw = _head(stream)
            head = [file.in_utf8(line)[0].decode().removeprefix("\ufeff") for line in raw]
        if head and "\0" in head[0]:
            raise not_text(path)

        self._separator = _separator(head, expected)
        lines = list(_rows(head, self._separator))
        is_quoted = any(line.startswith('"') for line in head[-1:])
        self._header = TableHeader.find(path, lines, expected, partial(_are_row_names, self._separator, is_quoted))
        self.names = self._header.names
        self.header_lines = self._header.lines
        self._worded = _worded(lines[self.header_lines :])

        reader = csv.reader(head, delimiter=self._separator, skipinitialspace=True)
        list(islice(reader, self.header_lines))
        above = reader.line_num  # more than the header's lines, if a quoted name holds a line break
        self._file = replace(
            file,
            separator=self._separator,
            width=self._header.widths[0],
            start=sum(map(len, raw[:above])),
            has_newlines=b"\n" in b"".join(raw),
        )
        self._row_bytes = max(len(self.names), int(np.median([len(line) for line in raw[above:] or raw])))

    def batches(self, positions: Wanted, rows: int, team: Comm) -> Iterator[Batch]:
        """Each run is read in the quickest way that suits it: as numbers by Arrow, as text by Arrow, or by Python."""
        size = min(min(rows, batch_rows(len(self.names))) * self._row_bytes, RUN_BYTES)
        positions = {at: None if at in self._worded else mark for at, mark in positions.items()}
        is_level = cache(partial(recurs, self._all_lines))
        for run, quotes in self._file.runs(size, team):
            text, encodings = self._file.in_utf8(run)
            is_aligned = self._separator == " " and b"  " in text
            is_regular = bool(text) and not (quotes.padded or quotes.misplaced or is_aligned)
            batch = self._by_arrow(text, positions) if is_regular else None
            if is_regular and not batch and any(positions.values()):
                positions = dict.fromkeys(positions)  # they are not all plain numbers, so from here on they are text
                batch = self._by_arrow(text, positions)
            batch = batch or self._by_python(text, positions, quotes.misplaced)
            label = summary_label(self._last_line(text), is_level)
            has_locale = self._separator not in ", "
            if batch.rows:
                yield replace(
                    batch, notes=self._header.notes, encodings=encodings, has_locale=has_locale, summary_label=label
                )

    def _by_python(self, text: bytes, positions: Wanted, before_stray_quote: bool) -> Batch:
        lines = self._lines(text) + ([[]] if before_stray_quote else [])
        batch = self._header.batch(lines, positions, partial(pa.array, type=pa.string()))
        stray = {"quote": Sighting(1, len(lines) - 1, STRAY_QUOTE)} if before_stray_quote else {}
        return replace(batch, flaws={**batch.flaws, **stray})

    def _by_arrow(self, text: bytes, positions: Wanted) -> Batch | None:
        """None unless every line has the usual number of cells, and the plain numbers are so."""
        spare = range(len(self.names), self._header.widths[0])
        try:
            cells = self._parsed(text, positions or {0: None}, MISSING_WORDS)
        except pa.ArrowInvalid:
            return None
        if spare and not _blank_rows(list(self._parsed(text, dict.fromkeys(spare), [""]).values())).all():
            return None
        empty = _blank_rows(list(cells.values()))
        if empty.any():  # only then do the columns that are not in use matter
            empty = _blank_rows(list(self._parsed(text, dict.fromkeys(range(len(self.names))), [""]).values()))
        return Batch(len(empty), cells, empty=empty)

    def _parsed(self, text: bytes, positions: Wanted, nulls: Sequence[str]) -> dict[int, pa.Array]:
        names = [str(at) for at in range(self._header.widths[0])]
        # Numbers are read quicker from blocks that fit in the cache. Text may have a cell longer than one.
        block = len(text) + 1
        if any(positions.values()):
            block = max(CACHED_BYTES, min(1000 * self._row_bytes, block))
        table = arrow_csv.read_csv(
            pa.py_buffer(text),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=block),
            arrow_csv.ParseOptions(delimiter=self._separator, newlines_in_values=True, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                include_columns=[names[at] for at in positions],
                column_types={names[at]: pa.float64() if mark else pa.string() for at, mark in positions.items()},
                decimal_point=next(filter(None, positions.values()), "."),
                null_values=nulls,
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return {at: _whole(column) for at, column in zip(positions, table.columns, strict=True)}

    def _lines(self, text: bytes) -> list[list[str]]:
        return list(_rows(io.StringIO(text.decode(), newline=""), self._separator))

    def _last_line(self, text: bytes) -> list[str]:
        """The last that is not blank."""
        end = len(text)
        while end and text[end - 1] in f'\r\n "{self._separator}'.encode():
            end -= 1
        return next(iter(self._lines(text[line_start(text, end) : end])), [])

    def _all_lines(self) -> Iterator[list[str]]:
        for run, _ in self._file.runs(SCANNED_BYTES, SERIAL):
            yield from self._lines(self._file.in_utf8(run)[0])


def _head(stream: io.BufferedIOBase) -> list[bytes]:
    """The first lines, whole."""
    text = b""
    lines: list[bytes] = []
    while len(lines) <= (HEAD_LINES if len(text) < 1 << 20 else FEWEST_HEAD_LINES) and len(text) < MAX_ROW_BYTES:
        if not (block := stream.read(max(1 << 16, len(text)))):
            return lines[:HEAD_LINES]
        text += block
        lines = text.splitlines(keepends=True)
    return lines[:-1][:HEAD_LINES]


def _separator(head: Sequence[str], expected: Collection[str]) -> str:
    """The one under which some line is most like a header."""

    def merit(separator: str) -> tuple[int, float]:
        names, words = max((likeness_to_header(row, expected) for row in _rows(head, separator)), default=(0, 0))
        if separator == " ":  # titles and names have spaces too, so it beats only one that parts no words
            return names, min(words, 1.5)
        return names, words

    return max((each for each in SEPARATORS if each == "," or any(each in line for line in head)), key=merit)


def _are_row_names(separator: str, is_quoted: bool, names: list[str], firsts: list[str]) -> bool:
    """R quotes them, by default. If not, a name may be lacking, or a decimal comma may have split a cell."""
    if is_quoted or separator == "," or IDENTIFIER.search(names[0]):
        return is_quoted
    are_words = not any(map(numbers.interpretations, firsts))
    return are_words or (all(map(str.isdigit, firsts)) and firsts == sorted(firsts, key=int))


def _rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        yield row[:-1] if separator == " " and row[-1:] == [""] else row  # aligned columns may end in spaces


def _worded(rows: Sequence[Sequence[str]]) -> set[int]:
    """The positions at which these rows have something that Arrow would read as no number."""
    return {at for row in rows for at, cell in enumerate(row) if cell.strip(NUMERALS) and cell not in MISSING_WORDS}


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _blank_rows(columns: Sequence[pa.Array]) -> Bools:
    blank = np.ones(len(columns[0]), bool)
    for column in columns:
        if not blank.any():
            break
        if is_text(column):
            blank &= from_arrow(pc.binary_length(pc.ascii_trim_whitespace(column)), 0) == 0
        else:
            blank &= np.isnan(from_arrow(column))
    return blank
