"""What the fits by maximum likelihood have in common."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import leave_out
from mpisurv.design.schema import Schema
from mpisurv.errors import counted, listed
from mpisurv.model.curve_errors import CurveErrors
from mpisurv.model.fit import Detail, Fit, Remarks
from mpisurv.model.residuals import Drifts, Influence
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.numerics.newton import Maximum

START_EVENTS, START_EVENTS_PER_COLUMN = 5000, 200


@dataclass
class Inference:
    """All that is said of the largest model, besides its estimates."""

    covariance: Floats | None = None
    design_effect: float = 1.0
    bands: CurveErrors | None = None
    likelihood_ratio: ChiSquare | None = None
    proportional_hazards: dict[str, ChiSquare] | None = None
    influential: list[Influence] | None = None
    drifts: Drifts | None = None
    residuals: dict[str, Array] | None = None

    def added_to(self, fit: Fit, concordance: float | None) -> Fit:
        return replace(
            fit,
            concordance=concordance,
            likelihood_ratio=self.likelihood_ratio,
            proportional_hazards=self.proportional_hazards,
            influential=self.influential,
            drifts=self.drifts,
            residuals=self.residuals,
        )


def warm_start_sample(blocks: Blocks) -> Blocks | None:
    """On large data, a subsample whose fit saves steps on the whole. Collective."""
    event_rows = blocks.comm.count(np.count_nonzero(blocks.outcomes.event))
    stride = event_rows // (START_EVENTS + START_EVENTS_PER_COLUMN * len(blocks.schema.columns))
    return blocks.select(blocks.every(stride)) if stride >= 5 else None


def independent_censoring(blocks: Blocks) -> str:
    leaving = "censoring says" if blocks.outcomes.entry is None else "censoring and late entry say"
    return f"Given the covariates, {leaving} nothing about the time of the event."


def keeps_bands(blocks: Blocks, detail: Detail, is_averaged: bool) -> bool:
    """Whether the curve's errors are wanted, and are those of what the model will predict."""
    schema = blocks.schema
    if blocks.is_matched and blocks.outcomes.units:  # a set's baseline rests on one cluster, which shows no spread
        return False
    return detail >= Detail.BANDS and not (is_averaged or schema.causes or schema.options.survey_strata)


def design_effect(model_covariance: Floats, covariance: Floats) -> float:
    """The mean factor by which the slopes' robust variances exceed the model's own: trace(J covariance) / p."""
    if not len(covariance):
        return 1.0
    errors = np.sqrt(np.diag(model_covariance))
    units = np.outer(errors, errors)
    return max(float(np.trace(np.linalg.solve(model_covariance / units, covariance / units))) / len(errors), 1e-9)


def not_converged(best: Maximum[Any], schema: Schema, remarks: Remarks) -> None:
    if runaways := list(compress(schema.columns, best.unbounded)):
        remarks.details["unbounded"] = runaways
        remarks.not_converged(
            f"The estimate for {listed(runaways)} is unbounded: the likelihood keeps rising as it runs to infinity, "
            "as when the rows that carry a covariate have no event, or it puts the events in perfect order. "
            f"{leave_out(schema)} "
            "But first check it for a wild value, such as a code for missing, which can look the same."
        )
    else:
        remarks.not_converged(
            f"Newton's method had not converged after {counted(best.steps, 'step')}. Try fewer covariates."
        )
