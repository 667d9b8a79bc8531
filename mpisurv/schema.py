"""What the columns mean. Data files and model files both store a `Schema`."""

import difflib
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from mpisurv.errors import InputError, listed
from mpisurv.images import ImageLayout, Preparation

INTERCEPT = "intercept"
MAX_COLUMNS = 2000


@dataclass(frozen=True)
class TableOptions:
    """How to read a table. None and () mean that the option was not given."""

    time: str | None = None
    event: str | None = None
    event_value: str | None = None
    entry: str | None = None
    id: str | None = None
    covariates: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    where: str | None = None
    drop_missing: bool = False
    min_time: float | None = None
    strata: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.min_time is not None and not 0 < self.min_time < math.inf:
            raise InputError(f"--min-time must be a positive number, not {self.min_time:g}.")

    @property
    def time_column(self) -> str:
        return self.time or "time"

    @property
    def event_column(self) -> str:
        return self.event or "event"

    def choose(self, offered: Sequence[str], source: str) -> list[str]:
        """The covariates that --covariates and --exclude leave of those offered, in the user's order."""
        excluded = {find_column(name, offered, source) for name in self.exclude}
        excluded |= {name for name in offered if name.casefold() in map(str.casefold, self.strata)}
        wanted = offered if self.covariates is None else self.covariates
        return [found for name in wanted if (found := find_column(name, offered, source)) not in excluded]


@dataclass(frozen=True)
class Term:
    """A covariate: one numeric column, or one 0/1 column for each level after the baseline."""

    name: str
    levels: tuple[str, ...] | None = None

    @property
    def columns(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels[1:]]


@dataclass(frozen=True)
class Schema:
    terms: tuple[Term, ...]
    options: TableOptions = field(default_factory=TableOptions)
    strata: tuple[str, ...] | None = None  # their labels
    image: ImageLayout | None = None

    def __post_init__(self) -> None:
        columns = self.columns
        if len(columns) > MAX_COLUMNS:
            raise too_many_columns(len(columns))
        if INTERCEPT in (name.casefold() for name in self.names):
            raise InputError(
                f"The name {INTERCEPT!r} is reserved: every model has its own. "
                "Rename that column, or leave it out with --exclude."
            )
        for names in (self.names, columns):
            if len(set(names)) < len(names):
                repeated = next(name for name in names if names.count(name) > 1)
                raise InputError(f"The covariate {repeated!r} appears twice. Name each one once.")

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.terms]

    @property
    def columns(self) -> list[str]:
        return [column for term in self.terms for column in term.columns]

    @property
    def image_shape(self) -> tuple[int, ...]:
        if self.image is None:
            raise InputError("These data have no images. Give a table with --images, here or to `mpisurv convert`.")
        return self.image.shape

    @property
    def spans(self) -> list[range]:
        """The positions of each term's columns."""
        spans, start = [], 0
        for term in self.terms:
            spans.append(range(start, start + len(term.columns)))
            start = spans[-1].stop
        return spans

    @property
    def column_terms(self) -> list[int]:
        """The position of each column's term."""
        return [index for index, span in enumerate(self.spans) for _ in span]

    def completing(self, given: TableOptions, offered: Sequence[str]) -> TableOptions:
        """The options that read a new table, with the `offered` columns, as this schema's own was read.

        Filters are not remembered: new rows are never left out unasked.
        """
        mine = self.options
        has_id = mine.id is not None and mine.id.casefold() in map(str.casefold, offered)
        return replace(
            given,
            time=given.time or mine.time,
            event=given.event or mine.event,
            event_value=given.event_value or (mine.event_value if given.event in (None, mine.event) else None),
            entry=given.entry or mine.entry,
            id=given.id or (mine.id if has_id else None),
            covariates=tuple(self.names),
            categorical=tuple(term.name for term in self.terms if term.levels),
            min_time=given.min_time or mine.min_time,
            strata=mine.strata if self.strata else (),
        )

    def keeping(self, names: Sequence[str]) -> tuple[Self, list[int]]:
        """The schema of these terms alone, and where its columns lie in this one."""
        terms, spans = (dict(zip(self.names, self.terms, strict=True)), dict(zip(self.names, self.spans, strict=True)))
        kept = replace(self, terms=tuple(terms[name] for name in names))
        return kept, [position for name in names for position in spans[name]]

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text, object_hook=_with_tuples)
        terms = tuple(Term(**term) for term in stored["terms"])
        image = stored.get("image") and ImageLayout(
            **stored["image"] | {"preparation": Preparation(**stored["image"]["preparation"])}
        )
        return cls(terms, TableOptions(**stored.get("options", {})), stored.get("strata"), image)


def find_column(name: str, offered: Sequence[str], source: str) -> str:
    """The offered name that the user means: the same, or the only one that differs just in letter case."""
    if name in offered:
        return name
    alike = [other for other in offered if other.casefold() == name.casefold()]
    if len(alike) == 1:
        return alike[0]
    close = alike or difflib.get_close_matches(name, offered, n=1)
    hint = f"Did you mean {listed(close)}?" if close else f"It has {listed(offered, 25) or 'none'}."
    raise InputError(f"There is no column {name!r} in {source}. {hint}")


def too_many_columns(count: int) -> InputError:
    return InputError(
        f"The covariates make {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
        "Choose fewer with --covariates or --exclude."
    )


def _with_tuples(stored: dict[str, object]) -> dict[str, object]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
