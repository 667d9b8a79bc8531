"""Several methods, fitted without each fold in turn and scored on it."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.data.causes import warned_of_lost_causes
from mpisurv.data.folds import Folds
from mpisurv.design.images import ImageLayout
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError, counted, listed
from mpisurv.job import progress
from mpisurv.job.checkpoint import NO_CHECKPOINT, Checkpoint, Codec
from mpisurv.metrics.calibration import CalibrationGroup, calibration
from mpisurv.metrics.competing import CONCORDANCES, absolute_note, cause_specific, unclear_note
from mpisurv.metrics.estimate import Estimate, Influenced
from mpisurv.metrics.held_out import HeldOut, in_unseen_strata
from mpisurv.metrics.integrated import INTEGRATED
from mpisurv.metrics.kept_rows import kept_if_small
from mpisurv.metrics.scores import require_follow_up
from mpisurv.metrics.scoring import Basis, with_sets_as_units, without_curves
from mpisurv.model.file import model_bytes, model_from_bytes
from mpisurv.model.fit import Z95
from mpisurv.model.model import Model, typical_time
from mpisurv.numerics.sorting import sort_in_place
from mpisurv.parallel.comm import Comm
from mpisurv.wording import option

Trainer = Callable[[Blocks], tuple[Model, list[str]]]  # a model, and its warnings

CLEAR = Z95 * math.sqrt(2)  # standard errors; they leave out the chance in the fits, which about doubles the variance
WITHIN_SETS = (
    "The strata are matched sets, with no baseline to predict from, so there is no Brier score, AUC or calibration. "
    "For all methods alike, the concordances compare rows within a stratum. Only Cox's fit uses the strata."
)
BY_OWN_HAZARD = "Having no absolute risks in such a stratum, that fit ranks its rows by the event's own hazard."
FITTED = Codec[tuple[Model, list[str]]](
    lambda fitted: json.dumps(fitted[1]).encode() + b"\n" + model_bytes(fitted[0]),
    lambda content: (model_from_bytes(content.partition(b"\n")[2]), json.loads(content.partition(b"\n")[0])),
)


def is_error(score: str) -> bool:
    """A mean over rows, of which less is better. The other scores are shares of pairs."""
    return score.startswith("brier") or score == INTEGRATED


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
class _Record:
    """What one method has gathered so far."""

    survival: dict[str, Floats]  # of each local row, from the fit that never saw it; NaN if it gave none
    scores: dict[int, dict[str, Influenced]] = field(default_factory=dict)  # by fold
    converged: bool = True
    has_site_intercepts: bool = False
    warnings: list[str] = field(default_factory=list)  # of the first fit that had any


@dataclass(frozen=True)
class _Pool:
    """The rows of each fold in turn, which is the order of the influences on a mean of the folds' scores."""

    comm: Comm
    outcomes: Outcomes
    timed: Bools
    lengths: Ints  # of each fold, on this rank

    @classmethod
    def of(cls, blocks: Blocks, folds: Folds, timed: Bools) -> Self:
        order = sort_in_place(folds.membership.copy())
        lengths = np.bincount(folds.membership, minlength=len(folds.names))
        return cls(blocks.comm, blocks.outcomes[order], timed[order], lengths)

    def fold_totals(self, values: Array) -> Floats:
        """Collective."""
        return self.comm.sum([piece.sum() for piece in np.split(values, np.cumsum(self.lengths)[:-1])])

    def mean(self, score: str, by_fold: Sequence[Influenced]) -> Estimate:
        """Collective."""
        worth, units = self._worth(score), self.outcomes.units
        sizes = self.fold_totals(worth)
        mean = Influenced.mean(by_fold, sizes.tolist())
        if units and units.cluster is not None and not np.isnan(mean.value):
            # A fold's influences add up to zero, so that of few clusters hides much of their spread, and that of one
            # hides all. Their share in the fold's distance from the mean restores it.
            distances = np.array([each.value for each in by_fold]) - mean.value
            shifts = np.nan_to_num(distances) / sizes[~np.isnan(distances)].sum()
            mean = Influenced(mean.value, mean.influence + worth * np.repeat(shifts, self.lengths))
        return mean.estimate(self.comm, self.outcomes)

    def mean_errors(self, by_fold: Floats) -> Floats:
        """Of (folds, scores), with the folds weighted as for a Brier score. Collective."""
        sizes = self.fold_totals(self._worth("brier"))
        return sizes @ by_fold / sizes.sum()

    def _worth(self, score: str) -> Array:
        """What each row adds to its fold's weight in the mean. A score made of pairs is worth as much as its events."""
        worth = self.timed if is_error(score) else self.outcomes.event
        if score.startswith("auc"):
            worth = worth & self.timed
        return worth if self.outcomes.weight is None else worth * self.outcomes.weight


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
    comm, sample = blocks.comm, warned_of_lost_causes(blocks).sample
    blocks, folds = folds.split(kept_if_small(blocks))
    scored = with_sets_as_units(blocks)
    timed, notes = np.ones(len(blocks), bool), list[str]()
    if stratified and at and blocks.schema.many_strata:
        raise without_curves()
    if stratified and not at and blocks.lacks_baselines():
        notes = [WITHIN_SETS, CONCORDANCES] if blocks.schema.causes else [WITHIN_SETS]
        scored = cause_specific(scored)
    elif blocks.schema.causes_unclear and not at:
        notes = [unclear_note()]
    else:
        blocks.schema.require_causes()
        if stratified:
            timed, notes = _timed_rows(blocks, folds)
        at = _times(blocks, folds, timed, at)
    ranking_time = None if scored.outcomes.competing is None else typical_time(blocks)
    if ranking_time is not None:
        notes.insert(0, absolute_note(ranking_time))

    records = {name: _Record({label: np.full(len(blocks), np.nan) for label in at}) for name in fitters}
    failures = []
    nulls: dict[int, list[float]] = {}
    for index in range(folds.rounds):
        left_out = folds.round_name(index)
        held = folds.membership % folds.rounds == index
        training = blocks.select(~held)
        tests = _tests(scored, folds, index, timed, at)
        nulls |= {fold: test.null_scores() for fold, (_, test) in tests.items()}
        for name, record in list(records.items()):
            try:
                with progress.stage(name), progress.stage(f"without {left_out}"), comm.together():
                    model, warnings = checkpoint.unit(
                        f"{name} {index}", partial(fitters[name], training), FITTED, comm.is_root
                    )
                    model = replace(model, ranking_time=ranking_time)  # the same in every fold
                    for fold, (rows, test) in tests.items():
                        record.scores[fold], survival = test.scored(model)
                        for label in at:
                            record.survival[label][rows] = survival[label]
            except InputError as error:
                failures.append(_explained(name, fitters[name], blocks, left_out, error, insist))
                del records[name]
                continue
            record.converged &= model.converged
            record.has_site_intercepts = bool(model.sites)
            record.warnings = record.warnings or [f"{name}, without {left_out}: {warning}" for warning in warnings]
        del training, tests  # before the next are made
    if not records:
        raise InputError(failures[0])

    with progress.stage("summing up"):
        reference = next(iter(records.values()))
        pool = _Pool.of(scored, folds, timed)
        standings = {name: _standing(scored, record, reference, pool, at) for name, record in records.items()}
        null = pool.mean_errors(np.array([nulls[fold] for fold in sorted(nulls)])).tolist()
    end = max(at.values(), default=0) or None
    basis = Basis(dict(zip(at, null, strict=False)), end and null[-1], end, ranking_time, ranking_time is not None)
    warnings = [
        f"{name} did not converge in every fold, so its scores mean little."
        for name in records
        if not records[name].converged
    ]
    warnings += _unequal_sites(records, folds)
    warnings += failures + folds.warnings + [warning for record in records.values() for warning in record.warnings]
    events = list(map(round, pool.fold_totals(pool.outcomes.unweighted.weights * pool.outcomes.event)))
    notes = folds.notes + notes
    image = blocks.schema.image
    return Comparison(sample, folds.description, folds.names, events, standings, basis, warnings, notes, image)


def _unequal_sites(records: Mapping[str, _Record], folds: Folds) -> list[str]:
    """A warning, if some methods learn the held-out rows' own sites and others do not."""
    favoured = [name for name, record in records.items() if record.has_site_intercepts]
    if folds.are_sites or len(favoured) in (0, len(records)):
        return []
    return [
        f"Each site has its own intercept only in {listed(favoured)}, so a lead there may come from the sites and not "
        f"the images. Leave out {option('folds')}, and each site is held out in turn."
    ]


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
) -> dict[int, tuple[Ints, HeldOut]]:
    """Each fold of a round, and where its timed rows lie among this rank's. Collective."""
    held = folds.membership % folds.rounds == index
    rows = np.flatnonzero(held)
    group = _selected(blocks, held)
    members = folds.in_round(index)
    tests = {}
    for fold in members:
        chosen = folds.membership[rows] == fold
        own = rows[chosen]
        test = group if len(members) == 1 else _selected(group, chosen)
        tests[fold] = own[timed[own]], HeldOut.of(test, timed[own], at)
    return tests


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


def _standing(blocks: Blocks, record: _Record, reference: _Record, pool: _Pool, at: Mapping[str, float]) -> Standing:
    """Collective."""
    comm = blocks.comm
    folds = range(len(pool.lengths))
    scores, differences, by_fold = {}, {}, {}
    for name in record.scores[0]:
        mine = [record.scores[fold][name] for fold in folds]
        gaps = [record.scores[fold][name] - reference.scores[fold][name] for fold in folds]
        scores[name] = pool.mean(name, mine)
        differences[name] = pool.mean(name, gaps)
        by_fold[name] = [score.value for score in mine]
    groups: dict[str, list[CalibrationGroup]] = {label: [] for label in at}
    for label, time in at.items():
        known = ~np.isnan(record.survival[label])
        if comm.any(known.any()):
            groups[label] = calibration(blocks.outcomes[known], record.survival[label][known], time, comm)
    return Standing(scores, differences, by_fold, groups, record.converged)


def _common_time(blocks: Blocks, reached: float) -> dict[str, float]:
    """The mean time of the events, rounded, or less if some fold is not followed that long."""
    chosen = typical_time(blocks, 0.9 * reached)
    return {f"{chosen:.12g}": chosen}
