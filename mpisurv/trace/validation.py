"""Cross-validation of the penalty, and the verdict on whether the images help."""

import io
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import Folds
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.job.checkpoint import Checkpoint, Codec
from mpisurv.metrics.estimate import Estimate, Influenced
from mpisurv.metrics.gehan import gehan_loss
from mpisurv.metrics.scores import Judge
from mpisurv.parallel.comm import Comm
from mpisurv.settings import TraceSettings
from mpisurv.trace.path import Coefficients, Path

EVIDENCE = 2.33  # standard errors by which the images must lower the held-out loss: 1%, one-sided
FEWEST_IN_FOLD = 8  # rows; with fewer, a held-out score is no evidence


@dataclass(frozen=True)
class FoldFits:
    """For each penalty, the first of which is infinite and so leaves the images out."""

    predictions: Floats  # (penalties, this rank's held-out rows)
    thetas: Floats  # (penalties, pixels)
    losses: Floats


@dataclass(frozen=True)
class Verdict:
    """Held-out scores, with the images and without, and their paired difference."""

    loss: tuple[float, float, Estimate]
    concordance: tuple[float, float, Estimate]
    agreement: float  # the mean correlation between two folds' maps
    chance_agreement: float  # what their shared training rows would give on noise

    @property
    def images_help(self) -> bool:
        gain = self.loss[2]
        return bool(gain.value < -EVIDENCE * gain.standard_error)


def fold_fits(
    blocks: Blocks,
    images: Floats,
    folds: Folds,
    penalties: Sequence[float],
    settings: TraceSettings,
    sharers: Comm,
    checkpoint: Checkpoint,
) -> list[FoldFits]:
    """Collective. The folds are dealt out to the `sharers`, each of which holds the same rows."""
    mine = {}
    for fold in range(sharers.rank, len(folds.names), sharers.size):
        held = folds.membership == fold
        work = partial(_path_without, blocks, images, held, folds.names[fold], penalties, settings)
        fits = checkpoint.unit(f"{fold} {len(penalties)}", work, PATH, blocks.comm.is_root)
        test, test_images = blocks.select(held), images[held]
        predictions = np.array([fit.fitted(test, test_images) for fit in fits])
        losses = [gehan_loss(test.outcomes.logged().minus(fitted), blocks.comm).value for fitted in predictions]
        mine[fold] = FoldFits(predictions, np.array([fit.theta for fit in fits], np.float32), np.array(losses))
    done = {fold: found for some in sharers.collect(mine) for fold, found in some.items()}
    return [done[fold] for fold in range(len(folds.names))]


def _path_without(
    blocks: Blocks, images: Floats, held: Bools, fold: str, penalties: Sequence[float], settings: TraceSettings
) -> list[Coefficients]:
    with progress.stage(fold):
        try:
            with blocks.comm.together():
                path = Path(blocks, images, ~held, settings)
        except InputError as error:
            raise InputError(f"Cross-validation fails when {fold} is held out. {error}") from error
        fits = []
        for done, penalty in enumerate(penalties):
            path.advance(penalty)
            fits.append(path.coefficients())
            progress.advance(done + 1, len(penalties))
        return fits


def _path_bytes(fits: list[Coefficients]) -> bytes:
    content = io.BytesIO()
    np.savez(content, *map(np.array, zip(*map(astuple, fits), strict=True)))
    return content.getvalue()


PATH = Codec(_path_bytes, lambda content: list(map(Coefficients, *np.load(io.BytesIO(content)).values())))


def verdict(blocks: Blocks, folds: Folds, fits: list[FoldFits], chosen: int, tuned: bool) -> Verdict:
    """Collective. If the penalty was `tuned`, each fold is judged at the one that the other folds prefer."""
    comm, count = blocks.comm, len(fits)
    losses = np.array([fit.losses for fit in fits])
    own = comm.broadcast(np.argmin(losses.sum(axis=0) - losses, axis=1)) if tuned else [chosen] * count
    gehan, concordance = [], []
    for fold, (fit, index) in enumerate(zip(fits, own, strict=True)):
        outcomes = replace(blocks.outcomes, competing=None)[folds.membership == fold]  # as the fit takes them
        judge, pair = Judge.of(outcomes, comm), fit.predictions[[index, 0]]
        gehan.append([gehan_loss(outcomes.logged().minus(fitted), comm) for fitted in pair])
        concordance.append([judge.concordance(-fitted).harrell for fitted in pair])

    def compared(pairs: list[list[Influenced]]) -> tuple[float, float, Estimate]:
        with_images, without, gap = (
            Influenced.mean(each, [1] * count).estimate(comm)
            for each in zip(*([a, b, a - b] for a, b in pairs), strict=True)
        )
        # The rows' influences leave out the chance in the fits, which the spread between folds takes in.
        between = np.nan_to_num([one.value - other.value for one, other in pairs]).std(ddof=1) / np.sqrt(count)
        return with_images.value, without.value, replace(gap, standard_error=max(gap.standard_error, between))

    maps = np.array([fit.thetas[chosen] for fit in fits], float)
    maps /= np.maximum(np.linalg.norm(maps, axis=1, keepdims=True), 1e-300)
    agreement = float(np.mean((maps @ maps.T)[np.triu_indices(count, 1)])) if maps.any() else np.nan
    return Verdict(compared(gehan), compared(concordance), agreement, (count - 2) / (count - 1))
