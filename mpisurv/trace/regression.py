"""AFT trace regression: log T = intercept + <image, Theta> + x'b + error."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging.calibration import residual_curve
from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import Folds, seeded_folds
from mpisurv.data.validation import require_positive_times
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.job.checkpoint import NO_CHECKPOINT, Checkpoint
from mpisurv.model.fit import Fit, Remarks
from mpisurv.model.model import Model
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.settings import TraceSettings
from mpisurv.trace.path import Path
from mpisurv.trace.validation import FEWEST_IN_FOLD, FoldFits, Verdict, fold_fits, verdict
from mpisurv.wording import option

PATH_LENGTHS = (20, 30, 40)  # the path is made longer while its last penalty wins
STILL_FALLING = 0.01  # by this much over three steps; with more pixels than rows, the loss only levels off
RATIO = 0.01 ** (1 / 19)  # from one penalty to the next


@dataclass(frozen=True)
class TraceFit:
    fit: Fit
    settings: TraceSettings
    theta: Floats
    penalties: Floats  # the first is infinite
    losses: Floats  # (folds, penalties)
    chosen: int
    verdict: Verdict
    mean_image: Floats


def trace(blocks: Blocks, settings: TraceSettings, checkpoint: Checkpoint = NO_CHECKPOINT) -> TraceFit:
    """Collective: every rank returns the same."""
    comm, sample, shape = blocks.comm, blocks.sample, blocks.schema.image_shape
    require_positive_times(blocks)
    settings, remarks = settings.with_route(sample.rows, shape[0] * shape[1]), Remarks()
    folds, sharers = seeded_folds(blocks, settings.folds, settings.seed), SERIAL
    if sample.rows < FEWEST_IN_FOLD * settings.folds:
        raise InputError(
            f"A verdict needs {FEWEST_IN_FOLD} subjects in each fold, and there are {sample.rows:,} for "
            f"{settings.folds} folds. Give fewer {option('folds')}."
        )
    with progress.stage("reading images"):
        images = passes.all_images(blocks)
        mean_image = comm.sum(images.sum(axis=0, dtype=float)) / sample.rows
        if settings.route == "gather" and comm.size > 1:
            blocks, images, sharers = blocks.gathered(), comm.concatenate(images), comm
            folds = replace(folds, membership=comm.concatenate(folds.membership))
        settings = comm.broadcast(settings.with_solver(sample.rows, images.shape[1], lambda: _are_smooth(images)))

    with progress.stage("cross-validating"):
        whole = Path(blocks, images, np.ones(len(blocks), bool), settings)
        largest = sharers.broadcast(whole.largest_penalty)
        if not largest > 1e-10 * np.abs(mean_image).max():
            raise InputError("The images are the same for every subject, apart from what the covariates explain.")
        penalties, fits, chosen = _cross_validated(blocks, images, folds, largest, settings, sharers, checkpoint)
        judged = verdict(blocks, folds, fits, chosen, tuned=settings.strength is None)

    with progress.stage("fitting"):
        for done, penalty in enumerate(penalties[: chosen + 1]):
            closed = whole.advance(penalty, final=done == chosen)
            progress.advance(done + 1, chosen + 1)
        found, closed = comm.broadcast((whole.coefficients(), closed))
    _remark(remarks, blocks, settings, judged, closed, whole.settled)
    remarks.details |= {"lambda_max": largest, "iterations": whole.iterations}

    with progress.stage("curves"):
        # A fit with more pixels than rows all but reproduces its own rows, so the curves come from held-out ones.
        held_out, logged = np.empty(len(blocks)), blocks.outcomes.logged()
        for fold, each in enumerate(fits):
            held_out[folds.membership == fold] = each.predictions[chosen]
        # Only a predictor with some signal can be stretched.
        flattened = settings.treatment == "ipcw" and judged.concordance[0] > 0.55
        curve = residual_curve(blocks, logged, held_out, flattened, remarks)
    theta = found.theta.reshape(shape)
    model = Model(
        blocks.schema,
        "trace",
        "the mean of log time",
        found.centre,
        found.level,
        found.slopes,
        curve,
        blocks.longest_time(),
        remarks.converged,
        theta,
    )
    treatment = "Kaplan-Meier weights" if settings.treatment == "ipcw" else "Buckley-James imputation"
    title = f"AFT regression on {shape[0]} x {shape[1]} images: {settings.penalty} penalty, {treatment}"
    fit = Fit(title, model, sample, remarks, whole.scaling.scale, sketch(logged, blocks.comm))
    losses = np.array([each.losses for each in fits])
    return comm.broadcast(TraceFit(fit, settings, theta, penalties, losses, chosen, judged, mean_image.reshape(shape)))


def trace_model(blocks: Blocks, settings: TraceSettings) -> tuple[Model, list[str]]:
    return trace(blocks, settings).fit.model_and_warnings


def identity(blocks: Blocks, settings: TraceSettings) -> dict[str, Any]:
    """What a checkpoint of this fit depends on. Collective."""
    return seeded_folds(blocks, settings.folds, settings.seed).identity(blocks) | asdict(settings)


def _are_smooth(images: Floats) -> bool:
    """Whether a few patterns carry most of the variation between subjects."""
    products = images @ images.T
    products -= products.mean(axis=0)
    products -= products.mean(axis=1)[:, None]
    return bool(np.trace(products) ** 2 < np.sum(products**2) * len(images) / 4)


def _cross_validated(
    blocks: Blocks,
    images: Floats,
    folds: Folds,
    largest: float,
    settings: TraceSettings,
    sharers: Comm,
    checkpoint: Checkpoint,
) -> tuple[Floats, list[FoldFits], int]:
    """The penalties, each fold's fits along them, and the position of the one to use."""
    for length in PATH_LENGTHS:
        penalties = np.append(
            np.inf, largest * RATIO ** np.arange(length if settings.strength is None else PATH_LENGTHS[-1])
        )
        if settings.strength is not None:
            penalties = np.append(penalties[penalties > settings.strength], settings.strength)
        fits = fold_fits(blocks, images, folds, penalties.tolist(), settings, sharers, checkpoint)
        if settings.strength is not None:
            return penalties, fits, len(penalties) - 1
        losses = blocks.comm.broadcast(np.sum([fit.losses for fit in fits], axis=0))
        chosen = int(np.argmin(losses))
        if chosen < length or losses[-1] > (1 - STILL_FALLING) * losses[-4]:
            break
    return penalties, fits, chosen


def _remark(
    remarks: Remarks, blocks: Blocks, settings: TraceSettings, judged: Verdict, closed: bool, settled: bool
) -> None:
    structure = "a few patterns of rows and columns" if settings.penalty == "nuclear" else "a few single pixels"
    remarks.assumptions += [
        f"Log time is linear in the pixels and the covariates, and the map is made of {structure}.",
        "The images are registered: a pixel is the same place in every subject.",
    ]
    if settings.treatment == "ipcw":
        remarks.assumptions.append(
            "Censoring depends on nothing else, and follow-up is long enough to see every event time."
        )
        cause_specific = replace(blocks.outcomes, competing=None)  # as the weights are
        if (left := sketch(cause_specific.logged(), blocks.comm)[1][-1]) > 0.05:
            remarks.warnings.append(
                f"{left:.0%} of subjects are still event-free when follow-up ends, so Kaplan-Meier weights describe "
                f"only those with early events. Use the default, {option('censoring', 'buckley-james')}."
            )
    else:
        remarks.assumptions.append(
            "Given the images and covariates, censoring says nothing about the time of the event."
        )
    if blocks.schema.image and blocks.schema.image.preparation.slice == "each-brightest":
        remarks.warnings.append(
            "Each subject has its own slice, so pixels may not line up. The map is put on the median one."
        )
    if not judged.images_help:
        remarks.warnings.append("The images add nothing that held-out subjects confirm. Do not interpret the map.")
    if not closed:
        remarks.not_converged(
            "The solver did not close its duality gap. "
            f"Try a larger {option('strength')}, or {option('clip')} wild pixels."
        )
    elif not settled:
        remarks.not_converged(
            f"The imputation had not settled. Try a larger {option('strength')}, or {option('censoring', 'ipcw')}."
        )
