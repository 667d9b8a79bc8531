"""The range of each column."""

from mpisurv.arrays import Floats
from mpisurv.kernels.compile import MATRIX, OUT_VECTOR, kernel


@kernel(MATRIX, OUT_VECTOR, OUT_VECTOR)
def widen(x: Floats, least: Floats, greatest: Floats) -> None:
    """To take in the rows of this tile."""
    for i in range(x.shape[0]):
        row = x[i]
        for j in range(len(row)):
            value, lower, upper = row[j], least[j], greatest[j]
            least[j] = value if value < lower else lower
            greatest[j] = value if value > upper else upper
