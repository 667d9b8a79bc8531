"""The one pipeline that every averaging method runs through."""

import numpy as np

from mpisurv import progress
from mpisurv.averaging import diagnostics
from mpisurv.averaging.calibration import residual_curve
from mpisurv.averaging.candidates import Candidates, forward_order, listed_models, nested
from mpisurv.averaging.criteria import choose_weights
from mpisurv.averaging.fits import fit_candidates
from mpisurv.averaging.methods import Settings
from mpisurv.averaging.treatments import TREATMENTS
from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.dataset import passes
from mpisurv.dataset.blocks import Blocks
from mpisurv.dataset.validation import require_positive_times
from mpisurv.model.fit import Average, Fit, Remarks
from mpisurv.model.model import Model, named
from mpisurv.numerics.quadratic import Quadratic


def average(blocks: Blocks, settings: Settings) -> Fit:
    """A model-averaged AFT fit. Collective: every rank returns the same."""
    parts, remarks, schema = settings.parts, Remarks(), blocks.schema
    require_positive_times(blocks)
    logged = blocks.outcomes.logged()
    problem = TREATMENTS[parts.censoring](blocks, logged, settings, remarks)

    with progress.stage("averaging"):
        candidates = _candidates(blocks, problem.loss, settings)
        all_fits = fit_candidates(blocks, problem, candidates.with_largest(), settings, remarks)
        fits, largest = all_fits[:-1], all_fits[-1]
        weights = choose_weights(blocks.comm, problem, fits, largest, candidates.sizes, settings, remarks)
        scaling, averaged = blocks.comm.broadcast((problem.scaling, weights @ fits))
        level, slopes = scaling.unscaled(averaged)

    with progress.stage("diagnostics"):
        if parts.per_block:
            remarks.warnings += diagnostics.unlike_blocks(blocks, problem)
        remarks.warnings += diagnostics.influential_rows(blocks, problem)

    with progress.stage("curves"):
        fitted = level + passes.linear_predictor(blocks, scaling.centre, slopes)
        curve = residual_curve(blocks, logged, fitted, parts.censoring != "buckley-james", remarks)
        kaplan_meier = sketch(logged, blocks.comm)

    model = Model(
        schema,
        settings.method,
        problem.target,
        scaling.centre,
        level,
        slopes,
        curve,
        blocks.longest_time(),
        remarks.converged,
    )
    if parts.per_block or settings.censoring_curve == "block":
        remarks.assumptions.append(_about_blocks(blocks))
    description = f"{len(candidates):,} {parts.candidates} candidates, by the {parts.criterion} criterion"
    description += f" (phi = {settings.phi:g})"
    largest_model = named(schema, scaling.centre, *scaling.unscaled(largest))
    summary = Average(description, candidates.named(schema.names), weights, largest_model)
    title = f"Model-averaged AFT regression: {parts.title}{', as published' * settings.as_published}"
    return Fit(title, model, blocks.sample, remarks, scaling.scale, kaplan_meier, summary)


def _candidates(blocks: Blocks, loss: Quadratic, settings: Settings) -> Candidates:
    if isinstance(settings.candidates, tuple):
        return listed_models(settings.candidates, blocks.schema.names, loss.terms)
    if settings.parts.candidates == "forward":
        return nested(blocks.comm.broadcast(forward_order(loss)), loss.terms)
    return nested(np.arange(len(blocks.schema.terms)), loss.terms)


def _about_blocks(blocks: Blocks) -> str:
    sample = blocks.sample
    if sample.sites:
        return f"The {sample.blocks} sites are the blocks, and one regression holds in all of them."
    return (
        f"The rows are cut into K = {sample.blocks} alike blocks. K changes this estimate; "
        "it is the number of ranks unless --blocks is given."
    )
