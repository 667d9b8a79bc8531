"""The one error that a user can fix, and the phrases that messages share."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

MOST_FAULTS = 20
OUT_OF_MEMORY = (
    "Out of memory. Give each rank more, or spread the rows over more hosts. docs/cluster.md says how much is needed."
)
SHORTAGES = {
    errno.ENOMEM: OUT_OF_MEMORY,
    errno.ENOSPC: "A disk is full. Make room, or write elsewhere.",
    errno.EDQUOT: "A disk quota is used up. Make room, or write elsewhere.",
    errno.EMFILE: "Too many files are open. Raise the limit, with `ulimit -n`.",
}


class Exit(IntEnum):
    OK = 0
    BAD_INPUT = 2
    NOT_CONVERGED = 3
    BUG = 70
    PAUSED = 75
    INTERRUPTED = 130


class Halt(Exception):
    """An orderly end, with one message, that all ranks share."""

    is_shared = False  # once it is, the other ranks are raising it too, and no other may take its place


class InputError(Halt, ValueError):
    """Bad data or options. The message names the cause and the remedy."""


class TooEarly(InputError):
    """Nothing can be estimated from these rows, though more of them may change that."""


class CheckpointError(Halt):
    """A checkpoint cannot be read or written. Unlike bad input, it is no fault of the method being fitted."""


class InputChanged(Halt):
    """A file changed as it was read. That too is no fault of the method being fitted."""


class Shortage(Halt):
    """The machine has run out of something."""


class Stranded(Exception):
    """A shortage in the middle of a collective, where the other ranks cannot be told of it."""


class Paused(Halt):
    """Stopped early on a signal, and ready to resume."""


def bad_rows(column: str, problem: str, count: int, first: str, remedy: str) -> InputError:
    """For example: "Column 'time' is negative in 2 rows, first in row 7. Correct ..."."""
    where = first if count == 1 else f"first in {first}"
    rows = "1 row:" if count == 1 else f"{count:,} rows,"
    return InputError(f"Column {column!r} {problem} in {rows} {where}. {remedy}")


def refuse_all(source: str, faults: Sequence[InputError]) -> None:
    """Raise any faults as one error, so that a single round of corrections will do."""
    if len(faults) == 1:
        raise faults[0]
    if faults:
        lines = [f"  ({number}) {fault}" for number, fault in enumerate(faults[:MOST_FAULTS], 1)]
        shown = f" The first {MOST_FAULTS} are these." if len(faults) > MOST_FAULTS else ""
        kind = TooEarly if all(isinstance(fault, TooEarly) for fault in faults) else InputError
        raise kind("\n".join([f"There are {len(faults):,} faults in {source}.{shown}", *lines]))


@contextmanager
def writing(what: object) -> Iterator[None]:
    """A full disk or a read-only folder is the user's to fix, and no bug."""
    try:
        yield
    except RuntimeError as error:  # how HDF5 reports a failure to flush
        _keep_shared_halt(error)
        if found := re.search(r"errno = (\d+)", str(error)):
            raise InputError(f"Cannot write {what}: {os.strerror(int(found[1]))}.") from error
        raise
    except OSError as error:
        _keep_shared_halt(error)
        raise InputError(f"Cannot write {what}: {os.strerror(error.errno) if error.errno else error}.") from error


def _keep_shared_halt(error: BaseException | None) -> None:
    """Closing a file can fail on the way out of a halt. The other ranks are leaving, and would hear of no new one."""
    while error and not isinstance(error, Halt):
        error = error.__context__
    if isinstance(error, Halt) and error.is_shared:
        raise error


@contextmanager
def naming_shortages() -> Iterator[None]:
    """Running out of memory, disk or files is no bug, wherever it happens."""
    try:
        yield
    except MemoryError as error:
        raise Shortage(OUT_OF_MEMORY) from error
    except OSError as error:
        if error.errno in SHORTAGES:
            raise Shortage(SHORTAGES[error.errno]) from error
        raise


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 12) -> str:
    """Quoted names between commas, cut short after `most`."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def require_among(flag: str, value: str, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise InputError(f"{flag} must be one of {listed(allowed)}, not {value!r}.")
