"""The files of SAS, Stata and SPSS. Values appear as their labels, and every kind of missing value as missing."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyreadstat

from mpisurv.errors import InputError
from mpisurv.parallel.comm import Comm
from mpisurv.tables.column import Cell, Column, Kind
from mpisurv.tables.sources.batch import Batch, Wanted, explained
from mpisurv.tables.spelling import NO_ANSWER

READERS = {".xpt": "read_xport", ".sas7bdat": "read_sas7bdat", ".dta": "read_dta", ".sav": "read_sav"}
FAILURES = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError)
XPT_RECORD = 80
SCALE_TOPS = (*range(5, 11), 20, 100)


class Statistical:
    header_lines = None

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path = path
        read = partial(getattr(pyreadstat, READERS[path.suffix.lower()]), path, encoding=encoding, output_format="dict")
        with explained(path, *FAILURES):
            _, self._about = read(metadataonly=True)
            if path.suffix.lower() == ".xpt":
                _require_one_whole_data_set(path)
        self.names = self._about.column_names
        formats = list(filter(None, self._about.original_variable_types.values()))
        self._read = partial(  # Stata's formats can be customised, and the library knows only the plain ones
            read,
            extra_date_formats=[each for each in formats if re.match(r"%-?t?d", each)],
            extra_datetime_formats=[each for each in formats if re.match(r"%-?t[cC]", each)],
        )

    def batches(self, positions: Wanted, rows: int, team: Comm) -> Iterator[Batch]:
        names = [self.names[at] for at in positions or [0]]
        done = 0
        while done != self._about.number_rows:  # which an XPT file does not state
            with explained(self._path, *FAILURES):
                stored, _ = self._read(usecols=names, row_offset=done, row_limit=rows)
            if not (count := len(stored[names[0]])):
                return
            yield Batch(count, {at: self._column(self.names[at], stored[self.names[at]]) for at in positions})
            done += count

    def _column(self, name: str, values: Sequence[Any]) -> Column:
        labels = self._about.variable_value_labels.get(name, {})
        cells = {code: Cell.of(label) for code, label in sorted(labels.items(), key=lambda item: _code_key(item[0]))}
        if _is_scale(labels):
            cells = {code: Cell(cell.text, Kind.NAMED, cell.text, code) for code, cell in cells.items()}
        if self._about.readstat_variable_types[name] == "float":  # which the library has widened
            values = [np.float32(each) if isinstance(each, float) else each for each in values]
        column = Column.of(name, [str(each) if isinstance(each, time) else cells.get(each, each) for each in values])
        return replace(column, order=tuple(cell.text for cell in cells.values()))


def _code_key(code: Any) -> tuple[bool, Any]:
    return isinstance(code, str), code


def _is_scale(labels: Mapping[Any, str]) -> bool:
    """Whether these label just the ends of a score, and perhaps its middle, such as 0 no pain and 10 the worst."""
    if len(labels) < 2 or any(isinstance(code, str) or NO_ANSWER.search(label) for code, label in labels.items()):
        return False
    bottom, top = min(labels), max(labels)
    middle = [(bottom + top) / 2] if bottom != 1 else []  # 1, 3 and 5 may well be codes
    return (bottom == -top or (bottom in (0, 1) and top in SCALE_TOPS)) and labels.keys() <= {bottom, *middle, top}


def _require_one_whole_data_set(path: Path) -> None:
    """The library would stop early in silence, or read the next data set as rows."""
    if path.stat().st_size % XPT_RECORD:
        raise InputError(f"{path} is cut short: an XPT file is made of 80-byte records. Copy or download it again.")
    with path.open("rb") as file:
        blocks = iter(partial(file.read, XPT_RECORD << 16), b"")
        if (count := sum(block.count(b"HEADER RECORD*******MEMB") for block in blocks)) > 1:
            raise InputError(f"{path} holds {count} data sets. Export the one that you want to a file of its own.")
