"""The fit of one term beside the adjusters, on a rank that holds its whole columns. No collective is needed.

The parameters multiply standardised columns: for an AFT model log time and 1, then the adjusters, and last the term's.
The null is the fit without the term, to the rows that have it.
"""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Bools, Floats
from mpisurv.errors import InputError
from mpisurv.kernels import small_fits as kernels
from mpisurv.kernels.small_fits import Records, State
from mpisurv.scan.findings import Status
from mpisurv.scan.records import FollowUp
from mpisurv.wording import option

FLOOR = 1e-9  # a column that tells less than this for each event tells nothing
VAST_VARIANCE = 1e4  # over the events: that of a parameter that has a share in a direction under the floor
LONGEST = 1e10  # a column beyond this, in its events' standard deviations, is beyond the arithmetic
FAR = 7  # a fit that stalls with typical log ratios this large has run away until the arithmetic failed


@dataclass
class _Position:
    """A point, and the likelihood there."""

    records: Records
    state: State
    events: float
    value: float
    point: Floats
    score: Floats
    information: Floats  # its lower triangle

    def climb(self, columns: Floats) -> bool:
        """Returns whether it reached the maximum."""
        found = self.point, self.score, self.information
        self.value, converged = kernels.climb(self.records, self.state, columns, self.floor, self.value, *found)
        return converged

    def widened(self, columns: Floats) -> "_Position":
        """With the further columns too, at zero. It shares the state."""
        known = len(self.point)
        size = len(columns)
        point = np.zeros(size)
        score = np.empty(size)
        information = np.zeros((size, size))
        point[:known] = self.point
        score[:known] = self.score
        score[known:] = columns[known:] @ self.state.residual
        information[:known, :known] = self.information
        kernels.inform(self.records, self.state, columns, point, known, information)
        return _Position(self.records, self.state, self.events, self.value, point, score, information)

    def factorised(self) -> tuple[Floats, Floats]:
        """The information's Cholesky factor, and its pivots."""
        lower = np.empty_like(self.information)
        pivots = np.empty_like(self.point)
        kernels.factorise(self.information, self.floor, lower, pivots)
        return lower, pivots

    @property
    def floor(self) -> float:
        return FLOOR * self.events


class TermFitter:
    def __init__(self, follow_up: FollowUp, adjusters: Floats, widest: int) -> None:
        """`adjusters` is (rows, columns), and no term has more columns than the `widest`."""
        self.follow_up = follow_up
        self._is_aft = follow_up.records.law != kernels.COX
        first_adjuster = 2 if self._is_aft else 0  # after log time and 1
        self._known = first_adjuster + adjusters.shape[1]  # the parameters of the null
        self._columns = np.ones((self._known + widest, len(follow_up.rows)))
        self._state = follow_up.new_state()
        records = follow_up.records
        self._standardise(np.ascontiguousarray(adjusters.T), records, first_adjuster)

        start = np.zeros(self._known)
        if self._is_aft:  # a scale wide enough that no row starts far out in a tail
            self._time_scale = float(follow_up.time.std())
            self._columns[0] = (follow_up.time - follow_up.time.mean()) / self._time_scale
            start[0] = min(1.0, 10 / np.ptp(self._columns[0]))
        null = self._maximum(records, follow_up.failures.sum(), follow_up.new_state(), start)
        if null is None:
            raise InputError(f"The fit with no term but those of {option('adjust')} does not converge. Use fewer.")
        self._null = null

    def fit(self, x: Floats, term: Array, columns: Array, only_score: bool) -> Status:
        """x is (the term's columns, rows). Fills in the findings of the `term` and of its `columns`."""
        failures = self.follow_up.failures
        missing: Bools = np.logical_or.reduce(np.isnan(x))
        lacking = np.count_nonzero(missing)
        term["rows"] = len(missing) - lacking
        term["events"] = events = self._null.events - (float(failures @ missing) if lacking else 0)
        if lacking == len(missing):
            return Status.ALL_MISSING
        if not events:
            return Status.NO_EVENTS

        records = self._records_without(missing) if lacking else self.follow_up.records
        scales = self._standardise(x, records, self._known)
        if np.isnan(scales).any():
            return Status.ENORMOUS
        if not scales.any():
            return Status.CONSTANT
        null = self._maximum(records, events, self._state, self._null.point, self._null) if lacking else self._null
        if null is None:
            return Status.NOT_CONVERGED

        own = slice(self._known, None)
        both = self._columns[: self._known + len(x)]
        here = null.widened(both)
        lower, pivots = here.factorised()
        is_informed = pivots[own] != 0
        df = np.count_nonzero(is_informed)
        if not df:
            return Status.COLLINEAR
        term["df"] = df
        if pivots.min() >= 0:  # under late entry, an AFT likelihood need not be concave
            # With the information I = L L', the score test U' I^-1 U is the squared length of L^-1 U.
            whitened = here.score.copy()
            kernels.whiten(lower, whitened)
            term["score"] = whitened[own] ** 2 @ is_informed
        if only_score:
            return Status.NOT_FITTED

        self._state.predictor[:] = null.state.predictor
        here.state = self._state
        converged = here.climb(both)
        lower, pivots = here.factorised()
        if not converged or pivots.min() < 0:
            if not self._has_run_away(here.point, both):
                return Status.NOT_CONVERGED
            term["chi_square"] = 2 * (here.value - null.value)
            return Status.UNBOUNDED
        term["chi_square"] = max(2 * (here.value - null.value), 0.0)

        informed = np.count_nonzero(pivots[own])
        slopes, covariance = self._estimate(here.point, lower)
        variances = covariance.diagonal()
        if informed == len(x):
            term["wald"] = slopes[0] ** 2 / variances[0] if df == 1 else slopes @ np.linalg.solve(covariance, slopes)
        else:  # only the columns with no share in an uninformed direction have estimates
            is_known = variances * events < VAST_VARIANCE * self._units(here.point) ** 2
            scales = np.where(is_known, scales, np.nan)
        columns["standard_deviation"] = [kernels.deviation(values, self.follow_up.counts) for values in x]
        columns["coefficient"] = slopes / scales
        columns["standard_error"] = np.sqrt(variances) / scales
        if informed < df:  # a column that told something at the null tells nothing out at infinity
            return Status.UNBOUNDED
        return Status.PARTLY_COLLINEAR if df < len(x) else Status.OK

    def count_levels(self, x: Floats, columns: Array) -> None:
        """The rows and the events at each level of a categorical term, but its baseline."""
        columns["rows"] = np.count_nonzero(x == 1, axis=1)
        columns["events"] = (x == 1) @ self.follow_up.failures

    def _records_without(self, missing: Bools) -> Records:
        records = self.follow_up.records
        return records._replace(weight=records.weight * ~missing[self.follow_up.rows])

    def _standardise(self, x: Floats, records: Records, start: int) -> Floats:
        """Into the columns from `start` on. Returns their scales, with NaN for one that is beyond the arithmetic."""
        scales = np.empty(len(x))
        for at, values in enumerate(x):
            out = self._columns[start + at]
            scale, length = kernels.standardise(values, self.follow_up.rows, records.event, records.weight, out)
            scales[at] = scale if length < LONGEST and scale < np.inf else np.nan
        return scales

    def _maximum(
        self, records: Records, events: float, state: State, start: Floats, like: _Position | None = None
    ) -> _Position | None:
        """The null, if it converges. A fit `like` it, to more rows, gives the predictor and a rough information."""
        columns = self._columns[: self._known]
        state.predictor[:] = like.state.predictor if like else self.follow_up.offset + start @ columns
        here = _Position(records, state, events, 0.0, start.copy(), np.empty(len(start)), np.eye(len(start)))
        here.value = kernels.evaluate(records, state, columns, here.point, here.score)
        if like:
            here.information = like.information * (events / like.events)
        else:
            kernels.inform(records, state, columns, here.point, 0, here.information)
        if not here.climb(columns):
            return None
        if self._is_aft:  # the scale and the intercept must be finite, though an adjuster need not be
            _, pivots = here.factorised()
            if not (pivots[:2] > 0).all():
                return None
        return here

    def _has_run_away(self, point: Floats, columns: Floats) -> bool:
        """Each distinct value counts once, so that a rare level can show it, and a wild row cannot."""
        log_ratios = np.unique(point[self._known :] @ columns[self._known :])
        return bool(np.median(np.abs(log_ratios)) > FAR)

    def _units(self, point: Floats) -> float:
        """A slope, over its parameter. An AFT model's is -sigma."""
        return -self._time_scale / point[0] if self._is_aft else 1.0

    def _estimate(self, point: Floats, lower: Floats) -> tuple[Floats, Floats]:
        """The term's slopes, and their covariance D I^-1 D', with D their derivative with respect to the point."""
        units = self._units(point)
        slopes = units * point[self._known :]
        derivative = units * np.eye(len(slopes), len(point), self._known)
        if self._is_aft:
            derivative[:, 0] = -slopes / point[0]
        for row in derivative:
            kernels.whiten(lower, row)
        return slopes, derivative @ derivative.T
