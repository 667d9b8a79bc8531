"""What a fit needs of each row after its coefficients are known, from one reading of the row."""

from mpisurv.arrays import Floats
from mpisurv.kernels.compile import MATRIX, OUT_VECTOR, VECTOR, kernel


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, VECTOR, OUT_VECTOR, OUT_VECTOR, OUT_VECTOR)
def two_fits_and_lengths(
    x: Floats,
    centre: Floats,
    precision: Floats,
    slopes: Floats,
    other_slopes: Floats,
    fitted: Floats,
    other_fitted: Floats,
    lengths: Floats,
) -> None:
    """With d = x - centre: fitted = d @ slopes, other_fitted = d @ other_slopes, and lengths = d^2 @ precision."""
    for i in range(len(x)):
        row = x[i]
        one = other = length = 0.0
        for j in range(len(row)):
            gap = row[j] - centre[j]
            one += gap * slopes[j]
            other += gap * other_slopes[j]
            length += gap * gap * precision[j]
        fitted[i] = one
        other_fitted[i] = other
        lengths[i] = length
