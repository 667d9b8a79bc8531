"""Every score of one model on one data set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.data.sampling import FEW_UNITS
from mpisurv.design.images import ImageLayout
from mpisurv.design.outcomes import Units
from mpisurv.design.schema import MAX_STRATA
from mpisurv.errors import InputError, counted
from mpisurv.job import progress
from mpisurv.metrics.calibration import CalibrationGroup, calibration
from mpisurv.metrics.competing import Footing
from mpisurv.metrics.estimate import Estimate, Influenced
from mpisurv.metrics.integrated import INTEGRATED, Integral
from mpisurv.metrics.scores import Judge, require_follow_up
from mpisurv.model.curves import Predictor, ResidualCurve
from mpisurv.model.model import RISK_DIGITS, Model
from mpisurv.parallel.ranges import union
from mpisurv.wording import option

OTHER_UNIT = 6  # between the longest follow-ups of a fit and of new rows; a week is 7 days


@dataclass(frozen=True)
class Judged:
    """One model's scores by name, with what they were made from."""

    scores: dict[str, Influenced]  # concordance, uno_concordance, brier_at_T, auc_at_T and integrated_brier
    pairs: dict[str, int]
    survival: dict[str, Floats]  # of this rank's rows, at each time


@dataclass(frozen=True)
class Basis:
    """What a set of scores is read against. It is the same for all rivals."""

    null_brier: dict[str, float]  # at each time, of the observed curve, which ignores the covariates
    null_integrated_brier: float | None
    integrated_to: float | None
    ranking_time: float | None  # if the concordances judge the absolute risk at a time
    events_compete: bool


@dataclass(frozen=True)
class Scores:
    method: str
    sample: Sample
    estimates: dict[str, Estimate]
    pairs: dict[str, int]
    basis: Basis
    calibration: dict[str, list[CalibrationGroup]]
    horizon: float  # of Uno's concordance
    notes: list[str]
    image: ImageLayout | None  # the model's


def with_sets_as_units(blocks: Blocks) -> Blocks:
    """The rows of a matched set share their pairs, so the set is one draw, if the design names no other. Collective."""
    units, sets = blocks.outcomes.units or Units(), blocks.strata
    if sets is None or not blocks.is_matched or units.cluster is not None or units.stratum is not None:
        return blocks
    if union(sets, blocks.comm, FEW_UNITS) is not None:  # new rows may have fewer than the model's had
        return blocks
    return replace(blocks, outcomes=replace(blocks.outcomes, units=Units(sets)))


def without_curves() -> InputError:
    return InputError(
        f"With more than {MAX_STRATA:,} strata, Cox's model keeps no baselines, and so predicts no survival at a time. "
        f"Leave out {option('at')}: the concordance within strata needs none."
    )


def judge_model(
    model: Model, blocks: Blocks, judge: Judge, at: Mapping[str, float], horizon: float, integral: Integral | None
) -> Judged:
    """Collective. `at` maps each time's label to its value."""
    predictor = model.predictor(blocks)
    concordance = judge.concordance(model.risk(predictor), horizon, blocks.strata)
    scores, survival = judge_curves(model, predictor, judge, at, integral)
    return Judged(concordance.scores | scores, concordance.pairs, survival)


def judge_curves(
    model: Model, predictor: Predictor, judge: Judge, at: Mapping[str, float], integral: Integral | None
) -> tuple[dict[str, Influenced], dict[str, Floats]]:
    """The Brier score and AUC at each time, any integral of the first, and the predicted survival. Collective."""
    scores = {}
    survival = dict(zip(at, model.survival(predictor, np.array([*at.values()])).T, strict=True)) if at else {}
    # Otherwise curves may cross, and the linear predictors do not compare.
    share_a_curve = predictor.strata is None and predictor.spread is None and not model.competitors
    for label, time in at.items():
        risk = model.risk(predictor) if share_a_curve else -survival[label]
        if model.competitors:
            risk = risk.round(RISK_DIGITS)
        scores[f"brier_at_{label}"] = judge.brier(survival[label], time)
        scores[f"auc_at_{label}"] = judge.auc(risk, time)
    if integral:
        alike = np.argsort(predictor.linear if predictor.strata is None else predictor.strata)  # so look-ups are near
        scores[INTEGRATED] = integral.brier(lambda rows, times: model.survival(predictor[rows], times), alike)
    return scores, survival


def score(model: Model, blocks: Blocks, at: Mapping[str, float], horizon: float = np.inf) -> Scores:
    """Collective."""
    if not horizon > 0:
        raise InputError(f"{option('horizon')} must be a positive number, not {horizon:g}.")
    if at and not model.has_curves:
        raise without_curves()
    comm = blocks.comm
    footing = Footing.of(model, with_sets_as_units(blocks), bool(at))
    model, blocks = footing.model, footing.blocks
    with progress.stage("scoring"):
        judge = Judge.of(blocks.outcomes, comm)
        longest = blocks.longest_time()
        require_follow_up(at, longest, "these rows")
        if not model.follow_up / OTHER_UNIT < longest < model.follow_up * OTHER_UNIT:
            blocks = blocks.warned(
                f"The longest follow-up is {longest:.4g} in these rows, and {model.follow_up:.4g} in the model's. "
                "If the times are in another unit, the Brier score and calibration are wrong: use the model's unit."
            )
        end = horizon if horizon < longest and footing.has_times else max(at.values(), default=0)
        integral = Integral.of(judge, end) if end else None
        judged = judge_model(model, blocks, judge, at, horizon, integral)
        if np.isnan(judged.scores["concordance"].value):
            raise InputError("There is nothing to score: no event is followed by a row still at risk.")
        notes = [footing.note] if footing.note else []
        if footing.has_times and longest <= horizon < np.inf:
            notes.append(f"Nobody is followed past {horizon:g}, so the Brier score is not integrated that far.")
        if thin := comm.count(blocks.outcomes.subjects(blocks.outcomes.event & (judge.mass == 0))):
            notes.append(f"Too few had entered to weigh {counted(thin, 'early event')}, which only Harrell's C counts.")
        if isinstance(model.curve, ResidualCurve) and model.curve.stretch < 0:
            notes.append("This model's curves run opposite to its linear predictor, which concordance and AUC judge.")
        if model.schema.options.entry and blocks.outcomes.entry is None:
            notes.append("The model was fitted with late entry, but these rows are all at risk from time zero.")
        if blocks.strata is not None:
            notes.append("The concordance compares rows within each stratum.")
        if blocks.outcomes.is_weighted:
            notes.append("A pair counts for the product of its rows' weights, which are scaled to a mean of one.")
        elif model.schema.options.weights and not blocks.outcomes.is_counted:
            notes.append("The model was fitted with weights, but these rows have none.")
        basis = Basis(
            {label: judge.null_brier(time) for label, time in at.items()},
            integral.null_brier if integral else None,
            end or None,
            model.ranking_time,
            blocks.outcomes.competing is not None,
        )
        return Scores(
            model.method,
            blocks.sample,
            {name: each.estimate(comm, blocks.outcomes) for name, each in judged.scores.items()},
            judged.pairs,
            basis,
            {label: calibration(blocks.outcomes, judged.survival[label], time, comm) for label, time in at.items()},
            horizon,
            notes,
            model.schema.image,
        )
