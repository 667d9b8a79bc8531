"""The range of each column."""

from mpisurv.arrays import Floats
from mpisurv.kernels.compile import MATRIX, OUT_VECTOR, kernel


@kernel(MATRIX, OUT_VECTOR, OUT_VECTOR)
def widen(x: Floats, least: Floats, greatest: Floats) -> None:
    """To take in the rows of this tile."""
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            least[j] = x[i, j] if x[i, j] < least[j] else least[j]
            greatest[j] = x[i, j] if x[i, j] > greatest[j] else greatest[j]
