"""The route for few distinct times: rows stay in their file, and ranks Allreduce sums for each event time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.cox.event_times import EventTimes
from mpisurv.cox.fine_gray import FineGraySets
from mpisurv.cox.risk_sets import Covariates, RiskSets, runs
from mpisurv.cox.routes import NEVER, Point, ScoreTerms, gram, weighted_total
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.inference.scores import InPlace
from mpisurv.kernels.event_sums import score_terms
from mpisurv.kernels.slots import add_to_slots
from mpisurv.kernels.tiles import add_weighted_rows
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.parallel.seams import Seams


@dataclass(frozen=True)
class SummedByTime(InPlace):
    """Each slot of `EventTimes` has two records: the sum over its events, and before that over the rest.

    For Fine and Gray, every time at which a row leaves has a slot, with three records: the censored rows, the competing
    ones and the events. The spare slot has one, the last of all.
    """

    blocks: Blocks
    centre: Floats
    sets: RiskSets  # all of them, on every rank
    exits: Ints  # each row's record, at the last event time at which it is at risk
    entries: Ints | None  # and at the last at which it is not yet
    idle: Ints  # the rows that are at risk at no event of their stratum
    name: str = "sums"

    @classmethod
    def of(cls, blocks: Blocks, centre: Floats, efron: bool, fine_gray: bool, most: float) -> Self | None:
        """None if the strata have more than `most` such times in all. Collective."""
        comm, outcomes, strata = blocks.comm, blocks.outcomes, blocks.strata
        slots = EventTimes.of(outcomes.time, strata, slice(None) if fine_gray else outcomes.event, comm, most)
        if slots is None:
            return None
        kinds = 3 if fine_gray else 2  # of record, in a slot
        size = kinds * len(slots.keys) + 1

        def at_records(by_slot: Array) -> Array:
            return np.repeat(by_slot, kinds)[:size]

        left = slots.reached(outcomes.time)
        entered = None if outcomes.entry is None else slots.reached(outcomes.entry)
        clock = at_records(slots.at_slots(_clock(outcomes.unweighted, left, entered, len(slots.times), comm)))
        exits = kinds * slots.slot(left, strata) + outcomes.event
        if fine_gray:
            exits += outcomes.of_any_cause.event
        entries = None if entered is None else kinds * slots.slot(entered, strata)
        idle = np.flatnonzero(exits == (size - 1 if entries is None else entries))

        def at_events(weight: Floats | None) -> Floats:
            is_of_events = np.arange(size) % kinds == kinds - 1
            return comm.sum(np.bincount(exits, weight, size)) * is_of_events

        deaths = at_events(outcomes.unweighted.weight)
        failed = at_events(outcomes.weight) if outcomes.is_weighted else deaths
        time = at_records(slots.at_slots(slots.times))
        labels, starts = runs(at_records(slots.stratum), size)
        sets = RiskSets(Seams.between(labels, SERIAL), efron, labels, starts, time, deaths > 0, deaths, failed, clock)
        if fine_gray:
            is_competing = np.arange(size) % kinds == 1
            idle = np.flatnonzero(((sets.sums_from_earliest(deaths.copy()) == 0) & ~is_competing)[exits])
            sets = FineGraySets.from_sets(sets, comm.sum(np.bincount(exits, outcomes.weight, size)), is_competing)
        return cls(blocks, centre, sets, exits, entries, idle)

    def at(self, slopes: Floats) -> Point:
        blocks, outcomes = self.blocks, self.blocks.outcomes
        comm, strata = blocks.comm, blocks.strata
        # The likelihood at zero needs no pass over x.
        risk = passes.linear_predictor(blocks, self.centre, slopes) if slopes.any() else np.zeros(len(blocks))
        if blocks.offset is not None:
            risk += blocks.offset
        risk[self.idle] = NEVER

        shifts = np.full(len(blocks.schema.strata or [""]), NEVER)
        if strata is None:
            shifts[0] = risk.max(initial=NEVER)
        else:
            np.maximum.at(shifts, strata, risk)
        shifts = comm.max(shifts)
        risk -= shifts[0 if strata is None else strata]

        numerators = float(comm.sum(weighted_total(risk, outcomes.event, outcomes.weight)))
        np.exp(risk, out=risk)
        if outcomes.weight is not None:
            risk *= outcomes.weight
        summed = comm.sum(self.leaving(risk))
        return Point(numerators - self.sets.log_denominators(summed), risk, summed, shifts[self.sets.strata])

    def expected(self, point: Point, power: int = 0) -> Floats:
        exposure = self.while_at_risk(self.sets.cumulative_hazards(point.record_risk, power))
        return np.multiply(np.maximum(exposure, 0, out=exposure), point.risk, out=exposure)

    def score(self, point: Point) -> Floats:
        surplus = self.expected(point)
        np.subtract(self._observed(), surplus, out=surplus)
        return passes.weighted_sum(self.blocks, self.centre, surplus)

    def derivatives(self, point: Point, powers: Sequence[int] = (0,)) -> tuple[Floats, Floats]:
        comm, width = self.blocks.comm, len(self.centre)
        expected = [self.expected(point, power) for power in powers]
        clock = self.sets.clock ** powers[0]
        score = np.zeros(width)
        of_rows = np.zeros((len(powers), width, width))
        sums = np.zeros((len(self.sets.time), width))
        for rows, x in self.blocks.tiles():
            observed = self._observed(rows) * clock[self.exits[rows]] if powers[0] else self._observed(rows)
            add_weighted_rows(x, self.centre, observed - expected[0][rows], score)
            for products, weights in zip(of_rows, expected, strict=True):
                products += gram(x, self.centre, weights[rows])
            self.add_to_records(rows, x, self.centre, point.risk, sums)
        information = comm.sum(of_rows)
        covariates = self.pooled(sums)
        for matrix, power in zip(information, powers, strict=True):
            for _, of_means in self.sets.mean_products(covariates, point.record_risk, power):
                matrix -= of_means
        return comm.sum(score), information

    def at_ends(self, values: Floats) -> tuple[Floats, Floats | float]:
        return values[self.exits], 0.0 if self.entries is None else values[self.entries]

    def covariates(self, point: Point) -> Covariates:
        sums = np.zeros((len(self.sets.time), len(self.centre)))
        for rows, x in self.blocks.tiles():
            self.add_to_records(rows, x, self.centre, point.risk, sums)
        return self.pooled(sums)

    def terms(self, point: Point) -> Iterator[ScoreTerms]:
        covariates = self.covariates(point)
        hazards, means, pulls = np.empty((3, *covariates.x.shape))
        has_pulls = False
        for tile in self.sets.own_means(covariates, point.record_risk):
            hazards[tile.rows], means[tile.rows] = tile.hazards, tile.means
            if tile.pulls is not None:
                pulls[tile.rows], has_pulls = tile.pulls, True

        expected, weights = self.expected(point), self.blocks.outcomes.weights
        for rows, x in self.blocks.tiles():
            score, schoenfeld = self.while_at_risk(hazards, rows), means[self.exits[rows]]
            observed = self._observed(rows).astype(float)
            score_terms(x, self.centre, observed, expected[rows], point.risk[rows], score, schoenfeld)
            if has_pulls:
                score += weights[rows, None] * pulls[self.exits[rows]]
            yield ScoreTerms(rows, score, schoenfeld)

    def entering(self, point: Point) -> Floats | None:
        return None if self.entries is None else self.blocks.comm.sum(self.by_record(self.entries, point.risk))

    def _observed(self, rows: slice = slice(None)) -> Array:
        outcomes = self.blocks.outcomes
        return outcomes.event[rows] if outcomes.weight is None else outcomes.event[rows] * outcomes.weight[rows]

    def while_at_risk(self, running: Floats, rows: slice = slice(None)) -> Floats:
        """From sums up to each record's time, those from each row's entry to its exit."""
        found = running[self.exits[rows]]
        if self.entries is not None:
            found -= running[self.entries[rows]]
        return found

    def by_record(self, records: Ints, risk: Floats) -> Floats:
        return np.bincount(records, risk, len(self.sets.time)).astype(float)

    def leaving(self, risk: Floats) -> Floats:
        """This rank's risk that leaves at each record, less that which enters."""
        leaving = self.by_record(self.exits, risk)
        return leaving if self.entries is None else leaving - self.by_record(self.entries, risk)

    def add_to_records(self, rows: slice, x: Floats, centre: Floats, risk: Floats, sums: Floats) -> None:
        """The same for risk (x - centre), in a tile."""
        add_to_slots(x, centre, risk[rows], self.exits[rows], sums)
        if self.entries is not None:
            add_to_slots(x, centre, -risk[rows], self.entries[rows], sums)

    def pooled(self, sums: Floats) -> Covariates:
        """Collective."""
        return Covariates(self.blocks.comm.sum(sums), np.zeros(sums.shape[1]), np.ones(len(sums)))


def _clock(outcomes: Outcomes, left: Ints, entered: Ints | None, times: int, comm: Comm) -> Floats:
    """One minus the Kaplan-Meier curve of all strata together, just before each event time."""
    counts = outcomes.weight
    leaving = np.bincount(left, counts, times + 1)
    if entered is not None:
        leaving -= np.bincount(entered, counts, times + 1)
    deaths = np.bincount(left, outcomes.event if counts is None else outcomes.event * counts, times + 1)
    leaving, deaths = comm.sum([leaving, deaths])[:, 1:]  # without the rows that reach no time
    at_risk = np.cumsum(leaving[::-1])[::-1]
    survival = np.cumprod(1 - deaths / at_risk)
    return 1 - np.append(1, survival[:-1])
