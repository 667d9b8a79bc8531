"""Follow-up from columns of dates, in the spellings that people use. The order of day and month is never guessed."""

from collections.abc import Sequence

from mpisurv.design.options import DAYS_IN, TableOptions
from mpisurv.tables.table import Table

CLOCKS = ("", " %H:%M", " %H:%M:%S", ":%H:%M:%S", " %I:%M %p", " %I:%M:%S %p")  # SAS joins one on with a colon
# After every run of separators has become one space.
PLAIN = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y", "%Y %m %d", "%Y %b %d")
ORDERS = {"dmy": "%d %m %Y", "mdy": "%m %d %Y"}
YEAR = r"(1[89]|2[01])\d\d"  # which leaves out placeholders such as 9999-12-31
NOT_A_DATE = (
    "is not a date",
    "Write dates like 2024-01-31, 31/01/2024 or 31 Jan 2024, with a year of four digits, from 1800 to 2199. "
    "In a spreadsheet, give the cells a date format.",
)


def add_spans(table: Table, start: str, ends: Sequence[str], options: TableOptions) -> None:
    """Rewrite the dates in ISO form, and add a column for the time from `start` to each of `ends`."""
    table.query("SET TimeZone = 'UTC'")  # for times with no zone, so that no day has 23 hours
    names = [start, *ends]
    texts = {name: f"CAST({table.cell(name)} AS VARCHAR)" for name in names}
    for name, other in zip(names, table.count("cells", [not_a_date(table, name) for name in names]), strict=True):
        if other:
            order = options.date_order or _order(table, name)
            compact = rf"regexp_replace({texts[name]}, '^({YEAR})(\d\d)(\d\d)(\.0)?$', '\1-\3-\4')"
            moment = f"coalesce({_iso(compact)}, {_parsed(table, name, [*PLAIN, ORDERS[order]])})"
            texts[name] = f"coalesce(replace(CAST({moment} AS VARCHAR), ' 00:00:00', ''), {texts[name]})"
    table.rewrite(texts)
    seconds = {name: f"epoch({_iso(table.cell(name))})" for name in names}
    unit = 86400 * DAYS_IN[options.time_unit or "days"]
    table.rewrite({options.span_to(end): f"({seconds[end]} - {seconds[start]}) / {unit!r}::DOUBLE" for end in ends})


def not_a_date(table: Table, name: str) -> str:
    """SQL for whether a cell holds something other than an ISO date."""
    return f"({table.cell(name)} IS NOT NULL AND {_iso(f'CAST({table.cell(name)} AS VARCHAR)')} IS NULL)"


def _order(table: Table, name: str) -> str:
    """What the column as a whole shows, as by a 31/01/2024."""
    day_first, month_first = (_parsed(table, name, [layout]) for layout in ORDERS.values())
    only = [f"{day_first} IS NOT NULL AND {month_first} IS NULL", f"{day_first} IS NULL AND {month_first} IS NOT NULL"]
    days, months = table.count("cells", only)
    if days and months:
        problem = "has day and month in the other order than most of its dates"
        table.refuse("cells", only[days >= months], name, problem, "Write all its dates one way.")
    if not days and not months:
        remedy = "Give --date-order dmy or --date-order mdy."
        table.refuse("cells", f"{day_first} <> {month_first}", name, "could have the day or the month first", remedy)
    return "mdy" if months else "dmy"


def _iso(text: str) -> str:
    return rf"(CASE WHEN regexp_matches({text}, '^{YEAR}-\d') THEN TRY_CAST({text} AS TIMESTAMPTZ)::TIMESTAMP END)"


def _parsed(table: Table, name: str, layouts: Sequence[str]) -> str:
    text = f"CAST({table.cell(name)} AS VARCHAR)"
    spaced = rf"regexp_replace({text}, '[-/., ]+', ' ', 'g')"
    formats = [layout + clock for clock in CLOCKS for layout in layouts]
    return rf"(CASE WHEN regexp_matches({text}, '(^|\D){YEAR}(\D|$)') THEN try_strptime({spaced}, {formats}) END)"
