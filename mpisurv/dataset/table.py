"""The cells of CSV and Parquet files, held by DuckDB on disk. Knows nothing of survival."""

import glob
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from mpisurv import progress
from mpisurv.errors import InputError, bad_rows, listed
from mpisurv.schema import find_column

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null")
# Only the separator is left to the sniffer. It would also guess at comments and lines to skip, and so lose rows.
READ_CSV = """read_csv($path, header = $header, all_varchar = true, skip = 0, comment = '', quote = '"', escape = '"',
    strict_mode = true, null_padding = false, hive_partitioning = false)"""
READ_PARQUET = "read_parquet($path, hive_partitioning = false)"


class Table:
    """One or more files, end to end, in the SQL table `cells`.

    Its columns are `"#row"`, from 1, and `"#0"`, `"#1"`, ... by position in `names`. No text from
    the files ever becomes SQL.
    """

    def __init__(self, database: duckdb.DuckDBPyConnection, paths: Sequence[Path]) -> None:
        self.database, self.paths = database, paths
        self.source = str(paths[0])
        self._headers = [self._header(path) for path in paths]
        self.names = [name for name in self._headers[0] if name]  # R and pandas leave row labels unnamed
        self._positions = {name: position for position, name in enumerate(self.names)}
        self._stored_as_numbers: set[str] = set()
        self._last_rows: list[int] = []

    def find(self, name: str) -> str:
        return find_column(name, self.names, self.source)

    def load(self, names: Sequence[str]) -> None:
        """Copy these columns in. After this the database can reach no other file."""
        self.query(f"SET memory_limit = '{500 + 8 * len(names)}MB'")  # past that it works from disk
        for index, (path, header) in enumerate(zip(self.paths, self._headers, strict=True)):
            if extra := {name.casefold() for name in header if name} - {name.casefold() for name in self.names}:
                raise InputError(f"{path} has columns that {self.source} lacks: {listed(sorted(extra))}.")
            positions = [header.index(find_column(name, header, str(path))) for name in names]
            self._load_file(index, path, dict(zip(names, positions, strict=True)))
        self.query("CREATE VIEW cells AS " + " UNION ALL ".join(f"FROM file{i}" for i in range(len(self.paths))))
        self.query("SET enable_external_access = false")
        numeric = {row[0] for row in self.query("DESCRIBE cells") if row[1] != "VARCHAR"}
        self._stored_as_numbers = {name for name in names if self.cell(name).strip('"') in numeric}

    def cell(self, name: str) -> str:
        """SQL for a column as it was stored, NULL where missing."""
        return f'"#{self._positions[name]}"'

    def number(self, name: str) -> str:
        """SQL for a column as a finite number, or else NULL."""
        value = f"TRY_CAST({self.cell(name)} AS DOUBLE)"
        return f"(CASE WHEN isfinite({value}) THEN {value} END)"

    def text(self, name: str) -> str:
        """SQL for a column as a label. pandas saves whole numbers as 1.0, which is the label 1."""
        return rf"regexp_replace(CAST({self.cell(name)} AS VARCHAR), '^(-?\d+)\.0$', '\1')"

    def is_word(self, name: str) -> str:
        """SQL for whether a cell holds something that is not a number."""
        if name in self._stored_as_numbers:
            return "false"
        return f"({self.cell(name)} IS NOT NULL AND TRY_CAST({self.cell(name)} AS DOUBLE) IS NULL)"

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

    def _header(self, path: Path) -> list[str]:
        with _explained(f"Cannot read {path} as a table"):
            found = self.database.execute(*_scan("SELECT * FROM {} LIMIT 1", path, header=False))
            names = [column[0] for column in found.description] if _is_parquet(path) else found.fetchone() or ()
        header = [(name or "").strip() for name in names]
        if not any(header):
            raise InputError(f"{path} has no column names in its first line.")
        named = sorted(filter(None, header))
        if repeated := {name for name, after in pairwise(named) if name == after}:
            raise InputError(f"{path} has more than one column named {listed(sorted(repeated))}. Rename them.")
        return header

    def _load_file(self, index: int, path: Path, positions: dict[str, int]) -> None:
        with _explained(f"Cannot read {path} as a table"):
            types = [row[1] for row in self.query(*_scan("DESCRIBE FROM {}", path))]
            before = self._last_rows[-1] if index else 0
            cells = [f"{_cleaned(f'#{at + 1}', types[at])} AS {self.cell(name)}" for name, at in positions.items()]
            cells.append(f'{before} + row_number() OVER () AS "#row"')
            [(rows,)] = self.query(*_scan(f"CREATE TABLE file{index} AS SELECT {', '.join(cells)} FROM {{}}", path))
        self._last_rows.append(before + rows)
        progress.advance(index + 1, len(self.paths))


@contextmanager
def open_table(paths: Sequence[Path], scratch: Path) -> Iterator[Table]:
    """The database lives in `scratch` until the end of the block."""
    with TemporaryDirectory(dir=scratch) as folder, _explained("Cannot convert the table"):
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
        with duckdb.connect(Path(folder, "cells.duckdb"), config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            yield Table(database, paths)


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException) as error:
        cause = re.split(r"Possible fix|Possible Solution|The search space|\nLINE \d", str(error))[0]
        raise InputError(f"{what}. {' '.join(cause.split())[:400]}") from error


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _scan(template: str, path: Path, header: bool = True) -> tuple[str, dict[str, Any]]:
    parameters: dict[str, Any] = {"path": glob.escape(str(path.absolute()))}
    if _is_parquet(path):
        return template.replace("{}", READ_PARQUET), parameters
    return template.replace("{}", READ_CSV), {**parameters, "header": header}


def _cleaned(column: str, sql_type: str) -> str:
    """Numbers stay as they are, with NaN as NULL. All else becomes trimmed text."""
    if sql_type in ("FLOAT", "DOUBLE"):
        return f"nullif({column}, 'NaN'::{sql_type})"
    if re.fullmatch(r"U?(TINY|SMALL|BIG)?INT(EGER)?", sql_type):
        return column
    text = f"trim(CAST({column} AS VARCHAR))"
    return f"CASE WHEN {text} NOT IN {MISSING} THEN {text} END"
