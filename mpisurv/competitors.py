"""A model for each competing cause, beside that of the event, so that predictions are absolute risks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mpisurv.aft.regression import aft
from mpisurv.arrays import Array, Floats, Ints
from mpisurv.cox.regression import cox
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks, Part
from mpisurv.data.identifiability import CONSTANT
from mpisurv.design.agreement import stratum_positions
from mpisurv.design.settings import Settings
from mpisurv.design.terms import Term
from mpisurv.errors import InputError, counted, listed
from mpisurv.job import progress
from mpisurv.model.curves import HazardCurve
from mpisurv.model.fit import Detail, Fit
from mpisurv.model.model import FINE_GRAY, Competitor, Model, typical_time
from mpisurv.numerics.quadratic import first_dependent
from mpisurv.settings import AftSettings, CoxSettings

FEWEST_EVENTS = 3  # for each column; with fewer, the slopes would add more noise than they explain
MOST_ATTEMPTS = 3  # with some of the columns

Fitted = dict[str, list[Competitor]]  # to one set of rows, by their settings and terms


def with_competitors(model: Model, blocks: Blocks, settings: Settings, fitted: Fitted | None = None) -> Model:
    """`blocks` and `settings` are the rows and settings of the model's own fit. Collective.

    Rivals on the same rows often need the same competitors, which are then taken from those already `fitted`.
    """
    if blocks.outcomes.competing is None or model.method == FINE_GRAY or not (model.converged and model.has_curves):
        return model
    if not isinstance(settings, CoxSettings | AftSettings):
        settings = CoxSettings()
    rows = replace(blocks, offset=None)  # which is part of the event's own predictor
    if model.curve.ratio != "hazard":
        rows = replace(rows, strata=None, schema=replace(rows.schema, strata=None, many_strata=False))
    if not settings.average:  # only its penalty would use the robust errors
        rows = replace(rows, outcomes=replace(rows.outcomes, units=None))
    fitted = {} if fitted is None else fitted
    key = f"{settings} {rows.outcomes.units is None} {rows.schema.to_json()}"
    with progress.stage("competing events"):
        found = fitted[key] = fitted.get(key) or [
            _competitor(cause, rows.with_outcomes(rows.outcomes.of_cause(code)), settings)
            for code, cause in enumerate(blocks.schema.causes, 1)
        ]
    if rows.schema.strata and rows.schema.strata != model.schema.strata:
        found = [_restratified(each, np.array(stratum_positions(rows.schema, model.schema))) for each in found]
    return replace(model, competitors=blocks.comm.broadcast(tuple(found)), ranking_time=typical_time(blocks))


def _competitor(cause: str, rows: Blocks, settings: CoxSettings | AftSettings) -> Competitor:
    """The fullest model that can be fitted. Collective."""
    events, names = rows.sample.events, rows.schema.columns

    def made(model: Model, kept: Sequence[int], note: str = "") -> Competitor:
        centre, slopes = np.zeros((2, len(names)))
        centre[kept] = model.centre
        slopes[kept] = model.slopes
        return Competitor(cause, events, centre, model.level, slopes, model.curve, note)

    subject = f"The competing event {cause!r}"
    if not events:
        nothing = np.zeros(len(names))
        note = f"{subject} does not occur in the rows of the fit, so its risk is taken to be zero."
        return Competitor(cause, 0, nothing, 0.0, nothing, HazardCurve.none(0.0), note)

    why = f"has only {counted(events, 'case')} for {counted(len(names), 'coefficient')}"
    if names and events >= FEWEST_EVENTS * len(names):
        why = "could not be fitted to the covariates"
        kept = list(range(len(names)))
        fit = _attempt(rows, settings)
        if fit and fit.model.converged:
            return made(fit.model, kept)
        for _ in range(MOST_ATTEMPTS):
            fewer = _estimable(rows, kept, fit)
            if fewer in ([], kept):
                break
            kept = fewer
            fit = _attempt(_with_columns(rows, kept), replace(settings, candidates=None))  # any list names whole terms
            if fit and fit.model.converged:
                lost = listed(name for at, name in enumerate(names) if at not in kept)
                return made(
                    fit.model, kept, f"{subject} has too few cases to tell the effect of {lost}, taken as none."
                )

    bare = _with_columns(replace(rows, outcomes=replace(rows.outcomes, units=None)), [])
    note = f"{subject} {why}, so its model has no covariates." if names else ""
    plain = replace(settings, average=False, candidates=None, criterion=None, phi=None, splines=False)
    fit = _attempt(bare, plain)
    if not (fit and fit.model.converged):  # a law needs a few distinct times, and steps need none
        fit = cox(bare, CoxSettings(), Detail.MODEL)
        note = f"{subject} has too few cases for a model, so all rows get its observed hazard."
    return made(fit.model, [], note)


def _attempt(rows: Blocks, settings: CoxSettings | AftSettings) -> Fit | None:
    """None if the fit is refused, on any rank. Collective."""
    fit: Callable[..., Fit] = cox if isinstance(settings, CoxSettings) else aft
    with suppress(InputError), rows.comm.together():
        return fit(rows, settings, Detail.MODEL)
    return None


def _estimable(rows: Blocks, kept: list[int], failed: Fit | None) -> list[int]:
    """Without the columns that the cases do not tell apart, as when a level has none; or else those that ran away.

    Collective.
    """
    chosen = _with_columns(rows, kept)
    cases = rows.comm.broadcast(passes.event_and_all_moments(chosen, np.zeros(len(rows)), rows.outcomes)[0])
    varied = np.flatnonzero(cases.spread[:-1] > CONSTANT * np.abs(cases.mean[:-1]))
    while dependent := first_dependent(cases.scatter[np.ix_(varied, varied)]):
        varied = np.delete(varied, dependent[0])
    if len(varied) < len(kept):
        return [kept[at] for at in varied]
    unbounded = failed.remarks.details.get("unbounded", ()) if failed else ()
    return [at for at in kept if rows.schema.columns[at] not in unbounded]


def _restratified(competitor: Competitor, positions: Ints) -> Competitor:
    curve = competitor.curve
    assert isinstance(curve, HazardCurve)
    return replace(competitor, curve=replace(curve, stratum=positions[curve.stratum]))


def _with_columns(rows: Blocks, kept: Sequence[int]) -> Blocks:
    """Some of the design's columns, each as a term of its own."""
    names = rows.schema.columns
    schema = replace(rows.schema, terms=tuple(Term(names[at]) for at in kept), design=None, ranges=None)
    parts = [replace(part, rows=_Columns(rows, part, kept)) for part in rows.parts]
    return replace(rows, schema=schema, parts=parts, expansion=None)


@dataclass(frozen=True)
class _Columns:
    """A part's rows, in some of the columns of the blocks that hold it."""

    blocks: Blocks
    part: Part
    kept: Sequence[int]
    is_float32 = False

    def __len__(self) -> int:
        return len(self.part.rows)

    def tiles(self) -> Iterator[Floats]:
        return (x.take(np.array(self.kept, np.int64), axis=1) for _, x in self.blocks.tiles(self.part))

    def images(self) -> Iterator[Floats]:
        return self.part.rows.images()

    def numbers(self) -> Ints:
        return self.part.rows.numbers()

    def ids(self) -> Array | None:
        return self.part.rows.ids()
