"""A score with its sampling error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.model.fit import Z95
from mpisurv.parallel.comm import Comm


@dataclass(frozen=True)
class Influenced:
    """A score, and how much each local row moves it. Differences of influences give paired intervals."""

    value: float  # NaN if there is nothing to score
    influence: Floats

    @classmethod
    def nothing(cls, rows: int) -> "Influenced":
        return cls(np.nan, np.zeros(rows))

    @classmethod
    def of_pairs(cls, concordant: Floats, comparable: Floats, comm: Comm) -> "Influenced":
        """From each row's pairs, in which it is either member. Collective."""
        good, total = comm.sum([concordant.sum(), comparable.sum()]) / 2
        if total < 1e-9:
            return cls.nothing(len(comparable))
        return cls(float(good / total), (concordant - good / total * comparable) / total)

    @classmethod
    def mean(cls, folds: Sequence["Influenced"], sizes: Sequence[int]) -> "Influenced":
        """Over the folds that have something to score. Pairs never span folds, whose models differ."""
        scored = [(fold, size) for fold, size in zip(folds, sizes, strict=True) if not np.isnan(fold.value)]
        if not scored:
            return cls.nothing(0)
        total = sum(size for _, size in scored)
        influence = np.concatenate([fold.influence * size / total for fold, size in scored])
        return cls(sum(fold.value * size for fold, size in scored) / total, influence)

    def __sub__(self, other: "Influenced") -> "Influenced":
        return Influenced(self.value - other.value, self.influence - other.influence)

    def estimate(self, comm: Comm) -> "Estimate":
        """The infinitesimal jackknife. Collective."""
        error = float(np.sqrt(comm.sum(self.influence @ self.influence)))
        return Estimate(self.value, np.nan if np.isnan(self.value) else error)


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.value - Z95 * self.standard_error, self.value + Z95 * self.standard_error
