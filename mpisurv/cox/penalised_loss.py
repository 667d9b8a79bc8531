"""Cox's partial likelihood for many fits at once, each without its own fold. `routes.py` has the notation.

A held-out row has no weight, and so no risk and no event. Efron's counts of ties therefore differ by fold.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.cox.placement import Placement
from mpisurv.cox.risk_sets import Covariates, RiskSets, tiles
from mpisurv.cox.routes import Point
from mpisurv.cox.sorted_rows import SortedRecords
from mpisurv.cox.summed import SummedByTime
from mpisurv.data.blocks import Blocks
from mpisurv.kernels import risk_sets as kernels
from mpisurv.parallel.comm import Comm
from mpisurv.penalised.columns import Tiles
from mpisurv.penalised.loss import ALL, LossValues, gram, in_place

REACH = 100.0  # of a predictor, about its centre. Within it, no sum of risks can overflow.


@dataclass(frozen=True)
class CoxLoss:
    """It holds the rank's own rows, which `summed` adds up by event time; or else the records of a `placement`."""

    comm: Comm
    membership: Ints
    sizes: Floats
    weight: Floats  # of each row's risk: negative for a late entry, and zero for a row that sees no event
    observed: Floats  # weight x event
    offset: Floats | float  # about the next
    mean_offset: float
    sets: list[RiskSets]  # without each fold, and then with ALL
    summed: SummedByTime | None
    placement: Placement | None
    name: str = "Minus the log partial likelihood per row"

    @classmethod
    def of(cls, blocks: Blocks, membership: Ints, sizes: Floats, efron: bool, most_summed: float) -> Self:
        """Rows stay in place if they have at most that many event times. Collective."""
        comm, outcomes = blocks.comm, blocks.outcomes
        weight = outcomes.weights.copy()
        subjects = outcomes.unweighted.weights
        event = outcomes.event
        mean_offset = 0.0 if blocks.offset is None else float(comm.sum(blocks.offset.sum())) / blocks.sample.rows
        offset = 0.0 if blocks.offset is None else blocks.offset - mean_offset
        placement = None
        summed = SummedByTime.of(blocks, np.empty(0), efron, False, most_summed) if most_summed else None
        if summed:
            whole = summed.sets
            weight[summed.idle] = 0
        else:
            records = SortedRecords.of(blocks, efron)
            whole, placement, event = records.sets, records.placement, records.sets.event
            weight, subjects, membership = placement.held(weight, -weight), *map(placement.held, (subjects, membership))
            offset = offset if isinstance(offset, float) else placement.held(offset)

        def of_events(values: Floats) -> Floats:
            """Their total at each time, in its last record."""
            if summed:
                return comm.sum(summed.by_record(summed.exits, values * event))
            totals = np.empty(len(values))
            kernels.count_deaths(whole.time, event, whole.fresh, values, totals)
            return totals

        sets = []
        for fold in range(len(sizes) - 1):
            failed = of_events(weight * (membership != fold))
            deaths = of_events(subjects * (membership != fold)) if outcomes.is_weighted else failed
            sets.append(replace(whole, deaths=deaths, failed=failed))
        sets.append(whole)
        return cls(comm, membership, sizes, weight, weight * event, offset, mean_offset, sets, summed, placement)

    @property
    def route(self) -> str:
        return "sums" if self.summed else "rows"

    def arranged(self, tiles: Tiles, width: int, dtype: type) -> Array:
        if self.placement:
            return self.placement.moved(tiles, width, dtype)
        return in_place(tiles, len(self.weight), width, dtype)

    def at_own_rows(self, values: Floats) -> Floats:
        return self.placement.at_ends(values)[0] if self.placement else values

    def evaluate(self, predictors: Array, folds: Ints, residuals: Array) -> LossValues:
        """Two exchanges at the seams between ranks, and one Allreduce, serve all the fits."""
        risks, numerators = self._risks(predictors, folds)
        by_record = self._by_record(risks)
        later = self._from_later(by_record)
        denominators = np.empty(len(folds))
        hazards = np.empty(by_record.shape)
        of_first = np.empty(len(folds))
        for at, fold in enumerate(folds):
            sets = self.sets[fold]
            denominators[at] = sets.log_denominators(by_record[at], later[at])
            hazards[at], of_first[at] = sets.hazard_steps(by_record[at], 0, True, later[at])
            kernels.sum_from_earliest(hazards[at], sets.fresh)

        whole = self.sets[ALL]
        if len(earlier := whole.seams.from_earlier(of_first)):
            hazards[:, whole.last] += earlier.sum(axis=0)[:, None]
        for at, fold in enumerate(folds):
            expected = self._while_at_risk(hazards[at])
            expected *= risks[at]
            np.subtract(self._in_training(self.observed, fold), expected, out=residuals[at], casting="same_kind")
        return LossValues(self._total(denominators, numerators), np.ones(len(folds)))

    def information(self, x: Array, predictor: Floats, fold: int) -> Floats:
        sets = self.sets[fold]
        risks, _ = self._risks(predictor[None], np.array([fold]))
        risk, record_risk = risks[0], self._by_record(risks)[0]
        expected = self._while_at_risk(sets.cumulative_hazards(record_risk)) * risk
        x = np.ascontiguousarray(x)
        centre = np.zeros(x.shape[1])
        covariates = Covariates(x, centre, risk)
        if self.summed:
            sums = np.zeros((len(record_risk), x.shape[1]))
            for rows, tile in tiles(x):
                self.summed.add_to_records(rows, tile, centre, risk, sums)
            covariates = self.summed.pooled(sums)
        of_means = sets.sum_of_mean_products(covariates, record_risk)
        if self.summed:
            return self.comm.sum(gram(x, expected)) - of_means
        return self.comm.sum(gram(x, expected) - of_means)

    def held_out(self, predictors: Array) -> Floats:
        folds = np.full(len(predictors), ALL)
        risks, numerators = self._risks(predictors, folds)
        by_record = self._by_record(risks)
        denominators = list(map(self.sets[ALL].log_denominators, by_record, self._from_later(by_record)))
        return self._total(np.array(denominators), numerators) / self.sizes[ALL]

    def point(self, predictor: Floats) -> Point:
        """For a baseline. Collective."""
        risks, _ = self._risks(predictor[None], np.array([ALL]))
        return Point(np.nan, risks[0], self._by_record(risks)[0], np.full(len(self.sets[ALL].strata), self.mean_offset))

    def _risks(self, predictors: Array, folds: Ints) -> tuple[Floats, Floats]:
        """Each row's, and this rank's sum of the events' predictors."""
        risks = np.empty(predictors.shape)
        numerators = np.empty(len(folds))
        for at, fold in enumerate(folds):
            risk = np.add(predictors[at], self.offset, out=risks[at], dtype=float)
            np.clip(risk, -REACH, REACH, out=risk)
            numerators[at] = risk @ self._in_training(self.observed, fold)
            np.exp(risk, out=risk)
            risk *= self._in_training(self.weight, fold)
        return risks, numerators

    def _in_training(self, values: Floats, fold: int) -> Floats:
        return values if fold == ALL else values * (self.membership != fold)

    def _by_record(self, risks: Floats) -> Floats:
        if self.summed is None:
            return risks
        return self.comm.sum([self.summed.leaving(risk) for risk in risks])

    def _while_at_risk(self, hazards: Floats) -> Floats:
        return self.summed.while_at_risk(hazards) if self.summed else hazards

    def _from_later(self, by_record: Floats) -> Floats:
        """For each fit, the risk in this rank's first stratum that is on other ranks."""
        whole = self.sets[ALL]
        return whole.seams.from_later(by_record[:, whole.last].sum(axis=1)).sum(axis=0)

    def _total(self, denominators: Floats, numerators: Floats) -> Floats:
        """Minus the log-likelihood. Where rows are summed, every rank has all the denominators."""
        if self.summed:
            return denominators - self.comm.sum(numerators)
        return self.comm.sum(denominators - numerators)
