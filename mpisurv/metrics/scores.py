"""Concordance, the Brier score and time-dependent AUC. All are exact on any number of ranks.

Weights come from the Kaplan-Meier curve S of the rows being scored. An event at t stands for
S(t-) / at risk(t) of all subjects, which is 1 / (N K(t-)) for the censoring curve K, and stays
right under late entry. With case weights or counts, S is weighted, and each row stands for its weight times that.

Where events compete, S is the curve of any event, so that K is of true censoring alone. "Survival" is then one minus
the absolute risk, and a row that a competing event ended is known never to have the event.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Bools, Floats, Index, Ints
from mpisurv.censoring.risk_sets import Seen, StepWeights, sampling_weights
from mpisurv.censoring.stretches import stretches
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError
from mpisurv.metrics.estimate import Influenced
from mpisurv.metrics.pairs import PairSums, add_pairs, follow_up
from mpisurv.metrics.pieces import Dealer, Marks, Weights
from mpisurv.metrics.thin_events import without_thin_events
from mpisurv.numerics.keyed import Groups
from mpisurv.numerics.sorting import stages
from mpisurv.parallel.comm import Comm
from mpisurv.wording import option


@dataclass(frozen=True)
class Concordance:
    harrell: Influenced
    uno: Influenced
    pairs: dict[str, int]  # concordant, discordant and tied in risk; each for the product of its rows' weights

    @property
    def scores(self) -> dict[str, Influenced]:
        return {"concordance": self.harrell, "uno_concordance": self.uno}


@dataclass(frozen=True)
class Judge:
    """The outcomes that predictions are held against. Every method is collective."""

    comm: Comm
    outcomes: Outcomes
    mass: Floats  # the share of all subjects that each event, of any cause, stands for; zero if censored

    @classmethod
    def of(cls, outcomes: Outcomes, comm: Comm) -> "Judge":
        counted = without_thin_events(outcomes.of_any_cause, comm)
        weights = sampling_weights(counted, comm)
        mass = np.empty(len(outcomes))
        for stretch in stretches(counted, comm):
            sets = StepWeights.of(stretch, Seen.of(stretch, counted), weights)
            mass[stretch.exits] = stretch.rows.weights * stretch.rows.event * sets.at_events(sets.share)
        return cls(comm, outcomes, mass)

    def concordance(self, risk: Floats, horizon: float = np.inf, strata: Ints | None = None) -> Concordance:
        """An event is compared with each row of its stratum still at risk after it, or censored at the same time.

        Uno's weighs those pairs by 1 / K(t-)^2, and counts only the events up to `horizon`.
        An event is also compared with each earlier competing one, at s, which Uno's weighs by 1 / (K(t-) K(s-)).
        """
        outcomes, comm = self.outcomes, self.comm
        sums = [PairSums.zeros(len(risk)), PairSums.zeros(len(risk))]  # Harrell's, and Uno's
        for marks in self._marks(horizon):
            add_pairs(Dealer.in_small_pieces(marks, risk, strata, comm).pieces(), sums)
        lower, tied, total = comm.sum(sums[0].counts)
        pairs = {"concordant": round(lower), "discordant": round(total - lower - tied), "tied": round(tied)}
        harrell, uno = (Influenced.of_pairs(each, comm) for each in sums)
        del sums
        if strata is not None and outcomes.units and outcomes.units.cluster is not None:
            # A cluster's total has a pair from both of its rows. Another such cluster would add that pair just once.
            is_one_cluster = Groups(strata, comm).agree(outcomes.units.cluster)
            harrell.influence[is_one_cluster] /= 2
            uno.influence[is_one_cluster] /= 2
        return Concordance(harrell, uno, pairs)

    def brier(self, survival: Floats, time: float) -> Influenced:
        """The mean squared error of the predicted probabilities of surviving past `time`."""
        is_case, weight = self._known_at(time)
        influence = np.square(survival - ~is_case)  # so far, the squared errors
        value = float(self.comm.sum(weight @ influence))
        influence -= value
        influence *= weight
        return Influenced(value, influence)

    def null_brier(self, time: float) -> float:
        """The Brier score of the Kaplan-Meier or Aalen-Johansen curve, which ignores the covariates."""
        failed = float(self.comm.sum(self.mass @ (self.outcomes.event & (self.outcomes.time <= time))))
        return failed * (1 - failed)

    def auc(self, risk: Floats, time: float) -> Influenced:
        """The chance that one who fails by `time` has a higher risk than one who does not."""
        is_case, weight = self._known_at(time)
        weight *= self.comm.count(len(risk))  # to about one, beside which NO_PAIRS is nothing

        def weights(rows: Index) -> list[Weights]:
            own = weight[rows]
            return [Weights(own * is_case[rows], own * ~is_case[rows])]

        cases_first = Marks(lambda rows: (~is_case[rows]).astype(np.uint8), weights, weight > 0)
        bands = Dealer.in_small_pieces([cases_first], risk, None, self.comm).bands(cell_strata=np.zeros(2, np.int64))
        add_pairs(bands, [sums := PairSums.zeros(len(risk))])
        return Influenced.of_pairs(sums, self.comm)

    def _known_at(self, time: float) -> tuple[Bools, Floats]:
        """The cases, who have had the event by `time`; and the share of all subjects that each row then stands for.

        Rows that have ended keep their mass, those still followed share the rest, and the censored have none.
        """
        outcomes = self.outcomes
        has_ended = outcomes.time <= time
        is_followed = ~has_ended if outcomes.entry is None else ~has_ended & (outcomes.entry <= time)
        weight = is_followed * outcomes.weights
        gone, followed = self.comm.sum([self.mass @ has_ended, weight.sum()])
        weight *= max(1 - gone, 0) / (followed or 1)
        weight += self.mass * has_ended
        return has_ended & outcomes.event, weight

    def _marks(self, horizon: float) -> Iterator[list[Marks]]:
        """Those of each kind of pair, with Harrell's weights and then Uno's. A row's mass is w / (K x the total w)."""
        outcomes, weight = self.outcomes, self.outcomes.weights
        time, event = outcomes.time, outcomes.event
        total_weight = float(self.comm.sum(weight.sum()))

        def as_event(rows: Index) -> list[Floats]:
            own, is_event = weight[rows], event[rows]
            over_k = self.mass[rows] * total_weight / own
            return [own * is_event, own * over_k**2 * (is_event & (time[rows] <= horizon))]

        yield follow_up(outcomes, as_event, weight)
        if outcomes.competing is None:
            return

        def either_way(rows: Index) -> list[Weights]:
            harrell, is_event = weight[rows], event[rows]
            uno = self.mass[rows] * total_weight
            is_in_time = is_event & (time[rows] <= horizon)
            return [Weights(harrell * is_event, harrell * ~is_event), Weights(uno * is_in_time, uno * ~is_event)]

        # With time reversed, an earlier competing event is one more row that outlasts the event.
        yield [Marks(lambda rows: ~stages(time[rows], ~event[rows]), either_way, outcomes.of_any_cause.event)]


def require_follow_up(at: Mapping[str, float], longest: float, rows: str) -> None:
    for label, time in at.items():
        if time >= longest:
            raise InputError(
                f"Nobody in {rows} is followed past {option('at')} {label}. Give a time below {longest:.15g}."
            )
