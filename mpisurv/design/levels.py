"""Which labels are the same level, and the order of levels. Fits, sites and predictions all go by these."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

MISSING_LEVEL = "(missing)"
MISSING_WORDS = ("", "NA", "<NA>", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", ".")
REGISTRY_WORDS = r"'?--|\[(?i:not [a-z]+|unknown|discrepancy|pending|completed)\]"
MISSING = "|".join([*map(re.escape, MISSING_WORDS), REGISTRY_WORDS])
TRUTH = {"false": 0, "true": 1}
GENOTYPE = re.compile(r"[a-z]|(([a-z])\2)+", re.IGNORECASE)  # such as Aa or AaBb, where letter case has a meaning
# Letter case as only a code mixes it, as in k0aB or setAb, and not as in McCOY, iPhone or SiteA.
CODE = "|".join(
    [
        r"^(\S*[^a-zM\s])?[a-z]\d*[A-Z][a-z]?([^a-z\s]\S*)?$",  # a lone small letter, and a capital that starts no word
        r"^\S*\d[a-z][A-Z]\S*$",
        r"^\S*[a-z][A-Z][a-z]$",
    ]
)
FEWEST_CODES = 50  # fewer strata are more likely stages, such as pT1
# The number that a label starts with, as in <50, 50-59, over 80, (2.5, 5] or $10,000 or more.
LEADING_NUMBER = re.compile(
    r"((?P<below>[<≤]|under|below|less than|up to)|(?P<above>[>≥]|over|above|more than))?[= (\[$€£]*"
    r"(?P<number>-inf|[-+]?\d*\.?\d+(e[-+]?\d+)?)"
)
NO_NUMBER = (math.inf, 0)  # the key of a label that starts with none, and so comes after those that do

Stratum = tuple[str, ...]  # a level of each column of strata


def as_label(text: str) -> str:
    """pandas saves whole numbers as 1.0, which is the label 1."""
    return text[:-2] if re.fullmatch(r"-?\d+\.0", text) else text


def folded(label: str) -> str:
    """Without letter case, letter width, a closing full stop, or a date's midnight. TRUE is 1."""
    word = unicodedata.normalize("NFKC", label).strip().removesuffix(".").removesuffix(" 00:00:00").casefold()
    return str(TRUTH.get(word, word))


def meaning(label: str) -> str | float:
    """For a code that the user types: as `folded`, and the same for 1, 01 and 1.00."""
    word = folded(label)
    return float(word) if re.fullmatch(r"[-+]?\d*\.?\d+", word) else word


def merged(counts: Mapping[str, int], cased: bool = False) -> dict[str, str]:
    """Each label's level. Labels that fold alike are one level, in its most common spelling."""
    usual: dict[str, str] = {}
    return {
        label: usual.setdefault(label if cased or GENOTYPE.fullmatch(label) else folded(label), label)
        for label in sorted(counts, key=lambda label: (-counts[label], label))
    }


def are_codes(strata: Collection[str]) -> bool:
    """Whether letter case tells apart the labels of a column of strata."""
    return len(strata) >= FEWEST_CODES and any(re.search(CODE, label) for label in strata)


def positions(labels: Iterable[str], levels: Sequence[str]) -> dict[str, int]:
    """Where labels lie among the levels: at themselves, or at the only one that folds alike. Others are left out."""
    exact = {level: at for at, level in enumerate(levels)}
    folds = Counter(map(folded, levels))
    alike = {folded(level): at for level, at in exact.items() if folds[folded(level)] == 1}
    found = {label: exact.get(label, alike.get(folded(label))) for label in labels}
    return {label: at for label, at in found.items() if at is not None}


def in_order(levels: Iterable[str], declared: Iterable[Sequence[str]] = ()) -> list[str]:
    """In the first declared order that has them all; or else by their numbers, and then words alphabetically."""
    keys = {level: _number_key(level) for level in levels}
    if sum(key < NO_NUMBER for key in keys.values()) == 1:  # one band among words is no scale
        keys = {level: key if isinstance(meaning(level), float) else NO_NUMBER for level, key in keys.items()}
    ordered = sorted(keys, key=lambda level: (level == MISSING_LEVEL, keys[level], level.casefold(), level))
    for order in declared:
        places = {MISSING_LEVEL: len(order)} | positions(ordered, order)
        if places.keys() >= set(ordered):
            return sorted(ordered, key=places.__getitem__)
    return ordered


def with_baseline(levels: Sequence[str], baseline: str) -> list[str] | None:
    """The levels with this one first, or None if it is not just one of them."""
    matches = [baseline] if baseline in levels else [level for level in levels if meaning(level) == meaning(baseline)]
    return sorted(levels, key=lambda level: level not in matches) if len(matches) == 1 else None


def merged_strata(counts: Mapping[Stratum, int]) -> tuple[tuple[Stratum, ...], dict[Stratum, int]]:
    """The strata in order, with each column's labels `merged`; and the position of each given one among them."""
    by_column: dict[int, Counter[str]] = {}
    for stratum, rows in counts.items():
        for column, label in enumerate(stratum):
            by_column.setdefault(column, Counter())[label] += rows
    level_of = [merged(labels, are_codes(labels)) for labels in by_column.values()]
    stratum_of = {given: tuple(level_of[column][label] for column, label in enumerate(given)) for given in counts}
    ranks = [{level: at for at, level in enumerate(in_order(levels.values()))} for levels in level_of]
    strata = sorted(
        set(stratum_of.values()), key=lambda stratum: [ranks[at][level] for at, level in enumerate(stratum)]
    )
    position = {stratum: at for at, stratum in enumerate(strata)}
    return tuple(strata), {given: position[stratum] for given, stratum in stratum_of.items()}


def stratum_label(stratum: Stratum) -> str:
    """Quotes keep ("a, b", "c") apart from ("a", "b, c")."""
    return ", ".join(f'"{level}"' if ", " in level and len(stratum) > 1 else level for level in stratum)


def _number_key(label: str) -> tuple[float, int]:
    """The number that it starts with, and whether it lies below that, at it or above it."""
    found = LEADING_NUMBER.match(re.sub(r"(?<=\d),(?=\d{3}\b)", "", label.casefold()))
    return (float(found["number"]), bool(found["above"]) - bool(found["below"])) if found else NO_NUMBER
