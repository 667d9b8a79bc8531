"""The concordance in a fit's summary. It has no interval, and so costs a tenth of the one that `score` gives."""

import numpy as np

from mpisurv.data.blocks import Blocks
from mpisurv.job import progress
from mpisurv.metrics.pairs import count_pairs
from mpisurv.model.curves import Predictor
from mpisurv.model.fit import Remarks
from mpisurv.model.model import Model

MOST_ROWS = 2_000_000  # of more, a sample this large settles three decimals


def fitted_concordance(model: Model, blocks: Blocks, remarks: Remarks) -> float | None:
    """Harrell's, within any strata, in the rows that the model was fitted to. Collective."""
    if not (model.converged and len(model.slopes)):
        return None
    with progress.stage("concordance"):
        if blocks.sample.rows > MOST_ROWS:
            blocks = blocks.select(blocks.every(-(-blocks.sample.rows // MOST_ROWS)))
            remarks.details["concordance_rows"] = blocks.sample.rows
        risk = model.risk(Predictor(model.linear_predictor(blocks)))
        if blocks.strata is None:
            counts = count_pairs(blocks.outcomes, risk, blocks.comm)
        else:
            order = np.argsort(blocks.strata)
            edges = np.searchsorted(blocks.strata[order], np.arange(1, len(blocks.schema.strata or ())))
            counts = np.sum(
                [count_pairs(blocks.outcomes[rows], risk[rows], blocks.comm) for rows in np.split(order, edges)], axis=0
            )
        lower, tied, total = blocks.comm.sum(counts)
    return float((lower + tied / 2) / total) if total else None
