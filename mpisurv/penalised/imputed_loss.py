"""Buckley and James's estimating equation for many fits at once, each with its own law of the residuals."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.censoring.imputation import ResidualGrid, ResidualLaw, event_sums
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.metrics.gehan import gehan_loss
from mpisurv.parallel.comm import Comm
from mpisurv.penalised.columns import Tiles
from mpisurv.penalised.loss import ALL, LossValues, gram, in_place

NODES = 512
LEAST_VARIANCE = 0.1  # of that of log time. A fit with more columns than rows can leave none.


@dataclass(frozen=True)
class ImputedLoss:
    """The penalty is added to half the mean square of the imputed residuals. Rows stay where they are."""

    comm: Comm
    membership: Ints
    sizes: Floats
    logged: Outcomes
    least_variance: float
    name: str = "Gehan's loss"
    route: str = "sums"

    @classmethod
    def of(cls, blocks: Blocks, membership: Ints, sizes: Floats) -> Self:
        """Collective."""
        logged = blocks.logged()
        mean, square = blocks.comm.sum([logged.weights @ logged.time, logged.weights @ logged.time**2]) / sizes[ALL]
        return cls(blocks.comm, membership, sizes, logged, LEAST_VARIANCE * (square - mean**2))

    def arranged(self, tiles: Tiles, width: int, dtype: type) -> Array:
        return in_place(tiles, len(self.logged), width, dtype)

    def at_own_rows(self, values: Floats) -> Floats:
        return values

    def evaluate(self, predictors: Array, folds: Ints, residuals: Array) -> LossValues:
        """Three Allreduces serve all the fits."""
        each = [self._residuals(predictor, fold) for predictor, fold in zip(predictors, folds, strict=True)]
        laws = self._laws(each)
        for at, (own, law) in enumerate(zip(each, laws, strict=True)):
            np.multiply(law.imputed(own), own.weights, out=residuals[at], casting="same_kind")
        return LossValues(None, np.array([max(law.variance, self.least_variance) for law in laws]))

    def information(self, x: Array, predictor: Floats, fold: int) -> Floats:
        """As under a normal law, with hazard h: an event counts as one, and a row censored at z as h(z) (h(z) - z)."""
        residuals = self._residuals(predictor, fold)
        [law] = self._laws([residuals])
        z = np.clip((residuals.time - law.mean) / np.sqrt(max(law.variance, 1e-100)), -10, 10)
        hazard = np.exp(-(z**2) / 2 - log_ndtr(-z)) / np.sqrt(2 * np.pi)
        weights = residuals.weights * np.where(residuals.event, 1, hazard * (hazard - z))
        sums = self.comm.sum(np.append(weights.astype(x.dtype) @ x, weights.sum()))
        of_x, total = sums[:-1], sums[-1]
        return self.comm.sum(gram(x, weights)) - np.outer(of_x, of_x / total)  # with the intercept projected out

    def held_out(self, predictors: Array) -> Floats:
        return np.array([gehan_loss(self.logged.minus(predictor), self.comm).value for predictor in predictors])

    def _residuals(self, predictor: Array, fold: int) -> Outcomes:
        return replace(self.logged.minus(predictor), weight=self.logged.weights * (self.membership != fold))

    def _laws(self, each: list[Outcomes]) -> list[ResidualLaw]:
        comm = self.comm
        sums = comm.sum([event_sums(own) for own in each])
        used = (own.time[own.weights > 0] for own in each)
        extents = comm.max([[-values.min(initial=np.inf), values.max(initial=-np.inf)] for values in used])
        grids = [
            ResidualGrid.spanning(own, (-low, high), NODES) for own, (low, high) in zip(sums, extents, strict=True)
        ]
        counts = comm.sum([grid.counts(own) for grid, own in zip(grids, each, strict=True)])
        return [grid.law(own) for grid, own in zip(grids, counts, strict=True)]
