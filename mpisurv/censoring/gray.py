"""Gray's test of equal cumulative incidence in several groups, as R's `cuminc`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.log_rank import changes_at_risk, equality_test
from mpisurv.censoring.timeline import numbered
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.gray import AT_RISK, FREE, GAMMA, INCIDENCE, W, scan
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.parallel.comm import Comm

# The parts of the scan's state. What each gains depends only on those before it.
LAYERS = (slice(AT_RISK, FREE), slice(FREE, INCIDENCE), slice(INCIDENCE, GAMMA), slice(GAMMA, W), slice(W, None))


def gray(
    outcomes: Outcomes, causes: int, strata: Ints | None, membership: Ints, groups: int, comm: Comm
) -> list[ChiSquare]:
    """For the event, and then for each competing cause. The rows must all enter at zero. Collective.

    Strata are laid end to end on one line, of which each rank scans a stretch. Their scores and variances add up.
    """
    assert outcomes.competing is not None
    kinds = causes + 2
    kind = np.where(outcomes.of_any_cause.event, outcomes.competing.astype(np.int64) + 1, 0)
    strata = np.zeros(len(outcomes), np.int64) if strata is None else numbered(strata, comm)[0]
    place, cell, change, _ = changes_at_risk(outcomes, strata, membership * kinds + kind, groups * kinds, comm)
    order = np.argsort(place, kind="stable")
    group, status, change = cell[order] // kinds, cell[order] % kinds - 1, change[order]
    scanned = partial(scan, place[order], group, status, change)

    tests = []
    for cause in range(causes + 1):
        state = _at_start(partial(scanned, cause), bool(np.any(change > 0)), groups, comm)
        score, half = np.zeros(groups), np.zeros((groups, groups))
        scanned(cause, state, score, half)
        events = -comm.sum(change.sum(where=(status == cause) & (change < 0)))
        tests.append(equality_test(comm.sum(score), comm.sum(half + half.T), float(events)))
    return tests


def _at_start(scanned: Callable[..., None], starts_stratum: bool, groups: int, comm: Comm) -> Floats:
    """The state in which the lower ranks leave the scan. Collective.

    So that none waits for another, all scan once for each layer, from nothing, and then add up what those below gained.
    """
    state = np.zeros((W + groups, groups))
    state[FREE] = 1.0
    for layer in LAYERS if comm.size > 1 else ():
        gained = state[: None if layer.start == W else W].copy()
        scanned(gained, np.zeros(groups), np.zeros((groups, groups)))
        join = np.multiply if layer.start == FREE else np.add
        for is_fresh, gain in comm.collect((starts_stratum, gained[layer]))[: comm.rank]:
            state[layer] = gain if is_fresh else join(state[layer], gain)
    return state
