"""One pass over a table's batches, which finds the rows to keep and surveys them. It refuses no cell: the rules do."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from mpisurv.arrays import Array, Bools, Ints
from mpisurv.data.labels import NO_LABEL, crossed_codes
from mpisurv.data.validation import impossible_weights, weightless
from mpisurv.design.levels import MISSING_LEVEL
from mpisurv.design.options import DAYS_IN, ROW_ROLES
from mpisurv.design.schema import MAX_STRATA
from mpisurv.errors import InputError
from mpisurv.parallel.comm import Comm
from mpisurv.tables import noting
from mpisurv.tables.column import Cell, Column, Kind
from mpisurv.tables.dates import is_garbled
from mpisurv.tables.roles import Roles
from mpisurv.tables.sources.batch import Batch
from mpisurv.tables.spelling import ReadAs, Spelling, identifiers
from mpisurv.tables.survey import EMPTY, KEPT, LACKING, MAX_LEVELS, STRATA, UNWANTED, WEIGHTLESS, WHOLE_ROW, Survey
from mpisurv.tables.totals import Foot

if TYPE_CHECKING:
    from mpisurv.tables.where import Where

TOTALLED_COVARIATES = 4
TRIED_COVARIATES = 500
PROBED_ROWS = 5 * MAX_STRATA
MANY_STRATA = (STRATA, "many")  # a trait
PATIENT_CELLS = 20_000_000  # a table past a limit is still read this far, to list its other faults too


@dataclass(frozen=True)
class Kept:
    """The rows of a batch that are used."""

    rows: Ints  # their positions among this rank's
    columns: dict[str, Column]
    vectors: dict[str, Array]  # by the names of their datasets
    units: dict[str, Ints] = field(default_factory=dict)  # in a survey, the codes of all the batch's rows, used or not
    words: dict[str, Array] = field(default_factory=dict)  # the batch's distinct ones, in each column that is keyed

    def __getitem__(self, rows: slice | Bools) -> "Kept":
        columns = {name: column[rows] for name, column in self.columns.items()}
        vectors = {name: vector[rows] for name, vector in self.vectors.items()}
        return Kept(self.rows[rows], columns, vectors, self.units, self.words)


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
        others = [
            self.roles.options.id,
            self.roles.subject,
            *self.roles.keyed,
            *self.roles.suspects,
            *sorted(self.where.columns if self.where else ()),
        ]
        return list(dict.fromkeys([*self.roles.read_as, *filter(None, others)]))

    @property
    def watched(self) -> set[str]:
        """Those of them that have no role, and are read only to see whether they should have."""
        roles = self.roles
        in_use = {*roles.read_as, *roles.keyed, roles.options.id, *(self.where.columns if self.where else ())}
        return {name for name in (roles.subject, *roles.suspects) if name and name not in in_use}

    @cached_property
    def reasons(self) -> list[str]:
        """To leave a row out. It is counted under the first that applies."""
        missing = [f"missing {name}" for name in (*self.roles.required, "image")]
        return [
            "empty",
            f"not meeting --where {self.roles.options.where}",
            weightless(self.roles.weight or ""),
            *missing,
        ]

    @cached_property
    def _reason_to_lack(self) -> dict[str, int]:
        return {name: at for at, name in enumerate((*self.roles.required, WHOLE_ROW), LACKING)}

    @cached_property
    def _coded(self) -> set[str | None]:
        """The columns that wait for the rules."""
        roles = self.roles
        return {*roles.covariates, *roles.options.strata, roles.event, roles.site}

    def for_trial(self) -> "Reader":
        """Of a wide table, with only some covariates from all across it. Those are enough to show its spelling."""
        roles = self.roles
        tried = roles.covariates[:: 1 + len(roles.covariates) // TRIED_COVARIATES]
        return replace(self, roles=replace(roles, covariates=[*dict.fromkeys([*tried, *roles.options.missing_level])]))

    def plain(self, tried: Collection[str], survey: Survey) -> dict[str, str]:
        """The columns that may hold plain numbers alone, by a survey of some rows of the `tried`, and their mark."""
        roles = self.roles
        as_text = {roles.options.id, roles.subject, *roles.keyed, *(self.where.columns if self.where else ())}
        quantities = (
            name for name, reading in self.roles.read_as.items() if reading == "quantity" and name not in as_text
        )
        others = {name for name in tried if (name, "numbers") not in survey.traits or survey.clues["words", name]}
        names = [name for name in quantities if name not in others]
        return dict.fromkeys(names, self.spelling.mark) if self.spelling.mark else {}

    def after(self, survey: Survey) -> "Reader":
        """With what the survey has shown of the table's spelling, and of the number of its strata."""
        is_many = MANY_STRATA in survey.traits or len(survey.labels.get(STRATA, ())) > MAX_STRATA
        roles = replace(self.roles, many_strata=True) if is_many and self._lists_strata else self.roles
        return replace(self, roles=roles, spelling=self.spelling.refined(survey.clues))

    def read(self, batch: Batch, first_row: int = 0) -> tuple[Kept, Survey]:
        """Listing labels is slow, so a first batch that seems to have too many strata is tried without."""
        if first_row == 0 and self._lists_strata and self._seems_crowded(batch):
            kept, survey = replace(self, roles=replace(self.roles, many_strata=True))._read(batch, 0)
            if len(np.unique(kept.vectors["stratum"])) > MAX_STRATA:
                survey.traits.add(MANY_STRATA)
                return kept, survey
        return self._read(batch, first_row)

    @property
    def _lists_strata(self) -> bool:
        return bool(self.roles.options.strata) and not self.roles.many_strata

    def _seems_crowded(self, batch: Batch) -> bool:
        probed = slice(None, None, 1 + batch.rows // PROBED_ROWS)
        columns = [self.spelling.codes(name, batch.cells[name][probed]) for name in self.roles.options.strata]
        return len(np.unique(crossed_codes(columns))) > MAX_STRATA

    def _read(self, batch: Batch, first_row: int) -> tuple[Kept, Survey]:
        roles = self.roles
        survey = Survey.of(batch)
        columns = {name: self._column(batch, name, read_as, survey) for name, read_as in roles.read_as.items()}
        if roles.event and roles.empty_is_a_code:
            code = Cell("", Kind.WORD, MISSING_LEVEL)
            cells = [code if cell.kind == Kind.MISSING else cell for cell in columns[roles.event].cells or ()]
            columns[roles.event] = replace(columns[roles.event], cells=cells)
        vectors = self._times(columns)
        if roles.last_seen:
            has_own_time = ~columns[roles.times[0]].holds(Kind.MISSING)
            vectors["event"] = has_own_time  # unless a column says otherwise
        if identifier := roles.options.id or roles.subject:
            vectors["id"] = self._identifiers(batch, identifier)
        codes = {name: self.spelling.codes(name, batch.cells[name]) for name in roles.keyed}
        vectors |= self._as_drawn(batch, columns, codes)
        survey.text_bytes.update({name: each.itemsize for name, each in vectors.items() if each.dtype.kind == "S"})

        fates = self._fates(batch, columns, vectors, codes, survey)
        is_kept = fates == KEPT
        noting.note_fates(survey, fates, columns[roles.site] if roles.site else None)
        if (fates != EMPTY).any():
            names = filter(None, [roles.event, *roles.covariates[:TOTALLED_COVARIATES]])
            totalled = [vectors["time"], *(columns[name].numbers() for name in names)] if roles.times else []
            survey.feet[batch.origin] = Foot.of(batch.summary_label, fates != EMPTY, is_kept, totalled)
        if roles.times:
            noting.note_times(survey, roles, columns, vectors, is_kept)
            vectors["time"] = np.maximum(vectors["time"], roles.options.min_time or 0)
        if roles.given:
            quoted = None if roles.start else columns[roles.given]
            survey.sight(roles.given, "negative", is_kept & (vectors["entry"] < 0), quoted)
        for role, name in roles.amounts.items():
            for amiss, rows in impossible_weights(vectors[ROW_ROLES[role]], role).items() if role != "offset" else ():
                survey.sight(name, f"{amiss} weight", rows & is_kept, columns[name])
        if self.pictured is not None:
            survey.subjects = list(zip(np.char.decode(vectors["id"]).tolist(), is_kept.tolist(), strict=True))

        waiting = {name: column for name, column in columns.items() if name in self._coded}
        waiting |= {name: self._suspect(batch, name) for name in roles.suspects if name not in columns}
        if self._lists_strata:
            waiting[STRATA] = Column.crossed([columns[name] for name in roles.options.strata])
        design = {role: name for role, name in roles.options.row_roles.items() if name in codes}
        units = {role: codes[name] for role, name in design.items()} if roles.options.survey_strata else {}
        words = {name: self.spelling.words(name, batch.cells[name], survey.clues) for name in roles.keyed}
        kept = Kept(first_row + np.arange(batch.rows), waiting, vectors, units, words)
        kept = kept if is_kept.all() else kept[is_kept]
        noting.note_labels(survey, roles, kept.columns)
        return kept, survey

    def _as_drawn(self, batch: Batch, columns: dict[str, Column], codes: dict[str, Ints]) -> dict[str, Array]:
        roles, options = self.roles, self.roles.options
        vectors: dict[str, Array] = {
            ROW_ROLES[role]: np.array(columns[name].numbers(), float) for role, name in roles.amounts.items()
        }
        if options.cluster:
            vectors["cluster"] = codes[options.cluster]
        if options.survey_strata:
            vectors["survey_stratum"] = identifiers(options.survey_strata, batch.cells[options.survey_strata])
            vectors["survey_code"] = codes[options.survey_strata]
        if roles.many_strata:
            vectors["stratum"] = crossed_codes([codes[name] for name in options.strata])
        return vectors

    def _fates(
        self,
        batch: Batch,
        columns: dict[str, Column],
        vectors: dict[str, Array],
        codes: dict[str, Ints],
        survey: Survey,
    ) -> Ints:
        """Unless rows that lack a cell are to be dropped, they stay, so that the rules see their other faults too."""
        empty = np.zeros(batch.rows, bool) if batch.empty is None else batch.empty
        fates = np.where(empty, EMPTY, np.where(self._meets(batch, ~empty, survey), KEPT, UNWANTED))
        if self.roles.weight:
            fates[(fates == KEPT) & (columns[self.roles.weight].numbers() == 0)] = WEIGHTLESS
        wanted = fates == KEPT
        for name, column in columns.items():
            noting.note_kinds(survey, name, column, wanted)
        lacking = {name: rows & wanted for name, rows in self._lacking(columns, vectors, codes)}
        for name, rows in lacking.items():
            survey.sight(name, "missing", rows, columns.get(name))
            if self.roles.options.drop_missing:
                fates[rows & (fates == KEPT)] = self._reason_to_lack[name]
        if self.roles.event:
            noting.note_outcomes(survey, columns[self.roles.event], wanted, lacking, vectors.get("event"))
        return fates

    def _column(self, batch: Batch, name: str, reading: ReadAs, survey: Survey) -> Column:
        column = self.spelling.column(name, batch.cells[name], reading, survey.clues, batch.has_locale)
        if column.is_duration and column.cells is None:
            survey.traits.add((name, "duration"))
            return replace(column, values=column.values / DAYS_IN[self.roles.options.time_unit or "days"])
        return column

    def _identifiers(self, batch: Batch, name: str) -> Array:
        """A column that is merely named like an identifier may hold anything."""
        with suppress(*([] if self.roles.options.id else [InputError])):
            return identifiers(name, batch.cells[name])
        return np.zeros(batch.rows, "S1")

    def _suspect(self, batch: Batch, name: str) -> Column:
        """It may hold anything, and has no say in the spelling."""
        with suppress(InputError):
            return Column(self._column(batch, name, "quantity", Survey()).numbers())
        return Column(np.full(batch.rows, np.nan))

    def _times(self, columns: dict[str, Column]) -> dict[str, Array]:
        """NaN where a cell is missing, or is no time."""
        roles = self.roles
        named = {"entry": roles.given} if roles.given else dict(zip(("time", "entry"), roles.times, strict=False))
        times = [np.array(columns[name].numbers(), float) for name in named.values()]
        if roles.last_seen:
            times[0] = np.where(
                columns[roles.times[0]].holds(Kind.MISSING), columns[roles.last_seen].numbers(), times[0]
            )
        if roles.start:
            seconds = 86400 * DAYS_IN[roles.options.time_unit or "days"]
            times = [(each - columns[roles.start].numbers()) / seconds for each in times]
        return dict(zip(named, (np.where(np.isfinite(each), each, np.nan) for each in times), strict=True))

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

    def _lacking(
        self, columns: dict[str, Column], vectors: dict[str, Array], codes: dict[str, Ints]
    ) -> Iterator[tuple[str, Bools]]:
        """The columns that lack cells, and in which rows. An image stands under WHOLE_ROW."""
        roles = self.roles
        for name in roles.required:
            missing = columns[name].missing() if name in columns else None
            if name in codes and (unlabelled := codes[name] == NO_LABEL).any():
                missing = unlabelled if missing is None else missing | unlabelled
            if missing is not None:
                may_stand_in = roles.last_seen and name == roles.times[0]
                yield name, missing & columns[roles.last_seen or ""].holds(Kind.MISSING) if may_stand_in else missing
        if self.pictured is not None:
            yield WHOLE_ROW, np.array([subject.decode() not in self.pictured for subject in vectors["id"]], bool)


def survey_table(
    reader: Reader, batches: Callable[[], Iterable[Batch]], store: Store, comm: Comm
) -> tuple[Reader, Survey, Survey]:
    """Read this rank's batches into the store. Collective.

    Returns the reader with the table's final spelling and roles, this rank's survey, and that of the whole table.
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
