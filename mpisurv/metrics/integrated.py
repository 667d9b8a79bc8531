"""The integrated Brier score: the mean of the Brier score over the times from 0 to an end.

It is a weighted sum of the scores at a few times, the nodes. The span is cut into cells, and each has the two nodes of
Gauss's rule. Cells are short where events are dense, and start at any time that holds many, where the score jumps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.censoring.stretches import stretches
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.brier import sum_errors
from mpisurv.metrics.estimate import Influenced
from mpisurv.metrics.scores import Judge

INTEGRATED = "integrated_brier"
CELLS = 32
GAUSS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)  # within a cell. Irrational, so never on a jump at a whole time.
ROUNDING = 1e-9
BATCH = 8192  # rows whose curves are held at once

Curves = Callable[[Ints, Floats], Floats]  # the predicted survival of some local rows: (rows, times)


@dataclass(frozen=True)
class Integral:
    """What depends on the outcomes alone, and so serves every model."""

    judge: Judge
    nodes: Floats
    shares: Floats  # of the span, for each node; they add to one
    risk: Floats  # observed, by Kaplan-Meier or Aalen-Johansen
    followed: Floats  # the share of all subjects that a row of weight one stands for, while it is followed
    exits: Array  # of each local row: how many nodes are earlier, which is always below 256
    entries: Array

    @classmethod
    def of(cls, judge: Judge, end: float) -> Self:
        """Collective."""
        outcomes, edges = judge.outcomes, _edges(judge, end)
        widths = np.diff(edges)
        nodes = (edges[:-1, None] + widths[:, None] * GAUSS).ravel()

        def by_node(place: Array, values: Floats) -> Floats:
            """The sum over all the rows whose exit, or entry, is no later than each node; and last, over all."""
            return np.cumsum(judge.comm.sum(np.bincount(place, values, len(nodes) + 1)))

        exits = np.searchsorted(nodes, outcomes.time).astype(np.uint8)
        entries = np.zeros_like(exits)
        risk = by_node(exits, judge.mass * outcomes.event)[:-1]
        event_free = np.maximum(1 - by_node(exits, judge.mass)[:-1], 0)
        left = by_node(exits, outcomes.weights)
        entered = left[-1]
        if outcomes.entry is not None:
            entries[:] = np.searchsorted(nodes, outcomes.entry)
            entered = by_node(entries, outcomes.weights)[:-1]
        present = entered - left[:-1]
        followed = np.divide(event_free, present, out=np.zeros(len(nodes)), where=present > 1e-13 * left[-1])
        return cls(judge, nodes, np.repeat(widths / (2 * end), 2), risk, followed, exits, entries)

    @property
    def null_brier(self) -> float:
        return float(self.shares @ (self.risk * (1 - self.risk)))

    def brier(self, curves: Curves, order: Ints) -> Influenced:
        """The rows are taken in this `order`, which changes only the speed. Collective.

        With W the weights of `Judge.brier` and E the squared errors, both (rows, nodes):
            score at a node = B = Σ_rows W E        influence of a row = Σ_nodes share W (E - B)
        """
        outcomes, mass = self.judge.outcomes, self.judge.mass
        exits, entries = self.exits, self.entries
        influence = np.empty(len(outcomes))
        by_node = np.zeros(len(self.nodes))
        for start in range(0, len(outcomes), BATCH):
            rows = order[start : start + BATCH]
            survival = np.ascontiguousarray(curves(rows, self.nodes))
            own = entries[rows], exits[rows], outcomes.event[rows], outcomes.weights[rows], mass[rows]
            by_row = np.empty(len(rows))
            sum_errors(survival, *own, self.followed, self.shares, by_row, by_node)
            influence[rows] = by_row

        # So far it is Σ share W E. Of Σ share W B, one part is while the row is followed, and one after it has ended.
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
    events = Outcomes(time[chosen], chosen[chosen], weight=judge.mass[chosen])
    total = comm.sum(events.weights.sum())
    firsts = np.full(CELLS + 1, end)
    for stretch in stretches(events, comm):
        progress = (stretch.time / end + stretch.sum_through(stretch.ending(stretch.rows.weights)) / total) / 2
        np.minimum.at(firsts, (CELLS * progress + ROUNDING).astype(np.int64), stretch.time)
    edges = np.unique([0, *-comm.max(-firsts), end])
    pieces = np.ceil(np.diff(edges) / end * CELLS / 3).astype(np.int64)
    cut = [np.linspace(*cell, endpoint=False) for cell in zip(edges, edges[1:], pieces, strict=False)]
    return np.concatenate([*cut, [end]])
