"""The SVD candidates: one regression on each singular vector of X, each with its own weight in [0, 1]."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from mpisurv.arrays import Floats
from mpisurv.numerics.quadratic import Quadratic, Scaling


@dataclass(frozen=True)
class Components:
    base: Floats  # (p,): the fit when every weight is zero
    basis: Floats  # (p, M): the coefficients of each left singular vector, by falling singular value
    effects: Floats  # (M,): of the response on each

    def fit(self, weights: Floats) -> Floats:
        return self.base + self.basis @ (weights * self.effects)

    def mallows_weights(self, variance: float, phi: float) -> Floats:
        """The components are orthogonal, so each weight is just 1 - phi variance / (2 effect^2), or else zero."""
        return np.maximum(0, 1 - phi * variance / np.maximum(2 * self.effects**2, 1e-200))


def standardised_components(loss: Quadratic) -> Components:
    """Of the standardised columns, with the intercept left unshrunk."""
    values, vectors = np.linalg.eigh(loss.gram[1:, 1:])
    of_slopes = (vectors / np.sqrt(values))[:, ::-1]
    basis = np.vstack([np.zeros(len(values)), of_slopes])
    mean = loss.cross[0] / loss.gram[0, 0]
    return Components(np.append(mean, np.zeros(len(values))), basis, loss.cross @ basis)


def raw_components(loss: Quadratic, scaling: Scaling) -> Components:
    """As published: of X in the user's units, with its column of ones, and the response uncentred.

    X = Q root to_raw, with Q orthonormal and root' root the scaled Gram matrix. So X's left singular vectors are Q
    times those of root to_raw, and the Gram matrix of raw X, which may be very ill-conditioned, is never formed.
    """
    to_raw = np.diag(np.append(1.0, scaling.scale))
    to_raw[0, 1:] = scaling.centre
    root = np.linalg.cholesky(loss.gram).T
    basis = solve_triangular(root, np.linalg.svd(root @ to_raw).U)
    base = np.append(-scaling.level, np.zeros(len(scaling.scale)))
    return Components(base, basis, loss.descent(base) @ basis)
