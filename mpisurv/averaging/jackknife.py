"""Weights that minimise the squared error of leave-one-out fits. One pass finds every leverage.

A row with leverage h and residual r has the residual r / (1 - h) in the fit that leaves it out, so nothing is refitted.
Of a row with a count, one subject is left out at a time, and has its share of the row's leverage.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular

from mpisurv.arrays import Floats
from mpisurv.averaging.candidates import Candidates
from mpisurv.averaging.components import Components
from mpisurv.averaging.criteria import Choice
from mpisurv.averaging.diagnostics import FULL_LEVERAGE
from mpisurv.averaging.treatments import Problem
from mpisurv.data.blocks import Blocks
from mpisurv.errors import InputError, counted
from mpisurv.numerics.programs import box_minimum, simplex_minimum, square_root
from mpisurv.wording import option

# From some rows' (rows, M) coordinates u in an orthonormal basis, their responses y, and their counts: the
# (rows, M + 1) columns whose cross-products make the criterion, and the (rows, M) leverages.
LeftOut = Callable[[Floats, Floats, Floats], tuple[Floats, Floats]]


def judge_clusters(blocks: Blocks) -> list[str]:
    """Refuse those that were asked for, and warn of those that an identifier implies."""
    fault = (
        f"{option('criterion', 'jackknife')} leaves out one row at a time, and the rest of its cluster stands in for "
        f"it, so it shrinks too little. Use {option('criterion', 'mallows')}, whose penalty allows for clusters."
    )
    if blocks.schema.options.cluster:
        raise InputError(fault)
    return [fault] if blocks.sample.implied_cluster else []


def over_nested(blocks: Blocks, problem: Problem, candidates: Candidates) -> Choice:
    """Collective. In an orthonormal basis that follows the nesting, fits and leverages are running sums.

    With e the largest model's leave-one-out residuals, and the columns of D each candidate's less those, the weights
    minimise |e + D w|^2 = w' D'D w + 2 e'D w + a constant. Measuring from e keeps that accurate.
    """
    loss = problem.loss
    order = candidates.column_order
    last_columns = candidates.sizes - 1
    factor = np.linalg.cholesky(loss.gram[np.ix_(order, order)])
    basis = np.zeros_like(loss.gram)
    basis[order] = solve_triangular(factor, np.eye(len(order)), lower=True).T
    effects = loss.cross @ basis

    def left_out(u: Floats, y: Floats, counts: Floats) -> tuple[Floats, Floats]:
        leverage = np.cumsum(u**2, axis=1)[:, last_columns]
        leverage /= counts[:, None]
        fitted = np.cumsum(u * effects, axis=1)[:, last_columns]
        errors = (y[:, None] - fitted) / (1 - np.minimum(leverage, FULL_LEVERAGE))
        of_largest = errors[:, -1:]
        return np.hstack([errors - of_largest, of_largest]), leverage

    gram, cross = _products(blocks, problem, basis, np.zeros(len(order)), left_out, len(candidates))
    return Choice(*simplex_minimum(square_root(gram), 2 * cross))


def over_components(blocks: Blocks, problem: Problem, components: Components) -> Choice:
    """Collective. Each component is a regression on one column.

    With the columns of F their leave-one-out fits, the weights minimise |y - F w|^2, each from 0 to 1.
    """

    def left_out(u: Floats, y: Floats, counts: Floats) -> tuple[Floats, Floats]:
        leverage = u**2 / counts[:, None]
        fitted = (u * components.effects - leverage * y[:, None]) / (1 - np.minimum(leverage, FULL_LEVERAGE))
        return np.column_stack([fitted, y]), leverage

    gram, cross = _products(blocks, problem, components.basis, components.base, left_out, len(components.effects))
    return Choice(*box_minimum(gram, cross))


def _products(
    blocks: Blocks, problem: Problem, basis: Floats, base: Floats, left_out: LeftOut, candidates: int
) -> tuple[Floats, Floats]:
    """Those of the candidates' columns with each other (M, M), and with the last column (M,), over the variance.

    `left_out` is given the rows in the `basis` and their residuals from the fit `base`, both times the root weight.
    """
    products = np.zeros((candidates + 1, candidates + 1))
    counts = blocks.outcomes.unweighted.weights
    is_alone = np.zeros(len(blocks), bool)
    for rows, x in blocks.tiles():
        used = np.flatnonzero(problem.weight[rows])
        root = np.sqrt(problem.weight[rows][used])
        design = problem.scaling.design(x[used])
        residuals = problem.response[rows][used] - problem.scaling.level - design @ base
        columns, leverage = left_out(design @ basis * root[:, None], residuals * root, counts[rows][used])
        products += columns.T @ columns
        is_alone[rows.start + used] = leverage.max(axis=1, initial=0) > FULL_LEVERAGE
    count, first = blocks.find(is_alone)
    if count:
        raise InputError(
            f"The jackknife cannot leave out {first}, which alone fixes a coefficient (leverage 1, in "
            f"{counted(count, 'row')}). Merge its level or correct its value, or use {option('criterion', 'mallows')}."
        )
    products = blocks.comm.sum(products) / problem.loss.variance
    return products[:-1, :-1], products[-1, :-1]
