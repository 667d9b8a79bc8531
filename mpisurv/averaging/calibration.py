"""The survival curves that go with a linear predictor."""

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging.buckley_james import buckley_james
from mpisurv.censoring.imputation import residual_law
from mpisurv.dataset.blocks import Blocks
from mpisurv.model.curves import ResidualCurve
from mpisurv.model.fit import Remarks
from mpisurv.outcomes import Outcomes

STRETCH_EVENTS = 20_000  # plenty for one slope


def residual_curve(
    blocks: Blocks, logged: Outcomes, fitted: Floats, flattened: bool, remarks: Remarks
) -> ResidualCurve:
    """Collective. Slopes that a method has `flattened` are first stretched back out."""
    stretch = _stretch(blocks, logged, fitted, remarks) if flattened and remarks.converged else 1.0
    return ResidualCurve.of(residual_law(logged.minus(stretch * fitted), blocks.comm), stretch)


def _stretch(blocks: Blocks, logged: Outcomes, fitted: Floats, remarks: Remarks) -> float:
    """The Buckley-James slope of log time on the linear predictor, in an evenly spaced subsample."""
    stride = max(1, blocks.sample.events // STRETCH_EVENTS)
    # Events and censored rows are counted apart, so that no pattern in the file can starve the sample of either.
    chosen = np.zeros(len(blocks), bool)
    for kind in (logged.event, ~logged.event):
        rows = np.flatnonzero(kind)
        chosen[rows[-int(blocks.comm.before(len(rows), "sum")) % stride :: stride]] = True
    sample = Blocks.from_arrays(fitted[chosen, None], logged[chosen], blocks.comm)
    at_events = fitted[chosen & logged.event]
    width = blocks.comm.max([at_events.max(initial=-np.inf), -at_events.min(initial=np.inf)]).sum()
    if width < 1e-9 or sample.sample.events < 3:  # as when all the weight is on the intercept
        return 1.0
    fit = buckley_james(sample, sample.outcomes)
    stretch = remarks.details["stretch"] = float(fit.last.slopes[0])
    if not fit.converged:
        remarks.warnings.append("The scale of the survival curves did not converge, so treat them as rough.")
    if stretch < 0:
        remarks.warnings.append(
            "Once censored rows are counted, this fit ranks subjects backwards. Its survival curves allow for "
            "that, but its coefficients mislead. Use the default method."
        )
    return stretch
