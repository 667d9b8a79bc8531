"""Where a rank's kept rows wait, between the reading and the writing."""

import pickle
from collections.abc import Iterator
from typing import IO

from mpisurv.tables.reading import Kept


class Spool:
    """A scratch file that has no name, and so is ours alone."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: list[int] = []
        self.sizes: list[int] = []  # of its batches

    def append(self, kept: Kept) -> None:
        self._places.append(self._file.tell())
        self.sizes.append(len(kept.rows))
        pickle.dump(kept, self._file, protocol=5)

    def clear(self) -> None:
        self._file.seek(0)
        self._places.clear()
        self.sizes.clear()

    def __getitem__(self, batch: int) -> Kept:
        self._file.seek(self._places[batch])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Kept]:
        return (self[batch] for batch in range(len(self.sizes)))
