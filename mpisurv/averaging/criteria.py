"""Criteria that weigh candidates from their losses alone, with no pass over the rows."""

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.numerics.programs import simplex_minimum, square_root
from mpisurv.numerics.quadratic import Quadratic

Weights = tuple[Floats, bool]  # and whether they were shown to be the best


def mallows(loss: Quadratic, fits: Floats, largest: Floats, sizes: Ints, phi: float) -> Weights:
    """Minimise loss(weights @ fits) + phi * variance * weights @ sizes over the simplex.

    Everything is measured from the largest fit, which keeps the problem accurate at any number of rows.
    """
    root = square_root(loss.gram)  # first, since its workspace is the largest
    root /= np.sqrt(loss.variance)
    gaps = fits - largest  # (M, p)
    costs = phi * sizes - 2 * (gaps @ loss.descent(largest)) / loss.variance
    points = gaps @ root
    del gaps, root
    return simplex_minimum(points, costs)


def scored(criterion: str, loss: Quadratic, fits: Floats, sizes: Ints, rows: int, as_published: bool = False) -> Floats:
    """aic and bic take the least score; saic and sbic weigh by exp(-score / 2); equal weighs all alike.

    A score is a deviance plus 2, or log(rows), for each coefficient. The paper divides it by the
    rows, which leaves the smoothed weights almost equal.
    """
    if criterion == "equal":
        return np.full(len(fits), 1 / len(fits))
    losses = loss.loss(fits)
    if loss.rows is None:
        deviances = losses / loss.variance
    else:
        deviances = loss.rows * np.log(np.maximum(losses / (loss.rows - sizes), loss.variance * 1e-3))
    scores = (deviances + (2 if criterion.endswith("aic") else np.log(rows)) * sizes) / (rows if as_published else 1)
    if criterion in ("aic", "bic"):
        return np.bincount([np.argmin(scores)], minlength=len(fits)).astype(float)
    weights = np.exp((scores.min() - scores) / 2)
    return weights / weights.sum()
