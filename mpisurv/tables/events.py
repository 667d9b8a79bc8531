"""The rules for which rows are events, and for missing cells that would take one outcome away."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from mpisurv.design.causes import among, besides, distinct, plainly_censored, require_apart, require_no_slip
from mpisurv.design.levels import MISSING_LEVEL, in_order, meaning
from mpisurv.design.names import list_items, words_of
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError, TooEarly, counted, listed
from mpisurv.tables.roles import Roles
from mpisurv.tables.tally import ANY_COLUMN, LAST_SEEN, MAX_LEVELS, WHOLE_ROW, Tally
from mpisurv.wording import option, using

CODINGS = (("0", "1"), ("no", "yes"), ("n", "y"), ("f", "t"))  # (censored, event)
CENSORING_WORD = re.compile(r"(is)?(cnsr\w*|cens|censor|censored|censoring|alive|living|survived?|survivor)\d*")
NEARLY_ALL = 0.8
MANY_TIMES = 0.3  # a time that is missing by outcome is in another column, so fewer show that


@dataclass(frozen=True)
class Coding:
    options: TableOptions  # with their lists split into values
    events: list[str]  # labels
    others: list[str]  # one label for each code
    warnings: list[str]


def event_coding(name: str, tally: Tally, roles: Roles) -> Coding:
    """Which labels of this column mean the event: those chosen, the one that is not censored, or the usual one."""
    labels = in_order(tally.labels[name])
    options = roles.options
    chosen = tuple(list_items(options.event_value, tally.event_labels))
    censored = tuple(list_items(options.censored_value, tally.event_labels))
    codes = set(map(meaning, labels))
    if len(codes) > 2 and not chosen and (roles.end, "not a flag") not in tally.traits:
        raise InputError(f"Column {roles.end!r} holds only 0 and 1, and {name!r} does not. Are they swapped?")
    if len(labels) > MAX_LEVELS:
        raise InputError(f"Column {name!r} has more than {MAX_LEVELS:,} values. Is it the right {option('event')}?")
    require_apart(chosen, censored)
    warnings = [
        *_unmatched("event_value", chosen, name, tally, roles),
        *_unmatched("censored_value", censored, name, tally, roles),
    ]
    if censored and not chosen:
        by_meaning = {meaning(label): label for label in besides(labels, censored)}
        chosen = tuple(by_meaning.values())
        if len(chosen) != 1:
            raise InputError(
                f"Besides the censored rows, column {name!r} holds {listed(chosen) or 'nothing'}. "
                f"Say which mean the event with {option('event_value')}."
            )
    events = in_order(among({*labels, *tally.event_labels}, chosen or [_usual_event(name, labels, roles)]))
    others = distinct(besides(labels, events))
    if chosen and not (others and all(map(plainly_censored, others))) and len(tally.event_labels) <= MAX_LEVELS:
        # The code for censored may be only in rows that are left out.
        others = distinct([*others, *besides(sorted(tally.event_labels), events)])
    if not (roles.model and censored == roles.model.options.censored_value):
        require_no_slip(censored, distinct(besides(sorted(tally.event_labels), events)), name)
    if undated := sum(tally.outcomes[LAST_SEEN, label] for label in events):
        warnings.append(
            f"With no {roles.end!r}, {counted(undated, 'event')} took the time of {roles.last_seen!r}, which may "
            f"be too early. The column of the events' own times goes first, and not in {option('last_seen')}."
        )
    return Coding(replace(options, event_value=chosen, censored_value=censored), events, others, warnings)


def _usual_event(name: str, labels: list[str], roles: Roles) -> str:
    codes = set(map(meaning, labels))
    usual = next((event for censored, event in CODINGS if codes <= {meaning(censored), meaning(event)}), None)
    if usual is None:
        raise InputError(
            f"Column {name!r} holds {listed(labels)}. Say which means the event with {option('event_value')}."
        )
    is_fitted = roles.model and roles.model.options.event_column.casefold() == name.casefold()
    if _speaks_of_censoring(name) and not is_fitted:
        raise InputError(
            f"By its name, column {name!r} may mark the censored rows, and not the events. "
            f"Say which of {listed(labels)} means the event with {option('event_value')}."
        )
    return usual


def _speaks_of_censoring(text: str) -> bool:
    return any(map(CENSORING_WORD.fullmatch, words_of(text)))


def _unmatched(role: str, values: tuple[str, ...], name: str, tally: Tally, roles: Roles) -> list[str]:
    """A value may be only in rows that are left out. And one site, or a model's new rows, may lack some of several."""
    present = set(map(meaning, tally.event_labels))
    unmatched = [value for value in values if meaning(value) not in present]
    held = listed(in_order(tally.labels[name]))
    message = f"{option(role)} {listed(unmatched)} matches no row. Column {name!r} holds {held}."
    if unmatched and len(unmatched) == len(values) and role == "event_value":
        raise TooEarly(message)
    return [message] if unmatched and not roles.model else []


def lopsided_losses(tally: Tally, roles: Roles, events: Collection[str] | None) -> Iterator[tuple[str, InputError]]:
    """The columns whose missing cells go with the outcome, so that leaving their rows out would change the question."""
    if roles.event and (fault := _empty_for_the_living(roles.event, tally, roles)):
        yield roles.event, fault
    if fault := _untimed_among_all_events(tally, roles):
        yield roles.end, fault
    if events is not None:
        yield from _lost_by_outcome(tally, roles, events)


def _untimed_among_all_events(tally: Tally, roles: Roles) -> InputError | None:
    if not (roles.outcomes and roles.options.all_events):
        return None
    untimed = tally.sightings.get((roles.end, "missing"))
    if not untimed or untimed.count <= max(2, tally.count / 10):
        return None
    problem = f"is empty in {untimed.count:,} rows, as a time of death is for the living"
    remedy = f"name the column of their follow-up with {option('last_seen')}, in place of {option('all_events')}"
    return InputError(f"Column {roles.end!r} {problem}. If they are censored, {remedy}.")


def _lost_by_outcome(tally: Tally, roles: Roles, events: Collection[str]) -> Iterator[tuple[str, InputError]]:
    """Each column that alone would take one outcome away or, if only all together would, the one that takes most."""
    lacking: dict[str, Counter[bool]] = {}  # by column, and by whether the row is an event
    for (name, label), rows in tally.outcomes.items():
        if name != LAST_SEEN and (label != MISSING_LEVEL or roles.empty_is_a_code):
            lacking.setdefault(name, Counter())[label in events] += rows
    everyone = lacking.pop(WHOLE_ROW, Counter())
    together = lacking.pop(ANY_COLUMN, Counter())
    sides = {name: _lopsided(lost, everyone, name == roles.end) for name, lost in lacking.items()}
    losses = {name: (side, lacking[name]) for name, side in sides.items() if side is not None}
    if not losses and (side := _lopsided(together, everyone)) is not None:
        losses = {max(lacking, key=lambda name: lacking[name][side]): (side, together)}
    for name, (is_event, lost) in losses.items():
        kinds = {True: "events", False: "censored rows"}
        shares = [f"{lost[side]:,} of the {everyone[side]:,} {kinds[side]}" for side in (is_event, not is_event)]
        subject = f"Column {name!r}, with others," if lost is together else f"Column {name!r}"
        problem = f"is missing for {shares[0]}, and for {shares[1]}. Without those rows the result would be wrong."
        yield name, InputError(f"{subject} {problem} {_remedy(name, is_event, roles)}")


def _lopsided(lost: Counter[bool], everyone: Counter[bool], is_time: bool = False) -> bool | None:
    """True if nearly all the events are lost, False if the censored rows are. Not if the rest go too, or by chance."""
    if not (everyone[True] and everyone[False]):
        return None
    for side in (True, False):
        share = lost[side] / everyone[side]
        other_share = lost[not side] / everyone[not side]
        is_nearly_all = share >= NEARLY_ALL and 1 - share < (1 - other_share) / 4
        is_one_sided = is_time and share >= MANY_TIMES and other_share < share / 5
        chance = other_share ** lost[side]  # of losing just these rows, at the other side's rate
        if (is_nearly_all or is_one_sided) and lost[side] > 2 and chance < 1e-3:
            return side
    return None


def _remedy(name: str, is_event: bool, roles: Roles) -> str:
    time = option("end_date" if roles.start else "time")
    if name == roles.end and is_event:
        return f"Give the column with the events' times as {time}, and this one as {option('last_seen')}."
    if name == roles.end:
        return f"Name the column that has their follow-up with {option('last_seen')}."
    if name in (*roles.covariates, *roles.options.strata):
        how = using("exclude") if roles.options.covariates is None and name in roles.covariates else ""
        return f"Whether it is known depends on the outcome, so leave the column out{how}."
    return "Fill those cells in."


def _empty_for_the_living(name: str, tally: Tally, roles: Roles) -> InputError | None:
    """As a cause of death is. Empty cells are unknown outcomes if they are few, or if a code for censored is in use."""
    options = roles.options
    empty = tally.outcomes[name, MISSING_LEVEL] - tally.outcomes[roles.end, MISSING_LEVEL]  # though they have a time
    if options.censored_value or roles.empty_is_a_code or empty < 2:
        return None

    counts = tally.labels.get(name, Counter())
    worded = [label for label in counts if plainly_censored(label) or _speaks_of_censoring(label)]
    censored = among(counts, [*worded, *(code for code, _ in CODINGS)])
    if empty <= 2 * sum(counts[label] for label in censored):
        return None

    events = list_items(options.event_value or [code for _, code in CODINGS], counts)
    rows = sum(count for (what, _), count in tally.outcomes.items() if what == WHOLE_ROW)
    if besides(counts, events) and empty <= rows / 10:
        return None
    return InputError(
        f"Column {name!r} is empty in {empty:,} of {rows:,} rows, and few or none plainly say censored. "
        f"If the empty ones are censored, give {option('censored_value')} '{MISSING_LEVEL}'. If their outcome is "
        f"unknown, name the code that does mean censored with {option('censored_value')}, and leave them out"
        f"{using('drop_missing')}."
    )
