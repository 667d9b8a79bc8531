"""The HDF5 layout of a data file: checking it, and reading ranges of it."""

import errno
import json
import math
import os
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.mapping import end_lease, mapped
from mpisurv.data.recoding import Recoding
from mpisurv.data.rows import TILE_BYTES, ArrayRows, tile_rows
from mpisurv.design.causes import distinct
from mpisurv.design.grids import Turn
from mpisurv.design.images import MAX_PIXELS, ImageLayout
from mpisurv.design.schema import FORMAT_VERSIONS, Schema
from mpisurv.design.terms import Term, require_few_columns
from mpisurv.errors import InputError, listed
from mpisurv.job.inputs import Stamp

WINDOW_BYTES = 8 * TILE_BYTES
MOST_CODES = 1000
VECTORS = {"time": "f8", "event": "u1", "entry": "f8", "id": "S", "row": "i8", "stratum": "i4"}
# These came with format version 2. Labels are written as their codes, but a survey's strata as text, to name them by.
LATER_VECTORS = {
    "weight": "f8",
    "count": "f8",
    "cluster": "i8",
    "survey_stratum": "S",
    "survey_units": "i8",
    "offset": "f8",
    "cause": "u2",
}
VECTORS |= LATER_VECTORS
LABELS = ("id", "stratum", "cluster", "survey_stratum")


@dataclass(frozen=True)
class Header:
    """What a file says of itself."""

    rows: int
    schema: Schema
    datasets: frozenset[str]
    left_out: dict[str, int]  # rows of the table, by reason
    notes: tuple[str, ...]
    site: Term | None = None  # the column that `convert --site` split by, with this file's one level
    warnings: tuple[str, ...] | None = None  # None if its rows were not checked as it was written
    may_repeat: bool = False  # whether a subject's rows may depend on each other, for all that check
    spare: frozenset[str] = frozenset()  # datasets that its version gives no meaning, though an option may
    cased: frozenset[str] = frozenset()  # the columns whose codes were made with regard to letter case


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOENT:
            raise InputError(f"There is no file {path}.") from error
        if error.errno:  # the system's refusal, and no fault in the file
            raise InputError(f"Cannot read {path}: {os.strerror(error.errno)}.") from error
        raise InputError(f"Cannot read {path} as HDF5. Is it whole? The library says: {error}") from error


def open_file(path: Path) -> h5py.File:
    with reading(path):
        return h5py.File(path, "r", locking=False)  # locks fail on some cluster file systems


class DataFile:
    """Opened when it is needed, since there may be more sites than a process can hold open."""

    def __init__(self, path: Path, recent: deque[h5py.File], unnamed: h5py.File | None = None) -> None:
        """It stays open while it is in use, or among the `recent`. A scratch file is `unnamed`, and open already."""
        self.stamp = Stamp(path)
        self._recent = recent
        self._file = weakref.ref(unnamed) if unnamed else lambda: None

    @contextmanager
    def opened(self) -> Iterator[h5py.File]:
        """What is read inside is sound if the block ends without an error."""
        with self.stamp.unchanged(), reading(self.stamp.path):
            file = self._file()
            if file is None:
                file = open_file(self.stamp.path)
                self._file = weakref.ref(file)
                self._recent.append(file)
            yield file

    def close(self) -> None:
        if file := self._file():
            end_lease(file.id.get_vfd_handle())  # of a pass that was given up
            file.close()


def too_new(file: Path | str, version: object) -> InputError:
    return InputError(
        f"{file} has format version {version}, and this mpisurv reads up to {FORMAT_VERSIONS[-1]}. Upgrade it."
    )


class _Malformed(Exception):
    """What is wrong with a file's layout, as the end of a sentence."""


def read_header(file: h5py.File, name: str) -> Header:
    stated = np.ravel(file.attrs.get("format_version", 1)).tolist()
    version = next((known for known in FORMAT_VERSIONS if stated in ([known], [str(known)])), None)
    if version is None:
        raise too_new(name, stated[0])
    try:
        return _header(file, version)
    except _Malformed as problem:
        raise InputError(f"{name} is not laid out as a data file: {problem}. See docs/formats.md.") from problem


def _header(file: h5py.File, version: int) -> Header:
    unknown = list(LATER_VECTORS) if version == 1 else []
    datasets = _datasets(file, [key for key in ("x", "image", *VECTORS) if key not in unknown])
    columns = _column_names(file)
    rows = len(datasets["x"])
    for key, dataset in datasets.items():
        if fault := _fault(key, dataset, rows):
            raise _Malformed(f"/{key} {fault}")
    spare = [key for key in unknown if isinstance(file.get(key), h5py.Dataset) and not _fault(key, file[key], rows)]

    header = _as_described(file, columns, frozenset(datasets))
    if header.schema.columns != columns:
        raise _Malformed(f"its schema gives the columns {listed(header.schema.columns)}, but /x has {listed(columns)}")
    notes = header.notes
    if "cause" in spare:
        notes += ("/cause is not used, since the file's format_version is not 2.",)
    schema = _with_codes(_with_image(header.schema, datasets), datasets)
    return replace(header, schema=schema, notes=notes, spare=frozenset(spare))


def _datasets(file: h5py.File, keys: list[str]) -> dict[str, h5py.Dataset]:
    """Those that it has, which must include x."""
    datasets = {key: item for key in keys if isinstance(item := file.get(key), h5py.Dataset)}
    for key in keys:
        if key not in datasets and file.get(key, getlink=True) is not None:
            raise _Malformed(f"/{key} is a link to something that is not there, or is no dataset")
    if "x" not in datasets or datasets["x"].ndim != 2:
        raise _Malformed("it has no matrix /x")
    return datasets


def _column_names(file: h5py.File) -> list[str]:
    named = file["x"].attrs.get("columns", file.get("columns"))
    if named is None or isinstance(named, h5py.Group):
        raise _Malformed("/x has no attribute 'columns', and there is no dataset /columns in its place")
    rows, width = file["x"].shape
    require_few_columns(width)
    columns = _texts(named[()] if isinstance(named, h5py.Dataset) else named)
    if len(columns) != width:
        hint = " (R and Julia must write x transposed)" if len(columns) == rows else ""
        raise _Malformed(f"/x is {rows} x {width}, but {len(columns)} columns are named{hint}")
    return columns


def _as_described(file: h5py.File, columns: list[str], datasets: frozenset[str]) -> Header:
    """By the attributes that `convert` writes. Without them, every column is a numeric term."""
    schema = None if "schema" in file.attrs else Schema(tuple(map(Term, columns)))
    try:
        conversion = json.loads(file.attrs.get("conversion", "{}"))
        site = conversion.get("site")
        return Header(
            rows=len(file["x"]),
            schema=schema or Schema.from_json(_texts(file.attrs["schema"])[0]),
            datasets=datasets,
            left_out=dict(conversion.get("left_out", {})),
            notes=tuple(conversion.get("notes", ())),
            site=None if site is None else Term(site["column"], (site["value"],)),
            warnings=tuple(conversion["warnings"]) if "warnings" in conversion else None,
            may_repeat=bool(conversion.get("repeats")),
            cased=frozenset(conversion.get("cased", ())),
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _Malformed(f"its attributes cannot be understood ({error})") from error


def _with_image(schema: Schema, datasets: dict[str, h5py.Dataset]) -> Schema:
    """The dataset has the last word, since it may have been added or replaced by hand."""
    if "image" not in datasets:
        return replace(schema, image=None)
    shape = datasets["image"].shape[1:]
    return schema if schema.image and schema.image.shape == shape else replace(schema, image=ImageLayout(shape))


def _with_codes(schema: Schema, datasets: dict[str, h5py.Dataset]) -> Schema:
    """Unless the schema says otherwise, the first label of /cause means censored, and the others compete."""
    if "cause" not in datasets:
        if schema.codes and "event" in datasets:
            raise _Malformed("its schema has codes, and there is no /cause in a file of format version 2")
        return schema
    codes = tuple(_texts(datasets["cause"].attrs.get("labels", ())))
    if not 0 < len(distinct(codes)) == len(codes) <= MOST_CODES or schema.codes not in ((), codes):
        raise _Malformed(
            f"/cause needs the attribute 'labels', with up to {MOST_CODES:,} different ones, and any schema's codes"
        )
    return schema if schema.codes else schema.with_codes(codes, codes[:1], codes[1:])


@dataclass(frozen=True)
class StoredRows:
    """A range of rows in a file, recoded to the terms in use."""

    file: DataFile
    span: range
    recoding: Recoding
    turn: Turn  # of its volumes, to face as the first site's do, or a model's

    def __len__(self) -> int:
        return len(self.span)

    @property
    def is_float32(self) -> bool:
        with self.file.opened() as file:
            return bool(file["x"].dtype == np.float32)

    def tiles(self) -> Iterator[Floats]:
        with self.file.opened() as file:
            x = file["x"]
            if not (self.recoding.width and x.shape[1]):
                yield from map(self.recoding.apply, ArrayRows(np.empty((len(self), 0))).tiles())
                return
            step = tile_rows(x.shape[1])
            offset = x.id.get_offset()
            mappable = offset is not None and x.dtype in (np.float32, np.float64) and offset % x.dtype.itemsize == 0
            for tile in _mapped(x, self.span, step) if mappable else _read(x, self.span, step):
                self.file.stamp.check()  # HDF5 reads zeros from a file that has been cut
                yield self.recoding.apply(_with_nan(tile, x))

    def images(self) -> Iterator[Floats]:
        with self.file.opened() as file:
            stored = file["image"]
            step = max(1, TILE_BYTES // (8 * math.prod(stored.shape[1:])))
            for start in self.span[::step]:
                tile = stored[start : min(start + step, self.span.stop)]
                self.file.stamp.check()
                if self.turn:
                    tile = np.array([self.turn.of(volume) for volume in tile])
                yield tile.reshape(len(tile), -1).astype(np.float64, copy=False)

    def vector(self, name: str) -> Array:
        with self.file.opened() as file:
            return _with_nan(file[name][self.span.start : self.span.stop], file[name])

    def numbers(self) -> Ints:
        if self._has("row"):
            return self.vector("row").astype(np.int64)
        return np.arange(self.span.start, self.span.stop) + 1

    def ids(self) -> Array | None:
        if not self._has("id"):
            return None
        ids = self.vector("id")
        if ids.dtype.kind not in "OS":
            return ids
        try:
            return ids.astype("S", copy=False).astype(np.dtypes.StringDType()).astype(object)
        except (UnicodeError, TypeError):  # not UTF-8
            return np.array(_texts(ids), object)

    def _has(self, name: str) -> bool:
        with self.file.opened() as file:
            return name in file


def _mapped(x: h5py.Dataset, span: range, step: int) -> Iterator[Array]:
    """Tiles of contiguous data, straight from the page cache. Only a window is mapped, so memory stays small."""
    handle = x.file.id.get_vfd_handle()
    row_bytes = x.shape[1] * x.dtype.itemsize
    while span:
        rows = min(step * max(1, WINDOW_BYTES // (8 * step * x.shape[1])), len(span))
        with mapped(handle, x.id.get_offset() + span.start * row_bytes, rows * row_bytes) as window:
            if window is None:
                break
            yield from np.split(np.frombuffer(window, x.dtype).reshape(rows, -1), range(step, rows, step))
        span = span[rows:]
    yield from _read(x, span, step)  # whatever could not be mapped


def _read(x: h5py.Dataset, span: range, step: int) -> Iterator[Array]:
    if x.chunks:  # whole chunks, or a compressed one would be unpacked once for each tile in it
        step = -(-step // x.chunks[0]) * x.chunks[0]
    buffer = np.empty((min(step, len(span)), x.shape[1]), x.dtype)
    for start in span[::step]:
        tile = buffer[: min(step, span.stop - start)]
        x.read_direct(tile, np.s_[start : start + len(tile)])
        yield tile


def _with_nan(values: Array, dataset: h5py.Dataset) -> Array:
    """R writes a missing integer as the least there is, and a missing logical so or as a member named NA."""
    if values.dtype.kind not in "iu":
        return values
    missing = (h5py.check_enum_dtype(dataset.dtype) or {}).get("NA")
    if missing is None and (values.itemsize >= 4 or "storage.mode" in dataset.attrs):
        missing = np.iinfo(values.dtype).min or np.iinfo(values.dtype).max
    return np.where(values == missing, np.nan, values) if missing is not None and (values == missing).any() else values


def _fault(key: str, dataset: h5py.Dataset, rows: int) -> str | None:
    if key == "image" and dataset.ndim not in (3, 4):
        return f"has shape {dataset.shape}, and must hold a matrix or a volume for each row"
    if key == "image" and not 0 < math.prod(dataset.shape[1:]) <= MAX_PIXELS:
        return f"has shape {dataset.shape}, and an image may have from 1 to {MAX_PIXELS:,} pixels or voxels"
    if key != "x" and (dataset.shape[:1] if key == "image" else dataset.shape) != (rows,):
        return f"has shape {dataset.shape}, but /x has {rows} rows"
    if key in LABELS and not (dataset.dtype.kind in "biuf" or h5py.check_string_dtype(dataset.dtype)):
        return "holds neither numbers nor strings"
    if key not in LABELS and dataset.dtype.kind not in "biuf":
        return "does not hold numbers"
    return _storage_fault(dataset)


def _storage_fault(dataset: h5py.Dataset) -> str | None:
    """Most of these would read silently as zeros."""
    settings = dataset.id.get_create_plist()
    for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return (
                f"is compressed by the filter {name.decode(errors='replace') or code}, which is not installed. "
                "Point HDF5_PLUGIN_PATH to it, or write the file again with gzip or no compression"
            )
    needed = dataset.nbytes
    for name, offset, size in dataset.external or ():
        piece = Path(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), name)
        if needed > 0 and (not piece.is_file() or piece.stat().st_size < offset + min(size, needed)):
            return f"keeps its values in {name}, which is missing or cut short"
        needed -= size
    if dataset.chunks:
        is_whole = dataset.id.get_num_chunks() >= np.prod(-(-np.array(dataset.shape) // dataset.chunks))
    else:
        is_whole = dataset.id.get_storage_size() or not dataset.size
    return None if is_whole and not dataset.is_virtual else "is virtual, or part of it was never written"


def _texts(stored: Array | str) -> list[str]:
    return [text.decode(errors="replace") if isinstance(text, bytes) else str(text) for text in np.ravel(stored)]
