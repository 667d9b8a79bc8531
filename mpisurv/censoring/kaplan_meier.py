"""The Kaplan-Meier curve, with Greenwood's or robust standard errors and R's default (log) confidence band."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.censoring.jumps import log_survival_variance
from mpisurv.censoring.risk_sets import RiskSets
from mpisurv.censoring.timeline import GATHER_LIMIT, Timeline, timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.times import count_in_bins
from mpisurv.parallel.comm import Comm

FULL_CURVE_LIMIT = 100_000  # distinct times; a longer curve is thinned
THINNED_STEP = 1e-4
SKETCH_BINS = 4096
ROUNDING = 1e-9


@dataclass(frozen=True)
class KaplanMeierCurve:
    """A step function, from each time to the next. Counts are since the time before, and of the subjects seen."""

    time: Floats
    at_risk: Ints
    events: Ints
    censored: Ints
    survival: Floats
    standard_error: Floats  # NaN once the curve reaches zero, as are the limits
    lower: Floats
    upper: Floats

    def read(self, values: Floats, times: Floats, start: float = 1.0) -> Floats:
        """One of the curve's columns at these times; NaN past the end of follow-up, unless none survive."""
        found = np.append(start, values)[np.searchsorted(self.time, times, side="right")]
        return np.where((times > self.time[-1]) & (self.survival[-1] > 0), np.nan, found)

    def median(self, survival: Floats) -> float:
        """When the curve, or one of its limits, reaches one half: the middle of any stretch at just that."""
        reached, passed = survival <= 0.5 + ROUNDING, survival < 0.5 - ROUNDING
        if not reached.any():
            return np.nan
        end = self.time[np.argmax(passed)] if passed.any() else self.time[-1]
        return float(self.time[np.argmax(reached)] + end) / 2

    def thinned(self, step: float, exact_at: Sequence[float]) -> "KaplanMeierCurve":
        """Only the times at which the curve or its band passes a multiple of `step`, and those read at `exact_at`."""
        keep = _telling(self.time, [self.survival, self.lower, self.upper], step, exact_at)
        columns = {name: column[keep] for name, column in vars(self).items()}
        for name in ("events", "censored"):
            columns[name] = np.diff(np.cumsum(getattr(self, name))[keep], prepend=0)
        return KaplanMeierCurve(**columns)


def kaplan_meier(
    outcomes: Outcomes,
    comm: Comm,
    level: float = 0.95,
    exact_at: Sequence[float] = (),
    gather_limit: int = GATHER_LIMIT,
) -> KaplanMeierCurve:
    """The curve, on every rank. Collective.

    A very long one keeps the times at which it or its band has moved by THINNED_STEP, and those
    needed to read it at `exact_at`. Every value that it keeps is exact.
    """
    times = timeline(outcomes.unweighted, comm, gather_limit)
    at_risk, events = times.at_risk(), times.events
    is_robust = outcomes.units is not None or outcomes.is_weighted
    survival, log_variance = _robust(outcomes, times) if is_robust else _greenwood(times, at_risk)
    log_error = np.where(survival > 0, np.sqrt(log_variance), np.nan)
    reach = np.exp(NormalDist().inv_cdf((1 + level) / 2) * log_error)
    lower, upper = survival / reach, np.minimum(survival * reach, 1)

    keep = events + times.censored > 0  # not the times at which rows only enter
    is_long = times.comm.sum(np.count_nonzero(keep)) > FULL_CURVE_LIMIT
    if is_long:
        keep[keep] = _telling(times.time[keep], [survival[keep], lower[keep], upper[keep]], THINNED_STEP, exact_at)

    def kept(column: Floats | Ints) -> Floats:
        return times.comm.concatenate(column[keep])

    def since_last(counts: Ints) -> Ints:
        return np.diff(kept(times.sum_through(counts)), prepend=0).astype(np.int64)

    curve = KaplanMeierCurve(
        kept(times.time),
        kept(at_risk).astype(np.int64),
        since_last(events),
        since_last(times.censored),
        *map(kept, (survival, survival * log_error, lower, upper)),
    )
    # Once more, since each rank has also kept the ends of its own stretch.
    return curve.thinned(THINNED_STEP, exact_at) if is_long else curve


def _greenwood(times: Timeline, at_risk: Floats) -> tuple[Floats, Floats]:
    """Survival and the variance of its log, from whole numbers of subjects. Collective."""
    events = times.events
    factors = 1 - events / np.maximum(at_risk, 1)
    survival = times.product_before(factors) * factors
    return survival, times.sum_through(events / np.maximum(at_risk * (at_risk - events), 1))


def _robust(outcomes: Outcomes, times: Timeline) -> tuple[Floats, Floats]:
    """The same under weights or clusters. Collective."""
    sets = RiskSets.of(outcomes, times)
    variance = log_survival_variance(outcomes, sets)
    return sets.at_all_times(sets.survival()[1], 1.0), sets.at_all_times(variance, 0.0)


def _telling(time: Floats, curves: list[Floats], step: float, exact_at: Sequence[float]) -> Bools:
    keep = np.zeros(len(time), bool)
    if len(time):
        for curve in curves:
            for side in (-ROUNDING, ROUNDING):  # both ends of a stretch at one half, for the median
                keep[1:] |= np.abs(np.diff(np.floor((curve + side) / step))) > 0
        keep[[0, -1]] = True
        keep[np.searchsorted(time, exact_at, side="right") - 1] = True
    return keep


def sketch(logged: Outcomes, comm: Comm) -> tuple[Floats, Floats]:
    """Times and survival for a figure, from log times rounded up to a fixed grid. Collective.

    It needs no sort, and what crosses ranks does not grow with the rows.
    """
    shortest = np.min(logged.time, where=logged.time > -np.inf, initial=np.inf)  # a time of zero has no log
    least, greatest = np.clip(comm.max([-shortest, logged.time.max(initial=-np.inf)]) * [-1, 1], -700, 700)
    width = max(greatest - least, 1e-9) / (SKETCH_BINS - 1)
    counts = np.zeros((2, 2, SKETCH_BINS))
    weight = np.empty(0) if logged.weight is None else logged.weight
    count_in_bins(logged.time, np.ascontiguousarray(logged.event), weight, least, width, counts[0])
    if logged.entry is not None:
        count_in_bins(logged.entry, logged.entry >= least, weight, least, width, counts[1])
    (censored, events), (_, entering) = comm.sum(counts)
    at_risk = np.cumsum((censored + events - entering)[::-1])[::-1]
    survival = np.cumprod(1 - events / np.maximum(at_risk, np.maximum(events, ROUNDING)))
    return np.exp(least + width * np.arange(SKETCH_BINS)), survival


def without_thin_events(outcomes: Outcomes, comm: Comm) -> Outcomes:
    """Under late entry, take the events as censored until enough rows are at risk. Collective.

    One event in a tiny first risk set would take the curve to zero, and with it every weight made from it.
    """
    if outcomes.entry is None:
        return outcomes
    times = timeline(outcomes.unweighted, comm)
    at_risk = times.at_risk()
    peak = float(comm.max(at_risk.max(initial=0)))
    first, _ = comm.extent(times.time[at_risk >= 2 * min(np.cbrt(peak), peak / 4)])
    return replace(outcomes, event=outcomes.event & (outcomes.time >= first))
