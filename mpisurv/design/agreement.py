"""Whether two schemas describe the same things, as those of sites must, and those of a model and its new rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from mpisurv.design.images import best_known
from mpisurv.design.levels import Stratum, in_order, meaning, merged, positions, stratum_label, with_baseline
from mpisurv.design.names import folded_name
from mpisurv.design.schema import MAX_STRATA, Schema
from mpisurv.design.terms import Term
from mpisurv.errors import InputError, listed
from mpisurv.wording import using


def disagreement(one: Schema, other: Schema, outcomes: bool = True) -> str | None:
    """How they differ in a way that no recoding mends. Their terms are paired by name."""
    mine = {folded_name(term.name): term for term in one.terms}
    theirs = {folded_name(term.name): term for term in other.terms}
    if unshared := mine.keys() ^ theirs.keys():
        return f"only one has {listed(sorted((mine | theirs)[name].name for name in unshared))}"
    for name, term in mine.items():
        if (term.levels is None) != (theirs[name].levels is None):
            return f"{term.name!r} holds {_held(term)} in one, and {_held(theirs[name])} in the other"
    if bool(one.image) != bool(other.image):
        return "only one has images"
    if one.image and other.image and (difference := other.image.difference(one.image)):
        return f"their images differ in {difference}"
    return _outcome_disagreement(one, other) if outcomes else None


def _outcome_disagreement(one: Schema, other: Schema) -> str | None:
    first = one.options
    second = other.options
    if first.event and first.event == second.event and event_codes(one) != event_codes(other):
        values = (",".join(each.event_value or ("1",)) for each in (first, second))
        return f"their --event-value is {' and '.join(values)}"
    if first.known_unit and second.known_unit and first.known_unit != second.known_unit:
        return f"their times are in {first.known_unit} and {second.known_unit}"
    return None


def event_codes(schema: Schema) -> frozenset[str | float]:
    """The same for all that code the event alike."""
    return frozenset(map(_code, schema.options.event_value or ("1",)))


def united(schemas: Sequence[Schema]) -> Schema:
    """The first, with every level and every censored code that any has. They must have no `disagreement`."""
    first = schemas[0]
    if len(schemas) == 1:
        return replace(first, censored=tuple(in_order(first.censored)))
    by_name = [{folded_name(term.name): term.levels or () for term in schema.terms} for schema in schemas]
    baselines = {folded_name(name): level for name, level in first.options.baselines.items()}
    terms = []
    for term in first.terms:
        name = folded_name(term.name)
        orders = list(dict.fromkeys(levels[name] for levels in by_name))
        terms.append(term if len(orders) == 1 else _united_term(term.name, orders, baselines.get(name)))
    censored = in_order(code for schema in schemas for code in schema.censored)
    many_strata = any(schema.many_strata for schema in schemas)
    image = best_known([schema.image for schema in schemas])
    return replace(first, terms=tuple(terms), censored=tuple(censored), many_strata=many_strata, image=image)


def level_positions(name: str, labels: Iterable[str], levels: Sequence[str], kind: str = "level") -> dict[str, int]:
    """Where each label lies among a model's levels."""
    labels = list(labels)
    found = positions(labels, levels)
    if unseen := [label for label in labels if label not in found]:
        raise InputError(
            f"Column {name!r} has the {kind} {listed(in_order(unseen))}, which the model never saw. "
            f"It knows {listed(levels)}. Recode those rows, or leave them out{using('where')}."
        )
    return found


def stratum_positions(given: Schema, fitted: Schema) -> list[int]:
    """Where each of the given strata lies among a model's."""
    known: Sequence[Stratum] = fitted.strata or ()
    if given.many_strata:
        raise InputError(
            f"These rows have more than {MAX_STRATA:,} strata of {listed(fitted.options.strata)}, and the model knows "
            f"only {len(known):,}. Recode the others' rows, or leave them out{using('where')}."
        )
    # A file may hold each stratum of several columns as one text, with ", " between its levels.
    strata = [list(each) if len(each) == len(known[0]) else [", ".join(each)] for each in given.strata or ()]
    for column in range(len(strata[0])):
        levels = list(dict.fromkeys(stratum[column] for stratum in known))
        spelled = {label: levels[at] for label, at in positions({each[column] for each in strata}, levels).items()}
        for stratum in strata:
            stratum[column] = spelled.get(stratum[column], stratum[column])
    labels = [stratum_label(tuple(stratum)) for stratum in strata]
    found = level_positions(", ".join(fitted.options.strata), labels, fitted.stratum_labels, "stratum")
    return [found[label] for label in labels]


def _united_term(name: str, orders: Sequence[Sequence[str]], baseline: str | None) -> Term:
    level_of = merged(Counter(level for order in orders for level in order))
    holders = Counter(level for order in orders for level in {level_of[each] for each in order})
    for order in orders:
        if len(order) > 1 and all(holders[level_of[level]] == 1 for level in order):
            raise InputError(
                f"The sites disagree: {name!r} holds {listed(order)} at one, and none of these at the others. "
                "Recode it alike or, if they are different levels, convert the sites together with --site."
            )
    levels = in_order(level_of.values(), orders)
    return Term(name, tuple((baseline and with_baseline(levels, baseline)) or levels))


def _code(value: str) -> str | float:
    return 1.0 if meaning(value) in ("yes", "y", "t") else meaning(value)


def _held(term: Term) -> str:
    return listed(term.levels) if term.levels else "numbers"
