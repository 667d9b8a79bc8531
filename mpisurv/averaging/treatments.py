"""Censoring treatments: each turns (time, event) into a response and a weight, and so into least squares.

Those of the papers are here, and the default is in imputing.py.
"""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.averaging.methods import AveragingSettings
from mpisurv.censoring.ipcw import capped, ipc_weights
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import require_estimable
from mpisurv.data.passes import event_and_all_moments, part_moments
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.model.fit import Remarks, SpreadFindings
from mpisurv.model.spread import Spread
from mpisurv.numerics.moments import Moments
from mpisurv.numerics.quadratic import Quadratic, Scaling
from mpisurv.wording import option

SHORT_FOLLOW_UP = 0.05  # survival left at the end, above which the user is told


@dataclass(frozen=True)
class WholeBlock:
    """A whole block, held by the first of the ranks that share it."""

    name: str
    share: float  # of all rows
    weighted: Moments  # of its event rows, under the IPC weights
    events: Moments  # the same rows, each with weight one


@dataclass(frozen=True)
class Problem:
    """A weighted least-squares problem, in the coordinates of `scaling`."""

    target: str  # what its fitted values estimate
    logged: Outcomes  # of this rank's rows, as are the next two
    response: Floats
    weight: Floats
    scaling: Scaling
    loss: Quadratic  # over all rows
    local_blocks: tuple[WholeBlock, ...] = ()  # under IPCW; a pooled method has one, on rank 0
    covariance: Floats | None = None  # of the largest model's intercept and slopes, in the user's units
    spread: Spread | None = None
    spread_findings: SpreadFindings | None = None


def weighted(blocks: Blocks, settings: AveragingSettings, remarks: Remarks) -> Problem:
    """IPCW: each event stands also for the rows censored before it."""
    outcomes, weight = _ipc_weights(blocks, settings)
    logged = blocks.outcomes.logged()
    response = np.minimum(logged.time, np.log(settings.horizon)) if settings.horizon else logged.time
    with progress.stage("moments"):
        weighted_parts, event_parts = part_moments(blocks, response, [weight, outcomes.event])
        moments = passes.pooled(blocks, weighted_parts)
        events = passes.pooled(blocks, event_parts)
        require_estimable(events, blocks.schema, events)
        if settings.parts.per_block:
            local_blocks = _whole_blocks(blocks, weighted_parts, event_parts)
        else:
            local_blocks = (WholeBlock("the data", 1.0, moments, events),) if blocks.comm.is_root else ()
    scaling = Scaling.of(moments, column_terms(blocks))
    loss = scaling.least_squares(moments)

    target = "the mean of log time"
    follow_up = "Follow-up is long enough to see every event time"
    if settings.horizon:
        target += f", capped at {settings.horizon:g}"
        follow_up += f" up to {settings.horizon:g}"
    remarks.assumptions += [_independent_censoring(settings), f"{follow_up}."]
    left = _survival_left(moments.weight, blocks, remarks)
    if left > SHORT_FOLLOW_UP:
        target += ", among those whose event falls within follow-up"
        remarks.warnings.append(
            f"{left:.0%} of subjects are still event-free when follow-up ends. IPCW gives them no weight, so "
            "this fit describes only those with early events: its times are too short and its effects too "
            f"weak. Use the default method, or a {option('horizon')} within follow-up."
        )
    loss = loss.with_residual_variance(loss.minimiser(), moments.rows)
    return Problem(target, logged, response, weight, scaling, loss, local_blocks)


def synthetic(blocks: Blocks, settings: AveragingSettings, remarks: Remarks) -> Problem:
    """Weight one, and the response c + w (y - c), whose mean is that of min(y, c) when c is the end of follow-up.

    The paper has c = 0, which ties the fit to the unit of time.
    """
    outcomes, weight = _ipc_weights(blocks, settings)
    logged = blocks.outcomes.logged()
    end = settings.horizon or blocks.longest_time()
    anchor = 0.0 if settings.as_published else np.log(end)
    response = np.minimum(logged.time, np.log(end))
    response -= anchor
    response *= weight
    response += anchor
    with progress.stage("moments"):
        events, moments = event_and_all_moments(blocks, response, outcomes)
        require_estimable(events, blocks.schema, moments)
    scaling = Scaling.of(moments, column_terms(blocks))
    loss = scaling.least_squares(moments)

    remarks.assumptions.append(_independent_censoring(settings))
    left = _survival_left(float(blocks.comm.sum(weight.sum())), blocks, remarks)
    target = f"the mean of log time, capped at {end:g}"
    if settings.as_published and not settings.horizon:
        target = "the mean of log time"
    if settings.as_published and left > SHORT_FOLLOW_UP:
        remarks.warnings.append(
            f"{left:.0%} of subjects are still event-free when follow-up ends, and the published response counts "
            f"them as failing at time 1, so this fit depends on the unit of time. Leave out {option('as_published')}."
        )
    elif left > SHORT_FOLLOW_UP:
        remarks.assumptions.append(
            f"{left:.0%} of subjects outlast follow-up and count as lasting {end:g}. The time ratios are those "
            "of the capped time, and so nearer 1 than those of the full time."
        )
    loss = loss.with_residual_variance(loss.minimiser(), moments.rows)
    return Problem(target, logged, response, blocks.outcomes.weights, scaling, loss)


def _survival_left(total_weight: float, blocks: Blocks, remarks: Remarks) -> float:
    """The end of the Kaplan-Meier curve, which is what the IPC weights leave of the rows. Noted in the remarks."""
    left = remarks.details["survival_left"] = max(0.0, 1 - total_weight / blocks.sample.rows)
    return left


def _independent_censoring(settings: AveragingSettings) -> str:
    within = " within each block" if settings.censoring_curve == "block" else ""
    return f"Censoring depends on neither the event time nor the covariates{within}."


def _ipc_weights(blocks: Blocks, settings: AveragingSettings) -> tuple[Outcomes, Floats]:
    """The outcomes, capped at any horizon, and their weights."""
    outcomes = blocks.outcomes
    if settings.horizon:
        if settings.horizon > (longest := blocks.longest_time()):
            raise InputError(
                f"{option('horizon')} {settings.horizon:g} is past the end of follow-up. The limit is {longest:.15g}."
            )
        if not blocks.comm.any(np.any(outcomes.event & (outcomes.time < settings.horizon))):
            raise InputError(f"There are no events before {option('horizon')} {settings.horizon:g}. Give a later one.")
        outcomes = capped(outcomes, settings.horizon)
    with progress.stage("censoring"):
        if settings.censoring_curve == "global":
            return outcomes, ipc_weights(outcomes, blocks.comm)
        weight = np.empty(len(blocks))
        with blocks.team() as team:
            for _, rows in blocks.spans():
                weight[rows] = ipc_weights(outcomes[rows], team)
        return outcomes, weight


def _whole_blocks(blocks: Blocks, weighted_parts: list[Moments], event_parts: list[Moments]) -> tuple[WholeBlock, ...]:
    """From each part's moments. A site with no rows is no block. Collective."""
    whole = []
    with blocks.team() as team:
        for part, moments, events in zip(blocks.parts, weighted_parts, event_parts, strict=True):
            share = team.count(len(part.rows)) / blocks.sample.rows
            block = WholeBlock(part.name, share, moments.across(team), events.across(team))
            if team.is_root and (share or not blocks.sample.sites):
                whole.append(block)
    return tuple(whole)


def column_terms(blocks: Blocks) -> Ints:
    return np.array(blocks.schema.column_terms, np.int64)
