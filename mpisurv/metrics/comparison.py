"""Several methods, fitted without each fold in turn and scored on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from mpisurv import progress
from mpisurv.arrays import Floats
from mpisurv.dataset.blocks import Blocks, Sample
from mpisurv.dataset.folds import Folds
from mpisurv.errors import InputError
from mpisurv.metrics.calibration import CalibrationGroup, calibration
from mpisurv.metrics.estimate import Estimate, Influenced
from mpisurv.metrics.scores import Judge
from mpisurv.metrics.scoring import judge_model
from mpisurv.model.model import Model
from mpisurv.parallel.comm import Comm

Fitter = Callable[[Blocks], Model]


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
    standings: dict[str, Standing]  # the first is the reference
    warnings: list[str]


@dataclass
class _Record:
    """What one method has gathered so far."""

    survival: dict[str, Floats]  # of each local row, from the fit that never saw it
    scores: list[dict[str, Influenced]] = field(default_factory=list)  # for each fold
    converged: bool = True


def compare(blocks: Blocks, fitters: Mapping[str, Fitter], folds: Folds, at: Mapping[str, float]) -> Comparison:
    """Collective. A fitter gets the training rows and nothing else: its weights, scaling and curves are its own.

    Without `at`, one time is chosen that every fold reaches. A method that cannot be fitted drops out,
    with a warning.
    """
    comm = blocks.comm
    at = at or _common_time(blocks, folds)
    for index, fold in enumerate(folds.names):
        Judge.of(blocks.outcomes[folds.membership == index], comm).require_follow_up(at, fold)
    records = {name: _Record({label: np.empty(len(blocks)) for label in at}) for name in fitters}
    sizes, failures = [], []
    for index, fold in enumerate(folds.names):
        held = folds.membership == index
        training, test = blocks.select(~held), blocks.select(held)
        judge = Judge.of(test.outcomes, comm)
        sizes.append(test.sample.rows)
        for name, record in list(records.items()):
            with progress.stage(name), progress.stage(f"without {fold}"):
                try:
                    with comm.together():
                        model = fitters[name](training)
                except InputError as error:
                    failures.append(f"{name} could not be fitted without {fold}. {error}")
                    del records[name]
                    continue
                judged = judge_model(model, test, judge, at)
            record.scores.append(judged.scores)
            record.converged &= model.converged
            for label in at:
                record.survival[label][held] = judged.survival[label]
    if not records:
        raise InputError(failures[0])

    with progress.stage("summing up"):
        reference = next(iter(records.values()))
        standings = {}
        for name, record in records.items():
            by_name = {score: [fold[score] for fold in record.scores] for score in record.scores[0]}
            gaps = {
                score: [
                    mine[score] - theirs[score] for mine, theirs in zip(record.scores, reference.scores, strict=True)
                ]
                for score in by_name
            }
            standings[name] = Standing(
                {score: _mean(each, sizes, comm) for score, each in by_name.items()},
                {score: _mean(each, sizes, comm) for score, each in gaps.items()},
                {score: [fold.value for fold in each] for score, each in by_name.items()},
                {label: calibration(blocks.outcomes, record.survival[label], time, comm) for label, time in at.items()},
                record.converged,
            )
    unsettled = [
        f"{name} did not converge in every fold, so its scores mean little."
        for name in records
        if not records[name].converged
    ]
    return Comparison(blocks.sample, folds.description, folds.names, standings, unsettled + failures)


def _mean(folds: list[Influenced], sizes: list[int], comm: Comm) -> Estimate:
    """Weighted by rows, over the folds that have something to score. Pairs never span folds, whose models differ."""
    scored = [(fold, size) for fold, size in zip(folds, sizes, strict=True) if not np.isnan(fold.value)]
    if not scored:
        return Estimate(np.nan, np.nan)
    total = sum(size for _, size in scored)
    influence = np.concatenate([fold.influence * size / total for fold, size in scored])
    return Influenced(sum(fold.value * size for fold, size in scored) / total, influence).estimate(comm)


def _common_time(blocks: Blocks, folds: Folds) -> dict[str, float]:
    """The mean time of the events, rounded, or less if some fold is not followed that long."""
    time, event, comm = blocks.outcomes.time, blocks.outcomes.event, blocks.comm
    longest = np.zeros(len(folds.names))
    np.maximum.at(longest, folds.membership, time)
    typical = float(comm.sum(time[event].sum())) / max(blocks.sample.events, 1)
    chosen = comm.broadcast(float(f"{min(typical, 0.9 * comm.max(longest).min()):.2g}"))
    return {f"{chosen:.12g}": chosen}
