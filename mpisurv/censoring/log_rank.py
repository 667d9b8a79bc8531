"""The log-rank test of equal survival in several groups, as R's `survdiff`."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.timeline import Timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.parallel.comm import Comm


@dataclass(frozen=True)
class LogRank:
    expected: Floats  # events in each group, if survival were equal
    test: ChiSquare


def log_rank(outcomes: Outcomes, times: Timeline, membership: Ints, groups: int, comm: Comm) -> LogRank:
    """Collective. A sum over times and groups is taken row by row, so no table of times x groups is formed."""
    at_risk, events = np.maximum(times.at_risk(), 1), times.events

    def exposed(terms: Floats) -> Floats:
        """For each group, the sum over times of the term x the group's number at risk."""
        return comm.sum(np.bincount(membership, times.while_at_risk(terms), groups))

    expected = exposed(events / at_risk)
    spread = events * (at_risk - events) / np.maximum(at_risk - 1, 1) / at_risk  # hypergeometric
    shared = [exposed(spread * times.at_risk_among(membership == group) / at_risk) for group in range(groups)]
    own = exposed(spread)
    values, vectors = np.linalg.eigh(np.diag(own) - np.array(shared))
    free = values > 1e-10 * own.sum()
    excess = comm.sum(np.bincount(membership, outcomes.event, groups)) - expected
    return LogRank(expected, ChiSquare(float(np.sum((excess @ vectors[:, free]) ** 2 / values[free])), int(free.sum())))
