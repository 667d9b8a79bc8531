"""Where a rank's kept rows wait, between the reading and the writing."""

import pickle
from collections.abc import Iterator
from typing import IO

import numpy as np

from mpisurv.tables.reading import Kept


class Spool:
    """A scratch file that has no name, and so is ours alone."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: list[int] = []
        self.sizes: list[int] = []  # of its batches
        self.not_float32: set[str] = set()  # the columns that came in any other type, in any batch

    def append(self, kept: Kept) -> None:
        self._places.append(self._file.tell())
        self.sizes.append(len(kept.rows))
        self.not_float32.update(name for name, column in kept.columns.items() if column.values.dtype != np.float32)
        pickle.dump(kept, self._file, protocol=5)

    def clear(self) -> None:
        self._file.seek(0)
        self._places.clear()
        self.sizes.clear()
        self.not_float32.clear()

    def __getitem__(self, batch: int) -> Kept:
        self._file.seek(self._places[batch])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Kept]:
        return (self[batch] for batch in range(len(self.sizes)))
