"""AFT trace regression: log T = intercept + <image, Theta> + x'b + error.

A volume is unfolded into a matrix along each of its axes, and the model is the mean of the three fits.
"""

from dataclasses import asdict, dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging.calibration import residual_curve
from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import seeded_folds
from mpisurv.data.validation import require_positive_times
from mpisurv.design.terms import Term
from mpisurv.errors import InputError, listed
from mpisurv.job import progress
from mpisurv.job.checkpoint import NO_CHECKPOINT, Checkpoint
from mpisurv.model.fit import Fit, Remarks
from mpisurv.model.model import Model
from mpisurv.settings import TraceSettings
from mpisurv.trace import validation
from mpisurv.trace.dealing import Cohort, Course, FinalFit
from mpisurv.trace.path import Coefficients
from mpisurv.trace.pixels import ALL_ALIKE, PixelRanges, Pixels
from mpisurv.trace.spikes import spike_warning
from mpisurv.trace.validation import FEWEST_IN_FOLD, Validated, Verdict
from mpisurv.wording import option

SOME_SIGNAL = 0.55  # a concordance; only a predictor with that much can be stretched
MOST_UNSEEN = 0.05  # the share who may outlast follow-up, under Kaplan-Meier weights
FEWEST_AT_A_SITE = 10  # on average
STRUCTURES = {
    "nuclear": "is made of a few patterns of rows and columns",
    "lasso": "is made of a few single pixels",
    "ridge": "is spread thinly over many pixels",
}


@dataclass(frozen=True)
class Search:
    """How one unfolding's strength was chosen."""

    axis: int | None
    strengths: Floats  # the first is infinite
    losses: Floats  # (folds, strengths)
    chosen: int
    strength: float  # the chosen strength or, if that is infinite, the largest other
    rank: int  # of this unfolding's own map, under the nuclear norm


@dataclass(frozen=True)
class TraceFit:
    fit: Fit
    settings: TraceSettings
    theta: Floats
    searches: tuple[Search, ...]
    verdict: Verdict
    mean_image: Floats
    fold_maps: Floats  # (folds, *shape)
    wild: str  # the warning that names any subjects with spikes


def trace(blocks: Blocks, settings: TraceSettings, checkpoint: Checkpoint = NO_CHECKPOINT) -> TraceFit:
    """Collective: every rank returns the same."""
    comm = blocks.comm
    sample = blocks.sample
    shape = blocks.schema.image_shape
    require_positive_times(blocks)
    folds = seeded_folds(blocks, settings.folds, settings.seed)
    if sample.rows < FEWEST_IN_FOLD * settings.folds:
        raise InputError(
            f"A verdict needs {FEWEST_IN_FOLD} subjects in each fold, and there are {sample.rows:,} for "
            f"{settings.folds} folds. Give fewer {option('folds')}."
        )
    with progress.stage("reading images"):
        ranges = PixelRanges.of(blocks)
        wild = spike_warning(blocks, ranges)
        pixels = Pixels.among(ranges)
        cohort = _arranged(Cohort(blocks, pixels.read(blocks), folds, settings, checkpoint))
    blocks = cohort.blocks
    settings = cohort.settings

    with progress.stage("cross-validating"):
        unfoldings = pixels.unfoldings(settings.penalty)
        start = cohort.path(unfoldings[0])
        largest = cohort.sharers.broadcast([start.largest_strength(each) for each in unfoldings])
        scale = start.scaling.scale
        del start  # with its copy of the images
        size = np.sqrt(largest[0]) if settings.penalty == "ridge" else largest[0]
        if not size > 1e-10 * np.abs(ranges.mean).max():
            raise InputError(ALL_ALIKE)
        validated = validation.cross_validated(cohort, unfoldings, largest)
        judged = validation.verdict(cohort, validated)

    with progress.stage("fitting"):
        finals = cohort.final_fits([Course(each.unfolding, each.strengths[: each.chosen + 1]) for each in validated])
    remarks = _remarks(blocks, settings, judged, finals)
    remarks.warnings[:0] = filter(None, [wild])
    remarks.details["lambda_max"] = largest if len(largest) > 1 else largest[0]
    remarks.details["iterations"] = sum(final.iterations for final in finals)

    with progress.stage("curves"):
        # A fit with more pixels than rows all but reproduces its own rows, so the curves come from held-out ones.
        logged = blocks.outcomes.logged()
        flattened = settings.treatment == "ipcw" and judged.concordance.with_images > SOME_SIGNAL
        curve = residual_curve(blocks, logged, validation.held_out(cohort, validated), flattened, remarks)

    found = Coefficients.mean([final.coefficients for final in finals])
    theta = pixels.as_image(found.theta)
    sites = Term(blocks.sites.name, tuple(blocks.sites.labels)) if blocks.sites else None
    model = Model(
        replace(blocks.schema, sites=sites),
        "trace",
        "the mean of log time",
        found.centre,
        float(found.level),
        found.slopes,
        curve,
        blocks.longest_time(),
        remarks.converged,
        theta,
        site_levels=found.site_levels if sites else None,
    )
    fit = Fit(_title(shape, settings), model, sample, remarks, scale, sketch(logged, blocks.comm))
    searches = tuple(_search(each, final, settings) for each, final in zip(validated, finals, strict=True))
    maps = np.array([pixels.as_image(each) for each in validation.fold_maps(validated)])
    return comm.broadcast(TraceFit(fit, settings, theta, searches, judged, ranges.mean, maps, wild))


def trace_model(blocks: Blocks, settings: TraceSettings) -> tuple[Model, list[str]]:
    return trace(blocks, settings).fit.model_and_warnings


def identity(blocks: Blocks, settings: TraceSettings) -> dict[str, Any]:
    """What a checkpoint of this fit depends on. Collective."""
    return seeded_folds(blocks, settings.folds, settings.seed).identity(blocks) | asdict(settings)


def _arranged(cohort: Cohort) -> Cohort:
    """With the route and the solver that suit its shape. Collective."""
    comm = cohort.blocks.comm
    rows = cohort.blocks.sample.rows
    pixels = cohort.images.shape[1]
    settings = cohort.settings.with_route(rows, pixels)
    if settings.route == "gather" and comm.size > 1:
        cohort = cohort.gathered()
    settings = settings.with_solver(rows, pixels, lambda: _are_smooth(cohort.images))
    return replace(cohort, settings=comm.broadcast(settings))


def _are_smooth(images: Floats) -> bool:
    """Whether a few patterns carry most of the variation between subjects.

    With v the eigenvalues of the centred images' products, (sum v)^2 / sum v^2 is their effective number.
    """
    products = images @ images.T
    products -= products.mean(axis=0)
    products -= products.mean(axis=1)[:, None]
    return bool(np.trace(products) ** 2 < np.sum(products**2) * len(images) / 4)


def _search(validated: Validated, final: FinalFit, settings: TraceSettings) -> Search:
    strengths = validated.strengths
    strength = settings.strength or float(strengths[max(validated.chosen, 1)])
    return Search(validated.unfolding.axis, strengths, validated.losses, validated.chosen, strength, final.rank)


def _title(shape: tuple[int, ...], settings: TraceSettings) -> str:
    size = " x ".join(map(str, shape))
    kind = "volumes" if len(shape) == 3 else "images"
    treatment = "Kaplan-Meier weights" if settings.treatment == "ipcw" else "Buckley-James imputation"
    return f"AFT regression on {size} {kind}: {settings.penalty} penalty, {treatment}"


def _remarks(blocks: Blocks, settings: TraceSettings, judged: Verdict, finals: list[FinalFit]) -> Remarks:
    """Collective."""
    remarks = Remarks()
    structure = STRUCTURES[settings.penalty]
    if len(finals) > 1:
        structure = "is the mean of three, each with a few patterns along one axis"
    assumptions = [
        f"Log time is linear in the pixels and the covariates, and the map {structure}.",
        "The images are registered: a pixel is the same place in every subject.",
    ]
    is_volume = len(blocks.schema.image_shape) == 3
    remarks.assumptions += [text.replace("pixel", "voxel") if is_volume else text for text in assumptions]
    if sites := blocks.sites:
        remarks.assumptions.append("Each site has its own intercept, with the images and without.")
        events = blocks.comm.sum(np.bincount(sites.membership, blocks.outcomes.event, len(sites.labels)))
        subjects = blocks.comm.sum(np.bincount(sites.membership, minlength=len(sites.labels)))
        if subjects.sum() < FEWEST_AT_A_SITE * np.count_nonzero(subjects):
            remarks.warnings.append(
                f"With under {FEWEST_AT_A_SITE} subjects for each site, their intercepts add much noise, and a real "
                "effect may be missed. Merge the sites that share a scanner."
            )
        if idle := list(compress(sites.labels, (events == 0) & (subjects > 0))):
            remarks.warnings.append(f"There is no event at {listed(idle)}, so do not trust the intercept there.")
    if settings.treatment == "ipcw":
        remarks.assumptions.append(
            "Censoring depends on nothing else, and follow-up is long enough to see every event time."
        )
        cause_specific = replace(blocks.outcomes, competing=None)  # as the weights are
        _, survival = sketch(cause_specific.logged(), blocks.comm)
        if (left := survival[-1]) > MOST_UNSEEN:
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
        subject = "This slice adds" if blocks.schema.image and blocks.schema.image.slice_place() else "The images add"
        remarks.warnings.append(f"{subject} nothing that held-out subjects confirm. Do not interpret the map.")
    if not all(final.closed for final in finals):
        remarks.not_converged(
            "The solver did not close its duality gap. "
            f"Try a larger {option('strength')}, or {option('clip')} wild pixels."
        )
    elif not all(final.settled for final in finals):
        remarks.not_converged(
            f"The imputation had not settled. Try a larger {option('strength')}, or {option('censoring', 'ipcw')}."
        )
    return remarks
