"""From a least-squares problem to averaged coefficients: candidates, their fits, and their weights."""

from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging import criteria, jackknife
from mpisurv.averaging.blend import blend
from mpisurv.averaging.candidates import Candidates, choose_candidates
from mpisurv.averaging.components import raw_components, standardised_components
from mpisurv.averaging.criteria import Choice
from mpisurv.averaging.fits import fit_candidates
from mpisurv.averaging.methods import SCORED_CRITERIA, AveragingSettings
from mpisurv.averaging.treatments import Problem
from mpisurv.data.blocks import Blocks
from mpisurv.model.fit import Remarks
from mpisurv.parallel.comm import Comm

UNSOLVED = "The weights could not be shown to minimise the criterion. Try fewer candidates."


@dataclass(frozen=True)
class Weighed:
    """Fits are in the coordinates of the problem's scaling."""

    averaged: Floats
    largest: Floats
    weights: Floats
    solved: bool  # whether those were shown to be the best
    candidates: Candidates | None  # None for the SVD's components
    penalties: Floats | None = None  # of the default's ridge fits


def weigh(blocks: Blocks, problem: Problem, settings: AveragingSettings, remarks: Remarks) -> Weighed:
    """Collective. Every rank gets rank 0's result, to the last bit."""
    if settings.parts.candidates == "blend":
        weighed = _blended(problem, blocks.comm)
    elif settings.parts.candidates == "svd":
        weighed = _components(blocks, problem, settings)
    else:
        weighed = _models(blocks, problem, settings, remarks)
    if blocks.comm.any(not weighed.solved) and remarks.converged:
        remarks.not_converged(UNSOLVED)
    averaged, largest, weights = blocks.comm.broadcast((weighed.averaged, weighed.largest, weighed.weights))
    return replace(weighed, averaged=averaged, largest=largest, weights=weights)


def _blended(problem: Problem, comm: Comm) -> Weighed:
    found = blend(problem.loss, comm)
    largest = problem.loss.minimiser()
    return Weighed(found.averaged, largest, found.weights, found.solved, found.candidates, found.penalties)


def _components(blocks: Blocks, problem: Problem, settings: AveragingSettings) -> Weighed:
    loss = problem.loss
    components = raw_components(loss, problem.scaling) if settings.as_published else standardised_components(loss)
    components = blocks.comm.broadcast(components)  # since singular vectors of equal value are any basis of their span
    if settings.parts.criterion == "jackknife":
        weights, solved = jackknife.over_components(blocks, problem, components)
    else:
        weights, solved = Choice(components.mallows_weights(loss.variance, settings.per_coefficient))
    return Weighed(components.fit(weights), loss.minimiser(), weights, solved, candidates=None)


def _models(blocks: Blocks, problem: Problem, settings: AveragingSettings, remarks: Remarks) -> Weighed:
    """Candidates that each hold some of the terms."""
    criterion = settings.parts.criterion
    loss = problem.loss
    candidates = choose_candidates(settings.candidates or settings.parts.candidates, loss, blocks.schema, blocks.comm)
    with_largest = fit_candidates(blocks, problem, candidates.with_largest(), settings, remarks)
    fits = with_largest[: len(candidates)]  # (M, p)
    largest = with_largest[-1]
    if criterion in SCORED_CRITERIA:
        rows = loss.rows or blocks.sample.events
        choice = criteria.scored(criterion, loss, fits, candidates.sizes, rows, settings.as_published)
    elif criterion == "jackknife":
        choice = jackknife.over_nested(blocks, problem, candidates)
    elif criterion == "mallows":
        choice = criteria.mallows(loss, fits, largest, candidates.sizes, settings.per_coefficient)
    else:
        choice = _event_mallows(problem, fits, largest, candidates, settings.per_coefficient, blocks.comm)
    return Weighed(choice.weights @ fits, largest, choice.weights, choice.solved, candidates)


def _event_mallows(
    problem: Problem, fits: Floats, largest: Floats, candidates: Candidates, phi: float, comm: Comm
) -> Choice:
    """Each block chooses weights from its own event rows, and these are averaged by the blocks' sizes. Collective."""
    total = np.zeros(len(fits))
    solved = True
    for block in problem.local_blocks:
        loss = problem.scaling.least_squares(block.events).with_residual_variance(largest, block.events.rows)
        choice = criteria.mallows(loss, fits, largest, candidates.sizes, phi)
        total += block.share * choice.weights
        solved &= choice.solved
    return Choice(comm.sum(total), solved)
