"""Standard errors of the Buckley-James fit, by the sandwich J^-1 V J^-T.

V is the variance of the score U, from its form as a martingale. U is a step function of the slopes,
so its derivative J is a central difference, about one standard error each way. The least-squares
formula would treat imputed times as data, and be far too small under heavy censoring.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.averaging.buckley_james import BuckleyJames
from mpisurv.censoring.imputation import Grid, ResidualLaw, from_here_on
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.residuals import ON_NODE
from mpisurv.kernels.tiles import add_rows_at
from mpisurv.numerics.moments import Moments, add_outer
from mpisurv.numerics.quadratic import first_dependent

NODES = 1024
SAMPLE_EVENTS, SAMPLE_EVENTS_PER_COLUMN = 10_000, 100
EFFECTIVE_EVENTS = 1000
LIKENESS = 1.1  # how far a subsample's least-squares errors may stray from what its size implies


def sandwich_covariance(blocks: Blocks, fit: BuckleyJames) -> Floats:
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
                return ratio[:, None] * _sandwich(sample, fit, events) * ratio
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
    """Two passes: one for every histogram, and one for every score. Collective."""
    probe = _Probe.around(blocks, fit, events)
    laws = _laws(probe)
    sums = _score_sums(probe, laws)
    mean_changes = np.array([(forward.mean - backward.mean) / 2 for forward, backward in laws.moved])
    del laws  # as large as the matrices to come
    size = len(probe.steps)
    if blocks.comm.broadcast(size and np.linalg.cond(sums.derivative) > 1e8):
        return np.full((size + 1, size + 1), np.nan)

    # The intercept is the mean of the residuals, which moves with the slopes and has an error of its own.
    intercept_changes = mean_changes - probe.centre @ probe.steps
    changes = np.vstack([intercept_changes, probe.steps])  # (p + 1, p): of each coefficient, with each step

    # covariance = A V A', with A = changes J^-1
    sensitivity = np.linalg.solve(sums.derivative.T, changes.T).T
    del changes
    covariance = sensitivity @ sums.variance @ sensitivity.T
    np.fill_diagonal(covariance, np.maximum(np.diag(covariance), 0))
    covariance[0, 0] += sums.mean_variance
    return covariance


@dataclass(frozen=True)
class _Probe:
    """The residuals at the fit, and p steps of the slopes away from it, each of about one standard error."""

    blocks: Blocks
    centre: Floats  # (p,)
    steps: Floats  # (p, p): each column is a step
    residuals: Outcomes
    grid: Grid

    @classmethod
    def around(cls, blocks: Blocks, fit: BuckleyJames, events: Moments) -> Self:
        """Collective."""
        centre = events.mean[:-1]
        scale = events.spread[:-1]
        # steps = sigma (X'X)^(-1/2), over the events. The symmetric root treats all covariates alike.
        values, vectors = np.linalg.eigh(events.scatter[:-1, :-1] / np.outer(scale, scale))
        root = (vectors / np.sqrt(values)) @ vectors.T
        sigma = max(np.sqrt(fit.last.law.variance), 1e-9)
        steps = sigma * root / scale[:, None]
        residuals = blocks.outcomes.logged().minus(passes.linear_predictor(blocks, centre, fit.last.slopes))
        return cls(blocks, centre, steps, residuals, Grid.around(residuals, blocks.comm, NODES))

    def tiles(self) -> Iterator[tuple[Outcomes, Floats]]:
        """Residuals, and the rows [1, how far each step moves the fitted value], as (rows, p + 1)."""
        for rows, x in self.blocks.tiles():
            yield self.residuals[rows], np.c_[np.ones(len(x)), (x - self.centre) @ self.steps]

    def node(self, residuals: Floats) -> Ints:
        """The node at or below each residual, whichever way it was rounded."""
        spread = self.grid.shape[1]
        return self.grid.node_below(residuals + ON_NODE * spread)


@dataclass(frozen=True)
class _Laws:
    """What the first pass finds."""

    at_fit: ResidualLaw
    moved: list[tuple[ResidualLaw, ResidualLaw]]  # after each step forward, and backward
    at_risk: Floats  # (nodes,): how many rows, but at least one
    mean_moves: Floats  # (nodes, p): over those rows


def _laws(probe: _Probe) -> _Laws:
    """Collective."""
    comm = probe.blocks.comm
    grid = probe.grid
    size = len(probe.steps)
    counts = grid.counts(probe.residuals)
    moved_counts = np.zeros((size, 2, *counts.shape))
    leaving, entering = np.zeros((2, NODES, size + 1))
    for tile, moves in probe.tiles():
        for both_ways, move in zip(moved_counts, moves.T[1:].copy(), strict=True):
            both_ways += [grid.counts(tile.minus(move)), grid.counts(tile.minus(-move))]
        add_rows_at(moves, probe.node(tile.time), leaving)
        if tile.entry is not None:
            add_rows_at(moves, probe.node(tile.entry), entering)

    moved = [(grid.law(forward), grid.law(backward)) for forward, backward in map(comm.sum, moved_counts)]
    risk_sums = comm.sum(from_here_on(leaving - entering) + entering)
    at_risk = np.maximum(risk_sums[:, 0], 1)
    return _Laws(grid.law(comm.sum(counts)), moved, at_risk, risk_sums[:, 1:] / at_risk[:, None])


@dataclass(frozen=True)
class _ScoreSums:
    """What the second pass finds, in units of the steps."""

    derivative: Floats  # J, (p, p)
    variance: Floats  # V, (p, p)
    mean_variance: float  # of the residuals' mean, at fixed slopes


def _score_sums(probe: _Probe, laws: _Laws) -> _ScoreSums:
    """Collective. With m a row's moves, and an event's jump what it falls short of the expected residual:

    J[:, k] = sum over rows of (m - mean of m) (imputed after step k forward - imputed after it backward) / 2
    V = sum over events of t t', where t = jump (m - mean of m over the risk set)
    mean_variance = sum over events of (jump survival / at risk)^2
    """
    comm = probe.blocks.comm
    size = len(probe.steps)
    products = np.zeros((size + 1, size))
    totals = np.zeros(size + 1)
    variance = np.zeros((size, size))
    mean_variance = 0.0
    for tile, moves in probe.tiles():
        products += moves.T @ _imputed_changes(tile, moves, laws).T
        totals += moves.sum(axis=0)

        failed = tile.time[tile.event]
        nodes = probe.node(failed)
        jumps = laws.at_fit.jumps(failed)
        terms = jumps[:, None] * (moves[tile.event, 1:] - laws.mean_moves[nodes])
        variance += terms.T @ terms
        mean_variance += np.sum((jumps * laws.at_fit.survival[nodes] / laws.at_risk[nodes]) ** 2)

    products = comm.sum(products)
    totals = comm.sum(totals)
    products /= 2
    derivative = products[1:]
    add_outer(derivative, -totals[1:] / totals[0], products[0])
    return _ScoreSums(derivative, comm.sum(variance), float(comm.sum(mean_variance)))


def _imputed_changes(tile: Outcomes, moves: Floats, laws: _Laws) -> Floats:
    """(p, rows): each imputed residual after each step forward, less that after the step backward."""
    changes = np.empty((len(laws.moved), len(tile)))
    for change, (forward, backward), move in zip(changes, laws.moved, moves.T[1:].copy(), strict=True):
        change[:] = forward.imputed(tile.minus(move)) - backward.imputed(tile.minus(-move))
    return changes
