"""What a table's columns are: numbers or labels, their levels, and how the event is coded."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mpisurv.dataset.roles import Roles
from mpisurv.dataset.table import Table
from mpisurv.errors import InputError, LimitError, listed
from mpisurv.schema import MISSING_LEVEL

MAX_LEVELS = 1000
MAX_UNASKED_LEVELS = 100
PLAIN_NUMBERS = "Correct the table (a number has no unit, and the same decimal mark as the rest)"
EVENT_CODINGS = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))  # (censored, event)
ALMOST_A_NUMBER = r"[-+<>=~$€£ ]*[0-9][0-9.,'' ]*[%$€£]?|[0-9]+[.,][0-9]+ ?[A-Za-zµ/]+"  # such as <0.1, 12% or 3.5 kg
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
        if table.count(view, [numberlike])[0]:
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
    if not asked and len(levels) > min(MAX_UNASKED_LEVELS, max(2, rows / 2)):
        raise InputError(
            f"Column {name!r} has {len(levels):,} different values in {rows:,} rows, like an identifier or a date. "
            "Give it as --id, leave it out with --exclude, or confirm it with --categorical."
        )
    folded = [level.casefold() for level in levels]
    if not asked and len(set(folded)) < len(levels):
        alike = [level for level in levels if folded.count(level.casefold()) > 1]
        raise InputError(
            f"Column {name!r} has levels that differ only in letter case: {listed(alike)}. "
            "Correct the table, or confirm that they differ with --categorical."
        )
    if (chosen := roles.baselines.get(name)) is not None:
        matches = [chosen] if chosen in levels else [each for each in levels if _meaning(each) == _meaning(chosen)]
        if len(matches) != 1:
            raise InputError(f"--baseline {name}={chosen} names no level in use. The column has {listed(levels)}.")
        levels.sort(key=lambda level: level != matches[0])
    return Coding(tuple(levels), coding.level_of)


def distinct_labels(table: Table, view: str, name: str, most: int) -> list[str]:
    """Up to `most` of a column's labels, in order."""
    cells = f"SELECT DISTINCT {table.cell(name)} FROM {view} WHERE {table.cell(name)} IS NOT NULL"
    found = table.query(f"SELECT DISTINCT {table.text(name)} FROM ({cells}) LIMIT {most}")
    return in_order(label for (label,) in found)


def in_order(labels: Iterable[str]) -> list[str]:
    """Numbers in numeric order, then words in alphabetical order."""
    return sorted(labels, key=lambda label: (_as_number(label), label.casefold(), label))


def event_labels(table: Table, view: str, name: str, event_value: str | None) -> tuple[list[str], list[str]]:
    """The labels that mean an event, and those that mean censored. The coding is never guessed."""
    labels = distinct_labels(table, view, name, MAX_LEVELS + 1)
    if len(labels) > MAX_LEVELS:
        raise LimitError(f"Column {name!r} has more than {MAX_LEVELS:,} values. Is it the right --event?")
    if event_value is None:
        meanings = {_meaning(label) for label in labels}
        event_value = next((coding[1] for coding in EVENT_CODINGS if meanings <= set(map(_meaning, coding))), None)
        if event_value is None:
            raise InputError(
                f"Column {name!r} holds {listed(labels)}. Say which means the event with --event-value; "
                "the others will count as censored."
            )
    else:
        everywhere = distinct_labels(table, "cells", name, MAX_LEVELS + 1)
        if _meaning(event_value) not in map(_meaning, everywhere):
            raise InputError(f"--event-value {event_value!r} matches no row. Column {name!r} holds {listed(labels)}.")
    events = [label for label in labels if _meaning(label) == _meaning(event_value)]
    return events, [label for label in labels if label not in events]


def event_notes(name: str, event_value: str | None, censored: list[str]) -> list[str]:
    if event_value is None or not censored:
        return []
    opening = f"The event is {name} = {event_value}; rows with {listed(censored)} count as censored."
    competing = (
        " If one of those is a competing event, such as death from another cause, the results are cause-specific: "
        "hazard ratios keep their meaning, but 1 - survival overstates the absolute risk of this event."
    )
    return [opening + competing * (len(set(map(_meaning, censored))) > 1)]


def _meaning(label: str) -> str | float:
    number = _as_number(label)
    return number if number < math.inf else _folded(label)


def _folded(label: str) -> str:
    """Without letter case, the width of its letters, or a closing full stop."""
    return unicodedata.normalize("NFKC", label).strip().removesuffix(".").casefold()


def _as_number(label: str) -> float:
    """Infinity for a word, which so sorts last."""
    try:
        return float(label) if math.isfinite(float(label)) and "_" not in label else math.inf
    except ValueError:
        return math.inf
