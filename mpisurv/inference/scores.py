"""Each row's term in the score of a fit by likelihood, and what follows from it: robust errors, and influence."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Units
from mpisurv.errors import listed
from mpisurv.inference.sandwich import Pass, robust_variance, totals_by_key
from mpisurv.model.residuals import Influence

MOST_INFLUENTIAL = 5
COLLAPSED = 0.5  # a ratio of standard errors


class Holder(Protocol):
    """What holds the rows of a fit, perhaps in another order, on other ranks, or in two pieces each."""

    @property
    def splits_rows(self) -> bool: ...

    def held(self, values: Array) -> Array:
        """From a value for each of this rank's own rows, that for each piece that it holds. Collective."""

    def by_row(self, values: Floats) -> Floats:
        """From values for each piece, their sums for each of this rank's own rows. Collective."""


class InPlace:
    """The `Holder` of rows that stay as they are."""

    @property
    def splits_rows(self) -> bool:
        return False

    def held(self, values: Array) -> Array:
        return values

    def by_row(self, values: Floats) -> Floats:
        return values


@dataclass(frozen=True)
class RowScores:
    """Leaving out a row, whose weighted term in the score is u, takes about u @ sensitivity from the estimates.

    That is its dfbeta. Every method is collective.
    """

    blocks: Blocks
    holder: Holder
    tiles: Pass  # of u, (pieces, k)
    sensitivity: Floats  # (k, k): the inverse of the information, and then any change of parameters

    def covariance(self, units: Units) -> Floats:
        """The sandwich, S' V S, with S the sensitivity and V the variance of the sum of u."""
        is_by_subject = self.blocks.outcomes.is_counted and units.cluster is None
        if self.holder.splits_rows:
            units = units.keyed(self._first_row(), len(self.blocks))
        tiles = self._of_subjects if is_by_subject else self.tiles
        variance = robust_variance(units.moved(self.holder.held), tiles, len(self.sensitivity), self.blocks.comm)
        covariance = self.sensitivity.T @ variance @ self.sensitivity
        np.fill_diagonal(covariance, np.maximum(np.diag(covariance), 0))  # a survey's is found by subtraction
        return self.blocks.comm.broadcast(covariance)

    def doubts(self, units: Units, robust: Floats, modelled: Floats, first: int = 0) -> list[str]:
        """A warning of slopes whose clustered errors have collapsed. The slopes are the estimates from `first` on.

        If one cluster carries a covariate, the fit makes that cluster's total zero, and so hides its variance.
        """
        columns = self.blocks.schema.columns
        slopes = slice(first, first + len(columns))
        is_small = np.diag(robust)[slopes] < COLLAPSED**2 * np.diag(modelled)[slopes]
        if units.cluster is None or not is_small.any():
            return []
        is_small &= np.diag(robust)[slopes] < COLLAPSED**2 * np.diag(self.covariance(Units()))[slopes]
        warning = (
            f"The robust error of {listed(compress(columns, is_small))} is under half of that without clusters. "
            "If only a few clusters carry that covariate, its interval is far too narrow, and no fit can give one."
        )
        return [warning] if is_small.any() else []

    def dfbeta(self, pieces: int) -> Floats:
        """(rows, k), from so many `pieces`."""
        changes = np.empty((pieces, len(self.sensitivity)))
        for rows, tile in self.tiles():
            changes[rows] = tile @ self.sensitivity
        return self.holder.by_row(changes)

    def most_influential(self, errors: Floats, first: int = 0) -> list[Influence]:
        """The rows that move any slope by the most of its `errors`. The slopes are the estimates from `first` on."""
        blocks = self.blocks
        first_row = self._first_row()
        in_errors = self.sensitivity[:, first : first + len(errors)] / np.maximum(errors, 1e-300)
        largest = _Moves(np.empty(0, np.int64), np.empty((0, len(errors))))
        for numbers, tile in self._whole_rows(first_row):
            largest = largest.joined(_Moves(numbers, tile @ in_errors).largest()).largest()
        largest = _Moves(*map(blocks.comm.concatenate, largest)).largest()

        found = []
        for number, moves in zip(largest.numbers, largest.moves, strict=True):
            _, name = blocks.find(np.arange(first_row, first_row + len(blocks)) == number)
            column = int(np.argmax(np.abs(moves)))
            move = float(moves[column])
            found.append(Influence(name, blocks.schema.columns[column], move * float(errors[column]), move))
        return found

    def _of_subjects(self) -> Iterator[tuple[slice, Floats]]:
        """A row that counts n times is n units, each with u / n, and their squares add up to that of u / sqrt(n)."""
        roots = self.holder.held(np.sqrt(self.blocks.outcomes.weights))
        return ((rows, tile / roots[rows, None]) for rows, tile in self.tiles())

    def _whole_rows(self, first_row: int) -> Iterator[tuple[Ints, Floats]]:
        """Some rows' numbers among all ranks', and their u."""
        numbers = self.holder.held(np.arange(first_row, first_row + len(self.blocks)))
        if self.holder.splits_rows:
            return totals_by_key(numbers, self.tiles, len(self.sensitivity), self.blocks.comm)
        return ((numbers[rows], tile) for rows, tile in self.tiles())

    def _first_row(self) -> int:
        return int(self.blocks.comm.before(len(self.blocks), "sum"))


class _Moves(NamedTuple):
    """How far some rows move each slope, in its standard errors."""

    numbers: Ints  # of the rows, among all ranks'
    moves: Floats  # (rows, slopes)

    def joined(self, other: "_Moves") -> "_Moves":
        return _Moves(np.append(self.numbers, other.numbers), np.vstack([self.moves, other.moves]))

    def largest(self) -> "_Moves":
        """The few that move any slope most, in order. Of rows that are alike but for rounding, the first."""
        sizes = np.abs(self.moves).max(axis=1).round(7)
        least = np.partition(sizes, -MOST_INFLUENTIAL)[-MOST_INFLUENTIAL] if len(sizes) > MOST_INFLUENTIAL else 0
        large = np.flatnonzero(sizes >= least)
        chosen = large[np.lexsort((self.numbers[large], -sizes[large]))[:MOST_INFLUENTIAL]]
        return _Moves(self.numbers[chosen], self.moves[chosen])
