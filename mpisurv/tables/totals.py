"""A row of sums or means at the foot of a table would pass for a subject."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints

FOOT_ROWS = 3  # such as sums, means and standard deviations
FEWEST_ROWS = 4  # above it
COINCIDENCE = 3e-5  # a match less likely than this is no subject


@dataclass(frozen=True)
class Sums:
    """Over the cells that hold a number. Each array has an entry for each of a few columns."""

    count: Floats
    total: Floats
    squares: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, columns: Sequence[Floats]) -> Self:
        known = [column[np.isfinite(column)].astype(float) for column in columns]
        return cls(
            count=np.array([len(cells) for cells in known], float),
            total=np.array([cells.sum() for cells in known]),
            squares=np.array([cells @ cells for cells in known]),
        )

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.count + other.count, self.total + other.total, self.squares + other.squares)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.count - other.count, self.total - other.total, self.squares - other.squares)


@dataclass(frozen=True)
class Foot:
    """The last rows so far that are not empty, and what they may sum up."""

    label: str | None  # of the very last, such as Total
    rows: Ints
    kept: Bools
    values: Floats  # (rows, a few columns)
    sums: Sums  # over all rows so far, these included

    @classmethod
    def of(cls, label: str | None, filled: Bools, kept: Bools, columns: Sequence[Floats]) -> Self:
        rows = np.flatnonzero(filled)[-FOOT_ROWS:]
        values = np.array([column[rows] for column in columns], float).reshape(len(columns), len(rows)).T
        return cls(label, rows, kept[rows], values, Sums.of(columns))

    def after(self, earlier: "Foot | None", rows_before: int) -> "Foot":
        """That of these rows, when they follow so many earlier ones."""
        if earlier is None:
            return replace(self, rows=self.rows + rows_before)
        rows = np.append(earlier.rows, self.rows + rows_before)[-FOOT_ROWS:]
        kept = np.append(earlier.kept, self.kept)[-FOOT_ROWS:]
        values = np.vstack([earlier.values, self.values])[-FOOT_ROWS:]
        return Foot(self.label, rows, kept, values, self.sums + earlier.sums)

    def summary_row(self) -> int | None:
        """The first that would be used, and holds the sums or the means of the rows above it."""
        for at in np.flatnonzero(self.kept):
            above = self.sums - Sums.of(list(self.values[at:].T))
            if _sums_up(self.values[at], above):
                return int(self.rows[at])
        return None


@np.errstate(all="ignore")
def _sums_up(row: Floats, above: Sums) -> bool:
    """Whether each number is its column's sum or mean, to the digits shown, and not by chance.

    A subject's number, z standard deviations from the mean, would match with a chance of about

        (width of the rounding / standard deviation) * exp(-z^2 / 2).
    """
    judged = np.isfinite(row) & (above.count >= FEWEST_ROWS)
    row = row[judged]
    count = above.count[judged]
    total = above.total[judged]
    mean = total / count
    spread = np.sqrt(np.maximum(above.squares[judged] / count - mean**2, 0))

    rounding = np.array([_last_digit(value) for value in row.tolist()]) + 1e-7 * np.abs(row)  # float32's too
    matches = np.minimum(np.abs(row - total), np.abs(row - mean)) <= rounding / 2
    z = (row - mean) / spread
    chances = np.fmin(1, rounding / spread * np.exp(-0.5 * z**2))
    return bool(matches.all() and chances.prod() < COINCIDENCE)


def _last_digit(value: float) -> float:
    """Its place value: 0.01 for 3.25."""
    return 1.0 if value.is_integer() else 10.0 ** int(Decimal(repr(value)).as_tuple().exponent)
