"""Gehan's loss: how far, over pairs of rows, a later residual outlasts an event's."""

import numpy as np

from mpisurv.censoring.timeline import timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.metrics.estimate import Influenced
from mpisurv.parallel.comm import Comm


def gehan_loss(residuals: Outcomes, comm: Comm) -> Influenced:
    """The sum over i and j of event_i * max(0, r_j - r_i), over rows squared, with any weights. One sort. Collective.

    It ignores the intercept, and needs no censoring weights. Each row is in pairs as the event, and as the other:

        as i:  sum of r_j over the rows at risk at r_i  -  r_i x their number
        as j:  r_j x the number of events up to r_j  -  the sum of their r_i
    """
    line = timeline(residuals, comm)
    rows = float(comm.sum(residuals.weights.sum()))
    r = line.time
    ending = r * (line.events + line.censored)
    at_risk_sum = line.comm.sum(ending.sum()) - line.sum_through(ending) + ending
    as_event = at_risk_sum - r * line.at_risk()
    as_other = r * line.sum_through(line.events) - line.sum_through(r * line.events)
    in_pairs = (residuals.event * line.at_rows(as_event) + line.at_rows(as_other)) / rows**2
    in_pairs *= residuals.weights
    value = float(comm.sum(np.sum(in_pairs))) / 2
    return Influenced(value, in_pairs - 2 * value * residuals.weights / rows)
