"""Which of a penalised fit's many columns are worth showing."""

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.model.fit import Fit
from mpisurv.model.penalised import Penalised, PenaltyPath


def is_adjuster(fit: Fit, found: Penalised) -> Bools:
    """For each column."""
    schema = fit.model.schema
    flags = np.zeros(schema.width, bool)
    for name in found.adjusters:
        flags[schema.located[name][1]] = True
    return flags


def leading(slopes: Floats, fit: Fit, found: Penalised, most: int | None = None) -> Ints:
    """The penalised columns that are not zero, from the greatest effect of one standard deviation down."""
    sizes = np.abs(slopes * fit.deviations) * ~is_adjuster(fit, found)
    return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)][:most]


def path_title(path: PenaltyPath) -> str:
    return "elastic net" if 0 < path.alpha < 1 else path.name
