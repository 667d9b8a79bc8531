"""Labels that are nearly alike, in columns with too many to list. None are joined or parted in silence."""

from collections.abc import Sequence

import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.data.labels import NO_LABEL, PADDED_FROM, WIDTHS, has_code, label_codes, words_in
from mpisurv.design.keys import label_keys
from mpisurv.errors import InputError
from mpisurv.numerics.keyed import Keyed
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm


def spelled_codes(name: str, pieces: Sequence[Array], comm: Comm, cased: bool = False) -> tuple[Ints, list[str]]:
    """Of this rank's pieces of a column, which may be known to be `cased`; and any note. Collective."""
    words = [words_in(name, piece) for piece in pieces]
    cased = comm.any(cased or any(map(has_code, words)))
    codes = np.concatenate([np.empty(0, np.int64), *(label_codes(name, piece, cased) for piece in pieces)])
    return codes, spelling_notes(name, words, cased, comm)


def spelling_notes(name: str, words: Sequence[Array], cased: bool, comm: Comm) -> list[str]:
    """On labels that differ only in their spelling, from the `words_in` each piece of a column. Collective."""
    if not comm.any(any(map(len, words))):
        return []
    text = np.concatenate([np.empty(0, "S1"), *words])
    codes = label_codes(name, text)
    is_known = codes != NO_LABEL
    text = text[is_known]
    codes = codes[is_known]
    spellings = label_codes(name, text, cased) if cased else label_keys(text)
    if (code := _least_with_several(codes, spellings, comm)) is None:
        return []
    found = sorted({each for mine in comm.collect(np.unique(text[codes == code])[:2].tolist()) for each in mine})
    one, other = (each.decode(errors="replace") for each in found[:2])
    if cased:
        return [f"Column {name!r} holds codes in which letter case matters, so {one!r} and {other!r} differ."]
    return [f"In {name!r}, other spellings are read alike, such as {one!r} and {other!r}."]


def require_one_padding(name: str, codes: Ints, comm: Comm) -> None:
    """007 and 7 may be one label that lost its zeros in a spreadsheet, or two. Collective."""
    if not comm.any((codes >= PADDED_FROM).any()):
        return
    codes, _ = distinct_keys(codes[(codes >= PADDED_FROM) | ((codes >= 0) & (codes < 10**WIDTHS))])
    is_padded = codes >= PADDED_FROM
    numbers = np.where(is_padded, (codes - PADDED_FROM) // WIDTHS, codes)
    widths = np.where(is_padded, (codes - PADDED_FROM) % WIDTHS, 0)
    if (number := _least_with_several(numbers, widths, comm)) is not None:
        found = sorted({width for mine in comm.collect(widths[numbers == number].tolist()) for width in mine})
        one, other = (str(number).zfill(width) for width in found[:2])
        raise InputError(
            f"Column {name!r} has both {one!r} and {other!r}, which may be one label or two. If they are one, give "
            "all the numbers the same leading zeros. If they are two, put a letter before each."
        )


def _least_with_several(keys: Ints, values: Ints, comm: Comm) -> int | None:
    """The least key whose rows differ in their values, so that an example is the same on any ranks. Collective."""
    mine = keys[Keyed(keys, comm).least(values) != values]
    return min((key for some in comm.collect(np.sort(mine)[:1].tolist()) for key in some), default=None)
