"""What a batch's columns add to a survey."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from mpisurv.arrays import Array, Bools, Ints
from mpisurv.data.validation import impossible_times
from mpisurv.design.levels import MISSING_LEVEL
from mpisurv.tables.column import Column, Kind
from mpisurv.tables.roles import Roles
from mpisurv.tables.survey import ANY_COLUMN, KEPT, LAST_SEEN, MAX_LEVELS, WHOLE_ROW, Survey

WORDS = (Kind.WORD, Kind.ERROR, Kind.NAMED)
LABELS = (*WORDS, Kind.NUMBER, Kind.DOUBT)
AMISS = {
    "word": (Kind.WORD, Kind.ERROR),
    "named": (Kind.NAMED,),
    "error": (Kind.ERROR,),
    "doubt": (Kind.DOUBT,),
    "other order": (Kind.OTHER_ORDER,),
}


def note_kinds(survey: Survey, name: str, column: Column, wanted: Bools) -> None:
    for amiss, kinds in AMISS.items() if column.cells else ():
        if not column.kinds.isdisjoint(kinds):
            survey.sight(name, amiss, wanted & column.holds(*kinds), column)
    if column.has_number(wanted):
        survey.traits.add((name, "numbers"))
    if column.is_category:
        survey.traits.add((name, "category"))
    if column.order:
        survey.orders[name] = [column.order]


def note_outcomes(
    survey: Survey, event: Column, wanted: Bools, lacking: Mapping[str, Bools], has_own_time: Bools | None
) -> None:
    survey.event_labels = set(event.counts(*LABELS))
    groups = {name: rows for name, rows in lacking.items() if name != WHOLE_ROW}
    groups |= {ANY_COLUMN: np.any(list(lacking.values()), axis=0)} if lacking else {}
    groups |= {} if has_own_time is None else {LAST_SEEN: wanted & ~has_own_time}
    groups[WHOLE_ROW] = wanted
    for name, rows in groups.items() if len(survey.event_labels) <= MAX_LEVELS else ():
        events = event[rows]
        survey.outcomes.update({(name, label): count for label, count in events.counts(*LABELS).items()})
        survey.outcomes[name, MISSING_LEVEL] += int(np.count_nonzero(events.holds(Kind.MISSING)))


def note_times(
    survey: Survey, roles: Roles, columns: Mapping[str, Column], vectors: Mapping[str, Array], kept: Bools
) -> None:
    time, least = vectors["time"], roles.options.min_time or 0
    for (at, amiss), rows in impossible_times(time, vectors.get("entry"), least, roles.log_time).items():
        survey.sight(roles.times[at], amiss, rows & kept, None if roles.start else columns[roles.times[at]])
    survey.sight(WHOLE_ROW, "raised", kept & (time < least))
    if np.any((time != 0) & (time != 1)):
        survey.traits.add((roles.times[0], "not a flag"))


def note_labels(survey: Survey, roles: Roles, kept: Mapping[str, Column]) -> None:
    """Of a column that may yet be numbers, only the words."""
    for name, column in kept.items():
        if column.cells is not None:
            is_labels = roles.read_as.get(name, "label") == "label" or (column.is_category and not roles.model)
            survey.labels[name] = column.counts(*(LABELS if is_labels else WORDS))
    for name in roles.covariates if roles.options.keep_missing else ():
        if kept[name].missing() is not None:
            survey.traits.add((name, "gaps"))
    for name in roles.options.missing_level:
        if kept[name].missing() is not None:
            survey.labels.setdefault(name, Counter())[MISSING_LEVEL] += 1


def note_fates(survey: Survey, fates: Ints, site: Column | None) -> None:
    for fate in (np.flatnonzero(np.bincount(fates - KEPT)) + KEPT).tolist():
        rows = fates == fate
        sites = site[rows].counts(*Kind) if site else {"": int(rows.sum())}
        survey.fates.update({(label, fate): count for label, count in sites.items()})
