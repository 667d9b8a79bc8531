"""One training set's fits, along falling strengths."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Self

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
from mpisurv.trace.adjusters import Adjusters
from mpisurv.trace.pixels import Unfolding
from mpisurv.trace.solvers import ExactRidge, Fista, IterativeRidge, Prsm, Solver, Target, orthogonal_root

PATH_GAP = 1e-4
FINAL_GAP = 1e-8
MOST_ITERATIONS = 50_000
PUBLISHED_STEPS = (0.1, 0.2)
PRSM_STEPS_PER_ROUND = 3  # of imputation
STEPS_PER_ROUND = 8  # for the other solvers
PATH_ROUNDS = 100
FINAL_ROUNDS = 1000
SETTLED = 3e-4  # a round's change in the fit, as a share of the spread that the adjusters leave
ROUGHLY_SETTLED = 2e-3  # on the way along a volume's paths. That takes under half the rounds, and predicts as well.
RIDGE_START = 10  # times the pixels' total variance, which shrinks every direction to under a tenth
PIECE = 256  # rows that are projected at once, so that the images need no second copy


@dataclass(frozen=True)
class Coefficients:
    """fitted = level + (x - centre) @ slopes + site_levels[site] + image @ theta"""

    level: float
    centre: Floats
    slopes: Floats
    site_levels: Floats  # empty without sites
    theta: Floats  # of the pixels in use

    @classmethod
    def mean(cls, fits: Sequence[Self]) -> Self:
        return cls(*(np.mean(field, axis=0) for field in zip(*map(astuple, fits), strict=True)))

    def fitted(self, blocks: Blocks, images: Floats) -> Floats:
        fitted = self.level + passes.linear_predictor(blocks, self.centre, self.slopes) + images @ self.theta
        return fitted if blocks.sites is None else fitted + self.site_levels[blocks.sites.membership]


class TracePath:
    """Weighted least squares on the images, with the adjusters projected out. Every method is collective.

    With each row times the root of its share of the weight, Q the adjusters' basis and y the response,

        A = (I - QQ') images,    b = (I - QQ') y,    and the adjusters' coefficients are Q'(y - images theta).
    """

    def __init__(
        self, blocks: Blocks, images: Floats, chosen: Bools, unfolding: Unfolding, settings: TraceSettings
    ) -> None:
        """For the chosen rows, whose pixels are among `images`."""
        blocks = blocks.select(chosen)
        self._comm = blocks.comm
        self._settings = settings
        self._logged = blocks.outcomes.logged()
        self._rows = blocks.sample.rows
        self._cells = unfolding.cells
        self._settled_on_the_way = ROUGHLY_SETTLED if len(blocks.schema.image_shape) == 3 else SETTLED
        self._solver: Solver | None = None
        self.settled = True

        weight, response, moments = self._treated(blocks)
        used = weight > 0
        self.scaling = Scaling.of(moments, np.array(blocks.schema.column_terms, np.int64))
        self._root_weight = np.sqrt(weight[used] / moments.weight)
        self._adjusters = Adjusters(blocks, used, self._root_weight, self.scaling)

        basis = self._adjusters.basis
        self._design = images[np.flatnonzero(chosen)[used]]  # A: (rows, pixels)
        self._design *= self._root_weight[:, None]
        self._images_on_basis = self._comm.sum(basis.T @ self._design)
        for start in range(0, len(basis), PIECE):
            self._design[start : start + PIECE] -= basis[start : start + PIECE] @ self._images_on_basis

        self._respond(response[used])
        self._spread = np.sqrt(self._target.total)
        if blocks.sites and settings.treatment == "buckley-james":  # the first imputation knew nothing of them
            self._impute(np.inf, final=True)
        self._zero_from = np.inf if settings.penalty == "ridge" else self.largest_strength(unfolding)

    @property
    def iterations(self) -> int:
        return self._solver.iterations if self._solver else 0

    @property
    def rank(self) -> int:
        """Of the unfolded map; zero if the penalty has no unfolding."""
        if not (self._solver and self._cells.size):
            return 0
        return int(np.linalg.matrix_rank(self._solver.theta[self._cells], rtol=1e-7))

    def largest_strength(self, unfolding: Unfolding) -> float:
        """Before any advance: the least that gives a zero map or, for ridge, one that gives nearly that."""
        if self._settings.penalty == "ridge":
            return self._comm.broadcast(RIDGE_START * float(self._comm.sum(np.vdot(self._design, self._design))))
        return self._comm.broadcast(2 * float(dual_norm(self._target.cross, unfolding.cells)))

    def coefficients(self) -> Coefficients:
        level, slopes, site_levels = self._adjusters.unscaled(self._on_basis - self._images_on_basis @ self._theta)
        return Coefficients(level, self.scaling.centre, slopes, site_levels, self._theta.copy())

    def advance(self, strength: float, final: bool = False) -> bool:
        """Move on to a smaller strength. Says whether the duality gap closed, where that was asked of it."""
        if self._solver is None and strength >= self._zero_from:
            return True
        self._solver = self._solver or self._new_solver()
        if self._settings.treatment == "buckley-james":
            self._impute(strength, final)
            if not final:
                return True
        closed = self._solver.run(self._target, strength, FINAL_GAP if final else PATH_GAP, MOST_ITERATIONS)
        return self._comm.broadcast(closed)

    @property
    def _theta(self) -> Floats:
        pixels = self._design.shape[1]
        return self._solver.theta[:pixels] if self._solver else np.zeros(pixels)

    def _treated(self, blocks: Blocks) -> tuple[Floats, Floats, Moments]:
        """Each row's weight and response without the images, and their moments."""
        logged = self._logged
        if self._settings.treatment == "buckley-james":
            fit = buckley_james(blocks, logged)
            return np.ones(len(blocks)), fit.response, fit.moments
        weight = ipc_weights(blocks.outcomes, blocks.comm)
        weighted, of_events = passes.part_moments(blocks, logged.time, [weight, logged.event])
        events = passes.pooled(blocks, of_events)
        require_estimable(events, blocks.schema, events)
        require_varied_times(events)
        return weight, logged.time, passes.pooled(blocks, weighted)

    def _respond(self, response: Floats) -> None:
        """Take this as y."""
        self._response = response
        weighted = self._root_weight * (response - self.scaling.level)
        self._on_basis = self._comm.sum(weighted @ self._adjusters.basis)
        rest = weighted - self._adjusters.basis @ self._on_basis  # b
        sums = self._comm.sum(np.append(rest @ self._design, rest @ rest))
        cross, total = sums[:-1], float(sums[-1])
        unused = max(self._cells.size - self._design.shape[1], 0)
        self._target = Target(np.append(cross, np.zeros(unused)), total)

    def _new_solver(self) -> Solver:
        settings = self._settings
        if settings.penalty == "ridge" and settings.route == "stream":
            return IterativeRidge(self._design, self._target, self._comm)
        if settings.solver == "fista" and settings.route != "gram":
            return Fista(self._design, self._cells, self._target, self._comm)
        root, spectrum = orthogonal_root(self._design, self._comm)
        if settings.penalty == "ridge":
            return ExactRidge(root, spectrum, self._target)
        if settings.solver == "fista":
            return Fista(root, self._cells, self._target)
        return Prsm(root, spectrum, self._cells, self._target, PUBLISHED_STEPS if settings.as_published else None)

    def _fitted(self) -> Floats:
        weighted = self._adjusters.basis @ self._on_basis
        if self._solver:
            weighted += self._design @ self._theta
        return self.scaling.level + weighted / self._root_weight

    def _impute(self, strength: float, final: bool) -> None:
        """Alternate imputation with a few steps of any solver. Undamped, that can cycle."""
        comm = self._comm
        steps = PRSM_STEPS_PER_ROUND if self._settings.solver == "prsm" else STEPS_PER_ROUND
        rounds = FINAL_ROUNDS if final else PATH_ROUNDS
        small_move = self._spread * (SETTLED if final else self._settled_on_the_way)
        fitted = self._fitted()
        last_change = np.zeros(len(fitted))
        share = 1.0  # of each change that is taken. It halves whenever a change turns back on the last.
        for done in range(1, rounds + 1):
            residuals = self._logged.minus(fitted)
            law = residual_law(residuals, comm)
            change = fitted + law.imputed(residuals) + law.mean - self._response
            if comm.broadcast(comm.sum(change @ last_change) < 0):
                share /= 2
            last_change = change
            self._respond(self._response + share * change)
            if self._solver:
                self._solver.run(self._target, strength, 0.0, steps)

            move = self._fitted() - fitted
            fitted += move
            mean, square = comm.sum([move.sum(), move @ move]) / self._rows
            self.settled = comm.broadcast(bool(square - mean**2 <= small_move**2))
            if self.settled and done > 1:
                return
