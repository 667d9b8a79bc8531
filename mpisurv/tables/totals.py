"""A last row of sums or means would pass for a subject."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np

from mpisurv.arrays import Floats

FEWEST_ROWS = 4
COINCIDENCE = 1e-4  # a match less likely than this is no subject


@dataclass(frozen=True)
class LastRow:
    """The last row so far that is not empty, and what it may sum up."""

    row: int
    label: str | None  # such as Total
    values: Floats  # in a few columns; none if the row is left out anyway
    powers: Floats  # (3, columns): over all rows so far, the count, the sum and the sum of squares

    @classmethod
    def of(cls, row: int, label: str | None, columns: Sequence[Floats], is_kept: bool) -> Self:
        known = [column[np.isfinite(column)].astype(float) for column in columns]
        with np.errstate(over="ignore", invalid="ignore"):
            powers = np.array([[len(each), each.sum(), each @ each] for each in known]).reshape(-1, 3).T
        return cls(row, label, np.array([column[row] if is_kept else np.nan for column in columns], float), powers)

    def after(self, earlier: "LastRow | None", rows_before: int) -> Self:
        return replace(self, row=self.row + rows_before, powers=self.powers + (earlier.powers if earlier else 0))

    def sums_up_the_rest(self) -> bool:
        """Whether each number is the sum or the mean of those above it, to the digits shown, and not by chance.

        A subject's number, z standard deviations from the mean, would match with a chance of about
        (width of the rounding / standard deviation) * exp(-z^2 / 2).
        """
        filled = np.isfinite(self.values) & (self.powers[0] > FEWEST_ROWS)
        last = self.values[filled]
        with np.errstate(all="ignore"):
            count, total, squares = self.powers[:, filled] - [last**0, last, last**2]
            mean = total / count
            spread = np.sqrt(np.maximum(squares / count - mean**2, 0))
            rounding = np.array([_last_digit(value) for value in last.tolist()]) + 1e-7 * np.abs(last)
            matches = np.minimum(np.abs(last - total), np.abs(last - mean)) <= rounding / 2
            chances = np.fmin(1, rounding / spread * np.exp(-0.5 * ((last - mean) / spread) ** 2))
        return bool(matches.all() and chances.prod() < COINCIDENCE)


def _last_digit(value: float) -> float:
    return 1.0 if value.is_integer() else 10.0 ** int(Decimal(repr(value)).as_tuple().exponent)
