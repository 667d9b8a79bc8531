"""All ranks' outcomes, on each, in the form that the compiled fits take."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import strata_or_zeros
from mpisurv.kernels.error_laws import LAWS
from mpisurv.kernels.small_fits import COX, Records, State
from mpisurv.settings import ScanSettings


@dataclass(frozen=True)
class FollowUp:
    """A row has a record for its exit and, if it enters late, one with a negative weight for its entry."""

    records: Records
    rows: Array  # of each record
    time: Floats  # of each record; for an AFT model its log, less any offset
    offset: Floats  # of each record's predictor
    counts: Floats  # of each row: the subjects that it stands for
    failures: Floats  # and the events

    @classmethod
    def of(cls, whole: Blocks, settings: ScanSettings) -> Self:
        """`whole` has all the rows."""
        outcomes = whole.logged() if settings.distribution else whole.outcomes
        rows = np.arange(len(whole), dtype=np.uint32)
        time = outcomes.time
        if outcomes.entry is not None:
            late = np.flatnonzero(np.asarray(whole.outcomes.entry) > 0)
            rows = np.r_[rows, rows[late]]
            time = np.r_[time, outcomes.entry[late]]
        is_exit = np.arange(len(rows)) < len(whole)
        counts = np.array(outcomes.weights)
        weight = np.where(is_exit, 1.0, -1.0) * counts[rows]
        event = is_exit & outcomes.event[rows]
        failures = counts * outcomes.event

        if settings.distribution:
            no_places = np.empty(0, np.uint32)  # for what only Cox's risk sets need
            no_flags = np.empty(0, bool)
            law = LAWS[settings.distribution]
            records = Records(law, False, weight, event, no_flags, no_places, no_places, no_places, no_flags)
            return cls(records, rows, time, np.zeros(len(rows)), counts, failures)

        stratum = strata_or_zeros(whole.strata, len(whole))[rows]
        order = _in_risk_sets(stratum, time, event)
        records = _cox_records(stratum[order], time[order], event[order], weight[order], settings.ties == "efron")
        offset = np.zeros(len(whole)) if whole.offset is None else whole.offset - np.median(whole.offset)
        return cls(records, rows[order], time[order], offset[rows[order]], counts, failures)

    def new_state(self) -> State:
        predictor, residual, diagonal, risk, running, spare = np.zeros((6, len(self.rows)))
        times = len(self.records.first)
        return State(predictor, residual, diagonal, risk, np.zeros((times, 3)), np.zeros(2 * times), running, spare)


def _in_risk_sets(stratum: Ints, time: Floats, event: Bools) -> Ints:
    """The records in order, without those that are earlier than every event of their stratum.

    The order is by stratum, from the latest time back, with a time's events last. Running sums are then of risk sets.
    """
    order = np.lexsort((event, -time, stratum))
    events = order[event[order]]
    next_event: Ints = np.cumsum(event[order]) - event[order]  # among the events, the first at or after each record
    has_one = next_event < len(events)
    order = order[has_one]
    return order[stratum[order] == stratum[events[next_event[has_one]]]]


def _cox_records(stratum: Ints, time: Floats, event: Bools, weight: Floats, efron: bool) -> Records:
    """From records in that order."""
    fresh = np.r_[True, stratum[1:] != stratum[:-1]]
    ends_stratum = np.roll(fresh, -1)
    ends_time = event & (ends_stratum | (time != np.roll(time, -1)))
    event_time = np.cumsum(ends_time) - ends_time  # the position of the latest at which each record is at risk
    last = np.flatnonzero(ends_time).astype(np.uint32)
    first = (last + 1 - np.bincount(event_time[event])).astype(np.uint32)
    slot = (2 * event_time + event).astype(np.uint32)
    return Records(COX, efron, weight, event, fresh, slot, first, last, ends_stratum[ends_time])
