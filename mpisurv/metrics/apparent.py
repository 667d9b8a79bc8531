"""The concordance in a fit's summary. It has no interval, and so costs a tenth of the one that `score` gives."""

import math
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import MAX_STRATA
from mpisurv.job import progress
from mpisurv.metrics.pairs import NO_PAIRS, count_pairs
from mpisurv.model.curves import Predictor
from mpisurv.model.fit import Remarks
from mpisurv.model.model import FINE_GRAY, Model
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import union

MOST_ROWS = 2_000_000  # of more, a sample this large settles three decimals


def fitted_concordance(model: Model, blocks: Blocks, remarks: Remarks) -> float | None:
    """Harrell's, with any weights and within any strata, in the rows that the model was fitted to. Collective.

    It takes competing events as the fit does: as censored or, for Fine and Gray, as at risk for ever.
    """
    if not (model.converged and len(model.slopes)):
        return None
    with progress.stage("concordance"):
        predictor = model.linear_predictor(blocks)  # of all rows, which is quicker than picking some out
        if blocks.sample.rows > MOST_ROWS:
            chosen = _sample(blocks, stride=math.ceil(blocks.sample.rows / MOST_ROWS))
            blocks = blocks.select(chosen)
            predictor = predictor[chosen]
            remarks.details["concordance_rows"] = blocks.sample.rows
        risk = model.risk(Predictor(predictor))
        outcomes = blocks.outcomes
        if model.method == FINE_GRAY and outcomes.competing is not None:
            outcomes = replace(outcomes, time=np.where(outcomes.competing > 0, np.inf, outcomes.time))
        return harrell(outcomes, risk, blocks.comm, blocks.strata)


def harrell(outcomes: Outcomes, risk: Floats, comm: Comm, strata: Ints | None) -> float | None:
    """Within any strata. None if no pair can be compared. Collective."""
    lower, tied, total = comm.sum(count_pairs(outcomes, risk, comm, strata))
    return float((lower + tied / 2) / total) if total > NO_PAIRS else None


def _sample(blocks: Blocks, stride: int) -> Bools:
    """Whole strata if they are small, since a sample of their rows would hold few pairs. Collective."""
    if blocks.schema.many_strata and blocks.strata is not None:
        chosen = blocks.strata % stride == 0
        if union(blocks.strata[chosen], blocks.comm, MAX_STRATA) is None:
            return chosen
    return blocks.every(stride)
