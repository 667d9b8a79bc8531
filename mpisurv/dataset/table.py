"""The cells of CSV and Parquet files, held by DuckDB on disk. Knows nothing of survival."""

import csv
import glob
import gzip
import re
import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from mpisurv import progress
from mpisurv.errors import InputError, bad_rows, listed
from mpisurv.schema import find_column

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null")
SEPARATORS = ",;\t|"
# Nothing is left to DuckDB's sniffer, which guesses at comments and lines to skip, and so loses rows.
READ_CSV = """read_csv($path, auto_detect = false, delim = $separator, columns = $columns, header = true,
    quote = '"', escape = '"', strict_mode = true, hive_partitioning = false)"""
READ_PARQUET = "read_parquet($path, hive_partitioning = false)"


@dataclass(frozen=True)
class _File:
    path: Path
    names: list[str]  # "" for a column with no name
    types: list[str]
    scan: str  # the SQL that reads it
    parameters: dict[str, Any]


class Table:
    """One or more files, end to end, in the SQL table `cells`.

    Its columns are `"#row"`, from 1; `"#empty"`, for a row with no cells; and `"#0"`, `"#1"`, ... by
    position in `names`. No text from the files ever becomes SQL.
    """

    def __init__(self, database: duckdb.DuckDBPyConnection, paths: Sequence[Path]) -> None:
        self.database, self.paths = database, paths
        self.source = str(paths[0])
        self._files = [self._open(path) for path in paths]
        self.names = [name for name in self._files[0].names if name]  # R and pandas leave row labels unnamed
        self.unnamed = [at + 1 for at, name in enumerate(self._files[0].names) if not name]
        self._positions = {name: position for position, name in enumerate(self.names)}
        self._stored_as_numbers: set[str] = set()
        self._last_rows: list[int] = []

    def find(self, name: str) -> str:
        try:
            return find_column(name, self.names, self.source)
        except InputError as error:
            if len(self.names) > max(1, len(self._files[0].names) // 2):
                raise
            raise InputError(
                f"{error} The first line must name the columns, between commas, semicolons or tabs: "
                "remove any title above it."
            ) from error

    def load(self, names: Sequence[str]) -> None:
        """Copy these columns in. After this the database can reach no other file."""
        self.query(f"SET memory_limit = '{500 + 8 * len(names)}MB'")  # past that it works from disk
        for index, file in enumerate(self._files):
            if extra := {name.casefold() for name in file.names if name} - {name.casefold() for name in self.names}:
                raise InputError(f"{file.path} has columns that {self.source} lacks: {listed(sorted(extra))}.")
            self._load_file(index, file, names)
        self.query("CREATE VIEW cells AS " + " UNION ALL ".join(f"FROM file{i}" for i in range(len(self.paths))))
        self.query("SET enable_external_access = false")
        numeric = {row[0] for row in self.query("DESCRIBE cells") if row[1] != "VARCHAR"}
        self._stored_as_numbers = {name for name in names if self.cell(name).strip('"') in numeric}

    def cell(self, name: str) -> str:
        """SQL for a column as it was stored, NULL where missing."""
        return f'"#{self._positions[name]}"'

    def number(self, name: str) -> str:
        """SQL for a column as a finite number, or else NULL."""
        value = self._as_double(name)
        return f"(CASE WHEN isfinite({value}) THEN {value} END)"

    def text(self, name: str) -> str:
        """SQL for a column as a label. pandas saves whole numbers as 1.0, which is the label 1."""
        return rf"regexp_replace(CAST({self.cell(name)} AS VARCHAR), '^(-?\d+)\.0$', '\1')"

    def is_word(self, name: str) -> str:
        """SQL for whether a cell holds something that is not a number."""
        if name in self._stored_as_numbers:
            return "false"
        return f"({self.cell(name)} IS NOT NULL AND {self._as_double(name)} IS NULL)"

    def query(self, sql: str, parameters: Any = None) -> list[tuple[Any, ...]]:
        return self.database.execute(sql, parameters).fetchall()

    def count(self, view: str, conditions: Sequence[str]) -> list[int]:
        """How many rows meet each condition, in one scan."""
        counts = ", ".join(f"count(CASE WHEN {condition} THEN 1 END)" for condition in conditions)
        return list(self.query(f"SELECT {counts} FROM {view}")[0]) if conditions else []

    def refuse(self, view: str, condition: str, name: str, problem: str, remedy: str) -> None:
        """Raise if any row meets the condition, quoting the first one's cell."""
        first_cell = f'arg_min_null(CAST({self.cell(name)} AS VARCHAR), "#row")'
        [(count, row, cell)] = self.query(f'SELECT count(*), min("#row"), {first_cell} FROM {view} WHERE {condition}')
        if count:
            raise bad_rows(name, problem, count, self.row_name(row) + (f" ({cell[:40]!r})" if cell else ""), remedy)

    def row_name(self, row: int) -> str:
        if len(self.paths) == 1:
            return f"row {row}"
        index = bisect_left(self._last_rows, row)
        return f"row {row - [0, *self._last_rows][index]} of {self.paths[index]}"

    def _as_double(self, name: str) -> str:
        cast = f"TRY_CAST({self.cell(name)} AS DOUBLE)"
        # DuckDB would read the label 1_2 as twelve.
        return (
            cast
            if name in self._stored_as_numbers
            else f"(CASE WHEN NOT contains({self.cell(name)}, '_') THEN {cast} END)"
        )

    def _open(self, path: Path) -> _File:
        parameters: dict[str, Any] = {"path": glob.escape(str(path.absolute()))}
        with _explained(f"Cannot read {path} as a table"):
            if path.suffix.lower() in (".parquet", ".pq"):
                described = self.query(f"DESCRIBE FROM {READ_PARQUET}", parameters)
                names, types, scan = [row[0] for row in described], [row[1] for row in described], READ_PARQUET
            else:
                parameters["separator"], names = _csv_header(path)
                parameters["columns"] = {f"column{at}": "VARCHAR" for at in range(len(names))}
                types, scan = ["VARCHAR"] * len(names), READ_CSV
        names = ["" if name.startswith("__index_level_") else name.strip() for name in names]
        if not any(names):
            raise InputError(f"{path} has no column names in its first line.")
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(f"{path} has more than one column named {listed(repeated)}. Rename them.")
        return _File(path, names, types, scan, parameters)

    def _load_file(self, index: int, file: _File, names: Sequence[str]) -> None:
        positions = [file.names.index(find_column(name, file.names, str(file.path))) for name in names]
        cells = [
            f"{_cleaned(f'#{at + 1}', file.types[at])} AS {self.cell(name)}"
            for name, at in zip(names, positions, strict=True)
        ]
        before = self._last_rows[-1] if index else 0
        empty = (
            " AND ".join(f"#{at + 1} IS NULL" for at in range(len(file.names)))
            if file.scan == READ_CSV and len(file.names) > 1
            else "false"
        )
        cells += [f'{before} + row_number() OVER () AS "#row"', f'{empty} AS "#empty"']
        with _explained(f"Cannot read {file.path} as a table"):
            [(rows,)] = self.query(
                f"CREATE TABLE file{index} AS SELECT {', '.join(cells)} FROM {file.scan}", file.parameters
            )
        self._last_rows.append(before + rows)
        progress.advance(index + 1, len(self.paths))


@contextmanager
def open_table(paths: Sequence[Path], scratch: Path) -> Iterator[Table]:
    """The database lives in `scratch` until the end of the block."""
    with TemporaryDirectory(dir=scratch) as folder, _explained("Cannot convert the table"):
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
        with duckdb.connect(Path(folder, "cells.duckdb"), config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            yield Table(database, paths)


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "interrupted" in str(error):  # how DuckDB passes on Ctrl-C
            raise KeyboardInterrupt from error
        raise
    except UnicodeError as error:
        raise InputError(
            f"{what}: it is neither Parquet nor UTF-8 text. From Excel, save it as 'CSV UTF-8'."
        ) from error
    except (
        duckdb.InvalidInputException,
        duckdb.IOException,
        duckdb.TransactionException,
        duckdb.FatalException,
        duckdb.OutOfMemoryException,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        PermissionError,
        csv.Error,
    ) as error:
        cause = re.split(r"Possible fix|Possible Solution|The search space|\nLINE \d", str(error))[0]
        if "state machine" in cause:
            cause = "Its lines end in different ways, or a quote is out of place. Save it again as CSV."
        raise InputError(f"{what}. {' '.join(cause.split())[:400]}") from error


def _csv_header(path: Path) -> tuple[str, list[str]]:
    """The separator that splits the first two lines alike, and into the most cells; and the names."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        lines = [file.readline(1_000_000) for _ in range(2)]
    splits = {mark: [next(csv.reader([line], delimiter=mark)) for line in lines] for mark in SEPARATORS}
    best = max(splits, key=lambda mark: (len(splits[mark][0]) == len(splits[mark][1]) > 1, len(splits[mark][0])))
    return best, splits[best][0]


def _cleaned(column: str, sql_type: str) -> str:
    """Numbers stay as they are, with NaN as NULL. All else becomes trimmed text."""
    if sql_type in ("FLOAT", "DOUBLE"):
        return f"nullif({column}, 'NaN'::{sql_type})"
    if re.fullmatch(r"U?(TINY|SMALL|BIG)?INT(EGER)?", sql_type):
        return column
    text = f"trim(CAST({column} AS VARCHAR))"
    return f"CASE WHEN {text} NOT IN {MISSING} THEN {text} END"
