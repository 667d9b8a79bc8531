"""What a penalised fit needs of a model. Folds count from 0, and a fit of fold k leaves out that fold's rows."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.parallel.comm import Comm
from mpisurv.penalised.columns import Tiles

ALL = -1  # the fit that leaves out no rows, as the last of the folds
PIECE_CELLS = 2_000_000  # of x, that are weighted or multiplied at once


class LossValues(NamedTuple):
    """For each fit."""

    values: Floats | None  # minus the log-likelihood, if there is one
    variances: Floats  # the variance of a score, over its information


class Loss(Protocol):
    """Every method is collective. It holds rows in an order of its own, and predictors are (fits, those rows)."""

    @property
    def name(self) -> str:
        """Of what `held_out` gives."""

    @property
    def route(self) -> str:
        """What crosses ranks: sums, or rows."""

    @property
    def comm(self) -> Comm: ...

    @property
    def membership(self) -> Ints:
        """The fold of each row that it holds."""

    @property
    def sizes(self) -> Floats:
        """N for each fold's fit, and then for that of ALL: the weight of its rows."""

    def arranged(self, tiles: Tiles, width: int, dtype: type) -> Array:
        """x for the rows that it holds, from that of the rank's own."""

    def at_own_rows(self, values: Floats) -> Floats:
        """The reverse, for one value a row."""

    def evaluate(self, predictors: Array, folds: Ints, residuals: Array) -> LossValues:
        """Fills in the residuals, whose product with x is the score."""

    def information(self, x: Array, predictor: Floats, fold: int) -> Floats:
        """Minus the score's derivative, or near enough to take steps by. x is in float32."""

    def held_out(self, predictors: Array) -> Floats:
        """The loss of each, over all rows, when every row's is from the fit that left it out."""


@dataclass(frozen=True)
class Objective:
    x: Array  # standardised: (rows that the loss holds, p)
    loss: Loss

    def scores(self, residuals: Array, folds: Ints) -> Floats:
        """Over N: (fits, p). Long sums are taken in pieces, so that float32 loses little. Collective."""
        scores = np.zeros((len(residuals), self.x.shape[1]))
        for rows in pieces(self.x, fewest=4096):
            scores += residuals[:, rows] @ self.x[rows]
        return self.loss.comm.sum(scores) / self.loss.sizes[folds, None]

    def in_columns(self, columns: Ints) -> "Objective":
        if len(columns) == self.x.shape[1]:
            return self
        x = self.x.T[columns].T if self.x.flags.f_contiguous else self.x.take(columns, axis=1)
        return Objective(x, self.loss)


def gram(x: Array, weights: Floats) -> Floats:
    """This rank's sum of weight x x', in x's own precision. A weight may be negative."""
    total = np.zeros((x.shape[1], x.shape[1]))
    for rows in pieces(x, fewest=2048):
        for sign in (1, -1):
            weight = sign * weights[rows]
            if len(used := np.flatnonzero(weight > 0)):
                weighted = x[rows][used]
                weighted *= np.sqrt(weight[used, None]).astype(x.dtype)
                total += sign * (weighted.T @ weighted)
    return total


def pieces(x: Array, fewest: int) -> list[slice]:
    step = max(fewest, PIECE_CELLS // max(x.shape[1], 1))
    return [slice(start, start + step) for start in range(0, len(x), step)]


def in_place(tiles: Tiles, rows: int, width: int, dtype: type, order: Literal["C", "F"] = "C") -> Array:
    """x for a loss that leaves the rows where they are."""
    x: Array = np.empty((rows, width), dtype, order)
    for span, tile in tiles:
        x[span] = tile
    return x
