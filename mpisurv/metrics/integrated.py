"""The integrated Brier score: the mean of the Brier score over the times from 0 to an end.

It is a weighted sum of the scores at a few times, the nodes. The span is cut into cells, and each has the two nodes of
Gauss's rule. Cells are short where events are dense, and start at any time that holds many, where the score jumps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.timeline import timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.brier import sum_errors
from mpisurv.metrics.estimate import Influenced
from mpisurv.metrics.scores import Judge

INTEGRATED = "integrated_brier"
CELLS = 32
GAUSS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)  # within a cell. Irrational, so never on a jump at a whole time.
ROUNDING = 1e-9
BATCH = 16_384  # rows whose curves are held at once

Curves = Callable[[Ints, Floats], Floats]  # the predicted survival of some local rows: (rows, times)


@dataclass(frozen=True)
class Integral:
    """What depends on the outcomes alone, and so serves every model. Each array has an entry for each node."""

    judge: Judge
    nodes: Floats
    shares: Floats  # of the span; they add to one
    risk: Floats  # observed, by Kaplan-Meier or Aalen-Johansen
    followed: Floats  # the share of all subjects that a row of weight one stands for, while it is followed

    @classmethod
    def of(cls, judge: Judge, end: float) -> Self:
        """Collective."""
        outcomes, edges = judge.outcomes, _edges(judge, end)
        widths = np.diff(edges)
        nodes = (edges[:-1, None] + widths[:, None] * GAUSS).ravel()

        def by_node(time: Floats, values: Floats) -> Floats:
            """The sum over all the rows whose time is no later."""
            return np.cumsum(judge.comm.sum(np.bincount(np.searchsorted(nodes, time), values, len(nodes) + 1)))

        risk = by_node(outcomes.time, judge.mass * outcomes.event)[:-1]
        event_free = np.maximum(1 - by_node(outcomes.time, judge.mass)[:-1], 0)
        left = by_node(outcomes.time, outcomes.weights)
        entered = left[-1] if outcomes.entry is None else by_node(outcomes.entry, outcomes.weights)[:-1]
        present = entered - left[:-1]
        followed = np.divide(event_free, present, out=np.zeros(len(nodes)), where=present > 1e-13 * left[-1])
        return cls(judge, nodes, np.repeat(widths / (2 * end), 2), risk, followed)

    @property
    def null_brier(self) -> float:
        return float(self.shares @ (self.risk * (1 - self.risk)))

    def brier(self, curves: Curves, order: Ints) -> Influenced:
        """The rows are taken in this `order`, which changes only the speed. Collective.

        With W the weights of `Judge.brier` and E the squared errors, both (rows, nodes):
            score at a node = B = Σ_rows W E        influence of a row = Σ_nodes share W (E - B)
        """
        outcomes, mass = self.judge.outcomes, self.judge.mass
        exits = np.searchsorted(self.nodes, outcomes.time)
        entries = np.zeros_like(exits) if outcomes.entry is None else np.searchsorted(self.nodes, outcomes.entry)
        influence, by_node = np.empty(len(outcomes)), np.zeros(len(self.nodes))
        for start in range(0, len(outcomes), BATCH):
            rows = order[start : start + BATCH]
            survival, by_row = np.ascontiguousarray(curves(rows, self.nodes)), np.empty(len(rows))
            own = entries[rows], exits[rows], outcomes.event[rows], outcomes.weights[rows], mass[rows]
            sum_errors(survival, *own, self.followed, self.shares, by_row, by_node)
            influence[rows] = by_row

        parts = self.shares * self.judge.comm.sum(by_node)
        before = np.append(0, np.cumsum(parts * self.followed))
        onwards = np.append(np.cumsum(parts[::-1])[::-1], 0)
        influence -= outcomes.weights * (before[exits] - before[entries])
        influence -= mass * onwards[exits]
        return Influenced(float(parts.sum()), influence)


def _edges(judge: Judge, end: float) -> Floats:
    """Of the cells. Collective.

    Progress is the mean of two shares: of the span, and of its events. A cell starts at the first event in each
    1 / CELLS of progress. Those that are still long, for want of events, are cut evenly.
    """
    comm, time = judge.comm, judge.outcomes.time
    chosen = (judge.mass > 0) & (time < end)
    times = timeline(Outcomes(time[chosen], chosen[chosen], weight=judge.mass[chosen]), comm)
    progress = (times.time / end + times.sum_through(times.events) / comm.sum(judge.mass[chosen].sum())) / 2
    firsts = np.full(CELLS + 1, end)
    np.minimum.at(firsts, (CELLS * progress + ROUNDING).astype(np.int64), times.time)
    edges = np.unique([0, *-comm.max(-firsts), end])
    pieces = np.ceil(np.diff(edges) / end * CELLS / 3).astype(np.int64)
    cut = [np.linspace(*cell, endpoint=False) for cell in zip(edges, edges[1:], pieces, strict=False)]
    return np.concatenate([*cut, [end]])
