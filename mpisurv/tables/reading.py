"""One pass over a table's batches, which finds the rows to keep and tallies them. It refuses no cell: the rules do."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from mpisurv.arrays import Array, Bools, Ints
from mpisurv.data.labels import NO_LABEL, crossed_codes
from mpisurv.data.validation import weightless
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
from mpisurv.tables.tally import EMPTY, KEPT, LACKING, MAX_LEVELS, STRATA, UNWANTED, WEIGHTLESS, WHOLE_ROW, Tally

if TYPE_CHECKING:
    from mpisurv.tables.where import Where

SECONDS_IN_A_DAY = 86_400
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
    """How to read a table, as far as that is known so far."""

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

    def plain(self, tried: Collection[str], tally: Tally) -> dict[str, str]:
        """The columns that may hold plain numbers alone, by a tally of some rows of the `tried`, and their mark."""
        roles = self.roles
        as_text = {roles.options.id, roles.subject, *roles.keyed, *(self.where.columns if self.where else ())}
        quantities = (
            name for name, reading in self.roles.read_as.items() if reading == "quantity" and name not in as_text
        )
        others = {name for name in tried if (name, "numbers") not in tally.traits or tally.clues["words", name]}
        names = [name for name in quantities if name not in others]
        return dict.fromkeys(names, self.spelling.mark) if self.spelling.mark else {}

    def after(self, tally: Tally) -> "Reader":
        """With what the tally has shown of the table's spelling, and of the number of its strata."""
        is_many = MANY_STRATA in tally.traits or len(tally.labels.get(STRATA, ())) > MAX_STRATA
        roles = replace(self.roles, many_strata=True) if is_many and self._lists_strata else self.roles
        return replace(self, roles=roles, spelling=self.spelling.refined(tally.clues))

    def read(self, batch: Batch, first_row: int = 0) -> tuple[Kept, Tally]:
        """Listing labels is slow, so a first batch that seems to have too many strata is tried without."""
        if first_row == 0 and self._lists_strata and self._seems_crowded(batch):
            kept, tally = replace(self, roles=replace(self.roles, many_strata=True))._read(batch, 0)
            if len(np.unique(kept.vectors["stratum"])) > MAX_STRATA:
                tally.traits.add(MANY_STRATA)
                return kept, tally
        return self._read(batch, first_row)

    @property
    def _lists_strata(self) -> bool:
        return bool(self.roles.options.strata) and not self.roles.many_strata

    def _seems_crowded(self, batch: Batch) -> bool:
        probed = slice(None, None, 1 + batch.rows // PROBED_ROWS)
        columns = [self.spelling.codes(name, batch.cells[name][probed]) for name in self.roles.options.strata]
        return len(np.unique(crossed_codes(columns))) > MAX_STRATA

    def _read(self, batch: Batch, first_row: int) -> tuple[Kept, Tally]:
        roles = self.roles
        tally = Tally.of(batch)
        columns = self._columns(batch, tally)
        vectors = self._outcomes(columns)
        if identifier := roles.options.id or roles.subject:
            vectors["id"] = self._identifiers(batch, identifier)
        codes = {name: self.spelling.codes(name, batch.cells[name]) for name in roles.keyed}
        vectors |= self._as_drawn(batch, columns, codes)
        tally.text_bytes.update({name: each.itemsize for name, each in vectors.items() if each.dtype.kind == "S"})

        fates = self._fates(batch, columns, vectors, codes, tally)
        is_kept = fates == KEPT
        noting.note_fates(tally, fates, columns[roles.site] if roles.site else None)
        noting.note_foot(tally, batch, roles, columns, vectors, fates)
        noting.note_times(tally, roles, columns, vectors, is_kept)
        noting.note_weights(tally, roles, columns, vectors, is_kept)
        if roles.times:
            vectors["time"] = np.maximum(vectors["time"], roles.options.min_time or 0)
        if self.pictured is not None:
            tally.subjects = list(zip(np.char.decode(vectors["id"]).tolist(), is_kept.tolist(), strict=True))

        units = {}
        if roles.options.survey_strata:
            units = {role: codes[name] for role, name in roles.options.row_roles.items() if name in codes}
        words = {name: self.spelling.words(name, batch.cells[name], tally.clues) for name in roles.keyed}
        kept = Kept(first_row + np.arange(batch.rows), self._waiting(batch, columns), vectors, units, words)
        if not is_kept.all():
            kept = kept[is_kept]
        noting.note_labels(tally, roles, kept.columns)
        return kept, tally

    def _columns(self, batch: Batch, tally: Tally) -> dict[str, Column]:
        """Those in use, with every cell read."""
        roles = self.roles
        columns = {name: self._column(batch, name, read_as, tally) for name, read_as in roles.read_as.items()}
        if roles.event and roles.empty_is_a_code:
            code = Cell("", Kind.WORD, MISSING_LEVEL)
            cells = [code if cell.kind == Kind.MISSING else cell for cell in columns[roles.event].cells or ()]
            columns[roles.event] = replace(columns[roles.event], cells=cells)
        return columns

    def _waiting(self, batch: Batch, columns: dict[str, Column]) -> dict[str, Column]:
        """The columns that cannot become numbers, or be judged, until the rules have seen the whole table."""
        roles = self.roles
        waiting = {name: column for name, column in columns.items() if name in self._coded}
        waiting |= {name: self._suspect(batch, name) for name in roles.suspects if name not in columns}
        if self._lists_strata:
            waiting[STRATA] = Column.crossed([columns[name] for name in roles.options.strata])
        return waiting

    def _as_drawn(self, batch: Batch, columns: dict[str, Column], codes: dict[str, Ints]) -> dict[str, Array]:
        """Each row's weight, offset and sampling units, and the key of its stratum if there are many."""
        roles = self.roles
        options = roles.options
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
        tally: Tally,
    ) -> Ints:
        """Unless rows that lack a cell are to be dropped, they stay, so that the rules see their other faults too."""
        empty = np.zeros(batch.rows, bool) if batch.empty is None else batch.empty
        fates = np.where(empty, EMPTY, np.where(self._meets(batch, ~empty, tally), KEPT, UNWANTED))
        if self.roles.weight:
            fates[(fates == KEPT) & (columns[self.roles.weight].numbers() == 0)] = WEIGHTLESS
        wanted = fates == KEPT
        for name, column in columns.items():
            noting.note_kinds(tally, name, column, wanted)
        lacking = {name: rows & wanted for name, rows in self._lacking(columns, vectors, codes)}
        for name, rows in lacking.items():
            tally.sight(name, "missing", rows, columns.get(name))
            if self.roles.options.drop_missing:
                fates[rows & (fates == KEPT)] = self._reason_to_lack[name]
        if self.roles.event:
            noting.note_outcomes(tally, columns[self.roles.event], wanted, lacking, vectors.get("event"))
        return fates

    def _column(self, batch: Batch, name: str, reading: ReadAs, tally: Tally) -> Column:
        column = self.spelling.column(name, batch.cells[name], reading, tally.clues, batch.has_locale)
        if column.is_duration and column.cells is None:
            tally.traits.add((name, "duration"))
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
            return Column(self._column(batch, name, "quantity", Tally()).numbers())
        return Column(np.full(batch.rows, np.nan))

    def _outcomes(self, columns: dict[str, Column]) -> dict[str, Array]:
        """Those that need no rules: any time and entry, with NaN where a cell is missing or is no time."""
        roles = self.roles
        named = {"entry": roles.given} if roles.given else dict(zip(("time", "entry"), roles.times, strict=False))
        times = {role: np.array(columns[name].numbers(), float) for role, name in named.items()}
        events = {}
        if roles.last_seen:
            has_own_time = ~columns[roles.end].holds(Kind.MISSING)
            times["time"] = np.where(has_own_time, times["time"], columns[roles.last_seen].numbers())
            events["event"] = has_own_time  # unless a column says otherwise
        if roles.start:
            start = columns[roles.start].numbers()
            unit = SECONDS_IN_A_DAY * DAYS_IN[roles.options.time_unit or "days"]
            times = {role: (date - start) / unit for role, date in times.items()}
        return {role: np.where(np.isfinite(time), time, np.nan) for role, time in times.items()} | events

    def _meets(self, batch: Batch, rows: Bools, tally: Tally) -> Bools:
        """Which rows meet --where. It reads its columns for itself, since it may want both their text and numbers."""

        def read(name: str, reading: ReadAs) -> Column:
            stored = Column.of(name, batch.cells[name]) if reading == "date" else batch.cells[name]  # for its labels
            column = self._column(replace(batch, cells={name: stored}), name, reading, tally)
            if reading == "quantity":
                tally.clues["words matter", name] = 1
            if reading == "date" and self.roles.read_as.get(name) != "date":
                garbled = {
                    cell.label: 1 for cell in column.cells or () if cell.kind == Kind.WORD and is_garbled(cell.text)
                }
                tally.sight(name, "garbled", column.codes(garbled) > 0, column)
            if reading != "label" and name not in self.spelling.worded and column.cells:
                tally.sight(name, "unclear", column.holds(Kind.DOUBT, Kind.OTHER_ORDER), column)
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
                if roles.last_seen and name == roles.end:  # for which it may stand in
                    missing = missing & columns[roles.last_seen].holds(Kind.MISSING)
                yield name, missing
        if self.pictured is not None:
            yield WHOLE_ROW, np.array([subject.decode() not in self.pictured for subject in vectors["id"]], bool)


def tally_table(
    reader: Reader, batches: Callable[[], Iterable[Batch]], store: Store, comm: Comm
) -> tuple[Reader, Tally, Tally]:
    """Read this rank's batches into the store. Collective.

    Returns the reader with the table's final spelling and roles, this rank's tally, and that of the whole table.
    """
    while True:
        store.clear()
        mine = Tally()
        for batch in batches():
            kept, tally = reader.read(batch, mine.count)
            store.append(kept)
            mine += tally
            if mine.count * len(reader.names) > PATIENT_CELLS:
                mine.stopped |= any(len(counts) > MAX_LEVELS for counts in mine.labels.values())
            mine.stopped |= reader.after(mine) != reader
            if mine.stopped:
                break
        whole = Tally()
        for tally in comm.to_root(mine):
            whole += tally
        whole = comm.broadcast(whole)
        if reader.after(whole) == reader:
            return reader, mine, whole
        reader = reader.after(whole)
