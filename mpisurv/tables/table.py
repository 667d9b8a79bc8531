"""The cells of one or more files, held by DuckDB. Knows nothing of survival."""

import os
import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from mpisurv.design.schema import find_column
from mpisurv.errors import InputError, bad_rows, listed
from mpisurv.job import progress
from mpisurv.tables.grids import Grid
from mpisurv.tables.readers import READ_PARQUET, literal_path

MISSING = r"|NA|<NA>|N/A|n/a|#N/A|NaN|nan|NULL|null|\."
# Rows reach DuckDB already split and checked. Its sniffer guesses at comments and lines to skip, and so loses some.
UNIT = "\x1f"
READ_ROWS = f"""read_csv($path, auto_detect = false, delim = '{UNIT}', columns = $columns, header = false,
    quote = '', escape = '', strict_mode = true, hive_partitioning = false, buffer_size = 4194304)"""
BREAKS = str.maketrans(f"\n{UNIT}", "  ", "\r\0")  # what may not stand in a cell there
WRITTEN_CELLS = 2000  # at a time; more would keep the garbage collector busy
THREADS = 4  # each takes its share of the memory
SMALL_BYTES = 200_000  # below this, threads and query planning cost more than they save


class Table:
    """One or more files, end to end, in the SQL view `cells`.

    Its columns are `"#row"`, from 1; `"#empty"`, for a row with no cells; and `"#0"`, `"#1"`, ... by
    position in `names`. No text from the files ever becomes SQL.
    """

    def __init__(self, database: duckdb.DuckDBPyConnection, grids: Sequence[Grid], scratch: Path) -> None:
        self.database, self.grids, self._scratch = database, grids, scratch
        self.source = str(grids[0].path)
        self.names = list(filter(None, _names(grids[0])))  # R and pandas leave row labels unnamed
        self.has_locale = any(grid.has_locale for grid in grids)
        self._positions = {name: position for position, name in enumerate(self.names)}
        self._types: dict[str, str] = {}
        self._stored: list[str] = []  # the SQL tables behind `cells`
        self._last_rows: list[int] = []

    def find(self, name: str) -> str:
        try:
            return find_column(name, self.names, self.source)
        except InputError as error:
            if len(self.names) > 1:
                raise
            raise InputError(f"{error} Names must stand between commas, semicolons, tabs or bars.") from error

    def load(self, names: Sequence[str], most_rows: int | None = None) -> None:
        """Copy these columns in. After this the database can reach no other file."""
        self.query(f"SET memory_limit = '{200 + 8 * len(names)}MB'")  # past that it works from disk
        for index, grid in enumerate(self.grids):
            known = {"", *(name.casefold() for name in self.names)}
            if extra := {name.casefold() for name in _names(grid)} - known:
                raise InputError(f"{grid.path} has columns that {self.source} lacks: {listed(sorted(extra))}.")
            self._load_file(f"file{index}", grid, names, most_rows)
            progress.advance(index + 1, len(self.grids))
        self.query("SET enable_external_access = false")
        self._show([f"file{index}" for index in range(len(self.grids))])

    def rewrite(self, columns: Mapping[str, str]) -> None:
        """Replace or add columns, given as SQL."""
        for name in columns:
            self._positions.setdefault(name, len(self._positions))
        cells = {cell: cell for cell in self._types} | {self.cell(name): sql for name, sql in columns.items()}
        old, new = self._stored, f"{self._stored[0]}_"
        self.query(f"CREATE TABLE {new} AS SELECT {', '.join(f'{sql} AS {c}' for c, sql in cells.items())} FROM cells")
        self._show([new])
        self.query("; ".join(f"DROP TABLE {stored}" for stored in old))

    def cell(self, name: str) -> str:
        """SQL for a column as it was stored, NULL where missing."""
        return f'"#{self._positions[name]}"'

    def is_text(self, name: str) -> bool:
        return self._types[self.cell(name)] == "VARCHAR"

    def number(self, name: str) -> str:
        """SQL for a column as a finite number, or else NULL."""
        value = self._as_double(name)
        return f"(CASE WHEN isfinite({value}) THEN {value} END)"

    def text(self, name: str) -> str:
        """SQL for a column as a label. pandas saves whole numbers as 1.0, which is the label 1."""
        return rf"regexp_replace(CAST({self.cell(name)} AS VARCHAR), '^(-?\d+)\.0$', '\1')"

    def is_word(self, name: str) -> str:
        """SQL for whether a cell holds something that is not a number."""
        if not self.is_text(name):
            return "false"
        return f"({self.cell(name)} IS NOT NULL AND {self._as_double(name)} IS NULL)"

    def query(self, sql: str, parameters: Any = None) -> list[tuple[Any, ...]]:
        return self.database.execute(sql, parameters).fetchall()

    def count(self, view: str, conditions: Sequence[str]) -> list[int]:
        """How many rows meet each condition. Thousands of aggregates would take far longer to plan than one list."""
        if not conditions:
            return []
        met = ", ".join(f"CASE WHEN {condition} THEN {at} END" for at, condition in enumerate(conditions))
        each = f"SELECT unnest([{met}]) AS met FROM {view}"
        counts = dict(self.query(f"SELECT met, count(*) FROM ({each}) WHERE met IS NOT NULL GROUP BY 1"))
        return [counts.get(at, 0) for at in range(len(conditions))]

    def refuse(self, view: str, condition: str, name: str, problem: str, remedy: str) -> None:
        """Raise if any row meets the condition, quoting the first one's cell."""
        first_cell = f'arg_min_null(CAST({self.cell(name)} AS VARCHAR), "#row")'
        [(count, row, cell)] = self.query(f'SELECT count(*), min("#row"), {first_cell} FROM {view} WHERE {condition}')
        if count:
            raise bad_rows(name, problem, count, self._row_name(row, cell), remedy)

    def _row_name(self, row: int, cell: str | None) -> str:
        """For example: row 8 (line 11: '<0.1')."""
        index = bisect_left(self._last_rows, row)
        grid, row = self.grids[index], row - [0, *self._last_rows][index]
        details = [f"line {grid.header_line + row}" if grid.header_line else "", repr(cell[:40]) if cell else ""]
        name = f"row {row}" + f" of {grid.path}" * (len(self.grids) > 1)
        return name + f" ({': '.join(filter(None, details))})" * any(details)

    def _as_double(self, name: str) -> str:
        cast = f"TRY_CAST({self.cell(name)} AS DOUBLE)"
        # DuckDB would read the label 1_2 as twelve.
        return f"(CASE WHEN NOT contains({self.cell(name)}, '_') THEN {cast} END)" if self.is_text(name) else cast

    def _show(self, stored: list[str]) -> None:
        self._stored = stored
        self.query("CREATE OR REPLACE VIEW cells AS " + " UNION ALL ".join(f"FROM {each}" for each in stored))
        self._types = {f'"{name}"': kind for name, kind, *_ in self.query("DESCRIBE cells")}

    def _load_file(self, stored: str, grid: Grid, names: Sequence[str], most_rows: int | None) -> None:
        own, before = _names(grid), self._last_rows[-1] if self._last_rows else 0
        positions = [own.index(find_column(name, own, str(grid.path))) for name in names]
        copy = self._scratch / "rows.txt"
        with _explained(f"Cannot read {grid.path} as a table"):
            if grid.rows:
                _write_rows(copy, islice(grid.rows(positions), most_rows), len(names))
                columns = {f"column{at}": "VARCHAR" for at in range(len(names) + 1)}
                scan, parameters, empty = READ_ROWS, {**literal_path(copy), "columns": columns}, "#1 = 'empty'"
                cells = [_cleaned(f"#{at + 2}", "VARCHAR") for at in range(len(names))]
            else:
                scan, parameters, empty = READ_PARQUET, {**literal_path(grid.path)}, "false"
                types = [row[1] for row in self.query(f"DESCRIBE FROM {scan}", parameters)]
                cells = [_cleaned(f"#{at + 1}", types[at]) for at in positions]
                scan = f"(FROM {scan} LIMIT {most_rows})" if most_rows else scan
            if not grid.rows or copy.stat().st_size > SMALL_BYTES:
                self.query(f"SET threads = {min(THREADS, os.cpu_count() or 1)}; PRAGMA enable_optimizer")
            cells = [f"{sql} AS {self.cell(name)}" for name, sql in zip(names, cells, strict=True)]
            cells += [f'{before} + row_number() OVER () AS "#row"', f'{empty} AS "#empty"']
            [(rows,)] = self.query(f"CREATE TABLE {stored} AS SELECT {', '.join(cells)} FROM {scan}", parameters)
        copy.unlink(missing_ok=True)
        self._last_rows.append(before + rows)


@contextmanager
def open_table(grids: Sequence[Grid], scratch: Path) -> Iterator[Table]:
    """What does not fit in memory lives in `scratch` until the end of the block."""
    with TemporaryDirectory(dir=scratch) as folder, _explained("Cannot convert the table"):
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": folder,
            "threads": 1,
            "disabled_optimizers": "common_subexpressions",  # whose time grows as the square of the columns
        }
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false; PRAGMA disable_optimizer")
            yield Table(database, grids, Path(folder))


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "interrupted" in str(error):  # how DuckDB passes on Ctrl-C
            raise KeyboardInterrupt from error
        raise
    except (
        duckdb.InvalidInputException,
        duckdb.IOException,
        duckdb.TransactionException,
        duckdb.FatalException,
        duckdb.OutOfMemoryException,
    ) as error:
        cause = re.split(r"Possible fix|Possible Solution|The search space|\nLINE \d", str(error))[0]
        raise InputError(f"{what}. {' '.join(cause.split())[:400]}") from error


def _names(grid: Grid) -> list[str]:
    names = [unicodedata.normalize("NFC", name.strip()) for name in grid.names]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{grid.path} has more than one column named {listed(repeated)}. Rename them.")
    return names


def _write_rows(path: Path, rows: Iterator[Sequence[str] | None], width: int) -> None:
    """One line for each, with no quoting, which would take several times as long. A line break becomes a space."""
    empty, opening = f"empty{UNIT * width}\n", "row" + UNIT * (width > 0)

    def joined(batch: Iterable[Sequence[str] | None]) -> str:
        return "".join([empty if cells is None else f"{opening}{UNIT.join(cells)}\n" for cells in batch])

    with path.open("w", encoding="utf-8", newline="") as file:
        while batch := list(islice(rows, 1 + WRITTEN_CELLS // (width + 1))):
            text = joined(batch)
            if [text.count(mark) for mark in (UNIT, "\n", "\r", "\0")] != [len(batch) * width, len(batch), 0, 0]:
                text = joined(cells and [cell.translate(BREAKS) for cell in cells] for cells in batch)
            file.write(text)


def _cleaned(column: str, sql_type: str) -> str:
    """Numbers stay as they are, with NaN as NULL. All else becomes trimmed text."""
    if sql_type in ("FLOAT", "DOUBLE"):
        return f"nullif({column}, 'NaN'::{sql_type})"
    if re.fullmatch(r"U?(TINY|SMALL|BIG)?INT(EGER)?", sql_type):
        return column
    text = f"trim(nfc_normalize(CAST({column} AS VARCHAR)))"
    return f"CASE WHEN NOT regexp_full_match({text}, '{MISSING}') THEN {text} END"
