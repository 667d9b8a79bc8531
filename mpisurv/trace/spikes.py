"""Subjects whose images spike far beyond the others'. A few such can hide all that the images have to tell."""

import math

import numpy as np

from mpisurv.data.blocks import Blocks
from mpisurv.design.images import ImageLayout
from mpisurv.errors import counted, listed
from mpisurv.numerics.quantiles import quantiles
from mpisurv.trace.pixels import PixelRanges
from mpisurv.wording import offered, option

USUAL = 0.9  # the share of the images that stay within the usual range, at each of its ends
FAR = 5  # usual ranges beyond it
MOST_NAMED = 10


def spike_warning(blocks: Blocks, ranges: PixelRanges) -> str:
    """Empty if there are none. Collective."""
    comm = blocks.comm
    negated_low, high = quantiles([-ranges.lowest, ranges.highest], [USUAL], comm)[:, 0]
    reach = FAR * (high + negated_low)
    spikes = (ranges.highest > high + reach) | (-ranges.lowest > negated_low + reach)
    count = comm.count(np.count_nonzero(spikes))
    if not (count and reach > 0):
        return ""

    ids = blocks.ids()
    rows = np.flatnonzero(spikes)[:MOST_NAMED].tolist()
    own = [blocks.row_name(row) if ids is None else str(ids[row]) for row in rows]
    names = [name for some in comm.collect(own) for name in some][:MOST_NAMED]
    more = f" and {count - len(names):,} more" if count > len(names) else ""
    worst = max(comm.extent(np.append(ranges.lowest[spikes], ranges.highest[spikes])), key=abs)
    least, greatest = comm.extent(np.append(ranges.lowest[~spikes], ranges.highest[~spikes]))
    least, greatest = _rounded_outwards(least, greatest)

    layout = blocks.schema.image
    if not offered("clip") or not layout or layout.source_shape is None:
        remedy = "clip the images to that range"
    elif _clips_stored_values(layout):
        remedy = f"read the images again with {option('clip', f'{least:g},{greatest:g}')}"
    else:
        remedy = f"read the images again with {option('clip')}, at the limits of the sound files' own values"
    return (
        f"The images of {counted(count, 'subject')} spike to as much as {worst:.3g}, where all others lie between "
        f"{least:g} and {greatest:g}: {listed(names, most=MOST_NAMED)}{more}. Spikes can hide what the images tell. "
        f"If they are faults, {remedy}, or leave those subjects out."
    )


def _clips_stored_values(layout: ImageLayout) -> bool:
    """Clipping comes before any scaling, and before a volume is smoothed or averaged down."""
    steps = layout.preparation
    is_blurred = bool(steps.smooth) or layout.shape != layout.source_shape
    return steps.scale == "none" and not (layout.is_volume and is_blurred)


def _rounded_outwards(least: float, greatest: float) -> tuple[float, float]:
    """To two figures of their distance."""
    unit = 10.0 ** (math.floor(math.log10(greatest - least)) - 1)
    return math.floor(least / unit) * unit + 0.0, math.ceil(greatest / unit) * unit + 0.0
