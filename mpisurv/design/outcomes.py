"""Follow-up times, how they ended, and how the rows were drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints


class Totals(NamedTuple):
    """One part of a robust variance: sign x the sum, over the keys, of (the total of factor x influence)^2."""

    keys: Ints | None  # None if each row is alone
    factor: Floats | None  # of each row; None if it is one
    sign: int


@dataclass(frozen=True)
class Units:
    """The independent draws on which robust errors rest: clusters or else rows, perhaps within a survey's strata.

    Each array has an entry for each row. A key stands for the same label on every rank.
    """

    cluster: Ints | None = None  # keys
    stratum: Ints | None = None  # keys
    drawn: Floats | None = None  # the units in the row's stratum, with any whose rows were all left out

    @property
    def are_rows(self) -> bool:
        """Whether each row is a draw of its own, so that a variance is a plain sum of squares."""
        return self.cluster is None and self.drawn is None

    def moved(self, move: Callable[[Array], Array]) -> "Units":
        """After each array is indexed, or sent to other ranks."""
        return Units(**{name: move(column) for name, column in vars(self).items() if column is not None})

    def keyed(self, first_row: int, rows: int) -> "Units":
        """With each row as its own cluster if it has no other, for when its influence comes in two pieces."""
        return self if self.cluster is not None else replace(self, cluster=np.arange(first_row, first_row + rows))

    @property
    def totals(self) -> list[Totals]:
        """With z a unit's total influence, the variance is the sum of z z'.

        In a survey's stratum of n units, whose z add up to Z, it is n / (n - 1) x (the sum of z z' - Z Z' / n).
        """
        if self.drawn is None:
            return [Totals(self.cluster, None, 1)]
        of_units = Totals(self.cluster, np.sqrt(self.drawn / (self.drawn - 1)), 1)
        of_strata = Totals(self.stratum, 1 / np.sqrt(self.drawn - 1), -1)
        return [of_units, of_strata]


@dataclass(frozen=True)
class Outcomes:
    """Row i is at risk on (entry[i], time[i]], and then has the event or is censored.

    The scale may be time, log time, or the residuals of a fit. Copy it only with `replace`, so that no field is lost.
    """

    time: Floats
    event: Bools
    entry: Floats | None = None
    weight: Floats | None = None  # of each row in every sum. Those of sampling have a mean of about one.
    is_counted: bool = False  # whether a weight is how many times the row occurs, and so no weight of sampling
    units: Units | None = None  # just when the errors are robust
    competing: Array | None = None  # from 1, which of the schema's `causes` ended a row that had no event; or else 0

    @classmethod
    def unknown(cls, rows: int) -> "Outcomes":
        """For rows that are only to be predicted: all stand as censored at zero."""
        return cls(np.zeros(rows), np.zeros(rows, bool))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Bools | Ints) -> "Outcomes":
        return self.moved(lambda column: column[rows])

    def moved(self, move: Callable[[Array], Array]) -> "Outcomes":
        """After each array is indexed, or sent to other ranks."""
        return replace(
            self,
            time=move(self.time),
            event=move(self.event),
            entry=None if self.entry is None else move(self.entry),
            weight=None if self.weight is None else move(self.weight),
            units=self.units and self.units.moved(move),
            competing=None if self.competing is None else move(self.competing),
        )

    @property
    def weights(self) -> Floats:
        """Ones, which take no memory, if there are none."""
        return np.broadcast_to(1.0, len(self)) if self.weight is None else self.weight

    @property
    def is_weighted(self) -> bool:
        """By weights of sampling, under which a row is still one subject."""
        return self.weight is not None and not self.is_counted

    @property
    def unweighted(self) -> "Outcomes":
        """The subjects that were seen: with any counts, and without weights of sampling."""
        return replace(self, weight=None) if self.is_weighted else self

    def of_cause(self, cause: int) -> "Outcomes":
        """With this competing cause as the event, and all else as censoring."""
        return replace(self, event=np.asarray(self.competing) == cause, competing=None)

    @property
    def of_any_cause(self) -> "Outcomes":
        """With every competing cause as an event too, so that only true censoring is left."""
        if self.competing is None:
            return self
        return replace(self, event=self.event | (self.competing > 0), competing=None)

    def subjects(self, chosen: Bools | None = None) -> int:
        """How many were seen in this rank's rows, or in the chosen ones."""
        if self.is_counted:
            return round(self.weights.sum(where=True if chosen is None else chosen))
        return len(self) if chosen is None else int(np.count_nonzero(chosen))

    def subjects_by_cause(self, causes: Sequence[str]) -> dict[str, int]:
        """In this rank's rows, those with each competing event."""
        if self.competing is None:
            return {}
        return {cause: self.subjects(self.competing == at) for at, cause in enumerate(causes, 1)}

    def over(self, spread: Floats) -> "Outcomes":
        return replace(self, time=self.time / spread, entry=None if self.entry is None else self.entry / spread)

    def minus(self, fitted: Floats | float) -> "Outcomes":
        return replace(self, time=self.time - fitted, entry=None if self.entry is None else self.entry - fitted)

    def logged(self) -> "Outcomes":
        """On the log scale, where entry at time zero is minus infinity."""
        with np.errstate(divide="ignore"):
            return replace(self, time=np.log(self.time), entry=None if self.entry is None else np.log(self.entry))


def strata_or_zeros(strata: Ints | None, rows: int) -> Ints:
    """Each row's stratum. With none, all the rows are in one."""
    return np.zeros(rows, np.int64) if strata is None else strata.astype(np.int64, copy=False)
