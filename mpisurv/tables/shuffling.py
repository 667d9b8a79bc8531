"""Mixing the rows of a data file. DuckDB sorts them, from disk if they do not fit in memory."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from mpisurv.arrays import Array
from mpisurv.data.writing import RowWriter
from mpisurv.errors import InputError

BATCH_BYTES = 4 << 20
CHUNK_ROWS = 2048  # DuckDB works on so many at once, however long they are


def shuffle_rows(file: RowWriter, rows: int, seed: int, scratch: Path) -> None:
    """In place, by the MD5 of the seed and each row's number, which is the same in every version and on any machine."""
    record = np.dtype([(name, row) for name, (_, row) in file.datasets.items()])
    step = max(1, BATCH_BYTES // record.itemsize)
    schema = pa.schema({"row": pa.int64(), "record": pa.binary(record.itemsize)})

    def packed() -> Iterator[pa.RecordBatch]:
        for start in range(0, rows, step):
            records = np.empty(min(step, rows - start), record)
            for name, values in file.read(start, len(records)).items():
                records[name] = values
            blobs = pa.Array.from_buffers(schema.types[1], len(records), [None, pa.py_buffer(records.tobytes())])
            yield pa.record_batch([records["row"].copy(), blobs], schema=schema)

    def unpacked(batch: pa.RecordBatch) -> dict[str, Array]:
        records = np.frombuffer(b"".join(batch["record"].to_pylist()), record)
        return {name: records[name] for name in file.datasets}

    limits: dict[str, Any] = {"memory_limit": f"{(300 << 20) + 8 * CHUNK_ROWS * record.itemsize}B", "threads": 1}
    try:
        with (
            TemporaryDirectory(dir=scratch) as folder,
            duckdb.connect(config=limits | {"temp_directory": folder}) as db,
        ):
            db.register("stored", pa.RecordBatchReader.from_batches(schema, packed()))
            db.execute("SET enable_progress_bar = false")
            mixed = db.sql(f"""SELECT record FROM stored ORDER BY md5_number('{seed:d}:' || "row")""")
            file.write_all(map(unpacked, mixed.to_arrow_reader(step)))  # no row comes until all are read
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise InputError(f"Cannot shuffle the rows in {scratch}. {str(error).splitlines()[0]}") from error
