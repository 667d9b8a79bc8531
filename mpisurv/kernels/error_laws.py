"""Log-likelihoods of standardised residuals under the parametric error laws."""

import math

from mpisurv.arrays import Bools, Floats
from mpisurv.kernels.compile import FLAGS, INT, OUT_VECTOR, VECTOR, kernel

EXTREME_VALUE, NORMAL, LOGISTIC = range(3)
LAWS = {"weibull": EXTREME_VALUE, "lognormal": NORMAL, "loglogistic": LOGISTIC}
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


@kernel(INT, VECTOR, FLAGS, OUT_VECTOR, OUT_VECTOR, OUT_VECTOR)
def log_likelihood(law: int, residuals: Floats, event: Bools, value: Floats, slope: Floats, curvature: Floats) -> None:
    """Each row's log density if it is an event, or else its log survival; the derivative; and minus the second."""
    for i in range(len(residuals)):
        z, seen = residuals[i], 1.0 if event[i] else 0.0
        if law == EXTREME_VALUE:
            hazard = math.exp(z)
            value[i] = seen * z - hazard
            slope[i], curvature[i] = seen - hazard, hazard
        elif law == LOGISTIC:
            small = math.exp(-abs(z))
            failed = (1.0 if z > 0 else small) / (1 + small)
            value[i] = seen * z - (1 + seen) * (max(z, 0.0) + math.log1p(small))
            slope[i], curvature[i] = seen - (1 + seen) * failed, (1 + seen) * small / (1 + small) ** 2
        elif event[i]:
            value[i] = -z * z / 2 - LOG_ROOT_2PI
            slope[i], curvature[i] = -z, 1.0
        elif z < 30:
            surviving = math.erfc(z / math.sqrt(2)) / 2
            hazard = math.exp(-z * z / 2 - LOG_ROOT_2PI) / surviving
            value[i] = math.log(surviving)
            slope[i], curvature[i] = -hazard, hazard * (hazard - z)
        else:  # the tail would underflow, so take the hazard from its continued fraction
            excess = 1 / (z + 2 / (z + 3 / (z + 4 / z)))
            value[i] = -z * z / 2 - LOG_ROOT_2PI - math.log(z + excess)
            slope[i], curvature[i] = -z - excess, (z + excess) * excess
