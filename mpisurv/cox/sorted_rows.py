"""The route for many distinct times: each rank holds the rows of one stretch of time, and passes on running sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats
from mpisurv.censoring.timeline import timeline
from mpisurv.cox.fine_gray import FineGraySets
from mpisurv.cox.placement import Placement, place, sees_an_event
from mpisurv.cox.risk_sets import Covariates, RiskSets, tile_spans, tiles
from mpisurv.cox.routes import NEVER, Point, ScoreTerms, gram, weighted_total
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.event_sums import score_terms
from mpisurv.kernels.risk_sets import survival_before
from mpisurv.kernels.tiles import add_weighted_rows, multiply
from mpisurv.parallel.comm import Comm


class SortedRecords(NamedTuple):
    """All that the route needs but x."""

    sets: RiskSets
    placement: Placement
    weight: Array | None  # None if all are one

    @classmethod
    def of(cls, blocks: Blocks, efron: bool, fine_gray: bool = False) -> Self:
        """Collective."""
        comm, outcomes = blocks.comm, blocks.outcomes
        placement, stratum, time, event = place(outcomes, blocks.strata, comm, fine_gray)
        weight = None
        if outcomes.entry is not None or outcomes.weight is not None:
            own = np.ones(len(outcomes), np.int8) if outcomes.weight is None else outcomes.weight
            weight = placement.held(own, -own)
        if stratum is None and outcomes.weight is None:
            clock = _scanned_clock(time, event, weight, comm)
        else:
            clock = placement.held(_clock(outcomes, comm))
        of_events = None if outcomes.weight is None else weight
        sets = RiskSets.of(comm, efron, stratum, time, event, clock, of_events, outcomes.is_counted)
        return cls(sets, placement, weight)


@dataclass(frozen=True)
class SortedRows:
    """Its rows are the records: a late entry is a second copy of its row, with a negative weight."""

    x: Array  # (records, p)
    centre: Floats
    weight: Array | None  # None if all are one
    offset: Floats | None
    sets: RiskSets
    placement: Placement
    late_entry: bool
    name: str = "rows"

    @classmethod
    def of(cls, blocks: Blocks, centre: Floats, efron: bool, fine_gray: bool = False) -> Self:
        """Collective."""
        comm, outcomes = blocks.comm, blocks.outcomes
        late_entry = outcomes.entry is not None
        sets, placement, weight = SortedRecords.of(blocks, efron, fine_gray)
        offset = None if blocks.offset is None else placement.held(blocks.offset)
        if fine_gray:
            is_competing = outcomes.of_any_cause.event & ~outcomes.event
            sets = FineGraySets.from_sets(sets, placement.held(outcomes.weights), placement.held(is_competing))
            # Rows that are censored before any event count for K. A wild value in one must count for nothing.
            is_idle = ~(sees_an_event(outcomes, blocks.strata, comm) | is_competing)
            offset = np.where(placement.held(is_idle), NEVER, 0.0 if offset is None else offset)
        return cls(placement.covariates(blocks), centre, weight, offset, sets, placement, late_entry)

    def select(self, records: Bools, columns: Bools | slice = slice(None)) -> Self:
        """On one process, with no weights or offset: the likelihood of these records alone, with these columns."""
        sets = self.sets
        chosen = np.flatnonzero(records)
        kept = sets.at_records(sets.strata)[chosen], sets.time[chosen], sets.event[chosen], sets.clock[chosen]
        return replace(
            self,
            x=np.ascontiguousarray(self.x[chosen][:, columns]),
            centre=self.centre[columns].copy(),
            weight=None if self.weight is None else self.weight[chosen],
            sets=RiskSets.of(sets.comm, sets.efron, *kept),
        )

    @property
    def splits_rows(self) -> bool:
        return self.late_entry

    def held(self, values: Array) -> Array:
        return self.placement.held(values)

    def by_row(self, values: Floats) -> Floats:
        return self.placement.by_row(values)

    def at_ends(self, values: Floats) -> tuple[Floats, Floats | float]:
        return self.placement.at_ends(values)

    def covariates(self, point: Point) -> Covariates:
        return Covariates(self.x, self.centre, point.risk)

    def at(self, slopes: Floats) -> Point:
        sets = self.sets
        risk = np.zeros(len(self.x))
        if slopes.any():  # the likelihood at zero needs no pass over x
            for rows, x in tiles(self.x):
                multiply(x, self.centre, slopes, risk[rows])
        if self.offset is not None:
            risk += self.offset
        shifts = sets.greatest(risk)
        risk -= sets.at_records(shifts)
        numerators = weighted_total(risk, sets.event, self.weight)
        np.exp(risk, out=risk)
        if self.weight is not None:
            risk *= self.weight
        value = float(sets.comm.sum(numerators - sets.log_denominators(risk)))
        return Point(value, risk, record_risk=risk, shifts=shifts)

    def expected(self, point: Point, power: int = 0) -> Floats:
        hazards = self.sets.cumulative_hazards(point.risk, power)
        return np.multiply(hazards, point.risk, out=hazards)

    def score(self, point: Point) -> Floats:
        expected = self.expected(point)
        score = np.zeros(len(self.centre))
        for rows in tile_spans(self.x):
            self._add_score(rows, expected[rows], 0, score)
        return self.sets.comm.sum(score)

    def derivatives(self, point: Point, powers: Sequence[int] = (0,)) -> tuple[Floats, Floats]:
        comm = self.sets.comm
        if self.late_entry or isinstance(self.sets, FineGraySets):
            scores, matrices = zip(*(self._by_difference(point, power) for power in powers), strict=True)
            return comm.sum(scores[0]), comm.sum(matrices)
        score, information = self._by_scatter(point, powers)
        return comm.sum(score), comm.sum(information)

    def _by_scatter(self, point: Point, powers: Sequence[int]) -> tuple[Floats, Floats]:
        """This rank's part, with one product for each power, where risk sets only grow."""
        width = len(self.centre)
        hazards = [self.sets.cumulative_hazards(point.risk, power) for power in powers]
        score = np.zeros(width)
        information = np.zeros((len(powers), width, width))
        for rows, parts in self.sets.scatters(self.covariates(point), hazards, powers):
            information += parts
            self._add_score(rows, point.risk[rows] * hazards[0][rows], powers[0], score)
        return score, information

    def _by_difference(self, point: Point, power: int) -> tuple[Floats, Floats]:
        """This rank's part, as X' diag(w r H) X - the sum of w m m', which holds for any risk sets."""
        width = len(self.centre)
        expected = self.expected(point, power)  # negative for an entry
        score = np.zeros(width)
        information = np.zeros((width, width))
        for rows, of_means in self.sets.mean_products(self.covariates(point), point.risk, power):
            x = self.x[rows].astype(np.float64, copy=False)
            information += gram(x, self.centre, expected[rows]) - of_means
            if self.late_entry:
                information -= gram(x, self.centre, -expected[rows])
            self._add_score(rows, expected[rows], power, score)
        return score, information

    def _add_score(self, rows: slice, expected: Floats, power: int, score: Floats) -> None:
        """Of a tile: (w event clock^power - expected) @ (x - centre)."""
        observed = self._observed(rows)
        if power:
            observed *= self.sets.clock[rows] ** power
        add_weighted_rows(self.x[rows].astype(np.float64, copy=False), self.centre, observed - expected, score)

    def terms(self, point: Point) -> Iterator[ScoreTerms]:
        risk = point.risk
        expected = self.expected(point)
        for rows, hazards, means, pulls in self.sets.own_means(self.covariates(point), risk):
            x = self.x[rows].astype(np.float64, copy=False)
            score_terms(x, self.centre, self._observed(rows), expected[rows], risk[rows], hazards, means)
            if pulls is not None:
                hazards += pulls if self.weight is None else self.weight[rows, None] * pulls
            yield ScoreTerms(rows, hazards, means)

    def entering(self, point: Point) -> Floats | None:
        if not self.late_entry:
            return None
        leaving = np.minimum(point.risk, 0)
        return np.negative(leaving, out=leaving)

    def _observed(self, rows: slice) -> Floats:
        observed = self.sets.event[rows].astype(float)
        return observed if self.weight is None else np.multiply(observed, self.weight[rows], out=observed)


def _clock(outcomes: Outcomes, comm: Comm) -> Floats:
    """At each row's time. All strata count together. Collective."""
    times = timeline(outcomes.unweighted, comm)
    survival = times.product_before(1 - times.events / np.maximum(times.at_risk(), 1))
    return 1 - times.at_rows(survival)


def _scanned_clock(time: Floats, event: Bools, sign: Array | None, comm: Comm) -> Floats:
    """The same with no further sort, for records of one subject each that are all in order of time. Collective."""
    sign = np.ones(len(time), np.int8) if sign is None else sign
    here = int(sign.sum(dtype=np.int64))
    clock = np.empty(len(time))
    surviving = survival_before(time, event, sign, float(comm.before(here, "sum")) + here, clock)
    clock *= -comm.after(surviving, "product")
    clock += 1
    return clock
