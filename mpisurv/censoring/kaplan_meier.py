"""The Kaplan-Meier curve or, with competing events, Aalen and Johansen's. Errors and bands are those of R's survfit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.censoring.risk_sets import Seen, StepWeights, sampling_weights
from mpisurv.censoring.stretches import stretches
from mpisurv.censoring.timeline import GATHER_LIMIT
from mpisurv.censoring.variances import Jackknife
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.times import count_in_bins
from mpisurv.parallel.comm import Comm

FULL_CURVE_LIMIT = 100_000  # distinct times; a longer curve is thinned
THINNED_STEP = 1e-4
SKETCH_BINS = 4096
ROUNDING = 1e-9
LARGEST_LOG = 700  # whose exponential is still finite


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
        reached = survival <= 0.5 + ROUNDING
        passed = survival < 0.5 - ROUNDING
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

    def gathered(self, comm: Comm) -> Self:
        """With the later pieces that later ranks hold. Collective."""
        return self._changed(lambda _, column: comm.concatenate(column))

    def _changed(self, change: Callable[[str, Array], Array]) -> Self:
        """After a change to each column, which is given with its name."""

        def columns(holder: object) -> dict[str, Any]:
            return {name: change(name, each) for name, each in _columns(holder).items()}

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
    z = NormalDist().inv_cdf((1 + level) / 2)
    weights = sampling_weights(outcomes, comm)
    is_greenwood = outcomes.competing is None and outcomes.units is None and not outcomes.is_weighted
    jackknife = None if is_greenwood else Jackknife.of(ended, comm)
    is_whole = jackknife is not None and jackknife.needs_jumps

    pieces = []
    times = 0  # at which rows have exited so far
    for stretch in stretches(ended, comm, gather_limit, is_whole):
        seen = Seen.of(stretch, ended)
        sets = StepWeights.of(stretch, seen, weights)
        if jackknife and outcomes.competing is not None:
            piece = _aalen_johansen(outcomes[stretch.exits], seen, sets, jackknife, causes, z)
        else:
            piece = _product_limit(seen, sets, jackknife, z)
        times += stretch.holders.count(len(piece.time))
        if times > FULL_CURVE_LIMIT:
            piece = piece.thinned(THINNED_STEP, exact_at)
        pieces.append(piece.gathered(stretch.holders))
    curve = _joined(pieces)
    # Once more, since each piece has also kept its own ends, and the first are not thinned at all.
    return curve.thinned(THINNED_STEP, exact_at) if times > FULL_CURVE_LIMIT else curve


def _product_limit(seen: Seen, sets: StepWeights, jackknife: Jackknife | None, z: float) -> KaplanMeierCurve:
    """This rank's piece of a stretch. The limits are on the scale of log survival. Collective."""
    stretch = sets.stretch
    log_variance = jackknife.log_survival_variance(sets) if jackknife else stretch.sum_through(sets.greenwood)
    exits = stretch.ending(stretch.rows.unweighted.weights)
    is_exit = exits > 0  # not the times at which rows only enter
    survival = sets.at_all_times(sets.survival, 1.0)[is_exit]
    log_error = np.sqrt(sets.at_all_times(log_variance, 0.0)[is_exit])
    log_error[survival == 0] = np.nan
    reach = np.exp(z * log_error)
    events = seen.events[is_exit].astype(np.int64)
    return KaplanMeierCurve(
        time=stretch.time[is_exit],
        at_risk=seen.at_risk[is_exit].astype(np.int64),
        events=events,
        censored=exits[is_exit].astype(np.int64) - events,
        survival=survival,
        standard_error=survival * log_error,
        lower=survival / reach,
        upper=np.minimum(survival * reach, 1),
    )


def _aalen_johansen(
    rows: Outcomes, seen: Seen, sets: StepWeights, jackknife: Jackknife, causes: int, z: float
) -> KaplanMeierCurve:
    """The same where events compete. The `rows` are the stretch's, with their causes. Collective."""
    stretch, counts = sets.stretch, rows.unweighted.weights
    exits = stretch.ending(counts)
    is_exit = exits > 0
    event_free = sets.at_all_times(sets.survival, 1.0)[is_exit]

    def incidence(is_of_cause: Bools, is_main: bool = False) -> Incidence:
        rise = sets.rise(is_of_cause)
        risk = sets.at_all_times(stretch.sum_through(rise), 0.0)[is_exit]
        risk = np.where((event_free == 0) & (risk > 1 - ROUNDING), 1.0, np.minimum(risk, 1))
        variance = jackknife.incidence_variance(sets, is_of_cause, rise)
        error = np.sqrt(sets.at_all_times(variance, 0.0)[is_exit])
        if is_main:
            error[risk == 1] = np.nan  # as for any survival of zero
        events = stretch.ending(counts * is_of_cause)[is_exit].astype(np.int64)
        return Incidence(events, risk, error, *_risk_band(risk, error, z))

    main = incidence(rows.event, is_main=True)
    return KaplanMeierCurve(
        time=stretch.time[is_exit],
        at_risk=seen.at_risk[is_exit].astype(np.int64),
        events=main.events,
        censored=exits[is_exit].astype(np.int64) - main.events,
        survival=1 - main.risk,
        standard_error=main.standard_error,
        lower=1 - main.upper,
        upper=1 - main.lower,
        event_free=event_free,
        competing=tuple(incidence(rows.of_cause(cause).event) for cause in range(1, causes + 1)),
    )


def _joined(pieces: Sequence[KaplanMeierCurve]) -> KaplanMeierCurve:
    """End to end."""

    def columns(holders: Sequence[object]) -> dict[str, Any]:
        return {name: np.concatenate([getattr(each, name) for each in holders]) for name in _columns(holders[0])}

    by_cause = zip(*(piece.competing for piece in pieces), strict=True)
    return KaplanMeierCurve(**columns(pieces), competing=tuple(Incidence(**columns(each)) for each in by_cause))


def _columns(holder: object) -> dict[str, Array]:
    return {name: each for name, each in vars(holder).items() if isinstance(each, np.ndarray)}


def _risk_band(risk: Floats, error: Floats, z: float) -> tuple[Floats, Floats]:
    """On the scale of log risk, and capped at one."""
    log_reach = np.divide(z * error, risk, out=np.zeros(len(risk)), where=risk > 0)
    reach = np.exp(np.minimum(log_reach, LARGEST_LOG))
    return risk / reach, np.minimum(risk * reach, 1)


def _telling(time: Floats, curves: Sequence[Floats], step: float, exact_at: Sequence[float]) -> Bools:
    """Which times a thinned curve keeps."""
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
    extent = comm.max([-shortest, logged.time.max(initial=-np.inf)]) * [-1, 1]
    least, greatest = np.clip(extent, -LARGEST_LOG, LARGEST_LOG)
    width = max(greatest - least, 1e-9) / (SKETCH_BINS - 1)
    weight = np.empty(0) if logged.weight is None else logged.weight

    def binned(values: Floats, is_chosen: Bools) -> Floats:
        """The weight in each bin: of the other rows, and of the chosen."""
        counts = np.zeros((2, SKETCH_BINS))
        count_in_bins(values, np.ascontiguousarray(is_chosen), weight, least, width, counts)
        return comm.sum(counts)

    others, events = binned(logged.time, logged.event)
    leaving, ended = others + events, events
    if logged.entry is not None:
        _, entering = binned(logged.entry, logged.entry >= least)
        leaving -= entering
    if logged.competing is not None:
        _, competing = binned(logged.time, logged.competing > 0)
        ended = events + competing
    at_risk = np.maximum(np.cumsum(leaving[::-1])[::-1], np.maximum(ended, ROUNDING))
    survival = np.cumprod(1 - ended / at_risk)
    if logged.competing is not None:
        survival = 1 - np.cumsum(np.append(1, survival[:-1]) * events / at_risk)
    return np.exp(least + width * np.arange(SKETCH_BINS)), survival
