"""The likelihood of log T = intercept + x'b + sigma * error, in the parameters (b / sigma, 1 / sigma).

There it is concave, unless rows enter late. With the columns c = [x, log time, 1], less their origin, and a parameter
m for each, the standardised residual is z = c'm. The multiplier of log time is the precision, 1 / sigma. Let l(z) be
the error's log density for an event, and its log survival otherwise. Over the rows, with their weights w:

    value       = sum w l(z)        + events x log(precision) - sum over events of w log t
    score       = sum w l'(z) c     + events / precision,    for the precision
    information = sum -w l''(z) c c' + events / precision^2,  likewise

A late entry takes away the same sums for a row censored then. All three take one pass and one Allreduce.
Under the normal law an event has -l'' = 1 at every point, so the events' part of the information is found only once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels import error_laws
from mpisurv.kernels.tiles import add_weighted_rows, multiply
from mpisurv.numerics.moments import weighted_products

# The places in c and in m, which both have p + 2 entries.
SLOPES = slice(0, -2)  # x
PRECISION = -2  # log time
CONSTANT = -1  # 1


@dataclass(frozen=True)
class Derivatives:
    log_likelihood: float
    score: Floats
    information: Floats

    def derivatives(self) -> tuple[Floats, Floats]:
        return self.score, self.information


class Ends(NamedTuple):
    """The exits of a tile's rows, or the late entries of some."""

    sign: int
    among: slice | Bools
    log_time: Floats
    event: Bools
    z: Floats


class Contributions(NamedTuple):
    """Of each of some rows, without its weight."""

    value: Floats  # l(z)
    slope: Floats  # l'(z)
    curvature: Floats  # -l''(z)


@dataclass(frozen=True)
class Likelihood:
    """A point is the multipliers of the standardised columns."""

    blocks: Blocks
    logged: Outcomes  # less any offset
    law: int
    origin: Floats  # (p + 1,), of [x, log time]
    scale: Floats  # likewise

    def __call__(self, point: Floats) -> Derivatives:
        """Collective."""
        size = len(point)
        if point[PRECISION] <= 0:
            return Derivatives(-np.inf, np.zeros(size), np.eye(size))
        value, score, information = self._sums_over_rows(point)

        # The terms that come from the change of variable, from z to time.
        events, log_times = self._of_events
        precision = self._precision(point)
        value += events * np.log(precision) - log_times
        score[PRECISION] += events / precision
        information[PRECISION, PRECISION] += events / precision**2

        units = self._units
        if not np.isfinite(value):
            value = -np.inf
        return Derivatives(value, score / units, information / np.outer(units, units))

    def _sums_over_rows(self, point: Floats) -> tuple[float, Floats, Floats]:
        """Of w l(z), w l'(z) c and -w l''(z) c c'. Collective."""
        size = len(point)
        is_normal = self.law == error_laws.NORMAL
        value = 0.0
        score = np.zeros(size)
        information = self._event_products.copy() if is_normal else np.zeros((size, size))
        for rows, x, exits_and_entries in self.tiles(point):
            for ends in exits_and_entries:
                some = x[ends.among]
                each = self.contributions(ends.z, ends.event)
                if self.logged.weight is not None:
                    each = Contributions(*np.multiply(each, self.logged.weight[rows][ends.among]))
                curvature = each.curvature * ~ends.event if is_normal else each.curvature
                value += ends.sign * each.value.sum()
                score += ends.sign * self._by_columns(some, ends.log_time, each.slope)
                information += ends.sign * weighted_products(some, ends.log_time, curvature, self.origin)[0]
        totals = self.blocks.comm.sum(np.r_[value, score, information.ravel()])
        [value], score, information = np.split(totals, [1, 1 + size])
        return value, score, information.reshape(size, size)

    def row_scores(self, point: Floats) -> Iterator[tuple[slice, Floats]]:
        """Tiles of each row's weighted term in the score, as (rows, p + 2)."""
        for rows, x, exits_and_entries in self.tiles(point):
            tile = self.logged[rows]
            of_constant = np.zeros(len(x))
            of_time = tile.event / self._precision(point)
            for ends in exits_and_entries:
                slope = ends.sign * self.contributions(ends.z, ends.event).slope
                of_constant[ends.among] += slope
                of_time[ends.among] += slope * (ends.log_time - self._time_origin)
            scores = np.empty((len(x), len(point)))
            scores[:, CONSTANT] = of_constant = of_constant * tile.weights
            scores[:, PRECISION] = of_time * tile.weights
            np.subtract(x, self._centre, out=scores[:, SLOPES])
            scores[:, SLOPES] *= of_constant[:, None]
            scores /= self._units
            yield rows, scores

    def tiles(self, point: Floats) -> Iterator[tuple[slice, Floats, list[Ends]]]:
        """Each tile of x, with the residuals z at its rows' exits and at any late entries."""
        multipliers = point / self._units
        precision = multipliers[PRECISION]
        for rows, x in self.blocks.tiles():
            tile = self.logged[rows]
            from_x = np.empty(len(x))
            multiply(x, self._centre, multipliers[SLOPES], from_x)
            from_x += multipliers[CONSTANT]
            z = from_x + precision * (tile.time - self._time_origin)
            found = [Ends(1, slice(None), tile.time, tile.event, z)]
            if tile.entry is not None:
                late = np.isfinite(tile.entry)
                z = from_x[late] + precision * (tile.entry[late] - self._time_origin)
                found.append(Ends(-1, late, tile.entry[late], np.zeros(len(z), bool), z))
            yield rows, x, found

    def contributions(self, z: Floats, event: Bools) -> Contributions:
        found = Contributions(*np.empty((3, len(z))))
        error_laws.log_likelihood(self.law, z, event, *found)
        return found

    def _by_columns(self, x: Floats, log_time: Floats, values: Floats) -> Floats:
        """values @ c"""
        total = np.zeros(len(self.origin) + 1)
        add_weighted_rows(x, self._centre, values, total[SLOPES])
        total[PRECISION] = values @ (log_time - self._time_origin)
        total[CONSTANT] = values.sum()
        return total

    @cached_property
    def _of_events(self) -> Floats:
        """The sums of w and of w log t, which makes the value that of a density of time, not log time. Collective."""
        failed = self.blocks.outcomes.weights * self.logged.event
        log_times = failed @ self.logged.time + (0 if self.blocks.offset is None else failed @ self.blocks.offset)
        return self.blocks.comm.sum([failed.sum(), log_times])

    @cached_property
    def _event_products(self) -> Floats:
        """This rank's sum over events of w c c'."""
        products = np.zeros((len(self.origin) + 1,) * 2)
        for rows, x in self.blocks.tiles():
            tile = self.logged[rows]
            products += weighted_products(x, tile.time, tile.weights * tile.event, self.origin)[0]
        return products

    def _precision(self, point: Floats) -> float:
        """1 / sigma"""
        return point[PRECISION] / self._units[PRECISION]

    @property
    def _centre(self) -> Floats:
        return self.origin[:-1]

    @property
    def _time_origin(self) -> float:
        return self.origin[-1]

    @property
    def _units(self) -> Floats:
        return np.append(self.scale, 1.0)
