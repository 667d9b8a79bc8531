"""A score with its sampling error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.design.outcomes import Outcomes
from mpisurv.inference.sandwich import robust_variance
from mpisurv.metrics.pairs import NO_PAIRS, PairSums
from mpisurv.model.fit import Z95
from mpisurv.parallel.comm import Comm


@dataclass(frozen=True)
class Influenced:
    """A score, and how much each local row moves it. Differences of influences give paired intervals."""

    value: float  # NaN if there is nothing to score
    influence: Floats  # which includes the row's weight or count

    @classmethod
    def nothing(cls, rows: int) -> "Influenced":
        return cls(np.nan, np.zeros(rows))

    @classmethod
    def of_pairs(cls, sums: PairSums, comm: Comm) -> "Influenced":
        """The share C of pairs that are concordant. Overwrites the `sums`. Collective.

        influence = (the row's concordant pairs - C x its comparable pairs) / all comparable pairs
        """
        influence, comparable = sums.concordant, sums.comparable
        good, total = comm.sum([sums.concordant.sum(), comparable.sum()]) / 2
        if total < NO_PAIRS:
            return cls.nothing(len(comparable))
        value = float(good / total)
        comparable *= value
        influence -= comparable
        influence /= total
        return cls(value, influence)

    @classmethod
    def mean(cls, folds: Sequence["Influenced"], sizes: Sequence[float]) -> "Influenced":
        """Over the folds that have something to score. Pairs never span folds, whose models differ.

        The influences are those of every fold's rows in turn.
        """
        is_scored = ~np.isnan([fold.value for fold in folds])
        worths = np.where(is_scored, sizes, 0.0)
        if not worths.any():
            return cls.nothing(sum(len(fold.influence) for fold in folds))
        shares = worths / worths.sum()
        influence = np.concatenate([fold.influence * share for fold, share in zip(folds, shares, strict=True)])
        return cls(float(np.nan_to_num([fold.value for fold in folds]) @ shares), influence)

    def among(self, chosen: Bools) -> "Influenced":
        """As a score of more rows, of which these were chosen."""
        if chosen.all():
            return self
        influence = np.zeros(len(chosen))
        influence[chosen] = self.influence
        return Influenced(self.value, influence)

    def __sub__(self, other: "Influenced") -> "Influenced":
        return Influenced(self.value - other.value, self.influence - other.influence)

    def sum_of_squares(self, rows: Outcomes | None) -> float:
        """This rank's share of the variance, if the `rows` are independent."""
        if rows is not None and rows.is_counted and not rows.units:  # each of a row's w subjects has influence / w
            return float(self.influence @ (self.influence / rows.weights))
        return float(self.influence @ self.influence)

    def estimate(self, comm: Comm, rows: Outcomes | None = None) -> "Estimate":
        """The infinitesimal jackknife, over any units or counts that the `rows` have. Collective."""
        if rows is not None and rows.units:
            variance = robust_variance(rows.units, lambda: [(slice(None), self.influence[:, None])], 1, comm).item()
        else:
            variance = comm.sum(self.sum_of_squares(rows)).item()
        return Estimate(self.value, np.nan if np.isnan(self.value) else max(variance, 0.0) ** 0.5)


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.value - Z95 * self.standard_error, self.value + Z95 * self.standard_error
