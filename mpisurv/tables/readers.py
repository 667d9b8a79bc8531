"""Each format of table, opened as a `Grid`. A reader's library is imported only for a file that needs it."""

import csv
import glob
import gzip
import io
import math
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import duckdb

from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError, listed
from mpisurv.tables.grids import HEAD, Grid, Rows, below_header, likeness_to_header

SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATISTICAL = {".xpt": "read_xport", ".sas7bdat": "read_sas7bdat", ".dta": "read_dta", ".sav": "read_sav"}
CHUNK_CELLS = 1_000_000
READ_PARQUET = "read_parquet($path, hive_partitioning = false)"


def open_grid(path: Path, options: TableOptions, expected: Collection[str]) -> Grid:
    """The format goes by the file's extension. The `expected` column names tell a header from a title."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOKS:
        return _workbook(path, options, expected)
    if options.sheet:
        raise InputError(f"--sheet goes with a workbook, and {path} is not one.")
    if suffix in STATISTICAL:
        return _statistical(path, options.encoding)
    return _parquet(path) if suffix in (".parquet", ".pq") else _text(path, options.encoding, expected)


def literal_path(path: Path) -> dict[str, str]:
    """The parameter `$path`, which DuckDB would take for a pattern."""
    return {"path": glob.escape(str(path.absolute()))}


@contextmanager
def _reading(path: Path, *failures: type[Exception]) -> Iterator[None]:
    failures += (OSError,)
    try:
        yield
    except UnicodeError as error:
        raise _not_text(path) from error
    except failures as error:
        cause = " ".join(str(error).split("\nLINE")[0].split())[:300].rstrip(".")
        raise InputError(f"Cannot read {path} as a table: {cause}. Is it whole, and its extension right?") from error


def _not_text(path: Path) -> InputError:
    return InputError(
        f"Cannot read {path} as text. If it is text, name its encoding with --encoding, such as cp1250 or utf-16-le. "
        f"If not, its extension must be one of {listed(['.parquet', *WORKBOOKS, *STATISTICAL])}."
    )


def _parquet(path: Path) -> Grid:
    with _reading(path, duckdb.Error), duckdb.connect() as database:
        described = database.execute(f"DESCRIBE FROM {READ_PARQUET}", literal_path(path)).fetchall()
    return Grid(path, ["" if name.startswith("__index_level_") else name for name, *_ in described], None)


def _text(path: Path, given: str | None, expected: Collection[str]) -> Grid:
    try:
        encoding = io.TextIOWrapper(io.BytesIO(), given or _encoding(path)).encoding
    except LookupError as error:
        raise InputError(f"--encoding {given!r} is not known. Give a name such as cp1250 or shift-jis.") from error

    def lines(separator: str, strict: bool = True) -> Iterator[list[str]]:
        with _bytes(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
            if "\0" in (first := text.readline().removeprefix("\ufeff")):
                raise _not_text(path)
            reader = csv.reader(chain([first], text), delimiter=separator, skipinitialspace=True, strict=strict)
            done = 0
            try:
                for cells in reader:
                    if spanned := reader.line_num - done - 1:
                        if strict and "".join(cells).count(separator) == spanned * (len(cells) - 1) > 0:
                            raise csv.Error("it takes in whole rows")
                        done += spanned
                    done += 1
                    yield cells
            except csv.Error as error:
                if strict:
                    raise InputError(f"Line {done + 1} of {path} has a quote out of place ({error}).") from error

    def likeness(separator: str) -> tuple[int, int]:
        return max((likeness_to_header(row, expected) for row in islice(lines(separator, False), HEAD)), default=(0, 0))

    separator = max(SEPARATORS, key=likeness)
    grid = below_header(path, partial(lines, separator), expected)
    guessed = [f"{path.name} was read as Windows-1252. If its letters look wrong, give --encoding."]
    notes = (*grid.notes, *guessed * (encoding == "cp1252" and not given))
    return replace(grid, notes=notes, has_locale=separator != ",")


@contextmanager
def _bytes(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    with (
        _reading(path, EOFError, zlib.error),
        gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file,
    ):
        yield file


def _encoding(path: Path) -> str:
    """Judged from the first block that is not ASCII, however late it comes, up to the end of a character."""
    from charset_normalizer import from_bytes

    with _bytes(path) as file:
        sample = next((block for block in iter(partial(file.read, 1 << 16), b"") if not block.isascii()), b"")
        while not (pair := file.read(2)).isascii():
            sample += pair
    fitting = from_bytes(sample, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not fitting:
        raise _not_text(path)
    # Not .best(), which judges by prose, and takes a UTF-8 column of '≥65' for Windows-1252.
    return min((match.encoding for match in fitting), key=ENCODINGS.index)


def _workbook(path: Path, options: TableOptions, expected: Collection[str]) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

    with _reading(path, CalamineError), CalamineWorkbook.from_path(path) as book:
        offered = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if options.sheet:
            names = [each.name for each in offered if each.name.casefold() == options.sheet.casefold()]
        else:
            names = [each.name for each in offered if each.visible == SheetVisibleEnum.Visible]
        sheets = list(
            islice(
                (
                    sheet
                    for sheet in map(partial(book.get_sheet_by_name, load_merged_cells=False), names)
                    if sheet.height
                ),
                2,
            )
        )
    if len(sheets) != 1:
        problem = (
            "several sheets" if sheets else f"no sheet {options.sheet!r} with cells" if options.sheet else "no cells"
        )
        raise InputError(f"{path} has {problem}. Choose from {listed(each.name for each in offered)} with --sheet.")

    def shown(cell: object) -> str:
        if isinstance(cell, float):  # spelled as --decimal says that the cells of text are
            return str(cell).removesuffix(".0").replace(".", "," if options.decimal == "comma" else ".")
        return cell.value if isinstance(cell, CellError) else str(cell)

    return below_header(
        path, lambda: (list(map(shown, row)) for row in sheets[0].iter_rows(preserve_errors=True)), expected
    )


def _statistical(path: Path, encoding: str | None) -> Grid:
    """Values appear as their labels, dates as dates, and every kind of missing value as an empty cell."""
    import pyreadstat

    read = partial(getattr(pyreadstat, STATISTICAL[path.suffix.lower()]), encoding=encoding, output_format="dict")
    failures = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError)
    with _reading(path, *failures):
        _, about = read(path, metadataonly=True)
    names = about.column_names
    if path.suffix.lower() == ".xpt" and path.stat().st_size % 80:  # the reader would stop early in silence
        raise InputError(f"{path} is cut short: an XPT file is made of 80-byte records. Copy or download it again.")

    def rows(positions: list[int]) -> Rows:
        wanted = [names[position] for position in positions] or names[:1]
        labels = [about.variable_value_labels.get(name, {}) for name in wanted]
        step, done = max(1, CHUNK_CELLS // len(wanted)), 0
        while done != about.number_rows:  # which an XPT file does not state
            with _reading(path, *failures):
                chunk, _ = read(path, usecols=wanted, row_offset=done, row_limit=step)
            columns = [
                ["" if value is None else str(known.get(value, value)) for value in chunk[name]]
                for name, known in zip(wanted, labels, strict=True)
            ]
            if not columns[0]:
                return
            yield from (row[: len(positions)] for row in zip(*columns, strict=True))
            done += len(columns[0])

    return Grid(path, names, rows)
