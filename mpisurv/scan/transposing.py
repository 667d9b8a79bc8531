"""From each rank's rows of every column, to each rank's own columns of every row."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.errors import writing
from mpisurv.job import progress
from mpisurv.job.scratch import in_scratch, scratch_file
from mpisurv.parallel.comm import Comm

TALL_BYTES = 16 << 20


@dataclass(frozen=True)
class ColumnStore:
    """A copy of this rank's x in which each tile is transposed, so that a run of columns is one read a tile."""

    comm: Comm
    file: IO[bytes]
    kind: np.dtype[Any]
    width: int
    tiles: Sequence[slice]
    rows_by_rank: Sequence[int]

    def whole_columns(self, wanted: Sequence[Ints]) -> Floats:
        """Rank r gets (wanted[r], all rows). Collective."""
        sent = self._read(np.concatenate(wanted))
        counts = np.array([len(each) * sent.shape[1] for each in wanted], np.int64)
        received, arriving = self.comm.exchange(sent.ravel(), counts)
        pieces = zip(np.split(received, np.cumsum(arriving)[:-1]), self.rows_by_rank, strict=True)
        return np.hstack([piece.reshape(len(wanted[self.comm.rank]), rows) for piece, rows in pieces], dtype=float)

    def _read(self, columns: Ints) -> Array:
        """(columns, this rank's rows)"""
        found = np.empty((len(columns), self.rows_by_rank[self.comm.rank]), self.kind)
        starts = np.flatnonzero(np.diff(columns, prepend=-2) != 1).tolist()  # of runs of neighbouring columns
        for start, stop in zip(starts, [*starts[1:], len(columns)], strict=False):
            for rows in self.tiles:
                height = rows.stop - rows.start
                cells_before = rows.start * self.width + int(columns[start]) * height
                self.file.seek(cells_before * self.kind.itemsize)
                content = self.file.read((stop - start) * height * self.kind.itemsize)
                found[start:stop, rows] = np.frombuffer(content, self.kind).reshape(-1, height)
        return found


@contextmanager
def column_store(blocks: Blocks) -> Iterator[ColumnStore]:
    """One pass over x, however many times its columns are then asked for. Collective."""
    comm = blocks.comm
    kind = np.dtype(np.float64 if comm.any(not blocks.is_float32) else np.float32)
    width = blocks.schema.width
    tiles = []
    with scratch_file() as file:
        with progress.stage("transposing"), writing(in_scratch("a copy of the covariates")):
            for rows, pieces in _tall_tiles(blocks, kind):
                tile = np.empty((width, rows.stop - rows.start), kind)
                np.concatenate(pieces, axis=1, out=tile)
                file.write(tile.data)
                del tile  # before the next is gathered
                tiles.append(rows)
            file.flush()
        yield ColumnStore(comm, file, kind, width, tiles, comm.collect(len(blocks)))


def _tall_tiles(blocks: Blocks, kind: np.dtype[Any]) -> Iterator[tuple[slice, list[Array]]]:
    """Runs of transposed tiles. A tile of very wide data has a few rows, and would make every later read tiny."""
    start = 0
    pieces = []
    for rows, x in blocks.tiles():
        pieces.append(x.astype(kind).T)
        if rows.stop == len(blocks) or (rows.stop - start) * x.shape[1] * kind.itemsize >= TALL_BYTES:
            yield slice(start, rows.stop), pieces
            start = rows.stop
            pieces = []
