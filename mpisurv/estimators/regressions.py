"""The classes for `mpisurv average`, `cox`, `aft` and `trace`. Their parameters are those commands' options."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.errors import InputError
from mpisurv.estimators.base import Names
from mpisurv.estimators.documenting import documented
from mpisurv.estimators.penalising import Penalisable
from mpisurv.estimators.regressor import Averaging, Regressor
from mpisurv.methods import AFT, AVERAGE, COX, RESIDUALS, TRACE
from mpisurv.model.curves import ParametricCurve
from mpisurv.model.fit import Detail, Fit
from mpisurv.report.report import Report
from mpisurv.report.residuals import with_residuals

DIAGNOSED_CELLS = 1_000_000  # of more, the diagnostics take long enough that they wait to be asked for


@documented
@dataclass(eq=False, repr=False)
class ModelAveraging(Penalisable):
    """A model-averaged accelerated failure time regression. `predict` gives a log time: higher is later.

    Parameters
    ----------
    method : {"bj", "full", "os", "gei1", "gei2", "rc-smma", "rc-sjma", "rclma", "wlsma"}
        How censoring is treated, and the candidates fitted. "bj", Buckley and James's, alone takes a penalty.
    spread : {"auto", "constant"}
        For "bj", whether the spread of log time may depend on X. Under a penalty it is constant.
    blocks : int
        For the methods that fit by block, how many to cut the rows into. With `comm`, each rank's rows are one.
    rounds : int
        Of "gei1" and "gei2". None means as many as are needed or, as published, 6.
    horizon : float
        Model the time capped at this. Not for "bj".
    censoring_curve : {"global", "block"}
        Whether the curve of censoring is estimated from all the rows, or in each block. Not for "bj".
    as_published : bool
        Follow the method's paper, without our repairs.
    route : {"auto", "sums", "gather"}
        What crosses ranks under a penalty. The fit is the same.
    """

    method: str = "bj"
    _: KW_ONLY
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
    """A fit by maximum likelihood, which is an average only if asked."""

    average: bool = False
    residuals: bool = False

    @property
    def residuals_(self) -> dict[str, Array]:
        """dict of ndarray: With `residuals=True`, the columns of residuals.csv, for this rank's rows."""
        self._require_fitted()
        if (found := vars(self).get("_residuals")) is None:
            raise InputError("Only a fit with `residuals=True` that has converged has residuals.")
        return found

    def _fit(self, rows: Blocks) -> Fit:
        fitter = self._fitter()
        if self.residuals and not fitter.uses(RESIDUALS):
            raise InputError("`residuals` does not go with `penalty`. Leave one out.")
        if self.residuals:
            detail = Detail.RESIDUALS
        elif rows.sample.rows * rows.schema.width <= DIAGNOSED_CELLS:
            detail = Detail.DIAGNOSTICS
        else:
            detail = Detail.BANDS
        fit: Fit = fitter.fit(rows, detail=detail)
        self._residuals = fit.residuals
        return replace(fit, residuals=None)

    def _report(self) -> Report:
        """One rank writes the folder, so it has residuals only if that rank has them all."""
        report = super()._report()
        found = vars(self).get("_residuals")
        return with_residuals(report, [found]) if found and self._result.sample.ranks == 1 else report


@documented
@dataclass(eq=False, repr=False)
class CoxRegression(Penalisable, _Likelihood):
    """Cox's proportional hazards regression. `predict` gives a log hazard ratio: higher is sooner.

    Parameters
    ----------
    fine_gray : bool
        Model the absolute risk of the event, where others compete with it.
    route : {"auto", "sums", "rows", "gather"}
        What crosses ranks. The fit is the same. Only a penalised one can gather.
    """

    ties: str = "efron"
    _: KW_ONLY
    strata: Names = ()
    fine_gray: bool = False
    _method = COX


@documented
@dataclass(eq=False, repr=False)
class AFTRegression(_Likelihood):
    """Weibull, log-normal or log-logistic regression. `predict` gives a log time: higher is later.

    Parameters
    ----------
    distribution : {"weibull", "lognormal", "loglogistic"}
        The law of the times.
    """

    distribution: str = "weibull"
    _method = AFT

    @property
    def scale_(self) -> float:
        """float: Of the error in log time, as in R's `survreg`."""
        curve = self._model.curve
        return curve.scale if isinstance(curve, ParametricCurve) else np.nan


@documented
@dataclass(eq=False, repr=False)
class TraceRegression(Regressor):
    """An accelerated failure time regression on one image for each row. `predict` gives a log time: higher is later.

    X is an array with a matrix or a volume in each row or, to add covariates, a frame whose column `image` holds them.
    Volumes with a side above 40 are averaged down.

    Parameters
    ----------
    penalty : {"nuclear", "lasso", "ridge"}
        On the map. Under the nuclear norm, a volume's map is the mean of three: one for its unfolding along each axis.
    censoring : {"buckley-james", "ipcw"}
        Impute the censored times, or weight the events. None means the first or, as published, the second.
    solver : {"auto", "prsm", "fista"}
        It changes only the speed.
    route : {"auto", "gather", "gram", "stream"}
        What crosses ranks. By default the problem's shape decides.
    folds : int
        Of the cross-validation.
    as_published : bool
        Use the paper's weights and steps.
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
        """ndarray: The effect of each pixel or voxel on log time, in an image's shape after any averaging down."""
        return np.array(self._model.theta)

    @property
    def strength_(self) -> float | list[float] | None:
        """float or list of float: The lambda used, or one for each unfolding of a volume. None for a loaded model."""
        return self.summary().document.get("lambda")

    @property
    def images_help_(self) -> bool | None:
        """bool: Whether the images improve the prediction of held-out rows. None for a loaded model."""
        return self.summary().document.get("images_help")
