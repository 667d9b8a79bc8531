"""Solvers of |b - A theta|^2 + penalty * norm(theta). Each keeps its state, and so starts warm."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels import shrinkage
from mpisurv.parallel.comm import SERIAL, Comm


@dataclass(frozen=True)
class Target:
    """What the solvers need of b."""

    cross: Floats  # A'b
    total: float  # b'b


class Solver(Protocol):
    theta: Floats
    iterations: int

    def run(self, target: Target, penalty: float, tolerance: float, most: int) -> bool:
        """Iterate until the relative duality gap is under the tolerance, and say whether it is."""


def orthogonal_root(design: Floats, comm: Comm) -> tuple[Floats, Floats]:
    """Orthogonal rows with the same Gram matrix as all ranks' rows, and their squared lengths. Collective.

    With fewer rows than pixels, no matrix of pixels x pixels is formed.
    """
    if comm.size == 1 and len(design) < design.shape[1]:
        spectrum, vectors = np.linalg.eigh(design @ design.T)
        kept = spectrum > 1e-13 * spectrum[-1]
        return vectors[:, kept].T @ design, spectrum[kept]
    gram = comm.sum(design.T @ design)
    spectrum, vectors = comm.broadcast(np.linalg.eigh(gram) if comm.is_root else (gram[0], gram))
    kept = spectrum > 1e-13 * spectrum[-1]
    return np.ascontiguousarray((vectors[:, kept] * np.sqrt(spectrum[kept])).T), spectrum[kept]


class Prsm:
    """Peaceman-Rachford splitting. One decomposition serves every penalty, and no iteration communicates."""

    def __init__(
        self, root: Floats, spectrum: Floats, cells: Ints, first: Target, steps: tuple[float, float] | None = None
    ) -> None:
        """`steps` fixes alpha and beta. They change only the speed."""
        self._root, self._spectrum, self._cells, self._steps = root, spectrum, cells, steps
        self.theta: Floats = np.zeros(len(first.cross))
        self._multiplier, self.iterations = -2 * first.cross, 0
        # beta falls with the penalty, from the curvature along the first gradient to the least there is.
        along = np.sum((root @ first.cross[: root.shape[1]]) ** 2) / (first.cross @ first.cross + 1e-300)
        self._beta_per_penalty = float(along) / max(shrinkage.dual_norm(first.cross, cells), 1e-300)
        self._least_beta = 2 * float(spectrum[0]) if len(root) == len(first.cross) else 1e-300

    def run(self, target: Target, penalty: float, tolerance: float, most: int) -> bool:
        alpha, beta = self._steps or (0.9, max(self._beta_per_penalty * penalty, self._least_beta))
        problem = self._root, self._spectrum, target.cross, target.total, self._cells, penalty
        iterations, closed = shrinkage.prsm(*problem, alpha, beta, tolerance, most, self.theta, self._multiplier)
        self.iterations += iterations
        return closed


class Fista:
    """Accelerated proximal gradient, with restarts and an adaptive step. An iteration is one pass and one Allreduce."""

    def __init__(self, rows: Floats, cells: Ints, first: Target, comm: Comm = SERIAL) -> None:
        self._rows, self._ones, self._cells, self._comm = rows, np.ones(len(rows)), cells, comm
        self.theta: Floats = np.zeros(len(first.cross))
        self._gram_theta: Floats = np.zeros(len(first.cross))
        self.iterations = 0
        along = first.cross @ self._gram_times(first.cross) / (first.cross @ first.cross + 1e-300)
        self._curvature = max(float(along), 1e-100)

    def run(self, target: Target, penalty: float, tolerance: float, most: int) -> bool:
        ahead, gram_ahead, momentum = self.theta, self._gram_theta, 1.0
        for iteration in range(1, most + 1):
            self.iterations += 1
            self._curvature *= 0.9
            while True:
                moved = ahead + (target.cross - gram_ahead) / self._curvature
                theta, norm = shrinkage.shrink(moved, self._cells, penalty / (2 * self._curvature))
                gram_theta, step = self._gram_times(theta), theta - ahead
                if self._comm.broadcast(
                    step @ (gram_theta - gram_ahead) <= self._curvature * (step @ step) + 1e-15 * target.total
                ):
                    break
                self._curvature *= 2
            if step @ (theta - self.theta) < 0:
                momentum = 1.0
            momentum, last = (1 + np.sqrt(1 + 4 * momentum**2)) / 2, momentum
            share = (last - 1) / momentum
            ahead = theta + share * (theta - self.theta)
            gram_ahead = gram_theta + share * (gram_theta - self._gram_theta)
            self.theta, self._gram_theta = theta, gram_theta
            if tolerance and iteration % shrinkage.GAP_EVERY == 0:
                gap = shrinkage.relative_gap(theta, gram_theta, norm, target.cross, target.total, self._cells, penalty)
                if self._comm.broadcast(gap < tolerance):
                    return True
        return False

    def _gram_times(self, vector: Floats) -> Floats:
        return self._comm.sum(shrinkage.sandwich(self._rows, self._ones, vector))


class ExactRidge:
    """theta = (G + penalty)^-1 A'b. A'b lies among the orthogonal rows of the root, so that is one sandwich."""

    def __init__(self, root: Floats, spectrum: Floats, first: Target) -> None:
        self._root = root
        self._spectrum = spectrum
        self.theta: Floats = np.zeros(len(first.cross))
        self.iterations = 0

    def run(self, target: Target, penalty: float, tolerance: float, most: int) -> bool:
        self.theta = shrinkage.sandwich(self._root, 1 / (self._spectrum * (self._spectrum + penalty)), target.cross)
        self.iterations += 1
        return True


class IterativeRidge:
    """The same by conjugate gradients. An iteration is one pass and one Allreduce."""

    def __init__(self, rows: Floats, first: Target, comm: Comm) -> None:
        self._rows = rows
        self._ones = np.ones(len(rows))
        self._comm = comm
        self.theta: Floats = np.zeros(len(first.cross))
        self.iterations = 0

    def run(self, target: Target, penalty: float, tolerance: float, most: int) -> bool:
        """With r = A'b - (G + penalty) theta, the duality gap is r'r / penalty."""

        def times(vector: Floats) -> Floats:
            return self._comm.sum(shrinkage.sandwich(self._rows, self._ones, vector)) + penalty * vector

        residual = target.cross - times(self.theta)
        direction = residual
        for _ in range(most):
            squares = residual @ residual
            objective = target.total - self.theta @ (target.cross + residual)
            if self._comm.broadcast(bool(squares <= max(tolerance, 1e-20) * penalty * abs(objective))):
                return True
            self.iterations += 1
            along = times(direction)
            step = squares / (direction @ along)
            self.theta = self.theta + step * direction
            residual = residual - step * along
            direction = residual + (residual @ residual) / squares * direction
        return False
