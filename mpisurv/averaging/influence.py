"""Each row's influence on Buckley and James's equations, from which their robust variance comes.

In the notation of `equations.py`, with w a row's weight and xbar(r) a column's mean over the risk set at r:

    on a column's U:     w (column x M[a] - M[a xbar(r)])
    on the law's mean:   w M[(r - m(r)) survival / at risk]

M of any function adds up to zero over the rows, so the first add up to U. Each M is read from a table on the nodes.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import block_diag

from mpisurv.arrays import Floats
from mpisurv.averaging.equations import NOBODY, NODES, pieces
from mpisurv.averaging.spread_columns import SpreadColumns
from mpisurv.censoring.imputation import ResidualGrid, from_here_on
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.inference.sandwich import robust_variance
from mpisurv.kernels.residuals import add_read_rows, share_rows

PIECE_CELLS = 100_000  # which stay in cache from one step to the next
MEAN = 0  # the place of the law's mean


def freedom(blocks: Blocks) -> float:
    """The greatest rank that a robust variance can have; infinite if the errors are not robust."""
    sample = blocks.sample
    return np.inf if sample.units is None else sample.units - max(sample.survey_strata, 1)


def unit_noun(blocks: Blocks) -> str:
    return "clusters" if blocks.outcomes.units and blocks.outcomes.units.cluster is not None else "rows"


class Influences:
    """On [the law's mean, U of (x - centre) / spread, U of any spread's powers [c, c^2]]. Collective."""

    def __init__(
        self,
        blocks: Blocks,
        residuals: Outcomes,
        centre: Floats,
        spread_columns: SpreadColumns | None = None,
        spreads: Floats | None = None,
    ) -> None:
        self.blocks = blocks
        self.residuals = residuals
        self.centre = centre
        self.spread_columns = spread_columns
        self.spreads = spreads
        self.location = slice(0, 1 + len(centre))  # the law's mean and the slopes, whose M is the imputed residual
        self.slopes = slice(1, self.location.stop)
        self.scale = slice(self.location.stop, None)
        self.size = self.location.stop + (0 if spread_columns is None else len(spread_columns.used))
        self.grid = ResidualGrid.around(residuals, blocks.comm, NODES)
        law = self.grid.law(blocks.comm.sum(self.grid.counts(residuals)))

        # The law's mean takes its place as a column of zeros, with -survival / at risk for its xbar.
        sums = self._risk_sets()
        at_risk = np.maximum(sums[:, MEAN], NOBODY)
        sums[:, MEAN] = -(np.append(1, law.survival[:-1]) + law.survival) / 2
        functions = sums / -at_risk[:, None]  # (nodes, size): -xbar, and then -a xbar
        functions[:, self.location] *= law.location_score[:, None]
        functions[:, self.scale] *= law.scale_score[:, None]
        self.of_means = law.martingales(functions)
        self.of_scores = law.martingales(np.column_stack([law.location_score, law.scale_score]))

    def __call__(self) -> Iterator[tuple[slice, Floats]]:
        """One pass: where each piece lies, and its (rows, size) influences."""
        for rows, columns in self._columns():
            tile = self.residuals[rows]
            own = np.zeros((len(tile), 2))
            self._add_martingales(tile, self.of_scores, own)
            of_location, of_scale = np.hsplit(own, 2)
            columns[:, MEAN] = 0
            columns[:, self.location] *= of_location
            columns[:, self.scale] *= of_scale
            self._add_martingales(tile, self.of_means, columns)
            yield rows, columns

    def variance(self, units: Units) -> Floats:
        """With the scale's equations as those of z. Of K units, it is K / (K - 1) x their totals' sum of squares."""
        sample = self.blocks.sample
        variance = robust_variance(units, self, self.size, self.blocks.comm)
        if sample.units and not sample.survey_strata:  # a survey's has that factor for each stratum
            variance *= sample.units / (sample.units - 1)
        if self.spread_columns is None:
            return variance
        to_z = block_diag(np.eye(self.location.stop), self.spread_columns.to_powers)
        return to_z.T @ variance @ to_z

    def _columns(self) -> Iterator[tuple[slice, Floats]]:
        """One pass: where each piece lies, and its (rows, size) columns, of which the first is all ones."""
        for rows, x in pieces(self.blocks, max(64, PIECE_CELLS // self.size)):
            columns = np.empty((len(x), self.size))
            columns[:, MEAN] = 1
            np.subtract(x, self.centre, out=columns[:, self.slopes])
            if self.spreads is not None:
                columns[:, self.slopes] /= self.spreads[rows, None]
            if self.spread_columns is not None:
                columns[:, self.scale] = self.spread_columns.powers(x)
            yield rows, columns

    def _risk_sets(self) -> Floats:
        """(nodes, size): the columns' weighted sums. A row is at risk for half of a node where it enters or leaves."""
        leaving = np.zeros((NODES, self.size))
        for rows, columns in self._columns():
            tile = self.residuals[rows]
            weight = np.array(tile.weights)
            share_rows(tile.time, weight, self.grid.nodes, self.grid.shape, columns, leaving)
            if tile.entry is not None:
                share_rows(tile.entry, -weight, self.grid.nodes, self.grid.shape, columns, leaving)
        return self.blocks.comm.sum(from_here_on(leaving) - leaving / 2)

    def _add_martingales(self, tile: Outcomes, tables: Floats, out: Floats) -> None:
        """out += w M, for each function whose `martingales` these are."""
        grid = self.grid
        stacked = tables.reshape(2 * NODES, -1)
        weight = np.array(tile.weights)
        add_read_rows(tile.time, tile.event, weight, grid.nodes, grid.shape, stacked, out)
        if tile.entry is not None:
            add_read_rows(tile.entry, np.zeros(len(tile), bool), -weight, grid.nodes, grid.shape, stacked, out)
