"""The rules for which rows are events, and for missing cells that would take one outcome away."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from mpisurv.design.causes import besides, distinct, plainly_censored, require_apart, require_no_slip
from mpisurv.design.levels import MISSING_LEVEL, in_order, meaning
from mpisurv.design.names import list_items, words_of
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError, TooEarly, counted, listed
from mpisurv.tables.roles import Roles
from mpisurv.tables.survey import ANY_COLUMN, LAST_SEEN, MAX_LEVELS, WHOLE_ROW, Survey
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


def event_coding(name: str, survey: Survey, roles: Roles) -> Coding:
    labels = in_order(survey.labels[name])
    options = roles.options
    chosen, censored = (
        tuple(list_items(texts, survey.event_labels)) for texts in (options.event_value, options.censored_value)
    )
    codes = set(map(meaning, labels))
    if len(codes) > 2 and not chosen and (roles.times[0], "not a flag") not in survey.traits:
        raise InputError(f"Column {roles.times[0]!r} holds only 0 and 1, and {name!r} does not. Are they swapped?")
    if len(labels) > MAX_LEVELS:
        raise InputError(f"Column {name!r} has more than {MAX_LEVELS:,} values. Is it the right {option('event')}?")
    require_apart(chosen, censored)
    warnings = [
        *_unmatched("event_value", chosen, name, survey, roles),
        *_unmatched("censored_value", censored, name, survey, roles),
    ]
    if censored and not chosen:
        chosen = tuple(
            {meaning(label): label for label in labels if meaning(label) not in map(meaning, censored)}.values()
        )
        if len(chosen) != 1:
            raise InputError(
                f"Besides the censored rows, column {name!r} holds {listed(chosen) or 'nothing'}. "
                f"Say which mean the event with {option('event_value')}."
            )
    means_event = set(map(meaning, chosen or [_usual_event(name, labels, roles)]))
    events = in_order(label for label in {*labels, *survey.event_labels} if meaning(label) in means_event)
    others = distinct(besides(labels, events))
    if chosen and not (others and all(map(plainly_censored, others))) and len(survey.event_labels) <= MAX_LEVELS:
        # The code for censored may be only in rows that are left out.
        others = distinct([*others, *besides(sorted(survey.event_labels), events)])
    if not (roles.model and censored == roles.model.options.censored_value):
        require_no_slip(censored, distinct(besides(sorted(survey.event_labels), events)), name)
    if undated := sum(survey.outcomes[LAST_SEEN, label] for label in events):
        warnings.append(
            f"With no {roles.times[0]!r}, {counted(undated, 'event')} took the time of {roles.last_seen!r}, which may "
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
    if any(map(CENSORING_WORD.fullmatch, words_of(name))) and not is_fitted:
        raise InputError(
            f"By its name, column {name!r} may mark the censored rows, and not the events. "
            f"Say which of {listed(labels)} means the event with {option('event_value')}."
        )
    return usual


def _unmatched(role: str, values: tuple[str, ...], name: str, survey: Survey, roles: Roles) -> list[str]:
    """A value may be only in rows that are left out. And one site, or a model's new rows, may lack some of several."""
    present = set(map(meaning, survey.event_labels))
    unmatched = [value for value in values if meaning(value) not in present]
    held = listed(in_order(survey.labels[name]))
    message = f"{option(role)} {listed(unmatched)} matches no row. Column {name!r} holds {held}."
    if unmatched and len(unmatched) == len(values) and role == "event_value":
        raise TooEarly(message)
    return [message] if unmatched and not roles.model else []


def lopsided_losses(survey: Survey, roles: Roles, events: Collection[str] | None) -> Iterator[tuple[str, InputError]]:
    """The columns whose missing cells go with the outcome, so that leaving their rows out would change the question."""
    if roles.event and (fault := _empty_for_the_living(roles.event, survey, roles)):
        yield roles.event, fault
    untimed = survey.sightings.get((roles.times[0], "missing")) if roles.outcomes and roles.options.all_events else None
    if untimed and untimed.count > max(2, survey.count / 10):
        problem = f"is empty in {untimed.count:,} rows, as a time of death is for the living"
        remedy = f"name the column of their follow-up with {option('last_seen')}, in place of {option('all_events')}"
        yield roles.times[0], InputError(f"Column {roles.times[0]!r} {problem}. If they are censored, {remedy}.")
    if events is None:
        return
    lacking: dict[str, Counter[bool]] = {}  # by column, and by whether the row is an event
    for (name, label), rows in survey.outcomes.items():
        if name != LAST_SEEN and (label != MISSING_LEVEL or roles.empty_is_a_code):
            lacking.setdefault(name, Counter())[label in events] += rows
    everyone, together = lacking.pop(WHOLE_ROW, Counter()), lacking.pop(ANY_COLUMN, Counter())
    sides = {name: _lopsided(lost, everyone, name == roles.times[0]) for name, lost in lacking.items()}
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
    for side in (True, False) if everyone[True] and everyone[False] else ():
        share, other_share = (lost[each] / everyone[each] for each in (side, not side))
        is_nearly_all = share >= NEARLY_ALL and 1 - share < (1 - other_share) / 4
        is_one_sided = is_time and share >= MANY_TIMES and other_share < share / 5
        if (is_nearly_all or is_one_sided) and lost[side] > 2 and other_share ** lost[side] < 1e-3:
            return side
    return None


def _remedy(name: str, is_event: bool, roles: Roles) -> str:
    time = option("end_date" if roles.start else "time")
    if name == roles.times[0] and is_event:
        return f"Give the column with the events' times as {time}, and this one as {option('last_seen')}."
    if name == roles.times[0]:
        return f"Name the column that has their follow-up with {option('last_seen')}."
    if name in (*roles.covariates, *roles.options.strata):
        how = using("exclude") if roles.options.covariates is None and name in roles.covariates else ""
        return f"Whether it is known depends on the outcome, so leave the column out{how}."
    return "Fill those cells in."


def _empty_for_the_living(name: str, survey: Survey, roles: Roles) -> InputError | None:
    """As a cause of death is. Empty cells are unknown outcomes if they are few, or if a code for censored is in use."""
    options, counts = roles.options, survey.labels.get(name, Counter())
    empty = survey.outcomes[name, MISSING_LEVEL] - survey.outcomes[roles.times[0], MISSING_LEVEL]
    rows = sum(count for (what, _), count in survey.outcomes.items() if what == WHOLE_ROW)
    usual = [
        label for label in counts if plainly_censored(label) or any(map(CENSORING_WORD.fullmatch, words_of(label)))
    ]
    censored = set(map(meaning, [*usual, *(code for code, _ in CODINGS)]))
    has_censored = empty <= 2 * sum(counts[label] for label in counts if meaning(label) in censored)
    events = list_items(options.event_value or [code for _, code in CODINGS], counts)
    is_all_events = set(map(meaning, counts)) <= set(map(meaning, events))
    if options.censored_value or roles.empty_is_a_code or has_censored or empty < 2:
        return None
    if not is_all_events and empty <= rows / 10:
        return None
    return InputError(
        f"Column {name!r} is empty in {empty:,} of {rows:,} rows, and few or none plainly say censored. "
        f"If the empty ones are censored, give {option('censored_value')} '{MISSING_LEVEL}'. If their outcome is "
        f"unknown, name the code that does mean censored with {option('censored_value')}, and leave them out"
        f"{using('drop_missing')}."
    )
