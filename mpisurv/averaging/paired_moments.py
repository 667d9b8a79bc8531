"""The moments of the rows under two weightings, from one reading of each row. Every averaged fit starts with these."""

from dataclasses import replace

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks, Part
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.averaging import pack_twice
from mpisurv.numerics.moments import NARROW, PACKED_ROWS, Moments, add_outer

WIDE = 500  # columns, past which the products take nearly all the time, and their matrices the memory


def paired_moments(blocks: Blocks, response: Floats, first: Array, second: Array) -> list[list[Moments]]:
    """As `passes.part_moments`, but quicker where reading the rows is much of the work. Collective."""
    if not NARROW < len(blocks.schema.columns) <= WIDE:
        return passes.part_moments(blocks, response, [first, second])
    with np.errstate(invalid="ignore", over="ignore"):
        by_part = [_of_part(blocks, part, response, first, second) for part in blocks.parts]
    if blocks.comm.any(not all(np.isfinite(moments.scatter).all() for pair in by_part for moments in pair)):
        passes.refuse_bad_cells(blocks)
    return [[of_first for of_first, _ in by_part], [of_second for _, of_second in by_part]]


def event_and_all_moments(blocks: Blocks, response: Floats, outcomes: Outcomes) -> tuple[Moments, Moments]:
    """Of the events and of all rows, for the cost of one X'X. The events' `rows` add up any counts. Collective."""
    kinds = [kind if outcomes.weight is None else kind * outcomes.weight for kind in (outcomes.event, ~outcomes.event)]
    events, censored = (passes.pooled(blocks, parts) for parts in paired_moments(blocks, response, *kinds))
    everyone = events + censored
    if outcomes.is_counted:
        events = replace(events, rows=round(events.weight))
    return events, everyone


def _of_part(blocks: Blocks, part: Part, response: Floats, first: Array, second: Array) -> list[Moments]:
    """NaN if a cell of any row is not finite. Each array here has a line for each weighting."""
    width = len(blocks.schema.columns)
    origins = np.zeros((2, width + 1))
    packed = np.empty((2, PACKED_ROWS, width + 2))
    products = np.zeros((2, width + 2, width + 2))  # of [x - origin, response - origin, 1]
    counts = np.zeros(2, np.int64)
    for rows, x in blocks.tiles(part):
        y = response[rows]
        weights = np.array([first[rows], second[rows]], float)
        for line in np.flatnonzero(counts == 0).tolist():
            if total := weights[line].sum():  # the first rows' mean is near enough that of all to lose nothing
                origins[line] = np.append(weights[line] @ x, weights[line] @ y) / total
        start = 0
        while start < len(x):
            start, filled, is_finite = pack_twice(x, y, weights, origins, start, packed)
            for line, count in enumerate(filled):
                some = packed[line, :count]
                products[line] += some.T @ some  # NumPy hands this form to BLAS syrk
            counts += filled
            if not is_finite:
                products[:] = np.nan
    return list(map(_about_mean, products, origins, counts.tolist()))


def _about_mean(products: Floats, origin: Floats, rows: int) -> Moments:
    weight = products[-1, -1]
    if weight == 0:
        return Moments.empty(len(origin) - 1)
    sums = products[-1, :-1]
    scatter = products[:-1, :-1].copy()
    add_outer(scatter, sums, -sums / weight)
    return Moments(rows, weight, origin + sums / weight, scatter)
