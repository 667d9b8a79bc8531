"""The variance and the derivative of Buckley and James's equations, in some rows.

With M[a] a row's martingale residual for a function a of its residual r, and m(r) the mean of the law beyond r:

    U = sum over rows of [location columns x M[r - m(r)], scale columns x M[r (r - m(r)) / variance - 1]]

The first M is the imputed residual. There are scale columns only if the spread depends on the covariates.
The variance here takes a weight as a count of independent rows; `influence.py` has the robust one.
"""

from collections.abc import Callable, Iterator

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.censoring.imputation import ResidualGrid, ResidualLaw, from_here_on
from mpisurv.data.blocks import Blocks
from mpisurv.data.rows import KEPT_BYTES
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.tiles import add_rows_at
from mpisurv.numerics.moments import add_outer

NODES = 1024
NOBODY = 1e-9  # the weight at risk, where it is none
TAME = 3.0  # standard deviations, beyond which a residual's term is held back
CACHED_CELLS = 800_000  # of a piece of a tile's columns

ColumnMaker = Callable[[slice, Floats], Floats]  # from where a tile lies, and its x
BothWays = tuple[ResidualLaw, ResidualLaw]  # after a step forward, and after one backward


class Equations:
    """U has k entries: those of the `location` columns, and then of any `scale` ones. Every method is collective."""

    def __init__(
        self, blocks: Blocks, residuals: Outcomes, columns: ColumnMaker, location_width: int, scale_width: int = 0
    ) -> None:
        self.blocks = blocks
        self.residuals = residuals
        self.columns = columns
        self.size = location_width + scale_width
        self.location = slice(0, location_width)
        self.scale = slice(location_width, None)
        self.grid = ResidualGrid.around(residuals, blocks.comm, NODES)
        self._kept = list(self._built()) if 8 * len(blocks) * self.size <= KEPT_BYTES else None

    def variance(self, tamed: bool = False) -> tuple[Floats, float]:
        """That of U (k, k), and of the law's mean. Two passes. With a an event's own value of a column's function,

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
            nodes = self.grid.node_below(failed.time)
            root = np.sqrt(failed.weights)
            jumps = -law.jumps(failed.time)
            scale_jumps = law.scale_jumps(failed.time)
            if tamed:
                jumps = jumps.clip(-TAME * np.sqrt(law.variance), -np.sqrt(law.variance) / TAME)
                scale_jumps /= np.sqrt(np.maximum(np.abs(scale_jumps) / TAME, 1))
            jumps *= root
            terms = columns[tile.event] - means[nodes]
            terms[:, self.location] *= jumps[:, None]
            terms[:, self.scale] *= (root * scale_jumps)[:, None]
            variance += terms.T @ terms
            mean_variance += np.sum((jumps * law.survival[nodes] / at_risk[nodes]) ** 2)
        return comm.sum(variance), float(comm.sum(mean_variance))

    def changes(self) -> tuple[Floats, Floats]:
        """How U (k, k) and the law's mean (k,) change with a step along each column. Two passes.

        A step takes a location column from the residuals, or divides them by the exponential of a scale column.
        U is a step function, so these are central differences, and a step should be about one standard error.
        """
        location = self.location
        scale = self.scale
        laws = self._laws_after_steps()
        changes = np.zeros((self.size, self.size))
        of_imputed = np.zeros(self.size)  # the changes in the plain sums of the two kinds of M
        of_excess = np.zeros(self.size)
        column_sums = np.zeros(self.size)
        weight = 0.0
        for tile, columns in self._tiles():
            imputed = self._row_changes(ResidualLaw.imputed, tile, columns, laws)
            changes[location] += columns[:, location].T @ imputed.T
            of_imputed += imputed.sum(axis=1)
            if location.stop < self.size:
                excess = self._row_changes(ResidualLaw.excess, tile, columns, laws)
                changes[scale] += columns[:, scale].T @ excess.T
                of_excess += excess.sum(axis=1)
            column_sums += tile.weights @ columns
            weight += tile.weights.sum()

        # U takes each column about its mean.
        comm = self.blocks.comm
        changes = comm.sum(changes)
        of_imputed, of_excess, column_sums = comm.sum([of_imputed, of_excess, column_sums])
        means = column_sums / comm.sum(weight)
        add_outer(changes[location], -means[location], of_imputed)
        add_outer(changes[scale], -means[scale], of_excess)
        return changes, np.array([(forward.mean - backward.mean) / 2 for forward, backward in laws])

    def _tiles(self) -> Iterator[tuple[Outcomes, Floats]]:
        """One pass: some rows' residuals, and their (rows, k) columns."""
        return self._built() if self._kept is None else iter(self._kept)

    def _built(self) -> Iterator[tuple[Outcomes, Floats]]:
        for rows, x in pieces(self.blocks, max(1024, CACHED_CELLS // max(self.size, 1))):
            yield self.residuals[rows], self.columns(rows, x)

    def _risk_sets(self) -> tuple[Floats, Floats]:
        """At each node, the weight at risk; and their mean columns, as (nodes, k)."""
        leaving, entering = np.zeros((2, NODES, 1 + self.size))  # the weighted sums of [1, columns]
        for tile, columns in self._tiles():
            weighted = np.empty((len(tile), self.size + 1))
            weighted[:, 0] = tile.weights
            np.multiply(columns, tile.weights[:, None], out=weighted[:, 1:])
            add_rows_at(weighted, self.grid.node_below(tile.time), leaving)
            if tile.entry is not None:
                add_rows_at(weighted, self.grid.node_below(tile.entry), entering)
        sums = self.blocks.comm.sum(from_here_on(leaving - entering) + entering)
        at_risk = np.maximum(sums[:, 0], NOBODY)
        return at_risk, sums[:, 1:] / at_risk[:, None]

    def _stepped(self, tile: Outcomes, columns: Floats) -> Iterator[tuple[Outcomes, Outcomes]]:
        """The residuals after each step forward, and backward."""
        for at, column in enumerate(columns.T.copy()):
            if at < self.location.stop:
                yield tile.minus(column), tile.minus(-column)
            else:
                stretch = np.exp(column)
                yield tile.over(stretch), tile.over(1 / stretch)

    def _laws_after_steps(self) -> list[BothWays]:
        grid = self.grid
        counts = np.zeros((self.size, 2, *grid.counts(self.residuals[:0]).shape))  # (k, ways, kinds, nodes)
        for tile, columns in self._tiles():
            for both_ways, (forward, backward) in zip(counts, self._stepped(tile, columns), strict=True):
                both_ways += [grid.counts(forward), grid.counts(backward)]
        return [(grid.law(forward), grid.law(backward)) for forward, backward in map(self.blocks.comm.sum, counts)]

    def _row_changes(
        self,
        martingale: Callable[[ResidualLaw, Outcomes], Floats],
        tile: Outcomes,
        columns: Floats,
        laws: list[BothWays],
    ) -> Floats:
        """(k, rows): each row's weight times the central difference in its M, for each step."""
        changes = np.empty((self.size, len(tile)))
        for step, (forward, backward) in enumerate(self._stepped(tile, columns)):
            forward_law, backward_law = laws[step]
            changes[step] = martingale(forward_law, forward) - martingale(backward_law, backward)
        changes *= tile.weights / 2
        return changes


def pieces(blocks: Blocks, most_rows: int) -> Iterator[tuple[slice, Floats]]:
    """As `blocks.tiles`, in pieces so small that the columns made from them stay in cache."""
    for rows, x in blocks.tiles():
        for start in range(0, len(x), most_rows):
            piece = x[start : start + most_rows]
            yield slice(rows.start + start, rows.start + start + len(piece)), piece
