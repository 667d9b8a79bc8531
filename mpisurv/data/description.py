"""What a data set holds, in a few numbers."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.data.term_values import term_values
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
    missing: Ints  # cells of each column; the next three are of its other cells
    least: Floats
    mean: Floats
    greatest: Floats


def describe(blocks: Blocks, missing_allowed: bool = False) -> Description:
    """One pass. NaN is a missing cell if that is allowed here, or was when the data were converted. Collective."""
    comm, time, width = blocks.comm, blocks.outcomes.time, len(blocks.schema.columns)
    entry = np.zeros(0) if blocks.outcomes.entry is None else blocks.outcomes.entry
    least = np.full(width, np.inf)
    greatest = np.full(width, -np.inf)
    total = np.zeros(width)
    missing = np.zeros(width, np.int64)
    with progress.stage("scanning"), np.errstate(invalid="ignore", over="ignore"):
        for _, x in blocks.tiles():
            least = np.fmin(least, np.fmin.reduce(x))
            greatest = np.fmax(greatest, np.fmax.reduce(x))
            if all_finite(x):
                total += x.sum(0)
            else:
                total += np.nansum(x, 0)
                missing += np.isnan(x).sum(0)
    least, greatest = -comm.max(-least), comm.max(greatest)
    missing = comm.sum(missing).astype(np.int64)
    infinite = np.any((least == -np.inf) | (greatest == np.inf))
    if missing_allowed or blocks.schema.options.keep_missing:
        if infinite:
            list(term_values(blocks, blocks.schema.names))  # which refuses those cells, and not the missing ones
    elif infinite or missing.any():
        passes.refuse_bad_cells(blocks)
    present = blocks.sample.rows - missing
    least, greatest, present = np.where(present > 0, [least, greatest, present], np.nan)
    return Description(
        blocks.sample,
        blocks.schema,
        shortest=comm.extent(time)[0],
        longest=blocks.longest_time(),
        time_at_risk=float(comm.sum(time.sum() - entry.sum())),
        zero_times=comm.count(np.count_nonzero(time == 0)),
        late_entries=comm.count(np.count_nonzero(entry)),
        missing=missing,
        least=least,
        mean=comm.sum(total) / present,
        greatest=greatest,
    )
