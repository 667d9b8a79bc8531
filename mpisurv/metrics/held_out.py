"""Scoring a model on one held-out fold, some of whose strata its fit may never have seen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import Folds
from mpisurv.metrics.estimate import Influenced
from mpisurv.metrics.scores import Judge
from mpisurv.metrics.scoring import judge_curves
from mpisurv.model.curves import Predictor
from mpisurv.model.model import Model


@dataclass(frozen=True)
class HeldOut:
    """Concordance is within strata, so it needs no baseline and takes every row. Scores at a time take the `timed`."""

    blocks: Blocks
    judge: Judge
    timed: Bools
    timed_blocks: Blocks
    timed_judge: Judge

    @classmethod
    def of(cls, blocks: Blocks, timed: Bools) -> Self:
        """Collective."""
        judge = Judge.of(blocks.outcomes, blocks.comm)
        if not blocks.comm.any(not timed.all()):
            return cls(blocks, judge, timed, blocks, judge)
        timed_blocks = blocks.select(timed)
        return cls(blocks, judge, timed, timed_blocks, Judge.of(timed_blocks.outcomes, blocks.comm))

    def scored(self, model: Model, at: Mapping[str, float]) -> tuple[dict[str, Influenced], dict[str, Floats]]:
        """The scores, and the timed rows' survival at each time. What the model cannot give is NaN. Collective.

        Every score has an influence for each of the fold's rows.
        """
        predictor = model.predictor(replace(self.blocks, strata=None))
        scores = self.judge.concordance(model.risk(predictor), strata=self.blocks.strata).scores
        at_times, survival = self._at_times(model, predictor[self.timed], at)
        return scores | {name: each.among(self.timed) for name, each in at_times.items()}, survival

    def _at_times(
        self, model: Model, predictor: Predictor, at: Mapping[str, float]
    ) -> tuple[dict[str, Influenced], dict[str, Floats]]:
        if self.timed_blocks.sample.rows and _has_curves(model, self.timed_blocks):
            return judge_curves(model, replace(predictor, strata=model.strata(self.timed_blocks)), self.timed_judge, at)

        # Rows that share one baseline are ranked by their predictors, whatever that baseline is.
        one_stratum = len(self.timed_blocks.schema.strata or ()) == 1
        risk = model.risk(predictor)
        nothing = Influenced.nothing(len(risk))
        scores = {}
        for label, time in at.items():
            scores[f"brier_at_{label}"] = nothing
            scores[f"auc_at_{label}"] = self.timed_judge.auc(risk, time) if one_stratum else nothing
        return scores, {label: np.full(len(risk), np.nan) for label in at}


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
