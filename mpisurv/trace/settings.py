"""The options of a trace regression, and how its shape settles those left open."""

import math
from dataclasses import dataclass, replace

from mpisurv.errors import InputError, require_among

GATHER_CELLS = 25_000_000  # rows x pixels that every rank may hold
DECOMPOSABLE = 3000  # the side of the largest matrix worth an eigendecomposition
MOST_DECOMPOSED = 10_000


@dataclass(frozen=True)
class TraceSettings:
    penalty: str = "nuclear"
    censoring: str | None = None
    strength: float | None = None  # lambda; cross-validated if not given
    solver: str = "auto"
    route: str = "auto"
    folds: int = 5
    seed: int = 1
    as_published: bool = False

    def __post_init__(self) -> None:
        require_among("--penalty", self.penalty, ("nuclear", "lasso"))
        require_among("--censoring", self.treatment, ("buckley-james", "ipcw"))
        require_among("--solver", self.solver, ("auto", "prsm", "fista"))
        require_among("--route", self.route, ("auto", "gather", "gram", "stream"))
        if self.strength is not None and not 0 < self.strength < math.inf:
            raise InputError(f"--lambda must be a positive number, not {self.strength:g}.")
        if self.as_published and (self.treatment != "ipcw" or self.solver == "fista"):
            raise InputError("--as-published is IPCW and PRSM, so leave out --censoring and --solver.")
        if self.route == "stream" and (self.solver == "prsm" or self.as_published):
            raise InputError("PRSM needs a decomposition, which --route stream never makes.")

    @property
    def treatment(self) -> str:
        return self.censoring or ("ipcw" if self.as_published else "buckley-james")

    def for_shape(self, rows: int, pixels: int) -> "TraceSettings":
        """With the route and the solver chosen."""
        route, solver = self.route, "prsm" if self.as_published else self.solver
        if route == "auto":
            few_rows = rows * pixels <= GATHER_CELLS and rows <= 4 * pixels
            route = "gather" if few_rows else "gram" if pixels <= DECOMPOSABLE or solver == "prsm" else "stream"
        side = min(rows, pixels) if route == "gather" else pixels
        if solver == "auto":  # with far more pixels than rows, the splitting is slow to close its gap
            solver = "prsm" if route != "stream" and side <= DECOMPOSABLE and pixels <= 10 * rows else "fista"
        if side > MOST_DECOMPOSED and (solver == "prsm" or route == "gram"):
            raise InputError(
                f"That would decompose a matrix of side {side:,}, and the limit is {MOST_DECOMPOSED:,}. "
                "Leave the solver and the route to be chosen, or --resize the images."
            )
        return replace(self, route=route, solver=solver)
