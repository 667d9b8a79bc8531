"""From each rank's X and y to its `Blocks`. They are one batch of a table, under the same rules as a file."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import cast

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Blocks, Part, Sample
from mpisurv.data.causes import with_causes
from mpisurv.data.partition import block_sizes
from mpisurv.data.ranges import out_of_range, with_ranges
from mpisurv.data.rows import ArrayRows
from mpisurv.data.sampling import as_drawn, lost_role_notes
from mpisurv.data.sites import with_sites_for
from mpisurv.data.strata import with_many_strata
from mpisurv.data.subjects import Identified, find_repeats
from mpisurv.data.validation import surviving_to
from mpisurv.design.formula import used_variables
from mpisurv.design.images import ImageLayout
from mpisurv.design.names import folded_name
from mpisurv.design.options import ROW_ROLES, Given, TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import Schema
from mpisurv.errors import InputError, TooEarly, listed
from mpisurv.estimators.frames import IMAGE, SAMPLE_WEIGHT, Frame
from mpisurv.estimators.outcomes import FORMS, outcome_roles, remembered
from mpisurv.images.planning import layout_of_arrays
from mpisurv.images.preparation import Preparer
from mpisurv.images.sources import Voxels
from mpisurv.methods import IMAGES, KM, Method
from mpisurv.parallel.comm import Comm
from mpisurv.tables import encoding
from mpisurv.tables.reading import Kept, Reader, tally_table
from mpisurv.tables.roles import Roles, assign_roles
from mpisurv.tables.rules import Plan, apply_rules
from mpisurv.tables.sources.batch import Batch, Origin


@dataclass(frozen=True, kw_only=True)
class _GivenRows(ArrayRows):
    positions: Ints  # in the user's X
    identifiers: Array | None = None

    def numbers(self) -> Ints:
        return self.positions

    def ids(self) -> Array | None:
        return self.identifiers


class _Rank(Origin):
    """Names a row as the user would index it."""

    def row_name(self, row: int, cell: str = "") -> str:
        name = f"row {row}" if self.is_alone else f"row {row} of rank {self.position}"
        return f"{name} (counting from 0: {cell[:40]!r})" if cell else f"{name} (counting from 0)"

    def line_name(self, row: int) -> str:
        return self.row_name(row).capitalize()


class _GivenBlocks(Blocks):
    def row_name(self, local_row: int) -> str:
        return _origin(self.comm).row_name(np.concatenate([part.rows.numbers() for part in self.parts])[local_row])


def for_fitting(x: Frame, y: Frame, options: TableOptions, comm: Comm, method: Method) -> Blocks:
    """Each rank that has rows is one block. Collective."""
    x, y = _paired(x, y, comm)
    takes_images = IMAGES in method.supports
    if x.names == [IMAGE] and not takes_images:
        raise InputError("X has more than two dimensions, which only TraceRegression takes.")
    lists = ("covariates", "categorical", "missing_level", "strata")  # which may give positions
    found = {name: tuple(map(x.find, given)) for name in lists if (given := getattr(options, name))}
    options = _with_row_roles(options, x, y)
    outcome = y.without({*options.row_roles.values()} - {options.time_column, options.event_column})
    options = replace(outcome_roles(outcome, options, comm), **found)  # type: ignore[arg-type]
    offered = [name for name in x.names if name and not (takes_images and name.casefold() == IMAGE)]
    in_use = offered if options.covariates is None else (*options.covariates, *options.strata)
    in_use = used_variables(options.formula, offered, offered, ()) if options.formula else in_use
    of_outcome = set(map(str.casefold, outcome.names))
    if leaked := [name for name in in_use if name.casefold() in of_outcome]:
        raise InputError(f"X has {listed(leaked)}, which belongs to the outcome. It goes in y alone.")
    roles = assign_roles([*offered, *y.names], "X", options)
    roles = replace(roles, suspects=[])  # a frame's columns count as chosen
    rows = _read(x, y, replace(roles, log_time=method.log_time), comm, takes_images)
    rows = rows.noted("A column of X has no name, and is not used.") if "" in x.cells else rows
    rows = rows if method is KM else with_ranges(rows)
    identifier = roles.options.id
    return rows.noted(f"Column {identifier!r} identifies the subjects, and is no covariate.") if identifier else rows


def for_model(
    fitted: Schema,
    x: Frame,
    y: Frame | None,
    comm: Comm,
    drop_missing: bool = False,
    given: Given = None,
    slopes: Floats | None = None,
) -> Blocks:
    """New rows, in a model's terms. Collective.

    Without y, every row stands as censored at zero, and its entry is the time to which it is `given` to have survived.
    The `slopes` are as `out_of_range` takes them.
    """
    fitted = fitted.stored
    if y is not None:
        x, y = _paired(x, y, comm)
        known = set(map(folded_name, [SAMPLE_WEIGHT, *fitted.options.row_roles.values()]))
        outcome = y.without([name for name in y.names if folded_name(name) in known])
        fitted = replace(fitted, options=outcome_roles(outcome, remembered(outcome, fitted.options, comm), comm))
    options = TableOptions(
        drop_missing=drop_missing, decimal=fitted.options.decimal, date_order=fitted.options.date_order
    )
    options = replace(options, weights=SAMPLE_WEIGHT) if y and SAMPLE_WEIGHT in y.cells else options
    names = [name for name in x.names if not (y and name.casefold() in ("event", *map(str.casefold, y.names)))]
    roles = assign_roles(
        [*names, *(y.names if y else ())], "X", options, outcomes=y is not None, model=fitted, given=given
    )
    roles = replace(roles, options=replace(roles.options, id=None), suspects=[])
    rows = _read(x, y or Frame("y"), roles, comm, bool(fitted.image))
    rows = with_sites_for(fitted, rows)
    rows = rows if given is None or isinstance(given, str) else surviving_to(rows, given)
    rows = rows.noted(*lost_role_notes(fitted.options, roles.options)) if y else rows
    return rows.warned(*out_of_range(rows, fitted, slopes)[1])


def cut(rows: Blocks, count: int) -> Blocks:
    """The rows of `for_fitting`, on one process, as `count` blocks."""
    if rows.comm.size > 1:
        raise InputError("`blocks` cannot be used with `comm`: each rank's rows are one block.")
    whole = cast(_GivenRows, rows.parts[0].rows)
    edges = pairwise(accumulate(block_sizes(len(rows), count, 1), initial=0))
    pieces = (_GivenRows(whole.x[start:stop], positions=whole.positions[start:stop]) for start, stop in edges)
    parts = [Part(block, piece) for block, piece in enumerate(pieces)]
    return replace(rows, parts=parts, sample=replace(rows.sample, blocks=count))


def _with_row_roles(options: TableOptions, x: Frame, y: Frame) -> TableOptions:
    """With the frames' own names. A name may be of either's column, and a position is of X's."""
    both = replace(x, source="X or y", cells=x.cells | ({} if y.unnamed else y.cells))
    named = {
        role: both.find(given) if isinstance(given, str) else x.find(given)
        for role in ROW_ROLES
        if (given := getattr(options, role)) is not None
    }
    if SAMPLE_WEIGHT in y.cells and SAMPLE_WEIGHT not in named.values():
        for role in {"weights", "counts"} & named.keys():
            raise InputError(f"`{SAMPLE_WEIGHT}` cannot go with `{role}`. Leave one of them out.")
        named["weights"] = SAMPLE_WEIGHT
    return replace(options, **named)  # type: ignore[arg-type]


def _paired(x: Frame, y: Frame, comm: Comm) -> tuple[Frame, Frame]:
    if x.rows and (not y.names or (y.unnamed and y.rows != x.rows)):
        raise InputError(FORMS)
    x.require_aligned(y)
    if not comm.count(y.rows):
        raise TooEarly("X and y have no rows.")
    x = x.agreed(comm)
    y = y.agreed(comm)
    if y.unnamed and "x1" in x.cells:  # as two arrays have it
        y = replace(y, cells={"time" if name == "x1" else name: cells for name, cells in y.cells.items()})
    return x, y


def _origin(comm: Comm) -> _Rank:
    return _Rank(Path(), comm.rank, comm.size == 1)


def _read(x: Frame, y: Frame, roles: Roles, comm: Comm, with_images: bool) -> Blocks:
    reader = Reader.of(replace(roles, source="the data"))
    batch = Batch(x.rows, {name: (y if name in y.cells else x)[name] for name in reader.names}, _origin(comm))
    store: list[Kept] = []
    reader, _, tally = tally_table(reader, lambda: [batch], store, comm)
    roles = reader.roles
    plan = apply_rules(tally, reader)
    plan.census = encoding.census(store, roles, comm)
    plan.notes += encoding.label_notes(store, reader, comm)
    [kept] = store
    count = len(kept.rows)
    schema = plan.schema
    images = None
    if with_images:
        images = x.images() if count == x.rows else x.images()[kept.rows]
        layout, images = _prepared(images, kept.rows, roles.model.image if roles.model else None, comm)
        schema = replace(schema, image=layout)

    vectors = encoding.vectors(kept, roles, plan)
    ids = np.char.decode(vectors["id"]).astype(object) if "id" in vectors else None
    given = _GivenRows(_matrix(x, kept, roles, plan), pictures=images, positions=kept.rows, identifiers=ids)
    holders = [bool(rows) for rows in comm.collect(count)]
    parts = [Part(sum(holders[: comm.rank]), given)] if count else []
    sample = Sample(
        rows=plan.rows[""],
        events=0,  # until the outcomes are added
        ranks=comm.size,
        blocks=sum(holders),
        left_out=dict(plan.left_out[""]),
        notes=tuple(plan.notes),
        warnings=tuple(plan.warnings),
    )
    rows: Blocks = _GivenBlocks(comm, schema, sample, parts, Outcomes.unknown(count), vectors.get("stratum"))
    if roles.many_strata:
        rows = with_many_strata(rows, roles.options.strata, vectors["stratum"])
    return _with_vectors(rows, vectors, roles, plan)


def _with_vectors(rows: Blocks, vectors: dict[str, Array], roles: Roles, plan: Plan) -> Blocks:
    """With their outcomes, weights, sampling units and causes, as a data file's rows get them. Collective."""
    schema = rows.schema
    if roles.outcomes:
        rows = rows.with_outcomes(Outcomes(vectors["time"], vectors["event"] == 1, vectors.get("entry")))
    elif roles.given:
        rows = surviving_to(rows, vectors["entry"])
    repeats = None
    if roles.subject:
        repeats = find_repeats(roles.subject, lambda: [Identified(vectors["id"], rows.outcomes)], rows.comm)
    if repeats and repeats.overlap:
        raise InputError(repeats.overlap_message())
    codes = {"survey_stratum": vectors["survey_code"]} if plan.census else {}
    rows = as_drawn(
        rows, vectors | codes, repeats, lambda row: vectors["survey_stratum"][row].decode(), to_score=bool(roles.model)
    )
    return with_causes(rows, [schema], vectors.get("cause"), model=roles.model) if roles.outcomes else rows


def _matrix(x: Frame, kept: Kept, roles: Roles, plan: Plan) -> Floats:
    """If it can be, the user's own array, with no copy."""
    if x.matrix is not None and len(kept.rows) == x.rows and plan.schema.columns == x.names:
        return _read_only(x.matrix)
    matrix = np.empty((len(kept.rows), plan.schema.width))
    done = 0
    for piece in encoding.in_pieces([kept], plan):
        matrix[done : done + len(piece.rows)] = encoding.matrix(piece, roles, plan)
        done += len(piece.rows)
    return matrix


def _prepared(images: Floats, rows: Ints, layout: ImageLayout | None, comm: Comm) -> tuple[ImageLayout, Floats]:
    """The images of these `rows`, prepared as those of a model with this `layout` were, if there is one. Collective."""
    shape, *others = sorted({shape for shape in comm.collect(images.shape[1:] if len(images) else ()) if shape})
    if others:
        raise InputError(f"Some ranks have images of shape {shape}, and others of {others[0]}.")
    if len(shape) > 3:
        raise InputError(f"Each image must be a matrix or a volume, and these have shape {shape}.")
    layout = layout or layout_of_arrays(shape)
    if shape != layout.source_grid.shape:
        raise InputError(f"These images have shape {shape}, and the model takes {layout.source_grid.shape}.")
    if not layout.source_shape:
        return layout, _read_only(images)
    preparer = Preparer(layout)
    prepared = np.empty((len(images), *layout.shape))
    for at, row in enumerate(rows):
        prepared[at] = preparer.prepared(Voxels(images[at]), f"row {row} (counting from 0)")
    return layout, prepared


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view
