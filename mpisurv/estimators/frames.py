"""One rank's X or y as named columns, from whichever library made it. Knows nothing of survival."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
from scipy.sparse import issparse

from mpisurv.arrays import Array, Floats
from mpisurv.design.names import find_column
from mpisurv.design.terms import require_few_columns
from mpisurv.errors import InputError, listed
from mpisurv.parallel.comm import Comm
from mpisurv.tables.column import Column

IMAGE = "image"
WIDE_FRAME = 2000  # columns
SAMPLE_WEIGHT = "sample_weight"  # the column that such an argument becomes


@dataclass
class Frame:
    """A column is read only when it is asked for, so one that is not in use may hold anything."""

    source: str  # "X" or "y"
    rows: int = 0
    cells: dict[str, Any] = field(default_factory=dict)
    unnamed: bool = False  # whether the names are ours: x1, x2, ...
    index: Any = None  # pandas' row labels
    structured: bool = False
    matrix: Floats | None = None  # all the columns at once, if they came so and every cell is finite

    @classmethod
    def of(cls, data: Any, source: str) -> "Frame":
        if data is None:
            return cls(source)
        names = Counter(map(str, data.columns if nw.dependencies.is_pandas_like_dataframe(data) else ()))
        if repeated := [name for name, count in names.items() if count > 1]:
            raise InputError(f"{source} has more than one column named {listed(repeated)}. Rename them.")
        native = nw.from_native(data, allow_series=True, pass_through=True)
        if isinstance(native, nw.LazyFrame):
            raise InputError(f"{source} is a lazy frame. Collect it first.")
        if isinstance(native, nw.DataFrame):
            numbers = _wide_numbers(data)
            columns = {
                str(name): numbers[name] if name in numbers else native.get_column(name) for name in native.columns
            }
            return cls(source, len(native), columns, index=nw.maybe_get_index(native))
        if isinstance(native, nw.Series):
            name = "" if native.name is None else str(native.name)
            return cls(source, len(native), {name or "x1": native}, not name, nw.maybe_get_index(native))
        if isinstance(data, Mapping):
            return cls._of_mapping(data, source)
        return cls._of_array(data, source)

    @classmethod
    def joined(cls, frames: Sequence["Frame"]) -> "Frame":
        """End to end. The result shares no memory with the user's data, and can be pickled."""
        first, *others = [frame for frame in frames if frame.rows] or frames[:1]
        for frame in others:
            if unshared := set(frame.names) ^ set(first.names):
                raise InputError(f"Only some of the rows of {first.source} have {listed(sorted(unshared))}.")
        columns = {
            name: Column.joined([Column.of(name, frame[name]) for frame in (first, *others)]) for name in first.names
        }
        return cls(
            first.source, sum(frame.rows for frame in frames), columns, first.unnamed, structured=first.structured
        )

    def agreed(self, comm: Comm) -> "Frame":
        """With the columns of the first rank that has rows, in its order. Collective."""
        mine = (self.names, self.unnamed, self.structured)
        found = [(rank, some) for rank, some in enumerate(comm.collect(mine if self.rows else None)) if some]
        if not found:
            return self
        first, (names, unnamed, structured) = found[0]
        for rank, (theirs, *_) in found:
            if unshared := sorted(set(theirs) ^ set(names)):
                raise InputError(f"Of ranks {first} and {rank}, only one has {listed(unshared)} in {self.source}.")
        cells = {name: self.cells[name] if self.rows else np.empty(0) for name in names}
        matrix = self.matrix if self.rows else None
        return replace(self, cells=cells, unnamed=unnamed, structured=structured, matrix=matrix)

    @property
    def names(self) -> list[str]:
        return list(self.cells)

    def find(self, name: str | int) -> str:
        """A column by name, or by position from 0."""
        if isinstance(name, str) or str(name) in self.cells:
            return find_column(str(name), self.cells, self.source)
        if not 0 <= name < len(self.cells):
            raise InputError(f"There is no column {name} in {self.source}, which has {len(self.cells)}, from 0.")
        return self.names[name]

    def __getitem__(self, name: str) -> Any:
        """As `Column.of` takes it."""
        cells = self.cells[name]
        if self.matrix is not None:
            return Column(cells, is_complete=True)
        if isinstance(cells, Column):
            return cells
        return _stored(cells) if isinstance(cells, nw.Series) else filled(cells)

    def without(self, names: Collection[str]) -> "Frame":
        return replace(self, cells={name: cells for name, cells in self.cells.items() if name not in names})

    def weighted(self, sample_weight: Any, x: "Frame") -> "Frame":
        """With any such weights as one more column. They must line up with its rows, and with those of x."""
        if sample_weight is None:
            return self
        weights = Frame.of(sample_weight, SAMPLE_WEIGHT)
        if len(weights.names) != 1:
            raise InputError(f"`{SAMPLE_WEIGHT}` takes one number for each row.")
        for frame in (self, x):
            frame.require_aligned(weights)
        return replace(self, cells=self.cells | {SAMPLE_WEIGHT: weights.cells[weights.names[0]]}, matrix=None)

    def is_flags(self, name: str) -> bool:
        cells = Column.of(name, self[name]).cells or ()
        return bool(cells) and {cell.text for cell in cells} <= {"False", "True", ""}

    def images(self) -> Floats:
        """The column that holds a matrix, or a volume, in each row."""
        if not any(name.casefold() == IMAGE for name in self.names):
            raise InputError(
                f"X must be an array with a matrix or a volume in each row, or have a column {IMAGE!r} of them."
            )
        if not self.rows:
            return np.empty((0, 0, 0))
        cells = self.cells[self.find(IMAGE)]
        cells = cells.to_numpy() if isinstance(cells, nw.Series) else cells
        try:
            images = np.array([filled(each) for each in cells]) if cells.dtype == object else filled(cells)
            images = images if images.dtype.kind in "fiu" else images.astype(float)
        except (TypeError, ValueError) as error:
            raise InputError("Every row needs an image of numbers, and all must have the same shape.") from error
        if images.ndim < 3:
            raise InputError(
                f"Column {IMAGE!r} must hold a matrix or a volume in each row. Its shape is {images.shape}."
            )
        return images

    def require_aligned(self, other: "Frame") -> None:
        """Rows are paired by position. Row labels that say otherwise are refused, and never followed."""
        if self.rows != other.rows:
            raise InputError(f"{self.source} has {self.rows:,} rows, and {other.source} has {other.rows:,}.")
        if self.rows and self.index is not None and other.index is not None and not self.index.equals(other.index):
            raise InputError(
                f"{self.source} and {other.source} have different indexes, so their rows may not match. "
                "Align them with .loc or, if they are in the same order, call .reset_index(drop=True) on both."
            )

    @classmethod
    def _of_mapping(cls, data: Mapping[Any, Any], source: str) -> "Frame":
        frame = cls(source)
        parts = []
        for name, cells in data.items():
            series = nw.from_native(cells, series_only=True, pass_through=True)
            if isinstance(series, nw.Series):
                parts.append(cls(f"{source}[{name!r}]", len(series), index=nw.maybe_get_index(series)))
            else:
                series = np.atleast_1d(_as_array(cells))
                parts.append(cls(f"{source}[{name!r}]", len(series)))
            frame.cells[str(name)] = series
        first = min(parts, key=lambda part: part.index is None, default=frame)  # one with row labels, if any has them
        for part in parts:
            first.require_aligned(part)
        return replace(frame, rows=first.rows, index=first.index)

    @classmethod
    def _of_array(cls, data: Any, source: str) -> "Frame":
        array = data if issparse(data) else _as_array(data)
        if array.ndim == 0:
            raise InputError(f"{source} must be an array or a data frame, not {type(data).__name__}.")
        if array.dtype.names:
            return cls(source, len(array), {name: array[name] for name in array.dtype.names}, structured=True)
        if array.ndim > 2:
            return cls(source, len(array), {IMAGE: array})
        require_few_columns(array.shape[-1] if array.ndim == 2 else 1)
        array = array.toarray() if issparse(array) else filled(array)
        array = array[:, None] if array.ndim == 1 else array
        array = array.astype(float) if array.dtype == bool else array
        with np.errstate(over="ignore", invalid="ignore"):
            finite = array.dtype.kind in "fiu" and np.isfinite(array.sum())
        columns = {f"x{at + 1}": cells for at, cells in enumerate(array.T)}
        return cls(source, len(array), columns, unnamed=True, matrix=array if finite else None)


def filled(cells: Any) -> Array:
    """A plain array, with a masked cell as a missing one."""
    if not np.ma.is_masked(cells):
        return np.asarray(cells)
    return np.where(cells.mask, np.nan, cells.data if cells.dtype.kind in "fiu" else cells.data.astype(object))


def _wide_numbers(data: Any) -> dict[Any, Array]:
    """A wide pandas frame's plain numbers, a type at a time: a Series for each column would cost more than a fit."""
    if not nw.dependencies.is_pandas_dataframe(data) or data.shape[1] <= WIDE_FRAME:
        return {}
    found: dict[Any, Array] = {}
    types = data.dtypes.tolist()
    for kind in set(types):
        if isinstance(kind, np.dtype) and kind.kind in "fiu":
            alike = data.iloc[:, [at for at, each in enumerate(types) if isinstance(each, np.dtype) and each == kind]]
            found |= zip(alike.columns, alike.to_numpy().T, strict=True)
    return found


def _stored(series: "nw.Series[Any]") -> Any:
    """pandas sorts the categories that it finds, and Arrow and Polars list them as they come. Neither is a choice."""
    native = series.to_native()
    if hasattr(getattr(native, "dtype", None), "ordered"):
        categories = native.cat.categories
        is_chosen = native.cat.ordered or not categories.is_monotonic_increasing
        codes = native.cat.codes.to_numpy(np.int32) % (len(categories) + 1)  # -1, for missing, goes after the last
        return Column.coded(codes, categories, categories if is_chosen else ())
    if isinstance(getattr(native, "dtype", None), np.dtype) or series.dtype == nw.Object:
        return series.to_numpy()
    if series.dtype in (nw.Unknown, nw.Int128, nw.UInt128) and not hasattr(native.dtype, "pyarrow_dtype"):
        return series.to_list()
    stored = series.to_arrow()
    stored = stored.combine_chunks() if isinstance(stored, pa.ChunkedArray) else stored
    if pa.types.is_dictionary(stored.type) and not stored.type.ordered:
        return replace(Column.of(series.name, stored), order=())
    return stored


def _as_array(data: Any) -> Any:
    """A list keeps each cell's own type, where NumPy would turn numbers beside words into text."""
    return np.array(data, object) if isinstance(data, list | tuple) else np.asanyarray(data)
