"""Scans of times in sorted order."""

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.compile import INDICES, OUT_INDICES, OUT_VECTOR, kernel


@kernel(OUT_VECTOR, INDICES, OUT_INDICES)
def number_distinct(ordered: Floats, order: Ints, slots: Ints) -> int:
    """Move the distinct values of `ordered` to its front, and give each original row its slot there.

    Returns how many there are.
    """
    count = 0
    for i in range(len(ordered)):
        if count == 0 or ordered[i] != ordered[count - 1]:
            ordered[count] = ordered[i]
            count += 1
        slots[order[i]] = count - 1
    return count
