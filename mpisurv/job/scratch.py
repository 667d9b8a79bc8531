"""A rank's own bytes, kept for later in its run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO

HELD_BYTES = 32 << 20  # any more go to disk


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """It has no name, so nothing is left behind, even by a rank that is killed."""
    file = SpooledTemporaryFile(HELD_BYTES)  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # closing tries a failed write again, and would hide its error
            file.close()


def in_scratch(what: str) -> str:
    """For the message if it cannot be written."""
    return f"{what} in {gettempdir()} (set TMPDIR to choose another folder)"
