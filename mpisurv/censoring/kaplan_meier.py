"""The Kaplan-Meier curve or, with competing events, Aalen and Johansen's. Errors and bands are those of R's survfit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.censoring.jumps import incidence_variance, log_survival_variance
from mpisurv.censoring.risk_sets import StepWeights
from mpisurv.censoring.timeline import GATHER_LIMIT, Timeline, timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.times import count_in_bins
from mpisurv.parallel.comm import Comm

FULL_CURVE_LIMIT = 100_000  # distinct times; a longer curve is thinned
THINNED_STEP = 1e-4
SKETCH_BINS = 4096
ROUNDING = 1e-9


@dataclass(frozen=True)
class Incidence:
    """The absolute risk of one cause, at the times of a curve."""

    events: Ints
    risk: Floats
    standard_error: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class KaplanMeierCurve:
    """A step function, from each time to the next. Counts are since the time before, and of the subjects seen."""

    time: Floats
    at_risk: Ints
    events: Ints
    censored: Ints  # all who left without the event, and so those with a competing one too
    survival: Floats  # one minus the absolute risk of the event
    standard_error: Floats  # NaN once the curve reaches zero, as are the limits
    lower: Floats
    upper: Floats
    event_free: Floats | None = None  # with competing events, the chance of no event of any kind
    competing: tuple[Incidence, ...] = ()

    @property
    def risk(self) -> Floats:
        return 1 - self.survival

    @property
    def incidence(self) -> tuple[Incidence, ...]:
        """That of the event, and then of each competing cause."""
        own = Incidence(self.events, self.risk, self.standard_error, 1 - self.upper, 1 - self.lower)
        return own, *self.competing

    @property
    def is_complete(self) -> bool:
        """Whether nobody is left free of events, so that the curve is known for ever."""
        return bool((self.survival if self.event_free is None else self.event_free)[-1] == 0)

    def read(self, values: Floats, times: Floats, start: float = 1.0) -> Floats:
        """One of the curve's columns at these times; NaN past the end of follow-up, unless none survive."""
        found = np.append(start, values)[np.searchsorted(self.time, times, side="right")]
        return np.where((times > self.time[-1]) & (not self.is_complete), np.nan, found)

    def median(self, survival: Floats) -> float:
        """When the curve, or one of its limits, reaches one half: the middle of any stretch at just that."""
        reached, passed = survival <= 0.5 + ROUNDING, survival < 0.5 - ROUNDING
        if not reached.any():
            return np.nan
        end = self.time[np.argmax(passed)] if passed.any() else self.time[-1]
        return float(self.time[np.argmax(reached)] + end) / 2

    def thinned(self, step: float, exact_at: Sequence[float]) -> Self:
        """Only the times at which a curve or the band passes a multiple of `step`, and those read at `exact_at`."""
        curves = [self.survival, self.lower, self.upper, *(cause.risk for cause in self.competing)]
        keep = _telling(self.time, curves if self.event_free is None else [*curves, self.event_free], step, exact_at)

        def kept(name: str, column: Array) -> Array:
            return np.diff(np.cumsum(column)[keep], prepend=0) if name in ("events", "censored") else column[keep]

        return self._changed(kept)

    def without_errors(self) -> Self:
        unknown = np.full(len(self.time), np.nan)
        return self._changed(lambda name, column: unknown if name in ("standard_error", "lower", "upper") else column)

    def _changed(self, change: Callable[[str, Array], Array]) -> Self:
        """After a change to each column, which is given with its name."""

        def columns(holder: object) -> dict[str, Any]:
            return {name: change(name, each) for name, each in vars(holder).items() if isinstance(each, np.ndarray)}

        return replace(self, **columns(self), competing=tuple(Incidence(**columns(each)) for each in self.competing))


def kaplan_meier(
    outcomes: Outcomes,
    comm: Comm,
    level: float = 0.95,
    exact_at: Sequence[float] = (),
    gather_limit: int = GATHER_LIMIT,
    causes: int = 0,
) -> KaplanMeierCurve:
    """The curve, on every rank, with the incidence of the first `causes` competing events. Collective.

    A very long one keeps the times at which it or its band has moved by THINNED_STEP, and those
    needed to read it at `exact_at`. Every value that it keeps is exact.
    """
    ended = outcomes.of_any_cause
    times = timeline(ended.unweighted, comm, gather_limit)
    at_risk, z = times.at_risk(), NormalDist().inv_cdf((1 + level) / 2)
    others: Iterable[Floats] = ()  # the further curves that thinning must follow
    if outcomes.competing is None:
        events, censored = times.events, times.censored
        survival, error, lower, upper = _product_limit(outcomes, times, at_risk, z)
    else:
        by_cause = _AalenJohansen(outcomes, StepWeights.of(ended, times))
        events = by_cause.events(0)
        censored = times.censored + times.events - events
        survival, error, lower, upper = by_cause.survival(z)
        others = by_cause.other_curves(causes)

    keep = events + censored > 0  # not the times at which rows only enter
    is_long = times.comm.sum(np.count_nonzero(keep)) > FULL_CURVE_LIMIT
    if is_long:
        curves = (curve[keep] for curve in chain([survival, lower, upper], others))
        keep[keep] = _telling(times.time[keep], curves, THINNED_STEP, exact_at)

    def kept(column: Floats | Ints) -> Floats:
        return times.comm.concatenate(column[keep])

    def since_last(counts: Array) -> Ints:
        return np.diff(kept(times.sum_through(counts)), prepend=0).astype(np.int64)

    def incidence(cause: int) -> Incidence:
        risk, error = kept(by_cause.risk(cause)), kept(by_cause.error(cause))
        return Incidence(since_last(by_cause.events(cause)), risk, error, *_risk_band(risk, error, z))

    curve = KaplanMeierCurve(
        kept(times.time),
        kept(at_risk).astype(np.int64),
        since_last(events),
        since_last(censored),
        kept(survival),
        kept(error),
        kept(lower),
        kept(upper),
    )
    if outcomes.competing is not None:
        competing = tuple(map(incidence, range(1, causes + 1)))
        curve = replace(curve, event_free=kept(by_cause.event_free), competing=competing)
    # Once more, since each rank has also kept the ends of its own stretch.
    return curve.thinned(THINNED_STEP, exact_at) if is_long else curve


def _product_limit(outcomes: Outcomes, times: Timeline, at_risk: Floats, z: float) -> tuple[Floats, ...]:
    """Survival, its error, and its limits on the log scale, at each time. Collective."""
    is_robust = outcomes.units is not None or outcomes.is_weighted
    survival, log_variance = _robust(outcomes, times) if is_robust else _greenwood(times, at_risk)
    log_error = np.where(survival > 0, np.sqrt(log_variance), np.nan)
    reach = np.exp(z * log_error)
    return survival, survival * log_error, survival / reach, np.minimum(survival * reach, 1)


class _AalenJohansen:
    """Curves at each time of the timeline, a cause at a time. Cause 0 is the event. Collective throughout."""

    def __init__(self, outcomes: Outcomes, sets: StepWeights) -> None:
        """The steps of `sets` are the events of any cause."""
        self._outcomes, self._sets = outcomes, sets
        self.event_free = sets.at_all_times(sets.survival()[1], 1.0)

    def events(self, cause: int) -> Floats:
        return self._sets.times.ending(self._outcomes.unweighted.weights * self._failed(cause))

    def risk(self, cause: int) -> Floats:
        _, rise = self._sets.incidence(self._outcomes.weights * self._failed(cause))
        risk = self._sets.at_all_times(self._sets.times.sum_through(rise), 0.0)
        return np.where((self.event_free == 0) & (risk > 1 - ROUNDING), 1.0, np.minimum(risk, 1))

    def error(self, cause: int) -> Floats:
        variance = incidence_variance(self._outcomes.of_any_cause, self._failed(cause), self._sets)
        return np.sqrt(self._sets.at_all_times(variance, 0.0))

    def survival(self, z: float) -> tuple[Floats, ...]:
        """One minus the event's risk, its error, and its limits."""
        risk = self.risk(0)
        error = np.where(risk < 1, self.error(0), np.nan)
        least, most = _risk_band(risk, error, z)
        return 1 - risk, error, 1 - most, 1 - least

    def other_curves(self, causes: int) -> Iterator[Floats]:
        yield self.event_free
        yield from map(self.risk, range(1, causes + 1))

    def _failed(self, cause: int) -> Bools:
        return (self._outcomes.of_cause(cause) if cause else self._outcomes).event


def _risk_band(risk: Floats, error: Floats, z: float) -> tuple[Floats, Floats]:
    """On the scale of log risk, and capped at one."""
    log_reach = np.divide(z * error, risk, out=np.zeros(len(risk)), where=risk > 0)
    reach = np.exp(np.minimum(log_reach, 700))
    return risk / reach, np.minimum(risk * reach, 1)


def _greenwood(times: Timeline, at_risk: Floats) -> tuple[Floats, Floats]:
    """Survival and the variance of its log, from whole numbers of subjects. Collective."""
    events = times.events
    factors = 1 - events / np.maximum(at_risk, 1)
    survival = times.product_before(factors) * factors
    return survival, times.sum_through(events / np.maximum(at_risk * (at_risk - events), 1))


def _robust(outcomes: Outcomes, times: Timeline) -> tuple[Floats, Floats]:
    """The same under weights or clusters. Collective."""
    sets = StepWeights.of(outcomes, times)
    variance = log_survival_variance(outcomes, sets)
    return sets.at_all_times(sets.survival()[1], 1.0), sets.at_all_times(variance, 0.0)


def _telling(time: Floats, curves: Iterable[Floats], step: float, exact_at: Sequence[float]) -> Bools:
    """Every curve is taken, even with no times, since making one may be collective."""
    keep = np.zeros(len(time), bool)
    for curve in curves:
        for side in (-ROUNDING, ROUNDING):  # both ends of a stretch at one half, for the median
            keep[1:] |= np.abs(np.diff(np.floor((curve + side) / step))) > 0
    if len(time):
        keep[[0, -1]] = True
        keep[np.searchsorted(time, exact_at, side="right") - 1] = True
    return keep


def sketch(logged: Outcomes, comm: Comm) -> tuple[Floats, Floats]:
    """Times and survival for a figure, from log times rounded up to a fixed grid. Collective.

    With competing events, survival is one minus the absolute risk.
    It needs no sort, and what crosses ranks does not grow with the rows.
    """
    shortest = np.min(logged.time, where=logged.time > -np.inf, initial=np.inf)  # a time of zero has no log
    least, greatest = np.clip(comm.max([-shortest, logged.time.max(initial=-np.inf)]) * [-1, 1], -700, 700)
    width = max(greatest - least, 1e-9) / (SKETCH_BINS - 1)
    counts = np.zeros((2 if logged.competing is None else 3, 2, SKETCH_BINS))
    weight = np.empty(0) if logged.weight is None else logged.weight
    count_in_bins(logged.time, np.ascontiguousarray(logged.event), weight, least, width, counts[0])
    if logged.entry is not None:
        count_in_bins(logged.entry, logged.entry >= least, weight, least, width, counts[1])
    if logged.competing is not None:
        count_in_bins(logged.time, logged.competing > 0, weight, least, width, counts[2])
    counts = comm.sum(counts)
    (censored, events), entering = counts[0], counts[1, 1]
    ended = events if logged.competing is None else events + counts[2, 1]
    at_risk = np.cumsum((censored + events - entering)[::-1])[::-1]
    at_risk = np.maximum(at_risk, np.maximum(ended, ROUNDING))
    survival = np.cumprod(1 - ended / at_risk)
    if logged.competing is not None:
        survival = 1 - np.cumsum(np.append(1, survival[:-1]) * events / at_risk)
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
    is_trusted = outcomes.time >= first
    competing = None if outcomes.competing is None else outcomes.competing * is_trusted
    return replace(outcomes, event=outcomes.event & is_trusted, competing=competing)
