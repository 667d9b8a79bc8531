"""What every source of a table gives."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from mpisurv.arrays import Bools
from mpisurv.errors import InputError
from mpisurv.parallel.comm import Comm

MOST_ROWS = 70_000  # in a batch of one column

Wanted = Mapping[int, str | None]  # the positions of columns, with a decimal mark for each that is likely plain numbers


@dataclass(frozen=True)
class Origin:
    """The file that some rows came from, which names them in messages. `row` counts from 0."""

    path: Path
    position: int = 0  # among the table's files
    is_alone: bool = True
    header_lines: int | None = None  # in a format that has lines

    def row_name(self, row: int, cell: str) -> str:
        """For example: row 8 (line 11: '<0.1')."""
        details = [] if self.header_lines is None else [f"line {self.header_lines + row + 1}"]
        details += [repr(cell[:40])] if cell else []
        name = f"row {row + 1}" if self.is_alone else f"row {row + 1} of {self.path}"
        return f"{name} ({': '.join(details)})" if details else name

    def line_name(self, row: int) -> str:
        return f"{'Line' if self.header_lines else 'Row'} {(self.header_lines or 0) + row + 1} of {self.path}"


@dataclass(frozen=True)
class Sighting:
    """Some rows with the same thing amiss."""

    count: int
    row: int  # the first
    text: str  # its cell or, for a flawed line, the rest of a sentence about it


@dataclass(frozen=True)
class Batch:
    rows: int
    cells: Mapping[Any, Any]  # as `Column.of` takes them: by position from a source, and by name for a reader
    origin: Origin = field(default_factory=lambda: Origin(Path()))
    empty: Bools | None = None  # the rows with no cell in any column, in use or not
    flaws: Mapping[str, Sighting] = field(default_factory=dict)  # lines that are "ragged", or have a stray "quote"
    summary_label: str | None = None  # such as Total, on the last row that is not empty
    encodings: Sequence[str] = ()  # that its text was found to have, if that was open
    has_locale: bool = False  # whether 1.234 might be a thousand and more
    notes: Sequence[str] = ()


class Source(Protocol):
    """One file."""

    @property
    def names(self) -> Sequence[str]:
        """A column with no name has an empty one."""

    @property
    def header_lines(self) -> int | None: ...

    def batches(self, positions: Wanted, rows: int, team: Comm) -> Iterator[Batch]:
        """This rank's share, of about `rows` each. Rank order is row order. Collective, before the first batch."""


def batch_rows(columns: int) -> int:
    """A batch should be small, but each of its columns has an overhead, which takes many rows to pay for."""
    return math.ceil(MOST_ROWS / math.sqrt(max(columns, 1)))


@contextmanager
def explained(path: Path, *failures: type[Exception]) -> Iterator[None]:
    failures += (OSError,)
    try:
        yield
    except MemoryError:  # Arrow's is among its failures too
        raise
    except UnicodeError as error:
        raise not_text(path) from error
    except failures as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(f"Cannot read {path} as a table: {cause}. Is it whole, and its extension right?") from error


def not_text(path: Path) -> InputError:
    return InputError(
        f"Cannot read {path} as text. If it is text, name its encoding with --encoding, such as cp1250 or utf-16-le. "
        "If not, give it the extension of its format, such as .parquet, .xlsx or .dta."
    )
