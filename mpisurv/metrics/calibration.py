"""Predicted against observed survival, in groups of like predictions.

Where events compete, both are one minus the absolute risk, and the observed one is Aalen and Johansen's.
"""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.censoring.kaplan_meier import kaplan_meier
from mpisurv.censoring.stretches import stretches
from mpisurv.design.outcomes import Outcomes
from mpisurv.metrics.thin_events import without_thin_events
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
    membership = _quantile_groups(survival, outcomes.weight, count, comm)
    groups = []
    for index in range(count):
        chosen = np.flatnonzero(membership == index)
        group = outcomes[chosen]
        if rows := comm.count(group.subjects()):
            curve = kaplan_meier(without_thin_events(group, comm), comm, exact_at=[time])
            observed = (
                float(curve.read(column, np.array([time]))[0]) for column in (curve.survival, curve.lower, curve.upper)
            )
            predicted, weight = comm.sum([survival[chosen] @ group.weights, group.weights.sum()])
            groups.append(CalibrationGroup(rows, float(predicted / weight), *observed))
    return groups


def _quantile_groups(values: Floats, weight: Floats | None, count: int, comm: Comm) -> Array:
    """Each row's group, which is that in which the middle of its value's weight lies. Collective."""
    as_times = Outcomes(values, np.ones(len(values), bool), weight=weight)
    total = comm.sum(as_times.weights.sum())
    membership = np.empty(len(values), np.uint8)
    for stretch in stretches(as_times, comm):
        at_value = stretch.ending(stretch.rows.weights)
        middle = (stretch.sum_through(at_value) - at_value / 2) / total
        membership[stretch.exits] = stretch.at_rows(np.minimum(np.floor(count * middle + ON_THE_EDGE), count - 1))
    return membership
