"""The survival curves that go with a linear predictor."""

from dataclasses import replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging.buckley_james import buckley_james
from mpisurv.averaging.location_scale import standardise
from mpisurv.censoring.imputation import ResidualGrid, residual_survival
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.model.curves import ResidualCurve
from mpisurv.model.fit import Remarks
from mpisurv.model.spread import Spread

STRETCH_EVENTS = 20_000  # plenty for one slope
COARSE_STEP = 0.1  # a fall in survival at one time, past which the user is told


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
    if spread:
        spreads = spread.of_rows(blocks)
        residuals = standardise(logged.moved(np.copy), fitted, spreads)
    else:
        residuals = logged.minus(fitted)
    return replace(_curve(blocks, residuals, remarks), whole_times=_are_whole(blocks))


def _are_whole(blocks: Blocks) -> bool:
    """Whether every time is a whole number, but for zeros that were raised to one value below 1. Collective."""
    time = blocks.outcomes.time
    least, greatest = blocks.comm.extent(time)
    is_fraction = time != np.floor(time)
    if least < 1:
        is_fraction &= time != least
    return greatest >= 1 and not blocks.comm.any(is_fraction.any())


def _curve(blocks: Blocks, residuals: Outcomes, remarks: Remarks) -> ResidualCurve:
    """Their Kaplan-Meier curve, with a warning if ties make it coarse. Collective."""
    nodes, surviving = residual_survival(residuals, blocks.comm)
    step = np.max(surviving[:-2] - surviving[2:])  # a tie is shared between two nodes
    heaviest = 1.0
    if residuals.is_weighted:
        heaviest = float(blocks.comm.max(residuals.weights.max(where=residuals.event, initial=0)))
    by_chance = 3 * heaviest / blocks.sample.events
    # Under heavy censoring the last steps are large too, since few rows are then at risk.
    if step > COARSE_STEP + by_chance and _largest_tie(blocks) > COARSE_STEP / 2 + by_chance:
        remarks.warnings.append(
            f"Many times are tied, so the survival curves fall in steps of up to {step:.0%}, and a prediction "
            "may land on either side of one. A finer unit of time would mend that."
        )
    return ResidualCurve(1.0, nodes, surviving)


def _largest_tie(blocks: Blocks) -> float:
    """As a share of the events. On a grid, each time is shared between two nodes. Collective."""
    logged = blocks.outcomes.logged()
    _, events, *_ = blocks.comm.sum(ResidualGrid.around(logged, blocks.comm).counts(logged))
    return float(np.max(events[:-1] + events[1:]) / events.sum())


def _stretch(blocks: Blocks, logged: Outcomes, fitted: Floats, remarks: Remarks) -> float:
    """The Buckley-James slope of log time on the linear predictor, in an evenly spaced subsample."""
    chosen = np.flatnonzero(blocks.every(max(1, blocks.sample.events // STRETCH_EVENTS)))
    sample = Blocks.from_arrays(fitted[chosen, None], logged[chosen], blocks.comm)
    least, greatest = blocks.comm.extent(fitted[chosen][sample.outcomes.event])
    if greatest - least < 1e-9 or sample.sample.events < 3:  # as when all the weight is on the intercept
        return 1.0
    fit = buckley_james(sample, sample.outcomes)
    [stretch] = fit.last.slopes.tolist()
    remarks.details["stretch"] = stretch
    if not fit.converged:
        remarks.warnings.append("The scale of the survival curves did not converge, so treat them as rough.")
    if stretch < 0:
        remarks.warnings.append(
            "Once censored rows are counted, this fit ranks subjects backwards. Its survival curves allow for "
            "that, but its coefficients mislead. Use the default method."
        )
    return stretch
