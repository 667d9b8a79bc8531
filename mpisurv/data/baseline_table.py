"""A paper's baseline table: the outcome and every covariate, in all rows and in each group of them.

Under weights of sampling, each count is of the rows seen, and all else is weighted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.grouping import grouping
from mpisurv.data.term_values import term_values
from mpisurv.design.levels import MISSING_LEVEL
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.numerics.quantiles import Ordered, quantiles_of_sorted, weighted_quantiles
from mpisurv.parallel.comm import Comm
from mpisurv.wording import using

ALL_ROWS = "(all)"
MOST_COVARIATES = 2000
QUARTILES = (0.25, 0.5, 0.75)
SKEWED = 1.0  # skewness, either way, past which a mean and SD mislead


@dataclass(frozen=True)
class Numbers:
    """A numeric column. Each array has a value for all rows, and then one for each group."""

    count: Ints  # of the cells that are not missing
    missing: Ints
    mean: Floats
    sd: Floats
    least: Floats
    lower_quartile: Floats
    median: Floats
    upper_quartile: Floats
    greatest: Floats
    is_skewed: bool  # in all rows together
    ones: Ints | None  # if it holds only 0 and 1

    def difference(self, first: int, second: int) -> float:
        """Standardised: that of two groups' means, over the root of their mean variance."""
        variance = self.sd**2 if self.ones is None else self.mean * (1 - self.mean)
        return float(abs(self.mean[first] - self.mean[second]) / np.sqrt((variance[first] + variance[second]) / 2))


@dataclass(frozen=True)
class Levels:
    """A categorical column. The last axis is as in `Numbers`."""

    names: list[str]
    counts: Ints  # (levels, 1 + groups)
    shares: Floats  # the same, of the cells that are not missing
    missing: Ints

    def difference(self, first: int, second: int) -> float:
        """Standardised: the Mahalanobis distance of two groups' shares, under their mean covariance.

        With d the shares' difference and p their mean, that covariance is diag(p) - p p' - d d' / 4. So the squared
        distance is c / (1 - c / 4), for c = sum(d^2 / p).
        """
        one = self.shares[:, first]
        other = self.shares[:, second]
        c = np.sum((one - other) ** 2 / ((one + other) / 2), where=one + other != 0)
        return float(np.sqrt(c / np.maximum(1 - c / 4, 0)))


@dataclass(frozen=True)
class BaselineTable:
    by: str | None
    labels: list[str]  # ALL_ROWS, and then the groups
    rows: Ints  # with counts, the subjects
    events: Ints
    event_shares: Floats
    competing: Levels | None  # the subjects with each competing event, and their shares of all
    time_at_risk: Floats
    follow_up: Numbers  # from any entry to the event or censoring
    covariates: dict[str, Numbers | Levels]
    is_weighted: bool
    is_counted: bool

    @property
    def differences(self) -> dict[str, float]:
        """Under weights, each covariate's standardised difference: the mean over the pairs of groups that have one."""
        groups = [at for at, label in enumerate(self.labels) if at and label != MISSING_LEVEL]
        pairs = list(combinations(groups, 2)) if self.is_weighted else []
        found = {}
        with np.errstate(divide="ignore", invalid="ignore"):
            for name, column in self.covariates.items() if pairs else ():
                each = np.array([column.difference(*pair) for pair in pairs])
                found[name] = float(np.nansum(each) / np.sum(~np.isnan(each)))
        return found


@dataclass(frozen=True)
class _Cells:
    """A column's values in this rank's share of one group, with any weights or counts."""

    values: Array
    weight: Floats | None
    is_counted: bool

    @property
    def is_weighted(self) -> bool:
        return self.weight is not None and not self.is_counted

    def seen(self, chosen: Bools | None = None) -> int:
        if self.is_counted:
            return round(self.total(chosen))
        return len(self.values) if chosen is None else int(np.count_nonzero(chosen))

    def weighed(self, terms: Array) -> Array:
        return terms if self.weight is None else terms * self.weight

    def total(self, terms: Array | None = None) -> float:
        """The weighted sum of the terms, or of ones."""
        if terms is None:
            return len(self.values) if self.weight is None else self.weight.sum()
        return self.weighed(terms).sum()

    def without_missing(self) -> "_Cells":
        known = ~np.isnan(self.values)
        if known.all():
            return self
        return _Cells(self.values[known], None if self.weight is None else self.weight[known], self.is_counted)


def baseline_table(blocks: Blocks, by: str | None) -> BaselineTable:
    """Collective. Only counts and sums cross ranks."""
    comm = blocks.comm
    outcomes = blocks.outcomes
    if (count := len(blocks.schema.terms)) > MOST_COVARIATES:
        raise InputError(
            f"A baseline table takes up to {MOST_COVARIATES:,} covariates, and these data have {count:,}. "
            f"Choose some{using('covariates')}."
        )
    with progress.stage("describing"):
        groups = grouping(blocks, by) if by else None
        members = [np.flatnonzero(groups.membership == at) for at in range(len(groups.labels))] if groups else []
        weights = [None if outcomes.weight is None else outcomes.weight[rows] for rows in members]

        def split(values: Array) -> list[_Cells]:
            parts = zip([values, *(values[rows] for rows in members)], [outcomes.weight, *weights], strict=True)
            return [_Cells(part, weight, outcomes.is_counted) for part, weight in parts]

        followed = split(outcomes.time if outcomes.entry is None else outcomes.time - outcomes.entry)
        rows = _counted([part.seen() for part in followed], comm)
        time_at_risk = comm.sum(
            [part.total(part.values) if part.is_counted else part.values.sum() for part in followed]
        )
        follow_up = _numbers(followed, comm)
        del followed
        ended = [(part.seen(part.values), part.total(part.values), part.total()) for part in split(outcomes.event)]
        events, event_weight, weight = comm.sum(ended).T
        competing = None
        if outcomes.competing is not None:
            competing = _causes(split(outcomes.competing), blocks.schema.causes, comm)

        names = [name for name in blocks.schema.names if not groups or name != groups.name]
        covariates = {
            term.name: _levels(split(values), term.levels, comm) if term.levels else _numbers(split(values), comm)
            for term, values in term_values(blocks, names)
        }
    return BaselineTable(
        by=groups.name if groups else None,
        labels=[ALL_ROWS, *(groups.labels if groups else ())],
        rows=rows,
        events=events.astype(np.int64),
        event_shares=event_weight / weight,
        competing=competing,
        time_at_risk=time_at_risk,
        follow_up=follow_up,
        covariates=covariates,
        is_weighted=outcomes.is_weighted,
        is_counted=outcomes.is_counted,
    )


def _numbers(parts: Sequence[_Cells], comm: Comm) -> Numbers:
    """With d = x - median, which is small even where x is 1e9 + noise, and weights w that add up to n, the cells seen:

    m = sum(w d) / n
    mean = median + m
    sd^2 = (sum(w d^2) - n m^2) / (n - 1)
    """
    rows = _counted([part.seen() for part in parts], comm)
    parts = [part.without_missing() for part in parts]
    count = _counted([part.seen() for part in parts], comm)
    least, lower, median, upper, greatest = _five_numbers(parts, comm)

    deviations = ((part, part.values - centre) for part, centre in zip(parts, median, strict=True))
    weight, total, squares = comm.sum([(part.total(), part.total(d), part.weighed(d) @ d) for part, d in deviations]).T
    shift = _ratio(total, weight)
    mean = median + shift
    sd = np.sqrt(_ratio(np.maximum(squares * _ratio(count, weight) - count * shift**2, 0), count - 1))

    zeros, ones = _counted([[part.seen(part.values == value) for part in parts] for value in (0, 1)], comm)
    is_binary = count[0] > 0 and zeros[0] + ones[0] == count[0]
    is_skewed = abs(_skewness(parts[0], mean[0], sd[0], weight[0], comm)) > SKEWED
    return Numbers(
        count, rows - count, mean, sd, least, lower, median, upper, greatest, is_skewed, ones if is_binary else None
    )


def _five_numbers(parts: Sequence[_Cells], comm: Comm) -> Floats:
    """(5, parts): the least, the quartiles and the greatest."""
    ordered = [Ordered.of(part.values.copy(), part.weight) for part in parts]
    if not parts[0].is_weighted:
        return quantiles_of_sorted(ordered, [0, *QUARTILES, 1], comm).T
    quartiles = weighted_quantiles(ordered, QUARTILES, comm).T
    least = -comm.max([-part.values.min(initial=np.inf) for part in parts])
    greatest = comm.max([part.values.max(initial=-np.inf) for part in parts])
    five = np.vstack([least, quartiles, greatest])
    return np.where(np.isinf(five), np.nan, five)  # in a group with no cells


def _skewness(cells: _Cells, mean: float, sd: float, weight: float, comm: Comm) -> float:
    """The mean of z^3, for z = (x - mean) / sd."""
    z = (cells.values - mean) / sd if sd > 0 else np.zeros(len(cells.values))
    return float(comm.sum(cells.weighed(np.square(z)) @ z)) / (weight or 1)


def _levels(parts: Sequence[_Cells], levels: Sequence[str], comm: Comm) -> Levels:
    """Missing cells are counted after the last level."""

    def tallied(part: _Cells) -> list[Array]:
        codes = np.nan_to_num(part.values, nan=len(levels)).astype(np.int64)
        weights = np.bincount(codes, part.weight, len(levels) + 1)
        return [np.bincount(codes, minlength=len(levels) + 1) if part.is_weighted else weights, weights]

    counts, weights = comm.sum([tallied(part) for part in parts]).transpose(1, 2, 0)  # each (levels + 1, parts)
    counts = counts.astype(np.int64)
    shown = [at for at, level in enumerate(levels) if level != MISSING_LEVEL]
    shares = _ratio(weights[shown], weights[shown].sum(axis=0))
    return Levels([levels[at] for at in shown], counts[shown], shares, counts[-1])


def _causes(parts: Sequence[_Cells], causes: Sequence[str], comm: Comm) -> Levels:
    found = _levels(parts, ["none"] * (1 + len(causes)), comm)
    return Levels(list(causes), found.counts[1:], found.shares[1:], found.missing)


def _counted(local: ArrayLike, comm: Comm) -> Ints:
    return comm.sum(local).astype(np.int64)


def _ratio(numerator: Array, denominator: Array) -> Floats:
    """NaN where there are too few cells."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
