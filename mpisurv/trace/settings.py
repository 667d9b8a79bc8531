"""The options of a trace regression, and how its shape settles those left open."""

import math
from collections.abc import Callable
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

    def with_route(self, rows: int, pixels: int) -> "TraceSettings":
        few_rows = rows * pixels <= GATHER_CELLS and rows <= 4 * pixels
        decomposed = pixels <= DECOMPOSABLE or self.solver == "prsm" or self.as_published
        return (
            replace(self, route="gather" if few_rows else "gram" if decomposed else "stream")
            if self.route == "auto"
            else self
        )

    def with_solver(self, rows: int, pixels: int, are_smooth: Callable[[], bool]) -> "TraceSettings":
        route, solver = self.route, "prsm" if self.as_published else self.solver
        side = min(rows, pixels) if route == "gather" else pixels
        if solver == "auto":
            # With far more pixels than rows, PRSM is the quicker on smooth images, and FISTA on noisy ones.
            usable = route != "stream" and side <= DECOMPOSABLE
            solver = "prsm" if usable and (pixels <= 10 * rows or route == "gram" or are_smooth()) else "fista"
        if side > MOST_DECOMPOSED and (solver == "prsm" or route == "gram"):
            raise InputError(
                f"That would decompose a matrix of side {side:,}, and the limit is {MOST_DECOMPOSED:,}. "
                "Leave the solver and the route to be chosen, or --resize the images."
            )
        return replace(self, solver=solver)
