"""Numbers as people write them: a decimal point or a decimal comma, and marks between thousands."""

from collections.abc import Sequence

from mpisurv.tables.table import Table

SPACES = r" \x{A0}\x{202F}\x{2009}\x{27}\x{2019}"  # and apostrophes: these only ever group thousands
LEAD = r"[-+]?[1-9]\d{0,2}"
MARKS = {"point": (".", ","), "comma": (",", ".")}  # the decimal mark, and the other
EITHER = rf"{LEAD}[.,]\d{{3}}"  # such as 1.234 or 1,234
DOUBT = "has a mark that could be for decimals or for thousands"
REMEDY = "Say which is the decimal mark with --decimal point or --decimal comma."


def respell(table: Table, names: Sequence[str], labels: Sequence[str], given: str | None) -> list[str]:
    """Rewrite the numbers in these columns plainly, and return notes.

    One decimal mark serves the table, and the columns of `labels` have no say in it.
    """
    names, labels = ([name for name in each if table.is_text(name)] for each in (names, labels))
    voters, everyone = _stacked(table, names), _stacked(table, [*names, *labels])
    unusual = rf"regexp_matches(cell, '\d[,{SPACES}]\d')"
    if not (table.has_locale or given == "comma" or table.count(everyone, [unusual])[0]):
        return []

    sure = {mark: f"{_is(_spelling(mark))} AND NOT {_is(EITHER)}" for mark in MARKS}
    point, comma, either, either_point, *grouped = table.count(
        f"(FROM {voters} WHERE contains(cell, '.') OR contains(cell, ','))",
        [
            sure["point"],
            sure["comma"],
            _is(EITHER),
            f"{_is(EITHER)} AND contains(cell, '.')",
            *(f"{sure[mark]} AND contains(cell, '{other}')" for mark, (_, other) in MARKS.items()),
        ],
    )
    # Between commas, and in a format that stores numbers, a point is a decimal point.
    mark = given or ("comma" if comma > point and (table.has_locale or not point + either_point) else "point")
    decimal, other = MARKS[mark]
    if given or not either or dict(zip(MARKS, grouped, strict=True))[mark]:
        doubtful = None
    else:  # the other mark is taken for thousands only if some cell, such as 1,234.5, shows that they are marked
        doubtful = rf"{LEAD}[{other}]\d{{3}}" if point or comma or not table.has_locale else EITHER
        _refuse_doubts(table, names, doubtful)

    plain = {}
    for name in [*names, *labels]:
        cell = table.cell(name)
        known = _is(_spelling(mark), cell) + (f" AND NOT {_is(doubtful, cell)}" if doubtful else "")
        respelled = f"replace(regexp_replace({cell}, '[{other}{SPACES}]', '', 'g'), '{decimal}', '.')"
        plain[name] = f"CASE WHEN {known} THEN {respelled} ELSE {cell} END"
    table.rewrite(plain)
    return ["Commas in numbers are read as decimal marks."] * (mark == "comma" and not given)


def _refuse_doubts(table: Table, names: Sequence[str], doubtful: str) -> None:
    conditions = {name: _is(doubtful, table.cell(name)) for name in names}
    for name, count in zip(conditions, table.count("cells", list(conditions.values())), strict=True):
        if count:
            table.refuse("cells", conditions[name], name, DOUBT, REMEDY)


def _spelling(mark: str) -> str:
    decimal, other = MARKS[mark]
    whole = rf"[-+]?\d+|{LEAD}([{other}]\d{{3}})+|{LEAD}([{SPACES}]\d{{3}})+"
    return rf"({whole})([{decimal}]\d+)?([eE][-+]?\d+)?|[-+]?[{decimal}]\d+"


def _is(pattern: str, cell: str = "cell") -> str:
    return f"regexp_full_match({cell}, '{pattern}')"


def _stacked(table: Table, names: Sequence[str]) -> str:
    return f"(SELECT unnest([{', '.join(map(table.cell, names))}]::VARCHAR[]) AS cell FROM cells)"
