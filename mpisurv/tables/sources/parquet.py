"""Parquet, whose row groups the ranks share."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from mpisurv.job import progress
from mpisurv.parallel.comm import Comm
from mpisurv.tables.column import Column
from mpisurv.tables.sources.batch import Batch, Wanted, explained


class Parquet:
    header_lines = None

    def __init__(self, path: Path) -> None:
        self._path = path
        with explained(path, pa.ArrowException):
            # Through a buffer, so that memory does not grow with a row group.
            self._file = ParquetFile(pa.OSFile(str(path)), buffer_size=1 << 16, pre_buffer=False)
            schema = self._file.schema_arrow
        self._fields = list(schema)
        self.names = ["" if name.startswith("__index_level_") else name for name in schema.names]
        described = (schema.pandas_metadata or {}).get("columns", [])
        self._categories = {each.get("field_name") for each in described if each["pandas_type"] == "categorical"}

    def batches(self, positions: Wanted, rows: int, team: Comm) -> Iterator[Batch]:
        """A row group goes to the rank in whose even share of the rows its middle lies."""
        sizes = np.array([self._file.metadata.row_group(at).num_rows for at in range(self._file.num_row_groups)])
        middles = np.cumsum(sizes) - sizes / 2
        groups = np.flatnonzero((middles * team.size // max(sizes.sum(), 1) == team.rank) & (sizes > 0))
        if not len(groups):
            return
        names = [self._fields[at].name for at in positions]
        done = 0
        with explained(self._path, pa.ArrowException):
            for stored in self._file.iter_batches(rows, groups.tolist(), names, use_threads=False):
                columns = dict(zip(stored.schema.names, stored.columns, strict=True))
                cells = {
                    at: self._cells(self._fields[at], columns[name]) for at, name in zip(positions, names, strict=True)
                }
                yield Batch(stored.num_rows, cells)
                done += stored.num_rows
                progress.advance(done, sizes[groups].sum())

    def _cells(self, field: pa.Field, stored: pa.Array) -> Any:
        """Polars lists its categories as they come, and Parquet drops those of numbers: neither has an order."""
        is_dictionary = pa.types.is_dictionary(field.type)
        by_polars = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())
        if by_polars or (field.name in self._categories and not is_dictionary):
            return replace(Column.of(field.name, stored), order=(), is_category=True)
        return stored
