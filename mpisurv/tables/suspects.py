"""Columns that seem to have another role than they were given, by their names and a sample of their values.

A covariate that the user did not choose is refused if it cannot be one. What is merely likely gets a warning.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.design.names import IDENTIFIER, words_of
from mpisurv.errors import InputError
from mpisurv.wording import option

ENTRY_WORDS = re.compile(
    r"(t|age|time)?(entry|enter|entered|start|begin)(time|age)?|t0|time0|agein|timein|left|trunc\w*|delay\w*"
)
ROW_NUMBERS = re.compile(r"rownames?|row( (no|num|number))?|index|obs|no|nr|unnamed 0")
FREQUENCIES = re.compile(r"counts?|n|freq|frequency|f?weights?|wt|w|n (obs|subjects|patients)")
FEWEST_ROWS = 20  # in which a pattern is no chance
ALIKE = 0.98  # a rank correlation with the time


@dataclass(frozen=True)
class Glimpse:
    """Some of the kept rows, in order, from all through the table."""

    time: Floats
    event: Bools
    numbers: Mapping[str, Floats]  # of the numeric columns
    levels: Mapping[str, Ints]  # of the categorical ones


def may_be_entry(name: str, time: str) -> bool:
    """An age at entry is a covariate, unless time is age too."""
    words = words_of(name)
    return any(map(ENTRY_WORDS.fullmatch, words)) and ("age" not in name.casefold() or "age" in time.casefold())


def false_covariates(glimpse: Glimpse, names: list[str]) -> Iterator[InputError]:
    time_ranks = _ranks(glimpse.time)
    for name in names if len(glimpse.time) >= FEWEST_ROWS else ():
        values = glimpse.numbers.get(name)
        if _is_identifier(name, glimpse.levels[name] if values is None else values) or _counts_up(values):
            sign = f"numbers the rows, or the subjects. Give it as {option('id')}, or leave"
        elif values is not None and _restates_time(values, glimpse.time, time_ranks):
            sign = "restates the follow-up time, so it is no predictor. Leave"
        elif _restates_event(glimpse.levels[name] if values is None else values, glimpse.event):
            sign = "tells which rows are events, as a cause of death does, so it is no predictor. Leave"
        else:
            continue
        yield InputError(
            f"Column {name!r} {sign} it out with {option('exclude')}. "
            f"If it really is known at the start of follow-up, and matters, name it in {option('covariates')}."
        )


def frequency_warnings(glimpse: Glimpse, names: list[str]) -> Iterator[str]:
    for name in names:
        values = glimpse.numbers.get(name)
        if (
            values is not None
            and FREQUENCIES.fullmatch(" ".join(words_of(name)))
            and _are_whole(values)
            and 0 <= values.min() <= 3
        ):
            yield (
                f"Column {name!r} looks like the number of subjects in each row, but is used as a covariate. "
                "If so, the result is wrong, since each row counts once: repeat each that many times, and "
                f"{option('exclude')} the column."
            )


def entry_warnings(glimpse: Glimpse, names: list[str]) -> Iterator[str]:
    for name in names:
        known = np.isfinite(values := glimpse.numbers.get(name, np.empty(0)))
        if known.any() and len(np.unique(values[known])) > 1:
            entry, time = values[known], glimpse.time[known]
            if np.mean((entry >= 0) & (entry <= time)) >= 0.98:
                yield (
                    f"Column {name!r} looks like the time at which a row came under observation, but all are "
                    f"taken to be at risk from time zero. If so, survival is overstated: give {option('entry', name)}."
                )


def _is_identifier(name: str, values: Floats | Ints) -> bool:
    """By its name. A few values are those of hospitals or the like."""
    is_named = IDENTIFIER.search(name) or ROW_NUMBERS.fullmatch(" ".join(words_of(name)))
    return bool(is_named and _are_whole(values) and len(np.unique(values)) > len(values) / 10 + 5)


def _counts_up(values: Floats | None) -> bool:
    return values is not None and _are_whole(values) and bool(np.all(np.diff(values) > 0))


def _restates_time(values: Floats, time: Floats, time_ranks: Floats) -> bool:
    """It rises with the time; or it often equals it, as a second endpoint does, and not by chance."""
    equal, by_chance = np.mean(values == time), np.mean(values == np.roll(time, len(time) // 2))
    return bool(_ranks(values) @ time_ranks >= ALIKE or equal > max(0.3, 5 * by_chance))


def _restates_event(values: Floats | Ints, event: Bools) -> bool:
    """It has a few values, and none of them is both an event's and a censored row's."""
    of_events, of_others = np.unique(values[event]), np.unique(values[~event])
    fewer_rows = min(event.sum(), (~event).sum())
    is_few = fewer_rows >= FEWEST_ROWS / 2 and min(len(of_events), len(of_others)) <= fewer_rows / 5
    return bool(is_few and not np.intersect1d(of_events, of_others).size)


def _are_whole(values: Floats | Ints) -> bool:
    return bool(np.all(values == np.round(values)))


def _ranks(values: Floats) -> Floats:
    """Mean ranks, centred and of length one, so that the product of two is Spearman's correlation."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[positions] - len(values) / 2
    return ranks / max(float(np.linalg.norm(ranks)), 1e-300)
