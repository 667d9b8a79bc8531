"""The penalty: lambda times the sum over terms of alpha sqrt(k) |b| + (1 - alpha) |b|^2 / 2, for k directions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints


@dataclass(frozen=True)
class Terms:
    """Each is chosen or dropped whole. Slopes and gradients are (fits, columns), and `strengths` is (fits,)."""

    sizes: Ints  # in columns
    weights: Floats  # sqrt(k), or zero for an adjuster
    alpha: float

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> Ints:
        """The first column of each, and then the number of columns."""
        return np.append(0, np.cumsum(self.sizes))

    @cached_property
    def is_free(self) -> Bools:
        return self.weights == 0

    @cached_property
    def lasso(self) -> Floats:
        return self.alpha * self.weights

    @cached_property
    def ridge(self) -> Floats:
        return (1 - self.alpha) * ~self.is_free

    def among(self, chosen: Bools) -> tuple[Self, Ints]:
        """Some of them, and their columns."""
        kept = replace(self, sizes=self.sizes[chosen], weights=self.weights[chosen])
        return kept, np.flatnonzero(self.at_columns(chosen))

    def at_columns(self, values: Array) -> Array:
        """From a value for each term, along the last axis."""
        return values if self._are_single else np.repeat(values, self.sizes, axis=-1)

    def lengths(self, vectors: Floats) -> Floats:
        """Of each term's part: (fits, terms)."""
        if self._are_single:
            return np.abs(vectors)
        return np.sqrt(np.add.reduceat(vectors**2, self.starts[:-1], axis=-1))

    def cost(self, slopes: Floats, strengths: Floats) -> Floats:
        lengths = self.lengths(slopes)
        return strengths * (lengths @ self.lasso + lengths**2 @ self.ridge / 2)

    def pull(self, gradients: Floats) -> Floats:
        """The least strength that keeps each term at zero: (fits, terms). It is infinite where there is none."""
        lengths = self.lengths(gradients)
        return np.divide(lengths, self.lasso, out=np.full(lengths.shape, np.inf), where=self.lasso > 0)

    def violations(self, slopes: Floats, gradients: Floats, strengths: Floats) -> Floats:
        """How far each term is from the conditions of a minimum: (fits, terms).

        With g the gradient of the log-likelihood, they are g = lambda (lasso b / |b| + ridge b) where b is not zero,
        and |g| <= lambda lasso where it is.
        """
        lengths = self.lengths(slopes)
        is_active = lengths > 0
        per_unit = np.divide(self.lasso, lengths, out=np.zeros(lengths.shape), where=is_active) + self.ridge
        unbalanced = self.lengths(gradients - slopes * self.at_columns(strengths[:, None] * per_unit))
        return np.where(is_active, unbalanced, np.maximum(unbalanced - strengths[:, None] * self.lasso, 0))

    @property
    def _are_single(self) -> bool:
        return bool(self.starts[-1] == len(self))
