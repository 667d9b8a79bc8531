"""Numbers as people write them: a decimal point or a decimal comma, and marks between thousands."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpisurv.arrays import Floats
from mpisurv.tables.column import from_arrow

MARKS = {"point": ".", "comma": ","}
OTHER = {".": ",", ",": "."}
SPACES = " \xa0\u202f\u2009'\u2019"  # and apostrophes: these only ever group thousands
PLAINLY = {mark: str.maketrans(mark, ".", other + SPACES) for mark, other in OTHER.items()}
PROBED_CELLS = 8  # a cast that fails is slow, and labels show at once


def _spelling(mark: str) -> re.Pattern[str]:
    """Of a number with this decimal mark. With a point, 1234.5 and .5e3 are plain, and 1,234.5 and 1 234 grouped."""
    plain = rf"(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?"
    thousands = rf"([{OTHER[mark]}]\d{{3}})+|([{SPACES}]\d{{3}})+"
    grouped = rf"[1-9]\d{{0,2}}({thousands})([{mark}]\d+)?"
    return re.compile(rf"[-+]?({plain}|{grouped})", re.ASCII)


SPELLINGS = {mark: _spelling(mark) for mark in OTHER}


def interpretations(text: str) -> dict[str, str]:
    """The text as a plain number, under each decimal mark that makes it one. Those of 1,234 differ."""
    return {mark: text.translate(PLAINLY[mark]) for mark, spelling in SPELLINGS.items() if spelling.fullmatch(text)}


def cast_numbers(text: pa.Array, mark: str | None, missing: str) -> Floats | None:
    """The quick way: a whole batch at once, if each cell is a plain number or matches the pattern `missing`."""
    if mark != "." and _has(text, b"."):
        return None
    if mark == ",":
        text = pc.replace_substring(text, ",", ".")
    if _has(text, b" "):
        text = pc.ascii_trim_whitespace(text)
    numbers = _cast(text)
    if numbers is None and pc.any(pc.match_substring_regex(text[:PROBED_CELLS], r"^-?\d")).as_py():
        numbers = _cast(pc.if_else(pc.match_substring_regex(text, f"^({missing})$"), pa.nulls(len(text)), text))
    return numbers


def _cast(text: pa.Array) -> Floats | None:
    with suppress(pa.ArrowInvalid):
        text[:PROBED_CELLS].cast(pa.float64())
        numbers = from_arrow(text.cast(pa.float64()))
        if np.count_nonzero(np.isfinite(numbers)) == len(text) - text.null_count:  # Inf might be a label
            return numbers
    return None


def _has(text: pa.Array, character: bytes) -> bool:
    return character in bytes(text.buffers()[2] or b"")
