"""Maximising the partial likelihood, and what follows from the maximum."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.cox.routes import Point, Route
from mpisurv.model.curves import HazardCurve
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.numerics.newton import Maximum, maximise
from mpisurv.parallel.comm import Comm
from mpisurv.schema import Schema

EXACT_BASELINE = 20_000  # event times; a longer baseline is thinned
BASELINE_STEP = 1e-3  # of its own height
MOST_CANCELLATION = 1e9  # leaves seven digits


@dataclass(frozen=True)
class Scaled:
    """The likelihood at a point, as Newton's method sees it: in slopes per standard deviation."""

    route: Route
    scale: Floats
    point: Point

    @property
    def log_likelihood(self) -> float:
        return self.point.log_likelihood

    def derivatives(self, power: int = 0) -> tuple[Floats, Floats]:
        score, information = self.route.derivatives(self.point, power)
        return score / self.scale, information / np.outer(self.scale, self.scale)


def maximum(
    route: Route, scale: Floats, start: Floats, comm: Comm, check: Callable[[Floats], None] | None = None
) -> Maximum[Scaled]:
    """Collective. A fit whose risk sets were lost in rounding is not converged, whatever its steps looked like."""
    best = maximise(lambda point: Scaled(route, scale, route.at(point / scale)), start, comm, check)
    return replace(best, converged=False) if best.converged and is_imprecise(best, comm) else best


def is_imprecise(best: Maximum[Scaled], comm: Comm) -> bool:
    """Under late entry a risk set is those yet to leave less those yet to enter, who may outweigh it. Collective."""
    point = best.last.point
    entering = best.last.route.entering(point)
    with np.errstate(invalid="ignore", over="ignore"):
        return entering is not None and comm.broadcast(point.sets.cancellation(entering) > MOST_CANCELLATION)


def uninformed(information: Floats, events: float) -> Ints:
    """The columns that vary in no risk set, whose information is only rounding."""
    return np.flatnonzero(np.diag(information) < 1e-11 * events)


def proportionality_tests(best: Maximum[Scaled], schema: Schema, comm: Comm) -> dict[str, ChiSquare]:
    """For each term and then for all, the score test of adding x * g(t), as R's `cox.zph`. Collective.

    g is one minus the Kaplan-Meier curve. A term has no test if its events leave g no room to vary.
    """
    (score, mixed), (_, squared) = best.last.derivatives(1), best.last.derivatives(2)
    score = score - mixed @ best.step  # the score at the maximum itself
    variance = squared - mixed @ np.linalg.solve(best.information, mixed)
    tests = {}
    for name, span in zip([*schema.names, "GLOBAL"], [*schema.spans, range(len(score))], strict=True):
        block = variance[np.ix_(span, span)]
        testable = np.linalg.eigvalsh(block)[0] > 1e-10 * np.trace(squared[np.ix_(span, span)])
        tests[name] = ChiSquare(
            float(score[span] @ np.linalg.solve(block, score[span])) if testable else np.nan, len(span)
        )
    return comm.broadcast(tests)


def baseline(point: Point, reference: float) -> HazardCurve:
    """The cumulative hazard of each stratum at the centre of x, whose linear predictor is `reference`. Collective."""
    groups, hazard = point.sets.groups, point.sets.terms[0]
    keep, comm = groups.deaths > 0, groups.comm
    with np.errstate(divide="ignore", invalid="ignore"):
        cumulative = groups.since_start(hazard)
        heights = np.log(cumulative) - point.shifts[groups.stratum.clip(0, len(point.shifts) - 1)]
        if comm.count(keep.sum()) > EXACT_BASELINE:
            step = BASELINE_STEP * max(1, comm.count(groups.fresh.sum()) / 10)
            keep &= np.floor(np.log(cumulative) / step) != np.floor(np.log(cumulative - hazard) / step)
    stratum, time, log_hazard = (
        comm.concatenate(column[keep])[::-1].copy() for column in (groups.stratum, groups.time, heights)
    )
    return HazardCurve(reference, stratum, time, log_hazard)
