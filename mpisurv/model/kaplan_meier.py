"""Kaplan-Meier estimates for a data set, whole or by group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.kaplan_meier import FULL_CURVE_LIMIT, KaplanMeierCurve, kaplan_meier
from mpisurv.censoring.log_rank import LogRank, log_rank
from mpisurv.censoring.timeline import timeline
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.settings import Confidence
from mpisurv.job import progress
from mpisurv.wording import using

SHOWN_STEP = 1e-3  # finer than a figure's pixel
SHORT_CURVE = 3000  # steps; about what thinning leaves, at a thousand for the curve and for each limit


@dataclass(frozen=True)
class Group:
    label: str
    rows: int
    curve: KaplanMeierCurve
    at_risk: Ints  # at the times that the summary shows


@dataclass(frozen=True)
class SurvivalCurves:
    sample: Sample
    time_column: str
    by: str | None
    level: float
    at: Floats  # the times that the summary shows
    groups: list[Group]
    warnings: list[str]
    log_rank: LogRank | None

    def shown_curves(self) -> list[KaplanMeierCurve]:
        """Each group's, for files and figures. If they are long together, the longer ones are thinned."""
        curves = [group.curve for group in self.groups]
        if sum(len(curve.time) for curve in curves) <= FULL_CURVE_LIMIT:
            return curves
        return [
            curve.thinned(SHOWN_STEP, list(self.at)) if len(curve.time) > SHORT_CURVE else curve for curve in curves
        ]


def survival_curves(
    blocks: Blocks, settings: Confidence, by: str | None = None, at: Sequence[float] = ()
) -> SurvivalCurves:
    """Collective."""
    times = np.array(at, float) if at else _round_times(blocks.longest_time())
    labels, membership = passes.groups(blocks, by) if by else (["all"], None)
    groups, warnings = [], []
    with progress.stage("curves"):
        for index, label in enumerate(labels):
            outcomes = blocks.outcomes if membership is None else blocks.outcomes[membership == index]
            curve = kaplan_meier(outcomes, blocks.comm, settings.level, list(times))
            at_risk = blocks.comm.sum([_at_risk(outcomes, time) for time in times]).astype(np.int64)
            groups.append(Group(label, blocks.comm.count(len(outcomes)), curve, at_risk))
            ended = np.count_nonzero(curve.survival)
            if ended < len(curve.time) - 1 and np.append(1, curve.survival)[ended] > 0.05:
                warnings.append(
                    f"The curve{f' of {label!r}' if by else ''} falls to zero at {curve.time[ended]:g}, before other "
                    f"rows enter, because so few were at risk. Leave out the rows that end that early{using('where')}."
                )
            progress.advance(index + 1, len(labels))
        test = (
            log_rank(blocks.outcomes, timeline(blocks.outcomes, blocks.comm), membership, len(labels), blocks.comm)
            if membership is not None and len(labels) > 1
            else None
        )
    return SurvivalCurves(
        blocks.sample, blocks.schema.options.time_column, by, settings.level, times, groups, warnings, test
    )


def _at_risk(outcomes: Outcomes, time: float) -> int:
    not_entered = 0 if outcomes.entry is None else np.count_nonzero(outcomes.entry >= max(time, 1e-300))
    return int(np.count_nonzero(outcomes.time >= time) - not_entered)


def _round_times(longest: float) -> Floats:
    """Up to eight evenly spaced round numbers within follow-up."""
    if longest == 0:
        return np.zeros(1)
    decade = 10 ** np.floor(np.log10(longest / 9))
    step = next(decade * multiple for multiple in (1, 2, 5, 10) if longest / (decade * multiple) < 9)
    return np.array([float(f"{step * count:.3g}") for count in range(1, int(longest / step + 1e-9) + 1)])
