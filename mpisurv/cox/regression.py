"""The Cox fit, exactly that of one machine."""

from dataclasses import replace
from functools import partial

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging.candidates import require_few_subsets
from mpisurv.averaging.likelihoods import average_likelihood
from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.cox.likelihood import Scaled, baseline, is_imprecise, maximum, proportionality_tests, uninformed
from mpisurv.cox.routes import Route
from mpisurv.cox.sorted_rows import SortedRows
from mpisurv.cox.summed import SummedByTime
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import check_the_event, leave_out, require_events_at_every_level, require_independent
from mpisurv.design.schema import Schema
from mpisurv.errors import InputError, listed
from mpisurv.job import progress
from mpisurv.metrics.apparent import fitted_concordance
from mpisurv.model.fit import Fit, Remarks
from mpisurv.model.likelihood_fits import not_converged, warm_start_sample
from mpisurv.model.model import Model
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.numerics.newton import Maximum, approach
from mpisurv.numerics.quadratic import first_dependent
from mpisurv.settings import CoxSettings
from mpisurv.wording import option

TARGET = "the log hazard ratio against a row of zeros"
SUMS_LIMIT = 500_000  # event times x columns, past which the per-time sums outweigh moving the rows
UNPROPORTIONAL = 0.01  # a p-value below which the user is warned


def cox(blocks: Blocks, settings: CoxSettings, tests: bool = True) -> Fit:
    """Collective: every rank returns the same. Without `tests`, only what predictions need is worked out."""
    comm, schema, remarks = blocks.comm, blocks.schema, Remarks()
    efron = settings.ties == "efron"
    require_few_subsets(schema, settings.averaging)
    centre, scale = standardisation(blocks)
    with progress.stage("arranging"):
        route = choose_route(blocks, centre, efron, settings.route)
    with progress.stage("fitting"):
        null = route.at(np.zeros(len(scale))).log_likelihood
        start = _start(blocks, route, centre, scale, null)
        best = maximum(route, scale, start, comm, partial(require_informative, schema, blocks.sample.events))

    remarks.details |= {"ties": settings.ties, "route": route.name, "steps": best.steps}
    remarks.assumptions += assumptions(blocks)
    slopes = best.point / scale
    covariance = largest = average = ratio = by_term = None
    if not best.converged:
        not_converged(best, schema, remarks)
        if is_imprecise(best, comm):
            remarks.warnings.append(
                "Rows that enter late have hazards over a billion times those of earlier risk sets, which is beyond "
                "the arithmetic. If a covariate drifts with time for everyone, subtract that drift."
            )
    else:
        covariance = comm.broadcast(np.linalg.inv(best.information) / np.outer(scale, scale))
        remarks.details |= {"log_likelihood": best.last.log_likelihood, "null_log_likelihood": null}
        if tests and len(scale):
            with progress.stage("testing"):
                ratio = ChiSquare(2 * (best.last.log_likelihood - null), len(scale))
                by_term = _proportionality(best, blocks, remarks)
        if settings.averaging:
            averaged, average = average_likelihood(blocks, best.point, best.information, settings.averaging, remarks)
            largest = slopes
            slopes = averaged / scale

    del best  # it holds a risk for each row
    with progress.stage("curves"):
        slopes = comm.broadcast(slopes)
        level = float(centre @ slopes)
        curve = baseline(route, slopes, level)
        model = Model(schema, "cox", TARGET, centre, level, slopes, curve, blocks.longest_time(), remarks.converged)
        model = replace(model, covariance=covariance, largest=largest)
        del route  # which may hold the rows
        kaplan_meier = sketch(blocks.outcomes.logged(), comm)
    title = f"{'Model-averaged ' if settings.average else ''}Cox regression, with {settings.ties.title()}'s ties"
    concordance = fitted_concordance(model, blocks, remarks) if tests else None
    return Fit(title, model, blocks.sample, remarks, scale, kaplan_meier, average, ratio, by_term, concordance)


def cox_model(blocks: Blocks, settings: CoxSettings) -> tuple[Model, list[str]]:
    return cox(blocks, settings, tests=False).model_and_warnings


def choose_route(blocks: Blocks, centre: Floats, efron: bool, route: str = "auto") -> Route:
    """Collective."""
    most = SUMS_LIMIT // (len(centre) + 1) if route == "auto" else np.inf
    summed = None if route == "rows" else SummedByTime.of(blocks, centre, efron, most)
    return summed or SortedRows.of(blocks, centre, efron)


def standardisation(blocks: Blocks) -> tuple[Floats, Floats]:
    """A centre and a scale for each column, once they are shown to be fit for a regression. Collective."""
    if not blocks.sample.events:
        raise InputError(f"There are no events in the data. {check_the_event()}")
    with progress.stage("moments"):
        events, everyone = passes.event_and_all_moments(blocks, np.zeros(len(blocks)), blocks.outcomes.event)
        require_events_at_every_level(events, blocks.schema)
        require_independent(everyone, blocks.schema)
    # From the events where they vary, since a wild value on a censored row may count for nothing.
    scale = np.where(
        events.spread > 1e-12 * np.maximum(np.abs(events.mean), everyone.spread), events.spread, everyone.spread
    )
    return blocks.comm.broadcast((events.mean[:-1].copy(), scale[:-1]))


def assumptions(blocks: Blocks) -> list[str]:
    strata = blocks.schema.options.strata
    own = f" Each stratum of {listed(strata)} has its own baseline hazard." if blocks.strata is not None else ""
    leaving = "censoring says" if blocks.outcomes.entry is None else "censoring and late entry say"
    return [
        f"Each covariate multiplies the hazard by the same factor at all times.{own}",
        f"Given the covariates, {leaving} nothing about the time of the event.",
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
        others = listed(columns[at] for at in dependent[1])
        raise InputError(
            f"Column {columns[dependent[0]]!r} is collinear with {others} within the risk sets. {leave_out(schema)}"
        )


def _start(blocks: Blocks, route: Route, centre: Floats, scale: Floats, null: float) -> Floats:
    """On large data, a subsample's fit and information bring Newton's method to within one step. Collective."""
    zero, comm = np.zeros(len(scale)), blocks.comm
    if (sample := warm_start_sample(blocks)) is None:
        return zero
    rough = maximum(choose_route(sample, centre, route.sets.efron), scale, zero, comm)
    # The subsample may hold no carrier of a rare covariate, and then knows nothing of its slope.
    if not rough.converged or comm.any(len(uninformed(rough.information, sample.sample.events)) > 0):
        return zero
    information = rough.information * (blocks.sample.events / sample.sample.events)
    start = approach(partial(Scaled.at, route, scale), rough.point, information, null, comm)
    return zero if start is None else start


def _proportionality(best: Maximum[Scaled], blocks: Blocks, remarks: Remarks) -> dict[str, ChiSquare]:
    by_term = proportionality_tests(best, blocks.schema, blocks.comm)
    if changing := [
        name for name in blocks.schema.names if by_term[name].p < UNPROPORTIONAL / len(blocks.schema.terms)
    ]:
        remarks.warnings.append(
            f"The hazard ratio of {listed(changing)} changes with time, so its estimate is an average over "
            f"follow-up. If the change matters, use {option('strata')}, or let the effect vary with (entry, time] rows."
        )
    return by_term
