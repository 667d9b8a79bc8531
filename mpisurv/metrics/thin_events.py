"""The first events under late entry, which come while too few rows are at risk to weigh them."""

from dataclasses import replace

import numpy as np

from mpisurv.censoring.stretches import stretches
from mpisurv.design.outcomes import Outcomes
from mpisurv.parallel.comm import Comm


def without_thin_events(outcomes: Outcomes, comm: Comm) -> Outcomes:
    """Under late entry, take the events as censored until enough rows are at risk. Collective.

    One event in a tiny first risk set would take the curve to zero, and with it every weight made from it.
    With P the most that are ever at risk, enough is 2 P^(1/3), or P / 2 if that is less.
    """
    if outcomes.entry is None:
        return outcomes
    counts = outcomes.unweighted.weights
    most_needed = 2 * np.cbrt(comm.sum(counts.sum()))
    peak = 0.0
    records = []  # the times at which more are at risk than ever before, up to the most that can be needed
    for stretch in stretches(outcomes, comm):
        at_risk = stretch.at_risk(counts.__getitem__)
        highest = np.maximum.accumulate(np.append(peak, at_risk))
        is_record = (at_risk > highest[:-1]) & (highest[:-1] < most_needed)
        records.append((stretch.time[is_record], at_risk[is_record]))
        peak = highest[-1]
    time, at_risk = map(np.concatenate, zip(*records, strict=True))
    peak = float(comm.max(peak))
    first, _ = comm.extent(time[at_risk >= 2 * min(np.cbrt(peak), peak / 4)])
    is_trusted = outcomes.time >= first
    competing = None if outcomes.competing is None else outcomes.competing * is_trusted
    return replace(outcomes, event=outcomes.event & is_trusted, competing=competing)
