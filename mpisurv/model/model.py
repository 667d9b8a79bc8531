"""A fitted model and its predictions."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.dataset import passes
from mpisurv.dataset.blocks import Blocks
from mpisurv.errors import InputError, listed
from mpisurv.model.curves import ResidualCurve
from mpisurv.schema import INTERCEPT, Schema, Term


@dataclass(frozen=True)
class Model:
    """linear predictor = level + (x - centre) @ slopes. It holds no rows."""

    schema: Schema
    method: str
    target: str  # what the linear predictor estimates, in words
    centre: Floats
    level: float
    slopes: Floats
    curve: ResidualCurve
    follow_up: float  # the longest time seen; a prediction past it is an extrapolation
    converged: bool

    @property
    def coefficients(self) -> dict[str, float]:
        return named(self.schema, self.centre, self.level, self.slopes)

    def linear_predictor(self, blocks: Blocks) -> Floats:
        """For this rank's rows, whose terms are the model's, in its order. Collective.

        Their categorical terms may have fewer levels, or another baseline.
        """
        level, centre, slopes = self.level, [], []
        for term, span, theirs in zip(self.schema.terms, self.schema.spans, blocks.schema.terms, strict=True):
            if (term.levels is None) != (theirs.levels is None):
                fitted, given = ("numbers", "labels") if theirs.levels else ("labels", "numbers")
                raise InputError(f"Column {theirs.name!r} holds {given}, but the model was fitted to {fitted}.")
            if term.levels is None:
                centre.append(self.centre[span.start])
                slopes.append(self.slopes[span.start])
            else:
                effects = np.append(0.0, self.slopes[span])[_positions(term, theirs)]
                level += effects[0] - self.centre[span] @ self.slopes[span]
                centre += [0.0] * (len(effects) - 1)
                slopes += list(effects[1:] - effects[0])
        fitted_values = passes.linear_predictor(blocks, np.array(centre), np.array(slopes))
        if blocks.comm.any(not np.isfinite(fitted_values).all()):
            passes.refuse_bad_cells(blocks)
        return fitted_values + level


def named(schema: Schema, centre: Floats, level: float, slopes: Floats) -> dict[str, float]:
    """Coefficients by name, in the user's units."""
    return {
        INTERCEPT: float(level - centre @ slopes),
        **dict(zip(schema.columns, slopes.tolist(), strict=True)),
    }


def _positions(fitted: Term, given: Term) -> list[int]:
    """Where each given level lies among the fitted ones, in any letter case."""
    known = list(fitted.levels or ())
    positions = {level.casefold(): index for index, level in enumerate(known)} | {
        level: index for index, level in enumerate(known)
    }
    found = {level: positions.get(level, positions.get(level.casefold())) for level in given.levels or ()}
    if unseen := [level for level, position in found.items() if position is None]:
        raise InputError(
            f"Column {given.name!r} has the level {listed(unseen)}, which the model never saw. "
            f"It knows {listed(known)}. Recode those rows, or leave them out with --where."
        )
    return [position for position in found.values() if position is not None]
