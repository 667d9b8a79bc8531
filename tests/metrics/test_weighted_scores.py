"""Scores under weights, counts, clusters, surveys and many strata."""

import numpy as np
import pytest
from samples import share

from mpisurv.design.keys import label_keys
from mpisurv.design.outcomes import Outcomes
from mpisurv.metrics.pairs import count_pairs


def tied_rows(rows, seed=0):
    """Outcomes with ties, late entry and weights on both sides of one; and a risk with ties."""
    random = np.random.default_rng(seed)
    risk = random.integers(0, 90, rows) / 30
    time = np.ceil(random.exponential(20 * np.exp(-risk / 2)))
    entry = np.floor(time * random.random(rows)) * (random.random(rows) < 0.3)
    return Outcomes(time, random.random(rows) < 0.7, entry, random.lognormal(-1, 1, rows)), risk


def every_pair(outcomes, risk, strata):
    """(rows, rows): the weight of each comparable pair, and whether it is concordant (1) or tied (0)."""
    time, event = outcomes.time, outcomes.event
    outlasts = (time[:, None] < time) | ((time[:, None] == time) & ~event)
    comparable = event[:, None] & outlasts & (outcomes.entry < time[:, None]) & (strata[:, None] == strata)
    return comparable * np.outer(outcomes.weights, outcomes.weights), np.sign(risk[:, None] - risk)


def shared(comm, outcomes):
    return outcomes.moved(lambda column: share(comm, column)[0])


def counted_pairs(comm, outcomes, risk, strata):
    risk, strata = share(comm, risk, strata)
    return comm.sum(count_pairs(shared(comm, outcomes), risk, comm, strata))


STRATA = {
    "none": lambda row: None,
    "three": lambda row: row % 3,
    "sets": lambda row: label_keys(row % 101),
    "one-large": lambda row: label_keys(np.where(row % 4, -1, row % 40)),
}


@pytest.mark.parametrize("kind", STRATA)
def test_pairs_within_strata_are_those_of_a_double_loop(ranks, kind):
    for rows in (2, 400):
        weighted, risk = tied_rows(rows)
        strata = STRATA[kind](np.arange(rows))
        for outcomes in (weighted, weighted.unweighted):
            weight, order = every_pair(outcomes, risk, np.zeros(rows) if strata is None else strata)
            expected = [weight[order > 0].sum(), weight[order == 0].sum(), weight.sum()]
            assert ranks.run(counted_pairs, outcomes, risk, strata)[0] == pytest.approx(expected)
