"""A paper's baseline table: the outcome and every covariate, in all rows and in each group of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.grouping import grouping
from mpisurv.data.term_values import term_values
from mpisurv.design.levels import MISSING_LEVEL
from mpisurv.job import progress
from mpisurv.numerics.quantiles import quantiles
from mpisurv.parallel.comm import Comm

ALL_ROWS = "(all)"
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


@dataclass(frozen=True)
class Levels:
    """A categorical column. The last axis is as in `Numbers`."""

    names: list[str]
    counts: Ints  # (levels, 1 + groups)
    missing: Ints

    @property
    def shares(self) -> Floats:
        """Of the cells that are not missing."""
        return _ratio(self.counts, self.counts.sum(axis=0))


@dataclass(frozen=True)
class BaselineTable:
    by: str | None
    labels: list[str]  # ALL_ROWS, and then the groups
    rows: Ints
    events: Ints
    time_at_risk: Floats
    follow_up: Numbers  # from any entry to the event or censoring
    covariates: dict[str, Numbers | Levels]


def baseline_table(blocks: Blocks, by: str | None) -> BaselineTable:
    """Collective. Only counts and sums cross ranks."""
    comm, outcomes = blocks.comm, blocks.outcomes
    with progress.stage("describing"):
        groups = grouping(blocks, by) if by else None
        members = [np.flatnonzero(groups.membership == at) for at in range(len(groups.labels))] if groups else []

        def split(values: Array) -> list[Array]:
            return [values, *(values[rows] for rows in members)]

        followed = split(outcomes.time if outcomes.entry is None else outcomes.time - outcomes.entry)
        rows = _counted([len(part) for part in followed], comm)
        time_at_risk = comm.sum([part.sum() for part in followed])
        follow_up = _numbers(followed, comm)
        del followed
        events = _counted([np.count_nonzero(part) for part in split(outcomes.event)], comm)

        names = [name for name in blocks.schema.names if not groups or name != groups.name]
        covariates = {
            term.name: _levels(split(values), term.levels, comm) if term.levels else _numbers(split(values), comm)
            for term, values in term_values(blocks, names)
        }
    labels = [ALL_ROWS, *(groups.labels if groups else ())]
    return BaselineTable(groups.name if groups else None, labels, rows, events, time_at_risk, follow_up, covariates)


def _numbers(parts: Sequence[Floats], comm: Comm) -> Numbers:
    """With d = x - median, which is small even where x is 1e9 + noise, and m the mean of d over n cells:

    mean = median + m
    sd^2 = (sum(d^2) - n m^2) / (n - 1)
    """
    rows = _counted([len(part) for part in parts], comm)
    parts = [_without_missing(part) for part in parts]
    count = _counted([len(part) for part in parts], comm)
    least, lower, median, upper, greatest = quantiles(parts, [0, 0.25, 0.5, 0.75, 1], comm).T

    deviations = (part - centre for part, centre in zip(parts, median, strict=True))
    total, squares = comm.sum([(each.sum(), each @ each) for each in deviations]).T
    shift = _ratio(total, count)
    mean = median + shift
    sd = np.sqrt(_ratio(squares - count * shift**2, count - 1))

    zeros, ones = _counted([[np.count_nonzero(part == value) for part in parts] for value in (0, 1)], comm)
    is_binary = count[0] > 0 and zeros[0] + ones[0] == count[0]
    is_skewed = abs(_skewness(parts[0], mean[0], sd[0], count[0], comm)) > SKEWED
    return Numbers(
        count, rows - count, mean, sd, least, lower, median, upper, greatest, is_skewed, ones if is_binary else None
    )


def _skewness(values: Floats, mean: float, sd: float, count: int, comm: Comm) -> float:
    """The mean of z^3, for z = (x - mean) / sd."""
    z = (values - mean) / sd if sd > 0 else np.zeros(0)
    return float(comm.sum(np.square(z) @ z)) / max(count, 1)


def _levels(parts: Sequence[Floats], levels: Sequence[str], comm: Comm) -> Levels:
    """Missing cells are counted after the last level."""
    codes = (np.nan_to_num(part, nan=len(levels)).astype(np.int64) for part in parts)
    counts = _counted([np.bincount(each, minlength=len(levels) + 1) for each in codes], comm).T
    shown = [at for at, level in enumerate(levels) if level != MISSING_LEVEL]
    return Levels([levels[at] for at in shown], counts[shown], counts[-1])


def _without_missing(values: Floats) -> Floats:
    missing = np.isnan(values)
    return values[~missing] if missing.any() else values


def _counted(local: ArrayLike, comm: Comm) -> Ints:
    return comm.sum(local).astype(np.int64)


def _ratio(numerator: Array, denominator: Ints) -> Floats:
    """NaN where there are too few cells."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
