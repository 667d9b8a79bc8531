"""A model for each competing cause, beside that of the event, so that predictions are absolute risks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from mpisurv.cox.regression import cox
from mpisurv.data import passes
from mpisurv.data.adjusters import adjusters_of, with_terms
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import CONSTANT
from mpisurv.data.views import with_columns
from mpisurv.design.agreement import stratum_positions
from mpisurv.design.penalising import Penalising
from mpisurv.design.schema import Schema
from mpisurv.design.settings import Settings
from mpisurv.errors import InputError, counted, listed
from mpisurv.job import progress
from mpisurv.model.curves import HazardCurve
from mpisurv.model.extremes import misleading_rows, wild_rows
from mpisurv.model.fit import Detail, Fit
from mpisurv.model.model import FINE_GRAY, Competitor, Model, typical_time
from mpisurv.numerics.quadratic import first_dependent
from mpisurv.settings import AftSettings, CoxSettings
from mpisurv.wording import option

FEWEST_EVENTS = 3  # for each column; with fewer, the slopes would add more noise than they explain
FEWEST_PENALISED = 20  # cases; fewer cannot choose a penalty
MOST_ATTEMPTS = 3  # with some of the columns

CoxOrAft = CoxSettings | AftSettings  # the settings that a competitor may have


class CompetitorKey(NamedTuple):
    """All that the competitors of one set of rows depend on."""

    settings: CoxOrAft
    schema: Schema
    has_units: bool


Fitted = list[tuple[CompetitorKey, list[Competitor]]]  # to one set of rows. No dict, since settings may hold lists.


def with_competitors(model: Model, blocks: Blocks, settings: Settings, fitted: Fitted | None = None) -> Model:
    """`blocks` and `settings` are the rows and settings of the model's own fit. Collective.

    Rivals on the same rows often need the same competitors, which are then taken from those already `fitted`.
    """
    if blocks.outcomes.competing is None or model.method == FINE_GRAY or not (model.converged and model.has_curves):
        return model
    if not isinstance(settings, CoxOrAft):
        settings = _as_cox(settings)
    is_penalised = isinstance(settings, CoxSettings) and settings.penalty
    rows = replace(blocks, offset=None)  # which is part of the event's own predictor
    if model.curve.ratio != "hazard":
        rows = replace(rows, strata=None, schema=replace(rows.schema, strata=None, many_strata=False))
    if not (settings.average or is_penalised):  # only an average's criterion, and folds, use the sampling units
        rows = _without_units(rows)
    fitted = [] if fitted is None else fitted
    key = CompetitorKey(settings, rows.schema, has_units=rows.outcomes.units is not None)
    found = next((competitors for asked, competitors in fitted if asked == key), None)
    if found is None:
        with progress.stage("competing events"):
            found = _competitors(rows, settings)
        fitted.append((key, found))
    if rows.schema.strata:
        found = [_restratified(each, rows.schema, model.schema) for each in found]
    return replace(model, competitors=blocks.comm.broadcast(tuple(found)), ranking_time=typical_time(blocks))


def _as_cox(settings: Settings) -> CoxSettings:
    """With any penalty, but not its lambda, which is on the scale of another loss."""
    if not (isinstance(settings, Penalising) and settings.penalty):
        return CoxSettings()
    shared = {each.name: getattr(settings, each.name) for each in fields(Penalising) if each.name != "strength"}
    return CoxSettings(**shared)


def _competitors(rows: Blocks, settings: CoxOrAft) -> list[Competitor]:
    """Collective."""
    if isinstance(settings, CoxSettings) and settings.penalty:
        return _penalised_competitors(rows, settings)
    return _unpenalised_competitors(rows, settings)


def _penalised_competitors(rows: Blocks, settings: CoxSettings) -> list[Competitor]:
    """Each starts as a model of the adjusters alone. If that is sound, the other columns join it. Collective."""
    schema = rows.schema
    names = adjusters_of(schema, settings.adjust)
    columns = [column for name in names for column in schema.located[name][1]]
    adjusters = with_terms(_without_units(rows), names)
    found = []
    for code, simple in enumerate(_unpenalised_competitors(adjusters, settings.plain), 1):
        why = f"has only {counted(simple.events, 'case')}"
        if simple.events >= FEWEST_PENALISED and not simple.note:
            why = "could not be fitted with the penalty"
            fit = _attempt(rows.with_outcomes(rows.outcomes.of_cause(code)), settings)
            if fit and (model := fit.model).converged:
                found.append(
                    replace(simple, centre=model.centre, level=model.level, slopes=model.slopes, curve=model.curve)
                )
                continue
        note = f"The competing event {simple.cause!r} {why}, so its model has no penalised column."
        if simple.note:
            note = f"{simple.note} It has no penalised column."
        found.append(_widened(replace(simple, note=note), columns, schema.width))
    return found


def _widened(competitor: Competitor, columns: Sequence[int], width: int) -> Competitor:
    """From a model of these columns, one of all."""
    centre, slopes = np.zeros((2, width))
    centre[list(columns)] = competitor.centre
    slopes[list(columns)] = competitor.slopes
    return replace(competitor, centre=centre, slopes=slopes)


def _unpenalised_competitors(rows: Blocks, settings: CoxOrAft) -> list[Competitor]:
    """Wild values that spare the event's fit may wreck another's. That may not stop it, so they go. Collective."""
    wild = [] if rows.schema.options.keep_extremes else wild_rows(rows)
    unaveraged = _unaveraged(settings)
    found = []
    for code, cause in enumerate(rows.schema.causes, 1):
        own = rows.with_outcomes(rows.outcomes.of_cause(code))
        misleading = misleading_rows(
            own, wild if _has_enough_cases(own) else [], lambda some: _fit(some, unaveraged).model
        )
        if misleading is None:
            found.append(_competitor(cause, own, settings))
            continue
        is_wild, columns = misleading
        kept = own.select(~is_wild)
        competitor = _restratified(_competitor(cause, kept, settings), kept.schema, own.schema)
        left_out = counted(own.sample.rows - kept.sample.rows, "row")
        note = (
            f"Wild values of {listed(columns)} could mislead the model of the competing event {cause!r}, so it leaves "
            f"out their {left_out}. {option('keep_extremes', True)} keeps them."
        )
        found.append(replace(competitor, note=f"{note} {competitor.note}".strip()))
    return found


def _competitor(cause: str, rows: Blocks, settings: CoxOrAft) -> Competitor:
    """The fullest model that can be fitted. Collective."""
    events = rows.sample.events
    names = rows.schema.columns

    def made(model: Model, kept: Sequence[int], note: str = "") -> Competitor:
        narrow = Competitor(cause, events, model.centre, model.level, model.slopes, model.curve, note)
        return _widened(narrow, kept, len(names))

    subject = f"The competing event {cause!r}"
    if not events:
        nothing = np.zeros(len(names))
        note = f"{subject} does not occur in the rows of the fit, so its risk is taken to be zero."
        return Competitor(cause, 0, nothing, 0.0, nothing, HazardCurve.none(0.0), note)

    why = f"has only {counted(events, 'case')} for {counted(len(names), 'coefficient')}"
    unclustered = _without_units(rows)
    if names and _has_enough_cases(rows):
        why = "could not be fitted to the covariates"
        if (fit := _attempt(rows, settings)) and fit.model.converged:
            return made(fit.model, range(len(names)))
        if found := _at_the_limit(unclustered, _unaveraged(settings)):
            model, kept, limited = found
            lost = [name for at, name in enumerate(names) if at not in kept]
            notes = []
            if limited:
                notes.append(f"{subject} never occurs at some values of {listed(limited)}, so its risk is zero there.")
            if lost:
                notes.append(f"{subject} has too few cases to tell the effect of {listed(lost)}, taken as none.")
            return made(model, kept, " ".join(notes))

    bare = with_columns(unclustered, [])
    note = f"{subject} {why}, so its model has no covariates." if names else ""
    fit = _attempt(bare, _unaveraged(settings))
    if not (fit and fit.model.converged):  # a law needs a few distinct times, and steps need none
        fit = cox(bare, CoxSettings(), Detail.MODEL)
        note = f"{subject} has too few cases for a model, so all rows get its observed hazard."
    return made(fit.model, [], note)


def _at_the_limit(rows: Blocks, settings: CoxOrAft) -> tuple[Model, list[int], list[str]] | None:
    """A model for a likelihood with no maximum; the columns that it keeps; and those that run to infinity. Collective.

    Where a level has no cases, its slope runs off and its hazard goes to zero. That limit is the right prediction, and
    Newton's method stops at it. A column that runs off although the cases differ in it has only put a few in order.
    """
    names = rows.schema.columns
    kept = list(range(len(names)))
    for _ in range(MOST_ATTEMPTS):
        chosen = with_columns(rows, kept)
        fit = _attempt(chosen, settings)
        fixed, redundant = _fixed_among_cases(chosen)
        unbounded = fit.remarks.details.get("unbounded", []) if fit else []
        dropped = set(unbounded) - fixed if unbounded else redundant
        if fit and (fit.model.converged or (unbounded and not dropped)):
            return fit.model, kept, unbounded
        kept = [at for at in kept if names[at] not in dropped]
        if not (dropped and kept):
            break
    return None


def _fixed_among_cases(rows: Blocks) -> tuple[set[str], set[str]]:
    """The columns that are part of a combination that all cases share; and one for each combination. Collective."""
    names = np.array(rows.schema.columns, object)
    cases = rows.comm.broadcast(passes.event_and_all_moments(rows, np.zeros(len(rows)), rows.outcomes)[0])
    varied = np.flatnonzero(cases.spread[:-1] > CONSTANT * np.abs(cases.mean[:-1]))
    partners: set[str] = set()
    while dependent := first_dependent(cases.scatter[np.ix_(varied, varied)]):
        column, made_of = dependent
        partners.update(names[varied[made_of]])
        varied = np.delete(varied, column)
    redundant = set(np.delete(names, varied))
    return redundant | partners, redundant


def _has_enough_cases(rows: Blocks) -> bool:
    return rows.sample.events >= FEWEST_EVENTS * rows.schema.width


def _unaveraged(settings: CoxOrAft) -> CoxOrAft:
    return replace(settings, average=False, candidates=None, criterion=None, phi=None, splines=False)


def _fit(rows: Blocks, settings: CoxOrAft) -> Fit:
    if isinstance(settings, AftSettings):
        from mpisurv.aft.regression import aft

        return aft(rows, settings, Detail.MODEL)
    if not settings.penalty:
        return cox(rows, settings, Detail.MODEL)
    from mpisurv.cox.penalised import penalised_cox  # other fits need not wait for its kernels

    return penalised_cox(rows, settings)


def _attempt(rows: Blocks, settings: CoxOrAft) -> Fit | None:
    """None if the fit is refused, on any rank. Collective."""
    with suppress(InputError), rows.comm.together():
        return _fit(rows, settings)
    return None


def _without_units(rows: Blocks) -> Blocks:
    return replace(rows, outcomes=replace(rows.outcomes, units=None))


def _restratified(competitor: Competitor, fitted: Schema, wanted: Schema) -> Competitor:
    """With its baselines numbered as the `wanted` strata are."""
    if fitted.strata == wanted.strata:
        return competitor
    curve = competitor.curve
    assert isinstance(curve, HazardCurve)
    positions = np.array(stratum_positions(fitted, wanted))
    return replace(competitor, curve=replace(curve, stratum=positions[curve.stratum]))
