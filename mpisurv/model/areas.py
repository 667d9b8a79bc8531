"""The area under each row's survival curve, when nothing competes. It gives the restricted mean."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import exprel

from mpisurv.arrays import Floats, Ints
from mpisurv.design.outcomes import strata_or_zeros
from mpisurv.kernels.absolute_risk import discounted_sums
from mpisurv.model.curves import Curve, HazardCurve, ParametricCurve, Predictor, ResidualCurve

KNOT_STEP = 0.05  # in log hazard ratio, or in log spread
NEIGHBOURS = range(-2, 4)  # the knots around a row, whose polynomial is within 1e-9 of the area's limit
GAUSS_POINTS = 40
SPENT = 36.0  # a cumulative hazard that leaves less survival than rounding does
SUMMED_UNITS = 32  # of whole times. After those, the steps are taken for the smooth curve through them.


def area_left(curve: Curve, predictor: Predictor, end: float) -> Floats:
    """The integral of S(t) / S(s) from each row's given time s to the `end`. Zero if s is past that."""
    if isinstance(curve, HazardCurve):
        return _under_steps(curve, predictor, end)
    since = np.minimum(predictor.since, end)
    if isinstance(curve, ParametricCurve):
        return _under_law(curve, predictor, since, end)
    with np.errstate(divide="ignore", invalid="ignore"):  # for rows that are past the end of their curves
        return _under_residuals(curve, predictor, since, end) / curve.survival(predictor, since)


def _under_steps(curve: HazardCurve, predictor: Predictor, end: float) -> Floats:
    """Step j raises H by d_j and lasts w_j. For a row with hazard ratio r that is about to take it, what is left is

    E_j = exp(-r d_j) (w_j + E_j+1)
    """
    kept = curve.time < end
    curve = replace(curve, stratum=curve.stratum[kept], time=curve.time[kept], log_hazard=curve.log_hazard[kept])
    goes_on = np.diff(curve.stratum, append=-1) == 0  # whether the next step is in the same stratum
    widths = np.where(goes_on, np.roll(curve.time, -1), end) - curve.time
    below = np.where(np.roll(goes_on, 1), np.roll(curve.log_hazard, 1), -np.inf)
    with np.errstate(divide="ignore"):
        log_rises = curve.log_hazard + np.log(-np.expm1(below - curve.log_hazard))

    # Each row's next step. One past the last of all stands for none.
    strata = strata_or_zeros(predictor.strata, len(predictor))
    since = np.full(len(predictor), -1.0) if predictor.given is None else predictor.given
    following = curve.steps_before(predictor.strata, since, "right")
    following[np.append(curve.stratum, -1)[following] != strata] = len(curve.time)

    def after_next_step(log_ratio: float, rows: Ints) -> Floats:
        with np.errstate(over="ignore"):
            passing = np.exp(-np.exp(log_rises + log_ratio))
        left = _discounted((passing * widths)[::-1], (passing * goes_on)[::-1])[::-1]
        return np.append(left, 0)[following[rows]]

    until_next_step = np.maximum(np.append(curve.time, end)[following] - predictor.since, 0)
    return until_next_step + _between_knots(after_next_step, (predictor.linear - curve.reference).clip(-700, 700))


def _under_law(curve: ParametricCurve, predictor: Predictor, since: Floats, end: float) -> Floats:
    """The hazard h that a row meets before its event is exponential. With t(h) the time, and h* the hazard by the end,

    area = (end - s) exp(-h*) + the integral of (t(h) - s) exp(-h), from 0 to h*

    Gauss's rule is applied in (h / h*)^(1/4), since t(h) may be steep at zero.
    """
    behind = curve.behind(predictor)
    points, weights = np.polynomial.legendre.leggauss(GAUSS_POINTS)
    with np.errstate(invalid="ignore"):  # for rows that are past the end of their curves
        ahead = np.maximum(curve.hazard(predictor, np.array([end]))[:, 0] - behind, 0)
        area = (end - since) * np.exp(-ahead)
        ahead = np.minimum(ahead, SPENT)
        for point, weight in zip((points + 1) / 2, weights / 2, strict=True):
            hazard = ahead * point**4
            lasting = curve.reaching(predictor, behind + hazard).clip(since, end) - since
            area += weight * 4 * point**3 * ahead * np.exp(-hazard) * lasting
    return area


def _under_residuals(curve: ResidualCurve, predictor: Predictor, since: Floats, end: float) -> Floats:
    """The integral of S(t) itself."""
    smooth = partial(_under_smooth, replace(curve, whole_times=False), predictor)
    ends = np.full(len(since), float(end))
    if not curve.whole_times:
        return smooth(since, ends)
    start = np.maximum(since, min(1, end))
    area = smooth(since, start)
    for _ in range(SUMMED_UNITS):
        stop = np.minimum(np.floor(start) + 1, end)
        area += (stop - start) * curve.survival(predictor, start)
        start = stop
    last = np.maximum(np.floor(end), start)
    return area + smooth(start, last) + (end - last) * curve.survival(predictor, last)


def _under_smooth(curve: ResidualCurve, predictor: Predictor, start: Floats, stop: Floats) -> Floats:
    """For a row whose spread is b, the area up to the time t, at which its residual is z, is t (S(z) + G(z)), where

    G(z) = the mean of exp(b (Z - z)) over Z <= z

    S is straight between nodes. If it falls by f over a further d, G becomes G exp(-b d) + f (1 - exp(-b d)) / (b d).
    """
    nodes = curve.residuals
    surviving = curve.surviving
    gaps = np.diff(nodes, prepend=nodes[0])
    falls = -np.diff(surviving, prepend=1)
    first, last = (curve.residual(predictor, times) for times in (start, stop))
    with np.errstate(invalid="ignore"):
        apart = np.where(start < stop, last - first, 0)

    def over_stop(log_spread: float, rows: Ints) -> Floats:
        spread = np.exp(log_spread)
        at_nodes = _discounted(falls * exprel(-spread * gaps), np.exp(-spread * gaps))

        def mean_height(residuals: Floats) -> Floats:
            residuals = np.maximum(residuals, nodes[0])
            node = np.searchsorted(nodes, residuals, "right") - 1
            height = np.interp(residuals, nodes, surviving)
            beyond = spread * (residuals - nodes[node])
            return height + at_nodes[node] * np.exp(-beyond) + (surviving[node] - height) * exprel(-beyond)

        return mean_height(last[rows]) - np.exp(-spread * apart[rows]) * mean_height(first[rows])

    if predictor.spread is None:
        return stop * over_stop(0, np.arange(len(predictor)))
    return stop * _between_knots(over_stop, np.log(predictor.spread))


def _between_knots(exact: Callable[[float, Ints], Floats], values: Floats) -> Floats:
    """Each row's own smooth function at its own value, by Lagrange's polynomial through the knots around that.

    `exact(knot, rows)` gives the functions of some rows at one knot, and may take long whatever their number.
    """
    order = np.argsort(values)
    # A row lies the share u of the way through its cell. Knot k weighs the product of (u - m) / (k - m) over m != k.
    cells, within = np.divmod(values[order] / KNOT_STEP, 1)
    weights = np.ones((len(NEIGHBOURS), len(values)))
    for weight, own in zip(weights, NEIGHBOURS, strict=True):
        for other in set(NEIGHBOURS) - {own}:
            weight *= (within - other) / (own - other)
    found = np.zeros(len(values))
    for knot in np.unique(np.add.outer(np.unique(cells), NEIGHBOURS)):
        near = np.arange(*np.searchsorted(cells, [knot - NEIGHBOURS[-1], knot - NEIGHBOURS[0] + 1]))
        places = (knot - cells[near]).astype(np.int64) - NEIGHBOURS[0]
        found[order[near]] += weights[places, near] * exact(knot * KNOT_STEP, order[near])
    return found


def _discounted(values: Floats, factors: Floats) -> Floats:
    sums = np.empty(len(values))
    discounted_sums(np.ascontiguousarray(values), np.ascontiguousarray(factors), sums)
    return sums
