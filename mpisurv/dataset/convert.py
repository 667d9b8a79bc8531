"""Tables to the HDF5 layout, out of core.

The work is a chain of SQL views, each made from the one before:

    cells        the columns in use, as the files have them      (table.py)
    wanted       the rows that meet --where                      (selection.py)
    kept         those of them with no missing cell              (selection.py)
    encoded      numbers and level codes, in the order to write  (here)

`judged` and `sorted_out` are `cells` with each row's fate, from which the rows left out are counted.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from mpisurv import progress
from mpisurv.arrays import Array
from mpisurv.dataset import encoding, image_join, selection
from mpisurv.dataset.hdf5 import Header, write_file
from mpisurv.dataset.image_preparation import plan_layout, prepared, require_layout
from mpisurv.dataset.image_sources import ImageSource, open_images
from mpisurv.dataset.strata import JOINER, MAX_STRATA, require_few_strata
from mpisurv.dataset.table import Table, open_table
from mpisurv.dataset.validation import raised_note
from mpisurv.errors import InputError, counted, listed
from mpisurv.images import ImageLayout, ImageOptions
from mpisurv.schema import Schema, TableOptions, Term

MAX_SITES = 1000
BATCH_CELLS = 4_000_000


def convert(
    tables: Sequence[Path],
    target: Path,
    options: TableOptions,
    *,
    site: str | None = None,
    shuffle: int | None = None,
    outcomes: bool = True,
    like: Schema | None = None,
    images: ImageOptions | None = None,
) -> dict[str, Header]:
    """Write the file `target` or, with `site`, one file per site into that folder. Returns headers by file name.

    Scratch files go beside `target`. Without `outcomes`, the table needs no time or event.
    `like` is the schema of a model that will read the result.
    """
    with open_table(tables, target.parent) as table:
        options = like.completing(options, table.names) if like else options
        roles = encoding.assign_roles(table, options, site, outcomes)
        used = [*roles.required, *filter(None, [roles.id]), *selection.mentioned(table, options.where)]
        with progress.stage("loading the table"):
            table.load(list(dict.fromkeys(used)))
        selection.apply_where(table, options.where)
        numeric = encoding.numeric_columns(table, "wanted", roles)
        if images and not roles.id:
            raise InputError("Images are joined to rows by identifier, so give --id.")
        source = open_images(images, roles.id) if images and roles.id else None
        no_image = (
            image_join.without_image(table, roles.id, source, options.drop_missing) if source and roles.id else None
        )
        reasons = selection.keep_complete(table, roles, numeric, options, no_image)
        selection.refuse_impossible_times(table, roles, options.min_time)
        sites = _sites(table, roles.site)
        tallies = _tallies(table, roles.site, sites, reasons)
        terms = tuple(
            Term(name) if name in numeric else encoding.categorical_term(table, "kept", name, name in roles.categorical)
            for name in roles.covariates
        )
        options = replace(
            options, time=roles.time, event=roles.event, entry=roles.entry, id=roles.id, strata=tuple(roles.strata)
        )
        schema = Schema(terms, options, _strata(table, roles.strata))
        vectors, notes = _encode(table, roles, schema, sites, shuffle)

        if images and source and roles.id:
            with progress.stage("checking images"):
                schema = replace(schema, image=_layout(source, image_join.kept_subjects(table, roles.id), images, like))
            notes += tuple(image_join.unmatched_note(table, roles.id))

        written, start = {}, 0
        for label, (rows, left_out) in zip(sites, tallies, strict=True):
            path = target / f"site-{quote(label, safe='')}.h5" if site else target
            written[path.name] = Header(rows, schema, frozenset(["x", *vectors]), left_out, notes)
            with progress.stage("writing HDF5"):
                write_file(
                    path, written[path.name], _batches(table, schema, vectors, range(start, start + rows), source)
                )
            start += rows
        return written


def _layout(source: ImageSource, subjects: list[str], images: ImageOptions, like: Schema | None) -> ImageLayout:
    if like is None or like.image is None:
        return plan_layout(source, subjects, images.preparation)
    require_layout(source, subjects, like.image)
    return like.image


def _sites(table: Table, column: str | None) -> list[str]:
    if column is None:
        return [""]
    sites = encoding.distinct_labels(table, "kept", column, MAX_SITES + 1)
    if len(sites) > MAX_SITES:
        raise InputError(f"Column {column!r} has more than {MAX_SITES:,} values, which is the limit on sites.")
    if len({site.casefold() for site in sites}) < len(sites):
        raise InputError(f"Column {column!r} has sites that differ only in letter case: {listed(sites)}.")
    return sites or [""]


def _stratum_label(table: Table, columns: list[str]) -> str:
    return f"concat_ws('{JOINER}', {', '.join(map(table.text, columns))})"


def _strata(table: Table, columns: list[str]) -> tuple[str, ...] | None:
    if not columns:
        return None
    found = table.query(f"SELECT DISTINCT {_stratum_label(table, columns)} FROM kept LIMIT {MAX_STRATA + 1}")
    require_few_strata(len(found))
    return tuple(encoding.in_order(label for (label,) in found))


def _tallies(
    table: Table, column: str | None, sites: list[str], reasons: list[str]
) -> list[tuple[int, dict[str, int]]]:
    """For each site, its rows and those left out. Rows of no remaining site count with the first."""
    counts = {site: Counter[str]() for site in sites}
    label = table.text(column) if column else "''"
    for site, reason, rows in table.query(
        f'SELECT {label}, "#reason", count(*) FROM sorted_out GROUP BY 1, 2 ORDER BY 2'
    ):
        counts.get(site, counts[sites[0]])["kept" if reason is None else reasons[reason]] += rows
    if not counts[sites[0]]["kept"]:
        why = "; ".join(f"{counted(rows, 'row')} {reason}" for reason, rows in counts[sites[0]].items())
        raise InputError(f"No rows of {table.source} are left: {why}." if why else f"{table.source} has no rows.")
    return [(count.pop("kept"), dict(count)) for count in counts.values()]


def _encode(
    table: Table, roles: encoding.Roles, schema: Schema, sites: list[str], shuffle: int | None
) -> tuple[list[str], tuple[str, ...]]:
    """Make the SQL table `encoded`: numbers and level codes, in the order to write. Returns its vectors, and notes."""
    options, notes = schema.options, []
    vectors = {"row": '"#row"'}
    parameters: dict[str, Any] = {}
    if roles.time and roles.event:
        parameters["events"], censored = encoding.event_labels(table, "kept", roles.event, options.event_value)
        parameters["least"] = options.min_time or 0.0
        vectors["time"] = f"greatest({table.number(roles.time)}, $least::DOUBLE)"
        vectors["event"] = f"list_contains($events::VARCHAR[], {table.text(roles.event)})"
        if options.event_value is not None and censored:
            notes.append(f"The event is {roles.event} = {options.event_value}; censored rows have {listed(censored)}.")
    if options.covariates is None:
        notes += [f"Column {at} has no name, and is not used." for at in table.unnamed]
    if roles.entry:
        vectors["entry"] = table.number(roles.entry)
    if schema.strata:
        parameters["strata"] = list(schema.strata)
        vectors["stratum"] = f"list_position($strata, {_stratum_label(table, roles.strata)}) - 1"
    if roles.id:
        vectors["id"] = f"coalesce({table.text(roles.id)}, '')"
    if roles.time and options.min_time:
        [raised] = table.count("kept", [f"{table.number(roles.time)} < '{options.min_time!r}'::DOUBLE"])
        notes += [raised_note(raised, options.min_time, " of the whole table" * bool(roles.site))] if raised else []

    columns = [f'{sql} AS "{name}"' for name, sql in vectors.items()]
    for index, term in enumerate(schema.terms):
        if term.levels is None:
            columns.append(f"{table.number(term.name)} AS term{index}")
        else:
            parameters[f"levels{index}"] = list(term.levels)
            columns.append(f"list_position($levels{index}, {table.text(term.name)}) - 1 AS term{index}")
    order = []
    if roles.site:
        parameters["sites"] = sites
        order.append(f"list_position($sites, {table.text(roles.site)})")
    if shuffle is not None:  # MD5, unlike DuckDB's own hash, is the same in every version
        order.append(f"md5_number('{shuffle:d}:' || \"#row\")")
    order_by = f'ORDER BY {", ".join(order)}, "#row"' if order else ""
    table.query(f"CREATE TABLE encoded AS SELECT {', '.join(columns)} FROM kept {order_by}", parameters)
    return list(vectors), tuple(notes)


def _batches(
    table: Table, schema: Schema, vectors: list[str], rows: range, source: ImageSource | None
) -> Iterator[dict[str, Array]]:
    step = max(
        1, BATCH_CELLS // (len(schema.columns) + len(vectors) + (math.prod(schema.image.shape) if schema.image else 0))
    )
    for start in rows[::step]:
        stop = min(start + step, rows.stop)
        found = table.database.execute(f"FROM encoded WHERE rowid >= {start} AND rowid < {stop}").fetchnumpy()
        x = np.empty((stop - start, len(schema.columns)))
        for index, (term, span) in enumerate(zip(schema.terms, schema.spans, strict=True)):
            values = np.asarray(found[f"term{index}"])[:, None]
            x[:, span.start : span.stop] = values if term.levels is None else values == np.arange(1, len(term.levels))
        batch = {"x": x, **{name: np.asarray(found[name]) for name in vectors}}
        if source and schema.image:
            batch["image"] = np.array([prepared(source, subject, schema.image) for subject in batch["id"]])
        yield batch
        progress.advance(stop - rows.start, len(rows))
