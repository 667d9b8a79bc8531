"""From a least-squares problem to averaged coefficients: candidates, their fits, and their weights."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging import criteria, jackknife
from mpisurv.averaging.candidates import Candidates, choose_candidates
from mpisurv.averaging.components import raw_components, standardised_components
from mpisurv.averaging.fits import fit_candidates
from mpisurv.averaging.methods import SCORED_CRITERIA, AveragingSettings
from mpisurv.averaging.treatments import Problem
from mpisurv.data.blocks import Blocks
from mpisurv.model.fit import Remarks

UNSOLVED = "The weights could not be shown to minimise the criterion. Try fewer candidates."


@dataclass(frozen=True)
class Weighed:
    """Fits are in the coordinates of the problem's scaling."""

    averaged: Floats
    largest: Floats
    weights: Floats
    candidates: Candidates | None  # None for the SVD's components


def weigh(blocks: Blocks, problem: Problem, settings: AveragingSettings, remarks: Remarks) -> Weighed:
    """Collective. Every rank gets rank 0's result, to the last bit."""
    svd = settings.parts.candidates == "svd"
    averaged, largest, (weights, solved), candidates = (_components if svd else _models)(
        blocks, problem, settings, remarks
    )
    if blocks.comm.any(not solved) and remarks.converged:
        remarks.not_converged(UNSOLVED)
    return Weighed(*blocks.comm.broadcast((averaged, largest, weights)), candidates)


def _components(
    blocks: Blocks, problem: Problem, settings: AveragingSettings, remarks: Remarks
) -> tuple[Floats, Floats, criteria.Weights, None]:
    loss = problem.loss
    # From one rank, because singular vectors of equal value are any basis of their span.
    components = blocks.comm.broadcast(
        raw_components(loss, problem.scaling) if settings.as_published else standardised_components(loss)
    )
    if settings.parts.criterion == "jackknife":
        weights = jackknife.over_components(blocks, problem, components)
    else:
        weights = components.mallows_weights(loss.variance, settings.phi), True
    return components.fit(weights[0]), loss.minimiser(), weights, None


def _models(
    blocks: Blocks, problem: Problem, settings: AveragingSettings, remarks: Remarks
) -> tuple[Floats, Floats, criteria.Weights, Candidates]:
    parts, loss = settings.parts, problem.loss
    candidates = choose_candidates(settings.candidates or parts.candidates, loss, blocks.schema, blocks.comm)
    all_fits = fit_candidates(blocks, problem, candidates.with_largest(), settings, remarks)
    fits, largest, sizes = all_fits[: len(candidates)], all_fits[-1], candidates.sizes
    if parts.criterion in SCORED_CRITERIA:
        weights = (
            criteria.scored(
                parts.criterion, loss, fits, sizes, loss.rows or blocks.sample.events, settings.as_published
            ),
            True,
        )
    elif parts.criterion == "jackknife":
        weights = jackknife.over_nested(blocks, problem, candidates)
    elif parts.criterion == "mallows":
        weights = criteria.mallows(loss, fits, largest, sizes, settings.phi)
    else:  # event-mallows: each block chooses its own weights, and an Allreduce averages them
        total, solved = np.zeros(len(fits)), True
        for block in problem.local_blocks:
            own = problem.scaling.least_squares(block.events).with_residual_variance(largest, block.events.rows)
            chosen, best = criteria.mallows(own, fits, largest, sizes, settings.phi)
            total, solved = total + block.share * chosen, solved and best
        weights = blocks.comm.sum(total), solved
    return weights[0] @ fits, largest, weights, candidates
