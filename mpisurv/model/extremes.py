"""Refusing wild values, such as an age of 9999, where they move a fit. No row is ever dropped or clipped.

Take the distances of a column's values from its median, and put them in bins that each span a factor of two. Rows are
wild if three empty bins part them from the rest, so that they lie about ten times as far out as any other.
A row with a count is that many rows. Weights of sampling play no part, since a miscoded cell is one at any weight.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.expansion import evaluate
from mpisurv.data.term_values import whole_columns
from mpisurv.design.features import Expression, Spline, Value, names_in
from mpisurv.design.terms import Product
from mpisurv.errors import InputError, counted
from mpisurv.job import progress
from mpisurv.kernels.ranges import widen
from mpisurv.model.model import Model
from mpisurv.numerics.quantiles import quantiles
from mpisurv.parallel.comm import Comm
from mpisurv.wording import option

BINS, EMPTY_BINS = 512, 3
FEWEST_BELOW = 20  # rows that are neither wild nor at the median
MOST_OF_ALL, MOST_OF_COUNTED = 0.1, 0.25  # more than this is a second population, or a column of mostly zeros
FARTHEST_MOVE = 2.0  # standard errors
MOST_WARNINGS = 5
SAMPLE_ROWS, SAMPLE_CELLS = 5000, 250_000  # which show the columns that need a closer look


@dataclass(frozen=True)
class _Column:
    """The numbers that a stored column, or a formula's arithmetic on it, puts into the model; or the offset."""

    name: str
    expression: Expression | None  # None for the offset
    slopes: list[int]  # the positions of those that it makes, or that the offset may move


def judge_extremes(blocks: Blocks, fit: Callable[[Blocks], Model]) -> list[str]:
    """Refuse if the `fit` would be another without the wild values; or else warn. Collective."""
    with progress.stage("extremes"):
        wild = wild_rows(blocks)
        moves = _moves(blocks, wild, fit) if wild else None
    if moves is not None and moves.max() > FARTHEST_MOVE:
        most_moved = max(wild, key=lambda each: moves[each[0].slopes].max())
        raise _refusal(blocks, *most_moved, moves.max())
    verdict = "Their effect is not known"
    if moves is not None:
        verdict = f"They move the fit by under {FARTHEST_MOVE:g} standard errors"
    sentences = [_described(blocks, *each)[0] for each in wild[:MOST_WARNINGS]]
    return [f"{sentence} {verdict}, and they are fitted as they are." for sentence in sentences]


def misleading_rows(
    blocks: Blocks, wild: list[tuple[_Column, Bools]], fit: Callable[[Blocks], Model]
) -> tuple[Bools, list[str]] | None:
    """Of the `wild_rows`, all of them and their columns, unless they are shown to spare this `fit`. Collective."""
    if not wild or ((moves := _moves(blocks, wild, fit)) is not None and moves.max() <= FARTHEST_MOVE):
        return None
    return np.any([rows for _, rows in wild], axis=0), [column.name for column, _ in wild]


def _moves(blocks: Blocks, wild: list[tuple[_Column, Bools]], fit: Callable[[Blocks], Model]) -> Floats | None:
    """How far each slope is from that without any wild rows, in the standard errors of that. Collective.

    None if there are no two fits to compare, as when only the wild rows differ. An offset has no slope with which to
    absorb its wild values, so if the fit fails only with them, they move it without limit.
    """

    def attempt(rows: Blocks) -> Model | None:
        try:
            with blocks.comm.together():
                return fit(rows)
        except InputError:
            return None

    without = attempt(blocks.select(~np.any([rows for _, rows in wild], axis=0)))
    if not (without and without.converged and len(without.slopes)):
        return None
    slopes, covariance = without.slope_estimates()
    model = attempt(blocks)
    if not (model and model.converged) and any(column.expression is None for column, _ in wild):
        return np.full(len(slopes), np.inf)
    if not (model and np.isfinite(covariance).all()):
        return None
    gaps = np.maximum(np.abs(model.slope_estimates()[0] - slopes), np.abs(model.slopes - without.slopes))
    with np.errstate(all="ignore"):
        moves = np.nan_to_num(gaps / np.sqrt(np.diag(covariance)))
    return blocks.comm.broadcast(moves if model.converged or moves.max() > FARTHEST_MOVE else None)


def wild_rows(blocks: Blocks) -> list[tuple[_Column, Bools]]:
    """Each column that has any, and which they are. Collective."""
    found = []
    if blocks.offset is not None and (rows := _wild(blocks.offset, blocks)) is not None:
        found.append((_Column(blocks.schema.options.offset or "offset", None, list(range(blocks.schema.width))), rows))
    return found + _wild_covariates(blocks)


def _wild_covariates(blocks: Blocks) -> list[tuple[_Column, Bools]]:
    """One quick pass clears most data. Collective."""
    columns = _numeric_columns(blocks)
    if not columns:
        return []
    stored = blocks.stored
    expressions = [column.expression for column in columns if column.expression is not None]
    wanted = max(500, min(SAMPLE_ROWS, SAMPLE_CELLS // len(columns)))
    stride = max(1, stored.sample.subjects // wanted)
    chosen, times_chosen = _every(stored, stride)
    sample, least, greatest = _survey(stored, expressions, chosen)
    if stored.comm.any(not (np.isfinite(sample).all() and np.isfinite([least, greatest]).all())):
        return []  # the fit refuses that
    lower, medians, upper = quantiles(sample.T, (0.15, 0.5, 0.85), stored.comm, times_chosen).T
    farthest = np.maximum(greatest - medians, medians - least)
    # Those two quantiles are of rows that are not wild.
    is_suspect = farthest > 2**EMPTY_BINS * np.maximum(upper - medians, medians - lower)

    suspects = np.flatnonzero(is_suspect)
    found: list[tuple[_Column, Bools]] = []
    for at, values in zip(suspects, whole_columns(stored, [expressions[at] for at in suspects]), strict=True):
        rows = _wild(values, stored)
        if rows is not None and not any(_repeats(expressions[at], rows, each, stored.comm) for each in found):
            found.append((columns[at], rows))
    return found


def _wild(values: Floats, blocks: Blocks) -> Bools | None:
    """Collective."""
    [[median]] = quantiles([values], (0.5,), blocks.comm, blocks.outcomes.unweighted.weight)
    distances = np.abs(values - median)
    _, farthest = blocks.comm.extent(distances)
    return _beyond_a_gap(distances / (farthest or 1), blocks)


def _every(blocks: Blocks, stride: int) -> tuple[Bools, Floats | None]:
    """The rows of an evenly spaced sample of the subjects; and, with counts, how many each gave. Collective."""
    if not blocks.outcomes.is_counted:
        return blocks.every(stride), None
    counts = blocks.outcomes.weights
    through = blocks.comm.before(counts.sum(), "sum") + np.cumsum(counts)
    given = through // stride - (through - counts) // stride
    return given > 0, given[given > 0]


def _repeats(expression: Expression, rows: Bools, earlier: tuple[_Column, Bools], comm: Comm) -> bool:
    """Whether these are only the wild values of a stored column, seen again through a formula. Collective."""
    return earlier[0].name in names_in(expression) and not comm.any((rows & ~earlier[1]).any())


def _numeric_columns(blocks: Blocks) -> list[_Column]:
    """Each stored one, since a logarithm can hide a code for missing; and then what a formula makes of it."""
    schema = blocks.schema
    columns: dict[Expression, _Column] = {}
    for term, span in zip(schema.terms, schema.spans, strict=True):
        plain = [] if term.levels else [Value(term.name, term.name)]
        for feature in term.features if isinstance(term, Product) else plain:
            if isinstance(feature, Value | Spline):
                for expression in dict.fromkeys([*names_in(feature.expression), feature.expression]):
                    name = expression if isinstance(expression, str) else feature.name
                    columns.setdefault(expression, _Column(name, expression, [])).slopes.extend(span)
    return list(columns.values())


def _survey(stored: Blocks, expressions: list[Expression], chosen: Bools) -> tuple[Floats, Floats, Floats]:
    """Their values in the chosen rows, as (rows, expressions); and their ranges in all. Collective."""
    schema = stored.schema
    plain = {at: schema.located[each][1].start for at, each in enumerate(expressions) if isinstance(each, str)}
    built = [at for at in range(len(expressions)) if at not in plain]
    least, greatest = (np.full(schema.width + len(built), bound) for bound in (np.inf, -np.inf))
    pieces = [np.empty((0, len(least)))]
    for rows, x in stored.tiles():
        more = np.empty((len(x), len(built)))
        for column, at in zip(more.T, built, strict=True):
            column[:] = evaluate(expressions[at], x, schema)
        widen(x, least[: schema.width], greatest[: schema.width])
        if built:
            widen(more, least[schema.width :], greatest[schema.width :])
        kept = np.flatnonzero(chosen[rows])
        pieces.append(np.hstack([x[kept], more[kept]]))
    places = plain | {at: schema.width + index for index, at in enumerate(built)}
    order = [places[at] for at in range(len(expressions))]
    return np.concatenate(pieces)[:, order], -stored.comm.max(-least)[order], stored.comm.max(greatest)[order]


def _beyond_a_gap(distances: Floats, blocks: Blocks) -> Bools | None:
    """The wild ones, if any. Distances are shares of the greatest, so that no unit matters. Collective."""
    bins = distance_bins(distances)
    is_off = distances > 0
    subjects = blocks.outcomes.weights[is_off] if blocks.outcomes.is_counted else None
    counts = blocks.comm.sum(np.bincount(bins[is_off], subjects, BINS).astype(float))
    last = last_tame_bin(counts, blocks.sample.subjects)
    return None if last is None else (bins > last) & is_off


def distance_bins(distances: Floats) -> Ints:
    """A distance of one is in the middle of the last."""
    return np.maximum(np.frexp(distances * np.sqrt(2))[1] + BINS - 2, 0)


def last_tame_bin(counts: Array, subjects: float) -> int | None:
    """From the subjects in each bin, without those at the median. None if no bin is wild."""
    below = np.cumsum(counts)
    above = below[-1] - below
    few = min(MOST_OF_ALL * subjects, MOST_OF_COUNTED * below[-1])
    last = slice(BINS - 1 - EMPTY_BINS)
    is_gap = (below[last] >= FEWEST_BELOW) & (above[last] == above[EMPTY_BINS:-1]) & (above[last] <= few)
    return int(is_gap.argmax()) if is_gap.any() else None


def _described(blocks: Blocks, column: _Column, rows: Bools) -> tuple[str, str | None]:
    """A sentence; and the first wild value, if the table has it so. Collective."""
    comm = blocks.comm
    count, first = blocks.find(rows)
    is_stored = column.expression is None or column.name in blocks.schema.stored.names
    if column.expression is None:
        values = np.asarray(blocks.offset)
    else:
        values = next(whole_columns(blocks.stored, [column.name if is_stored else column.expression]))
    value = next(each for some in comm.collect(values[rows][:1].tolist()) for each in some)
    least, greatest = comm.extent(values[~rows])
    sentence = (
        f"Column {column.name!r} has wild values in {counted(count, 'row')}, first {value:.6g} in {first}; "
        f"the rest lie from {least:.4g} to {greatest:.4g}."
    )
    return sentence, f"{value:.15g}" if is_stored else None


def _refusal(blocks: Blocks, column: _Column, rows: Bools, move: float) -> InputError:
    """Collective."""
    sentence, code = _described(blocks, column, rows)
    effect = f"They move the fit by {move:.1f} standard errors" if move < np.inf else "The fit fails with them"
    skewed = f"If the column is skewed, take its logarithm in {option('formula')}"
    if column.expression is None:
        skewed = "An offset must be on the log scale"
    return InputError(
        f"{sentence} {effect}. "
        f"If that is a code for missing, give {option('missing_value', code)} where the table is read. "
        f"{skewed}. "
        f"If the values are right as they are, give {option('keep_extremes', True)}."
    )
