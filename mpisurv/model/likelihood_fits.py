"""What the fits by maximum likelihood have in common."""

from itertools import compress
from typing import Any

import numpy as np

from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import leave_out
from mpisurv.design.schema import Schema
from mpisurv.errors import counted, listed
from mpisurv.model.fit import Remarks
from mpisurv.numerics.newton import Maximum

START_EVENTS, START_EVENTS_PER_COLUMN = 5000, 200


def warm_start_sample(blocks: Blocks) -> Blocks | None:
    """On large data, a subsample whose fit saves steps on the whole. Collective."""
    event_rows = blocks.comm.count(np.count_nonzero(blocks.outcomes.event))
    stride = event_rows // (START_EVENTS + START_EVENTS_PER_COLUMN * len(blocks.schema.columns))
    return blocks.select(blocks.every(stride)) if stride >= 5 else None


def not_converged(best: Maximum[Any], schema: Schema, remarks: Remarks) -> None:
    if runaways := list(compress(schema.columns, best.unbounded)):
        remarks.details["unbounded"] = runaways
        remarks.not_converged(
            f"The estimate for {listed(runaways)} is unbounded: the likelihood keeps rising as it runs to infinity, "
            "as when the rows that carry a covariate have no event, or it puts the events in perfect order. "
            f"{leave_out(schema)} "
            "But first check it for a wild value, such as a code for missing, which can look the same."
        )
    else:
        remarks.not_converged(
            f"Newton's method had not converged after {counted(best.steps, 'step')}. Try fewer covariates."
        )
