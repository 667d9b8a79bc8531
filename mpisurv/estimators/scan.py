"""The class for `mpisurv scan`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from mpisurv.arrays import Array
from mpisurv.errors import InputError
from mpisurv.estimators.base import Estimator, Names, as_tuple
from mpisurv.estimators.documenting import documented
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.penalising import named_adjusters
from mpisurv.methods import SCAN, STRATA
from mpisurv.parallel.comm import Comm
from mpisurv.report.scan_table import scan_table


@documented
@dataclass(eq=False, repr=False)
class Scan(Estimator):
    """One fit for each term of X, on the rows that have it. It makes no predictions.

    Parameters
    ----------
    adjust : column or list of columns
        The terms that are in every fit.
    distribution : {"weibull", "lognormal", "loglogistic"}
        Fit this AFT model, in place of Cox's.
    top : int
        Fit only so many terms, those with the best score tests.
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
        """dict of ndarray: The columns of scan.csv, as `pandas.DataFrame` takes them."""
        self._require_fitted()
        return scan_table(self._result)

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"keep_missing": True}

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"adjust": self._adjusters}

    def _learn(self, x: Frame, y: Frame, comm: Comm) -> None:
        self._adjusters = named_adjusters(self.adjust, x.agreed(comm))
        if as_tuple(self.strata) and not self._fitter().uses(STRATA):
            raise InputError("`strata` is for Cox's model, so it does not go with `distribution`. Use `adjust`.")
        super()._learn(x, y, comm)
