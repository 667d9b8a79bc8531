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
from mpisurv.kernels.spread import add_both, fill_powers
from mpisurv.model.spread import Spread
from mpisurv.numerics.moments import Moments

DEPENDENT = 1e-9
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
    steps: Floats  # (2, p): two telling values of each x. They are its only ones, or else the mean -+ one deviation.
    is_estimated: Bools  # (2p,): those that are used, and that enough events carry

    @classmethod
    def of(cls, sample: Blocks, moments: Moments, fewest_events: int) -> Self:
        """Without what rests on fewer events. Collective."""
        centre = moments.mean[:-1].copy()
        is_basis = np.array([term.is_basis for term in sample.schema.terms for _ in term.columns])
        scale = moments.spread[:-1] * np.where(is_basis, UNHELD, 1)
        found = Moments.empty(2 * len(centre))
        least, greatest = np.full(len(centre), np.inf), np.full(len(centre), -np.inf)
        for rows, x in sample.tiles():
            widen(x, least, greatest)
            found = found.including(_powers(x, centre, scale), np.zeros(len(x)), sample.outcomes[rows].weights.copy())
        found = sample.comm.broadcast(found.across(sample.comm))
        covariance = found.scatter[:-1, :-1] / found.weight

        variances, square_variances = np.split(np.diag(covariance), 2)
        beyond_line = square_variances - np.diag(covariance, len(centre)) ** 2 / variances
        has_line = np.array([not _is_bend(term) for term in sample.schema.terms for _ in term.columns])
        used = np.append(has_line, ~is_basis & (beyond_line > DEPENDENT))

        ends = np.array([-sample.comm.max(-least), sample.comm.max(greatest)])
        steps = np.where(beyond_line > DEPENDENT, [centre - scale, centre + scale], ends)

        values, vectors = np.linalg.eigh(covariance[np.ix_(used, used)])
        kept = vectors[:, values > DEPENDENT]
        whitening = kept / np.sqrt(values[values > DEPENDENT]) @ kept.T
        every = cls(centre, scale, used, found.mean[:-1][used], whitening, kept.shape[1], steps, used)
        basis = sample.comm.broadcast(every._well_carried(sample, fewest_events))
        projected = whitening @ basis @ basis.T
        is_estimated = np.zeros(len(used), bool)
        is_estimated[used] = np.vecdot(projected, projected) > np.vecdot(whitening, whitening) / 2
        return replace(every, whitening=projected, rank=basis.shape[1], is_estimated=is_estimated)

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
        z = self.powers(x) @ self.to_powers
        z -= self.mean @ self.whitening
        return z

    def add_sums(self, x: Floats, first: Floats, second: Floats, third: Floats, totals: Floats) -> None:
        """To the (4, p) totals: x - centre by the first and the second values, and then c and c^2 by the third."""
        add_both(x, np.array([self.centre, 1 / self.scale]), first, second, third, totals)

    def third_by_z(self, totals: Floats, total: float) -> Floats:
        """third @ z, from those totals and the sum of the third values."""
        return (totals[2:].ravel()[self.used] - total * self.mean) @ self.whitening

    @cached_property
    def to_powers(self) -> Floats:
        """(2p, q): from coefficients of z to those of [c, c^2]."""
        return np.eye(len(self.used))[:, self.used] @ self.whitening

    def spread(self, coefficients: Floats) -> Spread:
        of_powers = self.to_powers @ coefficients
        linear, squared = np.split(of_powers, 2)
        return Spread(self.centre, self.scale, linear, squared, -float(self.mean @ of_powers[self.used]))

    def effects(self, spread: Spread, covariance: Floats) -> list[dict[str, float]]:
        """The change in the log of the spread over each column's step, given the covariance of [linear, squared].

        A step is even about the centre, or else its column has no square. So only the linear part counts.
        """
        start, end = self.powers(self.steps)[:, : len(self.centre)]
        widths = np.where(self.is_estimated[: len(start)], end - start, np.nan)
        log_ratios = widths * spread.linear
        errors = widths * np.sqrt(np.diag(covariance)[: len(start)])
        table = np.column_stack([*self.steps, log_ratios, errors]).tolist()
        return [dict(zip(("from", "to", "log_ratio", "standard_error"), row, strict=True)) for row in table]


def _is_bend(term: Term) -> bool:
    return isinstance(term, Product) and isinstance(term.features[0], Bend)


def _powers(x: Floats, centre: Floats, scale: Floats) -> Floats:
    powers = np.empty((len(x), 2 * len(centre)))
    fill_powers(x, np.array([centre, 1 / scale]), powers)
    return powers
