"""The quadratic programs behind Mallows and jackknife weights."""

import daqp
import numpy as np

from mpisurv.arrays import Floats


def simplex_minimum(points: Floats, costs: Floats) -> tuple[Floats, bool]:
    """The weights on the simplex that minimise |weights @ points|^2 + weights @ costs, and whether they do.

    With M points in p dimensions, this solves the dual, which has only p + 1 variables: minimise
    |u|^2 / 4 - t subject to t - point @ u <= cost. The weights are its multipliers. No M x M
    matrix is formed.
    """
    count, size = points.shape
    costs = costs - costs.min()
    unit = max(np.min(np.sum(points**2, axis=1) + costs), 1e-6)  # the best corner, so that the optimum is near 1
    points, costs = points / np.sqrt(unit), costs / unit
    hessian = np.diag(np.append(np.full(size, 0.5), 0.0))
    linear = np.append(np.zeros(size), -1.0)
    constraints = np.c_[-points, np.ones(count)]
    *_, solution = daqp.solve(hessian, linear, constraints, costs, primal_tol=1e-11, eps_prox=-1e-2)
    weights = np.maximum(solution["lam"], 0)
    if not weights.sum() > 0:
        return np.full(count, 1 / count), False
    weights /= weights.sum()
    gradient = 2 * points @ (weights @ points) + costs
    duality_gap = weights @ gradient - gradient.min()
    return weights, bool(duality_gap < 1e-5)


def box_minimum(gram: Floats, cross: Floats) -> tuple[Floats, bool]:
    """The weights, each in [0, 1], that minimise weights' gram weights - 2 cross' weights, and whether they do."""
    if not len(cross):
        return np.zeros(0), True
    scale = np.sqrt(np.maximum(np.diag(gram), 1e-12))
    unit = gram / np.outer(scale, scale)
    scaled, _, status, _ = daqp.solve(
        unit, -cross / scale, np.zeros((0, len(scale))), scale, 0 * scale, primal_tol=1e-11
    )
    return np.clip(scaled / scale, 0, 1), status > 0


def square_root(gram: Floats) -> Floats:
    """R with R R' = gram, which may be singular."""
    values, vectors = np.linalg.eigh(gram)
    return vectors * np.sqrt(np.maximum(values, 0))
