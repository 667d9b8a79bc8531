"""The weights on the simplex under which the candidates' held-out predictions fit best."""

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.numerics.programs import simplex_minimum, square_root
from mpisurv.penalised.descent import Fits, rise_in_loss
from mpisurv.penalised.loss import ALL, Loss, Objective

MOST_STEPS = 50
SETTLED = 1e-10  # a step's gain in the log-likelihood
SHORTEST = 1e-3  # of a step
REPEATED = 1e-13  # the share by which rounding alone may part two losses


def stacked(loss: Loss, held_out: Array, losses: Floats) -> Floats:
    """A weight for each candidate, given their predictions, as (candidates, rows), and their losses. Collective.

    Near the end of a path, the folds' fits may be close enough not to move. Only the first of such repeats may have
    weight, or rounding would choose among them.
    """
    is_new = np.append(True, np.abs(np.diff(losses)) > REPEATED * np.abs(losses[1:]))
    weights = np.zeros(len(losses))
    weights[is_new] = _best_weights(loss, held_out[is_new], losses[is_new])
    return weights


def _best_weights(loss: Loss, held_out: Array, losses: Floats) -> Floats:
    """Newton's method, from the best of the candidates. Collective.

    The weights are the slopes of a fit whose columns are those predictions.
    Neighbours on a path are nearly collinear, so the metric is of each one's difference from the best.
    """
    comm = loss.comm
    best = int(np.argmin(losses))
    objective = Objective(held_out.astype(float).T, loss)
    differences = np.ascontiguousarray((held_out - held_out[best]).T, np.float32)

    def at(weights: Floats) -> Fits:
        return Fits.at(objective, np.array([ALL]), np.zeros(1), weights[None])

    start = np.eye(len(losses))[best]
    fit = at(start)
    share = 1.0  # of Newton's step
    for _ in range(MOST_STEPS):
        weights = fit.slopes[0]
        gradient = (fit.gradients[0] - fit.gradients[0, best]) * loss.sizes[ALL]
        metric = loss.information(differences, fit.predictors[0], ALL)
        step = _minimum(metric, gradient, weights) - weights
        gain = share * gradient @ step / fit.variances[0]
        step, gain = comm.broadcast((step, gain))
        if gain < SETTLED or share < SHORTEST:
            break
        trial = at(weights + share * step)
        if comm.broadcast(rise_in_loss(fit, np.arange(1), trial)[0] <= 0):
            fit = trial
        else:
            share /= 2
    # Without a likelihood, the weights solve an equation, which the held-out loss need not favour.
    return fit.slopes[0] if comm.broadcast(loss.held_out(fit.predictors)[0] < losses[best]) else start


def _minimum(metric: Floats, gradient: Floats, weights: Floats) -> Floats:
    """Of -g'd + d'Hd / 2, at weights + d on the simplex. With R R' = H / 2, that is |d R|^2 - g'd."""
    root = square_root(metric / 2)
    found, _ = simplex_minimum(root - weights @ root, -gradient)
    return found
