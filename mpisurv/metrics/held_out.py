"""Scoring a model on one held-out fold, some of whose strata its fit may never have seen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import Folds
from mpisurv.metrics.estimate import Influenced
from mpisurv.metrics.integrated import INTEGRATED, Integral
from mpisurv.metrics.scores import Judge
from mpisurv.metrics.scoring import scores_at_times, survival_at
from mpisurv.model.model import Model


@dataclass(frozen=True)
class HeldOut:
    """Concordance is within strata, so it needs no baseline and takes every row. Scores at a time take the `timed`."""

    blocks: Blocks
    judge: Judge
    timed: Bools
    timed_blocks: Blocks
    timed_judge: Judge
    at: Mapping[str, float]
    integral: Integral | None  # up to the last of those times

    @classmethod
    def of(cls, blocks: Blocks, timed: Bools, at: Mapping[str, float]) -> Self:
        """Collective."""
        judge = timed_judge = Judge.of(blocks.outcomes, blocks.comm)
        timed_blocks = blocks
        if blocks.comm.any(not timed.all()):
            timed_blocks = blocks.select(timed)
            timed_judge = Judge.of(timed_blocks.outcomes, blocks.comm)
        end = max(at.values(), default=0)
        integral = Integral.of(timed_judge, end) if end else None
        return cls(blocks, judge, timed, timed_blocks, timed_judge, at, integral)

    def null_scores(self) -> list[float]:
        """The Brier score of the fold's own observed curve at each time, and then any integral. Collective."""
        nulls = [self.timed_judge.null_brier(time) for time in self.at.values()]
        return [*nulls, self.integral.null_brier] if self.integral else nulls

    def scored(self, model: Model) -> tuple[dict[str, Influenced], dict[str, Floats]]:
        """The scores, and the timed rows' survival at each time. What the model cannot give is NaN. Collective.

        Every score has an influence for each of the fold's rows.
        """
        predictor = model.predictor(replace(self.blocks, strata=None))
        is_stratified = model.schema.strata is not None and model.curve.ratio == "hazard"
        # An absolute risk needs a baseline. Without one, a stratum's rows are ranked by the event's own hazard.
        risk = model.risk(replace(predictor, competing=None) if is_stratified else predictor)
        if self.timed_blocks.sample.rows and _has_curves(model, self.timed_blocks):
            predictor = replace(predictor[self.timed], strata=model.strata(self.timed_blocks))
            if is_stratified and model.competitors:
                risk[self.timed] = model.risk(predictor)
            survival = survival_at(model, predictor, self.at)
            at_times = dict(scores_at_times(model, predictor, self.timed_judge, self.at, self.integral, survival))
        else:
            at_times, survival = self._without_curves(risk[self.timed])
        scores = self.judge.concordance(risk, strata=self.blocks.strata).scores
        return scores | {name: each.among(self.timed) for name, each in at_times.items()}, survival

    def _without_curves(self, risk: Floats) -> tuple[dict[str, Influenced], dict[str, Floats]]:
        """Rows that share one baseline are ranked by their predictors, whatever that baseline is."""
        one_stratum = len(self.timed_blocks.schema.strata or ()) == 1
        nothing = Influenced.nothing(len(risk))
        scores = {}
        for label, time in self.at.items():
            scores[f"brier_at_{label}"] = nothing
            scores[f"auc_at_{label}"] = self.timed_judge.auc(risk, time) if one_stratum else nothing
        if self.integral:
            scores[INTEGRATED] = nothing
        return scores, {label: np.full(len(risk), np.nan) for label in self.at}


def in_unseen_strata(blocks: Blocks, strata: Ints, folds: Folds) -> Bools:
    """The rows whose whole stratum is held out at once, so that their fit has no baseline for them. Collective."""
    present = np.zeros((len(blocks.schema.strata or ()), folds.rounds))
    present[strata, folds.membership % folds.rounds] = 1
    rounds = blocks.comm.max(present).sum(axis=1)
    return rounds[strata] == 1


def _has_curves(model: Model, blocks: Blocks) -> bool:
    if model.schema.strata is None or model.curve.ratio != "hazard":
        return model.has_curves
    return set(blocks.schema.stratum_labels) <= set(model.schema.stratum_labels)
