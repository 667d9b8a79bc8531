"""Inverse probability of censoring weights."""

from dataclasses import replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.censoring.timeline import GATHER_LIMIT, timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.times import censoring_curve
from mpisurv.parallel.comm import Comm


def ipc_weights(outcomes: Outcomes, comm: Comm, gather_limit: int = GATHER_LIMIT) -> Floats:
    """event / K(time-), where K is the Kaplan-Meier curve of the censoring times. No late entry. Collective.

    At a tied time the events leave first, as in R's `rttright`. The running sum of weight / N is
    then exactly one minus the Kaplan-Meier curve of the events.
    """
    times = timeline(outcomes, comm, gather_limit)
    leaving = times.events.sum() + times.censored.sum()
    at_risk = int(leaving + times.comm.after(leaving, "sum"))  # as this rank's stretch of time begins
    curve = np.empty(len(times.time))
    over_stretch = censoring_curve(times.events, times.censored, at_risk, curve)
    curve *= times.comm.before(over_stretch, "product")
    journey = times.journey
    del times  # its tables may be as long as the data
    weights = journey.back(curve)
    return np.divide(outcomes.event, weights, out=weights)


def capped(outcomes: Outcomes, horizon: float) -> Outcomes:
    """The outcomes of min(T, horizon), which is observed for everyone followed that long."""
    return replace(outcomes, time=np.minimum(outcomes.time, horizon), event=outcomes.event | (outcomes.time >= horizon))
