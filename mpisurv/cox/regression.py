"""The Cox fit, exactly that of one machine."""

from dataclasses import replace
from functools import partial

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging.candidates import require_few_subsets
from mpisurv.averaging.likelihoods import average_likelihood
from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.cox.curve_errors import hazard_errors
from mpisurv.cox.fine_gray import prepared_for_fine_gray
from mpisurv.cox.inference import inference
from mpisurv.cox.likelihood import Scaled, baseline, is_imprecise, maximum, uninformed
from mpisurv.cox.residuals import Residuals
from mpisurv.cox.risk_sets import RiskSets
from mpisurv.cox.routes import Route
from mpisurv.cox.sorted_rows import SortedRows
from mpisurv.cox.summed import SummedByTime
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import (
    check_the_event,
    leave_out,
    require_events,
    require_events_at_every_level,
    require_independent,
)
from mpisurv.data.margins import checked_margins
from mpisurv.design.schema import MAX_STRATA, Schema
from mpisurv.errors import InputError, counted, listed
from mpisurv.job import progress
from mpisurv.metrics.apparent import fitted_concordance
from mpisurv.model.curve_errors import HazardErrors
from mpisurv.model.curves import HazardCurve
from mpisurv.model.fit import Detail, Fit, Remarks
from mpisurv.model.likelihood_fits import (
    Inference,
    independent_censoring,
    keeps_bands,
    not_converged,
    warm_start_sample,
)
from mpisurv.model.model import FINE_GRAY, Model
from mpisurv.numerics.moments import Moments
from mpisurv.numerics.newton import Maximum, approach
from mpisurv.numerics.quadratic import first_dependent
from mpisurv.settings import CoxSettings
from mpisurv.wording import option

TARGET = "the log hazard ratio against a row of zeros"
FINE_GRAY_TARGET = "the log subdistribution hazard ratio against a row of zeros"
FINE_GRAY_ASSUMPTIONS = [
    "Each covariate multiplies -log(1 - the absolute risk of the event) by the same factor at all times.",
    "Within any strata, censoring depends on neither the time of the event nor the covariates.",
]
SUMS_LIMIT = 500_000  # event times x columns, past which the per-time sums outweigh moving the rows


def cox(blocks: Blocks, settings: CoxSettings, detail: Detail = Detail.SUMMARY) -> Fit:
    """Collective: every rank returns the same, but for any residuals of its own rows."""
    comm, schema, remarks = blocks.comm, blocks.schema, Remarks()
    require_few_subsets(schema, settings.averaging)
    if settings.fine_gray:
        blocks = prepared_for_fine_gray(blocks)
    sample = warm_start_sample(blocks)
    centre, scale = standardisation(blocks, sample)
    with progress.stage("arranging"):
        route = choose_route(blocks, centre, settings)
    with progress.stage("fitting"):
        null = route.at(np.zeros(len(scale))).log_likelihood
        start = _start(sample, route, centre, scale, null, settings)
        best = maximum(route, scale, start, comm, partial(require_informative, schema, blocks.sample.events))
    remarks.details |= {"ties": settings.ties, "route": route.name, "steps": best.steps}
    remarks.assumptions += FINE_GRAY_ASSUMPTIONS if settings.fine_gray else assumptions(blocks)
    remarks.warnings += _about_matching(blocks, route.sets)

    found = Inference()
    inverse = largest = average = None
    slopes = comm.broadcast(best.point / scale)
    if best.converged:
        inverse = comm.broadcast(np.linalg.inv(best.information) / np.outer(scale, scale))
        remarks.details["log_likelihood"] = _as_weighted(best.last.log_likelihood, blocks)
        remarks.details["null_log_likelihood"] = _as_weighted(null, blocks)
        found = inference(blocks, best, inverse, null, detail, remarks)
    else:
        _explain(best, blocks, remarks)
    if settings.averaging and best.converged:
        averaged, average = average_likelihood(
            blocks, best.point, best.information, settings.averaging, remarks, found.design_effect
        )
        largest = slopes
        slopes = comm.broadcast(averaged / scale)
    del best  # it holds a risk for each row

    with progress.stage("curves"):
        level = float(centre @ slopes)
        for_bands = inverse if keeps_bands(blocks, detail, settings.average) else None
        curve, found.bands = _curve(blocks, route, slopes, level, for_bands)
        del route  # which may hold the rows
        kaplan_meier = sketch(blocks.outcomes.logged(), comm)
    method, target = (FINE_GRAY, FINE_GRAY_TARGET) if settings.fine_gray else ("cox", TARGET)
    model = Model(schema, method, target, centre, level, slopes, curve, blocks.longest_time(), remarks.converged)
    model = replace(model, covariance=found.covariance, largest=largest, bands=found.bands)
    concordance = fitted_concordance(model, blocks, remarks) if detail >= Detail.SUMMARY else None
    fit = Fit(_title(settings), model, blocks.sample, remarks, scale, kaplan_meier, average)
    return found.added_to(fit, concordance)


def cox_model(blocks: Blocks, settings: CoxSettings) -> tuple[Model, list[str]]:
    return cox(blocks, settings, Detail.MODEL).model_and_warnings


def choose_route(blocks: Blocks, centre: Floats, settings: CoxSettings) -> Route:
    """Collective."""
    require_few_strata_to_sum(blocks.schema, settings)
    efron = settings.ties == "efron"
    if settings.route != "rows" and not blocks.schema.many_strata:
        most = SUMS_LIMIT // (len(centre) + 1) if settings.route == "auto" else np.inf
        if summed := SummedByTime.of(blocks, centre, efron, settings.fine_gray, most):
            return summed
    return SortedRows.of(blocks, centre, efron, settings.fine_gray)


def require_few_strata_to_sum(schema: Schema, settings: CoxSettings) -> None:
    if schema.many_strata and settings.route == "sums":
        raise InputError(
            f"{option('route', 'sums')} would send sums for each of over {MAX_STRATA:,} strata. Leave it out."
        )


def standardisation(blocks: Blocks, sample: Blocks | None = None) -> tuple[Floats, Floats]:
    """A centre and a scale for each column, once they are shown to be fit for a regression. Collective."""
    if not blocks.sample.events:
        raise InputError(f"There are no events in the data. {check_the_event()}")

    def check(events: Moments, everyone: Moments) -> None:
        require_events_at_every_level(events, blocks.schema)
        require_independent(everyone, blocks.schema)

    centre, event_spread, spread = checked_margins(blocks, sample, lambda rows: np.zeros(len(rows)), check)
    # From the events where they vary, since a wild value on a censored row may count for nothing.
    varies = event_spread > 1e-12 * np.maximum(np.abs(centre), spread)
    return centre[:-1].copy(), np.where(varies, event_spread, spread)[:-1]


def assumptions(blocks: Blocks) -> list[str]:
    strata = blocks.schema.options.strata
    own = f" Each stratum of {listed(strata)} has its own baseline hazard." if blocks.strata is not None else ""
    return [
        f"Each covariate multiplies the hazard by the same factor at all times.{own}",
        independent_censoring(blocks),
    ]


def require_informative(schema: Schema, events: int, information: Floats) -> None:
    """Only differences within risk sets tell a coefficient."""
    columns = schema.columns
    for column in uninformed(information, events)[:1]:
        raise InputError(
            f"Column {columns[column]!r} is constant within every risk set, "
            f"as when it follows the strata. {leave_out(schema)}"
        )
    if dependent := first_dependent(information):
        if events < schema.width:
            require_events(events, schema)
        others = listed(columns[at] for at in dependent[1])
        raise InputError(
            f"Column {columns[dependent[0]]!r} is collinear with {others} within the risk sets. {leave_out(schema)}"
        )


def _curve(
    blocks: Blocks, route: Route, slopes: Floats, level: float, inverse: Floats | None
) -> tuple[HazardCurve, HazardErrors | None]:
    """The baseline and, given the `inverse` of the information, its errors. Collective."""
    if blocks.schema.many_strata:
        return HazardCurve.none(level), None
    point = route.at(slopes)
    curve = baseline(route.sets, point, level, len(blocks.schema.strata or ()))
    if inverse is None:
        return curve, None
    return curve, hazard_errors(Residuals(blocks, route, point, slopes, inverse), curve)


def _title(settings: CoxSettings) -> str:
    name = "Fine-Gray" if settings.fine_gray else "Cox"
    if settings.average:
        name = f"Model-averaged {name}"
    return f"{name} regression, with {settings.ties.title()}'s ties"


def _start(
    sample: Blocks | None, route: Route, centre: Floats, scale: Floats, null: float, settings: CoxSettings
) -> Floats:
    """On large data, a subsample's fit brings Newton's method to within a few steps. Collective."""
    zero = np.zeros(len(scale))
    if sample is None or sample.schema.many_strata:  # a sample would break up the sets
        return zero
    comm = sample.comm
    rough = maximum(choose_route(sample, centre, replace(settings, route="auto")), scale, zero, comm)
    # The subsample may hold no carrier of a rare covariate, and then knows nothing of its slope.
    if not rough.converged or comm.any(len(uninformed(rough.information, sample.sample.events)) > 0):
        return zero
    start = approach(partial(Scaled.at, route, scale), rough.point, null, comm)
    return zero if start is None else start


def _as_weighted(log_likelihood: float, blocks: Blocks) -> float:
    """Under the weights as they were given, as R has it. Each is c times ours, and so is each risk set. Collective."""
    outcomes, factor = blocks.outcomes, blocks.sample.mean_weight
    failed = blocks.comm.sum(outcomes.weights.sum(where=outcomes.event)) if outcomes.is_weighted else 0
    return float(factor * (log_likelihood - failed * np.log(factor)))


def _about_matching(blocks: Blocks, sets: RiskSets) -> list[str]:
    """In matched sets, nearly every stratum has its events at one time. Collective."""
    if blocks.strata is None:
        return []
    begun_here = len(sets.strata) - sets.seams.later.any()
    counts = np.count_nonzero(sets.deaths), np.count_nonzero(sets.deaths > 1), begun_here
    times, tied, strata = sets.comm.sum(counts)
    if not tied or times > 1.5 * strata:
        return []
    return [
        f"Events are tied within a stratum at {counted(int(tied), 'time')}. If the strata are matched sets with "
        "several cases, this fit is no conditional logistic regression: its ratios are nearer 1 than the odds ratios."
    ]


def _explain(best: Maximum[Scaled], blocks: Blocks, remarks: Remarks) -> None:
    """Collective."""
    not_converged(best, blocks.schema, remarks)
    if is_imprecise(best, blocks.comm):
        remarks.warnings.append(
            "Rows that enter late have hazards over a billion times those of earlier risk sets, which is beyond "
            "the arithmetic. If a covariate drifts with time for everyone, subtract that drift."
        )
