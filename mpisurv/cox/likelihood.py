"""Maximising the partial likelihood, and what follows from the maximum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.cox.risk_sets import RiskSets
from mpisurv.cox.routes import Point, Route
from mpisurv.design.schema import Schema
from mpisurv.model.curves import HazardCurve
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.numerics.newton import Maximum, maximise
from mpisurv.parallel.comm import Comm

EXACT_BASELINE = 20_000  # event times; a longer baseline is thinned
BASELINE_STEP = 1e-3  # of its own height
FINE_STRATA = 100  # with more, the steps widen, so that the model's size stays bounded
MOST_CANCELLATION = 1e9  # leaves seven digits


@dataclass(frozen=True)
class Scaled:
    """The likelihood at a point, as Newton's method sees it: in slopes per standard deviation."""

    route: Route
    scale: Floats
    point: Point

    @classmethod
    def at(cls, route: Route, scale: Floats, point: Floats) -> Self:
        return cls(route, scale, route.at(point / scale))

    @property
    def log_likelihood(self) -> float:
        return self.point.log_likelihood

    def score(self) -> Floats:
        return self.route.score(self.point) / self.scale

    def derivatives(self) -> tuple[Floats, Floats]:
        score, [information] = self.clocked([0])
        return score, information

    def clocked(self, powers: Sequence[int]) -> tuple[Floats, Floats]:
        """The route's `derivatives`."""
        score, information = self.route.derivatives(self.point, powers)
        return score / self.scale, information / np.outer(self.scale, self.scale)


def maximum(
    route: Route, scale: Floats, start: Floats, comm: Comm, check: Callable[[Floats], None] | None = None
) -> Maximum[Scaled]:
    """Collective. A fit whose risk sets were lost in rounding is not converged, whatever its steps looked like."""
    best = maximise(partial(Scaled.at, route, scale), start, comm, check)
    return replace(best, converged=False) if best.converged and is_imprecise(best, comm) else best


def is_imprecise(best: Maximum[Scaled], comm: Comm) -> bool:
    """Under late entry a risk set is those yet to leave less those yet to enter, who may outweigh it. Collective."""
    route, point = best.last.route, best.last.point
    if (entering := route.entering(point)) is None:
        return False
    return comm.broadcast(route.sets.cancellation(point.record_risk, entering) > MOST_CANCELLATION)


def uninformed(information: Floats, events: float) -> Ints:
    """The columns that vary in no risk set, whose information is only rounding."""
    return np.flatnonzero(np.diag(information) < 1e-11 * events)


def proportionality_tests(best: Maximum[Scaled], schema: Schema, comm: Comm) -> dict[str, ChiSquare]:
    """For each term and then for all, the score test of adding x * g(t), as R's `cox.zph`. Collective.

    g is one minus the Kaplan-Meier curve. With U the score under g, and J0, J1 and J2 the information under its powers,

        statistic = U' (J2 - J1 J0^-1 J1)^-1 U,    in the term's own rows and columns

    A term has no test if its events leave g no room to vary.
    """
    score, (mixed, squared) = best.last.clocked([1, 2])
    score = score - mixed @ best.step  # the score at the maximum itself
    variance = squared - mixed @ np.linalg.solve(best.information, mixed)
    tests = {}
    for name, span in zip([*schema.names, "GLOBAL"], [*schema.spans, range(len(score))], strict=True):
        own = np.ix_(span, span)
        statistic = np.nan
        if np.linalg.eigvalsh(variance[own])[0] > 1e-10 * np.trace(squared[own]):
            statistic = float(score[span] @ np.linalg.solve(variance[own], score[span]))
        tests[name] = ChiSquare(statistic, len(span))
    return comm.broadcast(tests)


def baseline(sets: RiskSets, point: Point, reference: float, strata: int) -> HazardCurve:
    """The cumulative hazard of each stratum at the centre of x, whose linear predictor is `reference`. Collective."""
    comm = sets.comm
    is_step = sets.deaths > 0
    with np.errstate(divide="ignore", invalid="ignore"):
        heights = sets.cumulative_hazards(point.record_risk, own=False)
        np.log(heights, out=heights)
        at_steps = heights[is_step]
        if comm.count(len(at_steps)) > EXACT_BASELINE:
            heights /= BASELINE_STEP * max(1, strata / FINE_STRATA)
            rises = _rises(sets, heights)
            at_steps = at_steps[rises[is_step]]
            is_step &= rises
    kept = np.flatnonzero(is_step)
    among = np.searchsorted(sets.starts, kept, side="right") - 1
    steps = sets.strata[among], sets.time[kept], at_steps - point.shifts[among]
    stratum, time, log_hazard = map(comm.concatenate, steps)
    order = np.lexsort((time, stratum))
    return HazardCurve(reference, stratum[order], time[order], log_hazard[order])


def _rises(sets: RiskSets, heights: Floats) -> Bools:
    """Where the heights pass a whole number, coming from the earlier time. Overwrites them. Collective."""
    levels = np.floor(heights, out=heights)
    below = sets.seams.from_earlier(levels[:1].max(initial=-np.inf)).max(initial=-np.inf)
    return np.append((levels[:-1] != levels[1:]) | sets.fresh[1:], levels[-1:] != below)
