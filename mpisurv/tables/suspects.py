"""Columns that seem to have another role than they were given, by their names and a sample of their values.

A covariate that the user did not choose is refused if it cannot be one. What is merely likely gets a warning.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.design.names import IDENTIFIER, words_of
from mpisurv.errors import InputError
from mpisurv.wording import option

ENTRY_WORDS = re.compile(r"(t|age|time)?(entry|enter|entered|start|begin)(time|age)?|t0|time0|agein|timein|trunc\w*")
ROW_NUMBERS = re.compile(r"rownames?|row( (no|num|number))?|unnamed 0")
FREQUENCIES = re.compile(r"counts?|n|freq|frequency|f?weights?|wt|w|n (obs|subjects|patients)")
FEWEST_ROWS = 20  # in which a pattern is no chance
ALIKE = 0.98  # a rank correlation with the time


@dataclass(frozen=True)
class Glimpse:
    """Some of the kept rows, in order, from all through the table."""

    rows: int  # in the whole table
    time: Floats
    event: Bools
    censored: Bools  # so with no competing event either
    numbers: Mapping[str, Floats]  # of the numeric columns
    levels: Mapping[str, Ints]  # of the categorical ones

    @classmethod
    def joined(cls, pieces: Sequence["Glimpse"]) -> "Glimpse":
        """End to end."""
        first = pieces[0]
        return cls(
            rows=first.rows,
            time=np.concatenate([piece.time for piece in pieces]),
            event=np.concatenate([piece.event for piece in pieces]),
            censored=np.concatenate([piece.censored for piece in pieces]),
            numbers={name: np.concatenate([piece.numbers[name] for piece in pieces]) for name in first.numbers},
            levels={name: np.concatenate([piece.levels[name] for piece in pieces]) for name in first.levels},
        )


def may_be_entry(name: str, time: str | None) -> bool:
    """An age at entry is a covariate. But where the `time` is an age, so is any other age a time of entry."""
    if time is None:
        return False
    words = words_of(name)
    if any(word.startswith("age") for word in words):
        return any(re.match("age|exit", word) for word in words_of(time))
    return any(map(ENTRY_WORDS.fullmatch, words))


def may_be_frequency(name: str) -> bool:
    return bool(FREQUENCIES.fullmatch(" ".join(words_of(name))))


def false_covariates(glimpse: Glimpse, names: list[str]) -> Iterator[InputError]:
    """The faults of those among these columns that cannot be covariates."""
    if len(glimpse.time) < FEWEST_ROWS:
        return
    time_ranks = _ranks(glimpse.time)
    leave_out = f". Leave it out with {option('exclude')}"
    for name in names:
        values = glimpse.numbers.get(name)
        cells = glimpse.levels[name] if values is None else values
        if _is_identifier(name, cells) or _counts_rows(values, glimpse.rows):
            sign = f"numbers the rows, or the subjects. Give it as {option('id')}"
        elif values is not None and _restates_time(values, glimpse.time, time_ranks):
            sign = "restates the follow-up time, so it is no predictor" + leave_out
        elif _restates_event(cells, glimpse.event) or _restates_event(cells, ~glimpse.censored):
            sign = "tells which rows are events, as a cause of death does, so it is no predictor" + leave_out
        else:
            continue
        yield InputError(
            f"Column {name!r} {sign}. "
            f"If it really is known at the start of follow-up, and matters, name it in {option('covariates')}."
        )


def role_warnings(glimpse: Glimpse, names: list[str], time: str | None) -> Iterator[str]:
    """`time` is the column of that, if no entry was given."""
    for name in names:
        values = glimpse.numbers.get(name, np.empty(0))
        known = np.isfinite(values)
        if len(np.unique(values[known])) < 2:
            continue
        if may_be_frequency(name) and _are_whole(values) and _is_least_frequency(name, values.min()):
            yield (
                f"Column {name!r} looks like the number of subjects in each row, but each row counts once. "
                f"If so, the result is wrong: give {option('counts', name)} or, "
                f"if these are weights of sampling, {option('weights', name)}."
            )
        elif may_be_entry(name, time) and _are_entries(values[known], glimpse.time[known]):
            yield (
                f"Column {name!r} looks like the time at which a row came under observation, but all are "
                f"taken to be at risk from time zero. If so, survival is overstated: give {option('entry', name)}."
            )


def _is_least_frequency(name: str, least: float) -> bool:
    """A tumour's N starts from 0."""
    return least == 1 if len(name) == 1 else 0 <= least <= 3


def _are_entries(values: Floats, time: Floats) -> bool:
    """Within follow-up, and no score from 0 to 5."""
    is_score = _are_whole(values) and values.max() <= 5
    return bool(np.mean((values >= 0) & (values <= time)) >= 0.98 and not is_score)


def _is_identifier(name: str, values: Floats | Ints) -> bool:
    """By its name. A few values are those of hospitals or the like."""
    is_named = IDENTIFIER.search(name) or ROW_NUMBERS.fullmatch(" ".join(words_of(name)))
    return bool(is_named and _are_whole(values) and len(np.unique(values)) > len(values) / 10 + 5)


def _counts_rows(values: Floats | None, rows: int) -> bool:
    """In any order, they are whole, all differ, and span about as many as the rows."""
    if values is None or not _are_whole(values) or len(np.unique(values)) < len(values):
        return False
    return bool(rows / 2 <= np.ptp(values) <= 1.1 * rows or np.all(np.diff(values) == 1))


def _restates_time(values: Floats, time: Floats, time_ranks: Floats) -> bool:
    """It rises with the time; or it often equals it, as a second endpoint does, and not by chance."""
    equal = np.mean(values == time)
    by_chance = np.mean(values == np.roll(time, len(time) // 2))  # with another row's time
    return bool(_ranks(values) @ time_ranks >= ALIKE or equal > max(0.3, 5 * by_chance))


def _restates_event(values: Floats | Ints, event: Bools) -> bool:
    """It has a few values, and hardly any row has the rarer outcome of its value."""
    _, positions = np.unique(values, return_inverse=True)
    events = np.bincount(positions, event)  # with each value
    others = np.bincount(positions, ~event)
    fewer = min(events.sum(), others.sum())
    has_few_values = min(np.count_nonzero(events), np.count_nonzero(others)) <= fewer / 5
    exceptions = np.minimum(events, others).sum()
    return bool(fewer >= FEWEST_ROWS / 2 and has_few_values and exceptions <= fewer / 20)


def _are_whole(values: Floats | Ints) -> bool:
    return bool(np.all(values == np.round(values)))


def _ranks(values: Floats) -> Floats:
    """Mean ranks, centred and of length one, so that the product of two is Spearman's correlation."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[positions] - len(values) / 2
    return ranks / max(float(np.linalg.norm(ranks)), 1e-300)
