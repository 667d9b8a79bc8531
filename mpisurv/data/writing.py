"""Writing a data file. HDF5 allows one writer, so it only lays the file out, and any process may then fill in rows."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from mpisurv.arrays import Array
from mpisurv.data.hdf5 import VECTORS, Header
from mpisurv.job import provenance


@dataclass(frozen=True)
class RowWriter:
    path: Path
    datasets: dict[str, tuple[int, np.dtype[Any]]]  # where each starts in the file, and the type of one of its rows

    @classmethod
    def create(
        cls, path: Path, header: Header, x_type: str = "f8", text_bytes: Mapping[str, int] | None = None
    ) -> Self:
        """Contiguous, uncompressed datasets, with room for every row, in a new or empty file.

        `text_bytes` is the length of the longest cell, in each dataset of text.
        Mode "w" would truncate it, and Linux then sends even a scratch file to the disk as soon as it is closed.
        """
        schema = header.schema
        types = {name: np.dtype(VECTORS[name]) for name in VECTORS if name in header.datasets}
        for name in types:
            if VECTORS[name] == "S":
                types[name] = h5py.string_dtype(length=(text_bytes or {}).get(name, 1))
        if schema.many_strata:  # whose keys are stored, and not their positions
            types["stratum"] = np.dtype("i8")
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(types, ())  # of one row
        shapes["x"] = (schema.width,)
        if schema.image:
            shapes["image"] = schema.image.shape
        datasets = {}
        # The layout of HDF5 1.8 is the first in which an attribute can name over 4,000 columns.
        with h5py.File(
            path, "a", libver=("v108", "v108"), locking=False, alignment_threshold=4096, alignment_interval=4096
        ) as file:
            file.attrs.update(format_version=schema.format_version, provenance=provenance.as_json())
            file.attrs.update(schema=schema.to_json(), conversion=json.dumps(_conversion(header)))
            for name, shape in shapes.items():
                early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
                dataset = file.create_dataset(
                    name, (header.rows, *shape), types.get(name, x_type), dcpl=early, fill_time="never"
                )
                if math.prod(dataset.shape):
                    datasets[name] = dataset.id.get_offset(), np.dtype((dataset.dtype.str, shape))
            file["x"].attrs["columns"] = np.array(schema.columns, h5py.string_dtype())
            if "cause" in shapes:
                file["cause"].attrs["labels"] = np.array(schema.codes, h5py.string_dtype())
        return cls(path, datasets)

    def write(self, start: int, rows: Mapping[str, Array]) -> None:
        """Into those of the file's datasets that `rows` has."""
        with self.path.open("r+b") as file:
            for name in self.datasets.keys() & rows.keys():
                offset, row = self.datasets[name]
                file.seek(offset + start * row.itemsize)
                file.write(np.ascontiguousarray(rows[name], row.base).data)

    def read(self, start: int, count: int) -> dict[str, Array]:
        return {
            name: np.fromfile(self.path, row, count, offset=offset + start * row.itemsize)
            for name, (offset, row) in self.datasets.items()
        }

    def write_all(self, batches: Iterable[Mapping[str, Array]]) -> None:
        start = 0
        for batch in batches:
            self.write(start, batch)
            start += len(next(iter(batch.values())))


def _conversion(header: Header) -> dict[str, Any]:
    """What the file records of the table that it was made from."""
    record: dict[str, Any] = {"left_out": header.left_out, "notes": header.notes}
    if header.warnings is not None:
        record["warnings"] = header.warnings
    if header.may_repeat:
        record["repeats"] = True
    if header.cased:
        record["cased"] = sorted(header.cased)
    if header.site and header.site.levels:
        record["site"] = {"column": header.site.name, "value": header.site.levels[0]}
    return record
