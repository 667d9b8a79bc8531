"""Averaging for models fitted by maximum likelihood, through the quadratic that approximates theirs."""

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging import criteria
from mpisurv.averaging.candidates import choose_candidates
from mpisurv.averaging.methods import SCORED_CRITERIA, AveragingSettings
from mpisurv.averaging.pipeline import describe
from mpisurv.averaging.weighing import UNSOLVED
from mpisurv.data.blocks import Blocks
from mpisurv.job import progress
from mpisurv.model.fit import Average, Remarks
from mpisurv.numerics.quadratic import ALWAYS, Quadratic


def average_likelihood(
    blocks: Blocks,
    estimate: Floats,
    information: Floats,
    settings: AveragingSettings,
    remarks: Remarks,
    design_effect: float = 1.0,
) -> tuple[Floats, Average]:
    """The averaged coefficients, in the coordinates of `estimate`. No pass over the rows. Collective.

    Each candidate minimises (b - estimate)' information (b - estimate), which is its deviance from the
    largest model to second order. An estimate with one entry more than the columns starts with an intercept.
    A useless column takes the `design_effect` from that deviance, on average.
    """
    schema = blocks.schema
    criterion = settings.parts.criterion
    intercept = [ALWAYS] if len(estimate) > len(schema.columns) else []
    terms = np.array([*intercept, *schema.column_terms], np.int64)
    information = information / design_effect
    loss = Quadratic(information, information @ estimate, float(estimate @ information @ estimate), terms)
    with progress.stage("averaging"):
        candidates = choose_candidates(settings.candidates or settings.parts.candidates, loss, schema, blocks.comm)
        fits = candidates.solve(loss.gram, loss.cross)
        if criterion in SCORED_CRITERIA:
            choice = criteria.scored(criterion, loss, fits, candidates.sizes, blocks.sample.events)
        else:
            choice = criteria.mallows(loss, fits, estimate, candidates.sizes, settings.per_coefficient)
        weights, solved = blocks.comm.broadcast(choice)
    if not solved:
        remarks.not_converged(UNSOLVED)
    remarks.assumptions.append(
        "The log-likelihood is close to quadratic. Tests and likelihoods are the largest model's."
    )
    return weights @ fits, describe(schema, candidates, weights, settings)
