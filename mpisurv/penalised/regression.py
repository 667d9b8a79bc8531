"""A penalised regression, up to its coefficients: the lasso's, ridge's, or the stack of both their paths."""

from dataclasses import dataclass
from itertools import compress
from typing import Generic

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.data.adjusters import adjusters_of
from mpisurv.data.blocks import Blocks
from mpisurv.data.bonds import bonds
from mpisurv.data.folds import seeded_folds
from mpisurv.data.identifiability import check_the_event
from mpisurv.design.penalising import Penalising
from mpisurv.errors import InputError, counted, listed
from mpisurv.job import progress
from mpisurv.metrics.apparent import harrell
from mpisurv.model.fit import Remarks
from mpisurv.model.penalised import Penalised, PenaltyPath
from mpisurv.penalised import validation
from mpisurv.penalised.columns import Standardiser
from mpisurv.penalised.path import MOST_WORKING
from mpisurv.penalised.routes import AnyLoss, Held, LossMaker
from mpisurv.penalised.stacking import stacked
from mpisurv.penalised.terms import Terms
from mpisurv.penalised.validation import Trail
from mpisurv.wording import option

FOLDS = 10
FOLDS_OF_MANY = 5
MANY_ROWS = 20_000
FEWEST_EVENTS = 5
TITLES = {"stack": "the average of the lasso and ridge paths", "lasso": "lasso", "ridge": "ridge"}


@dataclass(frozen=True)
class Solution(Generic[AnyLoss]):
    standardiser: Standardiser
    slopes: Floats  # in the user's units
    rows: Blocks  # the outcomes that the loss was given
    loss: AnyLoss
    # For the rows that the loss holds, about the centre. A fit with many columns all but reproduces its own rows,
    # so the curves come from each row's prediction by the fits that left it out, if there were folds.
    predictor: Floats
    findings: Penalised
    remarks: Remarks

    @property
    def title(self) -> str:
        title = TITLES[self.findings.penalty]
        if len(self.findings.paths) == 1:  # a stack may have had no room for ridge
            title = title.replace("lasso and ridge paths", "lasso path")
        return title.replace("lasso", "elastic net") if 0 < self.findings.paths[0].alpha < 1 else title


def solve(
    blocks: Blocks,
    settings: Penalising,
    route: str,
    loss_of: LossMaker[AnyLoss],
    is_of_time: bool,
) -> Solution[AnyLoss]:
    """A model `is_of_time` if a higher predictor means a later event. Its curves always need folds. Collective."""
    comm = blocks.comm
    remarks = Remarks()
    adjusters = adjusters_of(blocks.schema, settings.adjust)
    _require_enough(blocks)
    with progress.stage("standardising"):
        standardiser = Standardiser.of(blocks)
    terms = _terms(blocks, standardiser, adjusters, settings, remarks)

    fold_count = 0
    membership = np.zeros(len(blocks), np.int64)
    description = None
    if settings.strength is None or settings.folds is not None or is_of_time:
        fold_count = _usual_fold_count(blocks, settings.seed) if settings.folds is None else settings.folds
        blocks, folds = seeded_folds(blocks, fold_count, settings.seed).split(blocks)
        membership = folds.membership
        description = folds.description
        remarks.warnings += folds.warnings
        _require_events_outside(blocks, membership, fold_count)
    with progress.stage("arranging"):
        held = Held.of(blocks, standardiser, membership, fold_count, route, loss_of)
    remarks.details["route"] = "gather" if held.is_gathered else held.loss.route

    trails = _trails(held, terms, settings, remarks)
    with progress.stage("weighing"):
        candidates = Trail.joined(list(trails.values()))
        weights = comm.broadcast(_weights(held, candidates, settings))
        _judge_convergence(candidates, weights, settings, remarks)
        slopes = weights @ candidates.slopes
        loss = concordance = None
        if fold_count:
            predictor = weights @ candidates.held_out
            loss = float(held.loss.held_out(predictor[None])[0])
            concordance = _concordance(held, -predictor if is_of_time else predictor)
        else:
            predictor = (held.x @ slopes.astype(held.x.dtype)).astype(float)

    shares = np.split(weights, np.cumsum([len(trail.strengths) for trail in trails.values()]))
    paths = tuple(
        PenaltyPath(
            name,
            terms.alpha if name == "lasso" else 0.0,
            trail.strengths,
            standardiser.in_own_units(trail.slopes),
            trail.losses if fold_count else None,
            share,
        )
        for (name, trail), share in zip(trails.items(), shares, strict=False)
    )
    is_tuned = settings.strength is None
    findings = Penalised(
        str(settings.penalty), is_tuned, paths, adjusters, description, held.loss.name, loss, concordance
    )
    own_units = comm.broadcast(standardiser.in_own_units(slopes[None])[0])
    return Solution(standardiser, own_units, held.rows, held.loss, predictor, findings, remarks)


def _require_enough(blocks: Blocks) -> None:
    events = blocks.sample.events
    if events < FEWEST_EVENTS:
        raise InputError(
            f"A penalised fit needs {FEWEST_EVENTS} events, and the data have {events}. {check_the_event()}"
        )


def _usual_fold_count(blocks: Blocks, seed: int) -> int:
    """No more than the events, or than the groups of rows that are held out whole. Collective."""
    usual = FOLDS_OF_MANY if blocks.sample.rows > MANY_ROWS else FOLDS
    groups = [bond.groups.count for bond in bonds(blocks, seed)]
    return max(2, min(usual, blocks.sample.events, *groups))


def _require_events_outside(blocks: Blocks, membership: Ints, fold_count: int) -> None:
    events = blocks.comm.sum(np.bincount(membership[blocks.outcomes.event], minlength=fold_count))
    if np.count_nonzero(events) < 2:
        raise InputError(
            "All the events are in one group of rows that is held out whole, so no fold can check another. "
            f"Check any {option('cluster')} and {option('id')}."
        )


def _terms(
    blocks: Blocks, standardiser: Standardiser, adjusters: tuple[str, ...], settings: Penalising, remarks: Remarks
) -> Terms:
    schema = blocks.schema
    sizes = np.array(list(map(len, schema.spans)), np.int64)
    ranks = np.array(list(map(standardiser.rank, schema.spans)), np.int64)
    is_free = np.isin(schema.names, adjusters)
    if not ranks[~is_free].any():
        raise InputError(
            f"No column that varies is left to penalise. Leave out {option('penalty')}, or choose more covariates."
        )
    if constant := list(compress(schema.names, ranks == 0)):
        remarks.details["constant"] = constant
        remarks.warnings.append(f"Constant, and so left out: {counted(len(constant), 'column')}, {listed(constant)}.")
    if lopsided := list(compress(schema.columns, standardiser.is_lopsided)):
        remarks.warnings.append(
            f"One row holds nearly all the variance in {counted(len(lopsided), 'column')}: {listed(lopsided)}. A wild "
            "value hides its column from the fit, so check them for codes that mean missing, or take logarithms."
        )
    weights = np.sqrt(np.maximum(ranks, 1)) * ~is_free
    return Terms(sizes[sizes > 0], weights[sizes > 0], settings.alpha or 1.0)


def _trails(held: Held[AnyLoss], terms: Terms, settings: Penalising, remarks: Remarks) -> dict[str, Trail]:
    """Collective."""
    walks = {"lasso": validation.lasso_trail, "ridge": validation.ridge_trail}
    names = list(walks) if settings.penalty == "stack" else [str(settings.penalty)]
    if "ridge" in names and not validation.can_hold_ridge(held):
        why = f"Ridge takes up to {MOST_WORKING:,} columns or, on the route {option('route', 'gather')}, as many rows."
        if names == ["ridge"]:
            raise InputError(
                f"{why} Give {option('penalty', 'lasso')}, with a small {option('alpha')} to come near it."
            )
        remarks.warnings.append(f"{why} So this is the average of the lasso's path alone.")
        names.remove("ridge")

    trails = {}
    for name in names:
        with progress.stage(name):
            trail = trails[name] = walks[name](held, terms, settings.strength)
        if settings.strength is None and trail.is_cut_short:
            remarks.warnings.append(
                f"The held-out loss was still falling where the {name} path ends, at lambda = "
                f"{trail.strengths[-1]:.3g}. A smaller one may predict better."
            )
    return trails


def _judge_convergence(candidates: Trail, weights: Floats, settings: Penalising, remarks: Remarks) -> None:
    """A fit that has no weight in the model does the model no harm."""
    failed = ~candidates.converged
    if not failed.any():
        return
    if not weights[failed].any():
        remarks.warnings.append("Some fits along the path did not converge. The model uses none of them.")
        return
    remedy = f"a larger {option('strength')}"
    if settings.penalty == "stack":
        remedy = f"{option('penalty', 'lasso')} or {option('penalty', 'ridge')}, with {remedy}"
    strength = candidates.strengths[failed & (weights > 0)].max()
    remarks.not_converged(
        f"The fit at lambda = {strength:.3g} did not converge. Look for a column that gives the outcome away, "
        f"or give {remedy}."
    )


def _weights(held: Held[AnyLoss], candidates: Trail, settings: Penalising) -> Floats:
    """Collective."""
    if settings.penalty == "stack":
        # Each path starts from the same fit, with the adjusters alone.
        is_distinct = np.isfinite(candidates.strengths)
        is_distinct[0] = True
        weights = np.zeros(len(is_distinct))
        weights[is_distinct] = stacked(held.loss, candidates.held_out[is_distinct], candidates.losses[is_distinct])
        return weights
    chosen = np.argmin(candidates.losses) if settings.strength is None else -1
    return np.eye(len(candidates.strengths))[chosen]


def _concordance(held: Held[AnyLoss], risk: Floats) -> float | None:
    """Harrell's, within any strata. Collective."""
    rows = held.rows
    return harrell(rows.outcomes, held.loss.at_own_rows(risk), rows.comm, rows.strata)
