"""From a least-squares problem to averaged coefficients: candidates, their fits, and their weights."""

from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging import criteria, jackknife
from mpisurv.averaging.blend import blend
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
    penalties: Floats | None = None  # of the default's ridge fits


def weigh(blocks: Blocks, problem: Problem, settings: AveragingSettings, remarks: Remarks) -> Weighed:
    """Collective. Every rank gets rank 0's result, to the last bit."""
    weigh_by = {"blend": _blended, "svd": _components}.get(settings.parts.candidates, _models)
    weighed, solved = weigh_by(blocks, problem, settings, remarks)
    if blocks.comm.any(not solved) and remarks.converged:
        remarks.not_converged(UNSOLVED)
    averaged, largest, weights = blocks.comm.broadcast((weighed.averaged, weighed.largest, weighed.weights))
    return replace(weighed, averaged=averaged, largest=largest, weights=weights)


def _blended(blocks: Blocks, problem: Problem, settings: AveragingSettings, remarks: Remarks) -> tuple[Weighed, bool]:
    found = blend(problem.loss, blocks.comm)
    weighed = Weighed(found.averaged, problem.loss.minimiser(), found.weights, found.candidates, found.penalties)
    return weighed, found.solved


def _components(
    blocks: Blocks, problem: Problem, settings: AveragingSettings, remarks: Remarks
) -> tuple[Weighed, bool]:
    loss = problem.loss
    # From one rank, because singular vectors of equal value are any basis of their span.
    components = blocks.comm.broadcast(
        raw_components(loss, problem.scaling) if settings.as_published else standardised_components(loss)
    )
    if settings.parts.criterion == "jackknife":
        weights = jackknife.over_components(blocks, problem, components)
    else:
        weights = components.mallows_weights(loss.variance, settings.per_coefficient), True
    return Weighed(components.fit(weights[0]), loss.minimiser(), weights[0], None), weights[1]


def _models(blocks: Blocks, problem: Problem, settings: AveragingSettings, remarks: Remarks) -> tuple[Weighed, bool]:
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
        weights = criteria.mallows(loss, fits, largest, sizes, settings.per_coefficient)
    else:  # event-mallows: each block chooses its own weights, and an Allreduce averages them
        total, solved = np.zeros(len(fits)), True
        for block in problem.local_blocks:
            own = problem.scaling.least_squares(block.events).with_residual_variance(largest, block.events.rows)
            chosen, best = criteria.mallows(own, fits, largest, sizes, settings.per_coefficient)
            total, solved = total + block.share * chosen, solved and best
        weights = blocks.comm.sum(total), solved
    return Weighed(weights[0] @ fits, largest, weights[0], candidates), weights[1]
