"""The terms of the Brier score at many times, with no table of rows x times but the predictions."""

from mpisurv.arrays import Array, Bools, Floats
from mpisurv.kernels.compile import BYTES, FLAGS, MATRIX, OUT_VECTOR, VECTOR, kernel


@kernel(MATRIX, BYTES, BYTES, FLAGS, VECTOR, VECTOR, VECTOR, VECTOR, OUT_VECTOR, OUT_VECTOR)
def sum_errors(
    survival: Floats,
    entries: Array,
    exits: Array,
    event: Bools,
    weight: Floats,
    mass: Floats,
    followed: Floats,
    shares: Floats,
    by_row: Floats,
    by_node: Floats,
) -> None:
    """A row is followed at the nodes from its entry to before its exit, and has ended at the later ones.

    term = weight x followed x (1 - survival)^2 while followed, and then mass x (survival - had no event)^2.
    `by_row` gets each row's terms @ shares, and `by_node` gains each node's sum.
    """
    for row in range(len(survival)):
        curve, total = survival[row], 0.0
        for node in range(entries[row], exits[row]):
            term = weight[row] * followed[node] * (1 - curve[node]) ** 2
            by_node[node] += term
            total += shares[node] * term
        truth = 0.0 if event[row] else 1.0
        for node in range(exits[row], len(curve)):
            term = mass[row] * (curve[node] - truth) ** 2
            by_node[node] += term
            total += shares[node] * term
        by_row[row] = total
