"""Warnings about a least-squares fit: single rows that sway it, and blocks that disagree."""

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.averaging.treatments import Problem
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.errors import counted
from mpisurv.kernels.averaging import fit_and_screen
from mpisurv.numerics.moments import Moments
from mpisurv.wording import by_shuffling

BEYOND_CHANCE = 6.0  # normal standard deviations
FULL_LEVERAGE = 1 - 1e-9  # of a row that alone fixes a coefficient


def fitted_and_swaying(blocks: Blocks, problem: Problem, fit: Floats) -> tuple[Floats, Bools]:
    """The fitted values of `fit`; and, from the same pass, the rows that sway the largest model. Collective.

    Take a row z of the scaled design, with weight w and residual r. With G the Gram matrix of the k coefficients,

        leverage h = w z' G^-1 z,       Cook's distance = w r^2 h / (limit (1 - h)^2),       limit = k variance

    and the row sways the fit if that passes 1. A leverage costs k^2. But it is at most w z'z times the greatest
    eigenvalue of G^-1, which costs k, and that clears nearly every row. With a count, w is that of one subject.
    """
    scaling = problem.scaling
    largest = problem.loss.minimiser()
    inverse = np.linalg.inv(problem.loss.gram)
    widest = np.linalg.eigvalsh(inverse)[-1]
    subjects = blocks.comm.count(blocks.outcomes.subjects(problem.weight > 0))
    limit = len(largest) * problem.loss.with_residual_variance(largest, subjects).variance

    level, slopes = scaling.unscaled(fit)
    largest_level, largest_slopes = scaling.unscaled(largest)
    columns = np.array([scaling.centre, scaling.scale**-2, slopes, largest_slopes])
    fitted = np.empty(len(blocks))
    is_swaying = np.zeros(len(blocks), bool)
    for rows, x in blocks.tiles():
        y = problem.response[rows]
        weight = np.ascontiguousarray(problem.weight[rows])
        if blocks.outcomes.is_counted:
            weight = weight / blocks.outcomes.weights[rows]
        suspects = fit_and_screen(x, y, weight, columns, largest_level, limit, widest, fitted[rows])
        if len(suspects):
            design = scaling.design(x[suspects])
            leverage = weight[suspects] * np.vecdot(design @ inverse, design)
            squares = weight[suspects] * (y[suspects] - scaling.level - design @ largest) ** 2
            is_far = squares * leverage > limit * (1 - leverage) ** 2
            is_swaying[rows.start + suspects] = is_far | (leverage > FULL_LEVERAGE)
    fitted += level
    return fitted, is_swaying


def swaying_rows(blocks: Blocks, is_swaying: Bools) -> list[str]:
    """A warning that names them, if there are any. Collective."""
    count, first = blocks.find(is_swaying)
    if not count:
        return []
    which = f"One row, {first}, sways" if count == 1 else f"{counted(count, 'row')}, the first being {first}, each sway"
    return [f"{which} the fit (Cook's distance above 1). Check for a wild value, and compare with a fit without it."]


def unlike_blocks(blocks: Blocks, problem: Problem) -> list[str]:
    """Chow's test, on the event rows, of one regression for all blocks. Collective.

    With K blocks, n events and k coefficients, and `within` the sum of the blocks' own residual sums of squares,

        F = ((pooled sum of squares - within) / ((K - 1) k)) / (within / (n - K k))
    """

    def residual_squares(events: Moments) -> float:
        squares = problem.scaling.least_squares(events)
        return float(squares.loss(np.linalg.lstsq(squares.gram, squares.cross)[0]))

    parts = [block.events for block in problem.local_blocks]
    pooled = passes.pooled(blocks, parts)
    count, within = blocks.comm.sum([len(parts), sum(map(residual_squares, parts))])
    if count < 2 or within <= 1e-12 * problem.loss.offset:
        return []
    size = len(problem.loss.gram)
    between = max(residual_squares(pooled) - within, 0)
    between_freedom = (count - 1) * size
    within_freedom = pooled.rows - count * size
    ratio = (between / between_freedom) / (within / within_freedom)
    if _normal_deviate(ratio, between_freedom, within_freedom) < BEYOND_CHANCE:
        return []
    remedy = (
        "Prefer a pooled method, such as the default."
        if blocks.sample.sites
        else f"If the rows are sorted, as by time, mix them{by_shuffling()}."
    )
    return [f"The blocks differ far beyond chance (F = {ratio:.3g}), and this method takes them to be alike. {remedy}"]


def _normal_deviate(ratio: float, upper_freedom: float, lower_freedom: float) -> float:
    """Paulson's approximation to the F distribution: the cube root of a chi-square is nearly normal."""
    upper_variance = 2 / (9 * upper_freedom)
    lower_variance = 2 / (9 * lower_freedom)
    root = np.cbrt(ratio)
    return ((1 - lower_variance) * root - (1 - upper_variance)) / np.sqrt(upper_variance + lower_variance * root**2)
