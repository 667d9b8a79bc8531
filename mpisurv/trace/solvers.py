"""Solvers of |b - A theta|^2 + strength * norm(theta). Each keeps its state, and so starts warm.

A is (rows, pixels), and G = A'A.
"""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels import shrinkage
from mpisurv.parallel.comm import SERIAL, Comm

CONTRACTION = 0.9  # PRSM's alpha
NULL = 1e-13  # of the greatest eigenvalue
TINY = 1e-300  # in place of a zero divisor


@dataclass(frozen=True)
class Target:
    """What the solvers need of b."""

    cross: Floats  # A'b
    total: float  # b'b


class Solver(Protocol):
    theta: Floats
    iterations: int

    def run(self, target: Target, strength: float, tolerance: float, most: int) -> bool:
        """Iterate until the relative duality gap is under the tolerance, and say whether it is."""


def orthogonal_root(design: Floats, comm: Comm) -> tuple[Floats, Floats]:
    """Orthogonal rows with the same Gram matrix as all ranks' rows, and their squared lengths. Collective.

    With fewer rows than pixels, no matrix of pixels x pixels is formed.
    """
    if comm.size == 1 and len(design) < design.shape[1]:
        spectrum, vectors = np.linalg.eigh(design @ design.T)
        kept = spectrum > NULL * spectrum[-1]
        return vectors[:, kept].T @ design, spectrum[kept]
    gram = comm.sum(design.T @ design)
    spectrum, vectors = comm.from_root(lambda: np.linalg.eigh(gram))
    kept = spectrum > NULL * spectrum[-1]
    return np.ascontiguousarray((vectors[:, kept] * np.sqrt(spectrum[kept])).T), spectrum[kept]


def _gram_times(rows: Floats, comm: Comm, vector: Floats) -> Floats:
    """G vector, from each rank's rows of A. Collective."""
    return comm.sum(shrinkage.sandwich(rows, np.ones(len(rows)), vector))


class Prsm:
    """Peaceman-Rachford splitting. One decomposition serves every strength, and no iteration communicates."""

    def __init__(
        self, root: Floats, spectrum: Floats, cells: Ints, first: Target, steps: tuple[float, float] | None = None
    ) -> None:
        """`steps` fixes alpha and beta. They change only the speed."""
        self._root = root
        self._spectrum = spectrum
        self._cells = cells
        self._steps = steps
        self.theta: Floats = np.zeros(len(first.cross))
        self.iterations = 0
        self._multiplier = -2 * first.cross
        # beta falls with the strength, from the curvature along the first gradient to the least there is.
        curvature = np.sum((root @ first.cross[: root.shape[1]]) ** 2) / (first.cross @ first.cross + TINY)
        self._beta_per_strength = float(curvature) / max(shrinkage.dual_norm(first.cross, cells), TINY)
        has_full_rank = len(root) == len(first.cross)
        self._least_beta = 2 * float(spectrum[0]) if has_full_rank else TINY

    def run(self, target: Target, strength: float, tolerance: float, most: int) -> bool:
        alpha, beta = self._steps or (CONTRACTION, max(self._beta_per_strength * strength, self._least_beta))
        problem = self._root, self._spectrum, target.cross, target.total, self._cells, strength
        iterations, closed = shrinkage.prsm(*problem, alpha, beta, tolerance, most, self.theta, self._multiplier)
        self.iterations += iterations
        return closed


class Fista:
    """Accelerated proximal gradient, with restarts and an adaptive step. An iteration is one pass and one Allreduce.

    With L a bound on the curvature along the step, and t a momentum that starts from 1,

        theta = shrink(ahead + (A'b - G ahead) / L, by strength / 2L)
        t' = (1 + sqrt(1 + 4 t^2)) / 2,    and the next ahead = theta + (t - 1) / t' (theta - the last theta).

    G ahead is the same combination of two products with theta, and so needs no pass of its own.
    """

    def __init__(self, rows: Floats, cells: Ints, first: Target, comm: Comm = SERIAL) -> None:
        self._gram_times = partial(_gram_times, rows, comm)
        self._cells = cells
        self._comm = comm
        self.theta: Floats = np.zeros(len(first.cross))
        self._gram_theta: Floats = np.zeros(len(first.cross))
        self.iterations = 0
        along_gradient = first.cross @ self._gram_times(first.cross) / (first.cross @ first.cross + TINY)
        self._curvature = max(float(along_gradient), 1e-100)  # L

    def run(self, target: Target, strength: float, tolerance: float, most: int) -> bool:
        ahead = self.theta
        gram_ahead = self._gram_theta
        momentum = 1.0
        for iteration in range(1, most + 1):
            self.iterations += 1
            theta, gram_theta, norm = self._step(ahead, gram_ahead, target, strength)
            if (theta - ahead) @ (theta - self.theta) < 0:  # the momentum has carried it too far
                momentum = 1.0
            next_momentum = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
            share = (momentum - 1) / next_momentum
            ahead = theta + share * (theta - self.theta)
            gram_ahead = gram_theta + share * (gram_theta - self._gram_theta)
            momentum = next_momentum
            self.theta = theta
            self._gram_theta = gram_theta
            if tolerance and iteration % shrinkage.GAP_EVERY == 0:
                gap = shrinkage.relative_gap(theta, gram_theta, norm, target.cross, target.total, self._cells, strength)
                if self._comm.broadcast(gap < tolerance):
                    return True
        return False

    def _step(self, ahead: Floats, gram_ahead: Floats, target: Target, strength: float) -> tuple[Floats, Floats, float]:
        """The next theta, G theta, and its norm. L is lowered a little, and then doubled until it is a bound."""
        self._curvature *= 0.9
        while True:
            moved = ahead + (target.cross - gram_ahead) / self._curvature
            theta, norm = shrinkage.shrink(moved, self._cells, strength / (2 * self._curvature))
            gram_theta = self._gram_times(theta)
            step = theta - ahead
            rounding = 1e-15 * target.total
            is_bound = step @ (gram_theta - gram_ahead) <= self._curvature * (step @ step) + rounding
            if self._comm.broadcast(is_bound):
                return theta, gram_theta, norm
            self._curvature *= 2


class ExactRidge:
    """theta = (G + strength)^-1 A'b. A'b lies among the orthogonal rows of the root, so that is one sandwich."""

    def __init__(self, root: Floats, spectrum: Floats, first: Target) -> None:
        self._root = root
        self._spectrum = spectrum
        self.theta: Floats = np.zeros(len(first.cross))
        self.iterations = 0

    def run(self, target: Target, strength: float, tolerance: float, most: int) -> bool:
        self.theta = shrinkage.sandwich(self._root, 1 / (self._spectrum * (self._spectrum + strength)), target.cross)
        self.iterations += 1
        return True


class IterativeRidge:
    """The same by conjugate gradients. An iteration is one pass and one Allreduce."""

    def __init__(self, rows: Floats, first: Target, comm: Comm) -> None:
        self._gram_times = partial(_gram_times, rows, comm)
        self._comm = comm
        self.theta: Floats = np.zeros(len(first.cross))
        self.iterations = 0

    def run(self, target: Target, strength: float, tolerance: float, most: int) -> bool:
        """With r = A'b - (G + strength) theta, the duality gap is r'r / strength."""

        def times(vector: Floats) -> Floats:
            return self._gram_times(vector) + strength * vector

        residual = target.cross - times(self.theta)
        direction = residual
        for _ in range(most):
            squares = residual @ residual
            objective = target.total - self.theta @ (target.cross + residual)
            if self._comm.broadcast(bool(squares <= max(tolerance, 1e-20) * strength * abs(objective))):
                return True
            self.iterations += 1
            along = times(direction)
            step = squares / (direction @ along)
            self.theta = self.theta + step * direction
            residual = residual - step * along
            direction = residual + (residual @ residual) / squares * direction
        return False
