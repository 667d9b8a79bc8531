"""A checksum of the data in use, which is the same on any number of ranks."""

import numpy as np

from mpisurv.arrays import Array
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.design.keys import mixed
from mpisurv.design.outcomes import Units


def fingerprint(blocks: Blocks, labels: Array) -> str:
    """Of every value, each row's label, and their places. One pass. Collective."""
    outcomes = blocks.outcomes
    first = int(blocks.comm.before(len(blocks), "sum"))

    def checksum(rows: slice, values: Array, salt: int) -> int:
        """Each cell is mixed with its column's number, and each row's sum with the row's. All sums wrap around."""
        bits = np.ascontiguousarray(values, np.int64 if values.dtype.kind == "i" else np.float64).view(np.uint64)
        column_numbers = np.arange(salt, salt + bits.shape[1], dtype=np.uint64)
        row_numbers = np.arange(first + rows.start, first + rows.stop, dtype=np.uint64)
        by_row = mixed(bits + column_numbers).sum(axis=1, dtype=np.uint64)
        return int(mixed(by_row + row_numbers).sum(dtype=np.uint64))

    units = outcomes.units or Units()
    labelled = (blocks.strata, units.cluster, units.stratum, units.drawn, labels)
    weights = (None, outcomes.weight) if outcomes.is_counted else (outcomes.weight, None)
    columns = [outcomes.time, outcomes.event, outcomes.entry, *weights, blocks.offset, *labelled, outcomes.competing]
    columns += [blocks.sites.membership] if blocks.sites else []
    everyone = slice(0, len(blocks))
    # Salted by its role, so that the same numbers in another role are other data.
    total = sum(
        checksum(everyone, column[:, None], 2**40 + role) for role, column in enumerate(columns) if column is not None
    )
    total += sum(checksum(rows, x, 0) for rows, x in blocks.tiles())
    if blocks.schema.image:
        total += sum(checksum(rows, images, 2**41) for rows, images in passes.image_tiles(blocks))
    return f"{sum(blocks.comm.collect(total)) % 2**64:016x}"
