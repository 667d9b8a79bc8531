"""Columns whose values are out of keeping with the rest, as those in another unit are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.design.schema import Schema
from mpisurv.errors import counted, listed
from mpisurv.kernels.ranges import widen

SITE_ROWS = 1000  # the first of each site, from which its quartiles come
SITE_CELLS = 10_000_000  # at most
FEWEST_VALUES = 8  # that differ, for a column to be a measurement
LEAST_FACTOR = 2  # between two units; pounds and kilograms differ by 2.2
SURE_FACTOR = 8  # however spread out the values are
APART = 2.5  # interquartile ranges, between the medians of two sites
LEAST_SHIFT = 0.1  # in a linear predictor, and so about a tenth of a hazard or a time
NAMED_COLUMNS = 8


def with_ranges(blocks: Blocks) -> Blocks:
    """With each column's least and greatest value in the schema, where a model will keep them. One pass. Collective."""
    least, greatest = (np.full(len(blocks.schema.columns), bound) for bound in (np.inf, -np.inf))
    for _, x in blocks.tiles():
        widen(x, least, greatest)
    ranges = zip((-blocks.comm.max(-least)).tolist(), blocks.comm.max(greatest).tolist(), strict=True)
    return replace(blocks, schema=replace(blocks.schema, ranges=tuple(ranges)))


def out_of_range(blocks: Blocks, fitted: Schema, slopes: Floats | None = None) -> tuple[Bools, list[str]]:
    """Which of this rank's rows lie far outside what a model saw, and any warning. One pass. Collective.

    Far is past the range by half its width. A measurement that was never near zero is far at a quarter of its least.
    Among thousands of columns nearly every row is far in some. So with `slopes`, as (causes, columns), a row counts
    only if those cells move its prediction: sum(slope * distance past the range) is over LEAST_SHIFT, or is unknown.
    """
    far_rows = np.zeros(len(blocks), bool)
    if not fitted.ranges:
        return far_rows, []
    least, greatest = np.array(fitted.ranges).T
    low, high = least - (greatest - least) / 2, greatest + (greatest - least) / 2
    low = np.where(least > greatest / 100, np.maximum(low, least / 4), low)
    slopes = np.full((1, len(low)), np.nan) if slopes is None else slopes
    is_unknown = np.isnan(slopes[0])
    slopes = np.nan_to_num(slopes)
    blame = np.zeros(len(low))  # of each column: the shifts that it makes in the rows that count
    for rows, x in blocks.tiles():
        far = (x < low) | (x > high)
        some = np.flatnonzero(far.any(axis=1))
        far, x = far[some], x[some]
        past = np.where(far & np.isfinite(x), x - x.clip(least, greatest), 0)  # an infinite cell is refused later
        counts = (np.abs(past @ slopes.T) > LEAST_SHIFT).any(axis=1) | far[:, is_unknown].any(axis=1)
        far_rows[rows][some[counts]] = True
        blame += np.abs(past[counts]).sum(axis=0) * np.abs(slopes).max(axis=0)
        blame[is_unknown & far[counts].any(axis=0)] = np.inf
    blame = blocks.comm.sum(blame)
    worst = np.argsort(-blame, kind="stable")[: min(NAMED_COLUMNS, np.count_nonzero(blame))]
    names = fitted.stored.columns
    columns = [f"{names[at]!r} ({least[at]:.4g} to {greatest[at]:.4g})" for at in worst]
    count, first = blocks.find(far_rows)
    warning = (
        f"In {counted(count, 'row')}, first {first}, values lie far outside those that the model was fitted to: "
        f"{', '.join(columns)}. Are they in the same unit? Such predictions cannot be trusted."
    )
    return far_rows, [warning] if count else []


def quartiles(first_rows: Floats) -> Floats:
    """(3, columns), and NaN for a column that is no measurement."""
    ordered = np.sort(first_rows, axis=0)
    if len(ordered) < 2 * FEWEST_VALUES:
        return np.full((3, ordered.shape[1]), np.nan)
    found = ordered[np.arange(1, 4) * len(ordered) // 4]
    is_measurement = (np.count_nonzero(ordered[1:] != ordered[:-1], axis=0) >= FEWEST_VALUES) & (found[2] > found[0])
    return np.where(is_measurement, found, np.nan)


def unit_warnings(sites: Sequence[str], columns: Sequence[str], by_site: Floats) -> Iterator[str]:
    """From `quartiles`, as (sites, 3, columns). Another unit multiplies the values, and so shifts their logarithms."""
    for at in np.flatnonzero(_may_differ(by_site)).tolist():
        column = columns[at]
        known = np.flatnonzero(np.isfinite(by_site[:, 1, at]))
        lower, median, upper = by_site[known, :, at].T
        if (lower > 0).all():
            size = np.log(median)
            least_gap = np.clip(APART * np.median(np.log(upper / lower)), np.log(LEAST_FACTOR), np.log(SURE_FACTOR))
        else:  # values about zero show their unit only in their spread
            size = np.log(upper - lower)
            least_gap = np.log(SURE_FACTOR)
        usual = np.argsort(size, kind="stable")[(len(known) - 1) // 2]
        odd = np.flatnonzero(np.abs(size - size[usual]) > least_gap)
        if len(odd):
            names = [sites[site] for site in known.tolist()]
            middles = [f"from {lower[site]:.4g} to {upper[site]:.4g} at {names[site]!r}" for site in (odd[0], usual)]
            yield (
                f"Column {column!r} may be in another unit at {listed(names[site] for site in odd)}. The middle half "
                f"of its values lie {middles[0]}, and {middles[1]}. If so, the fit is wrong: convert it to one unit."
            )


@np.errstate(all="ignore")
def _may_differ(by_site: Floats) -> Bools:
    """The columns whose medians, or whose spreads, are far enough apart at some two sites to be worth a look."""
    lower, median, upper = by_site.transpose(1, 0, 2)
    medians, spreads = (np.fmax.reduce(size) / np.fmin.reduce(size) for size in (median, upper - lower))
    return np.where(np.fmin.reduce(lower) > 0, medians > LEAST_FACTOR, spreads > SURE_FACTOR)
