"""Concordance, the Brier score and time-dependent AUC. All are exact on any number of ranks.

Weights come from the Kaplan-Meier curve S of the rows being scored. An event at t stands for
S(t-) / at risk(t) of all subjects, which is 1 / (N K(t-)) for the censoring curve K, and stays
right under late entry.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.kaplan_meier import without_thin_events
from mpisurv.censoring.timeline import timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError
from mpisurv.metrics.estimate import Influenced
from mpisurv.metrics.pairs import later_groups, later_rows, stages
from mpisurv.parallel.comm import Comm
from mpisurv.wording import option


@dataclass(frozen=True)
class Concordance:
    harrell: Influenced
    uno: Influenced
    pairs: dict[str, int]  # concordant, discordant and tied in risk

    @property
    def scores(self) -> dict[str, Influenced]:
        return {"concordance": self.harrell, "uno_concordance": self.uno}


@dataclass(frozen=True)
class Judge:
    """The outcomes that predictions are held against. Every method is collective."""

    comm: Comm
    outcomes: Outcomes
    mass: Floats  # the share of all subjects that each event stands for; zero if censored

    @classmethod
    def of(cls, outcomes: Outcomes, comm: Comm) -> "Judge":
        counted = without_thin_events(outcomes, comm)
        times = timeline(counted, comm)
        at_risk = np.maximum(times.at_risk(), 1)
        return cls(
            comm, outcomes, counted.event * times.at_rows(times.product_before(1 - times.events / at_risk) / at_risk)
        )

    def concordance(self, risk: Floats, horizon: float = np.inf, strata: Ints | None = None) -> Concordance:
        """An event is compared with each row of its stratum still at risk after it, or censored at the same time.

        Uno's weighs those pairs by 1 / K(t-)^2, and counts only the events up to `horizon`.
        """
        outcomes, comm = self.outcomes, self.comm
        as_event = np.c_[outcomes.event, (self.mass * comm.count(len(risk))) ** 2 * (outcomes.time <= horizon)]
        concordant, comparable, counts = np.empty_like(as_event), np.empty_like(as_event), np.zeros(3)
        groups = (
            [slice(None)]
            if strata is None
            else (strata == each for each in range(int(comm.max(strata.max(initial=0))) + 1))
        )
        for rows in groups:
            concordant[rows], comparable[rows], more = _pairs(outcomes[rows], risk[rows], as_event[rows], comm)
            counts += more
        lower, tied, total = map(int, comm.sum(counts))
        harrell, weighted = (Influenced.of_pairs(concordant[:, k], comparable[:, k], comm) for k in range(2))
        return Concordance(harrell, weighted, {"concordant": lower, "discordant": total - lower - tied, "tied": tied})

    def brier(self, survival: Floats, time: float) -> Influenced:
        """The mean squared error of the predicted probabilities of surviving past `time`."""
        cases, controls = self._cases_and_controls(time)
        terms = cases * survival**2 + controls * (1 - survival) ** 2
        value = float(self.comm.sum(terms.sum()))
        return Influenced(value, terms - value * (cases + controls))

    def null_brier(self, time: float) -> float:
        """The Brier score of the Kaplan-Meier curve, which ignores the covariates."""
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
        """Weights that add to 1 - S(time) over those who have failed, and to S(time) over those seen not to."""
        outcomes = self.outcomes
        cases = self.mass * (outcomes.time <= time)
        followed = (outcomes.time > time) & (True if outcomes.entry is None else outcomes.entry <= time)
        failed, count = self.comm.sum([cases.sum(), followed.sum()])
        return cases, followed * (max(1 - failed, 0) / max(count, 1))


def require_follow_up(at: Mapping[str, float], longest: float, rows: str) -> None:
    for label, time in at.items():
        if time >= longest:
            raise InputError(
                f"Nobody in {rows} is followed past {option('at')} {label}. Give a time below {longest:.15g}."
            )


def _pairs(outcomes: Outcomes, risk: Floats, as_event: Floats, comm: Comm) -> tuple[Floats, Floats, Floats]:
    """Each row's concordant and comparable pairs, for each column of weights; and the plain counts of the first."""
    rows = len(risk)
    stage, sign = stages(outcomes.time, ~outcomes.event), np.ones(rows)
    if outcomes.entry is not None:  # a row that has not yet entered cancels itself out
        stage, sign = np.append(stage, stages(outcomes.entry, True)), np.append(sign, -sign)
        risk, as_event = np.tile(risk, 2), np.vstack([as_event, 0 * as_event])
    later, earlier = later_rows(stage, risk, sign[:, None], comm), later_rows(~stage, -risk, as_event, comm)

    def per_row(after: Floats, before: Floats) -> Floats:
        both = as_event * after + sign[:, None] * before
        return both if outcomes.entry is None else both[:rows] + both[rows:]

    counts = as_event[:, 0] @ np.c_[later.lower, later.tied, later.total]
    return per_row(later.concordant, earlier.concordant), per_row(later.total, earlier.total), counts
