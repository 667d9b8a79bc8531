"""Inverse probability of censoring weights."""

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.censoring.timeline import Timeline
from mpisurv.outcomes import Outcomes


def ipc_weights(outcomes: Outcomes, times: Timeline) -> Floats:
    """event / K(time-), where K is the Kaplan-Meier curve of the censoring times on `times`. Collective.

    At a tied time the events leave first, as in R's `rttright`. The running sum of weight / N is
    then exactly one minus the Kaplan-Meier curve of the events.
    """
    curve = np.subtract(times.at_risk, times.events, dtype=float)  # then in place: it may be as long as the data
    np.divide(times.censored, np.maximum(curve, 1, out=curve), out=curve)
    curve = times.product_before(np.subtract(1, curve, out=curve))
    weights = times.at_rows(curve)
    return np.divide(outcomes.event, weights, out=weights)


def capped(outcomes: Outcomes, horizon: float) -> Outcomes:
    """The outcomes of min(T, horizon), which is observed for everyone followed that long."""
    return Outcomes(np.minimum(outcomes.time, horizon), outcomes.event | (outcomes.time >= horizon))
