"""Criteria: each gives the candidates weights on the simplex."""

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.averaging.methods import Settings
from mpisurv.averaging.treatments import Problem
from mpisurv.model.fit import Remarks
from mpisurv.numerics.moments import Moments
from mpisurv.numerics.quadratic import Quadratic
from mpisurv.numerics.simplex import simplex_minimum
from mpisurv.parallel.comm import Comm


def mallows(loss: Quadratic, fits: Floats, largest: Floats, sizes: Ints, phi: float) -> tuple[Floats, bool]:
    """Minimise loss(weights @ fits) + phi * variance * weights @ sizes. Also says whether that succeeded.

    Everything is measured from the largest fit, which keeps the problem accurate at any number of rows.
    """
    values, vectors = np.linalg.eigh(loss.gram)  # a block's may be singular
    gaps = fits - largest
    whitened = gaps @ vectors * np.sqrt(np.maximum(values, 0) / loss.variance)
    return simplex_minimum(whitened, phi * sizes - 2 * gaps @ loss.descent(largest) / loss.variance)


def choose_weights(
    comm: Comm,
    problem: Problem,
    fits: Floats,
    largest: Floats,
    sizes: Ints,
    settings: Settings,
    remarks: Remarks,
) -> Floats:
    """Collective. Under event-mallows each block chooses its own weights, and an Allreduce averages them."""

    def over_events(events: Moments) -> Quadratic:
        return problem.scaling.least_squares(events).with_residual_variance(largest, events.rows)

    votes = [(1.0, problem.loss)] if comm.is_root else []
    if settings.parts.criterion == "event-mallows":
        votes = [(block.share, over_events(block.events)) for block in problem.local_blocks]
    weights, solved = np.zeros(len(fits)), True
    for share, loss in votes:
        chosen, optimal = mallows(loss, fits, largest, sizes, settings.phi)
        weights, solved = weights + share * chosen, solved and optimal
    if comm.any(not solved) and remarks.converged:
        remarks.not_converged("The weights could not be shown to minimise the criterion. Try fewer candidates.")
    return comm.sum(weights)
