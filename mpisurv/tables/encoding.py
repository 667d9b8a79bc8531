"""What a table's columns are: numbers or labels, their levels, and how the event is coded."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from mpisurv.design.schema import MISSING_LEVEL
from mpisurv.errors import InputError, LimitError, listed
from mpisurv.tables.roles import Roles
from mpisurv.tables.table import Table

MAX_LEVELS = 1000
MAX_UNASKED_LEVELS = 100
PLAIN_NUMBERS = "Correct the table (a number has no unit, and the same decimal mark as the rest)"
EVENT_CODINGS = (("0", "1"), ("no", "yes"), ("n", "y"), ("f", "t"))  # (censored, event)
TRUTH = {"false": 0.0, "true": 1.0}
# Such as <0.1, 12% or 3.5 kg. These patterns serve both DuckDB and Python.
ALMOST_A_NUMBER = "[-+<>=~$€£\N{MINUS SIGN} ]*[0-9][0-9.,'' ]*[%$€£]?|[0-9]+[.,][0-9]+ ?[A-Za-zµ/]+"
SPREADSHEET_ERROR = r"#[^ ]+[!?]"  # such as #DIV/0! or #NAME?
GENOTYPE = re.compile(r"[a-z]|(([a-z])\2)+", re.IGNORECASE)  # such as Aa or AaBb, where letter case has a meaning


def numeric_columns(table: Table, view: str, roles: Roles) -> set[str]:
    """The columns to read as numbers. A column of numbers with a stray word is refused, never made categorical."""
    times = [name for name in (roles.time, roles.entry) if name]
    open_names = [name for name in roles.covariates if name not in roles.categorical]
    names = list(dict.fromkeys(times + open_names))
    words = dict(zip(names, table.count(view, [table.is_word(name) for name in names]), strict=True))
    for name in filter(words.get, names):
        if name in times:
            table.refuse(view, table.is_word(name), name, "is not a number", PLAIN_NUMBERS + ".")
        numberlike = f"{table.number(name)} IS NOT NULL OR regexp_full_match({table.text(name)}, '{ALMOST_A_NUMBER}')"
        if table.count(f"(SELECT DISTINCT {table.cell(name)} FROM {view})", [numberlike])[0]:
            remedy = f"{PLAIN_NUMBERS}, or give --categorical if the column's values are labels."
            table.refuse(view, table.is_word(name), name, "is not a number", remedy)
    numeric = {name for name in names if not words[name]}
    for name in sorted(numeric & roles.missing_level):
        if table.count(view, [f"{table.cell(name)} IS NOT NULL"])[0]:
            raise InputError(
                f"--missing-level is for categorical columns, and {name!r} holds numbers. "
                "Give --categorical too if they are labels."
            )
    return numeric - roles.missing_level


@dataclass(frozen=True)
class Coding:
    """The levels of a column, and which of them each label in the table stands for."""

    levels: tuple[str, ...]
    level_of: dict[str, str]

    def notes(self, name: str) -> list[str]:
        merged = [f"{label!r} as {level!r}" for label, level in self.level_of.items() if label != level]
        return (
            [f"In {name!r}, other spellings are read alike: {', '.join(merged[:5])}{', ...' * (len(merged) > 5)}."]
            if merged
            else []
        )


def coding_of(counts: Mapping[str, int]) -> Coding:
    """Labels that differ only as `_folded` allows are one level, in its most common spelling."""
    usual: dict[str, str] = {}
    level_of = {
        label: usual.setdefault(label if GENOTYPE.fullmatch(label) else _folded(label), label)
        for label in sorted(counts, key=lambda label: (-counts[label], label))
    }
    return Coding(tuple(in_order(usual.values())), level_of)


def label_counts(table: Table, label: str, most: int) -> dict[str, int]:
    """The kept rows with each value of this SQL, for up to `most` values."""
    return dict(table.query(f"SELECT {label}, count(*) FROM kept GROUP BY 1 LIMIT {most}"))


def level_label(table: Table, name: str) -> str:
    """SQL for a kept row's label. Only under --missing-level is a row with none kept."""
    return f"coalesce({table.text(name)}, '{MISSING_LEVEL}')"


def categorical_coding(table: Table, name: str, roles: Roles) -> Coding:
    counts, asked = label_counts(table, level_label(table, name), MAX_LEVELS + 1), name in roles.categorical
    if len(counts) > MAX_LEVELS:
        raise LimitError(
            f"Column {name!r} has more than {MAX_LEVELS:,} different values, too many for a categorical "
            "covariate. Give it as --id, or leave it out with --exclude."
        )
    coding, rows = coding_of(counts), sum(counts.values())
    levels = sorted(coding.levels, key=lambda level: level == MISSING_LEVEL)
    if not asked and (doubt := doubt_about(name, levels, rows)):
        raise InputError(doubt)
    if (chosen := roles.baselines.get(name)) is not None:
        matches = [chosen] if chosen in levels else [each for each in levels if meaning(each) == meaning(chosen)]
        if len(matches) != 1:
            raise InputError(f"--baseline {name}={chosen} names no level in use. The column has {listed(levels)}.")
        levels.sort(key=lambda level: level != matches[0])
    return Coding(tuple(levels), coding.level_of)


def doubt_about(name: str, levels: Sequence[str], rows: int) -> str | None:
    """Why these levels need the user's word that the column is categorical."""
    if len(levels) > min(MAX_UNASKED_LEVELS, max(2, rows / 2)):
        return (
            f"Column {name!r} has {len(levels):,} different values in {rows:,} rows, like an identifier or a date. "
            "Give it as --id, leave it out with --exclude, or confirm it with --categorical."
        )
    folded = [level.casefold() for level in levels]
    if alike := [level for level in levels if folded.count(level.casefold()) > 1]:
        return (
            f"Column {name!r} has levels that differ only in letter case: {listed(alike)}. "
            "Correct the table, or confirm that they differ with --categorical."
        )
    return None


def distinct_labels(table: Table, view: str, name: str, most: int) -> list[str]:
    """Up to `most` of a column's labels, in order."""
    cells = f"SELECT DISTINCT {table.cell(name)} FROM {view} WHERE {table.cell(name)} IS NOT NULL"
    found = table.query(f"SELECT DISTINCT {table.text(name)} FROM ({cells}) LIMIT {most}")
    return in_order(label for (label,) in found)


def in_order(labels: Iterable[str]) -> list[str]:
    """Numbers in numeric order, then words in alphabetical order."""
    return sorted(labels, key=lambda label: (_as_number(label), label.casefold(), label))


def event_labels(table: Table, name: str, event_value: str | None) -> tuple[list[str], tuple[str, ...]]:
    """`split_events` for the kept rows."""
    labels = distinct_labels(table, "kept", name, MAX_LEVELS + 1)
    if len(labels) > MAX_LEVELS:
        raise LimitError(f"Column {name!r} has more than {MAX_LEVELS:,} values. Is it the right --event?")
    if event_value is not None:
        everywhere = distinct_labels(table, "cells", name, MAX_LEVELS + 1)
        if meaning(event_value) not in map(meaning, everywhere):
            raise InputError(f"--event-value {event_value!r} matches no row. Column {name!r} holds {listed(labels)}.")
    return split_events(name, labels, event_value)


def split_events(name: str, labels: Sequence[str], event_value: str | None) -> tuple[list[str], tuple[str, ...]]:
    """The labels that mean an event, and the codes that `event_value` leaves as censored. Neither is ever guessed."""
    codes = {meaning(label): label for label in labels}
    usual = (event for censored, event in EVENT_CODINGS if set(codes) <= {meaning(censored), meaning(event)})
    if (chosen := next(usual, None) if event_value is None else event_value) is None:
        raise InputError(
            f"Column {name!r} holds {listed(labels)}. Say which means the event with --event-value; "
            "the others will count as censored."
        )
    events = [label for label in labels if meaning(label) == meaning(chosen)]
    return events, () if event_value is None else tuple(label for label in codes.values() if label not in events)


def meaning(label: str) -> str | float:
    """The same for 1, 1.0 and TRUE, and for a word in any letter case."""
    number, word = _as_number(label), _folded(label)
    return number if number < math.inf else TRUTH.get(word, word)


def _folded(label: str) -> str:
    """Without letter case, the width of its letters, or a closing full stop."""
    return unicodedata.normalize("NFKC", label).strip().removesuffix(".").casefold()


def _as_number(label: str) -> float:
    """Infinity for a word, which so sorts last."""
    try:
        return float(label) if math.isfinite(float(label)) and "_" not in label else math.inf
    except ValueError:
        return math.inf
