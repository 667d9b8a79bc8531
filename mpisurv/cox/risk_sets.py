"""The part of the partial likelihood that both routes share: running sums over groups of tied records."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.kernels import risk_sets as kernels
from mpisurv.kernels.tiles import add_weighted_rows
from mpisurv.numerics.moments import PACKED_ROWS
from mpisurv.parallel.comm import Comm


@dataclass(frozen=True)
class Groups:
    """This rank's stretch of times, latest first. Later ranks of `comm` hold earlier times."""

    comm: Comm
    efron: bool
    deaths: Floats
    stratum: Ints
    time: Floats
    failed_before: Floats
    fresh: Bools  # the first group of a stratum
    final: Bools  # the last group of a stratum

    @classmethod
    def of(
        cls, comm: Comm, efron: bool, deaths: Floats, stratum: Ints, time: Floats, failed_before: Floats
    ) -> "Groups":
        """Collective."""
        ends = comm.collect(stratum[:1].tolist() + stratum[-1:].tolist())
        above = [strata[-1] for strata in ends[: comm.rank] if strata][-1:] or [-1]
        below = [strata[0] for strata in ends[comm.rank + 1 :] if strata][:1] or [-1]
        changes = np.diff(np.concatenate([above, stratum, below])) != 0
        return cls(comm, efron, deaths, stratum, time, failed_before, changes[:-1], changes[1:])

    def risk_sets(self, added: Floats, failing: Floats) -> "RiskSets":
        """From the sum of sign * exp(x'b) in each group, and of exp(x'b) over its events. Collective."""
        terms = np.empty((5, len(added)))
        total = kernels.tie_terms(self.until_end(added), failing, self.deaths, self.efron, terms)
        return RiskSets(self, terms, float(self.comm.sum(total)))

    def since_start(self, terms: Floats) -> Floats:
        """At each group, the sum of the terms of its stratum up to its time. Collective."""
        return self._running(terms[::-1].copy(), self.final[::-1].copy(), backward=True)[::-1]

    def until_end(self, terms: Floats) -> Floats:
        """At each group, the sum of the terms of its stratum from its time on. Collective."""
        return self._running(terms, self.fresh, backward=False)

    def open_from(self) -> int:
        """The first group of the stratum that runs on to the next rank."""
        return int(np.flatnonzero(self.fresh).max(initial=0))

    def _running(self, terms: Floats, fresh: Bools, backward: bool) -> Floats:
        carried = 0.0
        if self.comm.size > 1:
            carried = float(
                self.comm.carried(terms[np.flatnonzero(fresh).max(initial=0) :].sum(), bool(fresh.any()), backward)
            )
        sums = np.empty(len(terms))
        kernels.running_sums(terms, fresh, carried, sums)
        return sums


@dataclass(frozen=True)
class RiskSets:
    groups: Groups
    terms: Floats  # see `tie_terms`
    log_denominators: float

    def cancellation(self, entering: Floats) -> float:
        """The most by which the rows subtracted from a risk set outweigh those left in it. Collective."""
        groups = self.groups
        subtracted = groups.until_end(entering)
        ratios = np.abs(subtracted * self.terms[0] / np.maximum(groups.deaths, 1))
        return float(groups.comm.max(np.nan_to_num(ratios, nan=np.inf).max(initial=0)))

    def exposure(self, weight: Floats) -> tuple[Floats, Floats]:
        """At each group: the weighted cumulative hazard, and the part of it that the group's events escape."""
        return self.groups.since_start(weight * self.terms[0]), weight * self.terms[1]

    def mean_products(self, x: Floats, risk: Floats, event: Bools, ends: Ints, weight: Floats) -> Floats:
        """This stretch's sum over events of weight * mean * mean', with x's mean over the risk set. Collective."""
        groups, width = self.groups, x.shape[1]
        carried = np.zeros(width)
        if groups.comm.size > 1:
            first = ends[groups.open_from() - 1] if groups.open_from() else 0
            add_weighted_rows(x[first:], np.zeros(width), risk[first:], carried)
            carried = groups.comm.carried(carried, bool(groups.fresh.any()))
        products, packed, group = np.zeros((width, width)), np.empty((PACKED_ROWS, width)), 0
        while group < len(ends):
            group, filled = kernels.pack_means(
                x, risk, event, ends, groups.fresh, self.terms, weight, group, carried, packed
            )
            products += packed[:filled].T @ packed[:filled]
        return products
