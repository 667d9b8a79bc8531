"""JSON for programs, and CSV that is safe to open in a spreadsheet."""

import csv
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mpisurv.arrays import Array
from mpisurv.data.blocks import Sample

Columns = Mapping[str, Array | Sequence[Any]]
# Where a formula could start. Some spreadsheets also end a cell at ; or a tab. A negative number is safe.
FORMULA = re.compile(r"(^|(?<=[;\t]))(?=\s*(?!-\d+(\.\d+)?$)[-=+@\t])")


def sample_keys(sample: Sample) -> dict[str, Any]:
    return {
        "rows": sample.rows,
        "events": sample.events,
        "left_out": sample.left_out,
        "notes": sample.notes,
        "ranks": sample.ranks,
        "blocks": sample.blocks,
    }


def to_json(document: Mapping[str, Any]) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    return json.dumps(_plain(document), indent=2, allow_nan=False)


def records(lines: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Lines of named values as columns. A value that a line lacks is NaN."""
    names = dict.fromkeys(name for line in lines for name in line)
    return {name: [line.get(name, math.nan) for line in lines] for name in names}


def write_csv(path: Path, batches: Iterable[Columns]) -> None:
    """Batches of the same columns, one under another. NaN becomes an empty cell."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        for index, batch in enumerate(batches):
            if index == 0:
                writer.writerow(map(_cell, batch))
            writer.writerows(zip(*map(_cells, batch.values()), strict=True))


def _cells(column: Array | Sequence[Any]) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf" and not np.isnan(column).any():
        return column.tolist()
    return [_cell(value) for value in _plain(column)]


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # The csv module may leave a lone carriage return unquoted, and it would then start a new row.
    return FORMULA.sub("'", value.replace("\r\n", "\n").replace("\r", "\n"))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
