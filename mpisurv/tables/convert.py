"""Tables to the HDF5 layout, out of core.

The work is a chain of SQL views, each made from the one before:

    cells        the columns in use, spelled plainly             (table.py, numbers.py, dates.py)
    wanted       the rows that meet --where                      (selection.py)
    kept         those of them with no missing cell              (selection.py)
    encoded      numbers and level codes, in the order to write  (here)

`judged` and `sorted_out` are `cells` with each row's fate, from which the rows left out are counted.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from mpisurv.arrays import Array
from mpisurv.data.hdf5 import Header, write_file
from mpisurv.data.strata import JOINER, MAX_STRATA, require_few_strata
from mpisurv.data.validation import raised_note
from mpisurv.design.images import ImageLayout, ImageOptions
from mpisurv.design.options import TableOptions
from mpisurv.design.schema import Schema, Term
from mpisurv.errors import InputError, LimitError, counted, listed
from mpisurv.images.preparation import plan_layout, prepared, require_layout
from mpisurv.images.sources import ImageSource, open_images, require_few_pixels
from mpisurv.job import progress
from mpisurv.tables import encoding, image_join, selection
from mpisurv.tables.grids import Grid
from mpisurv.tables.readers import open_grid
from mpisurv.tables.roles import Roles, assign_roles
from mpisurv.tables.table import Table, open_table

MAX_SITES = 1000
BATCH_CELLS = 1_000_000
TRIAL_ROWS, TRIAL_BYTES = 5000, 5_000_000  # files larger than this are first tried on so many rows


@dataclass(frozen=True)
class _Survey:
    """What is known of a table once the view `kept` is made."""

    roles: Roles
    schema: Schema
    codings: dict[str, encoding.Coding]  # of the categorical terms
    strata: encoding.Coding | None
    events: list[str]  # the labels that mean one
    sites: list[str]
    tallies: list[tuple[int, dict[str, int]]]
    notes: list[str]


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
    expected = _expected_names(options, like)
    grids = [open_grid(path, options, expected) for path in tables]
    with open_table(grids, target.parent) as table:
        options = like.completing(options, table.names) if like else options
        roles = assign_roles(table, options, site, outcomes)
        if images and not roles.id:
            raise InputError("Images are joined to rows by identifier, so give --id.")
        source = open_images(images, roles.id) if images and roles.id else None
        if images and source and not like:
            require_few_pixels(source, images.preparation)
        with progress.stage("loading the table"):
            if sum(path.stat().st_size for path in tables) > TRIAL_BYTES:
                _refuse_past_limits(grids[0], target.parent, roles, options, source)
            survey = _survey(table, roles, options, source)
        schema, sites = survey.schema, survey.sites
        vectors, notes = _encode(table, survey, shuffle)

        if images and source and roles.id:
            with progress.stage("checking images"):
                schema = replace(schema, image=_layout(source, image_join.kept_subjects(table, roles.id), images, like))
            notes += tuple(image_join.unmatched_note(table, roles.id))

        written, start = {}, 0
        for label, (rows, left_out) in zip(sites, survey.tallies, strict=True):
            path = target / f"site-{quote(label, safe='')}.h5" if site else target
            written[path.name] = Header(rows, schema, frozenset(["x", *vectors]), left_out, notes)
            with progress.stage("writing HDF5"):
                write_file(
                    path, written[path.name], _batches(table, schema, vectors, range(start, start + rows), source)
                )
            start += rows
        return written


def _expected_names(options: TableOptions, like: Schema | None) -> set[str]:
    named = {options.time_column, options.event_column, options.start_date, options.end_date, options.entry, options.id}
    return {name for name in (*named, *(like.names if like else options.covariates or ())) if name}


def _refuse_past_limits(
    grid: Grid, scratch: Path, roles: Roles, options: TableOptions, source: ImageSource | None
) -> None:
    """Spare the wait for a table whose first rows already have too many levels. Other faults need all rows to judge."""
    try:
        with open_table([grid], scratch) as table:
            _survey(table, roles, options, source, TRIAL_ROWS)
    except LimitError:
        raise
    except InputError:
        return


def _survey(
    table: Table, roles: Roles, options: TableOptions, source: ImageSource | None, most_rows: int | None = None
) -> _Survey:
    notes = [note for grid in table.grids for note in grid.notes]
    notes += selection.load_wanted(table, roles, options, most_rows)
    numeric = encoding.numeric_columns(table, "wanted", roles)
    no_image = image_join.without_image(table, roles.id, source, options.drop_missing) if source and roles.id else None
    reasons = selection.keep_complete(table, roles, numeric, options, no_image)
    selection.refuse_impossible_times(table, roles, options.min_time)
    selection.refuse_error_cells(table, [*roles.labels, *(name for name in roles.covariates if name not in numeric)])
    sites = _sites(table, roles.site)
    tallies = _tallies(table, roles.site, sites, reasons)
    codings = {
        name: encoding.categorical_coding(table, name, roles) for name in roles.covariates if name not in numeric
    }
    strata = _strata(table, roles.strata)
    notes += [note for name, coding in codings.items() for note in coding.notes(name)]
    notes += strata.notes(", ".join(roles.strata)) if strata else []

    if roles.dates:
        start, end, entry = [*roles.dates, None][:3]
        options = replace(options, start_date=start, end_date=end, entry=entry)
        notes.append(f"Time is in {options.time_unit or 'days'} from {start} to {end}.")
    else:
        options = replace(options, time=roles.time, entry=roles.entry)
    options = replace(options, event=roles.event, id=roles.id, strata=tuple(roles.strata))
    terms = tuple(Term(name, codings[name].levels if name in codings else None) for name in roles.covariates)
    events, censored = encoding.event_labels(table, roles.event, options.event_value) if roles.event else ([], ())
    schema = Schema(terms, options, strata.levels if strata else None, censored=censored)
    return _Survey(roles, schema, codings, strata, events, sites, tallies, notes + schema.event_notes)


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
        raise LimitError(f"Column {column!r} has more than {MAX_SITES:,} values, which is the limit on sites.")
    if len({site.casefold() for site in sites}) < len(sites):
        raise InputError(f"Column {column!r} has sites that differ only in letter case: {listed(sites)}.")
    return sites or [""]


def _stratum_label(table: Table, columns: list[str]) -> str:
    return f"concat_ws('{JOINER}', {', '.join(map(table.text, columns))})"


def _strata(table: Table, columns: list[str]) -> encoding.Coding | None:
    if not columns:
        return None
    counts = encoding.label_counts(table, _stratum_label(table, columns), MAX_STRATA + 1)
    try:
        require_few_strata(len(counts))
    except InputError as error:
        raise LimitError(error) from error
    return encoding.coding_of(counts)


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


def _encode(table: Table, survey: _Survey, shuffle: int | None) -> tuple[list[str], tuple[str, ...]]:
    """Make the SQL table `encoded`: numbers and level codes, in the order to write. Returns its vectors, and notes."""
    roles, options, notes = survey.roles, survey.schema.options, list(survey.notes)
    vectors = {"row": '"#row"'}
    parameters: dict[str, Any] = {}

    def code(label: str, coding: encoding.Coding) -> str:
        key, codes = len(parameters), {level: code for code, level in enumerate(coding.levels)}
        parameters[f"labels{key}"] = list(coding.level_of)
        parameters[f"codes{key}"] = [codes[level] for level in coding.level_of.values()]
        return f"list_extract($codes{key}, list_position($labels{key}, {label}))"

    if roles.time and roles.event:
        parameters |= {"events": survey.events, "least": options.min_time or 0.0}
        vectors["time"] = f"greatest({table.number(roles.time)}, $least::DOUBLE)"
        vectors["event"] = f"list_contains($events::VARCHAR[], {table.text(roles.event)})"
    if options.covariates is None:
        notes += [f"Column {at} has no name, and is not used." for at in table.grids[0].unnamed]
    if roles.entry:
        vectors["entry"] = table.number(roles.entry)
    if survey.strata:
        vectors["stratum"] = code(_stratum_label(table, roles.strata), survey.strata)
    if roles.id:
        vectors["id"] = f"coalesce({table.text(roles.id)}, '')"
    if roles.time and options.min_time:
        [raised] = table.count("kept", [f"{table.number(roles.time)} < '{options.min_time!r}'::DOUBLE"])
        notes += [raised_note(raised, options.min_time, " of the whole table" * bool(roles.site))] if raised else []

    columns = [f'{sql} AS "{name}"' for name, sql in vectors.items()]
    for index, name in enumerate(roles.covariates):
        coding = survey.codings.get(name)
        columns.append(
            f"{code(encoding.level_label(table, name), coding) if coding else table.number(name)} AS term{index}"
        )
    order = []
    if roles.site:
        parameters["sites"] = survey.sites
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
