"""One training set's fits, along falling penalties."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.averaging.buckley_james import buckley_james
from mpisurv.censoring.imputation import residual_law
from mpisurv.censoring.ipcw import ipc_weights
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import require_estimable, require_varied_times
from mpisurv.kernels.shrinkage import dual_norm
from mpisurv.numerics.moments import Moments
from mpisurv.numerics.quadratic import Scaling
from mpisurv.settings import TraceSettings
from mpisurv.trace.solvers import Fista, Prsm, Solver, Target, orthogonal_root

PATH_GAP, FINAL_GAP, MOST_ITERATIONS = 1e-4, 1e-8, 50_000
PUBLISHED_STEPS = (0.1, 0.2)
STEPS_PER_ROUND, MOST_ROUNDS, SETTLED = {"prsm": 3, "fista": 8}, 100, 3e-4


@dataclass(frozen=True)
class Coefficients:
    """fitted = level + (x - centre) @ slopes + image @ theta"""

    level: float
    centre: Floats
    slopes: Floats
    theta: Floats  # flat

    def fitted(self, blocks: Blocks, images: Floats) -> Floats:
        return self.level + passes.linear_predictor(blocks, self.centre, self.slopes) + images @ self.theta


class Path:
    """The weighted problem, with the intercept and the covariates projected out. Every method is collective."""

    def __init__(self, blocks: Blocks, images: Floats, chosen: Bools, settings: TraceSettings) -> None:
        """For the chosen rows, whose flat images are among `images`."""
        blocks = blocks.select(chosen)
        comm, self._comm, self._settings = blocks.comm, blocks.comm, settings
        self._logged, self._rows = blocks.outcomes.logged(), blocks.sample.rows
        self._height = blocks.schema.image_shape[0] if settings.penalty == "nuclear" else 0
        weight, response, moments = self._treated(blocks)
        self.scaling = Scaling.of(moments, np.array(blocks.schema.column_terms, np.int64))
        used = weight > 0
        root = np.sqrt(weight[used] / moments.weight)[:, None]
        covariates = self.scaling.design(blocks.matrix()[used]) * root
        self._whitener = np.linalg.inv(np.linalg.cholesky(comm.sum(covariates.T @ covariates))).T
        self._basis, self._root = covariates @ self._whitener, root[:, 0]  # orthonormal over all ranks
        self._design = images[np.flatnonzero(chosen)[used]].astype(np.float64, copy=False)
        self._design *= root
        self._images_on_basis = comm.sum(self._basis.T @ self._design)
        for start in range(0, len(self._design), 256):  # in pieces, to need no second copy
            self._design[start : start + 256] -= self._basis[start : start + 256] @ self._images_on_basis
        self._respond(response[used])
        self.largest_penalty = float(comm.broadcast(2 * dual_norm(self._target.cross, self._height)))
        self._spread = np.sqrt(self._target.total)
        self._solver: Solver | None = None
        self.settled = True

    @property
    def iterations(self) -> int:
        return self._solver.iterations if self._solver else 0

    def coefficients(self) -> Coefficients:
        theta = self._solver.theta.copy() if self._solver else np.zeros(self._design.shape[1])
        level, slopes = self.scaling.unscaled(self._whitener @ (self._on_basis - self._images_on_basis @ theta))
        return Coefficients(level, self.scaling.centre, slopes, theta)

    def advance(self, penalty: float, final: bool = False) -> bool:
        """Move on to a smaller penalty. Says whether the duality gap closed, where that was asked of it."""
        if self._solver is None and penalty >= self.largest_penalty:
            return True
        solver = self._solver = self._solver or self._new_solver()
        if self._settings.treatment == "buckley-james":
            self._impute(solver, penalty, MOST_ROUNDS * (10 if final else 1))
            if not final:
                return True
        return self._comm.broadcast(
            solver.run(self._target, penalty, FINAL_GAP if final else PATH_GAP, MOST_ITERATIONS)
        )

    def _treated(self, blocks: Blocks) -> tuple[Floats, Floats, Moments]:
        """Each row's weight and response without the images, and their moments."""
        logged = self._logged
        if self._settings.treatment == "buckley-james":
            fit = buckley_james(blocks, logged)
            return np.ones(len(blocks)), fit.response, fit.moments
        weight = ipc_weights(blocks.outcomes, blocks.comm)
        moments, events = (
            passes.pooled(blocks, parts) for parts in passes.part_moments(blocks, logged.time, [weight, logged.event])
        )
        require_estimable(events, blocks.schema, events)
        require_varied_times(events)
        return weight, logged.time, moments

    def _respond(self, response: Floats) -> None:
        self._response, weighted = response, self._root * (response - self.scaling.level)
        self._on_basis = self._comm.sum(weighted @ self._basis)
        rest = weighted - self._basis @ self._on_basis
        sums = self._comm.sum(np.append(rest @ self._design, rest @ rest))
        self._target = Target(sums[:-1], float(sums[-1]))

    def _new_solver(self) -> Solver:
        settings = self._settings
        if settings.solver == "fista" and settings.route != "gram":
            return Fista(self._design, self._height, self._target, self._comm)
        root, spectrum = orthogonal_root(self._design, self._comm)
        if settings.solver == "fista":
            return Fista(root, self._height, self._target)
        return Prsm(root, spectrum, self._height, self._target, PUBLISHED_STEPS if settings.as_published else None)

    def _fitted(self, theta: Floats) -> Floats:
        return self.scaling.level + (self._basis @ self._on_basis + self._design @ theta) / self._root

    def _impute(self, solver: Solver, penalty: float, rounds: int) -> None:
        """Alternate a few steps of the solver with imputation. Undamped, that can cycle."""
        comm, fitted = self._comm, self._fitted(solver.theta)
        share, last_change = 1.0, np.zeros(len(fitted))
        for done in range(1, rounds + 1):
            residuals = self._logged.minus(fitted)
            law = residual_law(residuals, comm)
            change = fitted + law.imputed(residuals) + law.mean - self._response
            if comm.broadcast(comm.sum(change @ last_change) < 0):
                share /= 2
            self._respond(self._response + share * change)
            solver.run(self._target, penalty, 0.0, STEPS_PER_ROUND[self._settings.solver])
            fitted, before, last_change = self._fitted(solver.theta), fitted, change
            mean, square = comm.sum([np.sum(fitted - before), np.sum((fitted - before) ** 2)]) / self._rows
            self.settled = comm.broadcast(bool(square - mean**2 <= (SETTLED * self._spread) ** 2))
            if self.settled and done > 1:
                return
