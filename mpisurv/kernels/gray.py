"""The sums of Gray's test, in one scan forward through time.

For group k, with Y at risk, event-free survival S and incidence F_k, let h_k = Y_k / S_k(t-), h be their sum, and
p = h_k / h over the groups. At d events the pooled incidence F rises by dF = d / h. With the vectors

    a_k = h_k (unit_k - p)        c_k(t) = sum over u > t of e(u) a_k(u),    e = dF / (1 - F(u-))

the variance is the sum over times and k of  alpha a a' + beta (a c' + c a') + gamma c c', where

    alpha = dF / h_k x ties       beta = alpha (1 - rho)       rho = (1 - F) / S_k, or 0 if S_k = 0
    gamma = alpha (1 - rho)^2 + rho^2 x competing_k / h_k^2 x ties

c looks ahead, so the sums are swapped. With Gamma_k the sum of the earlier gamma, and W_k that of the earlier
(beta + e Gamma_k) a_k, the variance is U + U', where U is the sum of a_k m_k' and

    m_k = (alpha + e^2 Gamma_k) a_k / 2 + e W_k

That takes groups^2 steps at each event, and no table of times.
"""

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.compile import INDICES, INT, OUT_MATRIX, OUT_VECTOR, VECTOR, kernel

# The rows of the state, each with a column for each group. The pooled F is the same in all, and W takes the last rows.
AT_RISK, FREE, INCIDENCE, POOLED, GAMMA, W = range(6)


@kernel(INDICES, INDICES, INDICES, VECTOR, INT, OUT_MATRIX, OUT_VECTOR, OUT_MATRIX)
def scan(
    place: Ints, group: Ints, status: Ints, change: Floats, cause: int, state: Floats, score: Floats, half: Floats
) -> None:
    """Carry `state` through records in order of place, and add to the `score` and to `half`, which is U.

    A record is a change in a group's number at risk: up at the start of a stratum, and down at a time. Its status is
    -1 for censoring, or else a cause. A state with no rows for W is carried sooner, and gives no U.
    """
    groups = len(score)
    events = np.zeros(groups)  # at this place, as are the next two
    competing = np.zeros(groups)
    left = np.zeros(groups)
    h = np.zeros(groups)
    sum_of_hm = np.zeros(groups)  # of h_k m_k, over k
    for i in range(len(place)):
        left[group[i]] -= change[i]
        if change[i] < 0 and status[i] == cause:
            events[group[i]] -= change[i]
        elif change[i] < 0 and status[i] >= 0:
            competing[group[i]] -= change[i]
        if i + 1 < len(place) and place[i + 1] == place[i]:
            continue
        # The place is complete.
        if change[i] > 0:  # a new stratum
            state[:] = 0.0
            state[FREE] = 1.0

        d = 0.0
        total = 0.0  # h
        exposed = 0.0  # the sum of h_k (1 - F_k), by which the events are expected to be shared
        for k in range(groups):
            h[k] = state[AT_RISK, k] / state[FREE, k] if state[AT_RISK, k] > 0 else 0.0
            d += events[k]
            total += h[k]
            exposed += h[k] * (1 - state[INCIDENCE, k])
            sum_of_hm[k] = 0.0
        rise = d / total if d else 0.0  # dF
        spared = 1 - state[POOLED, 0]  # 1 - F(u-)
        e = rise / spared if abs(spared) > 1e-12 else 0.0
        has_terms = d > 0 and len(state) > W

        for k in range(groups):
            if h[k] > 0 and d + competing[k] > 0:
                at_risk = state[AT_RISK, k]
                before = state[FREE, k]  # S_k
                after = before * (at_risk - events[k] - competing[k]) / at_risk
                rho = (spared - rise) / after if after > 0 else 0.0
                alpha = rise / h[k] * (1 - (d - 1) / (total * before - 1) if d > 1 else 1.0)
                ties = 1 - (competing[k] - 1) / (at_risk - 1) if competing[k] > 1 else 1.0
                if has_terms:
                    into_m = (alpha + e * e * state[GAMMA, k]) / 2
                    into_w = alpha * (1 - rho) + e * state[GAMMA, k]
                    for g in range(groups):
                        a = h[k] * ((g == k) - h[g] / total)
                        hm = h[k] * (into_m * a + e * state[W + k, g])
                        half[k, g] += hm
                        sum_of_hm[g] += hm
                        state[W + k, g] += into_w * a
                score[k] += events[k] - d * h[k] * (1 - state[INCIDENCE, k]) / exposed
                state[GAMMA, k] += alpha * (1 - rho) ** 2 + rho**2 * competing[k] / h[k] ** 2 * ties
                state[INCIDENCE, k] += events[k] / h[k]
                state[FREE, k] = after
            state[POOLED, k] += rise
            state[AT_RISK, k] -= left[k]
            events[k] = competing[k] = left[k] = 0.0
        if has_terms:  # a_k m_k' has the part h_k unit_k m_k', added above, and this one, -p h_k m_k'
            for k in range(groups):
                for g in range(groups):
                    half[k, g] -= h[k] / total * sum_of_hm[g]
