"""The HDF5 layout of a data file: checking it, reading ranges of it, and writing it."""

import json
import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.rows import TILE_BYTES, ArrayRows, tile_rows
from mpisurv.design.images import ImageLayout
from mpisurv.design.schema import Schema, Term
from mpisurv.errors import InputError, listed
from mpisurv.job import provenance

FORMAT_VERSION = 1
WINDOW_TILES = 8
VECTORS = {"time": "f8", "event": "u1", "entry": "f8", "id": h5py.string_dtype(), "row": "i8", "stratum": "i4"}


@dataclass(frozen=True)
class Header:
    """What a file says of itself."""

    rows: int
    schema: Schema
    datasets: frozenset[str]
    left_out: dict[str, int]  # rows of the table, by reason
    notes: tuple[str, ...]


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path} as HDF5. Is it whole? The library says: {error}") from error


def open_file(path: Path) -> h5py.File:
    with reading(path):
        return h5py.File(path, "r", locking=False)  # locks fail on some cluster file systems


def read_header(file: h5py.File, name: str) -> Header:
    def malformed(problem: str) -> InputError:
        return InputError(f"{name} is not laid out as a data file: {problem}. See docs/formats.md.")

    version = np.ravel(file.attrs.get("format_version", 1)).tolist()
    if version not in ([FORMAT_VERSION], [str(FORMAT_VERSION)]):
        raise InputError(
            f"{name} has format version {version[0]}, and this mpisurv reads {FORMAT_VERSION}. Upgrade it."
        )
    datasets = {key: item for key in ("x", "image", *VECTORS) if isinstance(item := file.get(key), h5py.Dataset)}
    if "x" not in datasets or datasets["x"].ndim != 2:
        raise malformed("it has no matrix /x")
    if "columns" not in datasets["x"].attrs:
        raise malformed("/x has no attribute 'columns'")
    rows, width = datasets["x"].shape
    columns = _texts(datasets["x"].attrs["columns"])
    if len(columns) != width:
        hint = " (R and Julia must write x transposed)" if len(columns) == rows else ""
        raise malformed(f"/x is {rows} x {width}, but {len(columns)} columns are named{hint}")
    for key, dataset in datasets.items():
        if key != "x" and (dataset.shape[:1], dataset.ndim) != ((rows,), 3 if key == "image" else 1):
            raise malformed(f"/{key} has shape {dataset.shape}, but /x has {rows} rows")
        if key not in ("id", "stratum") and dataset.dtype.kind not in "biuf":
            raise malformed(f"/{key} does not hold numbers")
        if dataset.is_virtual or not _wholly_written(dataset):
            raise malformed(f"/{key} is virtual, or part of it was never written, and could read silently as zeros")
    schema = Schema(tuple(Term(column) for column in columns))
    try:
        if "schema" in file.attrs:
            schema = Schema.from_json(_texts(file.attrs["schema"])[0])
        conversion = json.loads(file.attrs.get("conversion", "{}"))
        left_out, notes = dict(conversion.get("left_out", {})), tuple(conversion.get("notes", ()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise malformed(f"its attributes cannot be understood ({error})") from error
    if "image" in datasets and (schema.image is None or schema.image.shape != datasets["image"].shape[1:]):
        schema = replace(schema, image=ImageLayout(datasets["image"].shape[1:]))
    elif "image" not in datasets:
        schema = replace(schema, image=None)
    if schema.columns != columns:
        raise malformed(f"its schema gives the columns {listed(schema.columns)}, but /x has {listed(columns)}")
    return Header(rows, schema, frozenset(datasets), left_out, notes)


@dataclass(frozen=True)
class StoredRows:
    """A range of rows in an open file, with some of its columns."""

    file: h5py.File
    span: range
    columns: Sequence[int]

    def __len__(self) -> int:
        return len(self.span)

    @property
    def is_float32(self) -> bool:
        return bool(self.file["x"].dtype == np.float32)

    def tiles(self) -> Iterator[Floats]:
        x = self.file["x"]
        step = tile_rows(x.shape[1])
        if not self.columns:
            yield from ArrayRows(np.empty((len(self), 0))).tiles()
            return
        # Taking every column and choosing here is three times faster than choosing in HDF5.
        whole, offset = list(self.columns) == list(range(x.shape[1])), x.id.get_offset()
        mappable = offset is not None and x.dtype in (np.float32, np.float64) and offset % x.dtype.itemsize == 0
        with reading(self.file.filename):
            for tile in _mapped(x, self.span, step) if mappable else _read(x, self.span, step):
                yield (tile if whole else tile.take(self.columns, axis=1)).astype(np.float64, copy=False)

    def images(self) -> Iterator[Floats]:
        stored = self.file["image"]
        step = max(1, TILE_BYTES // (8 * stored.shape[1] * stored.shape[2]))
        for start in self.span[::step]:
            with reading(self.file.filename):
                tile = stored[start : min(start + step, self.span.stop)]
            yield tile.reshape(len(tile), -1).astype(np.float64, copy=False)

    def vector(self, name: str) -> Array:
        with reading(self.file.filename):
            return self.file[name][self.span.start : self.span.stop]

    def numbers(self) -> Ints:
        return self.vector("row").astype(np.int64) if "row" in self.file else np.array(self.span, np.int64) + 1

    def ids(self) -> Array | None:
        if "id" not in self.file:
            return None
        ids = self.vector("id")
        return np.array(_texts(ids), object) if ids.dtype.kind in "OS" else ids


def write_file(path: Path, header: Header, batches: Iterable[Mapping[str, Array]], x_type: str = "f8") -> None:
    """Write contiguous, uncompressed datasets from consecutive batches of rows."""
    with h5py.File(path, "w", locking=False, alignment_threshold=4096, alignment_interval=4096) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["provenance"] = provenance.as_json()
        file.attrs["schema"] = header.schema.to_json()
        file.attrs["conversion"] = json.dumps({"left_out": header.left_out, "notes": header.notes})
        x = file.create_dataset("x", (header.rows, len(header.schema.columns)), x_type)
        x.attrs["columns"] = np.array(header.schema.columns, h5py.string_dtype())
        if header.schema.image:
            file.create_dataset("image", (header.rows, *header.schema.image.shape), x_type)
        for name in VECTORS.keys() & header.datasets:
            file.create_dataset(name, (header.rows,), VECTORS[name])
        start = 0
        for batch in batches:
            stop = start + len(batch["x"])
            for name, values in batch.items():
                file[name][start:stop] = values
            start = stop


def _mapped(x: h5py.Dataset, span: range, step: int) -> Iterator[Array]:
    """Tiles of contiguous data, straight from the page cache. Only a window is mapped, so memory stays small."""
    width, dtype, handle, offset = x.shape[1], x.dtype, x.file.id.get_vfd_handle(), x.id.get_offset()
    for first in span[:: WINDOW_TILES * step]:
        rows, start = min(WINDOW_TILES * step, span.stop - first), offset + first * width * dtype.itemsize
        spare = start % mmap.ALLOCATIONGRANULARITY
        size = spare + rows * width * dtype.itemsize
        window = mmap.mmap(handle, size, mmap.MAP_PRIVATE, mmap.PROT_READ, offset=start - spare)
        yield from np.split(np.frombuffer(window, dtype, offset=spare).reshape(rows, width), range(step, rows, step))


def _read(x: h5py.Dataset, span: range, step: int) -> Iterator[Array]:
    if x.chunks:  # whole chunks, or a compressed one would be unpacked once for each tile in it
        step = -(-step // x.chunks[0]) * x.chunks[0]
    buffer = np.empty((min(step, len(span)), x.shape[1]), x.dtype)
    for start in span[::step]:
        tile = buffer[: min(step, span.stop - start)]
        x.read_direct(tile, np.s_[start : start + len(tile)])
        yield tile


def _wholly_written(dataset: h5py.Dataset) -> bool:
    if dataset.chunks:
        return dataset.id.get_num_chunks() >= np.prod(-(-np.array(dataset.shape) // dataset.chunks))
    return bool(dataset.id.get_storage_size() or not dataset.size)


def _texts(stored: Array | str) -> list[str]:
    return [text.decode(errors="replace") if isinstance(text, bytes) else str(text) for text in np.ravel(stored)]
