"""How the spread of log time depends on the covariates."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.kernels.spread import multiply_both

WIDEST = 2.5  # of a log spread, either way


@dataclass(frozen=True)
class Spread:
    """log s = offset + c @ linear + c^2 @ squared, within +-2.5; and c = (x - centre) / scale, within +-3."""

    centre: Floats
    scale: Floats
    linear: Floats
    squared: Floats
    offset: float  # makes the mean of log s zero, in the rows of the fit
    ranking_time: float = 1.0  # the geometric mean follow-up. Curves cross, so rows are ranked by their risk then.

    def with_fitted(self, blocks: Blocks, slopes: Floats) -> tuple[Floats, Floats]:
        """Each row's spread, and (x - centre) @ slopes, which the same pass gives for nothing."""
        columns = np.array([self.centre, 1 / self.scale, slopes, self.linear, self.squared])
        fitted = np.empty(len(blocks))
        logs = np.empty(len(blocks))
        for rows, x in blocks.tiles():
            multiply_both(x, columns, fitted[rows], logs[rows])
        logs += self.offset
        return np.exp(logs.clip(-WIDEST, WIDEST, out=logs), out=logs), fitted

    def of_rows(self, blocks: Blocks) -> Floats:
        return self.with_fitted(blocks, np.zeros(len(self.centre)))[0]
