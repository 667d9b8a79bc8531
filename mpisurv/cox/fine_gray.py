"""Fine and Gray's risk sets, in which a row that had a competing event stays, with a weight that dwindles.

K is the stratum's Kaplan-Meier curve of the censorings. A row that left at T has the weight K(t-) / K(T-) at a later t.
So with B0 and B1 the sums of risk / K(T-) and of x risk / K(T-) over those that have left, the risk set at t gains
K(t-) B0 and K(t-) B1. Each is one more running sum, and so the time is linear in the rows.

At each time, the censored records must come first, then the competing ones, and the events last.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.cox.risk_sets import Covariates, EventMeans, OwnMeans, RiskSets, tile_spans, tiles
from mpisurv.data.blocks import Blocks
from mpisurv.data.sampling import clustered_by_sets
from mpisurv.design.outcomes import Units
from mpisurv.design.schema import MAX_STRATA
from mpisurv.errors import InputError
from mpisurv.kernels.risk_sets import scan_rows
from mpisurv.wording import command, option

NO_ROWS = np.empty((0, 0))


def prepared_for_fine_gray(blocks: Blocks) -> Blocks:
    """With robust errors, since its rows are never independent: they share the estimate of K. Collective."""
    flag = option("fine_gray", True)
    blocks.schema.require_causes()
    if blocks.schema.has_lost_causes:
        raise InputError(
            f"{flag} needs the competing events, which a file of format version 1 stores as censored. "
            f"Run {command('convert')} on its table again."
        )
    if blocks.outcomes.competing is None:
        raise InputError(
            f"{flag} is for competing events, and these data name none. Say which codes mean the event and "
            f"censoring, with {option('event_value')} and {option('censored_value')}; or leave it out."
        )
    if blocks.outcomes.entry is not None:
        raise InputError(f"{flag} cannot use late entry. Leave it out: `predict` gives absolute risks all the same.")
    if blocks.schema.many_strata:
        raise InputError(f"{flag} needs a censoring curve in each stratum, and so takes at most {MAX_STRATA:,}.")
    if blocks.outcomes.units:
        return blocks
    sample = replace(blocks.sample, units=blocks.sample.subjects)
    return clustered_by_sets(replace(blocks, sample=sample, outcomes=replace(blocks.outcomes, units=Units())))


@dataclass(frozen=True)
class FineGraySets(RiskSets):
    uncensored: Floats  # K just before the time of a record that is not censored
    stays: Floats  # 1 / K for a competing record, and otherwise zero
    per_survivor: Floats  # 1 / L for a censored record of weight c, which leaves L at risk; otherwise zero
    censoring_hazard: Floats  # c / (L + c)

    @classmethod
    def from_sets(cls, sets: RiskSets, weight: Floats, is_competing: Bools) -> Self:
        """From each record's weight. Collective."""
        at_risk = sets.sums_from_latest(weight)
        left = at_risk - weight
        is_censored = ~(sets.event | is_competing) & (left > 0)  # the last of all tells nothing
        hazard = np.divide(weight, at_risk, where=is_censored, out=np.zeros(len(weight)))
        log_factors = np.log(np.divide(left, at_risk, where=is_censored, out=np.ones(len(weight))))
        uncensored = np.exp(sets.sums_from_earliest(log_factors))
        per_survivor = np.divide(1, left, where=is_censored, out=np.zeros(len(weight)))
        shared = (getattr(sets, each.name) for each in fields(sets))
        return cls(*shared, uncensored, is_competing / uncensored, per_survivor, hazard)  # type: ignore[call-arg]

    def staying(self, risk: Floats) -> Floats:
        """K B0"""
        return self.uncensored * self.sums_from_earliest(risk * self.stays)

    def staying_rows(self, covariates: Covariates) -> Callable[[slice, Floats], Floats]:
        """K B1"""
        gone = self._gone(covariates)
        return lambda rows, x: gone.at(rows, x, self.uncensored[rows] * (self.deaths[rows] > 0))

    def cumulative_hazards(self, risk: Floats, power: int = 0, own: bool = True) -> Floats:
        hazards = super().cumulative_hazards(risk, power, own)
        if own:
            hazards += self.stays * self._hazards_ahead(risk)
        return hazards

    def own_means(self, covariates: Covariates, risk: Floats) -> Iterator[OwnMeans]:
        """K is itself estimated, and each row pulls the score through it by psi. With h = 1 / E and a = m / E,

        q = (B1 x the later sum of K h - B0 x the later sum of K a) / L,    at each censoring
        psi = a censored row's own q - the sum of q c / (L + c), up to its time
        """
        x, zero = covariates.x, np.zeros(len(covariates.centre))
        at_events = EventMeans(self, covariates, risk)
        all_steps = ((rows, means[0]) for rows, means in at_events)
        means_ahead = _Scan(self, all_steps, zero, self.uncensored * (self.deaths > 0), from_earliest=False)
        gone_rows = self._gone(covariates)
        by_hazards = self.per_survivor * self._hazards_ahead(risk)
        by_gone = self.per_survivor * self.sums_from_earliest(risk * self.stays)

        def pulls(rows: slice, steps: Floats) -> Floats:
            """q"""
            found = gone_rows.at(rows, x[rows].astype(np.float64, copy=False), by_hazards[rows])
            found -= means_ahead.at(rows, steps, by_gone[rows])
            return found

        backwards = tile_spans(x)[::-1]
        all_pulls = ((rows, pulls(rows, at_events.again(rows)[0])) for rows in backwards)
        earlier_pulls = _Scan(self, all_pulls, zero, self.censoring_hazard, from_earliest=True)
        for rows, hazards, means, _ in super().own_means(covariates, risk):
            steps = at_events.again(rows)[0]
            hazards += means_ahead.at(rows, steps, self.stays[rows])
            own = pulls(rows, steps)
            own -= earlier_pulls.at(rows, own, np.ones(len(own)))
            yield OwnMeans(rows, hazards, means, own)

    def _hazards_ahead(self, risk: Floats) -> Floats:
        """The sum of K h over the later times."""
        steps, _ = self.hazard_steps(risk, power=0, own=False)
        return self.sums_from_latest(np.multiply(steps, self.uncensored, out=steps))

    def _gone(self, covariates: Covariates) -> "_Scan":
        """B1"""
        factor = covariates.factor * self.stays
        return _Scan(self, tiles(covariates.x, backwards=True), covariates.centre, factor, from_earliest=True)


class _Scan:
    """Running sums of factor x (row - centre) within each stratum, for any tile of the records.

    One pass, in the direction of the sums, finds those with which each tile opens. That is collective.
    """

    def __init__(
        self,
        sets: RiskSets,
        in_order: Iterable[tuple[slice, Floats]],
        centre: Floats,
        factor: Floats,
        from_earliest: bool,
    ) -> None:
        self._fresh, self._centre, self._factor, self._from_earliest = sets.fresh, centre, factor, from_earliest
        total = np.zeros(len(centre))
        openings = []
        for rows, tile in in_order:
            openings.append((rows, total.copy()))
            scan_rows(tile, centre, factor[rows], sets.fresh[rows], from_earliest, total, np.empty(0), NO_ROWS)

        # A stratum that goes on from other ranks opens with their sums.
        carried = (sets.seams.from_earlier if from_earliest else sets.seams.from_later)(total).sum(axis=0)
        self._openings = {}
        for rows, opening in openings:
            goes_on = rows.stop > sets.last.start if from_earliest else rows.start < sets.first.stop
            self._openings[rows.start] = opening + carried if goes_on else opening

    def at(self, rows: slice, tile: Floats, multiple: Floats) -> Floats:
        """The sums at these records, each times its `multiple`."""
        sums, total = np.empty(tile.shape), self._openings[rows.start].copy()
        records = self._factor[rows], self._fresh[rows]
        scan_rows(tile, self._centre, *records, self._from_earliest, total, multiple, sums)
        return sums
