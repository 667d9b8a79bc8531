"""The default method's intervals when rows come in clusters, or are drawn with unequal chances."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mpisurv.data.blocks import Blocks
from mpisurv.data.sampling import with_units, with_weights
from mpisurv.design.outcomes import Outcomes
from mpisurv.methods import named
from mpisurv.model.fit import Z95
from mpisurv.studies.study import Record, summarised

SLOPES = np.array([1.0, 0.5, 0.0])
SHARED = np.array([0.5, 1.0, 0.0, 0.4])  # the part of the variance of x1, x2, x3 and the error that a cluster shares
POPULATION = 2400  # of whom about half are drawn, if there are weights


class Sampling(NamedTuple):
    """log T = x1 + x2 / 2 + spread x error, with a standard normal x and error."""

    name: str
    clusters: int = 0  # or none, with independent rows
    is_weighted: bool = True
    strata: int = 0
    is_late: bool = False
    log_spread: float = 0.0  # for each unit of x1


SAMPLINGS = (
    Sampling("weights"),
    Sampling("clusters", 100, is_weighted=False),
    *(Sampling("weights, clusters", clusters) for clusters in (300, 100, 50, 30, 20, 10)),
    Sampling("survey", 100, strata=25),
    Sampling("survey", 30, strata=5),
    Sampling("weights, clusters, late entry", 100, is_late=True),
    Sampling("weights, clusters, spread exp(x1 / 3)", 100, log_spread=1 / 3),
)


def drawn(design: Sampling, random: np.random.Generator) -> Blocks:
    """The chance of being drawn depends on the error and on x1 together, so a fit without the weights is biased."""
    cluster = np.arange(POPULATION) % (design.clusters or POPULATION)
    values = random.standard_normal((POPULATION, 4)) * np.sqrt(1 - SHARED)
    values += (random.standard_normal((POPULATION, 4)) * np.sqrt(SHARED))[cluster]
    x = values[:, : len(SLOPES)]
    error = values[:, len(SLOPES)]
    time = np.exp(x @ SLOPES + np.exp(design.log_spread * x[:, 0]) * error)
    entry = random.exponential(0.5, POPULATION) * (random.random(POPULATION) > 0.1) * design.is_late
    limit = entry + random.exponential(2.5, POPULATION)
    chance = np.where(x[:, 0] * error > 0, 0.8, 0.2) if design.is_weighted else np.full(POPULATION, 0.5)
    seen = (random.random(POPULATION) < chance) & (entry < time)

    outcomes = Outcomes(np.minimum(time, limit), time <= limit, entry if design.is_late else None)
    rows = Blocks.from_arrays(x[seen], outcomes[seen])
    rows = with_weights(rows, 1 / chance[seen]) if design.is_weighted else rows
    stratum = cluster[seen] % design.strata if design.strata else None
    return with_units(rows, cluster[seen] if design.clusters else None, stratum)


def sampled(random: np.random.Generator, designs: Sequence[Sampling] = SAMPLINGS) -> Iterator[Record]:
    for design in designs:
        rows = drawn(design, random)
        model = named("bj").model(rows)[0]
        slopes, covariance = model.slope_estimates()
        covers = np.abs(slopes - SLOPES) < Z95 * np.sqrt(np.diag(covariance))
        yield {
            "design": design.name,
            "clusters": design.clusters,
            "varies": model.spread is not None,
            "x1": slopes[0],
            **{f"x{at + 1} covered": each for at, each in enumerate(covers)},
        }


def sampled_lines(found: list[Record]) -> list[Record]:
    means = {name: (np.mean, name) for name in ("varies", "x1", "x1 covered", "x2 covered", "x3 covered")}
    return summarised(found, ("design", "clusters"), **means)
