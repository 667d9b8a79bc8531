"""How the spread of log time depends on the covariates."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.kernels.spread import multiply_clipped

WIDEST = 2.5  # of a log spread, either way


@dataclass(frozen=True)
class Spread:
    """log s = offset + c @ linear + c^2 @ squared, within +-2.5; and c = (x - centre) / scale, within +-3."""

    centre: Floats
    scale: Floats
    linear: Floats
    squared: Floats
    offset: float  # makes the mean of log s zero, in the rows of the fit
    ranking_time: float = (
        1.0  # curves then cross, so rows are ranked by their risk at this, the geometric mean follow-up
    )

    def of_tile(self, x: Floats) -> Floats:
        logs = np.empty(len(x))
        multiply_clipped(x, self.centre, 1 / self.scale, self.linear, self.squared, logs)
        logs += self.offset
        return np.exp(logs.clip(-WIDEST, WIDEST, out=logs), out=logs)

    def of_rows(self, blocks: Blocks) -> Floats:
        spreads = np.empty(len(blocks))
        for rows, x in blocks.tiles():
            spreads[rows] = self.of_tile(x)
        return spreads
