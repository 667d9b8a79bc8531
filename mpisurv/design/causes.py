"""The one rule for the codes besides the event's: which mean censored, and which are competing causes."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from mpisurv.design.levels import folded, in_order, meaning
from mpisurv.design.names import words_of
from mpisurv.errors import InputError, listed
from mpisurv.wording import option

MOST_CAUSES = 10  # that compete
POOLED = "(other causes)"
# Whole labels, as their `words_of`. "Discharged alive", "living donor" and "graft lost" are events.
SAYS_CENSORED = re.compile(
    r"(\d+ )?((is|still|known|presumed|assumed|last (seen|known)|right|admin\w*) )?"
    r"((alive|censor\w*|cens|cnsr)( .*)?"
    r"|(living|surviving|survived|survivor)( (at|with|without|and|or|no)( .*)?)?"
    r"|lost|(lost|loss) (to |of )?(follow ?up|f ?u|contact)( .*)?|ltfu?|lfu"
    r"|no|none|no event|event free|end of (study|follow ?up))"
)
DENIES_IT = re.compile(r"\b(dead|death|died|deceased)\b| (no|false|0)$")
NAMED_ZERO = re.compile(r"0\s*[-:=).]\s*[^\W\d].*")  # as in 0:DiseaseFree

Known = Mapping[str | float, bool]  # by the `meaning` of a code, whether it is censoring


def plainly_censored(code: str) -> bool:
    """Whether it is 0, or says alive, censored or lost."""
    if meaning(code) == 0 or NAMED_ZERO.fullmatch(folded(code)):
        return True
    readings = {" ".join(words_of(text)) for text in (code, folded(code))}  # for lostToFollowUp, and for LtFU
    return any(SAYS_CENSORED.fullmatch(words) and not DENIES_IT.search(words) for words in readings)


def censoring(codes: Sequence[str], declared: Collection[str] = (), known: Known | None = None) -> list[str] | None:
    """Those of the codes that mean censored; the others compete. None if that is unclear.

    The user's `declared` ones settle it. Otherwise what is `known`, from a model or from other sites, comes first.
    """
    if declared:
        return among(codes, declared)
    known = known or {}
    censored = [code for code in codes if known.get(meaning(code), plainly_censored(code))]
    if censored or known:
        return censored
    return list(codes) if len(codes) < 2 else None


def among(codes: Iterable[str], others: Iterable[str]) -> list[str]:
    """The codes that mean the same as one of the others."""
    meant = set(map(meaning, others))
    return [code for code in codes if meaning(code) in meant]


def besides(codes: Iterable[str], others: Iterable[str]) -> list[str]:
    meant = set(map(meaning, others))
    return [code for code in codes if meaning(code) not in meant]


def distinct(codes: Iterable[str]) -> list[str]:
    """In order, with the first spelling of each."""
    spelling: dict[str | float, str] = {}
    for code in codes:
        spelling.setdefault(meaning(code), code)
    return in_order(spelling.values())


def named_causes(subjects: Mapping[str, float], fitted: Sequence[str] = ()) -> tuple[str, ...]:
    """From the subjects with each competing code. A model's causes come first, and the rarest may be POOLED."""
    causes = besides((code for code, count in subjects.items() if count), fitted)
    if POOLED in fitted:
        return tuple(fitted)
    if causes and len(fitted) + len(causes) > MOST_CAUSES:
        commonest = sorted(causes, key=lambda code: -subjects[code])[: max(0, MOST_CAUSES - 1 - len(fitted))]
        causes = [*among(causes, commonest), POOLED]
    return (*fitted, *causes)


def require_apart(events: Iterable[str], declared: Iterable[str]) -> None:
    if both := among(events, declared):
        raise InputError(f"{listed(both)} cannot be both an {option('event_value')} and a {option('censored_value')}.")


def require_no_slip(declared: Sequence[str], codes: Sequence[str], column: str) -> None:
    """The data may have no censored row. But after a slip of the pen, their censored rows would compete."""
    plain = [code for code in codes if plainly_censored(code)]
    if declared and plain and not among(declared, codes):
        raise InputError(
            f"{option('censored_value')} {listed(declared)} matches no row, so {listed(plain)} would be a competing "
            f"event. Besides the event, column {column!r} holds {listed(codes)}."
        )
