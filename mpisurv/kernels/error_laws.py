"""Log-likelihoods of standardised residuals under the parametric error laws."""

import math

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.kernels.compile import FLAGS, INT, OUT_VECTOR, VECTOR, kernel

EXTREME_VALUE, NORMAL, LOGISTIC = range(3)
LAWS = {"weibull": EXTREME_VALUE, "lognormal": NORMAL, "loglogistic": LOGISTIC}
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
TABLE_REACH, NODES_PER_UNIT, DEGREE = 6, 64, 7  # which leave an error of about 1e-15


def _normal_tail_table() -> Floats:
    """Taylor's coefficients of l(z) = log S(z) at evenly spaced nodes, as (nodes, DEGREE + 1).

    The hazard h = -l' satisfies h' = h (h - z), which gives each of its coefficients from those before it.
    """
    z = np.arange(-TABLE_REACH * NODES_PER_UNIT, TABLE_REACH * NODES_PER_UNIT + 1) / NODES_PER_UNIT
    beyond = np.array([math.erfc(abs(each) / math.sqrt(2)) / 2 for each in z])
    log_survival = np.where(z < 0, np.log1p(-beyond), np.log(beyond))
    hazard = [np.exp(-z * z / 2 - LOG_ROOT_2PI - log_survival)]
    for k in range(DEGREE - 1):
        of_square = sum(hazard[j] * hazard[k - j] for j in range(k + 1))
        of_product = z * hazard[k] + (hazard[k - 1] if k else 0)
        hazard.append((of_square - of_product) / (k + 1))
    return np.column_stack([log_survival, *(-term / (k + 1) for k, term in enumerate(hazard))])


NORMAL_TAIL = _normal_tail_table()  # several times as quick as erfc, exp and log


@kernel(VECTOR, FLAGS, OUT_VECTOR, OUT_VECTOR, OUT_VECTOR)
def _normal(residuals: Floats, event: Bools, value: Floats, slope: Floats, curvature: Floats) -> None:
    """All rows as events, and then the censored ones again. A branch on the event would cost more than either."""
    censored = np.empty(len(residuals), np.int64)
    count = 0
    for i in range(len(residuals)):
        z = residuals[i]
        value[i] = -z * z / 2 - LOG_ROOT_2PI
        slope[i], curvature[i] = -z, 1.0
        censored[count] = i
        count += not event[i]
    for i in censored[:count]:
        z = residuals[i]
        if abs(z) < TABLE_REACH:
            node = int((z + TABLE_REACH) * NODES_PER_UNIT + 0.5)
            gap = z - (node / NODES_PER_UNIT - TABLE_REACH)
            series = first = half_second = 0.0
            for k in range(DEGREE, -1, -1):  # Horner's rule, with two derivatives
                half_second = half_second * gap + first
                first = first * gap + series
                series = series * gap + NORMAL_TAIL[node, k]
            value[i] = series
            slope[i], curvature[i] = first, -2 * half_second
        elif z < 30:
            surviving = math.erfc(z / math.sqrt(2)) / 2
            hazard = math.exp(-z * z / 2 - LOG_ROOT_2PI) / surviving
            value[i] = math.log(surviving)
            slope[i], curvature[i] = -hazard, hazard * (hazard - z)
        else:  # the tail would underflow, so take the hazard from its continued fraction
            excess = 1 / (z + 2 / (z + 3 / (z + 4 / z)))
            value[i] = -z * z / 2 - LOG_ROOT_2PI - math.log(z + excess)
            slope[i], curvature[i] = -z - excess, (z + excess) * excess


@kernel(INT, VECTOR, FLAGS, OUT_VECTOR, OUT_VECTOR, OUT_VECTOR)
def log_likelihood(law: int, residuals: Floats, event: Bools, value: Floats, slope: Floats, curvature: Floats) -> None:
    """Each row's log density if it is an event, or else its log survival; the derivative; and minus the second."""
    if law == NORMAL:
        _normal(residuals, event, value, slope, curvature)
        return
    for i in range(len(residuals)):
        z, seen = residuals[i], 1.0 if event[i] else 0.0
        if law == EXTREME_VALUE:
            hazard = math.exp(z)
            value[i] = seen * z - hazard
            slope[i], curvature[i] = seen - hazard, hazard
        else:
            small = math.exp(-abs(z))
            failed = (1.0 if z > 0 else small) / (1 + small)
            value[i] = seen * z - (1 + seen) * (max(z, 0.0) + math.log1p(small))
            slope[i], curvature[i] = seen - (1 + seen) * failed, (1 + seen) * small / (1 + small) ** 2
