"""Warnings about a least-squares fit: single rows that sway it, and blocks that disagree."""

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.averaging.treatments import Problem
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.errors import counted
from mpisurv.kernels import tiles as kernels
from mpisurv.numerics.moments import Moments
from mpisurv.wording import by_shuffling

BEYOND_CHANCE = 6.0  # normal standard deviations


def influential_rows(blocks: Blocks, problem: Problem) -> list[str]:
    """Name the rows whose Cook's distance in the largest model passes 1. One pass. Collective.

    A row's leverage costs p^2, but a bound on it costs p, and that clears nearly every row.
    Of a row with a count, the distance is that of one subject.
    """
    scaling, loss = problem.scaling, problem.loss
    largest, inverse = loss.minimiser(), np.linalg.inv(loss.gram)
    level, slopes = scaling.unscaled(largest)
    size = len(largest)
    rows_fitted = blocks.comm.count(blocks.outcomes.subjects(problem.weight > 0))
    counts = blocks.outcomes.unweighted.weights
    limit = size * loss.with_residual_variance(largest, rows_fitted).variance
    widest = np.linalg.eigvalsh(inverse)[-1]

    def too_far(squared_residual: Floats, leverage: Floats) -> Bools:
        return (squared_residual * leverage > limit * (1 - leverage) ** 2) | (leverage > 1 - 1e-9)

    marked = np.zeros(len(blocks), bool)
    for rows, x in blocks.tiles():
        fitted, length, weight = np.empty(len(x)), np.empty(len(x)), problem.weight[rows] / counts[rows]
        kernels.multiply(x, scaling.centre, slopes, fitted)
        kernels.squared_lengths(x, scaling.centre, scaling.scale**-2, length)
        squares = weight * (problem.response[rows] - level - fitted) ** 2
        suspects = np.flatnonzero(too_far(squares, weight * widest * (1 + length)))
        design = scaling.design(x[suspects])
        leverage = weight[suspects] * np.vecdot(design @ inverse, design)
        marked[rows.start + suspects] = too_far(squares[suspects], leverage)
    count, first = blocks.find(marked)
    if not count:
        return []
    which = f"One row, {first}, sways" if count == 1 else f"{counted(count, 'row')}, the first being {first}, each sway"
    return [f"{which} the fit (Cook's distance above 1). Check for a wild value, and compare with a fit without it."]


def unlike_blocks(blocks: Blocks, problem: Problem) -> list[str]:
    """Chow's test, on the event rows, of one regression for all blocks. Collective."""

    def residual_squares(events: Moments) -> float:
        loss = problem.scaling.least_squares(events)
        return float(loss.loss(np.linalg.lstsq(loss.gram, loss.cross)[0]))

    parts = [block.events for block in problem.local_blocks]
    pooled = passes.pooled(blocks, parts)
    count, within = blocks.comm.sum([len(parts), sum(map(residual_squares, parts))])
    size = len(problem.loss.gram)
    freedom, spare = (count - 1) * size, pooled.rows - count * size
    if count < 2 or within <= 1e-12 * problem.loss.offset:
        return []
    ratio = max(residual_squares(pooled) - within, 0) / freedom / (within / spare)
    # Paulson's normal approximation to the F distribution.
    a, b, root = 2 / (9 * freedom), 2 / (9 * spare), np.cbrt(ratio)
    if ((1 - b) * root - (1 - a)) / np.sqrt(a + b * root**2) < BEYOND_CHANCE:
        return []
    remedy = (
        "Prefer a pooled method, such as the default."
        if blocks.sample.sites
        else f"If the rows are sorted, as by time, mix them{by_shuffling()}."
    )
    return [f"The blocks differ far beyond chance (F = {ratio:.3g}), and this method takes them to be alike. {remedy}"]
