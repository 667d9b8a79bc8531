"""A fitted model and its predictions."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.design.schema import INTERCEPT, Schema, Term
from mpisurv.errors import InputError, listed
from mpisurv.model.curves import Curve


@dataclass(frozen=True)
class Model:
    """linear predictor = level + (x - centre) @ slopes. It holds no rows."""

    schema: Schema
    method: str
    target: str  # what the linear predictor estimates, in words
    centre: Floats
    level: float
    slopes: Floats
    curve: Curve
    follow_up: float  # the longest time seen; a prediction past it is an extrapolation
    converged: bool
    theta: Floats | None = None  # for images, which add the sum of theta * image

    @property
    def coefficients(self) -> dict[str, float]:
        """A model of the hazard has a baseline in place of an intercept."""
        found = named(self.schema, self.centre, self.level, self.slopes)
        return {name: value for name, value in found.items() if name != INTERCEPT or self.curve.ratio == "time"}

    def risk(self, linear_predictor: Floats) -> Floats:
        """Higher for those predicted to fail sooner. A predictor of time runs the other way."""
        return linear_predictor if self.curve.ratio == "hazard" else -linear_predictor

    def strata(self, blocks: Blocks) -> Ints | None:
        """The position of each row's stratum among the model's, if its curves differ by stratum."""
        if self.schema.strata is None or self.curve.ratio != "hazard" or blocks.strata is None:
            return None
        name = ", ".join(self.schema.options.strata)
        return np.array(_positions(Term(name, self.schema.strata), Term(name, blocks.schema.strata), "stratum"))[
            blocks.strata
        ]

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
        if self.theta is not None:
            _require_same_preparation(self.schema, blocks.schema)
            for rows, tile in passes.image_tiles(blocks):
                fitted_values[rows] += np.einsum("ij,j", tile, self.theta.ravel())
        return fitted_values + level


def named(schema: Schema, centre: Floats, level: float, slopes: Floats) -> dict[str, float]:
    """Coefficients by name, in the user's units."""
    return {INTERCEPT: float(level - centre @ slopes), **dict(zip(schema.columns, slopes.tolist(), strict=True))}


def _require_same_preparation(fitted: Schema, given: Schema) -> None:
    if given.image_shape != fitted.image_shape or not (
        fitted.image and given.image and fitted.image.matches(given.image)
    ):
        raise InputError(
            "These images differ from the model's in shape, grid or preparation. "
            "Give the table and --images, and the model will prepare them as it did its own."
        )


def _positions(fitted: Term, given: Term, kind: str = "level") -> list[int]:
    """Where each given level lies among the fitted ones, in any letter case."""
    known = list(fitted.levels or ())
    positions = {level.casefold(): index for index, level in enumerate(known)}
    positions |= {level: index for index, level in enumerate(known)}
    found = {level: positions.get(level, positions.get(level.casefold())) for level in given.levels or ()}
    if unseen := [level for level, position in found.items() if position is None]:
        raise InputError(
            f"Column {given.name!r} has the {kind} {listed(unseen)}, which the model never saw. "
            f"It knows {listed(known)}. Recode those rows, or leave them out with --where."
        )
    return [position for position in found.values() if position is not None]
