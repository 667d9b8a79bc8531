"""Each row's residuals from a parametric fit."""

import numpy as np

from mpisurv.aft.likelihood import Likelihood
from mpisurv.arrays import Array, Floats
from mpisurv.design.schema import INTERCEPT
from mpisurv.inference.scores import RowScores


def row_residuals(likelihood: Likelihood, point: Floats, scores: RowScores) -> dict[str, Array]:
    """This rank's. Only dfbeta is multiplied by the weight.

    martingale = event - the cumulative hazard while at risk
    deviance = +-sqrt(2 (the best l(z) - l(z))), as in R's `survreg`: above zero for a row that outlasts the fit
    """
    blocks = likelihood.blocks
    martingale = blocks.outcomes.event.astype(float)
    deviance = np.empty(len(blocks))
    [peak] = likelihood.contributions(np.zeros(1), np.ones(1, bool)).value  # each law has its mode at zero
    for rows, _, exits_and_entries in likelihood.tiles(point):
        for ends in exits_and_entries:
            log_survival = likelihood.contributions(ends.z, np.zeros(len(ends.z), bool)).value
            martingale[rows][ends.among] += ends.sign * log_survival
        exits = exits_and_entries[0]
        own = likelihood.contributions(exits.z, exits.event)
        deviance[rows] = -np.sign(own.slope) * np.sqrt(2 * np.maximum(peak * exits.event - own.value, 0))

    found: dict[str, Array] = {"martingale": martingale}
    if blocks.outcomes.entry is None:  # under late entry, a row's best likelihood need not be finite
        found["deviance"] = deviance
    names = [INTERCEPT, *blocks.schema.columns, "log(scale)"]
    return found | {f"dfbeta_{name}": values for name, values in zip(names, scores.dfbeta(len(blocks)).T, strict=True)}
