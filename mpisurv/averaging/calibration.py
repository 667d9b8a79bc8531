"""The survival curves that go with a linear predictor."""

from dataclasses import replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging.buckley_james import buckley_james
from mpisurv.censoring.imputation import Grid, residual_survival
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.model.curves import ResidualCurve
from mpisurv.model.fit import Remarks
from mpisurv.model.spread import Spread

STRETCH_EVENTS = 20_000  # plenty for one slope
COARSE_STEP = 0.1


def residual_curve(
    blocks: Blocks, logged: Outcomes, fitted: Floats, flattened: bool, remarks: Remarks
) -> ResidualCurve:
    """Collective. Slopes that a method has `flattened` are first stretched back out."""
    stretch = _stretch(blocks, logged, fitted, remarks) if flattened and remarks.converged else 1.0
    return replace(_curve(blocks, logged.minus(stretch * fitted), remarks), stretch=stretch)


def imputed_curve(
    blocks: Blocks, logged: Outcomes, fitted: Floats, spread: Spread | None, remarks: Remarks
) -> ResidualCurve:
    """That of the default method. Collective."""
    residuals = logged.minus(fitted)
    residuals = residuals.over(spread.of_rows(blocks)) if spread else residuals
    return replace(_curve(blocks, residuals, remarks), whole_times=_are_whole(blocks))


def _are_whole(blocks: Blocks) -> bool:
    """Whether every time is a whole number, but for zeros that were raised to one value below 1. Collective."""
    time = blocks.outcomes.time
    least, greatest = blocks.comm.extent(time)
    is_raised = (time == least) & (least < 1)
    return greatest >= 1 and not blocks.comm.any(np.any((time != np.floor(time)) & ~is_raised))


def _curve(blocks: Blocks, found: Outcomes, remarks: Remarks) -> ResidualCurve:
    residuals, surviving = residual_survival(found, blocks.comm)
    heaviest = float(blocks.comm.max(found.weights.max(where=found.event, initial=0))) if found.is_weighted else 1
    step = np.max(surviving[:-2] - surviving[2:])
    by_chance = 3 * heaviest / blocks.sample.events
    # Under heavy censoring the last steps are large too, since few rows are then at risk.
    if step > COARSE_STEP + by_chance and _largest_tie(blocks) > COARSE_STEP / 2 + by_chance:
        remarks.warnings.append(
            f"Many times are tied, so the survival curves fall in steps of up to {step:.0%}, and a prediction "
            "may land on either side of one. A finer unit of time would mend that."
        )
    return ResidualCurve(1.0, residuals, surviving)


def _largest_tie(blocks: Blocks) -> float:
    """As a share of the events. On a grid, each time is shared between two nodes. Collective."""
    logged = blocks.outcomes.logged()
    events = blocks.comm.sum(Grid.around(logged, blocks.comm).counts(logged)[1])
    return float(np.max(events[:-1] + events[1:]) / events.sum())


def _stretch(blocks: Blocks, logged: Outcomes, fitted: Floats, remarks: Remarks) -> float:
    """The Buckley-James slope of log time on the linear predictor, in an evenly spaced subsample."""
    chosen = blocks.every(max(1, blocks.sample.events // STRETCH_EVENTS))
    sample = Blocks.from_arrays(fitted[chosen, None], logged[chosen], blocks.comm)
    least, greatest = blocks.comm.extent(fitted[chosen & logged.event])
    if greatest - least < 1e-9 or sample.sample.events < 3:  # as when all the weight is on the intercept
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
