"""How a penalised model was chosen."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.schema import Schema


@dataclass(frozen=True)
class PenaltyPath:
    name: str  # lasso or ridge
    alpha: float
    penalties: Floats  # falling. The first is infinite, and leaves the adjusters alone.
    slopes: Floats  # (penalties, columns): of the fits to all rows, in the user's units
    losses: Floats | None  # on held-out rows; None if there were no folds
    weights: Floats  # of each fit, in the model

    @property
    def best(self) -> int:
        """The position of the least loss."""
        return len(self.penalties) - 1 if self.losses is None else int(np.argmin(self.losses))


@dataclass(frozen=True)
class Penalised:
    penalty: str  # stack, lasso or ridge
    is_tuned: bool  # or else lambda was given, and is the last of its path
    paths: tuple[PenaltyPath, ...]
    adjusters: tuple[str, ...]  # terms
    folds: str | None  # in words
    loss_name: str
    # The model's own, from each row's prediction by the fits that left it out. Tuning on them flatters both.
    loss: float | None
    concordance: float | None

    @property
    def strength(self) -> float | None:
        """Lambda. The stack has many."""
        first = self.paths[0]
        return None if self.penalty == "stack" else float(first.penalties[self.chosen(first)])

    @property
    def lasso_slopes(self) -> Floats | None:
        first = self.paths[0]
        return first.slopes[self.chosen(first)] if first.name == "lasso" else None

    def chosen(self, path: PenaltyPath) -> int:
        """The position of the model on its path or, for the stack, of the path's best fit."""
        return path.best if self.is_tuned else len(path.penalties) - 1

    def selected(self, schema: Schema) -> list[str] | None:
        """The penalised terms that the lasso keeps."""
        if self.lasso_slopes is None:
            return None
        kept = np.unique(np.array(schema.column_terms)[self.lasso_slopes != 0])
        return [schema.terms[at].name for at in kept if schema.terms[at].name not in self.adjusters]
