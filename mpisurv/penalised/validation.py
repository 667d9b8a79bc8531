"""The lasso's path and ridge's, with each row's predictions from the fits that left it out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats
from mpisurv.job import progress
from mpisurv.penalised.loss import ALL, Objective, pieces
from mpisurv.penalised.path import MOST_WORKING, PathFits, TooManyChosen
from mpisurv.penalised.routes import Held
from mpisurv.penalised.search import StrengthGrid, own_share
from mpisurv.penalised.terms import Terms

LASSO = StrengthGrid(50, 0.001)
WIDE_LASSO = StrengthGrid(50, 0.05)  # with more columns than rows
LARGEST_RIDGE = 300  # times p / N, which is as a prior under which the predictor has a variance of 1 / 300
LEAST_RIDGE = 0.1  # times p events / N^2
RIDGE_STEP = 1.77  # from one strength to the next
RISES = 5  # of the held-out loss, running, that end a path
STILL_FALLING = 0.01  # of its whole fall, in three steps
BATCH = 5  # strengths; twice as many without folds
BATCH_CELLS = 20_000_000  # fits x rows, each of about 30 bytes


@dataclass(frozen=True)
class Trail:
    """A path as the solver sees it, or a stretch of one. Each row of each array belongs to one strength."""

    strengths: Floats
    slopes: Floats  # (strengths, p), standardised
    held_out: Array  # (strengths, rows that the loss holds); it has no rows if there are no folds
    losses: Floats
    converged: Bools  # of the fits to all rows

    @classmethod
    def joined(cls, stretches: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(stretch, each.name) for stretch in stretches]) for each in fields(cls)))

    def first(self, count: int) -> Self:
        return type(self)(*(getattr(self, each.name)[:count] for each in fields(self)))

    @property
    def is_cut_short(self) -> bool:
        """Whether it ends before its held-out loss has stopped falling."""
        return len(self.losses) <= RISES or _is_falling(self.losses)


class Walker:
    """Takes the fits of all the folds along a path. Every method is collective."""

    def __init__(self, held: Held[Any], objective: Objective, terms: Terms) -> None:
        self._held = held
        self._objective = objective
        self._terms = terms
        self._fold_count = len(objective.loss.sizes) - 1
        folds = np.array(own_share([*range(self._fold_count), ALL], held.sharers), np.int64)
        self._path = PathFits(objective, terms, folds, together=not held.is_gathered)

    def largest_strength(self) -> float:
        """Before any step: the least at which the lasso leaves every penalised term at zero."""
        gradients = [fits.gradients[fits.folds == ALL] for fits in self._path.fits]
        pulls = [self._terms.pull(each)[:, ~self._terms.is_free].max(initial=0) for each in gradients]
        return self._objective.loss.comm.broadcast(float(self._held.sharers.max(max(pulls, default=0))))

    def along(self, strengths: Floats, ends_exactly: bool = False) -> Iterator[Trail]:
        """A few strengths at a time. The first is infinite."""
        yield self._shared([self._at_present(strengths[:1])])
        batch = BATCH if self._fold_count else 2 * BATCH
        cells_of_one = self._held.rows.sample.rows * (self._fold_count + 1)
        at_once = min(batch, max(1, BATCH_CELLS // cells_of_one))
        if self._held.is_gathered or not self._terms.alpha:  # each strength has a metric, or a factor, of its own
            at_once = 1
        for start in range(1, len(strengths), batch):
            stop = min(start + batch, len(strengths))
            found = []
            with self._held.sharers.together():
                for some in np.split(strengths[start:stop], range(at_once, stop - start, at_once)):
                    self._path.advance(some, exactly_at=strengths[-1] if ends_exactly else None)
                    found.append(self._at_present(some))
            progress.advance(stop, len(strengths))
            yield self._shared(found)

    def _at_present(self, strengths: Floats) -> Trail:
        """This rank's part, with zeros for the folds of others."""
        x = self._objective.x
        membership = self._objective.loss.membership
        slopes = np.zeros((len(strengths), x.shape[1]))
        held_out = np.zeros((len(strengths), len(x) if self._fold_count else 0), x.dtype)
        for fits in self._path.fits:
            for fold in np.unique(fits.folds):
                own = fits.folds == fold
                if fold == ALL:
                    slopes[:] = fits.slopes[own]
                else:
                    np.copyto(held_out, fits.predictors[own], where=membership == fold)
        converged = np.full(len(strengths), self._path.converged)
        return Trail(strengths, slopes, held_out, np.zeros(len(strengths)), converged)

    def _shared(self, parts: list[Trail]) -> Trail:
        """From this rank's parts, those of all the folds, with their held-out losses."""
        sharers = self._held.sharers
        loss = self._objective.loss
        trail = Trail.joined(parts)
        if sharers.size > 1:
            trail = replace(
                trail,
                slopes=sharers.sum(trail.slopes),
                held_out=sharers.sum(trail.held_out).astype(trail.held_out.dtype),
                converged=sharers.sum(~trail.converged) == 0,
            )
        if not self._fold_count:
            return trail
        return replace(trail, losses=sharers.broadcast(loss.comm.broadcast(loss.held_out(trail.held_out))))


def lasso_trail(held: Held[Any], terms: Terms, given: float | None) -> Trail:
    """Collective."""
    walker = Walker(held, held.objective, terms)
    grid = WIDE_LASSO if held.x.shape[1] > held.rows.sample.rows else LASSO
    return _walked(walker, grid, max(walker.largest_strength(), 1e-10), given)


def can_hold_ridge(held: Held[Any]) -> bool:
    """Its metric is a square, in the columns or, if they are gathered, in the rows."""
    return (min(held.x.shape) if held.is_gathered else held.x.shape[1]) <= MOST_WORKING


def ridge_trail(held: Held[Any], terms: Terms, given: float | None) -> Trail:
    """Collective. With more columns than rows, X = U D V', and the fit is to the columns U D. Then b = X' U D^-1 c."""
    terms = replace(terms, alpha=0.0)
    is_free = terms.at_columns(terms.is_free)
    penalised = int(np.count_nonzero(~is_free))
    grid, largest = _ridge_grid(held, penalised)
    x = held.x
    if not held.is_gathered or penalised <= len(x):
        return _walked(Walker(held, held.objective, terms), grid, largest, given)

    vectors, lengths = held.sharers.from_root(lambda: _directions(x, is_free))  # U and D
    adjusters = x[:, is_free]
    rotated = np.hstack([adjusters, vectors * lengths])
    weights = np.append(np.zeros(adjusters.shape[1]), np.ones(len(lengths)))
    rotated_terms = Terms(sizes=np.ones(len(weights), np.int64), weights=weights, alpha=0.0)
    trail = _walked(Walker(held, Objective(rotated, held.loss), rotated_terms), grid, largest, given)

    of_adjusters, of_directions = np.hsplit(trail.slopes, [adjusters.shape[1]])
    of_rows = (of_directions / lengths) @ vectors.T  # U D^-1 c: (strengths, rows)
    slopes = (of_rows.astype(x.dtype) @ x).astype(float)
    slopes[:, is_free] = of_adjusters
    return replace(trail, slopes=slopes)


def _ridge_grid(held: Held[Any], penalised: int) -> tuple[StrengthGrid, float]:
    """For so many columns, with its largest strength. Collective."""
    comm = held.rows.comm
    outcomes = held.rows.outcomes
    events = comm.broadcast(float(comm.sum(outcomes.weights.sum(where=outcomes.event))))
    size = held.loss.sizes[ALL]
    falls_to = LEAST_RIDGE / LARGEST_RIDGE * events / size
    steps = round(-np.log(falls_to) / np.log(RIDGE_STEP))
    return StrengthGrid(1 + steps, falls_to), LARGEST_RIDGE * penalised / size


def _directions(x: Array, is_free: Bools) -> tuple[Floats, Floats]:
    """U and D, for the penalised columns, from X X' = U D^2 U'."""
    products = np.zeros((len(x), len(x)))
    for columns in pieces(x.T, fewest=2048):
        piece = x.T[columns][~is_free[columns]]
        products += piece.T @ piece
    values, vectors = np.linalg.eigh(products)
    kept = values > 10 * np.finfo(x.dtype).eps * values[-1]
    return vectors[:, kept], np.sqrt(values[kept])


def _walked(walker: Walker, grid: StrengthGrid, largest: float, given: float | None) -> Trail:
    """To the given strength, or until the held-out loss shows where to stop. Collective."""
    stretches = walker.along(grid.strengths(largest, given), ends_exactly=given is not None)
    if given is not None:
        return Trail.joined(list(stretches))
    trail = next(stretches)
    with suppress(TooManyChosen):  # the fits so far stand
        for stretch in stretches:
            trail = Trail.joined([trail, stretch])
            for count in range(len(trail.losses) - len(stretch.losses) + 1, len(trail.losses) + 1):
                losses = trail.losses[:count]
                if _has_turned(losses) or (count > grid.usual and not _is_falling(losses)):
                    return trail.first(count)
    return trail


def _has_turned(losses: Floats) -> bool:
    return len(losses) > RISES and bool(np.all(np.diff(losses[-RISES - 1 :]) > 0))


def _is_falling(losses: Floats) -> bool:
    is_best = losses[-1] == losses.min()
    return bool(is_best and losses[-4] - losses[-1] > STILL_FALLING * (losses[0] - losses[-1]))
