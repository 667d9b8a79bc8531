"""The class for `mpisurv scan`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from mpisurv.arrays import Array
from mpisurv.errors import InputError
from mpisurv.estimators.base import Estimator, Names, as_tuple
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.penalising import named_adjuster
from mpisurv.methods import SCAN, STRATA
from mpisurv.parallel.comm import Comm
from mpisurv.report.scan_table import scan_table


@dataclass(eq=False, repr=False)
class Scan(Estimator):
    """One fit for each term of X, on the rows that have it. It makes no predictions.

    Parameters
    ----------
    adjust : names, or positions in X
        The terms that are in every fit.
    distribution : {"weibull", "lognormal", "loglogistic"}, optional
        Fit this AFT model, in place of Cox's.
    ties : {"efron", "breslow"}
        How tied events share a risk set, in Cox's model.
    top : int, optional
        Fit only so many terms, those with the best score tests.
    strata : names, or positions in X
        Each combination of their values has its own baseline hazard, in Cox's model.

    Attributes
    ----------
    table_ : dict of arrays
        The columns of scan.csv, as `pandas.DataFrame` takes them.
    """

    adjust: Names = ()
    _: KW_ONLY
    distribution: str | None = None
    ties: str = "efron"
    top: int | None = None
    strata: Names = ()
    formula: str | None = None
    keep_extremes: bool = False
    _method = SCAN

    @property
    def table_(self) -> dict[str, Array]:
        self._require_fitted()
        return scan_table(self._result)

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"keep_missing": True}

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"adjust": self._adjusters}

    def _learn(self, x: Frame, y: Frame, comm: Comm) -> None:
        columns = x.agreed(comm)
        self._adjusters = [named_adjuster(each, columns) for each in as_tuple(self.adjust)]
        if as_tuple(self.strata) and not self._fitter().uses(STRATA):
            raise InputError("`strata` is for Cox's model, so it does not go with `distribution`. Use `adjust`.")
        super()._learn(x, y, comm)
