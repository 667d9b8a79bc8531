"""Every score of one model on one data set."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import starmap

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
from mpisurv.model.curves import HazardCurve, ParametricCurve, Predictor, ResidualCurve
from mpisurv.model.model import RISK_DIGITS, Model
from mpisurv.parallel.ranges import union
from mpisurv.wording import option

OTHER_UNIT = 6  # between the longest follow-ups of a fit and of new rows; a week is 7 days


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


def scores_at_times(
    model: Model,
    predictor: Predictor,
    judge: Judge,
    at: Mapping[str, float],
    integral: Integral | None,
    survival: Mapping[str, Floats],
) -> Iterator[tuple[str, Influenced]]:
    """By name, the Brier score and AUC at each time, and any integral of the first. One at a time, and collective."""
    # Otherwise curves may cross, and the linear predictors do not compare.
    share_a_curve = predictor.strata is None and predictor.spread is None and not model.competitors
    for label, time in at.items():
        yield f"brier_at_{label}", judge.brier(survival[label], time)
        risk = model.risk(predictor) if share_a_curve else -survival[label]
        if model.competitors:
            risk = risk.round(RISK_DIGITS)
        yield f"auc_at_{label}", judge.auc(risk, time)
        del risk
    if integral:
        alike = np.argsort(predictor.linear if predictor.strata is None else predictor.strata)  # so look-ups are near
        yield INTEGRATED, integral.brier(lambda rows, times: _curves(model, predictor[rows], times), alike)


def survival_at(model: Model, predictor: Predictor, at: Mapping[str, float]) -> dict[str, Floats]:
    """Of each row, by the label of the time."""
    if not at:
        return {}
    return dict(zip(at, model.survival(predictor, [*at.values()]).T, strict=True))


def score(model: Model, blocks: Blocks, at: Mapping[str, float], horizon: float = np.inf) -> Scores:
    """`at` maps each time's label to its value. Collective."""
    if not horizon > 0:
        raise InputError(f"{option('horizon')} must be a positive number, not {horizon:g}.")
    if at and not model.has_curves:
        raise without_curves()
    footing = Footing.of(model, with_sets_as_units(blocks), bool(at))
    model, blocks = footing.model, footing.blocks
    comm, outcomes = blocks.comm, blocks.outcomes
    with progress.stage("scoring"):
        judge = Judge.of(outcomes, comm)
        longest = blocks.longest_time()
        require_follow_up(at, longest, "these rows")
        if not model.follow_up / OTHER_UNIT < longest < model.follow_up * OTHER_UNIT:
            blocks = blocks.warned(
                f"The longest follow-up is {longest:.4g} in these rows, and {model.follow_up:.4g} in the model's. "
                "If the times are in another unit, the Brier score and calibration are wrong: use the model's unit."
            )

        # Each score's influences are as long as the rows, so they are reduced to an error before the next are made.
        def estimated(scores: Iterable[tuple[str, Influenced]]) -> dict[str, Estimate]:
            return dict(starmap(lambda name, each: (name, each.estimate(comm, outcomes)), scores))

        predictor = model.predictor(blocks)
        concordance = judge.concordance(model.risk(predictor), horizon, blocks.strata)
        if np.isnan(concordance.harrell.value):
            raise InputError("There is nothing to score: no event is followed by a row still at risk.")
        estimates = estimated(concordance.scores.items())
        pairs = concordance.pairs
        del concordance

        end = horizon if horizon < longest and footing.has_times else max(at.values(), default=0)
        integral = Integral.of(judge, end) if end else None
        survival = survival_at(model, predictor, at)
        estimates |= estimated(scores_at_times(model, predictor, judge, at, integral, survival))
        basis = Basis(
            null_brier={label: judge.null_brier(time) for label, time in at.items()},
            null_integrated_brier=integral.null_brier if integral else None,
            integrated_to=end or None,
            ranking_time=model.ranking_time,
            events_compete=outcomes.competing is not None,
        )
        return Scores(
            method=model.method,
            sample=blocks.sample,
            estimates=estimates,
            pairs=pairs,
            basis=basis,
            calibration={label: calibration(outcomes, survival[label], time, comm) for label, time in at.items()},
            horizon=horizon,
            notes=list(_notes(footing, judge, horizon, longest)),
            image=model.schema.image,
        )


def _curves(model: Model, predictor: Predictor, times: Floats) -> Floats:
    """`Model.survival`. Proportional hazards are a row's factor times a time's, and so give it far sooner."""
    curve = model.curve
    is_weibull = isinstance(curve, ParametricCurve) and curve.distribution == "weibull"
    if model.competitors or not (is_weibull or isinstance(curve, HazardCurve)):
        return model.survival(predictor, times)
    hazard = curve.hazard(predictor, times)
    return np.exp(np.negative(hazard, out=hazard), out=hazard)


def _notes(footing: Footing, judge: Judge, horizon: float, longest: float) -> Iterator[str]:
    """Collective."""
    model, outcomes = footing.model, judge.outcomes
    if footing.note:
        yield footing.note
    if footing.has_times and longest <= horizon < np.inf:
        yield f"Nobody is followed past {horizon:g}, so the Brier score is not integrated that far."
    if thin := judge.comm.count(outcomes.subjects(outcomes.event & (judge.mass == 0))):
        yield f"Too few had entered to weigh {counted(thin, 'early event')}, which only Harrell's C counts."
    if isinstance(model.curve, ResidualCurve) and model.curve.stretch < 0:
        yield "This model's curves run opposite to its linear predictor, which concordance and AUC judge."
    if model.schema.options.entry and outcomes.entry is None:
        yield "The model was fitted with late entry, but these rows are all at risk from time zero."
    if footing.blocks.strata is not None:
        yield "The concordance compares rows within each stratum."
    if outcomes.is_weighted:
        yield "A pair counts for the product of its rows' weights, which are scaled to a mean of one."
    elif model.schema.options.weights and not outcomes.is_counted:
        yield "The model was fitted with weights, but these rows have none."
