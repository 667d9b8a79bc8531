"""The classes for `mpisurv average`, `cox`, `aft` and `trace`. Their parameters are those commands' options."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.estimators.base import Names
from mpisurv.estimators.regressor import Averaging, Regressor
from mpisurv.methods import AFT, AVERAGE, COX, TRACE
from mpisurv.model.curves import ParametricCurve

Candidates = str | Sequence[Sequence[str]] | None  # a rule, or each model's terms


@dataclass(eq=False, repr=False)
class ModelAveraging(Averaging):
    """A model-averaged accelerated failure time regression. `predict` gives a log time: higher is later."""

    method: str = "bj"
    _: KW_ONLY
    candidates: Candidates = None
    criterion: str | None = None
    phi: float | None = None
    splines: bool = False
    keep_extremes: bool = False
    blocks: int | None = None
    rounds: int | None = None
    horizon: float | None = None
    censoring_curve: str = "global"
    as_published: bool = False
    spread: str = "auto"
    _method = AVERAGE

    def predict_spread(self, X: Any) -> Floats:
        """The spread of each row's log time, over a typical row's. All ones where it is constant."""
        predictor = self._predictor(X)
        return np.ones(len(predictor.linear)) if predictor.spread is None else predictor.spread


@dataclass(kw_only=True, eq=False, repr=False)
class _Likelihood(Averaging):
    average: bool = False
    candidates: Candidates = None
    criterion: str | None = None
    phi: float | None = None
    splines: bool = False
    keep_extremes: bool = False


@dataclass(eq=False, repr=False)
class CoxRegression(_Likelihood):
    """Cox's proportional hazards regression. `predict` gives a log hazard ratio: higher is sooner."""

    ties: str = "efron"
    _: KW_ONLY
    strata: Names = ()
    route: str = "auto"
    _method = COX


@dataclass(eq=False, repr=False)
class AFTRegression(_Likelihood):
    """Weibull, log-normal or log-logistic regression. `predict` gives a log time: higher is later."""

    distribution: str = "weibull"
    _method = AFT

    @property
    def scale_(self) -> float:
        """Of the error in log time, as in R's `survreg`."""
        curve = self._model.curve
        return curve.scale if isinstance(curve, ParametricCurve) else np.nan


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
    _method = TRACE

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
