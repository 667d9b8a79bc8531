"""Cross-validated trace regression and sequential Cox estimation in plain NumPy. `plain.py` runs them."""

import json
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.stats import chi2

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import seeded_folds
from mpisurv.design.outcomes import Outcomes

FOLDS = 5


def trace(images: Floats, times: Floats, event: Bools, folds: Ints, penalties: list[float], chosen: int) -> Floats:
    """The whole path in each fold, and then the path down to the chosen penalty on all the rows."""
    for fold in range(FOLDS + 1):  # the last leaves nothing out
        rows = folds != fold
        wanted = (penalties, 1e-4) if fold < FOLDS else (penalties[:chosen], 1e-8)
        theta = trace_path(images[rows], np.log(times[rows]), ipc_weights(times[rows], event[rows]), *wanted)
    return theta


def ipc_weights(times: Floats, event: Bools) -> Floats:
    """For times with no ties."""
    order, weight = np.argsort(times), np.empty(len(times))
    uncensored = np.cumprod(np.append(1, 1 - ~event[order] / np.arange(len(times), 0, -1)))
    weight[order] = event[order] / uncensored[:-1]
    return weight


def trace_path(images: Floats, y: Floats, weight: Floats, penalties: list[float], last_gap: float) -> Floats:
    """The textbook algorithm: a fixed step, Nesterov's momentum, and an SVD at each iteration."""
    shape, weight, x = images.shape[1:], weight / weight.sum(), images.reshape(len(images), -1)
    root = np.sqrt(weight[weight > 0])
    a, b = root[:, None] * (x[weight > 0] - weight @ x), root * (y[weight > 0] - weight @ y)
    vector = a.T @ b
    for _ in range(30):
        vector = a.T @ (a @ (vector / np.linalg.norm(vector)))
    step, theta = 1 / (2.1 * np.linalg.norm(vector)), np.zeros(x.shape[1])
    for penalty in penalties:
        ahead, momentum = theta, 1.0
        for iteration in range(1, 10**6):
            left, values, right = np.linalg.svd((ahead + 2 * step * a.T.dot(b - a @ ahead)).reshape(shape))
            values = np.maximum(values - step * penalty, 0)
            theta, before = (left * values @ right).ravel(), theta
            momentum, last = (1 + np.sqrt(1 + 4 * momentum**2)) / 2, momentum
            ahead = theta + (last - 1) / momentum * (theta - before)
            if iteration % 5 == 0:
                rest = b - a @ theta
                scale = min(1.0, penalty / (2 * float(np.linalg.norm((a.T @ rest).reshape(shape), 2))))
                primal = rest @ rest + penalty * values.sum()
                if primal - scale * rest @ (2 * b - scale * rest) < primal * (
                    last_gap if penalty == penalties[-1] else 1e-4
                ):
                    break
    return theta.reshape(shape)


def sequential(x: Floats, times: Floats, event: Bools, precision: float) -> tuple[int, Floats]:
    """The stopping size and the slopes, for times with no ties. It sorts once, and starts each fit from the last."""
    size, latest_first = x.shape[1], np.argsort(-times)
    x, event, start = x[latest_first] - x.mean(0), event[latest_first], np.zeros(x.shape[1])
    for count in range(5 * size, len(x) + 1):
        arrived = np.flatnonzero(latest_first < count)
        fit = cox(x[arrived], event[arrived], start)
        if fit is None:
            start = np.zeros(size)
            continue
        start, covariance = fit
        # Wald's statistic for dropping the weakest 1, 2, ... variables, from one Cholesky factor.
        weakest = np.argsort(np.abs(start) / np.sqrt(np.diag(covariance)))
        whitened = np.linalg.solve(np.linalg.cholesky(covariance[np.ix_(weakest, weakest)]), start[weakest])
        wald, penalty = np.append(0, np.cumsum(whitened**2)), np.log(count) * np.arange(size, -1, -1)
        kept = weakest[(dropped := np.argmin(wald + penalty)) :]
        if len(kept) and dropped == np.argmin(wald + 2 * penalty):
            longest = np.linalg.eigvalsh(covariance[np.ix_(kept, kept)])[-1]
            if quantile(len(kept)) * longest <= precision**2:
                refit, slopes = cox(x[arrived][:, kept], event[arrived], start[kept]), np.zeros(size)
                assert refit
                slopes[kept] = refit[0]
                return count, slopes
    raise SystemExit("The data ran out.")


def cox(x: Floats, event: Bools, slopes: Floats) -> tuple[Floats, Floats] | None:
    """Newton's method with step halving, on rows from the latest to the earliest. The slopes and their covariance."""
    highest, step = -np.inf, np.zeros(len(slopes))
    for _ in range(40):
        predictor = x @ slopes
        risk = np.exp(predictor - predictor.max())
        at_risk = np.cumsum(risk)
        likelihood = np.sum(predictor[event] - predictor.max() - np.log(at_risk[event]))
        if not highest - 1e-9 <= likelihood < np.inf:
            step /= 2
            slopes = slopes - step
            continue
        expected = risk * np.cumsum((event / at_risk)[::-1])[::-1]
        means = np.cumsum(risk[:, None] * x, axis=0)[event] / at_risk[event, None]
        score, covariance = (event - expected) @ x, np.linalg.inv((x.T * expected) @ x - means.T @ means)
        highest, step = likelihood, covariance @ score
        slopes = slopes + step
        if 0 <= score @ step < 1e-8:
            return slopes, covariance
    return None


@cache
def quantile(degrees: int) -> float:
    return chi2.ppf(0.95, degrees)


def main(method: str, path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """The data are in memory, and the folds are drawn, before the clock starts."""
    with h5py.File(path) as file:
        x, times, event = file["image" if method == "trace" else "x"][()], file["time"][()], file["event"][()] == 1
    folds = seeded_folds(Blocks.from_arrays(np.empty((len(x), 0)), Outcomes(times, event)), FOLDS, 1).membership
    began = time.perf_counter()
    if method == "trace":
        rows, estimate = len(x), trace(x, times, event, folds, **settings)
    else:
        rows, estimate = sequential(x, times, event, **settings)
    return {"seconds": {"total": time.perf_counter() - began}, "rows": rows, "estimate": estimate.tolist()}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3]))))
