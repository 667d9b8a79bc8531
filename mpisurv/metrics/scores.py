"""Concordance, the Brier score and time-dependent AUC. All are exact on any number of ranks.

Weights come from the Kaplan-Meier curve S of the rows being scored. An event at t stands for
S(t-) / at risk(t) of all subjects, which is 1 / (N K(t-)) for the censoring curve K, and stays
right under late entry. With case weights or counts, S is weighted, and each row stands for its weight times that.

Where events compete, S is the curve of any event, so that K is of true censoring alone. "Survival" is then one minus
the absolute risk, and a row that a competing event ended is known never to have the event.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.censoring.kaplan_meier import without_thin_events
from mpisurv.censoring.timeline import timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError
from mpisurv.metrics.estimate import Influenced
from mpisurv.metrics.pairs import later_groups, later_rows, stages
from mpisurv.numerics.keyed import Keyed
from mpisurv.parallel.comm import Comm
from mpisurv.wording import option

# Each row's concordant and comparable pairs, as (rows, 2) for Harrell and Uno; and Harrell's lower, tied and total.
PairSums = tuple[Floats, Floats, Floats]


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
        times = timeline(counted, comm)
        at_risk = np.where(times.events > 0, np.maximum(times.at_risk(), times.events), 1)
        mass = times.at_rows(times.product_before(1 - times.events / at_risk) / at_risk)
        return cls(comm, outcomes, counted.event * outcomes.weights * mass)

    def concordance(self, risk: Floats, horizon: float = np.inf, strata: Ints | None = None) -> Concordance:
        """An event is compared with each row of its stratum still at risk after it, or censored at the same time.

        Uno's weighs those pairs by 1 / K(t-)^2, and counts only the events up to `horizon`.
        An event is also compared with each earlier competing one, at s, which Uno's weighs by 1 / (K(t-) K(s-)).
        """
        outcomes, comm, weights = self.outcomes, self.comm, self.outcomes.weights
        total_weight = comm.sum(weights.sum())
        as_event = np.c_[outcomes.event, (self.mass / weights * total_weight) ** 2 * (outcomes.time <= horizon)]
        as_event *= weights[:, None]
        if outcomes.competing is not None:
            as_event *= outcomes.event[:, None]
        concordant, comparable, counts = _pairs_at_risk(outcomes, risk, as_event, strata, comm)
        if outcomes.competing is not None:
            ended = outcomes.of_any_cause.event
            more = self._pairs_with_competing(ended, risk, horizon, strata)
            concordant[ended] += more[0]
            comparable[ended] += more[1]
            counts += more[2]
        lower, tied, total = comm.sum(counts)
        pairs = {"concordant": round(lower), "discordant": round(total - lower - tied), "tied": round(tied)}
        scores = [Influenced.of_pairs(concordant[:, k], comparable[:, k], comm) for k in range(2)]
        if strata is not None and outcomes.units and outcomes.units.cluster is not None:
            # A cluster's total has a pair from both of its rows. Another such cluster would add that pair just once.
            share = np.where(Keyed(strata, comm).agree(outcomes.units.cluster), 0.5, 1)
            scores = [Influenced(each.value, each.influence * share) for each in scores]
        return Concordance(scores[0], scores[1], pairs)

    def brier(self, survival: Floats, time: float) -> Influenced:
        """The mean squared error of the predicted probabilities of surviving past `time`."""
        cases, controls = self._cases_and_controls(time)
        terms = cases * survival**2 + controls * (1 - survival) ** 2
        value = float(self.comm.sum(terms.sum()))
        return Influenced(value, terms - value * (cases + controls))

    def null_brier(self, time: float) -> float:
        """The Brier score of the Kaplan-Meier or Aalen-Johansen curve, which ignores the covariates."""
        failed = float(self.comm.sum(self._cases_and_controls(time)[0].sum()))
        return failed * (1 - failed)

    def auc(self, risk: Floats, time: float) -> Influenced:
        """The chance that one who fails by `time` has a higher risk than one who does not."""
        cases, controls = self._cases_and_controls(time)
        is_control = (controls > 0).astype(np.int64)
        scale = self.comm.count(len(risk))
        later = later_groups(is_control, 2, risk, scale * controls[:, None], self.comm)
        earlier = later_groups(1 - is_control, 2, -risk, scale * cases[:, None], self.comm)
        concordant = cases * later.concordant[:, 0] + controls * earlier.concordant[:, 0]
        comparable = cases * later.total[:, 0] + controls * earlier.total[:, 0]
        return Influenced.of_pairs(scale * concordant, scale * comparable, self.comm)

    def _cases_and_controls(self, time: float) -> tuple[Floats, Floats]:
        """Weights that add to the risk by `time` over those who have failed, and to the rest over those seen not to."""
        outcomes = self.outcomes
        ended = self.mass * (outcomes.time <= time)
        followed = (outcomes.time > time) & (True if outcomes.entry is None else outcomes.entry <= time)
        controls = followed * outcomes.weights
        gone, total = self.comm.sum([ended.sum(), controls.sum()])
        controls *= max(1 - gone, 0) / (total or 1)
        if outcomes.competing is None:
            return ended, controls
        return ended * outcomes.event, controls + ended * ~outcomes.event

    def _pairs_with_competing(self, ended: Bools, risk: Floats, horizon: float, strata: Ints | None) -> PairSums:
        """Of each event with the earlier competing ones, for the rows that `ended` either way."""
        outcomes = self.outcomes
        time, event = outcomes.time[ended], outcomes.event[ended]
        total_weight = self.comm.sum(outcomes.weights.sum())
        weights = np.c_[outcomes.weights[ended], self.mass[ended] * total_weight]  # Harrell's w, and Uno's w / K
        as_event = weights * np.c_[event, event & (time <= horizon)]
        as_competing = weights * ~event[:, None]
        backwards = ~stages(time, ~event)
        strata = None if strata is None else strata[ended]
        return _pairs(backwards, risk[ended], as_event, as_competing, strata, self.comm)


def require_follow_up(at: Mapping[str, float], longest: float, rows: str) -> None:
    for label, time in at.items():
        if time >= longest:
            raise InputError(
                f"Nobody in {rows} is followed past {option('at')} {label}. Give a time below {longest:.15g}."
            )


def _pairs_at_risk(outcomes: Outcomes, risk: Floats, as_event: Floats, strata: Ints | None, comm: Comm) -> PairSums:
    """Of each event with the rows that outlast it."""
    stage, at_risk = stages(outcomes.time, ~outcomes.event), outcomes.weights[:, None]
    if outcomes.entry is None:
        return _pairs(stage, risk, as_event, at_risk, strata, comm)
    # A row that has not yet entered cancels itself out.
    stage, at_risk = np.append(stage, stages(outcomes.entry, True)), np.vstack([at_risk, -at_risk])
    strata = None if strata is None else np.tile(strata, 2)
    as_event = np.vstack([as_event, 0 * as_event])
    concordant, comparable, counts = _pairs(stage, np.tile(risk, 2), as_event, at_risk, strata, comm)
    rows = len(risk)
    return concordant[:rows] + concordant[rows:], comparable[:rows] + comparable[rows:], counts


def _pairs(stage: Ints, risk: Floats, as_event: Floats, as_other: Floats, strata: Ints | None, comm: Comm) -> PairSums:
    """A pair weighs as_event[i] x as_other[j], where j is at a later stage than i."""
    later = later_rows(stage, risk, as_other, comm, strata)
    earlier = later_rows(~stage, -risk, as_event, comm, strata)
    counts = as_event[:, 0] @ np.c_[later.lower[:, 0], later.tied[:, 0], later.total[:, 0]]
    concordant = as_event * later.concordant + as_other * earlier.concordant
    comparable = as_event * later.total + as_other * earlier.total
    return concordant, comparable, counts
