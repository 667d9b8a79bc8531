"""The passes over x that fits are built from. Each reads a rank's tiles once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.data.blocks import Blocks, Part
from mpisurv.data.paired_moments import PAIRED_WIDTHS, paired_moments
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.kernels import tiles as kernels
from mpisurv.numerics.moments import Moments
from mpisurv.wording import using

MAX_GROUPS = 50


def part_moments(blocks: Blocks, response: Floats, weightings: Sequence[Array]) -> list[list[Moments]]:
    """For each weighting, the moments of [x, response] in each of this rank's parts.

    Collective, because this is also where a missing or infinite cell is found, while it is in cache.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        by_part = [_of_part(blocks, part, response, weightings) for part in blocks.parts]
    if blocks.comm.any(not all(np.isfinite(moments.scatter).all() for found in by_part for moments in found)):
        refuse_bad_cells(blocks)
    return [[found[at] for found in by_part] for at in range(len(weightings))]


def _of_part(blocks: Blocks, part: Part, response: Floats, weightings: Sequence[Array]) -> list[Moments]:
    """For each weighting. The scatter is NaN if a cell of any row is not finite."""
    width = len(blocks.schema.columns)
    if len(weightings) == 2 and width in PAIRED_WIDTHS:
        return paired_moments(blocks, part, response, *weightings)
    found = [Moments.empty(width) for _ in weightings]
    for rows, x in blocks.tiles(part):
        if not kernels.all_finite(x):
            found[0].scatter[:] = np.nan
            break
        for at, weight in enumerate(weightings):
            found[at] = found[at].including(x, response[rows], np.asarray(weight[rows], float))
    return found


def pooled(blocks: Blocks, parts: Sequence[Moments]) -> Moments:
    """The moments of all blocks together. Collective."""
    return sum(parts, Moments.empty(len(blocks.schema.columns))).across(blocks.comm)


def event_and_all_moments(blocks: Blocks, response: Floats, outcomes: Outcomes) -> tuple[Moments, Moments]:
    """Of the events and of all rows, for the cost of one X'X. The events' `rows` add up any counts. Collective."""
    kinds = [kind if outcomes.weight is None else kind * outcomes.weight for kind in (outcomes.event, ~outcomes.event)]
    events, censored = (pooled(blocks, parts) for parts in part_moments(blocks, response, kinds))
    return replace(events, rows=round(events.weight)) if outcomes.is_counted else events, events + censored


def linear_predictor(blocks: Blocks, centre: Floats, slopes: Floats) -> Floats:
    """(x - centre) @ slopes for this rank's rows."""
    centre, slopes, fitted = np.ascontiguousarray(centre), np.ascontiguousarray(slopes), np.empty(len(blocks))
    for rows, x in blocks.stored_tiles():
        blocks.products.multiply(x, centre, slopes, fitted[rows])
    return fitted


def weighted_sum(blocks: Blocks, centre: Floats, values: Floats) -> Floats:
    """values @ (x - centre), over all ranks. Collective."""
    total = np.zeros(len(centre))
    for rows, x in blocks.stored_tiles():
        blocks.products.add_weighted_rows(x, centre, values[rows], total)
    return blocks.comm.sum(total)


def image_tiles(blocks: Blocks) -> Iterator[tuple[slice, Floats]]:
    """One pass over the flattened images. Collective at its end, where any that is not finite is refused."""
    start, bad = 0, np.zeros(len(blocks), bool)
    for part in blocks.parts:
        for tile in part.rows.images():
            rows, start = slice(start, start + len(tile)), start + len(tile)
            bad[rows] = ~(np.abs(tile).max(axis=1) < 1e100)
            if not bad[rows].any():
                yield rows, tile
            progress.advance(start, max(len(blocks), 1))
    blocks.refuse(bad, "image", "has a missing, infinite or enormous pixel", "Correct the file.")


def groups(blocks: Blocks, name: str, most: int = MAX_GROUPS) -> tuple[list[str], Array]:
    """The values that a term takes, and each row's position among them. Collective."""
    index = blocks.schema.names.index(name)
    levels, span = blocks.schema.terms[index].levels, blocks.schema.spans[index]
    codes = np.zeros(len(blocks.schema.columns))
    codes[span] = np.arange(1, len(span) + 1)
    values = linear_predictor(blocks, np.zeros_like(codes), codes)
    if blocks.comm.any(not np.isfinite(values).all()):
        refuse_bad_cells(blocks)
    present = np.unique(blocks.comm.concatenate(np.unique(values)[: most + 1]))
    if len(present) > most:
        raise InputError(f"Column {name!r} has more than {most:,} values, too many groups. Merge some first.")
    labels = [levels[int(value)] if levels else f"{value:.15g}" for value in present]
    return labels, np.searchsorted(present, values)


def refuse_bad_cells(blocks: Blocks) -> None:
    """The slow, thorough look, for when a pass has met something that is not finite. Collective."""
    if blocks.expansion:
        refuse_bad_cells(blocks.stored)
    largest = 1e140  # its square still adds up over any number of rows
    counts = np.zeros(len(blocks.schema.columns), np.int64)
    for _, x in blocks.tiles():
        counts += np.sum(~(np.abs(x) < largest), axis=0)
    for column in np.flatnonzero(blocks.comm.sum(counts))[:1]:
        bad = np.empty(len(blocks), bool)
        for rows, x in blocks.tiles():
            bad[rows] = ~(np.abs(x[:, column]) < largest)
        blocks.refuse(
            bad,
            blocks.schema.columns[column],
            f"is missing, infinite or beyond {largest:g}",
            f"Correct those cells, or leave the column out{using('exclude')}.",
        )
