"""One pass over a table's batches, which finds the rows to keep and surveys them. It refuses no cell: the rules do."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.validation import impossible_times
from mpisurv.design.levels import MISSING_LEVEL, meaning
from mpisurv.design.options import DAYS_IN
from mpisurv.parallel.comm import Comm
from mpisurv.tables.column import Column, Kind
from mpisurv.tables.dates import is_garbled
from mpisurv.tables.roles import Roles
from mpisurv.tables.sources.batch import Batch
from mpisurv.tables.spelling import ReadAs, Spelling, identifiers
from mpisurv.tables.survey import MAX_LEVELS, STRATA, WHOLE_ROW, Survey
from mpisurv.tables.totals import Foot

if TYPE_CHECKING:
    from mpisurv.tables.where import Where

KEPT, EMPTY, UNWANTED, LACKING = range(-1, 3)  # a row's fate: all but the first are positions in `Reader.reasons`
WORDS = (Kind.WORD, Kind.ERROR, Kind.NAMED)
AMISS = {
    "word": (Kind.WORD, Kind.ERROR),
    "named": (Kind.NAMED,),
    "error": (Kind.ERROR,),
    "doubt": (Kind.DOUBT,),
    "other order": (Kind.OTHER_ORDER,),
}
TOTALLED_COVARIATES = 4
PATIENT_CELLS = 20_000_000  # a table past a limit is still read this far, to list its other faults too


@dataclass(frozen=True)
class Kept:
    """The rows of a batch that are used."""

    rows: Ints  # their positions among this rank's
    columns: dict[str, Column]
    vectors: dict[str, Array]  # any time, entry and id

    def __getitem__(self, rows: slice | Bools) -> "Kept":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Kept(self.rows[rows], columns, {name: vector[rows] for name, vector in self.vectors.items()})


class Store(Protocol):
    """Where kept rows wait for the rules: a list, or a file."""

    def append(self, kept: Kept, /) -> None: ...
    def clear(self) -> None: ...
    def __iter__(self) -> Iterator[Kept]: ...


@dataclass(frozen=True)
class Reader:
    roles: Roles
    spelling: Spelling
    where: "Where | None" = None
    pictured: Collection[str] | None = None  # the subjects that have an image

    @classmethod
    def of(cls, roles: Roles, names: Collection[str] = (), pictured: Collection[str] | None = None) -> "Reader":
        """`names` are those of all the table's columns, any of which --where may use."""
        where = None
        if roles.options.where:
            from mpisurv.tables.where import Where  # DuckDB is slow to import

            where = Where(roles.options.where, names, roles.source, roles.read_as)
        levels = [level for term in (roles.model.terms if roles.model else ()) for level in term.levels or ()]
        levels += [level for stratum in (roles.model and roles.model.strata) or () for level in stratum]
        return cls(roles, Spelling.given(roles.options, levels), where, pictured)

    @cached_property
    def names(self) -> list[str]:
        """The columns that a batch must have."""
        others = [self.roles.options.id, *sorted(self.where.columns if self.where else ())]
        return list(dict.fromkeys([*self.roles.read_as, *filter(None, others)]))

    @cached_property
    def reasons(self) -> list[str]:
        """To leave a row out. It is counted under the first that applies."""
        missing = [f"missing {name}" for name in (*self.roles.required, "image")]
        return ["empty", f"not meeting --where {self.roles.options.where}", *missing]

    @cached_property
    def _coded(self) -> set[str | None]:
        """The columns that wait for the rules."""
        roles = self.roles
        return {*roles.covariates, *roles.options.strata, STRATA, roles.event, roles.site}

    def plain(self, survey: Survey) -> dict[str, str]:
        """The columns that seem to hold plain numbers alone, by this survey of some rows, and their decimal mark."""
        as_text = {self.roles.options.id, *(self.where.columns if self.where else ())}
        quantities = (
            name for name, reading in self.roles.read_as.items() if reading == "quantity" and name not in as_text
        )
        names = [name for name in quantities if (name, "numbers") in survey.traits and not survey.clues["words", name]]
        return dict.fromkeys(names, self.spelling.mark) if self.spelling.mark else {}

    def after(self, survey: Survey) -> "Reader":
        """With what the survey has shown of the table's spelling."""
        return replace(self, spelling=self.spelling.refined(survey.clues))

    def read(self, batch: Batch, first_row: int = 0) -> tuple[Kept, Survey]:
        roles, options = self.roles, self.roles.options
        survey = Survey(batch.rows, Counter({batch.origin: batch.rows}), notes=dict.fromkeys(batch.notes))
        survey.encodings = {(batch.origin.path, encoding) for encoding in batch.encodings}
        survey.sightings = {(WHOLE_ROW, flaw): seen for flaw, seen in batch.flaws.items()}
        survey.stopped = "quote" in batch.flaws
        columns = {name: self._column(batch, name, reading, survey) for name, reading in roles.read_as.items()}
        vectors = self._times(columns)
        if options.id:
            vectors["id"] = identifiers(options.id, batch.cells[options.id])

        empty = np.zeros(batch.rows, bool) if batch.empty is None else batch.empty
        fate = np.where(empty, EMPTY, np.where(self._meets(batch, ~empty, survey), KEPT, UNWANTED))
        wanted = fate == KEPT
        for name, column in columns.items():
            self._note_kinds(name, column, wanted, survey)
        for reason, name, lacking in self._lacking(columns, vectors):
            survey.sight(name, "missing", lacking & wanted, columns.get(name))
            if options.drop_missing:
                fate[lacking & (fate == KEPT)] = reason
        is_kept = fate == KEPT

        if not empty.all():
            names = filter(None, [roles.event, *roles.covariates[:TOTALLED_COVARIATES]])
            totalled = [vectors["time"], *(columns[name].numbers() for name in names)] if roles.times else []
            survey.feet[batch.origin] = Foot.of(batch.summary_label, ~empty, is_kept, totalled)
        if roles.times:
            self._note_times(columns, vectors, is_kept, survey)
            vectors["time"] = np.maximum(vectors["time"], options.min_time or 0)
        if self.pictured is not None:
            survey.subjects = [
                (subject.decode(), bool(kept)) for subject, kept in zip(vectors["id"], is_kept, strict=True)
            ]
        if options.strata:
            columns[STRATA] = Column.crossed([columns[name] for name in options.strata])
        stored = {name: columns[name] for name in columns if name in self._coded}
        kept = Kept(first_row + np.arange(batch.rows), stored, vectors)
        kept = kept if is_kept.all() else kept[is_kept]
        self._count(kept, columns, fate, survey)
        return kept, survey

    def _column(self, batch: Batch, name: str, reading: ReadAs, survey: Survey) -> Column:
        column = self.spelling.column(name, batch.cells[name], reading, survey.clues, batch.has_locale)
        if column.is_duration and column.cells is None:
            survey.traits.add((name, "duration"))
            return replace(column, values=column.values / DAYS_IN[self.roles.options.time_unit or "days"])
        return column

    def _times(self, columns: dict[str, Column]) -> dict[str, Floats]:
        """NaN where a cell is missing, or is no time."""
        roles = self.roles
        times = [np.array(columns[name].numbers(), float) for name in roles.times]
        if roles.start:
            seconds = 86400 * DAYS_IN[roles.options.time_unit or "days"]
            times = [(each - columns[roles.start].numbers()) / seconds for each in times]
        return dict(zip(("time", "entry"), (np.where(np.isfinite(each), each, np.nan) for each in times), strict=False))

    def _meets(self, batch: Batch, rows: Bools, survey: Survey) -> Bools:
        """Which rows meet --where. It reads its columns for itself, since it may want both their text and numbers."""

        def read(name: str, reading: ReadAs) -> Column:
            stored = Column.of(name, batch.cells[name]) if reading == "date" else batch.cells[name]  # for its labels
            column = self._column(replace(batch, cells={name: stored}), name, reading, survey)
            if reading == "quantity":
                survey.clues["words matter", name] = 1
            if reading == "date" and self.roles.read_as.get(name) != "date":
                garbled = {
                    cell.label: 1 for cell in column.cells or () if cell.kind == Kind.WORD and is_garbled(cell.text)
                }
                survey.sight(name, "garbled", column.codes(garbled) > 0, column)
            if reading != "label" and name not in self.spelling.worded and column.cells:
                survey.sight(name, "unclear", column.holds(Kind.DOUBT, Kind.OTHER_ORDER), column)
            return column

        return self.where.met(batch.rows, read, self.spelling.worded) if self.where else rows

    def _note_kinds(self, name: str, column: Column, wanted: Bools, survey: Survey) -> None:
        for amiss, kinds in AMISS.items() if column.cells else ():
            if not column.kinds.isdisjoint(kinds):
                survey.sight(name, amiss, wanted & column.holds(*kinds), column)
        if column.has_number(wanted):
            survey.traits.add((name, "numbers"))
        if column.is_category:
            survey.traits.add((name, "category"))
        if column.order:
            survey.orders[name] = [column.order]
        value = self.roles.options.event_value
        if name == self.roles.event and value and meaning(value) in map(meaning, column.counts(Kind.NUMBER, *WORDS)):
            survey.traits.add((name, "event value"))  # even if only in rows that are left out

    def _note_times(self, columns: dict[str, Column], vectors: dict[str, Array], kept: Bools, survey: Survey) -> None:
        roles, time = self.roles, vectors["time"]
        least = roles.options.min_time or 0
        for (at, amiss), rows in impossible_times(time, vectors.get("entry"), least, roles.log_time).items():
            survey.sight(roles.times[at], amiss, rows & kept, None if roles.start else columns[roles.times[at]])
        survey.sight(WHOLE_ROW, "raised", kept & (time < least))
        if np.any((time != 0) & (time != 1)):
            survey.traits.add((roles.times[0], "not a flag"))

    def _lacking(self, columns: dict[str, Column], vectors: dict[str, Array]) -> Iterator[tuple[int, str, Bools]]:
        """Each reason's position, its column, and the rows that lack a cell there."""
        for reason, name in enumerate(self.roles.required, LACKING):
            if (missing := columns[name].missing()) is not None:
                yield reason, name, missing
        if self.pictured is not None:
            unpictured = [subject.decode() not in self.pictured for subject in vectors["id"]]
            yield len(self.reasons) - 1, WHOLE_ROW, np.array(unpictured, bool)

    def _count(self, kept: Kept, columns: dict[str, Column], fate: Ints, survey: Survey) -> None:
        for name, column in kept.columns.items():
            if column.cells is not None:
                is_labels = self.roles.read_as.get(name, "label") == "label" or (
                    column.is_category and not self.roles.model
                )
                survey.labels[name] = column.counts(*WORDS, *([Kind.NUMBER, Kind.DOUBT] if is_labels else []))
        for name in self.roles.covariates if self.roles.options.keep_missing else ():
            if kept.columns[name].missing() is not None:
                survey.traits.add((name, "gaps"))
        for name in self.roles.options.missing_level:
            if kept.columns[name].missing() is not None:
                survey.labels.setdefault(name, Counter())[MISSING_LEVEL] += 1
        for reason in np.flatnonzero(np.bincount(fate - KEPT)) + KEPT:
            rows = fate == reason
            sites = columns[self.roles.site][rows].counts(*Kind) if self.roles.site else {"": int(rows.sum())}
            survey.fates.update({(site, int(reason)): count for site, count in sites.items()})
        if "id" in kept.vectors:
            survey.id_bytes = kept.vectors["id"].itemsize


def survey_table(
    reader: Reader, batches: Callable[[], Iterable[Batch]], store: Store, comm: Comm
) -> tuple[Reader, Survey, Survey]:
    """Read this rank's batches into the store. Collective.

    Returns the reader with the table's final spelling, this rank's survey, and that of the whole table.
    """
    while True:
        store.clear()
        mine = Survey()
        for batch in batches():
            kept, survey = reader.read(batch, mine.count)
            store.append(kept)
            mine += survey
            if mine.count * len(reader.names) > PATIENT_CELLS:
                mine.stopped |= any(len(counts) > MAX_LEVELS for counts in mine.labels.values())
            mine.stopped |= reader.after(mine) != reader
            if mine.stopped:
                break
        whole = Survey()
        for survey in comm.to_root(mine):
            whole += survey
        whole = comm.broadcast(whole)
        if reader.after(whole) == reader:
            return reader, mine, whole
        reader = reader.after(whole)
