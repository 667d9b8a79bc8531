"""Many small symmetric systems at once."""

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.kernels.compile import FLAG_MATRIX, INDICES, MATRIX, OUT_MATRIX, kernel


@kernel(MATRIX, FLAG_MATRIX, INDICES, OUT_MATRIX)
def solve_subsets(gram: Floats, included: Bools, order: Ints, sides: Floats) -> None:
    """Overwrite each row of `sides` with the solution of gram[S, S] b = side[S], and zeros outside S.

    S is the same row of `included`. Columns are taken in `order`, and consecutive subsets share the
    Cholesky rows of their common start, so a nested sequence costs one factorisation.
    """
    size = len(gram)
    factor = np.empty((size, size))  # L, with L L' = gram[S, S]
    chosen = np.empty(size, np.int64)  # the columns of S, in order
    previous = 0  # how many the last subset had
    work = np.empty(size)
    for m in range(len(included)):
        count = shared = 0
        for column in order:
            if included[m, column]:
                if shared == count < previous and chosen[count] == column:
                    shared += 1
                chosen[count] = column
                count += 1
        previous = count

        for i in range(shared, count):  # the new rows of L
            for j in range(i + 1):
                rest = gram[chosen[i], chosen[j]]
                for k in range(j):
                    rest -= factor[i, k] * factor[j, k]
                factor[i, j] = np.sqrt(rest) if i == j else rest / factor[j, j]
        for i in range(count):  # L work = side
            rest = sides[m, chosen[i]]
            for k in range(i):
                rest -= factor[i, k] * work[k]
            work[i] = rest / factor[i, i]
        sides[m] = 0.0
        for i in range(count - 1, -1, -1):  # L' b = work
            solved = sides[m, chosen[i]] = work[i] / factor[i, i]
            for k in range(i):
                work[k] -= factor[i, k] * solved
