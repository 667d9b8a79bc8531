"""Predictions for every row, brought to rank 0 a batch at a time."""

from collections.abc import Iterator, Mapping

import numpy as np

from mpisurv.arrays import Array, Bools
from mpisurv.data.batches import in_row_order
from mpisurv.data.blocks import Blocks
from mpisurv.model.model import Model


def predictions(model: Model, blocks: Blocks, at: Mapping[str, float], far: Bools) -> Iterator[dict[str, Array]]:
    """On rank 0, batches of columns in row order; on the others, nothing. Collective.

    `at` maps each time's label to its value, and `far` marks the rows that are out of the model's range.
    """
    predictor, labels = model.predictor(blocks), blocks.labels()

    def columns(batch: slice) -> dict[str, Array]:
        rows = predictor[batch]
        found = {name: column[batch] for name, column in labels.items()}
        found["linear_predictor"] = rows.linear
        if model.has_curves:
            found["median_time"] = median = model.curve.median(rows)
            found["median_extrapolated"] = (median > model.follow_up).astype(np.int8)
            found |= {f"survival_at_{label}": model.curve.survival(rows, time) for label, time in at.items()}
        if rows.spread is not None:
            found["spread"] = rows.spread
        if model.schema.ranges is not None:
            found["out_of_range"] = far[batch].astype(np.int8)
        return found

    return in_row_order(columns, len(blocks), 5 + len(at), blocks.comm)
