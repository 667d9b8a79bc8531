"""What a data set holds, in a few numbers."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.data.term_values import term_values
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import Schema
from mpisurv.job import progress
from mpisurv.kernels.tiles import all_finite
from mpisurv.numerics.keyed import Keyed
from mpisurv.numerics.sorting import distinct_keys


@dataclass(frozen=True)
class Description:
    sample: Sample
    schema: Schema
    shortest: float
    longest: float
    time_at_risk: float  # of the subjects seen
    strata: int  # how many, or zero
    zero_times: int
    late_entries: int
    missing: Ints  # cells of each column; the next three are of its other cells
    least: Floats
    mean: Floats  # under any weights or counts
    greatest: Floats


def describe(blocks: Blocks, missing_allowed: bool = False) -> Description:
    """One pass. NaN is a missing cell if that is allowed here, or was when the data were converted. Collective."""
    comm = blocks.comm
    time = blocks.outcomes.time
    width = blocks.schema.width
    entry = np.zeros(0) if blocks.outcomes.entry is None else blocks.outcomes.entry
    least = np.full(width, np.inf)
    greatest = np.full(width, -np.inf)
    total = np.zeros(width)
    missing = np.zeros(width, np.int64)
    weight = blocks.outcomes.weight
    weight_present = np.zeros(width)
    with progress.stage("scanning"), np.errstate(invalid="ignore", over="ignore"):
        for rows, x in blocks.tiles():
            least = np.fmin(least, np.fmin.reduce(x))
            greatest = np.fmax(greatest, np.fmax.reduce(x))
            absent = None if all_finite(x) else np.isnan(x)
            if absent is not None:
                missing += absent.sum(0)
                x = np.where(absent, 0, x)
            total += x.sum(0) if weight is None else weight[rows] @ x
            if weight is not None:
                weight_present += weight[rows].sum() if absent is None else weight[rows] @ ~absent
    least = -comm.max(-least)
    greatest = comm.max(greatest)
    missing = comm.sum(missing).astype(np.int64)
    infinite = np.any((least == -np.inf) | (greatest == np.inf))
    if missing_allowed or blocks.schema.options.keep_missing:
        if infinite:
            list(term_values(blocks, blocks.schema.names))  # which refuses those cells, and not the missing ones
    elif infinite or missing.any():
        passes.refuse_bad_cells(blocks)
    present = blocks.sample.rows - missing if weight is None else comm.sum(weight_present)
    least, greatest, present = np.where(present > 0, [least, greatest, present], np.nan)
    return Description(
        blocks.sample,
        blocks.schema,
        shortest=comm.extent(time)[0],
        longest=blocks.longest_time(),
        time_at_risk=float(comm.sum(_time_at_risk(blocks.outcomes.unweighted))),
        strata=_count_strata(blocks),
        zero_times=comm.count(np.count_nonzero(time == 0)),
        late_entries=comm.count(np.count_nonzero(entry)),
        missing=missing,
        least=least,
        mean=comm.sum(total) / present,
        greatest=greatest,
    )


def _time_at_risk(outcomes: Outcomes) -> float:
    def total(times: Floats) -> float:
        return float(times.sum() if outcomes.weight is None else times @ outcomes.weight)

    return total(outcomes.time) - (0 if outcomes.entry is None else total(outcomes.entry))


def _count_strata(blocks: Blocks) -> int:
    """Collective."""
    if blocks.strata is None or not blocks.schema.many_strata:
        return len(blocks.schema.strata or ())
    return Keyed(distinct_keys(blocks.strata)[0], blocks.comm).count
