"""Predicted against observed survival, in groups of like predictions.

Where events compete, both are one minus the absolute risk, and the observed one is Aalen and Johansen's.
"""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.censoring.kaplan_meier import kaplan_meier, without_thin_events
from mpisurv.censoring.timeline import timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.parallel.comm import Comm

MOST_GROUPS, EVENTS_PER_GROUP = 10, 15
ON_THE_EDGE = 1e-11  # of a group, so that rounding in a sum of weights moves no row


@dataclass(frozen=True)
class CalibrationGroup:
    rows: int  # or, with counts, their subjects
    predicted: float  # the mean predicted survival
    observed: float  # Kaplan-Meier, with its 95% limits; NaN if nobody in the group is followed so long
    lower: float
    upper: float


def calibration(outcomes: Outcomes, survival: Floats, time: float, comm: Comm) -> list[CalibrationGroup]:
    """Groups of equal weight by exact quantiles, with tied predictions together. Collective."""
    failed = outcomes.event & (outcomes.time <= time)
    count = int(np.clip(comm.count(outcomes.subjects(failed)) // EVENTS_PER_GROUP, 2, MOST_GROUPS))
    ranking = timeline(Outcomes(survival, np.ones(len(survival), bool), weight=outcomes.weight), comm)
    middle = ranking.at_rows(ranking.sum_through(ranking.events) - ranking.events / 2)
    membership = np.minimum(
        (count * middle / comm.sum(outcomes.weights.sum()) + ON_THE_EDGE).astype(np.int64), count - 1
    )
    groups = []
    for index in range(count):
        chosen = membership == index
        if rows := comm.count(outcomes.subjects(chosen)):
            group = outcomes[chosen]
            curve = kaplan_meier(without_thin_events(group, comm), comm, exact_at=[time])
            observed = (
                float(curve.read(column, np.array([time]))[0]) for column in (curve.survival, curve.lower, curve.upper)
            )
            predicted, weight = comm.sum([survival[chosen] @ group.weights, group.weights.sum()])
            groups.append(CalibrationGroup(rows, float(predicted / weight), *observed))
    return groups
