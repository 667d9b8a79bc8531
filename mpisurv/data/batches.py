"""Columns of results for every row, brought to rank 0 a batch at a time."""

from collections.abc import Callable, Iterator

from mpisurv.arrays import Array
from mpisurv.job import progress
from mpisurv.parallel.comm import Comm

BATCH_CELLS = 500_000


def in_row_order(
    columns: Callable[[slice], dict[str, Array]], rows: int, width: int, comm: Comm
) -> Iterator[dict[str, Array]]:
    """On rank 0, every rank's batches; on the others, nothing. Collective.

    `columns` gives about `width` of them for some of this rank's `rows`.
    """
    step = max(1, BATCH_CELLS // width)
    sizes = comm.collect(rows)
    done = 0
    for rank, size in enumerate(sizes):
        for start in range(0, size, step):
            yield from filter(None, comm.to_root(columns(slice(start, start + step)) if rank == comm.rank else None))
            done += min(step, size - start)
            progress.advance(done, sum(sizes))
