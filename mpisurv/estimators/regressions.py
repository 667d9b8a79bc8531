"""The classes for `mpisurv average`, `cox`, `aft` and `trace`. Their parameters are those commands' options."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.errors import InputError
from mpisurv.estimators.base import Names
from mpisurv.estimators.penalising import Penalisable
from mpisurv.estimators.regressor import Averaging, Regressor
from mpisurv.methods import AFT, AVERAGE, COX, RESIDUALS, TRACE
from mpisurv.model.curves import ParametricCurve
from mpisurv.model.fit import Detail, Fit
from mpisurv.report.report import Report
from mpisurv.report.residuals import with_residuals

Candidates = str | Sequence[Sequence[str]] | None  # a rule, or each model's terms
DIAGNOSED_CELLS = 1_000_000  # of more, the diagnostics take long enough that they wait to be asked for


@dataclass(eq=False, repr=False)
class ModelAveraging(Penalisable):
    """A model-averaged accelerated failure time regression. `predict` gives a log time: higher is later.

    Parameters
    ----------
    method : str
        How censoring is treated, and the candidates fitted. The default, "bj", alone takes a penalty.
    candidates, criterion, phi
        Which models are averaged, what chooses their weights, and the Mallows penalty for each coefficient.
    splines : bool
        Let the averaging curve each numeric covariate's effect.
    spread : {"auto", "constant"}
        Whether the spread of log time may depend on X. Under a penalty it is constant.
    keep_extremes : bool
        Fit wild values as they are.
    blocks, rounds, horizon, censoring_curve, as_published
        For the methods of the papers, as the command's options.
    penalty : {"stack", "lasso", "ridge"}, optional
        For many columns. The stack averages the fits along the paths of the other two.
    alpha : float, optional
        The lasso's share of its penalty, above 0 and at most 1, which is the default. The rest is ridge.
    strength : float, optional
        Lambda, for the lasso or ridge. By default it is chosen by cross-validation.
    adjust : names, or positions in X
        The terms that are not penalised.
    folds, seed : int
        Of the cross-validation. By default there are 10 folds, or 5 above 20,000 rows.
    route : {"auto", "sums", "gather"}
        What crosses ranks under a penalty. The fit is the same.

    Attributes
    ----------
    coef_, coef_names_, intercept_ : array, list of str, float
        The effects on log time, in the columns' own units.
    candidates_, weights_, penalties_
        Without a penalty, each candidate's terms, its weight, and any ridge penalty of its own.
    largest_coef_, largest_standard_errors_, largest_covariance_ : array
        Without a penalty, those of the fit with every term.
    strength_ : float
        Under a penalty, the lambda that was used. None for the stack.
    paths_ : dict
        The paths of "lasso" and "ridge". Each has `penalties`, and for each its `slopes`, `losses` and `weights`.
    selected_, selected_terms_ : array of bool, list of str
        The coefficients that the lasso keeps, and the penalised terms among them. The stack gives its best lasso's.
    """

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
        fitter = self._fitter()
        if self.residuals and not fitter.uses(RESIDUALS):
            raise InputError("`residuals` does not go with `penalty`. Leave one out.")
        is_small = rows.sample.rows * rows.schema.width <= DIAGNOSED_CELLS
        detail = Detail.RESIDUALS if self.residuals else Detail.DIAGNOSTICS if is_small else Detail.BANDS
        fit: Fit = fitter.fit(rows, detail=detail)
        self._residuals = fit.residuals
        return replace(fit, residuals=None)

    def _report(self) -> Report:
        """One rank writes the folder, so it has residuals only if that rank has them all."""
        report, found = super()._report(), vars(self).get("_residuals")
        return with_residuals(report, [found]) if found and self._result.sample.ranks == 1 else report


@dataclass(eq=False, repr=False)
class CoxRegression(Penalisable, _Likelihood):
    """Cox's proportional hazards regression. `predict` gives a log hazard ratio: higher is sooner.

    Parameters
    ----------
    ties : {"efron", "breslow"}
        How tied events share a risk set.
    strata : names, or positions in X
        Each stratum has a baseline hazard of its own.
    fine_gray : bool
        Model the absolute risk of the event, where others compete with it.
    average, candidates, criterion, phi, splines
        Average over candidate models, as the command's options do.
    keep_extremes, residuals : bool
        Fit wild values as they are; and keep each row's residuals.
    penalty : {"stack", "lasso", "ridge"}, optional
        For many columns. The stack averages the fits along the paths of the other two.
    alpha : float, optional
        The lasso's share of its penalty, above 0 and at most 1, which is the default. The rest is ridge.
    strength : float, optional
        Lambda, for the lasso or ridge. By default it is chosen by cross-validation.
    adjust : names, or positions in X
        The terms that are not penalised.
    folds, seed : int
        Of the cross-validation. By default there are 10 folds, or 5 above 20,000 rows.
    route : {"auto", "sums", "rows", "gather"}
        What crosses ranks. The fit is the same. Only a penalised one can gather.

    Attributes
    ----------
    coef_, coef_names_ : array, list of str
        The log hazard ratios, in the columns' own units.
    standard_errors_, covariance_ : array
        None for an averaged or penalised fit.
    residuals_ : dict of arrays
        With `residuals=True`, for the rows that this rank gave to `fit`.
    strength_ : float
        Under a penalty, the lambda that was used. None for the stack.
    paths_ : dict
        The paths of "lasso" and "ridge". Each has `penalties`, and for each its `slopes`, `losses` and `weights`.
    selected_, selected_terms_ : array of bool, list of str
        The coefficients that the lasso keeps, and the penalised terms among them. The stack gives its best lasso's.
    """

    ties: str = "efron"
    _: KW_ONLY
    strata: Names = ()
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
