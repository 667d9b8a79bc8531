"""JSON for programs, CSV that is safe to open in a spreadsheet, and NIfTI."""

import csv
import json
import math
import re
from codecs import StreamWriter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.data.blocks import Sample

Columns = Mapping[str, Array | Sequence[Any]]
# Where a formula could start. Some spreadsheets also end a cell at ; or a tab. A negative number is safe.
FORMULA = re.compile(r"(^|(?<=[;\t]))(?=\s*(?!-\d+(\.\d+)?$)[-=+@\t])")
LONG_FILE = 100_000  # cells; fewer are written sooner than Arrow is imported
CONTAINERS = (Mapping, list, tuple)
NUMPY_TYPES = (np.ndarray, np.generic)
ALIGNED = 2  # NIfTI's code for a space that is shared with other files


def sample_keys(sample: Sample) -> dict[str, Any]:
    return {
        "rows": sample.rows,
        **({} if sample.counted is None else {"subjects": sample.counted}),
        "events": sample.events,
        **({"competing_events": sample.competing} if sample.competing else {}),
        **({} if sample.units is None else {"sampling_units": sample.units}),
        **({"survey_strata": sample.survey_strata} if sample.survey_strata else {}),
        "left_out": sample.left_out,
        "notes": sample.notes,
        "ranks": sample.ranks,
        "blocks": sample.blocks,
    }


def json_pieces(value: Any, margin: str = "\n") -> Iterator[str]:
    """Strict JSON, indented by two, in which a number that is not finite becomes null.

    Asked to indent, the json module holds a string for every item of the document. Here a flat list is one piece.
    """
    value = _native(value)
    inner = margin + "  "
    if not (isinstance(value, CONTAINERS) and len(value)):
        yield json.dumps(_finite(value))
    elif isinstance(value, Mapping):
        for at, (key, item) in enumerate(value.items()):
            yield ("," if at else "{") + inner
            yield f"{json.dumps(str(key))}: "
            yield from json_pieces(item, inner)
        yield margin + "}"
    elif (types := set(map(type, value))) <= {str, int, float}:
        items = list(map(_finite, value)) if float in types else value
        unbracketed = json.dumps(items, separators=(f",{inner}", ": "))[1:-1]
        yield f"[{inner}{unbracketed}{margin}]"
    else:
        for at, item in enumerate(value):
            yield ("," if at else "[") + inner
            yield from json_pieces(item, inner)
        yield margin + "]"


def as_columns(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """A record is one line's values, by name. A value that it lacks is NaN."""
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name, math.nan) for record in records] for name in names}


def as_records(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def write_csv(path: Path, batches: Iterable[Columns]) -> None:
    """Batches of the same columns, one under another. NaN becomes an empty cell."""
    with path.open("w", newline="", encoding="utf-8") as file:
        write_csv_lines(file, batches, with_header=True)


def write_csv_lines(file: IO[str] | StreamWriter, batches: Iterable[Columns], with_header: bool) -> None:
    writer = csv.writer(file, lineterminator="\n")
    cells = 0
    for index, batch in enumerate(batches):
        if index == 0 and with_header:
            writer.writerow(map(_cell, batch))
        cells += sum(map(len, batch.values()))
        if cells > LONG_FILE and (lines := _by_arrow(batch)):
            file.write(lines)
        else:
            writer.writerows(zip(*(map(_cell, _native(column)) for column in batch.values()), strict=True))


def write_nifti(volume: Array, affine: Floats, space: int, path: Path) -> None:
    """`affine` leads to mm. `space` is NIfTI's code for where those are measured from, or 0 if that is unknown."""
    import nibabel

    image: Any = nibabel.Nifti1Image(volume.astype(np.float32), affine)
    image.set_sform(affine, space)
    image.set_qform(affine, space)
    image.header.set_xyzt_units("mm")
    image.to_filename(path)


def _by_arrow(batch: Columns) -> str | None:
    from mpisurv.report.long_csv import csv_lines

    return csv_lines(batch.values(), _guarded)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return _guarded(value)
    value = _native(value)
    return None if isinstance(value, float) and math.isnan(value) else value


def _guarded(text: str) -> str:
    # The csv module may leave a lone carriage return unquoted, and it would then start a new row.
    return FORMULA.sub("'", text.replace("\r\n", "\n").replace("\r", "\n"))


def _native(value: Any) -> Any:
    return value.tolist() if isinstance(value, NUMPY_TYPES) else value


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
