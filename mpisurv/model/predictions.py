"""Predictions for every row, brought to rank 0 a batch at a time."""

from collections.abc import Iterator, Mapping

import numpy as np

from mpisurv import progress
from mpisurv.arrays import Array, Floats
from mpisurv.dataset.blocks import Blocks
from mpisurv.model.model import Model

BATCH_ROWS = 100_000


def predictions(model: Model, linear_predictor: Floats, at: Mapping[str, float]) -> dict[str, Array]:
    """Columns by name. `at` maps each time's label to its value."""
    median = model.curve.median(linear_predictor)
    return {
        "linear_predictor": linear_predictor,
        "median_time": median,
        "median_extrapolated": (median > model.follow_up).astype(np.int8),
        **{f"survival_at_{label}": model.curve.survival(linear_predictor, time) for label, time in at.items()},
    }


def in_row_order(blocks: Blocks, linear_predictor: Floats) -> Iterator[tuple[dict[str, Array], Floats]]:
    """On rank 0, each batch's row labels and linear predictors; on the others, nothing. Collective."""
    comm = blocks.comm
    labels = {"row": np.concatenate([np.empty(0, np.int64), *(part.rows.numbers() for part in blocks.parts)])}
    if (ids := blocks.ids()) is not None:
        labels["id"] = ids
    done = 0
    for rank, rows in enumerate(comm.collect(len(blocks))):
        for start in range(0, rows, BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            mine = ({name: values[batch] for name, values in labels.items()}, linear_predictor[batch])
            yield from filter(None, comm.to_root(mine if rank == comm.rank else None))
            done += min(BATCH_ROWS, rows - start)
            progress.advance(done, blocks.sample.rows)
