"""All that the rules need to know of a table. It adds up, in row order, over batches and over ranks."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from mpisurv.arrays import Bools
from mpisurv.errors import InputError, bad_rows
from mpisurv.tables.column import Column
from mpisurv.tables.sources.batch import Batch, Origin, Sighting
from mpisurv.tables.spelling import Clues
from mpisurv.tables.totals import Foot

MAX_LEVELS = 1000  # of one column; and the sites

# A row's fate. Unless it is kept, that is the position of its reason in `Reader.reasons`.
KEPT = -1
EMPTY = 0
UNWANTED = 1  # by --where
WEIGHTLESS = 2
LACKING = 3  # a cell of the first column that is required. Each later one has the next number.

# In the place of a column's name, which is never empty or unprintable.
STRATA = "\x1f"  # the columns of strata, crossed
ANY_COLUMN = "\x1e"
LAST_SEEN = "\x1d"  # the time, where --last-seen stands in for it
WHOLE_ROW = ""


@dataclass
class Tally:
    count: int = 0  # of all rows, kept or not
    rows: Counter[Origin] = field(default_factory=Counter)  # of each file, or each rank's frame
    fates: Counter[tuple[str, int]] = field(default_factory=Counter)  # rows by site, and by reason to leave them out
    sightings: dict[tuple[str, str], Sighting] = field(default_factory=dict)  # by column, and what is amiss
    labels: dict[str, Counter[str]] = field(default_factory=dict)  # kept rows by column and label, to past the limit
    orders: dict[str, list[tuple[str, ...]]] = field(default_factory=dict)  # the stored orders of a column's levels
    traits: set[tuple[str, str]] = field(default_factory=set)  # such as (column, "numbers") or (column, "category")
    feet: dict[Origin, Foot] = field(default_factory=dict)  # each file's last rows, which may be totals
    encodings: set[tuple[Path, str]] = field(default_factory=set)  # that runs of each file were found to have
    event_labels: set[str] = field(default_factory=set)  # in any row, kept or not
    # Rows that meet --where, by event label: those that lack each column or ANY_COLUMN, and under WHOLE_ROW all.
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    clues: Clues = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)  # each once, in order
    subjects: list[tuple[str, bool]] = field(default_factory=list)  # with images: each row's, and whether it is kept
    text_bytes: Counter[str] = field(default_factory=Counter)  # of the longest cell in each dataset of text
    stopped: bool = False  # whether the reading ended early

    @classmethod
    def of(cls, batch: Batch) -> Self:
        """What its source has already found."""
        return cls(
            batch.rows,
            Counter({batch.origin: batch.rows}),
            sightings={(WHOLE_ROW, flaw): seen for flaw, seen in batch.flaws.items()},
            encodings={(batch.origin.path, encoding) for encoding in batch.encodings},
            notes=dict.fromkeys(batch.notes),
            stopped="quote" in batch.flaws,
        )

    def __iadd__(self, later: "Tally") -> Self:
        if self.stopped:  # the rows after a gap cannot be numbered
            return self
        before = self.count
        for key, seen in later.sightings.items():
            first = self.sightings.get(key) or Sighting(0, seen.row + before, seen.text)
            self.sightings[key] = replace(first, count=first.count + seen.count)
        for origin, foot in later.feet.items():
            self.feet[origin] = foot.after(self.feet.get(origin), before)
        for name, counts in later.labels.items():
            if len(self.labels.setdefault(name, Counter())) <= MAX_LEVELS:
                self.labels[name].update(counts)
        for name, orders in later.orders.items():
            self.orders[name] = list(dict.fromkeys([*self.orders.get(name, []), *orders]))[:MAX_LEVELS]
        self.count += later.count
        self.rows.update(later.rows)
        self.fates.update(later.fates)
        self.clues.update(later.clues)
        self.traits |= later.traits
        if len(self.event_labels) <= MAX_LEVELS:
            self.event_labels |= later.event_labels
            self.outcomes.update(later.outcomes)
        self.encodings |= later.encodings
        self.subjects += later.subjects
        self.notes |= later.notes
        self.text_bytes |= later.text_bytes
        self.stopped = later.stopped
        return self

    def sight(self, name: str, amiss: str, rows: Bools, column: Column | None = None) -> None:
        """Note these rows of a batch, and the first one's cell."""
        if count := int(np.count_nonzero(rows)):
            first = int(np.argmax(rows))
            self.sightings[name, amiss] = Sighting(count, first, column.text(first) if column else "")

    def fault(self, name: str, amiss: str, problem: str, remedy: str) -> list[InputError]:
        """The error for what was sighted, if it was."""
        if (seen := self.sightings.get((name, amiss))) is None:
            return []
        origin, row = self.place(seen.row)
        return [bad_rows(name, problem, seen.count, origin.row_name(row, seen.text), remedy)]

    def place(self, row: int) -> tuple[Origin, int]:
        """Where a row of the whole table came from, and its position there."""
        for origin, rows in self.rows.items():
            if row < rows:
                return origin, row
            row -= rows
        raise IndexError(row)
