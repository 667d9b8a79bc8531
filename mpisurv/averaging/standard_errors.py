"""Standard errors of the Buckley-James fit, by the sandwich J^-1 V J^-T.

V is the variance of the score U, from its form as a martingale. U is a step function of the slopes,
so its derivative J is a central difference, about one standard error each way. The least-squares
formula would treat imputed times as data, and be far too small under heavy censoring.
"""

from collections.abc import Iterator

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging.buckley_james import BuckleyJames
from mpisurv.censoring.imputation import Grid, from_here_on
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.tiles import add_rows_at
from mpisurv.numerics.moments import Moments
from mpisurv.numerics.quadratic import first_dependent

NODES = 1024
SAMPLE_EVENTS, SAMPLE_EVENTS_PER_COLUMN = 10_000, 100
EFFECTIVE_EVENTS = 1000
LIKENESS = 1.1  # how far a subsample's least-squares errors may stray from what its size implies


def standard_errors(blocks: Blocks, fit: BuckleyJames) -> Floats:
    """Of the intercept and the slopes; NaN where the score is too flat to tell. Collective.

    Large data are subsampled, less and less until every column, even a rare one, is fairly represented.
    """
    stride = blocks.sample.events // (SAMPLE_EVENTS + SAMPLE_EVENTS_PER_COLUMN * len(fit.last.slopes))
    while stride > 1:
        sample = blocks.select(blocks.every(stride))
        [parts] = passes.part_moments(sample, sample.outcomes.time, [sample.outcomes.event])
        events = passes.pooled(sample, parts)
        enough = _least_effective(sample, events) > EFFECTIVE_EVENTS
        if blocks.comm.broadcast(enough and not first_dependent(events.scatter[:-1, :-1])):
            ratio = _rough_errors(fit.events) / _rough_errors(events)
            if blocks.comm.broadcast(np.abs(np.log(ratio * np.sqrt(stride))).max() < np.log(LIKENESS)):
                return ratio * _sandwich(sample, fit, events)
        stride //= 4
    return _sandwich(blocks, fit, fit.events)


def _least_effective(blocks: Blocks, events: Moments) -> float:
    """The fewest events that carry any one column's spread. For a rare level, those that have it. Collective."""
    fourth = np.zeros(len(events.mean) - 1)
    for rows, x in blocks.tiles():
        fourth += np.square(np.square(x[blocks.outcomes.event[rows]] - events.mean[:-1])).sum(axis=0)
    return float(
        np.min(np.diag(events.scatter)[:-1] ** 2 / np.maximum(blocks.comm.sum(fourth), 1e-300), initial=np.inf)
    )


def _rough_errors(events: Moments) -> Floats:
    """Those of least squares on the events, with unit variance."""
    scale = events.spread[:-1]
    inverse, centre = np.linalg.inv(events.scatter[:-1, :-1] / np.outer(scale, scale)), events.mean[:-1] / scale
    return np.sqrt(np.append(1 / events.rows + centre @ inverse @ centre, np.diag(inverse) / scale**2))


def _sandwich(blocks: Blocks, fit: BuckleyJames, events: Moments) -> Floats:
    """Two passes: one for every histogram, and one for every score."""
    comm, centre, size = blocks.comm, events.mean[:-1], len(fit.last.slopes)
    # Each column is a step of one rough standard error. The symmetric root treats all covariates alike.
    scale = events.spread[:-1]
    values, vectors = np.linalg.eigh(events.scatter[:-1, :-1] / np.outer(scale, scale))
    steps = (vectors / np.sqrt(values)) @ vectors.T / scale[:, None] * max(np.sqrt(fit.last.law.variance), 1e-9)
    residuals = blocks.outcomes.logged().minus(passes.linear_predictor(blocks, centre, fit.last.slopes))
    grid = Grid.around(residuals, comm, NODES)

    def tiles() -> Iterator[tuple[Outcomes, Floats]]:
        """Residuals, and the rows [1, how far each step moves the fitted value]."""
        for rows, x in blocks.tiles():
            yield residuals[rows], np.c_[np.ones(len(x)), (x - centre) @ steps]

    counts = np.zeros((size, 2, *grid.counts(residuals[:0]).shape))
    leaving, entering = np.zeros((2, NODES, size + 1))
    for tile, moves in tiles():
        for both_ways, move in zip(counts, moves.T[1:].copy(), strict=True):
            both_ways += [grid.counts(tile.minus(move)), grid.counts(tile.minus(-move))]
        add_rows_at(moves, grid.node_below(tile.time), leaving)
        if tile.entry is not None:
            add_rows_at(moves, grid.node_below(tile.entry), entering)
    law = grid.law(comm.sum(grid.counts(residuals)))
    moved_laws = [(grid.law(forward), grid.law(backward)) for forward, backward in comm.sum(counts)]
    at_risk = comm.sum(from_here_on(leaving - entering) + entering)
    at_risk[:, 0] = np.maximum(at_risk[:, 0], 1)

    variance, differences = np.zeros((size, size)), np.zeros((size + 1, size))
    totals, mean_variance = np.zeros(size + 1), 0.0
    for tile, moves in tiles():
        changes = np.empty((size, len(moves)))
        for change, (forward, backward), move in zip(changes, moved_laws, moves.T[1:].copy(), strict=True):
            change[:] = forward.imputed(tile.minus(move)) - backward.imputed(tile.minus(-move))
        differences += moves.T @ changes.T / 2
        totals += moves.sum(axis=0)
        failed = tile.time[tile.event]
        nodes, jumps = grid.node_below(failed), law.jumps(failed)
        terms = jumps[:, None] * (moves[tile.event, 1:] - at_risk[nodes, 1:] / at_risk[nodes, :1])
        variance += terms.T @ terms
        mean_variance += np.sum((jumps * law.survival[nodes] / at_risk[nodes, 0]) ** 2)
    variance, differences, totals = map(comm.sum, (variance, differences, totals))
    slope = differences[1:] - np.outer(totals[1:] / totals[0], differences[0])  # U is about the mean of x
    if comm.broadcast(size and np.linalg.cond(slope) > 1e8):
        return np.full(size + 1, np.nan)

    # The intercept is the mean of the residuals, which moves with the slopes and has an error of its own.
    mean_changes = np.array([(forward.mean - backward.mean) / 2 for forward, backward in moved_laws])
    sensitivity = np.linalg.solve(slope.T, np.vstack([mean_changes - centre @ steps, steps]).T).T
    return np.sqrt(
        np.maximum(np.vecdot(sensitivity @ variance, sensitivity), 0)
        + np.append(comm.sum(mean_variance), np.zeros(size))
    )
