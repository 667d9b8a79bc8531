"""The route for few distinct times: rows stay in their file, and ranks Allreduce sums for each event time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.cox.risk_sets import RiskSets
from mpisurv.cox.routes import NEVER, Point, gram
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.risk_sets import add_to_slots
from mpisurv.kernels.tiles import add_weighted_rows, sum_where
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.parallel.ranges import union


@dataclass(frozen=True)
class SummedByTime:
    """Each event time of each stratum has two records: the sum over its events, and before that over the rest."""

    blocks: Blocks
    centre: Floats
    sets: RiskSets  # all of them, on every rank
    exits: Ints  # each row's record, at the last event time at which it is at risk
    entries: Ints | None  # and at the last at which it is not yet
    idle: Ints  # the rows that are at risk at no event of their stratum
    name: str = "sums"

    @classmethod
    def of(cls, blocks: Blocks, centre: Floats, efron: bool, most: float = np.inf) -> Self | None:
        """None if the strata have more than `most` event times in all. Collective."""
        comm, outcomes, strata = blocks.comm, blocks.outcomes, blocks.strata
        times = union(outcomes.time[outcomes.event], comm, most)
        if times is None:
            return None
        # How many event times each row has reached when it leaves, and when it enters.
        left = np.searchsorted(times, outcomes.time, side="right")
        entered = None if outcomes.entry is None else np.searchsorted(times, outcomes.entry, side="right")
        clock, span = _clock(outcomes, left, entered, len(times), comm), len(times) + 1

        def key(reached: Ints) -> Ints:
            """Rises with the stratum, and then from the latest time back."""
            return len(times) - reached if strata is None else strata * span + len(times) - reached

        keys = union(key(left)[outcomes.event], comm, most)
        if keys is None:
            return None
        stratum, position = keys // span, len(times) - 1 - keys % span

        def record(reached: Ints) -> Ints:
            """A row that reaches no event of its stratum goes to a spare record, outside all strata."""
            group = key(reached)
            if strata is not None:
                group = np.searchsorted(keys, group)
                group[np.append(stratum, -1)[group] != strata] = len(keys)
            return 2 * group

        exits, size = record(left) + outcomes.event, 2 * len(keys) + 1
        edges = 2 * np.searchsorted(stratum, np.arange(len(blocks.schema.strata or [""]) + 1))
        time, clock = (np.append(np.repeat(column[position], 2), 0.0) for column in (times, clock))
        deaths = comm.sum(np.bincount(exits[outcomes.event], minlength=size))
        sets = RiskSets(SERIAL, efron, edges, time, deaths > 0, deaths, clock)
        entries = None if entered is None else record(entered)
        idle = np.flatnonzero(exits == (size - 1 if entries is None else entries))
        return cls(blocks, centre, sets, exits, entries, idle)

    def at(self, slopes: Floats) -> Point:
        comm, strata = self.blocks.comm, self.blocks.strata
        # The likelihood at zero needs no pass over x.
        risk = passes.linear_predictor(self.blocks, self.centre, slopes) if slopes.any() else np.zeros(len(self.blocks))
        shifts = np.full(self.sets.strata, NEVER)
        risk[self.idle] = NEVER
        if strata is None:
            shifts[0] = risk.max(initial=NEVER)
        else:
            np.maximum.at(shifts, strata, risk)
        shifts = comm.max(shifts)
        risk -= shifts[0 if strata is None else strata]
        numerators = float(comm.sum(sum_where(risk, self.blocks.outcomes.event)))
        summed = self._by_record(self.exits, np.exp(risk, out=risk))
        summed = comm.sum(summed if self.entries is None else summed - self._by_record(self.entries, risk))
        return Point(numerators - self.sets.log_denominators(summed), risk, summed, shifts)

    def score(self, point: Point) -> Floats:
        surplus = self._expected(point, 0)
        return passes.weighted_sum(
            self.blocks, self.centre, np.subtract(self.blocks.outcomes.event, surplus, out=surplus)
        )

    def derivatives(self, point: Point, power: int) -> tuple[Floats, Floats]:
        comm, width, size = self.blocks.comm, len(self.centre), len(self.sets.time)
        observed, expected = self.sets.event * self.sets.clock**power, self._expected(point, power)
        score, products, sums = np.zeros(width), np.zeros((width, width)), np.zeros((size, width))
        for rows, x in self.blocks.tiles():
            add_weighted_rows(x, self.centre, observed[self.exits[rows]] - expected[rows], score)
            products += gram(x, self.centre, expected[rows])
            add_to_slots(x, self.centre, point.risk[rows], self.exits[rows], sums)
            if self.entries is not None:
                add_to_slots(x, self.centre, -point.risk[rows], self.entries[rows], sums)
        means = self.sets.mean_products(comm.sum(sums), np.zeros(width), np.ones(size), point.record_risk, power)
        return comm.sum(score), comm.sum(products) - means

    def entering(self, point: Point) -> Floats | None:
        return None if self.entries is None else self.blocks.comm.sum(self._by_record(self.entries, point.risk))

    def _expected(self, point: Point, power: int) -> Floats:
        """Each row's risk times its cumulative hazard while at risk."""
        hazards = self.sets.cumulative_hazards(point.record_risk, power)
        exposure = hazards[self.exits]
        if self.entries is not None:
            exposure -= hazards[self.entries]
        return np.multiply(np.maximum(exposure, 0, out=exposure), point.risk, out=exposure)

    def _by_record(self, records: Ints, risk: Floats) -> Floats:
        return np.bincount(records, risk, len(self.sets.time)).astype(float)


def _clock(outcomes: Outcomes, left: Ints, entered: Ints | None, times: int, comm: Comm) -> Floats:
    """One minus the Kaplan-Meier curve of all strata together, just before each event time."""
    leaving = np.bincount(left, minlength=times + 1)
    if entered is not None:
        leaving -= np.bincount(entered, minlength=times + 1)
    leaving, deaths = comm.sum([leaving, np.bincount(left[outcomes.event], minlength=times + 1)])[:, 1:]
    return 1 - np.cumprod(np.append(1, 1 - deaths / np.cumsum(leaving[::-1])[::-1]))[:-1]
