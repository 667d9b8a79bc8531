"""Memory maps that are safe to read. A plain one kills its process, by SIGBUS, if another cuts the file short."""

import fcntl
import mmap
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def mapped(handle: int, start: int, size: int) -> Iterator[memoryview | None]:
    """Bytes of an open file, under a lease, which makes any writer wait until the end of the block.

    None where there can be no lease or no map: off Linux, on many network file systems, or in another user's file.
    """
    own = os.dup(handle)  # which stays valid if the file is closed first
    try:
        yield _leased_map(own, start, size)
    finally:
        end_lease(own)
        os.close(own)


def end_lease(handle: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # there is none
            fcntl.fcntl(handle, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _leased_map(handle: int, start: int, size: int) -> memoryview | None:
    if sys.platform != "linux":
        return None
    spare = start % mmap.ALLOCATIONGRANULARITY
    try:
        fcntl.fcntl(handle, fcntl.F_SETSIG, signal.SIGURG)  # a waiting writer sends this. The usual SIGIO would kill.
        fcntl.fcntl(handle, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        window = mmap.mmap(handle, spare + size, mmap.MAP_PRIVATE, mmap.PROT_READ, offset=start - spare)
    except (OSError, ValueError):  # the second, if the file is already too short
        return None
    return memoryview(window)[spare:]
