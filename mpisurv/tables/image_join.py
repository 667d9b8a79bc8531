"""Matching a table's rows to their images."""

from mpisurv.errors import InputError, counted, listed
from mpisurv.images.sources import ImageSource
from mpisurv.tables.table import Table


def without_image(table: Table, column: str, source: ImageSource, drop_missing: bool) -> str:
    """SQL for whether a row has no image. Unless such rows may be dropped, they are refused by name."""
    table.query("CREATE TABLE pictured AS SELECT unnest($ids::VARCHAR[]) AS subject", {"ids": list(source.positions)})
    lacking = f"coalesce({table.text(column)} NOT IN (FROM pictured), true)"
    subjects = [
        name or ""
        for (name,) in table.query(f'SELECT {table.text(column)} FROM wanted WHERE {lacking} ORDER BY "#row"')
    ]
    if subjects and not drop_missing:
        raise InputError(
            f"{source.name} has no image for {counted(len(subjects), 'subject')}: {listed(subjects)}. Its identifiers "
            f"are such as {listed(list(source.positions)[:3])}, and must match as text, zeros and all. "
            "Or give --drop-missing to leave those rows out."
        )
    return lacking


def kept_subjects(table: Table, column: str) -> list[str]:
    label = table.text(column)
    if repeated := table.query(f"SELECT {label} FROM kept GROUP BY 1 HAVING count(*) > 1 ORDER BY 1"):
        raise InputError(
            f"{table.source} has more than one row for {listed(name for (name,) in repeated)}. Keep one for each image."
        )
    return [name for (name,) in table.query(f'SELECT {label} FROM kept ORDER BY "#row"')]


def unmatched_note(table: Table, column: str) -> list[str]:
    spare = [name for (name,) in table.query(f"FROM pictured EXCEPT SELECT {table.text(column)} FROM cells ORDER BY 1")]
    return [f"The table has no row for {counted(len(spare), 'image')}: {listed(spare)}."] if spare else []
