"""Labels as whole numbers, for columns that may have millions: clusters, a survey's strata, and matched sets.

A label has the same code however it is stored, so files need no list of them. A whole number is its own code, and any
other label's is a hash of it. Labels that `design/levels.py` takes for one level get one code, except that in a
`cased` column, which is one of codes such as k0aB, letter case tells them apart.
"""

import string
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.design.keys import label_keys, nested
from mpisurv.design.levels import CODE, MISSING, TRUTH
from mpisurv.errors import InputError

NO_LABEL = np.iinfo(np.int64).min  # the code of a missing one
MAX_LABEL_BYTES = 1000
STEP = 65_536  # texts at a time, since each is padded to the longest
WHOLE_BELOW = 9.2e18  # so that it fits in a code
WHOLE = r"^(0|-?([1-9]\d{0,17}|[1-8]\d{18}|9[01]\d{17}))$"
GENOTYPE = f"^([a-z]|({'|'.join(2 * letter for letter in string.ascii_lowercase)})+)$"  # as Arrow can match it
ENDING = r"^(-?\d+)[.,]0$|\.$| 00:00:00$"  # which makes no other label
# A number with leading zeros is a label of its own. Its code is past the whole ones, and still shows it:
# PADDED_FROM + WIDTHS * the number + how many digits it was written with.
PADDED = r"^0\d{1,14}$"
PADDED_FROM = int(WHOLE_BELOW)
WIDTHS = 16
UNUSUAL = f"(?i:{GENOTYPE}|^({'|'.join(TRUTH)})$)|^({MISSING})$|{ENDING}"


def label_codes(name: str, labels: Any, cased: bool = False) -> Ints:
    """Of a NumPy array of numbers, bytes or text, or of Arrow's text."""
    if not (isinstance(labels, np.ndarray) and labels.dtype.kind in "biuf"):
        pieces = (_text_codes(name, labels[start : start + STEP], cased) for start in range(0, len(labels), STEP))
        return np.concatenate([np.empty(0, np.int64), *pieces])
    if labels.dtype.kind != "f":
        return labels.astype(np.int64)
    is_known = np.isfinite(labels)
    is_whole = (labels == np.rint(labels)) & (np.abs(labels) < np.float64(WHOLE_BELOW))
    codes = np.where(is_whole, labels, 0).astype(np.int64)
    codes[~is_known] = NO_LABEL
    others = is_known & ~is_whole
    codes[others] = label_codes(name, labels[others].astype("S"))
    return codes


def words_in(name: str, labels: Any) -> Array:
    """The distinct ones that are no whole numbers, as bytes. A long column may give some of them more than once."""
    found = [np.empty(0, "S1")]
    if not (isinstance(labels, np.ndarray) and labels.dtype.kind in "biuf"):
        import pyarrow.compute as pc

        for start in range(0, len(labels), STEP):
            text = pc.utf8_trim_whitespace(pc.unique(_as_arrow(labels[start : start + STEP])))
            found.append(padded(name, text.filter(pc.match_substring_regex(text, r"[^-\d.,]"))))
    return np.concatenate(found)


def has_code(words: Array) -> bool:
    """Whether any shows that its column is `cased`."""
    if not len(words):
        return False
    import pyarrow.compute as pc

    pieces = (_as_arrow(words[start : start + STEP]) for start in range(0, len(words), STEP))
    return any(flags(pc.match_substring_regex(text, CODE)).any() for text in pieces)


def crossed_codes(columns: Sequence[Ints]) -> Ints:
    """Of each row's labels together. They are missing if any one is."""
    return np.where(np.any([codes == NO_LABEL for codes in columns], axis=0), NO_LABEL, reduce(nested, columns))


def padded(name: str, text: Any) -> Array:
    """Arrow's text as NumPy's bytes, which are empty where it is null."""
    import pyarrow.compute as pc

    width = pc.max(pc.binary_length(text)).as_py() or 1
    if width > MAX_LABEL_BYTES:
        raise InputError(f"Column {name!r} has a cell of over {MAX_LABEL_BYTES:,} bytes, the limit for an identifier.")
    fixed = pc.ascii_rpad(text, width, "\0")
    known = flags(text.is_valid())
    cells = np.zeros(len(text), f"S{width}")
    cells[known] = np.frombuffer(fixed.buffers()[2] or b"", cells.dtype, np.count_nonzero(known))
    return cells


def flags(bits: Any) -> Array:
    """Arrow's booleans, with false for null. Its own way to NumPy imports pandas."""
    known, values = (
        np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")[bits.offset : bits.offset + len(bits)]
        if buffer
        else np.ones(len(bits), np.uint8)
        for buffer in bits.buffers()
    )
    return (known & values).view(bool)


def _text_codes(name: str, labels: Any, cased: bool) -> Ints:
    import pyarrow.compute as pc  # data with no text need not wait for this

    text = pc.utf8_trim_whitespace(_as_arrow(labels))
    is_whole = pc.match_substring_regex(text, WHOLE)
    codes = np.full(len(text), NO_LABEL)
    codes[flags(is_whole)] = _whole_numbers(text.filter(is_whole))

    is_word = pc.invert(is_whole)
    words = text.filter(is_word)
    word_codes = label_keys(padded(name, words if cased else pc.ascii_lower(words)))
    if flags(is_padded := pc.match_substring_regex(words, PADDED)).any():
        digits = words.filter(is_padded)
        widths = _whole_numbers(pc.binary_length(digits))
        word_codes[flags(is_padded)] = PADDED_FROM + WIDTHS * _whole_numbers(digits) + widths
    is_unusual = pc.or_(pc.match_substring_regex(words, UNUSUAL), pc.invert(pc.string_is_ascii(words)))
    if flags(is_unusual).any():  # most need no more than lower case
        word_codes[flags(is_unusual)] = _folded_codes(name, words.filter(is_unusual), cased)
    codes[flags(is_word)] = word_codes
    return codes


def _folded_codes(name: str, given: Any, cased: bool) -> Ints:
    """As `as_label`, `folded` and `merged` do for a few labels."""
    import pyarrow.compute as pc

    text = pc.replace_substring_regex(pc.utf8_normalize(given, "NFKC"), ENDING, r"\1")
    lower = pc.utf8_lower(text)
    text = text if cased else pc.if_else(pc.match_substring_regex(lower, GENOTYPE), text, lower)

    cells = padded(name, text)
    codes = label_keys(cells)
    whole = pc.match_substring_regex(text, WHOLE)
    codes[flags(whole)] = _whole_numbers(text.filter(whole))
    for word, number in TRUTH.items():
        codes[cells == word.encode()] = number
    codes[flags(pc.match_substring_regex(given, f"^({MISSING})$"))] = NO_LABEL
    return codes


def _whole_numbers(text: Any) -> Ints:
    numbers = text.cast("int64")
    return np.frombuffer(numbers.buffers()[1] or b"", np.int64)[numbers.offset :][: len(numbers)]


def _as_arrow(labels: Any) -> Any:
    import pyarrow as pa

    if isinstance(labels, pa.Array):
        return labels
    cells = np.strings.encode(labels) if labels.dtype.kind == "U" else labels.astype("S")
    lengths = np.strings.str_len(cells)
    letters = cells[:, None].view(np.uint8)[np.arange(cells.itemsize) < lengths[:, None]]
    buffers = [None, pa.py_buffer(np.append(0, np.cumsum(lengths))), pa.py_buffer(letters)]
    stored = pa.Array.from_buffers(pa.large_binary(), len(cells), buffers)
    try:
        return stored.cast(pa.large_string())
    except pa.ArrowInvalid:  # not UTF-8, so each byte stands for a letter
        return _as_arrow(np.strings.decode(cells, "latin-1"))
