"""Absolute risks, from one curve for each cause. The recursion is in kernels/absolute_risk.py; here are its nodes.

The nodes depend on the model alone, so a risk does not depend on which other rows or times were asked for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels import absolute_risk as kernels
from mpisurv.model.curves import Curve, HazardCurve, ParametricCurve, Predictor, ResidualCurve, grouped

EXACT_STEPS = 2000  # of all causes together; more are merged into runs
EXACT_BESIDE_SMOOTH = 128  # beside a curve that has no steps, and is slower to read
RUN_RATIO = 1.05  # by which a run may multiply any cause's cumulative hazard
NEGLIGIBLE = 1e-3  # as a share of its last height. Below that, the runs are of equal height.
EVEN_CUTS = 60  # more, evenly in height: rows that are given a late time meet the last runs with all their survival
SMOOTH_NODES = np.linspace(0, 1, 257) ** 3  # as shares of the follow-up
FAR_NODES = np.exp(np.cumsum(3 / 256 * 1.03 ** np.arange(128)))  # past it, to some ten million times as far
PIECE_CELLS = 150_000  # causes x rows x nodes, held at once


@dataclass(frozen=True)
class Causes:
    """A curve for each cause, with the event of interest first."""

    curves: Sequence[Curve]
    follow_up: float
    _strata: dict[int, "Causes"] = field(default_factory=dict, repr=False)  # kept for the sake of their nodes

    @property
    def end(self) -> float:
        """Steps stop with follow-up, so the event's own curve is held there too, unless it is parametric."""
        return np.inf if isinstance(self.curves[0], ParametricCurve) else self.follow_up

    def risks(self, predictor: Predictor, times: Floats, causes: int) -> Floats:
        """Of the first so many causes: (causes, rows, times)."""
        times = np.minimum(times, self.end)
        last = times.max(initial=0)
        risks = np.empty((causes, len(predictor), len(times)))
        for stratum, rows in self._by_stratum(predictor):
            nodes = stratum._nodes_to(last)
            runs = np.searchsorted(nodes, times)
            for piece, some in self._pieces(predictor, rows, len(nodes) + len(times)):
                found = np.empty((causes, len(piece), len(times)))
                kernels.risks_at(*stratum._course(some, nodes), stratum._hazards(some, times), runs, found)
                risks[:, piece] = found
        return risks

    def median(self, predictor: Predictor) -> Floats:
        """Where the event's risk reaches one half, or NaN."""
        own = self.curves[0]
        # Competition only lowers a risk, so many rows need no closer look.
        may_reach = own.hazard(predictor, np.array([self.end]))[:, 0] >= own.behind(predictor) + np.log(2)
        chosen = predictor[may_reach]
        halfway = np.empty(len(chosen))
        for stratum, rows in self._by_stratum(chosen):
            for piece, some in self._pieces(chosen, rows, len(stratum.nodes)):
                found = np.empty(len(piece))
                kernels.hazard_at_half(*stratum._course(some, stratum.nodes), found)
                halfway[piece] = found
        median = np.full(len(predictor), np.nan)
        median[may_reach] = own.reaching(chosen, halfway)
        return median

    def area_left(self, predictor: Predictor, end: float, causes: int) -> Floats:
        """Under one minus the risks of the first so many causes, from each row's given time to the `end`."""
        areas = np.empty(len(predictor))
        for stratum, rows in self._by_stratum(predictor):
            nodes = np.append(stratum.nodes[stratum.nodes < end], end)
            shares = np.array([_mean_shares(curve, nodes) for curve in stratum.curves[:causes]])
            for piece, some in self._pieces(predictor, rows, len(nodes)):
                found = np.empty(len(piece))
                kernels.area_left(*stratum._course(some, nodes), nodes, shares, some.since, found)
                areas[piece] = found
        return areas

    @cached_property
    def nodes(self) -> Floats:
        """Rising times, for the curves of one stratum. The first is negative, since there may be events at zero."""
        own = self.curves[0]
        ends = [-1, 0, self.follow_up]
        stepped = [curve for curve in self.curves if isinstance(curve, HazardCurve)]
        steps = np.unique(np.concatenate([[], *(curve.time for curve in stepped)]))
        if isinstance(own, HazardCurve) and len(steps) <= EXACT_STEPS:
            return np.union1d(ends, steps)
        if len(steps) > EXACT_BESIDE_SMOOTH:
            steps = np.concatenate([_kept_alone(curve) for curve in stepped])
        before = np.nextafter(steps[steps > 0], 0)  # so that each step is a run of its own
        nodes = np.concatenate([ends, steps, before, _smooth_nodes(own, self.follow_up)])
        return np.unique(_whole(nodes) if _is_whole(own) else nodes)

    def _nodes_to(self, time: float) -> Floats:
        """As many as it takes to reach that time."""
        if time > self.nodes[-1]:
            return np.append(self.nodes, time)
        return self.nodes[: np.searchsorted(self.nodes, time) + 1]

    def _by_stratum(self, predictor: Predictor) -> Iterator[tuple["Causes", Ints]]:
        """Each stratum's own curves, and its rows."""
        if predictor.strata is None:
            yield self, np.arange(len(predictor))
            return
        for stratum, rows in grouped(predictor.strata):
            if stratum not in self._strata:
                curves = [curve.of_stratum(stratum) for curve in self.curves if isinstance(curve, HazardCurve)]
                self._strata[stratum] = Causes(curves, self.follow_up)
            yield self._strata[stratum], rows

    def _pieces(self, predictor: Predictor, rows: Ints, nodes: int) -> Iterator[tuple[Ints, Predictor]]:
        """A few of one stratum's rows at a time. They are alike, so that a curve of residuals is quick to read."""
        rows = rows[np.argsort(predictor.linear[rows])]
        size = max(16, PIECE_CELLS // (nodes * len(self.curves)))
        predictor = replace(predictor, strata=None)
        for start in range(0, len(rows), size):
            yield rows[start : start + size], predictor[rows[start : start + size]]

    def _course(self, predictor: Predictor, nodes: Floats) -> tuple[Floats, Floats]:
        """The kernels' `hazards` and `behind`."""
        behind = [curve.behind(own) for curve, own in self._each(predictor)]
        return self._hazards(predictor, nodes), np.array(behind)

    def _hazards(self, predictor: Predictor, times: Floats) -> Floats:
        hazards = np.empty((len(self.curves), len(predictor), len(times)))
        for out, (curve, own) in zip(hazards, self._each(predictor), strict=True):
            curve.hazard(own, times, out)
        return hazards

    def _each(self, predictor: Predictor) -> Iterator[tuple[Curve, Predictor]]:
        assert predictor.competing is not None
        others = (replace(predictor, linear=linear, spread=None) for linear in predictor.competing.T)
        return zip(self.curves, (predictor, *others), strict=True)


def _kept_alone(curve: HazardCurve) -> Floats:
    """The times of the steps at which the cumulative hazard passes one of some 200 heights."""
    heights = np.exp(curve.log_hazard - curve.log_hazard[-1:])
    powers = np.floor(np.log1p(heights / NEGLIGIBLE) / np.log(RUN_RATIO) + EVEN_CUTS * heights)
    return curve.time[np.diff(powers, prepend=0) > 0]


def _smooth_nodes(curve: Curve, follow_up: float) -> Floats:
    if isinstance(curve, HazardCurve):
        return np.empty(0)
    return follow_up * (np.append(SMOOTH_NODES, FAR_NODES) if isinstance(curve, ParametricCurve) else SMOOTH_NODES)


def _is_whole(curve: Curve) -> bool:
    return isinstance(curve, ResidualCurve) and curve.whole_times


def _whole(nodes: Floats) -> Floats:
    """From 1 on, such a curve moves only at whole times."""
    return np.append(np.where(nodes < 1, nodes, np.floor(nodes)), [np.nextafter(1, 0), 1])


def _mean_shares(curve: Curve, nodes: Floats) -> Floats:
    """For the run that ends at each node, the mean over its time of the share of its hazard that has passed."""
    starts = np.append(-2, nodes[:-1])
    widths = nodes - starts
    if not isinstance(curve, HazardCurve):
        if not _is_whole(curve):
            return np.full(len(nodes), 0.5)
        # It rises by equal steps, at each whole time in the run.
        jumps = np.floor(nodes) - np.floor(starts)
        return np.where(starts >= 1, (nodes - np.floor(nodes) + (jumps - 1) / 2) / widths, 0.5).clip(0, 1)
    kept = curve.time <= nodes[-1]
    rises = np.diff(np.exp(curve.log_hazard - curve.log_hazard[-1:]), prepend=0)[kept]
    runs = np.searchsorted(nodes, curve.time[kept])
    lasting = np.bincount(runs, rises * (nodes[runs] - curve.time[kept]) / widths[runs], len(nodes))
    totals = np.bincount(runs, rises, len(nodes))
    return np.divide(lasting, totals, out=np.zeros(len(nodes)), where=totals > 0)
