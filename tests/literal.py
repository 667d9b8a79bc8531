"""The estimators as a textbook writes them: slow, from the rows, and sharing no code with the package."""

import numpy as np
from scipy.optimize import minimize


def kaplan_meier(time, event, at, entry=None):
    entry = np.full(len(time), -np.inf) if entry is None else entry
    survival = 1.0
    for moment in np.unique(time[event & (time <= at)]):
        survival *= 1 - np.sum(event & (time == moment)) / np.sum((entry < moment) & (time >= moment))
    return survival


def ipc_weights(time, event):
    """Each censored row hands its weight to the rows that outlast it."""
    weight = np.ones(len(time))
    for moment in np.unique(time[~event]):
        leaving, later = ~event & (time == moment), time > moment
        weight[later] += weight[leaving].sum() / max(later.sum(), 1)
        weight[leaving] = 0
    return weight


def with_ones(x):
    return np.c_[np.ones(len(x)), x]


def least_squares(design, y, weight=None, columns=slice(None)):
    root = np.ones(len(y)) if weight is None else np.sqrt(weight)
    fit = np.zeros(design.shape[1])
    fit[columns] = np.linalg.lstsq(design[:, columns] * root[:, None], y * root)[0]
    return fit


def on_simplex(objective, size):
    found = minimize(
        objective,
        np.full(size, 1 / size),
        method="SLSQP",
        jac="3-point",
        bounds=[(0, 1)] * size,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        options={"ftol": 1e-13, "maxiter": 1000},
    )
    return found.x


def mallows(design, y, weight, fits, sizes, variance, phi=2):
    def criterion(weights):
        return (weight @ (y - design @ (weights @ fits)) ** 2 / variance + phi * weights @ sizes) / len(y)

    return on_simplex(criterion, len(fits))


def residual_masses(residual, event):
    """The Kaplan-Meier mass on each row, with what is left over on the largest."""
    order = np.lexsort((~event, residual))
    hazard = event[order] / np.arange(len(order), 0, -1)
    hazard[-1] = 1
    mass = np.empty(len(order))
    mass[order] = hazard * np.append(1, np.cumprod(1 - hazard)[:-1])
    return mass


def imputed(residual, event):
    mass = residual_masses(residual, event)
    beyond = (residual[None, :] > residual[:, None]) * mass
    tail = np.divide(beyond @ residual, beyond.sum(1), out=residual.copy(), where=beyond.sum(1) > 0)
    return np.where(event, residual, tail)


def buckley_james(design, y, event):
    """The plain iteration. It ends in a small cycle, whose mean is returned."""
    fits = [least_squares(design[event], y[event])]
    for _ in range(80):
        fitted = design @ fits[-1]
        fits.append(least_squares(design, fitted + imputed(y - fitted, event)))
    return np.mean(fits[-20:], axis=0)


def partial_likelihood(slopes, x, time, event, entry, strata, efron=True):
    total, risk = 0.0, np.exp(x @ slopes)
    for stratum, moment in set(zip(strata[event], time[event], strict=True)):
        at_risk = (strata == stratum) & (entry < moment) & (time >= moment)
        failing = at_risk & event & (time == moment)
        gone = np.arange(failing.sum()) / failing.sum() * efron
        total += np.log(risk[failing]).sum() - np.log(risk[at_risk].sum() - gone * risk[failing].sum()).sum()
    return total


def maximum(log_likelihood, size):
    """The maximiser, and its standard errors from a numerical Hessian."""
    best = minimize(lambda point: -log_likelihood(point), np.zeros(size), jac="3-point", options={"gtol": 1e-8}).x
    steps = 1e-4 * np.eye(size)
    curvature = [
        [sum(i * j * log_likelihood(best + i * a + j * b) for i in (1, -1) for j in (1, -1)) for a in steps]
        for b in steps
    ]
    return best, np.sqrt(np.diag(np.linalg.inv(-np.array(curvature) / 4e-8)))
