"""From each rank's X and y to its `Blocks`, as `dataset.loading` makes them from files."""

from dataclasses import dataclass, replace
from itertools import accumulate, compress, pairwise
from typing import cast

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.blocks import Blocks, Part, Sample
from mpisurv.data.partition import even_split
from mpisurv.data.rows import ArrayRows
from mpisurv.data.strata import with_strata
from mpisurv.data.validation import with_outcomes
from mpisurv.design.images import ImageLayout
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import MISSING_LEVEL, Schema, Term
from mpisurv.errors import InputError, listed
from mpisurv.estimators import terms
from mpisurv.estimators.columns import Column
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.outcomes import FORMS, event_flags, outcome_roles, remembered
from mpisurv.images.preparation import prepared
from mpisurv.images.sources import Image, ImageSource
from mpisurv.parallel.comm import Comm
from mpisurv.sequential.estimation import TooEarly
from mpisurv.tables.loading import MAX_BLOCKS


@dataclass(frozen=True, kw_only=True)
class _GivenRows(ArrayRows):
    positions: Ints  # in the user's X
    identifiers: Array | None = None

    def numbers(self) -> Ints:
        return self.positions

    def ids(self) -> Array | None:  # type: ignore[override]
        return self.identifiers


class _GivenBlocks(Blocks):
    def row_name(self, local_row: int) -> str:
        """As the user would index it."""
        return super().row_name(local_row) + f" of rank {self.comm.rank}" * (self.comm.size > 1) + " (counting from 0)"


def for_fitting(x: Frame, y: Frame, options: TableOptions, comm: Comm, images: bool = False) -> Blocks:
    """Each rank that has rows is one block. Collective."""
    x, y = _paired(x, y, comm)
    options = terms.covariate_roles(x, outcome_roles(y, options, comm), images)
    names = options.covariates or ()
    rows, kept = _complete(x, y, options, comm)
    rows = _with_outcomes(rows, y, kept)
    rows = _with_covariates(rows, {name: terms.is_categorical(name, x[name][kept], rows) for name in names}, x, kept)
    if images:
        rows = _with_images(rows, x.images()[kept], None)
    # Last come the faults that more rows could cure, so that none hides a fault that they could not.
    _require_rows_and_event(rows)
    for each in (each for each in rows.schema.terms if each.levels):
        confirmed = each.name in options.categorical or comm.any(x[each.name].order is not None)
        terms.require_plausible(each, confirmed, rows)
    return rows


def for_model(fitted: Schema, x: Frame, y: Frame | None, comm: Comm, drop_missing: bool = False) -> Blocks:
    """New rows, with a model's terms in its order. Without y, every row stands as censored at zero. Collective."""
    options = replace(fitted.options, id=None, baseline=(), drop_missing=drop_missing)
    if y is not None:
        x, y = _paired(x, y, comm)
        options = outcome_roles(y, remembered(y, options, comm), comm)
    strata = tuple(map(x.find, options.strata if fitted.strata else ()))
    labelled = {x.find(each.name): each.levels is not None for each in fitted.terms}
    missing_level = tuple(x.find(each.name) for each in fitted.terms if MISSING_LEVEL in (each.levels or ()))
    options = replace(options, covariates=tuple(labelled), strata=strata, missing_level=missing_level)
    rows, kept = _complete(x, y, options, comm)
    if y is not None:
        rows = _with_outcomes(rows, y, kept)
        _require_rows_and_event(rows)
    rows = _with_covariates(rows, labelled, x, kept)
    return _with_images(rows, x.images()[kept], fitted.image) if fitted.image else rows


def cut(rows: Blocks, count: int) -> Blocks:
    """The rows of `for_fitting`, on one process, as `count` blocks."""
    if rows.comm.size > 1:
        raise InputError("`blocks` cannot be used with `comm`: each rank's rows are one block.")
    if not 1 <= count <= min(len(rows), MAX_BLOCKS):
        raise InputError(f"`blocks` must be from 1 to {min(len(rows), MAX_BLOCKS):,} for these data.")
    whole = cast(_GivenRows, rows.parts[0].rows)
    edges = pairwise(accumulate(even_split(len(rows), count), initial=0))
    pieces = (_GivenRows(whole.x[start:stop], positions=whole.positions[start:stop]) for start, stop in edges)
    parts = [Part(block, piece) for block, piece in enumerate(pieces)]
    return replace(rows, parts=parts, sample=replace(rows.sample, blocks=count))


def _paired(x: Frame, y: Frame, comm: Comm) -> tuple[Frame, Frame]:
    if x.rows and (y.unnamed or not y.names):
        raise InputError(FORMS)
    x.require_aligned(y)
    if not comm.count(y.rows):
        raise TooEarly("X and y have no rows.")
    return x.agreed(comm), y.agreed(comm)


def _complete(x: Frame, y: Frame | None, options: TableOptions, comm: Comm) -> tuple[Blocks, Bools | slice]:
    """The rows that lack no cell in use, as yet with nothing in them, and where they lie among those given."""
    sources = dict.fromkeys(y.names, y) if y else {}
    sources |= dict.fromkeys((*options.strata, *(options.covariates or ())), x)
    sources = {name: frame for name, frame in sources.items() if name not in options.missing_level}
    counts = comm.sum([frame.count_missing(name) for name, frame in sources.items()])
    incomplete = list(compress(sources, counts))
    kept, left_out = np.ones(x.rows, bool), {}
    for name in incomplete:
        lacking = kept & sources[name][name].missing
        if not options.drop_missing:
            remedy = "Fill those cells in, or leave the rows out" + ("." if y is None else " with `drop_missing`.")
            remedy += f" Cells are also missing in {listed(incomplete[1:])}." * (len(incomplete) > 1)
            _empty_rows(kept, options, {}, comm).refuse(lacking, name, "is missing or infinite", remedy)
        if count := comm.count(np.count_nonzero(lacking)):
            kept, left_out[f"missing {name}"] = kept & ~lacking, count
    return _empty_rows(kept, options, left_out, comm), kept if left_out else slice(None)


def _empty_rows(kept: Bools, options: TableOptions, left_out: dict[str, int], comm: Comm) -> Blocks:
    positions = np.flatnonzero(kept)
    counts = comm.collect(count := len(positions))
    part = Part(sum(map(bool, counts[: comm.rank])), _GivenRows(np.empty((count, 0)), positions=positions))
    sample = Sample(sum(counts), 0, comm.size, sum(map(bool, counts)), left_out=left_out)
    outcomes = Outcomes(np.zeros(count), np.zeros(count, bool))
    return _GivenBlocks(comm, Schema((), options), sample, [part] if count else [], outcomes)


def _with_outcomes(rows: Blocks, y: Frame, kept: Bools | slice) -> Blocks:
    options, comm = rows.schema.options, rows.comm

    def times(name: str) -> Floats:
        if comm.any(y[name].is_flags):
            raise InputError(f"Column {name!r} of y holds True and False, and no times. Are its fields swapped?")
        return np.array(terms.numbers_of(y[name][kept], name, rows), float)

    time, entry = times(options.time_column), times(options.entry) if options.entry else None
    event, censored = event_flags(y[options.event_column][kept], time, options, comm)
    unraised = replace(rows, schema=Schema((), replace(options, min_time=None), censored=censored))
    rows = with_outcomes(unraised, time, event, entry, options.min_time)
    return _noted(rows, *rows.schema.event_notes)


def _require_rows_and_event(rows: Blocks) -> None:
    options, sample, censored = rows.schema.options, rows.sample, rows.schema.censored
    if not sample.rows:
        raise TooEarly(f"No rows are left: {'; '.join(f'{count:,} {why}' for why, count in sample.left_out.items())}.")
    if options.event_value is not None and not sample.events:
        raise TooEarly(
            f"`event_value` {options.event_value!r} matches no row. Column {options.event!r} holds {listed(censored)}."
        )


def _with_covariates(rows: Blocks, labelled: dict[str, bool], x: Frame, kept: Bools | slice) -> Blocks:
    """`labelled` says of each covariate whether it is categorical."""
    options, matrix, coded = rows.schema.options, x.matrix, dict[str, Column]()
    for name in filter(labelled.get, labelled):
        coded[name], notes = terms.categorised(name, x[name][kept], options.baselines.get(name), rows.comm)
        rows = _noted(rows, *notes)
    found = tuple(Term(name, coded[name].labels if name in coded else None) for name in labelled)
    schema = replace(rows.schema, terms=found)
    if rows.comm.any(x.rows > 0 and (matrix is None or schema.columns != x.names)):
        matrix = terms.encoded(schema, [coded.get(name) or x[name][kept] for name in labelled], rows)
    else:  # the user's own array, with no copy
        matrix = np.empty(0) if matrix is None else matrix[kept]
        matrix.flags.writeable = False
    rows = _holding(replace(rows, schema=schema), x=matrix)
    if options.id:
        rows = _holding(rows, identifiers=x[options.id][kept].texts())
        rows = _noted(rows, f"Column {options.id!r} identifies the subjects, and is no covariate.")
    if not options.strata:
        return rows
    strata: dict[str, Column] = {name: x[name][kept] for name in options.strata}
    return with_strata(rows, options.strata, *terms.strata_of(strata, rows.comm))


def _with_images(rows: Blocks, images: Floats, layout: ImageLayout | None) -> Blocks:
    """A model from the command line remembers how its images were prepared, and new ones get the same."""
    shapes = sorted({shape for shape in rows.comm.collect(images.shape[1:] if len(rows) else ()) if shape})
    if len(shapes) > 1:
        raise InputError(f"Some ranks have images of shape {shapes[0]}, and others of {shapes[1]}.")
    if layout is None and len(shapes[0] if shapes else ()) > 2:
        raise InputError(f"Each image must be a matrix, and these have shape {shapes[0]}. Take one slice of each.")
    layout = layout or ImageLayout(shapes[0] if shapes else (1, 1))
    if shapes and shapes[0] != (wanted := layout.source_shape or layout.shape):
        raise InputError(f"These images have shape {shapes[0]}, and the model takes {wanted}.")
    if layout.source_shape:
        subjects = {str(row): row for row in range(len(images))}
        source = ImageSource("X", subjects, lambda row: Image(lambda: images[row], images.shape[1:], None))
        images = np.array([prepared(source, subject, layout) for subject in subjects])
    images.flags.writeable = False
    return _holding(replace(rows, schema=replace(rows.schema, image=layout)), pictures=images)


def _holding(rows: Blocks, **arrays: Array) -> Blocks:
    return replace(rows, parts=[replace(part, rows=replace(part.rows, **arrays)) for part in rows.parts])  # type: ignore[type-var]


def _noted(rows: Blocks, *notes: str) -> Blocks:
    return replace(rows, sample=replace(rows.sample, notes=(*rows.sample.notes, *notes)))
