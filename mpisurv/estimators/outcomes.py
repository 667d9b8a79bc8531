"""Which column of y is which. That is never guessed."""

from dataclasses import replace

from mpisurv.design.levels import meaning
from mpisurv.design.names import words_of
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError, listed
from mpisurv.estimators.frames import Frame
from mpisurv.parallel.comm import Comm

FORMS = "y must be a frame with the columns time and event, or a structured array as scikit-survival's."


def outcome_roles(y: Frame, options: TableOptions, comm: Comm) -> TableOptions:
    """The options, with y's own names for the outcome. Collective."""
    needed = ["start_date", "end_date"] if options.end_date else ["time"]
    has_no_event = options.last_seen and not (options.event or _called("event", y))
    if not (options.all_events or has_no_event):
        needed.append("event")
    if options.last_seen:
        needed.append("last_seen")
    if len(y.names) < len(needed) or (y.unnamed and len(y.names) > 1):
        raise InputError(FORMS)
    named = {
        role: y.find(given) if (given := getattr(options, role)) else _called(role, y) for role in (*needed, "entry")
    }
    flags = [name for name in y.names if comm.any(y.is_flags(name))] if y.structured else []
    rest = [name for name in y.names if name not in (*flags, named["entry"])]
    if needed == ["time", "event"] and len(flags) == len(rest) == 1:  # scikit-survival's rule
        named |= {"event": named["event"] or flags[0], "time": named["time"] or rest[0]}
        # Its own data sets call the event cens or censor, but these words can only mean the opposite.
        if not (options.event or options.censored_value or {"censored", "alive", "cnsr"} & set(words_of(flags[0]))):
            options = replace(options, event_value=options.event_value or ("True",))
    if named.get("time") == "_t":  # as in a table
        named["entry"] = named["entry"] or _called("_t0", y)
    if len(y.names) == 1:
        named["time"] = y.names[0]
    for role in needed:
        if named[role] is None:
            raise InputError(f"There is no column {role!r} in y, which has {listed(y.names)}. Name it with `{role}`.")
    used = [name for name in named.values() if name]
    if len(set(used)) < len(used):
        raise InputError(f"Column {max(used, key=used.count)!r} of y cannot have two roles. Are its fields swapped?")
    if spare := [name for name in y.names if name not in used]:
        raise InputError(f"y also has {listed(spare)}. Name a time of late entry with `entry`, and leave the rest out.")
    return replace(options, **named)  # type: ignore[arg-type]


def remembered(y: Frame, fitted: TableOptions, comm: Comm) -> TableOptions:
    """For new rows: the names that a model was fitted with, where y has them. Collective."""
    if not (fitted.end_date and _called(fitted.end_date, y)):
        time = _called(fitted.time_column, y)
        fitted = replace(fitted, time=time, start_date=None, end_date=None, time_unit=fitted.known_unit)
    event = _called(fitted.event_column, y)
    is_recoded = not event or (comm.any(y.is_flags(event)) and 0 not in map(meaning, fitted.event_value))
    return replace(
        fitted,
        event=event,
        event_value=() if is_recoded else fitted.event_value,
        censored_value=() if is_recoded else fitted.censored_value,
        last_seen=fitted.last_seen and _called(fitted.last_seen, y),
        all_events=fitted.all_events and not (event or y.structured),
        entry=fitted.entry and (_called(fitted.entry, y) or "entry"),
    )


def _called(name: str, y: Frame) -> str | None:
    return y.find(name) if name.casefold() in map(str.casefold, y.names) else None
