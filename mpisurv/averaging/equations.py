"""The variance and the derivative of Buckley and James's equations, in some rows.

With M[a] a row's martingale residual for a function a of its residual r, and m(r) the mean of the law beyond r:

    U = sum over rows of [location columns x M[r - m(r)], scale columns x M[r (r - m(r)) / variance - 1]]

The first M is the imputed residual. There are scale columns only if the spread depends on the covariates.
The variance here takes a weight as a count of independent rows; `influence.py` has the robust one.
"""

from collections.abc import Callable, Iterator

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.imputation import Grid, ResidualLaw, from_here_on
from mpisurv.data.blocks import Blocks
from mpisurv.data.rows import KEPT_BYTES
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.residuals import ON_NODE
from mpisurv.kernels.tiles import add_rows_at
from mpisurv.numerics.moments import add_outer

NODES = 1024
NOBODY = 1e-9  # the weight at risk, where it is none
TAME = 3.0
CACHED_CELLS = 800_000


class Equations:
    """Every method is collective."""

    def __init__(
        self, blocks: Blocks, residuals: Outcomes, columns: Callable[[slice, Floats], Floats], located: int, size: int
    ) -> None:
        """`columns` makes `size` of them from a tile and its place. The first `located` are location columns."""
        self.blocks = blocks
        self.residuals = residuals
        self.columns = columns
        self.located = located
        self.size = size
        self.grid = Grid.around(residuals, blocks.comm, NODES)
        self._kept = list(self._built()) if 8 * len(blocks) * size <= KEPT_BYTES else None

    def variance(self, tamed: bool = False) -> tuple[Floats, float]:
        """That of U, and that of the law's mean. Two passes. With a an event's own value of each column's function,

        V = sum over events of t t',   t = a (column - its mean over the risk set)
        the mean's = sum over events of ((r - m(r)) survival / at risk)^2

        A far residual adds its fourth power to V, but only its square to the derivative. A V that is `tamed` grows
        as the derivative does, and has no term near zero, and so can stand for it.
        """
        comm = self.blocks.comm
        law = self.grid.law(comm.sum(self.grid.counts(self.residuals)))
        at_risk, means = self._risk_sets()
        variance = np.zeros((self.size, self.size))
        mean_variance = 0.0
        for tile, columns in self._tiles():
            failed = tile[tile.event]
            nodes = self._node(failed.time)
            root = np.sqrt(failed.weights)
            jumps = -law.jumps(failed.time)
            scale_jumps = law.scale_jumps(failed.time)
            if tamed:
                jumps = jumps.clip(-TAME * np.sqrt(law.variance), -np.sqrt(law.variance) / TAME)
                scale_jumps /= np.sqrt(np.maximum(np.abs(scale_jumps) / TAME, 1))
            jumps *= root
            terms = columns[tile.event] - means[nodes]
            terms[:, : self.located] *= jumps[:, None]
            terms[:, self.located :] *= (root * scale_jumps)[:, None]
            variance += terms.T @ terms
            mean_variance += np.sum((jumps * law.survival[nodes] / at_risk[nodes]) ** 2)
        return comm.sum(variance), float(comm.sum(mean_variance))

    def changes(self) -> tuple[Floats, Floats]:
        """How U (k, k) and the law's mean (k,) change with a step along each column. Two passes.

        A step takes a location column from the residuals, or divides them by the exponential of a scale column.
        U is a step function, so these are central differences, and a step should be about one standard error.
        """
        comm, located = self.blocks.comm, self.located
        laws = self._laws_after_steps()
        changes = np.zeros((self.size, self.size))
        residual_changes = np.zeros((2, self.size))  # of the sum of each kind of M
        totals = np.zeros(self.size + 1)
        for tile, columns in self._tiles():
            by_row = self._row_changes(tile, columns, laws)
            by_row *= tile.weights / 2
            changes[:located] += columns[:, :located].T @ by_row[0].T
            changes[located:] += columns[:, located:].T @ by_row[-1].T
            residual_changes += by_row.sum(axis=2)
            totals += np.append(tile.weights @ columns, tile.weights.sum())

        changes, residual_changes, totals = map(comm.sum, (changes, residual_changes, totals))
        means = totals[:-1] / totals[-1]
        add_outer(changes[:located], -means[:located], residual_changes[0])
        add_outer(changes[located:], -means[located:], residual_changes[1])
        return changes, np.array([(forward.mean - backward.mean) / 2 for forward, backward in laws])

    def _tiles(self) -> Iterator[tuple[Outcomes, Floats]]:
        return self._built() if self._kept is None else iter(self._kept)

    def _built(self) -> Iterator[tuple[Outcomes, Floats]]:
        for rows, x in self.blocks.tiles():
            for start in range(0, len(x), step := max(1024, CACHED_CELLS // max(self.size, 1))):
                piece = x[start : start + step]
                place = slice(rows.start + start, rows.start + start + len(piece))
                yield self.residuals[place], self.columns(place, piece)

    def _node(self, residuals: Floats) -> Ints:
        """The node at or below each residual, whichever way it was rounded."""
        spread = self.grid.shape[1]
        return self.grid.node_below(residuals + ON_NODE * spread)

    def _risk_sets(self) -> tuple[Floats, Floats]:
        """At each node, the weight at risk; and their mean columns, as (nodes, k)."""
        leaving, entering = np.zeros((2, NODES, self.size + 1))
        for tile, columns in self._tiles():
            weighted = np.empty((len(tile), self.size + 1))
            weighted[:, 0] = tile.weights
            np.multiply(columns, tile.weights[:, None], out=weighted[:, 1:])
            add_rows_at(weighted, self._node(tile.time), leaving)
            if tile.entry is not None:
                add_rows_at(weighted, self._node(tile.entry), entering)
        sums = self.blocks.comm.sum(from_here_on(leaving - entering) + entering)
        at_risk = np.maximum(sums[:, 0], NOBODY)
        return at_risk, sums[:, 1:] / at_risk[:, None]

    def _stepped(self, tile: Outcomes, columns: Floats) -> Iterator[tuple[Outcomes, Outcomes]]:
        """The residuals after each step forward, and backward."""
        for at, column in enumerate(columns.T.copy()):
            if at < self.located:
                yield tile.minus(column), tile.minus(-column)
            else:
                stretch = np.exp(column)
                yield tile.over(stretch), tile.over(1 / stretch)

    def _laws_after_steps(self) -> list[tuple[ResidualLaw, ResidualLaw]]:
        grid = self.grid
        counts = np.zeros((self.size, 2, *grid.counts(self.residuals[:0]).shape))
        for tile, columns in self._tiles():
            for both_ways, (forward, backward) in zip(counts, self._stepped(tile, columns), strict=True):
                both_ways += [grid.counts(forward), grid.counts(backward)]
        return [(grid.law(forward), grid.law(backward)) for forward, backward in map(self.blocks.comm.sum, counts)]

    def _row_changes(self, tile: Outcomes, columns: Floats, laws: list[tuple[ResidualLaw, ResidualLaw]]) -> Floats:
        """(kinds of M, k, rows): after each step forward, less after the step backward."""
        kinds = [ResidualLaw.imputed] if self.located == self.size else [ResidualLaw.imputed, ResidualLaw.excess]
        changes = np.empty((len(kinds), self.size, len(tile)))
        for step, (forward, backward) in enumerate(self._stepped(tile, columns)):
            for change, residual_of in zip(changes, kinds, strict=True):
                change[step] = residual_of(laws[step][0], forward) - residual_of(laws[step][1], backward)
        return changes
