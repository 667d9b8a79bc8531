"""Predictions for every row, brought to rank 0 a batch at a time."""

from collections.abc import Iterator, Mapping

import numpy as np

from mpisurv.arrays import Array, Bools
from mpisurv.data.blocks import Blocks
from mpisurv.job import progress
from mpisurv.model.model import Model

BATCH_CELLS = 500_000


def predictions(model: Model, blocks: Blocks, at: Mapping[str, float], far: Bools) -> Iterator[dict[str, Array]]:
    """On rank 0, batches of columns in row order; on the others, nothing. Collective.

    `at` maps each time's label to its value, and `far` marks the rows that are out of the model's range.
    """
    comm, predictor = blocks.comm, model.predictor(blocks)
    labels = {"row": np.concatenate([np.empty(0, np.int64), *(part.rows.numbers() for part in blocks.parts)])}
    if (ids := blocks.ids()) is not None:
        labels["id"] = ids

    def columns(batch: slice) -> dict[str, Array]:
        rows = predictor[batch]
        median = model.curve.median(rows)
        return {
            **{name: column[batch] for name, column in labels.items()},
            "linear_predictor": rows.linear,
            "median_time": median,
            "median_extrapolated": (median > model.follow_up).astype(np.int8),
            **{f"survival_at_{label}": model.curve.survival(rows, time) for label, time in at.items()},
            **({} if rows.spread is None else {"spread": rows.spread}),
            **({} if model.schema.ranges is None else {"out_of_range": far[batch].astype(np.int8)}),
        }

    done, step = 0, BATCH_CELLS // (5 + len(at))
    for rank, rows in enumerate(comm.collect(len(blocks))):
        for start in range(0, rows, step):
            yield from filter(None, comm.to_root(columns(slice(start, start + step)) if rank == comm.rank else None))
            done += min(step, rows - start)
            progress.advance(done, blocks.sample.rows)
