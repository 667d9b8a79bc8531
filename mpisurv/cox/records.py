"""Rows as the partial likelihood sees them: exits from the risk set, and entries into it, in one order."""

from dataclasses import dataclass, fields

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.censoring.timeline import timeline
from mpisurv.outcomes import Outcomes
from mpisurv.parallel.comm import Comm


@dataclass(frozen=True)
class Records:
    """One for each row's exit, and then one for each late entry.

    Keys rise from the latest time of the last stratum to the earliest of the first. At one time,
    censorings and entries come just before the events, so a running sum of `sign` counts the risk set.
    """

    key: Floats  # whole numbers
    row: Ints
    sign: Floats  # 1 for an exit, and -1 for an entry
    event: Bools
    idle: Bools  # of a row that is at risk at no event
    stratum: Ints
    time: Floats
    failed_before: (
        Floats  # one minus the Kaplan-Meier curve just before the time: the clock of the test for proportionality
    )

    def __getitem__(self, chosen: Array) -> "Records":
        return Records(*(getattr(self, field.name)[chosen] for field in fields(self)))


def records_of(outcomes: Outcomes, strata: Ints | None, comm: Comm) -> Records:
    """Collective."""
    times, rows = timeline(outcomes, comm), np.arange(len(outcomes))
    late = rows[:0] if outcomes.entry is None else np.flatnonzero(outcomes.entry)
    row, wanted = np.append(rows, late), np.append(rows, len(rows) + late)
    position = times.at_exits_and_entries(times.sum_through(np.ones(len(times.time))))[wanted]
    surviving = times.at_exits_and_entries(times.product_before(1 - times.events / np.maximum(times.at_risk, 1)))[
        wanted
    ]
    event = np.append(outcomes.event, np.zeros(len(late), bool))
    stratum = np.zeros(len(row), np.int64) if strata is None else strata[row]
    key = -2 * (position + stratum * (times.comm.count(len(times.time)) + 1)) + event
    time = outcomes.time if outcomes.entry is None else np.append(outcomes.time, outcomes.entry[late])
    idle = (times.while_at_risk(times.events) == 0)[row]
    return Records(key, row, np.where(wanted < len(rows), 1.0, -1.0), event, idle, stratum, time, 1 - surviving)
