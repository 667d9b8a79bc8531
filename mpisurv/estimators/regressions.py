"""The classes for `mpisurv average`, `cox`, `aft` and `trace`. Their parameters are those commands' options."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from mpisurv.aft.regression import AftSettings, aft
from mpisurv.arrays import Floats
from mpisurv.averaging import pipeline
from mpisurv.averaging.candidates import MAX_LISTED
from mpisurv.averaging.methods import CandidateRule, Settings
from mpisurv.cox.regression import CoxSettings, cox
from mpisurv.data.blocks import Blocks
from mpisurv.errors import InputError
from mpisurv.estimators import reading
from mpisurv.estimators.base import Names, as_tuple
from mpisurv.estimators.regressor import Averaging, Regressor
from mpisurv.estimators.wording import reworded_fit
from mpisurv.model.curves import ParametricCurve
from mpisurv.model.fit import Fit
from mpisurv.report.report import Report
from mpisurv.report.trace import trace_report
from mpisurv.trace.regression import TraceFit, trace
from mpisurv.trace.settings import TraceSettings

Candidates = str | Sequence[Sequence[str]] | None  # a rule, or each model's terms


@dataclass(eq=False, repr=False)
class ModelAveraging(Averaging):
    """A model-averaged accelerated failure time regression. `predict` gives a log time: higher is later."""

    method: str = "bj"
    _: KW_ONLY
    candidates: Candidates = None
    criterion: str | None = None
    phi: float = 2.0
    blocks: int | None = None
    rounds: int | None = None
    horizon: float | None = None
    censoring_curve: str = "global"
    as_published: bool = False

    def _options(self) -> dict[str, Any]:
        return _covariates_of(self.candidates)

    def _fit(self, rows: Blocks) -> Fit:
        rule, published = _rule(self.candidates), bool(self.as_published)
        settings = Settings(
            self.method, rule, self.criterion, self.phi, self.rounds, self.horizon, self.censoring_curve, published
        )
        return reworded_fit(pipeline.average(rows if self.blocks is None else reading.cut(rows, self.blocks), settings))


@dataclass(kw_only=True, eq=False, repr=False)
class _Likelihood(Averaging):
    average: bool = False
    candidates: Candidates = None
    criterion: str | None = None
    phi: float = 2.0

    def _options(self) -> dict[str, Any]:
        return _covariates_of(self.candidates)

    def _averaging(self) -> Settings | None:
        if self.average:
            return Settings(candidates=_rule(self.candidates), criterion=self.criterion, phi=self.phi).for_likelihoods()
        if self.candidates is not None or self.criterion or self.phi != 2:
            raise InputError("`candidates`, `criterion` and `phi` need `average=True`.")
        return None


@dataclass(eq=False, repr=False)
class CoxRegression(_Likelihood):
    """Cox's proportional hazards regression. `predict` gives a log hazard ratio: higher is sooner."""

    ties: str = "efron"
    _: KW_ONLY
    strata: Names = ()
    route: str = "auto"

    def _options(self) -> dict[str, Any]:
        return {**super()._options(), "strata": as_tuple(self.strata)}

    def _fit(self, rows: Blocks) -> Fit:
        return reworded_fit(cox(rows, CoxSettings(self.ties, self.route, self._averaging())))


@dataclass(eq=False, repr=False)
class AFTRegression(_Likelihood):
    """Weibull, log-normal or log-logistic regression. `predict` gives a log time: higher is later."""

    distribution: str = "weibull"

    @property
    def scale_(self) -> float:
        """Of the error in log time, as in R's `survreg`."""
        curve = self._model.curve
        return curve.scale if isinstance(curve, ParametricCurve) else np.nan

    def _fit(self, rows: Blocks) -> Fit:
        return reworded_fit(aft(rows, AftSettings(self.distribution.lower().replace("-", ""), self._averaging())))


@dataclass(eq=False, repr=False)
class TraceRegression(Regressor):
    """An accelerated failure time regression on one image for each row. `predict` gives a log time: higher is later.

    X is an array of rows x height x width or, to add covariates, a frame whose column `image` holds the matrices.
    """

    strength: float | None = None  # lambda
    _: KW_ONLY
    penalty: str = "nuclear"
    censoring: str | None = None
    solver: str = "auto"
    route: str = "auto"
    folds: int = 5
    seed: int = 1
    as_published: bool = False
    _takes_images = True

    @property
    def theta_(self) -> Floats:
        """The effect of each pixel on log time. `coef_` holds those of the covariates."""
        return np.array(self._model.theta)

    @property
    def strength_(self) -> float | None:
        """The lambda that was used. None for a loaded model, as is the next."""
        return self.summary().document.get("lambda")

    @property
    def images_help_(self) -> bool | None:
        """Whether the images improve the prediction of held-out rows."""
        return self.summary().document.get("images_help")

    def _fit(self, rows: Blocks) -> TraceFit:
        settings = TraceSettings(
            self.penalty,
            self.censoring,
            self.strength,
            self.solver,
            self.route,
            self.folds,
            self.seed,
            self.as_published,
        )
        result = trace(rows, settings)
        return replace(result, fit=reworded_fit(result.fit))

    def _fit_report(self) -> Report:
        return trace_report(self._result)


def _rule(candidates: Candidates) -> CandidateRule | None:
    if candidates is None or isinstance(candidates, str):
        return candidates
    if not 0 < len(candidates) <= MAX_LISTED or any(isinstance(model, str) for model in candidates):
        raise InputError(f"`candidates` must be a rule, or from 1 to {MAX_LISTED:,} models, each a list of columns.")
    return tuple(tuple(map(str, model)) for model in candidates)


def _covariates_of(candidates: Candidates) -> dict[str, Any]:
    """Listed models use the columns that they name, and no others."""
    models = _rule(candidates)
    if not isinstance(models, tuple):
        return {}
    return {"covariates": tuple({name.casefold(): name for model in models for name in model}.values())}
