"""Cross-validation of each unfolding's strength, and the one verdict on whether the images help."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.metrics.estimate import Estimate, Influenced
from mpisurv.metrics.gehan import gehan_loss
from mpisurv.metrics.scores import Judge
from mpisurv.parallel.comm import Comm
from mpisurv.penalised.search import StrengthGrid
from mpisurv.settings import TraceSettings
from mpisurv.trace.dealing import Cohort, Course, FoldFits
from mpisurv.trace.pixels import Unfolding

PATH_LENGTHS = (20, 30, 40)  # a path is made longer while its last strength wins
STILL_FALLING = 0.01  # by this much over three steps; with more pixels than rows, the loss only levels off
GRID = StrengthGrid(PATH_LENGTHS[0], 0.01)
RIDGE_GRID = StrengthGrid(PATH_LENGTHS[0], 1e-5)  # its strength goes with the square of the pixels
EVIDENCE = 2.33  # standard errors by which the images must lower the held-out loss: 1%, one-sided
FEWEST_IN_FOLD = 8  # rows; with fewer, a held-out score is no evidence


@dataclass(frozen=True)
class Validated:
    """One unfolding's fits without each fold."""

    unfolding: Unfolding
    strengths: Floats  # the first is infinite
    fold_fits: list[FoldFits]
    chosen: int

    @property
    def losses(self) -> Floats:
        """(folds, strengths)"""
        return np.array([fold.losses for fold in self.fold_fits])

    @property
    def is_cut_short(self) -> bool:
        total = self.losses.sum(axis=0)
        return self.chosen == len(total) - 1 and bool(total[-1] <= (1 - STILL_FALLING) * total[-4])

    def preferred_without(self, fold: int) -> int:
        return int(np.argmin(np.delete(self.losses, fold, axis=0).sum(axis=0)))


class WithAndWithout(NamedTuple):
    """A held-out score."""

    with_images: float
    without: float
    difference: Estimate  # paired


@dataclass(frozen=True)
class Verdict:
    loss: WithAndWithout
    concordance: WithAndWithout
    agreement: float  # the mean correlation between two folds' maps
    chance_agreement: float  # what their shared training rows would give on noise

    @property
    def images_help(self) -> bool:
        gain = self.loss.difference
        return bool(gain.value < -EVIDENCE * gain.standard_error)


def cross_validated(cohort: Cohort, unfoldings: Sequence[Unfolding], largest: Sequence[float]) -> list[Validated]:
    """Each unfolding's strengths start from its `largest`. Collective."""
    comm = cohort.blocks.comm
    is_tuned = cohort.settings.strength is None
    found: dict[int, Validated] = {}
    waiting = list(range(len(unfoldings)))
    for length in PATH_LENGTHS:
        courses = [Course(unfoldings[at], _strengths(largest[at], length, cohort.settings)) for at in waiting]
        for at, (unfolding, strengths), fits in zip(waiting, courses, cohort.fold_fits(courses), strict=True):
            chosen = np.argmin(sum(fit.losses for fit in fits)) if is_tuned else len(strengths) - 1
            found[at] = Validated(unfolding, strengths, fits, comm.broadcast(int(chosen)))
        waiting = comm.broadcast([at for at in waiting if is_tuned and found[at].is_cut_short])
        if not waiting:
            break
    return list(found.values())


def fold_maps(validated: Sequence[Validated]) -> Floats:
    """Each fold's mean over the unfoldings: (folds, pixels)."""
    return np.mean([[fold.thetas[each.chosen] for fold in each.fold_fits] for each in validated], axis=0, dtype=float)


def held_out(cohort: Cohort, validated: Sequence[Validated]) -> Floats:
    """Each of this rank's rows' prediction from the fits that left it out."""
    predictions = np.zeros(len(cohort.blocks))
    for each in validated:
        for fold, fits in enumerate(each.fold_fits):
            predictions[cohort.folds.membership == fold] += fits.predictions[each.chosen]
    return predictions / len(validated)


def verdict(cohort: Cohort, validated: Sequence[Validated]) -> Verdict:
    """Collective. Unless the strength was given, each fold is judged at those that the other folds prefer."""
    comm = cohort.blocks.comm
    count = len(cohort.folds.names)
    is_tuned = cohort.settings.strength is None
    all_outcomes = replace(cohort.blocks.outcomes, competing=None)  # as the fit takes them
    gehan = []
    concordance = []
    for fold in range(count):
        chosen = comm.broadcast([each.preferred_without(fold) if is_tuned else each.chosen for each in validated])
        predictions = [each.fold_fits[fold].predictions for each in validated]
        without = predictions[0][0]  # at an infinite strength, where all unfoldings are alike
        # As changes, so that it is exactly the same where no unfolding uses the images.
        changes = [own[at] - own[0] for own, at in zip(predictions, chosen, strict=True)]
        pair = without + np.mean(changes, axis=0), without
        outcomes = all_outcomes[cohort.folds.membership == fold]
        judge = Judge.of(outcomes, comm)
        gehan.append([gehan_loss(outcomes.logged().minus(fitted), comm) for fitted in pair])
        concordance.append([judge.concordance(-fitted).harrell for fitted in pair])

    maps = fold_maps(validated)
    maps /= np.maximum(np.linalg.norm(maps, axis=1, keepdims=True), 1e-300)
    agreement = float(np.mean((maps @ maps.T)[np.triu_indices(count, 1)])) if maps.any() else np.nan
    shared_rows = (count - 2) / (count - 1)  # of one fold's training rows, with another's
    return Verdict(_compared(gehan, comm), _compared(concordance, comm), agreement, shared_rows)


def _strengths(largest: float, length: int, settings: TraceSettings) -> Floats:
    grid = RIDGE_GRID if settings.penalty == "ridge" else GRID
    strengths = grid.strengths(largest, settings.strength)
    return strengths if settings.strength else strengths[: 1 + length]


def _compared(pairs: list[list[Influenced]], comm: Comm) -> WithAndWithout:
    """From each fold's score with the images and without. Collective."""

    def mean(scores: list[Influenced]) -> Estimate:
        return Influenced.mean(scores, [1] * len(scores)).estimate(comm)

    with_images = mean([one for one, _ in pairs])
    without = mean([other for _, other in pairs])
    gaps = [one - other for one, other in pairs]
    gap = mean(gaps)
    # The rows' influences leave out the chance in the fits, which the spread between folds takes in.
    between = np.nan_to_num([each.value for each in gaps]).std(ddof=1) / np.sqrt(len(gaps))
    difference = replace(gap, standard_error=max(gap.standard_error, between))
    return WithAndWithout(with_images.value, without.value, difference)
