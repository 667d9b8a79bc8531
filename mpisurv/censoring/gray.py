"""Gray's test of equal cumulative incidence in several groups, as R's `cuminc`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.log_rank import changes_at_risk, equality_test
from mpisurv.censoring.stretches import exits_by_stretch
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

    Strata are laid end to end on one line, of which each rank scans a part. Their scores and variances add up.
    With no strata, the line is taken one stretch of time after another.
    """
    states = np.array([_empty_state(groups) for _ in range(causes + 1)])
    lines: Iterable[_Line]
    if strata is None:
        states[:, AT_RISK] = comm.sum(np.bincount(membership, outcomes.weight, groups))
        lines = (
            _Line.of(outcomes[rows], causes, None, membership[rows], groups, comm)
            for rows in exits_by_stretch(outcomes, comm)
        )
    else:
        lines = [_Line.of(outcomes, causes, numbered(strata, comm)[0], membership, groups, comm)]

    scores = np.zeros((causes + 1, groups))
    halves = np.zeros((causes + 1, groups, groups))  # of the variances
    events = np.zeros(causes + 1)
    for line in lines:
        for cause in range(causes + 1):
            state = _at_start(line, cause, states[cause], comm)
            scan(*line, cause, state, scores[cause], halves[cause])
            states[cause] = comm.broadcast(state, root=comm.size - 1)
            events[cause] -= line.change @ ((line.status == cause) & (line.change < 0))
    variances = halves + halves.transpose(0, 2, 1)
    return list(map(equality_test, comm.sum(scores), comm.sum(variances), comm.sum(events)))


class _Line(NamedTuple):
    """This rank's part of it, as `scan` takes it."""

    place: Ints
    group: Ints
    status: Ints  # -1 for censoring, 0 for the event, or a competing cause
    change: Floats

    @classmethod
    def of(cls, rows: Outcomes, causes: int, strata: Ints | None, membership: Ints, groups: int, comm: Comm) -> "_Line":
        """Collective."""
        assert rows.competing is not None
        endings = causes + 2
        ending = np.where(rows.of_any_cause.event, rows.competing.astype(np.int64) + 1, 0)
        changes = changes_at_risk(rows, strata, membership * endings + ending, groups * endings, comm)
        group, ending = np.divmod(changes.group, endings)
        return cls(changes.place, group, ending - 1, changes.change)


def _empty_state(groups: int) -> Floats:
    state = np.zeros((W + groups, groups))
    state[FREE] = 1.0
    return state


def _at_start(line: _Line, cause: int, first: Floats, comm: Comm) -> Floats:
    """The state in which the lower ranks leave the scan, if rank 0 starts from `first`. Collective.

    So that none waits for another, all scan once for each layer, from nothing, and then add up what those below gained.
    """
    if comm.size == 1:
        return first
    groups = first.shape[1]
    starts_stratum = bool(np.any(line.change > 0))
    state = _empty_state(groups)
    for layer in LAYERS:
        gained = state.copy() if layer.start == W else state[:W].copy()
        scan(*line, cause, gained, np.zeros(groups), np.zeros((groups, groups)))
        join = np.multiply if layer.start == FREE else np.add
        state[layer] = first[layer]
        for is_fresh, gain in comm.collect((starts_stratum, gained[layer]))[: comm.rank]:
            state[layer] = gain if is_fresh else join(state[layer], gain)
    return state
