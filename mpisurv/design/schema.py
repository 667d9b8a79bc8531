"""What the columns mean. Data files and model files both store a `Schema`."""

import difflib
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from mpisurv.design.images import ImageLayout, Preparation
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError, LimitError, listed

INTERCEPT = "intercept"
MAX_COLUMNS = 2000
MISSING_LEVEL = "(missing)"
COMPETING = (
    " If one of those is a competing event, such as death from another cause, the results are cause-specific: "
    "hazard ratios keep their meaning, but 1 - survival overstates the absolute risk of this event."
)


def choose(self: TableOptions, offered: Sequence[str], source: str) -> list[str]:
    """The covariates that --covariates and --exclude leave of those offered, in the user's order."""
    excluded = {find_column(name, offered, source) for name in self.exclude}
    excluded |= {name for name in offered if name.casefold() in map(str.casefold, self.strata)}
    wanted = offered if self.covariates is None else [find_column(name, offered, source) for name in self.covariates]
    return [name for name in wanted if name not in excluded]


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
    censored: tuple[str, ...] = ()  # the event's codes besides --event-value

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
    def event_notes(self) -> list[str]:
        """What --event-value did, if it was given."""
        event = f"{self.options.event_column} = {self.options.event_value}"
        plain = f"The event is {event}; rows with {listed(self.censored)} count as censored."
        return [plain + COMPETING * (len(self.censored) > 1)] if self.censored else []

    @property
    def risk_warnings(self) -> list[str]:
        """For predictions of absolute risk. Of several censored codes, one may be a competing event."""
        return self.event_notes if len(self.censored) > 1 else []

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

        Filters are not remembered: new rows are never left out unasked. Nor is how the file was saved, which may
        differ. The baselines are in the terms, and a model matches levels by name.
        """
        mine = self.options
        unused = {name.casefold() for name in offered} - {name.casefold() for name in self.names}
        identifier = next((name for name in (mine.id, "id") if name and name.casefold() in unused), None)
        follow_up = given if given.time or given.end_date else mine
        if given.time_unit and mine.end_date and given.time_unit != (mine.time_unit or "days"):
            raise InputError(f"The model counts time in {mine.time_unit or 'days'}, so leave out --time-unit.")
        if given.end_date and not mine.end_date and not given.time_unit:
            raise InputError(f"Say with --time-unit what unit the model's {mine.time_column!r} is in.")
        return replace(
            given,
            time=follow_up.time,
            start_date=follow_up.start_date,
            end_date=follow_up.end_date,
            time_unit=given.time_unit or (mine.time_unit if follow_up.end_date else None),
            baseline=(),
            missing_level=tuple(term.name for term in self.terms if MISSING_LEVEL in (term.levels or ())),
            event=given.event or mine.event,
            event_value=given.event_value or (mine.event_value if given.event in (None, mine.event) else None),
            entry=given.entry or mine.entry,
            id=given.id or identifier,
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
        options = TableOptions(**stored.get("options", {}))
        return cls(terms, options, stored.get("strata"), image, stored.get("censored", ()))


def find_column(name: str, offered: Sequence[str], source: str) -> str:
    """The offered name that the user means: the same, or the only one that differs just in letter case."""
    if name in offered:
        return name
    alike = [other for other in offered if _folded(other) == _folded(name)]
    if len(alike) == 1:
        return alike[0]
    folded = {other.casefold(): other for other in offered}
    close = alike or [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, n=1)]
    hint = f"Did you mean {listed(close)}?" if close else f"It has {listed(offered, 25) or 'none'}."
    raise InputError(f"There is no column {name!r} in {source}. {hint}")


def _folded(name: str) -> str:
    """A table's names are trimmed and composed as it is read, and a frame's are not."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def too_many_columns(count: int) -> LimitError:
    return LimitError(
        f"The covariates make {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
        "Choose fewer with --covariates or --exclude."
    )


def _with_tuples(stored: dict[str, object]) -> dict[str, object]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
