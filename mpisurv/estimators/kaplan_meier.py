"""The class for `mpisurv km`."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.kaplan_meier import Incidence, KaplanMeierCurve
from mpisurv.data.blocks import Blocks
from mpisurv.data.grouping import combinations
from mpisurv.errors import InputError, listed
from mpisurv.estimators import reading
from mpisurv.estimators.base import Estimator, Names, as_times, as_tuple, warn_of_risk
from mpisurv.estimators.documenting import documented
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.wording import PREDICTING
from mpisurv.km.groups import SurvivalCurves, group_label, require_groups_for_strata
from mpisurv.km.means import Mean
from mpisurv.methods import KM
from mpisurv.metrics.scores import Judge
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.parallel.comm import SERIAL
from mpisurv.wording import worded_by


@documented
@dataclass(eq=False, repr=False)
class KaplanMeier(Estimator):
    """The Kaplan-Meier curve, or one for each value of `by`, or each combination of several columns' values.

    With competing events it is Aalen and Johansen's, and survival is one minus the absolute risk of the event.
    `predict` gives a time: higher is later.

    Parameters
    ----------
    by : column or list of columns
        Each combination of their values is a group, with a curve of its own.
    strata : column or list of columns
        The tests compare the groups within each combination of their values.
    at : list of float
        The times at which the summary gives survival.
    mean_to : float
        Give each group's mean survival up to this time, and their differences.
    """

    by: Names | None = None
    _: KW_ONLY
    strata: Names = ()
    at: ArrayLike = ()
    level: float = 0.95
    mean_to: float | None = None
    _method = KM

    def fit(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        """X is needed only with `by`, and so `fit(y)` will do."""
        return super().fit(None, X, sample_weight) if y is None else super().fit(X, y, sample_weight)

    def predict(self, X: Any = None) -> Floats:
        """The mean survival time of each row's group, up to `mean_to`, or else for as long as all curves are known."""
        return self._restricted_means()[self._groups_of(X)]

    def predict_risk(self, X: Any = None) -> Floats:
        return -self.predict(X)

    def predict_median(self, X: Any = None) -> Floats:
        """NaN where the curve never falls to one half."""
        groups = self._groups_of(X)
        warn_of_risk(self._schema)
        return np.array(list(self.medians_.values()))[groups]

    def predict_survival(self, X: Any = None, times: ArrayLike | None = None) -> Floats:
        """Rows x times, or one row with no X. NaN past the end of a group's follow-up."""
        if times is None:
            raise InputError("Give the times, as in predict_survival(times=[365, 730]).")
        wanted = as_times(times)
        groups = self._groups_of(X)
        warn_of_risk(self._schema)
        return np.array([curve.read(curve.survival, wanted) for curve in self.curves_.values()])[groups]

    def predict_incidence(self, X: Any = None, times: ArrayLike | None = None) -> Floats:
        """The absolute risk of the event, and then of each of `causes_`: rows x (1 + causes) x times."""
        if times is None:
            raise InputError("Give the times, as in predict_incidence(times=[365, 730]).")
        wanted = as_times(times)
        groups = self._groups_of(X)
        warn_of_risk(self._schema)
        risks = np.array(
            [[curve.read(each.risk, wanted, 0.0) for each in curve.incidence] for curve in self.curves_.values()]
        )
        return risks[groups]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance of `predict`. With `comm`, every rank calls it, and it covers all their rows."""
        self._require_fitted()
        with self._working(fitting=False) as comm:
            x, outcomes = self._frames(X, y)
            outcomes = outcomes.weighted(sample_weight, x)
            rows = reading.for_model(self._schema, self._as_fitted(x), outcomes, comm, bool(self.drop_missing))
            risk = -self._restricted_means()[self._positions(rows)]
            return Judge.of(rows.outcomes, comm).concordance(risk).harrell.value

    @property
    def curves_(self) -> dict[str, KaplanMeierCurve]:
        """dict: By group, or under "all". A curve has arrays such as `time`, `survival`, `lower` and `upper`."""
        self._require_fitted()
        return {group.label: group.curve for group in self._result.groups}

    @property
    def medians_(self) -> dict[str, float]:
        """dict of float: By group. NaN where the curve never falls to one half."""
        return {name: curve.median(curve.survival) for name, curve in self.curves_.items()}

    @property
    def causes_(self) -> list[str]:
        """list of str: The codes of the competing events."""
        self._require_fitted()
        return list(self._result.causes[1:])

    @property
    def incidence_(self) -> dict[str, dict[str, Incidence]]:
        """dict of dict: By group and then by cause, the `risk` and its limits at the times of the group's curve."""
        return {
            name: dict(zip(self._result.causes, curve.incidence, strict=True)) for name, curve in self.curves_.items()
        }

    @property
    def restricted_means_(self) -> dict[str, Mean] | None:
        """dict: By group, the `estimate` of the mean up to `mean_to`, and its limits. None without `mean_to`."""
        names = list(self.curves_)
        found = self._result.means
        return found and dict(zip(names, found.means, strict=True))

    @property
    def restricted_mean_differences_(self) -> dict[str, Mean] | None:
        """dict: The same for each later group's mean, less the first's."""
        names = list(self.curves_)
        found = self._result.means
        return found and dict(zip(names[1:], found.differences, strict=True))

    @property
    def gray_(self) -> ChiSquare | None:
        """ChiSquare: Gray's test of equal risks. None unless events compete, with no entry, weights or clusters."""
        self._require_fitted()
        return next(iter(self._result.gray), None)

    @property
    def log_rank_(self) -> ChiSquare | None:
        """ChiSquare: The test's `statistic`, `df` and `p`. None for one group, or with weights or clusters."""
        self._require_fitted()
        return self._result.log_rank and self._result.log_rank.test

    def _frames(self, X: Any, y: Any) -> tuple[Frame, Frame]:
        outcomes = Frame.of(y, "y")
        return Frame("X", outcomes.rows) if X is None else Frame.of(X, "X"), outcomes

    def _options(self) -> dict[str, Any]:
        return {"covariates": as_tuple(self.by), "categorical": as_tuple(self.by), "strata": as_tuple(self.strata)}

    def _fit(self, rows: Blocks) -> SurvivalCurves:
        require_groups_for_strata(rows.schema.options.covariates or (), rows.schema.options.strata)
        unstratified = rows.with_options(strata=()).schema  # new rows need only their groups
        self._schema = replace(unstratified, strata=None, many_strata=False)
        return self._fitter().fit(rows, by=rows.schema.names, at=as_times(self.at).tolist())

    def _restricted_means(self) -> Floats:
        """The area under each group's curve, up to `mean_to`, or else for as long as all the curves are known."""
        curves = self.curves_.values()
        if self._result.means:
            return self._result.means.areas
        longest = max(curve.time[-1] for curve in curves)
        end = min((curve.time[-1] for curve in curves if not curve.is_complete), default=longest)
        return np.array([_area(curve, end) for curve in curves])

    def _groups_of(self, X: Any) -> Ints:
        self._require_fitted()
        x = Frame("X", 1) if X is None else Frame.of(X, "X")
        if not x.rows:
            return np.zeros(0, np.int64)
        with worded_by(PREDICTING):
            return self._positions(reading.for_model(self._schema, self._as_fitted(x), None, SERIAL))

    def _positions(self, rows: Blocks) -> Ints:
        """Of each row's group among the curves. Collective."""
        if not self._result.by:
            return np.zeros(len(rows), np.int64)
        given, positions = combinations(rows, rows.schema.names)
        known = [list(group.values.values()) for group in self._result.groups]
        if unseen := [group_label(values) for values in given if list(values.values()) not in known]:
            raise InputError(f"There is no curve for {listed(unseen)}, since the fit had no such rows.")
        return np.array([known.index(list(values.values())) for values in given])[positions]


def _area(curve: KaplanMeierCurve, end: float) -> float:
    """From zero to `end`. The curve is 1 up to its first time, and steps down at each."""
    widths = np.diff(np.minimum(curve.time, end), prepend=0, append=end)
    return float(widths @ np.append(1, curve.survival))
