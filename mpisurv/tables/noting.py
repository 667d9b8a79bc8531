"""What a batch's columns add to a tally."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from mpisurv.arrays import Array, Bools, Ints
from mpisurv.data.validation import impossible_times, impossible_weights
from mpisurv.design.levels import MISSING_LEVEL
from mpisurv.design.options import ROW_ROLES
from mpisurv.tables.column import Column, Kind
from mpisurv.tables.roles import Roles
from mpisurv.tables.sources.batch import Batch
from mpisurv.tables.tally import ANY_COLUMN, EMPTY, KEPT, LAST_SEEN, MAX_LEVELS, WHOLE_ROW, Tally
from mpisurv.tables.totals import Foot

TOTALLED_COVARIATES = 4
WORDS = (Kind.WORD, Kind.ERROR, Kind.NAMED)
LABELS = (*WORDS, Kind.NUMBER, Kind.DOUBT)
AMISS = {
    "word": (Kind.WORD, Kind.ERROR),
    "named": (Kind.NAMED,),
    "error": (Kind.ERROR,),
    "doubt": (Kind.DOUBT,),
    "other order": (Kind.OTHER_ORDER,),
}


def note_kinds(tally: Tally, name: str, column: Column, wanted: Bools) -> None:
    for amiss, kinds in AMISS.items() if column.cells else ():
        if not column.kinds.isdisjoint(kinds):
            tally.sight(name, amiss, wanted & column.holds(*kinds), column)
    if column.has_number(wanted):
        tally.traits.add((name, "numbers"))
    if column.is_category:
        tally.traits.add((name, "category"))
    if column.order:
        tally.orders[name] = [column.order]


def note_outcomes(
    tally: Tally, event: Column, wanted: Bools, lacking: Mapping[str, Bools], has_own_time: Bools | None
) -> None:
    """Count, by event label, the wanted rows and those of them that lack each column."""
    tally.event_labels = set(event.counts(*LABELS))
    if len(tally.event_labels) > MAX_LEVELS:  # so it is no column of events
        return
    groups = {name: rows for name, rows in lacking.items() if name != WHOLE_ROW}
    if lacking:
        groups[ANY_COLUMN] = np.any(list(lacking.values()), axis=0)
    if has_own_time is not None:
        groups[LAST_SEEN] = wanted & ~has_own_time
    groups[WHOLE_ROW] = wanted
    for name, rows in groups.items():
        events = event[rows]
        tally.outcomes.update({(name, label): count for label, count in events.counts(*LABELS).items()})
        tally.outcomes[name, MISSING_LEVEL] += int(np.count_nonzero(events.holds(Kind.MISSING)))


def note_times(
    tally: Tally, roles: Roles, columns: Mapping[str, Column], vectors: Mapping[str, Array], kept: Bools
) -> None:
    """A message quotes the cell, unless that is a date, which would not show what is wrong with the time."""
    if roles.given:
        quoted = None if roles.start else columns[roles.given]
        tally.sight(roles.given, "negative", kept & (vectors["entry"] < 0), quoted)
    if not roles.times:
        return
    time = vectors["time"]
    least = roles.options.min_time or 0
    for (at, amiss), rows in impossible_times(time, vectors.get("entry"), least, roles.log_time).items():
        name = roles.times[at]
        tally.sight(name, amiss, rows & kept, None if roles.start else columns[name])
    tally.sight(WHOLE_ROW, "raised", kept & (time < least))
    if np.any((time != 0) & (time != 1)):
        tally.traits.add((roles.end, "not a flag"))


def note_weights(
    tally: Tally, roles: Roles, columns: Mapping[str, Column], vectors: Mapping[str, Array], kept: Bools
) -> None:
    for role, name in roles.amounts.items():
        if role != "offset":
            for amiss, rows in impossible_weights(vectors[ROW_ROLES[role]], role).items():
                tally.sight(name, f"{amiss} weight", rows & kept, columns[name])


def note_foot(
    tally: Tally, batch: Batch, roles: Roles, columns: Mapping[str, Column], vectors: Mapping[str, Array], fates: Ints
) -> None:
    """The batch's last rows may be the file's, and so be totals. A few columns are enough to show that."""
    filled = fates != EMPTY
    if filled.any():
        names = filter(None, [roles.event, *roles.covariates[:TOTALLED_COVARIATES]])
        totalled = [vectors["time"], *(columns[name].numbers() for name in names)] if roles.times else []
        tally.feet[batch.origin] = Foot.of(batch.summary_label, filled, fates == KEPT, totalled)


def note_labels(tally: Tally, roles: Roles, kept: Mapping[str, Column]) -> None:
    """Of a column that may yet be numbers, only the words."""
    for name, column in kept.items():
        if column.cells is not None:
            is_labels = roles.read_as.get(name, "label") == "label" or (column.is_category and not roles.model)
            tally.labels[name] = column.counts(*(LABELS if is_labels else WORDS))
    for name in roles.covariates if roles.options.keep_missing else ():
        if kept[name].missing() is not None:
            tally.traits.add((name, "gaps"))
    for name in roles.options.missing_level:
        if kept[name].missing() is not None:
            tally.labels.setdefault(name, Counter())[MISSING_LEVEL] += 1


def note_fates(tally: Tally, fates: Ints, site: Column | None) -> None:
    present = np.flatnonzero(np.bincount(fates - KEPT)) + KEPT  # np.unique, without the sort
    for fate in present.tolist():
        rows = fates == fate
        sites = site[rows].counts(*Kind) if site else {"": int(rows.sum())}
        tally.fates.update({(label, fate): count for label, count in sites.items()})
