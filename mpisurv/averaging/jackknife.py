"""Weights that minimise the squared error of leave-one-out fits. One pass finds every leverage.

Of a row with a count, one subject is left out at a time, and has its share of the row's leverage.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular

from mpisurv.arrays import Floats
from mpisurv.averaging.candidates import Candidates
from mpisurv.averaging.components import Components
from mpisurv.averaging.criteria import Weights
from mpisurv.averaging.treatments import Problem
from mpisurv.data.blocks import Blocks
from mpisurv.errors import InputError, counted
from mpisurv.numerics.programs import box_minimum, simplex_minimum, square_root
from mpisurv.wording import option

FULL_LEVERAGE = 1 - 1e-9


def judge_clusters(blocks: Blocks) -> list[str]:
    """Refuse those that were asked for, and warn of those that an identifier implies."""
    fault = (
        f"{option('criterion', 'jackknife')} leaves out one row at a time, and the rest of its cluster stands in for "
        f"it, so it shrinks too little. Use {option('criterion', 'mallows')}, whose penalty allows for clusters."
    )
    if blocks.schema.options.cluster:
        raise InputError(fault)
    return [fault] if blocks.sample.implied_cluster else []


def over_nested(blocks: Blocks, problem: Problem, candidates: Candidates) -> Weights:
    """Collective. In an orthonormal basis that follows the nesting, fits and leverages are running sums."""
    loss, order, ends = problem.loss, candidates.column_order, candidates.sizes - 1
    basis = np.zeros_like(loss.gram)
    basis[order] = solve_triangular(
        np.linalg.cholesky(loss.gram[np.ix_(order, order)]), np.eye(len(order)), lower=True
    ).T
    effects = loss.cross @ basis

    def left_out(u: Floats, y: Floats, counts: Floats) -> tuple[Floats, Floats]:
        leverage = np.cumsum(u**2, axis=1)[:, ends]
        leverage /= counts[:, None]
        errors = (y[:, None] - np.cumsum(u * effects, axis=1)[:, ends]) / (1 - np.minimum(leverage, FULL_LEVERAGE))
        return np.c_[errors - errors[:, -1:], errors[:, -1]], leverage  # from the largest model's, for accuracy

    products = _products(blocks, problem, basis, np.zeros(len(order)), left_out) / loss.variance
    return simplex_minimum(square_root(products[:-1, :-1]), 2 * products[-1, :-1])


def over_components(blocks: Blocks, problem: Problem, components: Components) -> Weights:
    """Collective. Each component is a regression on one column."""

    def left_out(u: Floats, y: Floats, counts: Floats) -> tuple[Floats, Floats]:
        leverage = u**2 / counts[:, None]
        return np.c_[
            (u * components.effects - leverage * y[:, None]) / (1 - np.minimum(leverage, FULL_LEVERAGE)), y
        ], leverage

    products = _products(blocks, problem, components.basis, components.base, left_out) / problem.loss.variance
    return box_minimum(products[:-1, :-1], products[-1, :-1])


def _products(
    blocks: Blocks,
    problem: Problem,
    basis: Floats,
    base: Floats,
    left_out: Callable[[Floats, Floats, Floats], tuple[Floats, Floats]],
) -> Floats:
    """Cross-products of the columns that `left_out` makes from rows in the basis and their residuals from `base`."""
    products = np.zeros((left_out(basis[:0], base[:0], base[:0])[0].shape[1],) * 2)
    counts = blocks.outcomes.unweighted.weights
    alone = np.zeros(len(blocks), bool)
    for rows, x in blocks.tiles():
        used = np.flatnonzero(problem.weight[rows])
        root, design = np.sqrt(problem.weight[rows][used]), problem.scaling.design(x[used])
        residuals = problem.response[rows][used] - problem.scaling.level - design @ base
        columns, leverage = left_out(design @ basis * root[:, None], residuals * root, counts[rows][used])
        products += columns.T @ columns
        alone[rows.start + used] = leverage.max(axis=1, initial=0) > FULL_LEVERAGE
    count, first = blocks.find(alone)
    if count:
        raise InputError(
            f"The jackknife cannot leave out {first}, which alone fixes a coefficient (leverage 1, in "
            f"{counted(count, 'row')}). Merge its level or correct its value, or use {option('criterion', 'mallows')}."
        )
    return blocks.comm.sum(products)
