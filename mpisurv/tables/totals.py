"""A row of sums or means at the foot of a table would pass for a subject."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints

FOOT_ROWS = 3  # such as sums, means and standard deviations
FEWEST_ROWS = 4  # above it
COINCIDENCE = 3e-5  # a match less likely than this is no subject


@dataclass(frozen=True)
class Foot:
    """The last rows so far that are not empty, and what they may sum up."""

    label: str | None  # of the very last, such as Total
    rows: Ints
    kept: Bools
    values: Floats  # (rows, a few columns)
    powers: Floats  # (3, columns): over all rows so far, the count, the sum and the sum of squares

    @classmethod
    def of(cls, label: str | None, filled: Bools, kept: Bools, columns: Sequence[Floats]) -> Self:
        rows = np.flatnonzero(filled)[-FOOT_ROWS:]
        values = np.array([column[rows] for column in columns], float).reshape(len(columns), len(rows)).T
        return cls(label, rows, kept[rows], values, _powers(columns))

    def after(self, earlier: "Foot | None", rows_before: int) -> "Foot":
        if earlier is None:
            return Foot(self.label, self.rows + rows_before, self.kept, self.values, self.powers)
        rows = np.append(earlier.rows, self.rows + rows_before)[-FOOT_ROWS:]
        kept = np.append(earlier.kept, self.kept)[-FOOT_ROWS:]
        values = np.vstack([earlier.values, self.values])[-FOOT_ROWS:]
        return Foot(self.label, rows, kept, values, self.powers + earlier.powers)

    def summary_row(self) -> int | None:
        """The first that would be used, and holds the sums or the means of the rows above it."""
        for at in np.flatnonzero(self.kept):
            if _sums_up(self.values[at], self.powers - _powers(list(self.values[at:].T))):
                return int(self.rows[at])
        return None


@np.errstate(all="ignore")
def _powers(columns: Sequence[Floats]) -> Floats:
    known = [column[np.isfinite(column)].astype(float) for column in columns]
    return np.array([[len(each), each.sum(), each @ each] for each in known]).reshape(-1, 3).T


@np.errstate(all="ignore")
def _sums_up(row: Floats, powers: Floats) -> bool:
    """Whether each number is its column's sum or mean, to the digits shown, and not by chance.

    A subject's number, z standard deviations from the mean, would match with a chance of about
    (width of the rounding / standard deviation) * exp(-z^2 / 2).
    """
    filled = np.isfinite(row) & (powers[0] >= FEWEST_ROWS)
    row = row[filled]
    count, total, squares = powers[:, filled]
    mean = total / count
    spread = np.sqrt(np.maximum(squares / count - mean**2, 0))
    rounding = np.array([_last_digit(value) for value in row.tolist()]) + 1e-7 * np.abs(row)
    matches = np.minimum(np.abs(row - total), np.abs(row - mean)) <= rounding / 2
    chances = np.fmin(1, rounding / spread * np.exp(-0.5 * ((row - mean) / spread) ** 2))
    return bool(matches.all() and chances.prod() < COINCIDENCE)


def _last_digit(value: float) -> float:
    return 1.0 if value.is_integer() else 10.0 ** int(Decimal(repr(value)).as_tuple().exponent)
