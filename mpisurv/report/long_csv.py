"""Long columns as lines of CSV, spelled by Arrow just as the csv module spells short ones."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpisurv.arrays import Array, Floats

# Finds all text that the guard would change, and little else. Python's \s is wider than Arrow's.
SUSPECT = r"\r|(^|[;\t])[\s\pZ\x0b\x1c-\x1f\x85]*[-=+@\t]"
NEGATIVE_NUMBER = r"^-\d+(\.\d+)?$"


def csv_lines(columns: Iterable[Array | Sequence[Any]], guard: Callable[[str], str]) -> str | None:
    """None unless each column is all text, all integers or all float64. Only suspect text goes through `guard`."""
    spelled = [_spelled(column, guard) for column in columns]
    if any(cells is None or not len(cells) for cells in spelled):
        return None
    lines = pc.binary_join_element_wise(*spelled, ",")
    as_one = pa.ListArray.from_arrays([0, len(lines)], lines)
    return pc.binary_join(as_one, "\n")[0].as_py() + "\n"


def _spelled(column: Array | Sequence[Any], guard: Callable[[str], str]) -> pa.Array | None:
    if not isinstance(column, np.ndarray) or column.dtype == object:
        types = set(map(type, column))
        if types == {str}:
            return _texts(pa.array(column, pa.string()), guard)
        if len(types) > 1:
            return None
        column = np.array(list(column))
    if column.dtype.kind in "iu":
        return pa.array(column).cast(pa.string())
    return _floats(column) if column.dtype == np.float64 else None


def _floats(values: Floats) -> pa.Array:
    """The fewest digits that read back as the same number."""
    cells = pa.array(values, mask=np.isnan(values)).cast(pa.string())
    # Arrow drops the point of a whole number, and has other bounds than Python's for using an exponent.
    # Below 1e-9 the two agree again, since Python no longer pads the exponent with a zero.
    size = np.abs(values)
    differs = (size >= 1e10) | ((size >= 1e-9) & (size < 1e-4))
    whole = values == np.trunc(values)
    cells = pc.replace_with_mask(cells, whole, pc.binary_join_element_wise(cells.filter(whole), ".0", ""))
    cells = pc.replace_with_mask(cells, differs, pa.array(values[differs].astype("S24")).cast(pa.string()))
    return cells.fill_null("")


def _texts(cells: pa.Array, guard: Callable[[str], str]) -> pa.Array:
    suspect = pc.and_not(pc.match_substring_regex(cells, SUSPECT), pc.match_substring_regex(cells, NEGATIVE_NUMBER))
    guarded = pa.array(map(guard, cells.filter(suspect).to_pylist()), pa.string())
    cells = pc.replace_with_mask(cells, suspect, guarded)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, r'[",\n]'), quoted, cells)
