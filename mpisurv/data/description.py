"""What a data set holds, in a few numbers."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.design.schema import Schema
from mpisurv.job import progress
from mpisurv.kernels.tiles import all_finite


@dataclass(frozen=True)
class Description:
    sample: Sample
    schema: Schema
    shortest: float
    longest: float
    time_at_risk: float
    zero_times: int
    late_entries: int
    least: Floats  # of each column, as are the next two
    mean: Floats
    greatest: Floats


def describe(blocks: Blocks) -> Description:
    """One pass. Collective."""
    comm, time, width = blocks.comm, blocks.outcomes.time, len(blocks.schema.columns)
    entry = np.zeros(0) if blocks.outcomes.entry is None else blocks.outcomes.entry
    least, total, greatest, finite = np.full(width, np.inf), np.zeros(width), np.full(width, -np.inf), True
    with progress.stage("scanning"):
        for _, x in blocks.tiles():
            if finite := finite and all_finite(x):
                least, total, greatest = (np.minimum(least, x.min(0)), total + x.sum(0), np.maximum(greatest, x.max(0)))
    if comm.any(not finite):
        passes.refuse_bad_cells(blocks)
    return Description(
        blocks.sample,
        blocks.schema,
        shortest=comm.extent(time)[0],
        longest=blocks.longest_time(),
        time_at_risk=float(comm.sum(time.sum() - entry.sum())),
        zero_times=comm.count(np.count_nonzero(time == 0)),
        late_entries=comm.count(np.count_nonzero(entry)),
        least=-comm.max(-least),
        mean=comm.sum(total) / blocks.sample.rows,
        greatest=comm.max(greatest),
    )
