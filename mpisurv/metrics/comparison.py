"""Several methods, fitted without each fold in turn and scored on it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.data.folds import Folds
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.job.checkpoint import NO_CHECKPOINT, Checkpoint, Codec
from mpisurv.metrics.calibration import CalibrationGroup, calibration
from mpisurv.metrics.estimate import Estimate, Influenced
from mpisurv.metrics.scores import Judge, require_follow_up
from mpisurv.metrics.scoring import judge_model
from mpisurv.model.file import model_bytes, model_from_bytes
from mpisurv.model.model import Model
from mpisurv.wording import option

Trainer = Callable[[Blocks], tuple[Model, list[str]]]  # a model, and its warnings

FITTED = Codec[tuple[Model, list[str]]](
    lambda fitted: json.dumps(fitted[1]).encode() + b"\n" + model_bytes(fitted[0]),
    lambda content: (model_from_bytes(content.partition(b"\n")[2]), json.loads(content.partition(b"\n")[0])),
)


@dataclass(frozen=True)
class Standing:
    """One method's held-out scores. Differences are from the reference method, on the same rows."""

    scores: dict[str, Estimate]
    differences: dict[str, Estimate]
    by_fold: dict[str, list[float]]
    calibration: dict[str, list[CalibrationGroup]]
    converged: bool


@dataclass(frozen=True)
class Comparison:
    sample: Sample
    held_out: str
    folds: list[str]
    fold_events: list[int]
    standings: dict[str, Standing]  # the first is the reference
    warnings: list[str]


@dataclass
class _Record:
    """What one method has gathered so far."""

    survival: dict[str, Floats]  # of each local row, from the fit that never saw it
    scores: list[dict[str, Influenced]] = field(default_factory=list)  # for each fold
    converged: bool = True
    warnings: list[str] = field(default_factory=list)  # of the first fold that had any


def compare(
    blocks: Blocks,
    fitters: Mapping[str, Trainer],
    folds: Folds,
    at: Mapping[str, float],
    insist: bool = False,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> Comparison:
    """Collective. A fitter gets the training rows and nothing else: its weights, scaling and curves are its own.

    Without `at`, one time is chosen that every fold reaches. A method that cannot be fitted drops out
    with a warning, unless the caller does `insist` and it cannot be fitted to the whole data either.
    """
    comm, outcomes = blocks.comm, blocks.outcomes
    local_longest = np.zeros(len(folds.names))
    np.maximum.at(local_longest, folds.membership, outcomes.time)
    longest = comm.max(local_longest)
    at = at or _common_time(blocks, longest.min())
    require_follow_up(at, longest.min(), folds.names[np.argmin(longest)])

    records = {name: _Record({label: np.empty(len(blocks)) for label in at}) for name in fitters}
    samples, failures = [], []
    for index, fold in enumerate(folds.names):
        held = folds.membership == index
        training, test = blocks.select(~held), blocks.select(held)
        judge = Judge.of(test.outcomes, comm)
        samples.append(test.sample)
        for name, record in list(records.items()):
            try:
                with progress.stage(name), progress.stage(f"without {fold}"), comm.together():
                    model, warnings = checkpoint.unit(
                        f"{name} {index}", partial(fitters[name], training), FITTED, comm.is_root
                    )
                    judged = judge_model(model, test, judge, at)
            except InputError as error:
                failures.append(_explained(name, fitters[name], blocks, fold, error, insist))
                del records[name]
                continue
            record.scores.append(judged.scores)
            record.converged &= model.converged
            record.warnings = record.warnings or [f"{name}, without {fold}: {warning}" for warning in warnings]
            for label in at:
                record.survival[label][held] = judged.survival[label]
    if not records:
        raise InputError(failures[0])

    with progress.stage("summing up"):
        reference = next(iter(records.values()))
        standings = {name: _standing(blocks, record, reference, samples, at) for name, record in records.items()}
    warnings = [
        f"{name} did not converge in every fold, so its scores mean little."
        for name in records
        if not records[name].converged
    ]
    warnings += failures + folds.warnings + [warning for record in records.values() for warning in record.warnings]
    return Comparison(
        blocks.sample, folds.description, folds.names, [sample.events for sample in samples], standings, warnings
    )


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


def _standing(
    blocks: Blocks, record: _Record, reference: _Record, samples: list[Sample], at: Mapping[str, float]
) -> Standing:
    scores, differences, by_fold = {}, {}, {}
    for name in record.scores[0]:
        mine, theirs = [fold[name] for fold in record.scores], [fold[name] for fold in reference.scores]
        # A score made of pairs is worth as much as its events.
        sizes = [sample.rows if name.startswith("brier") else sample.events for sample in samples]
        scores[name], by_fold[name] = Influenced.mean(mine, sizes).estimate(blocks.comm), [fold.value for fold in mine]
        differences[name] = Influenced.mean(
            [one - other for one, other in zip(mine, theirs, strict=True)], sizes
        ).estimate(blocks.comm)
    groups = {
        label: calibration(blocks.outcomes, record.survival[label], time, blocks.comm) for label, time in at.items()
    }
    return Standing(scores, differences, by_fold, groups, record.converged)


def _common_time(blocks: Blocks, reached: float) -> dict[str, float]:
    """The mean time of the events, rounded, or less if some fold is not followed that long."""
    outcomes, comm = blocks.outcomes, blocks.comm
    typical = float(comm.sum(outcomes.time[outcomes.event].sum())) / max(blocks.sample.events, 1)
    chosen = comm.broadcast(float(f"{min(typical, 0.9 * reached):.2g}"))
    return {f"{chosen:.12g}": chosen}
