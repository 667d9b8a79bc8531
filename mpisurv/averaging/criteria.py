"""Criteria that weigh candidates from their losses alone, with no pass over the rows."""

from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.numerics.programs import simplex_minimum, square_root
from mpisurv.numerics.quadratic import Quadratic


class Choice(NamedTuple):
    weights: Floats  # of each candidate
    solved: bool = True  # whether they were shown to be the best


def mallows(loss: Quadratic, fits: Floats, largest: Floats, sizes: Ints, phi: float) -> Choice:
    """Minimise loss(weights @ fits) + phi * variance * weights @ sizes over the simplex.

    Everything is measured from the largest fit B, which keeps the problem accurate at any number of rows. With G = R R'
    the Gram matrix, and d = cross - G B:  loss(b) = loss(B) + |(b - B) R|^2 - 2 (b - B) d.
    """
    root = square_root(loss.gram)  # first, since its workspace is the largest
    root /= np.sqrt(loss.variance)
    gaps = fits - largest  # (M, p)
    costs = phi * sizes - 2 * (gaps @ loss.descent(largest)) / loss.variance
    points = gaps @ root
    del gaps, root
    return Choice(*simplex_minimum(points, costs))


def scored(criterion: str, loss: Quadratic, fits: Floats, sizes: Ints, rows: int, as_published: bool = False) -> Choice:
    """aic and bic take the least score; saic and sbic weigh by exp(-score / 2); equal weighs all alike.

    A score is a deviance plus 2, or log(rows), for each coefficient. The paper divides it by the
    rows, which leaves the smoothed weights almost equal.
    """
    if criterion == "equal":
        return Choice(np.full(len(fits), 1 / len(fits)))
    losses = loss.loss(fits)
    if loss.rows is None:  # a deviance already
        deviances = losses / loss.variance
    else:  # a sum of squares, from which each candidate has its own variance
        variances = np.maximum(losses / (loss.rows - sizes), loss.variance * 1e-3)
        deviances = loss.rows * np.log(variances)
    per_coefficient = 2 if criterion in ("aic", "saic") else np.log(rows)
    scores = deviances + per_coefficient * sizes
    if as_published:
        scores /= rows
    if criterion in ("aic", "bic"):
        is_best = np.arange(len(fits)) == np.argmin(scores)
        return Choice(is_best.astype(float))
    weights = np.exp((scores.min() - scores) / 2)
    return Choice(weights / weights.sum())
