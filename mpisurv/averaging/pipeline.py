"""The one pipeline that every averaging method runs through."""

from dataclasses import replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging import diagnostics
from mpisurv.averaging.calibration import imputed_curve, residual_curve
from mpisurv.averaging.candidates import Candidates, require_few_subsets
from mpisurv.averaging.imputing import imputed
from mpisurv.averaging.influence import freedom, unit_noun
from mpisurv.averaging.jackknife import judge_clusters
from mpisurv.averaging.methods import AveragingSettings
from mpisurv.averaging.treatments import Problem, synthetic, weighted
from mpisurv.averaging.weighing import Weighed, weigh
from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.validation import require_positive_times
from mpisurv.design.schema import Schema
from mpisurv.job import progress
from mpisurv.model.fit import Average, Fit, Remarks
from mpisurv.model.model import Model, named
from mpisurv.wording import option

TREATMENTS = {"buckley-james": imputed, "ipcw": weighted, "synthetic": synthetic}
FEW_EVENTS = 5  # for each column
KINDS = {"blend": "forward models and ridge fits", "svd": "singular components, each from 0 to 1", "subsets": "subsets"}
MOST_LISTED = 2**15  # candidates in a report
HEAVIEST_LISTED = 1000  # if there are more than that


def average(blocks: Blocks, settings: AveragingSettings) -> Fit:
    """A model-averaged AFT fit, with all that its report needs. Collective: every rank returns the same."""
    parts = settings.parts
    remarks = Remarks()
    problem, weighed = solve(blocks, settings, remarks)
    with progress.stage("curves"):
        fitted, is_swaying = diagnostics.fitted_and_swaying(blocks, problem, weighed.averaged)
        model = _model(blocks, problem, weighed, fitted, settings, remarks)
    if model.covariance is not None:
        remarks.warnings += _doubts_about_errors(blocks, model.covariance)
    with progress.stage("diagnostics"):
        if parts.per_block:
            remarks.warnings += diagnostics.unlike_blocks(blocks, problem)
        remarks.warnings += diagnostics.swaying_rows(blocks, is_swaying)
        kaplan_meier = sketch(problem.logged if blocks.offset is None else blocks.outcomes.logged(), blocks.comm)
    if settings.by_block:
        remarks.assumptions.append(_about_blocks(blocks))
    if parts.imputes and parts.criterion == "jackknife":
        remarks.assumptions.append("The jackknife takes the imputed times as data, so it shrinks less than Mallows.")

    summary = describe(blocks.schema, weighed.candidates, weighed.weights, settings, weighed.penalties)
    title = f"Model-averaged AFT regression: {parts.title}"
    if settings.as_published:
        title += ", as published"
    return Fit(
        title,
        model,
        blocks.sample,
        remarks,
        problem.scaling.scale,
        kaplan_meier,
        summary,
        spread=problem.spread_findings,
    )


def averaged_model(blocks: Blocks, settings: AveragingSettings) -> tuple[Model, list[str]]:
    """The model and its warnings alone, for when only predictions matter. Collective."""
    remarks = Remarks()
    problem, weighed = solve(blocks, settings, remarks)
    with progress.stage("curves"):
        level, slopes = problem.scaling.unscaled(weighed.averaged)
        fitted = passes.linear_predictor(blocks, problem.scaling.centre, slopes)
        fitted += level
        model = _model(blocks, problem, weighed, fitted, settings, remarks)
    if settings.parts.per_block and not blocks.sample.sites:
        remarks.warnings.append(_about_blocks(blocks))
    return model, remarks.warnings


def solve(blocks: Blocks, settings: AveragingSettings, remarks: Remarks) -> tuple[Problem, Weighed]:
    """Treat the censoring, and average. Collective: every rank has the same scaling and fits, to the last bit."""
    require_few_subsets(blocks.schema, settings)
    if settings.parts.criterion == "jackknife":
        remarks.warnings += judge_clusters(blocks)
    require_positive_times(blocks)
    problem = TREATMENTS[settings.parts.censoring](blocks, settings, remarks)
    with progress.stage("averaging"):
        weighed = weigh(blocks, problem, settings, remarks)
    return replace(problem, scaling=blocks.comm.broadcast(problem.scaling)), weighed


def describe(
    schema: Schema,
    candidates: Candidates | None,
    weights: Floats,
    settings: AveragingSettings,
    penalties: Floats | None = None,
) -> Average:
    """What a report says of the candidates. Without any, they are singular components."""
    parts = settings.parts
    count = len(weights)
    shown = np.arange(count)
    if count > MOST_LISTED:
        shown = np.sort(np.argsort(-weights, kind="stable")[:HEAVIEST_LISTED])
    names = candidates.named(schema.names, shown) if candidates else [[f"component {at + 1}"] for at in shown]
    kind = KINDS.get(parts.candidates, f"{parts.candidates} candidates")
    description = f"{count:,} {kind}, by the {parts.criterion} criterion"
    if "mallows" in parts.criterion and penalties is None:
        description += f" (phi = {settings.per_coefficient:g})"
    return Average(description, count, names, weights[shown], penalties)


def _model(
    blocks: Blocks, problem: Problem, weighed: Weighed, fitted: Floats, settings: AveragingSettings, remarks: Remarks
) -> Model:
    """`fitted` holds the average's fitted value for each of this rank's rows. Collective."""
    if settings.parts.imputes:
        curve = imputed_curve(blocks, problem.logged, fitted, problem.spread, remarks)
    else:
        curve = residual_curve(blocks, problem.logged, fitted, flattened=True, remarks=remarks)
    scaling = problem.scaling
    level, slopes = scaling.unscaled(weighed.averaged)
    largest = named(blocks.schema, scaling.centre, *scaling.unscaled(weighed.largest))
    return Model(
        blocks.schema,
        settings.method,
        problem.target,
        scaling.centre,
        level,
        slopes,
        curve,
        blocks.longest_time(),
        remarks.converged,
        covariance=problem.covariance,
        largest=np.array(list(largest.values())),
        spread=problem.spread,
    )


def _doubts_about_errors(blocks: Blocks, covariance: Floats) -> list[str]:
    has_few_units = freedom(blocks) < len(covariance)
    if np.isnan(covariance).any():
        return [f"There are too few {unit_noun(blocks) if has_few_units else 'events'} for standard errors."]
    if has_few_units:
        return [
            f"With so few {unit_noun(blocks)}, the covariance of the {len(covariance):,} coefficients is singular. "
            "Some errors may be far too small, and the averaging may shrink too little. Use fewer covariates."
        ]
    if blocks.sample.events < FEW_EVENTS * len(blocks.schema.columns):
        return [f"With under {FEW_EVENTS} events for each column, the intervals are too narrow."]
    return []


def _about_blocks(blocks: Blocks) -> str:
    sample = blocks.sample
    if sample.sites:
        return f"The {sample.blocks} sites are the blocks, and one regression holds in all of them."
    return (
        f"The rows are cut into K = {sample.blocks} alike blocks. K changes this estimate; "
        f"it is the number of ranks unless {option('blocks')} is given."
    )
