"""Several methods, fitted without each fold in turn and scored on it."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.data.causes import warned_of_lost_causes
from mpisurv.data.folds import Folds
from mpisurv.data.rows import KEPT_BYTES
from mpisurv.data.views import in_memory
from mpisurv.design.images import ImageLayout
from mpisurv.errors import InputError, counted, listed
from mpisurv.job import progress
from mpisurv.job.checkpoint import NO_CHECKPOINT, Checkpoint, Codec
from mpisurv.metrics.calibration import CalibrationGroup, calibration
from mpisurv.metrics.competing import CONCORDANCES, absolute_note, cause_specific, unclear_note
from mpisurv.metrics.estimate import Estimate, Influenced
from mpisurv.metrics.held_out import HeldOut, in_unseen_strata
from mpisurv.metrics.pooling import Pool, is_error
from mpisurv.metrics.scores import require_follow_up
from mpisurv.metrics.scoring import Basis, with_sets_as_units, without_curves
from mpisurv.model.file import model_bytes, model_from_bytes
from mpisurv.model.fit import Z95
from mpisurv.model.model import Model, typical_time
from mpisurv.wording import option

Trainer = Callable[[Blocks], tuple[Model, list[str]]]  # a model, and its warnings

CLEAR = Z95 * math.sqrt(2)  # standard errors; they leave out the chance in the fits, which about doubles the variance
WITHIN_SETS = (
    "The strata are matched sets, with no baseline to predict from, so there is no Brier score, AUC or calibration. "
    "For all methods alike, the concordances compare rows within a stratum. Only Cox's fit uses the strata."
)
BY_OWN_HAZARD = "Having no absolute risks in such a stratum, that fit ranks its rows by the event's own hazard."


def _fit_bytes(fit: tuple[Model, list[str]]) -> bytes:
    """A line of warnings, and then the model's file."""
    model, warnings = fit
    return json.dumps(warnings).encode() + b"\n" + model_bytes(model)


def _fit_from_bytes(content: bytes) -> tuple[Model, list[str]]:
    warnings, _, model = content.partition(b"\n")
    return model_from_bytes(model), json.loads(warnings)


FITTED = Codec(_fit_bytes, _fit_from_bytes)


@dataclass(frozen=True)
class Standing:
    """One method's held-out scores. Differences are from the reference method, on the same rows."""

    scores: dict[str, Estimate]
    differences: dict[str, Estimate]
    by_fold: dict[str, list[float]]
    calibration: dict[str, list[CalibrationGroup]]
    converged: bool

    def verdict(self, score: str) -> str:
        """Whether it is clearly better than the reference, or worse; or else nothing."""
        gap = self.differences[score]
        if not abs(gap.value) > max(CLEAR * gap.standard_error, 1e-12):
            return ""
        return "better" if (gap.value > 0) != is_error(score) else "worse"


@dataclass(frozen=True)
class Comparison:
    sample: Sample
    held_out: str
    folds: list[str]
    fold_events: list[int]
    standings: dict[str, Standing]  # the first is the reference
    basis: Basis
    warnings: list[str]
    notes: list[str]  # on the folds, and on what was left out of which score
    image: ImageLayout | None


@dataclass
class _Entrant:
    """One method, and its fit in each round."""

    train: Trainer
    models: list[Model] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # of the first fit that had any

    @property
    def converged(self) -> bool:
        return all(model.converged for model in self.models)


@dataclass
class _Record:
    """One method's held-out predictions, and its scores by fold and by name, as `Pool.condensed` leaves them."""

    survival: dict[str, Floats]  # of each local row, from the fit that never saw it; NaN if it gave none
    scores: dict[int, dict[str, Influenced]] = field(default_factory=dict)
    gaps: dict[int, dict[str, Influenced]] = field(default_factory=dict)  # from the reference, if those are condensed


@dataclass
class _Contest:
    """The methods that are still in. All are fitted before any is scored, so the two never share memory."""

    blocks: Blocks
    folds: Folds
    entrants: dict[str, _Entrant]  # the first is the reference
    insist: bool
    failures: list[str] = field(default_factory=list)

    def fit(self, index: int, checkpoint: Checkpoint, ranking_time: float | None) -> None:
        """Each method, without the folds of one round. All rank rows at the same time. Collective."""
        training = self.blocks.select(~self.folds.held_in_round(index))
        is_root = self.blocks.comm.is_root
        for name, entrant in list(self.entrants.items()):
            with self._or_drop_out(name, index):
                model, warnings = checkpoint.unit(f"{name} {index}", partial(entrant.train, training), FITTED, is_root)
                # A covariance may be large, and no score needs it.
                entrant.models.append(replace(model, ranking_time=ranking_time, covariance=None, bands=None))
                if not entrant.warnings:
                    entrant.warnings = [f"{name}, without {self.folds.round_name(index)}: {each}" for each in warnings]

    def scored(self, rows: Blocks, pool: Pool, at: Mapping[str, float]) -> tuple[dict[str, _Record], Floats] | None:
        """Each method's record, and the folds' `null_scores`. None if a method drops out. Collective."""
        records = {name: _Record({label: np.full(len(rows), np.nan) for label in at}) for name in self.entrants}
        nulls = {}
        for index in range(self.folds.rounds):
            for fold, timed_rows, test in _tests(rows, self.folds, index, pool.timed, at):
                nulls[fold] = test.null_scores()
                reference = None
                for name, record in records.items():
                    with self._or_drop_out(name, index):
                        scores, survival = test.scored(self.entrants[name].models[index])
                    if name not in self.entrants:
                        return None
                    reference = reference or scores
                    for label in at:
                        record.survival[label][timed_rows] = survival[label]
                    condensed = partial(pool.condensed, rows=test.blocks.outcomes)
                    record.scores[fold] = {score: condensed(each) for score, each in scores.items()}
                    if pool.has_independent_rows:
                        record.gaps[fold] = {score: condensed(scores[score] - reference[score]) for score in scores}
                    del scores, survival  # before the next are made
                del test, reference
        return records, np.array([nulls[fold] for fold in sorted(nulls)])

    @contextmanager
    def _or_drop_out(self, name: str, index: int) -> Iterator[None]:
        """A method's work in one round. Collective."""
        left_out = self.folds.round_name(index)
        try:
            with progress.stage(name), progress.stage(f"without {left_out}"), self.blocks.comm.together():
                yield
        except InputError as error:
            train = self.entrants.pop(name).train
            self.failures.append(_explained(name, train, self.blocks, left_out, error, self.insist))
            if not self.entrants:
                raise InputError(self.failures[0]) from error


def compare(
    blocks: Blocks,
    fitters: Mapping[str, Trainer],
    folds: Folds,
    at: Mapping[str, float],
    insist: bool = False,
    checkpoint: Checkpoint = NO_CHECKPOINT,
    stratified: bool = False,
) -> Comparison:
    """Collective. A fitter gets the training rows and nothing else: its weights, scaling and curves are its own.

    Without `at`, one time is chosen that every fold reaches. A method that cannot be fitted drops out
    with a warning, unless the caller does `insist` and it cannot be fitted to the whole data either.
    `stratified` says that some method has a baseline for each stratum.
    """
    sample = warned_of_lost_causes(blocks).sample
    if 8 * len(blocks) * blocks.schema.width <= KEPT_BYTES:  # or hundreds of passes would go back to every site's file
        blocks = in_memory(blocks)
    blocks, folds = folds.split(blocks)
    scored, timed, at, notes = _what_to_score(blocks, folds, at, stratified)
    events_compete = scored.outcomes.competing is not None
    ranking_time = typical_time(blocks) if events_compete else None
    if events_compete:
        notes.insert(0, absolute_note(ranking_time))

    contest = _Contest(blocks, folds, {name: _Entrant(train) for name, train in fitters.items()}, insist)
    for index in range(folds.rounds):
        contest.fit(index, checkpoint, ranking_time)
    pool = Pool(blocks.comm, scored.outcomes, folds, timed)
    while not (found := contest.scored(scored, pool, at)):
        pass  # once more, since the reference may have changed
    records, nulls = found
    entrants = contest.entrants

    with progress.stage("summing up"):
        reference = next(iter(records.values()))
        standings = {
            name: _standing(record, reference, pool, at, entrants[name].converged) for name, record in records.items()
        }
        null = pool.mean_errors(nulls).tolist()
    end = max(at.values(), default=0)
    basis = Basis(
        null_brier=dict(zip(at, null, strict=False)),
        null_integrated_brier=null[-1] if end else None,
        integrated_to=end or None,
        ranking_time=ranking_time,
        events_compete=events_compete,
    )
    events = pool.fold_totals(scored.outcomes.unweighted.weights * scored.outcomes.event)
    return Comparison(
        sample=sample,
        held_out=folds.description,
        folds=folds.names,
        fold_events=list(map(round, events)),
        standings=standings,
        basis=basis,
        warnings=list(_warnings(contest)),
        notes=folds.notes + notes,
        image=blocks.schema.image,
    )


def _what_to_score(
    blocks: Blocks, folds: Folds, at: Mapping[str, float], stratified: bool
) -> tuple[Blocks, Bools, Mapping[str, float], list[str]]:
    """The rows as the scores take them, those that are scored at a time, the times, and notes on these. Collective."""
    scored = with_sets_as_units(blocks)
    everyone = np.ones(len(blocks), bool)
    if stratified and at and blocks.schema.many_strata:
        raise without_curves()
    if stratified and not at and blocks.lacks_baselines():
        notes = [WITHIN_SETS, CONCORDANCES] if blocks.schema.causes else [WITHIN_SETS]
        return cause_specific(scored), everyone, at, notes
    if blocks.schema.causes_unclear and not at:
        return scored, everyone, at, [unclear_note()]
    blocks.schema.require_causes()
    timed, notes = _timed_rows(blocks, folds) if stratified else (everyone, [])
    return scored, timed, _times(blocks, folds, timed, at), notes


def _warnings(contest: _Contest) -> Iterator[str]:
    entrants = contest.entrants
    for name, entrant in entrants.items():
        if not entrant.converged:
            yield f"{name} did not converge in every fold, so its scores mean little."
    favoured = [name for name, entrant in entrants.items() if entrant.models[-1].sites]
    if not contest.folds.are_sites and 0 < len(favoured) < len(entrants):
        yield (
            f"Each site has its own intercept only in {listed(favoured)}, so a lead there may come from the sites and "
            f"not the images. Leave out {option('folds')}, and each site is held out in turn."
        )
    yield from contest.failures
    yield from contest.folds.warnings
    for entrant in entrants.values():
        yield from entrant.warnings


def with_positive_times(blocks: Blocks) -> Blocks:
    """Zero times raised to half the least positive one, which keeps the order of the rows. Collective."""
    time = blocks.outcomes.time
    zeros = blocks.comm.count(np.count_nonzero(time == 0))
    if zeros in (0, blocks.sample.rows):
        return blocks
    half = blocks.comm.extent(time[time > 0])[0] / 2
    raised = blocks.with_outcomes(replace(blocks.outcomes, time=np.maximum(time, half)))
    return raised.noted(
        f"Models of log time need positive times, so for all methods alike the time of {counted(zeros, 'row')} was "
        f"raised from zero to {half:g}, half the least positive time. {option('min_time')} sets another."
    )


def _timed_rows(blocks: Blocks, folds: Folds) -> tuple[Bools, list[str]]:
    """The rows for the scores at a time, which are the same for all methods; and a note on the rest. Collective."""
    everyone = np.ones(len(blocks), bool)
    if blocks.strata is None:
        return everyone, []
    unseen = in_unseen_strata(blocks, blocks.strata, folds)
    count = blocks.comm.count(blocks.outcomes.subjects(unseen))
    if not count:
        return everyone, []
    by_own = [BY_OWN_HAZARD] if blocks.schema.causes else []
    if count == blocks.sample.subjects:
        return everyone, [
            "Each stratum is held out whole, so a stratified Cox fit has no baseline for it, and no Brier score or "
            "calibration. Its AUC, and any difference from it, is over the folds that are a single stratum. "
            "The concordances use every row.",
            *by_own,
        ]
    left_out = counted(count, "subject" if blocks.outcomes.is_counted else "row")
    return ~unseen, [
        f"For all methods alike, the Brier score, AUC and calibration leave out {left_out} whose "
        "stratum is held out whole, since a stratified Cox fit has no baseline for it. The concordances use every row.",
        *by_own,
    ]


def _times(blocks: Blocks, folds: Folds, timed: Bools, at: Mapping[str, float]) -> Mapping[str, float]:
    """Those given, or else one of our choosing. Every fold with timed rows must be followed past them. Collective."""
    longest = np.full(len(folds.names), -np.inf)
    np.maximum.at(longest, folds.membership[timed], blocks.outcomes.time[timed])
    longest = blocks.comm.max(longest)
    longest[longest < 0] = np.inf
    at = at or _common_time(blocks, longest.min())
    require_follow_up(at, longest.min(), folds.names[np.argmin(longest)])
    return at


def _tests(
    blocks: Blocks, folds: Folds, index: int, timed: Bools, at: Mapping[str, float]
) -> Iterator[tuple[int, Ints, HeldOut]]:
    """Each fold of a round, where its timed rows lie among this rank's, and its test. Collective."""
    held = folds.held_in_round(index)
    rows = np.flatnonzero(held)
    group = _selected(blocks, held)
    members = folds.in_round(index)
    for fold in members:
        chosen = folds.membership[rows] == fold
        own = rows[chosen]
        test = group if len(members) == 1 else _selected(group, chosen)
        yield fold, own[timed[own]], HeldOut.of(test, timed[own], at)


def _selected(blocks: Blocks, chosen: Bools) -> Blocks:
    """Without the empty parts, so that scoring one site does not visit all the others. Collective."""
    selected = blocks.select(chosen)
    return replace(selected, parts=[part for part in selected.parts if len(part.rows)])


def _explained(name: str, fitter: Trainer, blocks: Blocks, fold: str, error: InputError, insist: bool) -> str:
    """Whether the fault lies with the data, or only with holding this fold out."""
    try:
        with progress.stage(name), blocks.comm.together():
            fitter(blocks)
    except InputError as everywhere:
        if insist:
            raise InputError(f"{name} cannot be fitted. {everywhere}") from error
        return f"{name} cannot be fitted. {everywhere}"
    hint = f" To hold out rows and not whole sites, give {option('folds')}." if fold.startswith("site") else ""
    return f"{name} fits the whole data, but fails when {fold} is held out, and is fitted to the rest: {error}{hint}"


def _standing(record: _Record, reference: _Record, pool: Pool, at: Mapping[str, float], converged: bool) -> Standing:
    """Collective."""
    folds = sorted(record.scores)
    scores, differences, by_fold = {}, {}, {}
    for name in record.scores[0]:
        own = [record.scores[fold][name] for fold in folds]
        if pool.has_independent_rows:
            gaps = [record.gaps[fold][name] for fold in folds]
        else:
            gaps = [record.scores[fold][name] - reference.scores[fold][name] for fold in folds]
        scores[name] = pool.mean(name, own)
        differences[name] = pool.mean(name, gaps)
        by_fold[name] = [score.value for score in own]

    groups: dict[str, list[CalibrationGroup]] = {label: [] for label in at}
    for label, time in at.items():
        survival = record.survival[label]
        is_known = ~np.isnan(survival)
        if pool.comm.any(is_known.any()):
            known = slice(None) if is_known.all() else is_known  # which saves a copy
            groups[label] = calibration(pool.outcomes[known], survival[known], time, pool.comm)
    return Standing(scores, differences, by_fold, groups, converged)


def _common_time(blocks: Blocks, reached: float) -> dict[str, float]:
    """The mean time of the events, rounded, or less if some fold is not followed that long."""
    chosen = typical_time(blocks, 0.9 * reached)
    return {f"{chosen:.12g}": chosen}
