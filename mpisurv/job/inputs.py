"""Noticing that an input has changed under a job, which would otherwise answer from a mixture of two files.

Stamps are never compared between ranks, since each host may have its own copy of a file. Instead rank 0 stamps every
file before the others open any, and checks them all once the others have stamped theirs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mpisurv.errors import Halt, InputChanged


class _State(NamedTuple):
    inode: int
    size: int
    modified: int  # in nanoseconds


class Stamp:
    """The state of the file at a path. Take it before opening the file, and check it before using what was read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._first = self._state()

    @property
    def size(self) -> int:
        return self._first.size if self._first else 0

    def check(self) -> None:
        if self._state() != self._first:
            raise InputChanged(
                f"{self.path} was changed, replaced or removed while it was being read. "
                "Wait until nothing is writing it, and run again."
            )

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check at the end. A change also explains any failure inside better than the failure itself does."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, Halt) and error.is_shared):
                self.check()
            raise
        self.check()

    def _state(self) -> _State | None:
        try:
            status = self.path.stat()
        except OSError:  # a site's file may be visible only on its own host
            return None
        return _State(status.st_ino, status.st_size, status.st_mtime_ns)
