"""Gehan's loss: how far, over pairs of rows, a later residual outlasts an event's."""

import numpy as np

from mpisurv.censoring.timeline import timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.metrics.estimate import Influenced
from mpisurv.parallel.comm import Comm


def gehan_loss(residuals: Outcomes, comm: Comm) -> Influenced:
    """The sum over i and j of event_i * max(0, r_j - r_i), over rows squared, with any weights. One sort. Collective.

    It ignores the intercept, and needs no censoring weights.
    """
    line, rows = timeline(residuals, comm), float(comm.sum(residuals.weights.sum()))
    values, mass = line.time, line.time * (line.events + line.censored)
    beyond = line.comm.sum(mass.sum()) - line.sum_through(mass) + mass - values * line.at_risk()
    after_events = values * line.sum_through(line.events) - line.sum_through(values * line.events)
    in_pairs = (residuals.event * line.at_rows(beyond) + line.at_rows(after_events)) / rows**2
    in_pairs *= residuals.weights
    value = float(comm.sum(np.sum(in_pairs))) / 2
    return Influenced(value, in_pairs - 2 * value * residuals.weights / rows)
