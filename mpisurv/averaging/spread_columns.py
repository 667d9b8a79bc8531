"""The columns z that the log of the spread is linear in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.design.features import Bend
from mpisurv.design.terms import Product, Term
from mpisurv.kernels.ranges import widen
from mpisurv.kernels.spread import add_sums, fill_powers
from mpisurv.model.spread import Spread
from mpisurv.numerics.moments import Moments
from mpisurv.parallel.comm import Comm

DEPENDENT = 1e-9  # a direction with less variance than this has none
UNHELD = 100  # widens the scale of a spline's columns, since to hold each within limits would depend on the basis


@dataclass(frozen=True)
class SpreadColumns:
    """z = ([c, c^2][used] - mean) @ whitening, with c as in `Spread`. Z'Z / N is a projection."""

    centre: Floats  # (p,), as is the scale
    scale: Floats
    # (2p,). A two-valued column has no square, nor has a spline's. A bend's has neither: its line will do.
    used: Bools
    mean: Floats  # (q,)
    whitening: Floats  # (q, q). It treats all columns alike, and drops what is dependent or rests on few events.
    rank: int
    ends: Floats  # (2, p): two telling values of each x. They are its only ones, or else the mean -+ one deviation.
    is_estimated: Bools  # (2p,): those that are used, and that enough events carry

    @classmethod
    def of(cls, sample: Blocks, moments: Moments, fewest_events: int) -> Self:
        """Without what rests on fewer events. Collective."""
        every = cls._whitened(sample, moments)
        basis = sample.comm.broadcast(every._well_carried(sample, fewest_events))  # (q, rank)
        projected = every.whitening @ basis @ basis.T
        is_estimated = np.zeros(len(every.used), bool)
        is_estimated[every.used] = np.vecdot(projected, projected) > np.vecdot(every.whitening, every.whitening) / 2
        return replace(every, whitening=projected, rank=basis.shape[1], is_estimated=is_estimated)

    @classmethod
    def _whitened(cls, sample: Blocks, moments: Moments) -> Self:
        """In every direction in which the powers vary. One pass. Collective."""
        comm = sample.comm
        terms = [term for term in sample.schema.terms for _ in term.columns]  # of each column
        is_basis = np.array([term.is_basis for term in terms])
        centre = moments.mean[:-1].copy()
        scale = moments.spread[:-1] * np.where(is_basis, UNHELD, 1)

        powers = Moments.empty(2 * len(centre))
        least = np.full(len(centre), np.inf)
        greatest = np.full(len(centre), -np.inf)
        for rows, x in sample.tiles():
            widen(x, least, greatest)
            powers = powers.including(_powers(x, centre, scale), np.zeros(len(x)), sample.outcomes[rows].weights.copy())
        powers = comm.broadcast(powers.across(comm))
        covariance = powers.scatter[:-1, :-1] / powers.weight  # (2p, 2p)

        # The square of a two-valued column is a line in it: var(c^2) - cov(c, c^2)^2 / var(c) is zero.
        variances, square_variances = np.split(np.diag(covariance), 2)
        has_square = square_variances - np.diag(covariance, len(centre)) ** 2 / variances > DEPENDENT
        has_line = np.array([not _is_bend(term) for term in terms])
        used = np.append(has_line, has_square & ~is_basis)
        ends = np.where(has_square, [centre - scale, centre + scale], [-comm.max(-least), comm.max(greatest)])

        values, vectors = np.linalg.eigh(covariance[np.ix_(used, used)])
        varies = values > DEPENDENT
        whitening = vectors[:, varies] / np.sqrt(values[varies]) @ vectors[:, varies].T
        return cls(centre, scale, used, powers.mean[:-1][used], whitening, int(varies.sum()), ends, is_estimated=used)

    def _well_carried(self, sample: Blocks, fewest_events: int) -> Floats:
        """An orthonormal basis of the directions of z that rest on enough events. Two passes. Collective.

        The spread of a level with a few events would run to zero, and take the slopes with it. Let u be the events' z,
        scaled so that sum u u' = I. An eigenvalue of sum |u|^2 u u' is then the mean leverage of the events that
        carry its direction: about 1 / m if there are m of them, plus the rank over all events. Under weights of
        sampling, m is how many of equal weight would tell as much.
        """

        def of_events() -> Iterator[tuple[Floats, Floats]]:
            for rows, x in sample.tiles():
                tile = sample.outcomes[rows]
                yield self.of_tile(x[tile.event]), tile.weights[tile.event]

        comm = sample.comm
        events = Moments.empty(len(self))
        for z, weight in of_events():
            events = events.including(z, np.zeros(len(z)), weight) if len(z) else events
        events = comm.broadcast(events.across(comm))
        values, vectors = np.linalg.eigh(events.scatter[:-1, :-1])
        varied = values > DEPENDENT * events.weight
        to_unit = comm.broadcast(vectors[:, varied] / np.sqrt(values[varied]))

        leverages = np.zeros((to_unit.shape[1],) * 2)
        squares = 0.0
        for z, weight in of_events():
            squared = weight**2 if sample.outcomes.is_weighted else weight  # summed over the row's subjects
            unit = (z - events.mean[:-1]) @ to_unit
            unit *= np.sqrt(squared * np.vecdot(unit, unit))[:, None]
            leverages += unit.T @ unit
            squares += squared.sum()
        effective_events = events.weight**2 / float(comm.sum(squares))
        values, vectors = np.linalg.eigh(comm.sum(leverages))
        carried = values < len(values) / effective_events + 1 / fewest_events
        return np.linalg.qr(to_unit @ vectors[:, carried]).Q

    def __len__(self) -> int:
        return len(self.mean)

    def powers(self, x: Floats) -> Floats:
        """[c, c^2]"""
        return _powers(x, self.centre, self.scale)

    def of_tile(self, x: Floats) -> Floats:
        """(rows, q): z"""
        z = self.powers(x) @ self.to_powers
        z -= self.mean @ self.whitening
        return z

    @cached_property
    def to_powers(self) -> Floats:
        """(2p, q): from coefficients of z to those of [c, c^2]."""
        return np.eye(len(self.used))[:, self.used] @ self.whitening

    def spread(self, coefficients: Floats) -> Spread:
        """That whose logarithm is z @ coefficients."""
        of_powers = self.to_powers @ coefficients
        linear, squared = np.split(of_powers, 2)
        return Spread(self.centre, self.scale, linear, squared, -float(self.mean @ of_powers[self.used]))

    def effects(self, spread: Spread, covariance: Floats) -> list[dict[str, float]]:
        """The change in the log of the spread between each column's `ends`, given the covariance of [linear, squared].

        The ends are even about the centre, or else the column has no square. So only the linear part counts.
        """
        start, end = self.powers(self.ends)[:, : len(self.centre)]
        widths = np.where(self.is_estimated[: len(start)], end - start, np.nan)
        log_ratios = widths * spread.linear
        errors = widths * np.sqrt(np.diag(covariance)[: len(start)])
        table = np.column_stack([*self.ends, log_ratios, errors]).tolist()
        return [dict(zip(("from", "to", "log_ratio", "standard_error"), row, strict=True)) for row in table]


@dataclass
class PowerSums:
    """Sums over the rows of three values, alone and times the columns that each one's equations need."""

    by_column: Floats  # (4, p): precision (x - centre), imputed (x - centre), excess c, and excess c^2
    precision: float = 0.0
    imputed: float = 0.0
    excess: float = 0.0

    @classmethod
    def zeros(cls, width: int) -> Self:
        return cls(np.zeros((4, width)))

    def add(self, columns: SpreadColumns, x: Floats, precision: Floats, imputed: Floats, excess: Floats) -> None:
        add_sums(x, columns.centre, 1 / columns.scale, precision, imputed, excess, self.by_column)
        self.precision += precision.sum()
        self.imputed += imputed.sum()
        self.excess += excess.sum()

    def across(self, comm: Comm) -> "PowerSums":
        """Collective."""
        return PowerSums(comm.sum(self.by_column), *comm.sum([self.precision, self.imputed, self.excess]))

    @property
    def x_by_precision(self) -> Floats:
        return self.by_column[0]

    @property
    def x_by_imputed(self) -> Floats:
        return self.by_column[1]

    def excess_by_z(self, columns: SpreadColumns) -> Floats:
        """(q,)"""
        by_powers = self.by_column[2:].ravel()
        return (by_powers[columns.used] - self.excess * columns.mean) @ columns.whitening


def _is_bend(term: Term) -> bool:
    return isinstance(term, Product) and isinstance(term.features[0], Bend)


def _powers(x: Floats, centre: Floats, scale: Floats) -> Floats:
    powers = np.empty((len(x), 2 * len(centre)))
    fill_powers(x, centre, 1 / scale, powers)
    return powers
