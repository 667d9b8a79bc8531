"""Dates in the spellings that people use. The order of day and month is never guessed."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from mpisurv.arrays import Floats
from mpisurv.tables.column import from_arrow

ORDERS = ("dmy", "mdy")
EPOCH = datetime(1970, 1, 1)
YEARS = range(1800, 2200)  # which leaves out placeholders such as 9999-12-31
NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:size]: number for number, name in enumerate(NAMES.split(), 1) for size in (3, 4, 9)}

# These match once every run of separators has become one space.
YEAR = r"(?P<year>\d{4})"
MONTH = r"(?P<month>\d\d?)"
NAME = r"(?P<month>[a-z]+)"
DAY = r"(?P<day>\d\d?)"
CLOCK = r"([ :](?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d))?( (?P<half>[ap])m)?)?"  # SAS joins it with a colon
PLAIN = (f"{YEAR} {MONTH} {DAY}", f"{YEAR} {NAME} {DAY}", f"{DAY} ?{NAME} ?{YEAR}", f"{NAME} {DAY} {YEAR}")
LAYOUTS = [(re.compile(layout + CLOCK), ORDERS) for layout in PLAIN] + [
    (re.compile(f"{DAY} {MONTH} {YEAR}{CLOCK}"), ("dmy",)),
    (re.compile(f"{MONTH} {DAY} {YEAR}{CLOCK}"), ("mdy",)),
]


def interpretations(text: str) -> dict[str, datetime]:
    """The text as a moment, under each order that makes it one. Those of 01/02/2024 differ. A zone becomes UTC."""
    found = {}
    with suppress(ValueError, OverflowError):
        if re.match(r"\d{4}-\d\d-|\d{8}($|[ T.])", text):
            moment = datetime.fromisoformat(re.sub(r"^(\d{8})\.0$", r"\1", text))
            found = dict.fromkeys(ORDERS, moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment)
    spaced = re.sub(r"[-/., ]+", " ", text.lower())
    for layout, orders in () if found else LAYOUTS:
        if match := layout.fullmatch(spaced):
            with suppress(ValueError):
                found |= dict.fromkeys(orders, _moment(match))
    return {order: moment for order, moment in found.items() if moment.year in YEARS}


def is_garbled(word: str) -> bool:
    """Whether a cell that is no date was meant as one, and would not even sort as one, as 9999-12-31 does."""
    return bool(re.search(r"\d", word) and not re.match(r"\d{4}-\d\d-\d\d", word))


def seconds(moment: datetime) -> float:
    return (moment - EPOCH).total_seconds()


def cast_dates(stored: pa.Array) -> Floats | None:
    """The quick way to `seconds`: a whole batch at once, if it is stored as dates or all in ISO form."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        stored[:1].cast(pa.timestamp("us"))  # a cast that fails is slow
        found = from_arrow(stored.cast(pa.timestamp("us")).cast("int64")) / 1e6
        first, past = (seconds(datetime(year, 1, 1)) for year in (YEARS.start, YEARS.stop))
        if not np.any((found < first) | (found >= past)):
            return found
    return None


def _moment(match: re.Match[str]) -> datetime:
    month = MONTHS.get(match["month"]) or int(match["month"])
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    moment = datetime(int(match["year"]), month, int(match["day"]), hour, minute, second)
    if match["half"]:
        return moment.replace(hour=hour % 12) + timedelta(hours=12 if match["half"] == "p" else 0)
    return moment
