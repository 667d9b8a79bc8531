"""What the columns of y are, and how its event is coded. Neither is ever guessed."""

from dataclasses import replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError, listed
from mpisurv.estimators.columns import Column
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.terms import label_counts
from mpisurv.parallel.comm import Comm
from mpisurv.tables.encoding import MAX_LEVELS, in_order, meaning, split_events

FORMS = "y must be a frame with the columns time and event, or a structured array as scikit-survival's."


def outcome_roles(y: Frame, options: TableOptions, comm: Comm) -> TableOptions:
    """The options, with y's own names for the time, the event and any entry. Collective."""
    if y.unnamed or len(y.names) < 2:
        raise InputError(FORMS)
    named = {
        role: y.find(given) if (given := getattr(options, role)) else _called(role, y)
        for role in ("time", "event", "entry")
    }
    flags = [name for name in y.names if comm.any(y[name].is_flags)] if y.structured else []
    if len(flags) == 1 and len(rest := [name for name in y.names if name not in (*flags, named["entry"])]) == 1:
        named |= {"event": named["event"] or flags[0], "time": named["time"] or rest[0]}  # scikit-survival's rule
    for role in ("time", "event"):
        if named[role] is None:
            raise InputError(f"There is no column {role!r} in y, which has {listed(y.names)}. Name it with `{role}`.")
    used = [name for name in named.values() if name]
    if len(set(used)) < len(used):
        raise InputError(f"Column {max(used, key=used.count)!r} of y cannot have two roles. Are its fields swapped?")
    if spare := [name for name in y.names if name not in used]:
        raise InputError(f"y also has {listed(spare)}. Name a time of late entry with `entry`, and leave the rest out.")
    return replace(options, time=named["time"], event=named["event"], entry=named["entry"])


def remembered(y: Frame, fitted: TableOptions, comm: Comm) -> TableOptions:
    """For new rows: the names that a model was fitted with, where y has them. Collective."""
    time, event = _called(fitted.time_column, y), _called(fitted.event_column, y)
    entry = fitted.entry and (_called(fitted.entry, y) or "entry")
    recoded = not event or (comm.any(y[event].is_flags) and meaning(fitted.event_value or "") != 0)
    fitted = replace(fitted, start_date=None, end_date=None, event_value=None if recoded else fitted.event_value)
    return replace(fitted, time=time, event=event, entry=entry)


def event_flags(event: Column, time: Floats, options: TableOptions, comm: Comm) -> tuple[Floats, tuple[str, ...]]:
    """1 for an event and 0 for a censored row, and the codes that `event_value` leaves as censored. Collective."""
    name = options.event_column
    varied = comm.any(len(np.unique(event.values[: 10 * MAX_LEVELS])) > MAX_LEVELS)
    labels = [] if varied else in_order(label_counts(event, name, comm))
    if (varied or len(labels) > 2) and not comm.any(((time != 0) & (time != 1)).any()):
        raise InputError(f"Column {options.time_column!r} holds only 0 and 1, and {name!r} does not. Are they swapped?")
    if varied:
        raise InputError(f"Column {name!r} has more than {MAX_LEVELS:,} values. Is it the event?")
    events, censored = split_events(name, labels, options.event_value)
    return (event.positions(events) >= 0) * 1.0, censored


def _called(name: str, y: Frame) -> str | None:
    return y.find(name) if name.casefold() in map(str.casefold, y.names) else None
