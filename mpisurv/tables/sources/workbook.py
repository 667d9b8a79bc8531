"""A sheet of a workbook, which one rank holds in memory."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import time
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from mpisurv.errors import InputError, listed
from mpisurv.parallel.comm import Comm
from mpisurv.tables.sources.batch import Batch, Wanted, explained
from mpisurv.tables.sources.header import HEAD_LINES, TableHeader, is_blank, recurs, summary_label


class Workbook:
    def __init__(self, path: Path, wanted: str | None, expected: Collection[str]) -> None:
        with explained(path, CalamineError), CalamineWorkbook.from_path(path) as book:
            offered = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            if wanted:
                names = [each.name for each in offered if each.name.casefold() == wanted.casefold()]
            else:
                names = [each.name for each in offered if each.visible == SheetVisibleEnum.Visible]
            loaded = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            sheets = list(islice((sheet for sheet in loaded if sheet.height), 2))
        if len(sheets) != 1:
            problem = "several sheets" if sheets else f"no sheet {wanted!r} with cells" if wanted else "no cells"
            raise InputError(f"{path} has {problem}. Choose from {listed(each.name for each in offered)} with --sheet.")
        [self._sheet] = sheets
        self._header = TableHeader.find(path, list(islice(self._lines(), HEAD_LINES)), expected)
        self.names = self._header.names
        self.header_lines = self._header.lines

    def batches(self, positions: Wanted, rows: int, team: Comm) -> Iterator[Batch]:
        is_level = cache(partial(recurs, self._lines))
        below = islice(self._lines(), self.header_lines, None)
        while lines := list(islice(below, rows)):
            batch = self._header.batch(lines, positions, lambda cells: [None if each == "" else each for each in cells])
            last: list[Any] = next((line for line in reversed(lines) if not is_blank(line)), [])
            yield replace(batch, notes=self._header.notes, summary_label=summary_label(last, is_level))

    def _lines(self) -> Iterator[list[Any]]:
        return (list(map(_value, line)) for line in self._sheet.iter_rows(preserve_errors=True))


def _value(cell: Any) -> Any:
    """A sheet holds every number as a float, and 7 should not show as 7.0."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell
    if isinstance(cell, CellError):
        return cell.value
    return str(cell) if isinstance(cell, time) else cell
