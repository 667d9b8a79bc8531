"""Finding the columns that a user names."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator

from mpisurv.errors import InputError, listed

# The name of a column that identifies subjects, such as id, case_id, USUBJID, PatientID or Patient No.
IDENTIFIER = re.compile(
    r"(^|[\W_])(id|ids|seqn|mrn|barcode)$|^id[\W_]|(?-i:[a-z]I[Dd]$)"
    r"|^u?(subj|subject|pat|patient|pt|person|participant|sample|case|record|p|e)[\W_]?(id|no|nr|num|number)\.?$"
    r"|^(subject|patient|person|participant|sample)$",
    re.IGNORECASE,
)
SUBJECT = re.compile(  # of those, the ones that cannot be a hospital's or a family's; as its `words_of`
    r"id|seqn|mrn|eid|pid|u?subjid|subject|patient|participant"
    r"|(\w+ )?(subj|subject|pat|patient|pt|person|participant|case|record|policy|member) ?(id|no|nr|num|number|barcode)"
)
FEATURE = re.compile(  # the first column of a matrix with a gene in each row, as its `words_of`
    r"(hugo|hgnc|ensembl|entrez)( \w+)*|(gene|probe|probe ?set|feature|transcript)s?( ?(id|name|symbol))?|symbol|id ref"
)
TRANSPOSE = (
    "If its subjects are in columns, transpose it: each subject needs a row, with its outcome and its covariates."
)
WORD = re.compile(r"[^\W_]+")
HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def names_subjects(name: str) -> bool:
    return bool(SUBJECT.fullmatch(" ".join(words_of(name))))


def names_features(name: str) -> bool:
    return bool(FEATURE.fullmatch(" ".join(words_of(name))))


def words_of(name: str) -> list[str]:
    """In lower case: those of days_to_death, Days to death and daysToDeath are the same."""
    return WORD.findall(HUMP.sub(" ", name).casefold())


def folded_name(name: str) -> str:
    """Names match in any letter case. A file's are trimmed and composed as it is read, and a frame's are not."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def find_column(name: str, offered: Collection[str], source: str) -> str:
    """The offered name that the user means: the same, or the only one that differs just in letter case."""
    if name in offered:
        return name
    alike = [other for other in offered if folded_name(other) == folded_name(name)]
    if len(alike) == 1:
        return alike[0]
    folded = {other.casefold(): other for other in offered}
    close = alike or [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, n=1)]
    hint = f"Did you mean {listed(close)}?" if close else f"It has {listed(offered, 25) or 'none'}."
    raise InputError(f"There is no column {name!r} in {source}. {hint}")


def find_columns(texts: Iterable[str], offered: Iterable[str], source: str) -> list[str]:
    """The columns of a list option."""
    known = dict.fromkeys(offered)
    return [find_column(name, known, source) for name in list_items(texts, known)]


def list_items(texts: Iterable[str], known: Collection[str]) -> Iterator[str]:
    """Commas part the items of a list option, apart from those within a name or a label that is `known`."""
    if not (texts := list(texts)):
        return
    whole = {folded_name(each) for each in known if "," in each}
    most_pieces = 1 + max((each.count(",") for each in whole), default=0)
    for text in texts:
        pieces = text.split(",")
        while pieces:
            joined = (count for count in range(most_pieces, 1, -1) if folded_name(",".join(pieces[:count])) in whole)
            count = next(joined, 1)
            item = ",".join(pieces[:count])
            del pieces[:count]
            if item.strip():
                yield item if item in known else item.strip()
