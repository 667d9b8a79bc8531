"""A checksum of the data in use, which is the same on any number of ranks."""

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks


def fingerprint(blocks: Blocks, labels: Array) -> str:
    """Of every value, each row's label, and their places. One pass. Collective."""
    outcomes, first = blocks.outcomes, int(blocks.comm.before(len(blocks), "sum"))

    def checksum(rows: slice, values: Floats, salt: int) -> int:
        bits = np.ascontiguousarray(values, np.float64).view(np.uint64)
        by_row = mixed(bits + np.arange(salt, salt + bits.shape[1], dtype=np.uint64)).sum(axis=1, dtype=np.uint64)
        return int(
            mixed(by_row + np.arange(first + rows.start, first + rows.stop, dtype=np.uint64)).sum(dtype=np.uint64)
        )

    columns = [
        column
        for column in (outcomes.time, outcomes.event, outcomes.entry, blocks.strata, labels)
        if column is not None
    ]
    total = checksum(slice(0, len(blocks)), np.column_stack(columns), 2**40)
    total += sum(checksum(rows, x, 0) for rows, x in blocks.tiles())
    if blocks.schema.image:
        total += sum(checksum(rows, images, 2**41) for rows, images in passes.image_tiles(blocks))
    return f"{sum(blocks.comm.collect(total)) % 2**64:016x}"


def mixed(bits: Array) -> Array:
    """Unsigned 64-bit numbers, scrambled so that every bit affects every other (SplitMix64)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
