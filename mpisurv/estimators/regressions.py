"""The classes for `mpisurv average`, `cox`, `aft` and `trace`. Their parameters are those commands' options."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.errors import InputError
from mpisurv.estimators.base import Names
from mpisurv.estimators.regressor import Averaging, Regressor
from mpisurv.methods import AFT, AVERAGE, COX, TRACE
from mpisurv.model.curves import ParametricCurve
from mpisurv.model.fit import Detail, Fit
from mpisurv.report.report import Report
from mpisurv.report.residuals import with_residuals

Candidates = str | Sequence[Sequence[str]] | None  # a rule, or each model's terms
DIAGNOSED_CELLS = 1_000_000  # of more, the diagnostics take long enough that they wait to be asked for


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
    residuals: bool = False

    @property
    def residuals_(self) -> dict[str, Array]:
        """With `residuals=True`, the columns of residuals.csv, for the rows that this rank gave to `fit`."""
        self._require_fitted()
        if (found := vars(self).get("_residuals")) is None:
            raise InputError("Only a fit with `residuals=True` that has converged has residuals.")
        return found

    def _fit(self, rows: Blocks) -> Fit:
        is_small = rows.sample.rows * rows.schema.width <= DIAGNOSED_CELLS
        detail = Detail.RESIDUALS if self.residuals else Detail.DIAGNOSTICS if is_small else Detail.BANDS
        fit: Fit = self._fitter().fit(rows, detail=detail)
        self._residuals = fit.residuals
        return replace(fit, residuals=None)

    def _report(self) -> Report:
        """One rank writes the folder, so it has residuals only if that rank has them all."""
        report, found = super()._report(), vars(self).get("_residuals")
        return with_residuals(report, [found]) if found and self._result.sample.ranks == 1 else report


@dataclass(eq=False, repr=False)
class CoxRegression(_Likelihood):
    """Cox's proportional hazards regression. `predict` gives a log hazard ratio: higher is sooner."""

    ties: str = "efron"
    _: KW_ONLY
    strata: Names = ()
    route: str = "auto"
    fine_gray: bool = False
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

    X is an array with a matrix or a volume in each row or, to add covariates, a frame whose column `image` holds them.
    Volumes with a side above 40 are averaged down.

    Parameters
    ----------
    strength : float, optional
        Lambda, the weight of the penalty. By default it is chosen by cross-validation.
    penalty : {"nuclear", "lasso", "ridge"}
        On the map. Under the nuclear norm, a volume's map is the mean of three: one for its unfolding along each axis.
    censoring : {"buckley-james", "ipcw"}, optional
        Impute the censored times, which is the default, or weight the events.
    solver : {"auto", "prsm", "fista"}
    route : {"auto", "gather", "gram", "stream"}
        How the fit is computed, and shared among ranks. By default the problem's shape decides.
    folds, seed : int
        Of the cross-validation.
    as_published : bool
        Use the paper's weights and steps.

    Attributes
    ----------
    theta_ : array
        The effect of each pixel or voxel on log time, in the shape of an image after any averaging.
    coef_, intercept_ : array, float
        The effects of the other covariates, which are not penalised, and the intercept.
    strength_ : float or list of float
        The lambda that was used, or one for each of a volume's three unfoldings. None for a loaded model.
    images_help_ : bool
        Whether the images improve the prediction of held-out rows. None for a loaded model.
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
        """The effect of each pixel or voxel on log time. `coef_` holds those of the covariates."""
        return np.array(self._model.theta)

    @property
    def strength_(self) -> float | list[float] | None:
        """The lambda that was used, or one for each unfolding. None for a loaded model, as is the next."""
        return self.summary().document.get("lambda")

    @property
    def images_help_(self) -> bool | None:
        """Whether the images improve the prediction of held-out rows."""
        return self.summary().document.get("images_help")
