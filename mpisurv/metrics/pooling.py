"""The mean of a score over the folds, with its standard error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.folds import Folds
from mpisurv.design.outcomes import Outcomes
from mpisurv.metrics.estimate import Estimate, Influenced
from mpisurv.metrics.integrated import INTEGRATED
from mpisurv.numerics.sorting import sort_in_place
from mpisurv.parallel.comm import Comm


def is_error(score: str) -> bool:
    """A mean over rows, of which less is better. The other scores are shares of pairs."""
    return score.startswith("brier") or score == INTEGRATED


@dataclass(frozen=True)
class Pool:
    """All the folds' rows. Those that are `timed` have scores at a time."""

    comm: Comm
    outcomes: Outcomes
    folds: Folds
    timed: Bools

    @property
    def has_independent_rows(self) -> bool:
        """If so, a variance is a sum over the folds. Otherwise a cluster or a survey's stratum may span them."""
        return self.outcomes.units is None or self.outcomes.units.are_rows

    def condensed(self, score: Influenced, rows: Outcomes) -> Influenced:
        """What `mean` needs of the score of a fold with these rows: if it can be, a single influence for them all."""
        if not self.has_independent_rows:
            return score
        return Influenced(score.value, np.sqrt([score.sum_of_squares(rows)]))

    def mean(self, score: str, by_fold: Sequence[Influenced]) -> Estimate:
        """Of the `condensed` scores. Collective."""
        worth = self._worth(score)
        sizes = self.fold_totals(worth)
        mean = Influenced.mean(by_fold, sizes.tolist())
        if self.has_independent_rows:
            return mean.estimate(self.comm)
        rows = self.outcomes[self._by_fold]
        if rows.units and rows.units.cluster is not None and not np.isnan(mean.value):
            # A fold's influences add up to zero, so that of few clusters hides much of their spread, and that of one
            # hides all. Their share in the fold's distance from the mean restores it.
            distances = np.array([each.value for each in by_fold]) - mean.value
            shifts = np.nan_to_num(distances) / sizes[~np.isnan(distances)].sum()
            mean.influence[:] += (worth * shifts[self.folds.membership])[self._by_fold]
        return mean.estimate(self.comm, rows)

    def mean_errors(self, by_fold: Floats) -> Floats:
        """Of (folds, scores), with the folds weighted as for a Brier score. Collective."""
        sizes = self.fold_totals(self._worth("brier"))
        return sizes @ by_fold / sizes.sum()

    def fold_totals(self, values: Array) -> Floats:
        """From a value for each local row. Collective."""
        return self.comm.sum(np.bincount(self.folds.membership, values, len(self.folds.names)))

    @cached_property
    def _by_fold(self) -> Ints:
        """The rows of each fold in turn, which is the order of the influences on a mean."""
        return sort_in_place(self.folds.membership.copy())

    def _worth(self, score: str) -> Array:
        """What each row adds to its fold's weight in the mean. A score made of pairs is worth as much as its events."""
        worth = self.timed if is_error(score) else self.outcomes.event
        if score.startswith("auc"):
            worth = worth & self.timed
        return worth if self.outcomes.weight is None else worth * self.outcomes.weight
