"""Adaptive shrinkage estimation: which variables matter after k subjects, and how well they are known."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from scipy.special import chdtri

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.cox.likelihood import Scaled, maximum, uninformed
from mpisurv.cox.records import Records, records_of
from mpisurv.cox.routes import SortedRows
from mpisurv.errors import InputError
from mpisurv.numerics.newton import Maximum
from mpisurv.outcomes import Outcomes
from mpisurv.parallel.comm import SERIAL


@dataclass(frozen=True)
class Rule:
    """Stop when the confidence ellipsoid of the selected variables has no semi-axis longer than `precision`."""

    precision: float
    level: float = 0.95
    select: bool = True
    as_published: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.precision < 1e100:
            raise InputError(f"--precision must be a positive number, not {self.precision:g}.")
        if not 0 < self.level < 1:
            raise InputError(f"--level must lie between 0 and 1, such as 0.95, not {self.level:g}.")
        if self.as_published and not self.select:
            raise InputError(
                "--as-published changes how variables are selected, so it has no meaning with --no-selection."
            )

    def semi_axis(self, covariance: Floats) -> float:
        """The longest of the ellipsoid at this level; NaN with no variables."""
        if not len(covariance):
            return np.nan
        return float(np.sqrt(_quantile(len(covariance), self.level) * np.linalg.eigvalsh(covariance)[-1]))

    def stops(self, look: "Look") -> bool:
        return look.settled and look.semi_axis <= self.precision


@dataclass(frozen=True)
class Look:
    """The state after some number of subjects."""

    subjects: int
    selected: Bools
    semi_axis: float = np.nan  # also when the fit failed, which early on just means "go on"
    settled: bool = False  # whether the selection is firm enough to stop on
    fitted: bool = False


@dataclass(frozen=True)
class Estimate:
    """In the user's units. Outside the selected variables, the slopes and the confidence set are zero."""

    slopes: Floats
    covariance: Floats  # of the selected
    selected: Bools
    bound: float  # the set is (z - slopes)' covariance^-1 (z - slopes) <= bound

    def covers(self, slopes: Floats) -> bool:
        gap = (slopes - self.slopes)[self.selected]
        return not slopes[~self.selected].any() and bool(gap @ np.linalg.solve(self.covariance, gap) <= self.bound)


@dataclass
class Subjects:
    """Subjects in order of arrival, sorted by time once so that any first k of them are quick to fit."""

    x: Floats  # centred, in the order of the records
    records: Records
    scale: Floats
    _warm: Floats | None = field(default=None, repr=False)

    @classmethod
    def of(cls, x: Floats, outcomes: Outcomes, strata: Ints | None, centre: Floats, scale: Floats) -> "Subjects":
        records = records_of(outcomes, strata, SERIAL)
        records = records[np.argsort(records.key)]
        return cls(x[records.row] - centre, records, scale)

    def first(self, count: int, columns: Bools | slice = slice(None)) -> SortedRows:
        arrived = np.flatnonzero(self.records.row < count)
        return SortedRows.of(np.ascontiguousarray(self.x[arrived][:, columns]), self.records[arrived], efron=True)

    def fit(self, count: int) -> Maximum[Scaled]:
        """Of all variables: from the last fit that converged or, failing that, from zero."""
        rows = self.first(count)
        best = None if self._warm is None else maximum(rows, self.scale, self._warm, SERIAL)
        if best is None or not best.converged:
            best = maximum(rows, self.scale, np.zeros(len(self.scale)), SERIAL)
        if len(uninformed(best.information, count)):  # as when a level has yet to appear
            best = replace(best, converged=False)
        self._warm = best.point if best.converged else None
        return best

    def look(self, count: int, best: Maximum[Scaled], rule: Rule) -> Look:
        size = len(self.scale)
        if not best.converged:
            return Look(count, np.zeros(size, bool))
        slopes, covariance = self._in_units(best, self.scale)
        selected, settled = np.ones(size, bool), True
        if rule.select:
            order, deviances = _by_size(best, slopes) if rule.as_published else _by_evidence(slopes, covariance)
            kept, stricter = (
                int(np.argmin(deviances + times * np.log(count) * np.arange(size + 1))) for times in (1, 2)
            )
            selected[order[kept:]], settled = False, rule.as_published or kept == stricter
        return Look(count, selected, rule.semi_axis(covariance[np.ix_(selected, selected)]), settled, fitted=True)

    def estimate(self, look: Look, rule: Rule) -> Estimate:
        """Refitted on the selected variables, but only now: a refit inside the rule rewards dropping a true one."""
        chosen, slopes = look.selected, np.zeros(len(self.scale))
        fitted = np.ones_like(chosen) if rule.as_published and look.fitted else chosen
        best = maximum(self.first(look.subjects, fitted), self.scale[fitted], slopes[fitted], SERIAL)
        slopes[fitted], covariance = self._in_units(best, self.scale[fitted])
        covariance = covariance[np.ix_(chosen[fitted], chosen[fitted])]
        bound = _quantile(len(covariance), rule.level)
        if rule.stops(look):  # stretched until its longest semi-axis is just the precision
            bound = rule.precision**2 / np.linalg.eigvalsh(covariance)[-1]
        return Estimate(slopes * chosen, covariance, chosen, bound)

    @staticmethod
    def _in_units(best: Maximum[Scaled], scale: Floats) -> tuple[Floats, Floats]:
        return best.point / scale, np.linalg.inv(best.information) / np.outer(scale, scale)


def _by_evidence(slopes: Floats, covariance: Floats) -> tuple[Ints, Floats]:
    """The variables by falling z, and Wald's statistic for dropping all but the first 0, 1, ... Free of units."""
    errors = np.sqrt(np.diag(covariance))
    weakest = np.argsort(np.abs(slopes) / errors)
    correlation = (covariance / np.outer(errors, errors))[np.ix_(weakest, weakest)]
    whitened = np.linalg.solve(np.linalg.cholesky(correlation), (slopes / errors)[weakest])
    return weakest[::-1], np.append(np.cumsum(whitened**2)[::-1], 0.0)


def _by_size(best: Maximum[Scaled], slopes: Floats) -> tuple[Ints, Floats]:
    """The paper's: by falling size, and the deviance with all but the first 0, 1, ... set to zero."""
    order = np.argsort(-np.abs(slopes))
    turn = np.argsort(order)
    return order, np.array(
        [-2 * best.last.route.at(slopes * (turn < kept)).log_likelihood for kept in range(len(order) + 1)]
    )


@cache
def _quantile(degrees: int, level: float) -> float:
    return float(chdtri(degrees, 1 - level))
