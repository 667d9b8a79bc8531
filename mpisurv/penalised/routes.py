"""Where the rows are held. Tall data stay spread over the ranks. Wide data are gathered, and the folds dealt out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.adjusters import with_terms
from mpisurv.data.blocks import Blocks
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.penalised.columns import Standardiser
from mpisurv.penalised.loss import ALL, Loss, Objective, in_place

AnyLoss = TypeVar("AnyLoss", bound=Loss)
# From the rows, each one's fold, each fit's N, and whether the rows are gathered.
LossMaker = Callable[[Blocks, Ints, Floats, bool], AnyLoss]

MOST_DOUBLE_CELLS = 5_000_000  # a larger x is held in float32, which halves its memory and the time of a pass
MOST_GATHERED_CELLS = 500_000_000  # 2 GB
SLAB_CELLS = 4_000_000  # that are gathered at once


@dataclass(frozen=True)
class Held(Generic[AnyLoss]):
    """Standardised rows and their loss, ready to fit."""

    x: Array  # (rows that the loss holds, p)
    loss: AnyLoss
    rows: Blocks  # the outcomes, as the loss was given them
    is_gathered: bool
    sharers: Comm  # the ranks that each hold all the rows

    @classmethod
    def of(
        cls,
        blocks: Blocks,
        standardiser: Standardiser,
        membership: Ints,
        fold_count: int,
        route: str,
        loss_of: LossMaker[AnyLoss],
    ) -> Self:
        """Collective."""
        comm = blocks.comm
        rows = blocks.sample.rows
        width = blocks.schema.width
        dtype = np.float64 if rows * width <= MOST_DOUBLE_CELLS else np.float32
        weights = blocks.outcomes.weights
        own_sizes = [weights.sum(where=membership != fold) for fold in (*range(fold_count), ALL)]
        sizes = comm.broadcast(comm.sum(own_sizes))
        tiles = standardiser.tiles(blocks, dtype)
        is_wide = rows < 2 * width and rows * width <= MOST_GATHERED_CELLS
        if route != "gather" and not (route == "auto" and is_wide):
            loss = loss_of(blocks, membership, sizes, False)
            return cls(loss.arranged(tiles, width, dtype), loss, blocks, is_gathered=False, sharers=SERIAL)

        x = _gathered(in_place(tiles, len(blocks), width, dtype, order="F"), rows, comm)
        whole = _outcomes_of_all(blocks)
        loss = loss_of(whole, comm.concatenate(membership), sizes, True)
        return cls(x, loss, whole, is_gathered=True, sharers=comm)

    @property
    def objective(self) -> Objective:
        return Objective(self.x, self.loss)


def _gathered(own: Array, rows: int, comm: Comm) -> Array:
    """Column by column in memory, since working sets are picked from it again and again. Collective."""
    if comm.size == 1:
        return own
    x = np.empty((rows, own.shape[1]), own.dtype, order="F")
    step = max(1, SLAB_CELLS // rows)
    for start in range(0, own.shape[1], step):
        x[:, start : start + step] = comm.concatenate(own[:, start : start + step])
    return x


def _outcomes_of_all(blocks: Blocks) -> Blocks:
    """As the data of one process, with no columns. Collective."""
    whole = with_terms(blocks, []).gathered()
    if whole.strata is None or not blocks.schema.many_strata:
        return whole
    return replace(whole, strata=np.unique(whole.strata, return_inverse=True)[1])  # positions, in place of keys
