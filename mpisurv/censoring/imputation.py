"""The Kaplan-Meier curve of residuals on a fixed grid, and Buckley-James imputation from it.

Histograms take the place of a sort, so what crosses ranks does not grow with the rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels import residuals as kernels
from mpisurv.parallel.comm import Comm

NODES = 4096
SMOOTHING = 0.02  # sd of the Gaussian, in asinh of the standardised residual


@dataclass(frozen=True)
class ResidualGrid:
    """Nodes that are evenly spaced in z / (1 + |z|), where z = (residual - centre) / spread."""

    nodes: Floats
    shape: Floats  # [centre, spread, the first node so squashed, nodes per unit], from which a kernel finds a node

    @classmethod
    def around(cls, residuals: Outcomes, comm: Comm, size: int = NODES) -> Self:
        """Spans all residuals, but is dense where the events are, so an outlier costs nothing. Collective."""
        return cls.spanning(comm.sum(event_sums(residuals)), comm.extent(residuals.time), size)

    @classmethod
    def spanning(cls, sums: Floats, extent: tuple[float, float], size: int) -> Self:
        """From all ranks' `event_sums`, and their least and greatest residuals."""
        count, total, squares = sums
        centre = total / count
        variance = squares / count - centre**2
        spread = np.sqrt(variance) if variance > max(1e-20, 1e-12 * centre**2) else 1.0
        ends = np.array(extent) - centre
        first, last = ends / (spread + np.abs(ends))
        last = max(last, first + 1e-6)
        squashed = np.linspace(first, last, size)
        nodes = centre + spread * squashed / np.maximum(1 - np.abs(squashed), 1e-16)
        return cls(nodes, np.array([centre, spread, first, (size - 1) / (last - first)]))

    def counts(self, residuals: Outcomes) -> Floats:
        """Histograms of censorings, events and, if there are any, entries. They add across tiles and ranks."""
        counts = np.zeros((2 if residuals.entry is None else 3, len(self.nodes)))
        kernels.count_exits(residuals.time, residuals.event, _weight(residuals), self.nodes, self.shape, counts)
        if residuals.entry is not None:
            kernels.count_entries(residuals.entry, _weight(residuals), self.nodes, self.shape, counts[2])
        return counts

    def node_below(self, residuals: Floats) -> Ints:
        """The node at or below each, whichever way it was rounded."""
        _, spread, *_ = self.shape
        return np.searchsorted(self.nodes[1:], residuals + kernels.ON_NODE * spread, side="right")

    @cached_property
    def _full_trust(self) -> Floats:
        """Shared, since standard errors hold two laws for each column."""
        return np.ones(len(self.nodes))

    def law(self, counts: Floats) -> "ResidualLaw":
        """From all ranks' `counts`. Rows that are censored at a node, or enter there, are at risk for half of it."""
        censored, events, *entering = counts
        at_risk = from_here_on(events + censored) - censored / 2
        for entered in entering:
            at_risk -= from_here_on(entered) - entered / 2
        trust = _trust(at_risk) if entering else self._full_trust
        hazard = trust * events / np.maximum(at_risk, np.maximum(events, 1e-9))
        tail_means = np.empty(len(self.nodes))
        mean = kernels.tail_means(self.nodes, hazard, tail_means)
        return ResidualLaw(self.nodes, self.shape, hazard, trust, tail_means, mean)


@dataclass(frozen=True)
class ResidualLaw:
    """The Kaplan-Meier estimate of the errors' distribution. Each array but the grid's `shape` is (nodes,)."""

    nodes: Floats
    shape: Floats
    hazard: Floats
    trust: Floats  # from 0 to 1: how far an event here counts as one, and not as censored
    tail_means: Floats  # E[residual | residual > node]
    mean: float

    @property
    def survival(self) -> Floats:
        """Just after each node. What is left at the end is the share never seen to fail."""
        return np.cumprod(1 - self.hazard)

    @cached_property
    def variance(self) -> float:
        """With the leftover mass on the last node."""
        mass = -np.diff(self.survival[:-1], prepend=1.0, append=0.0)
        return float(mass @ (self.nodes - self.mean) ** 2)

    def imputed(self, residuals: Outcomes) -> Floats:
        """Each row's expected residual given what was seen, less what was expected at its entry.

        Under the true slopes this has mean zero at any x.
        """
        imputed = np.empty(len(residuals))
        kernels.impute(residuals.time, residuals.event, self.nodes, self.shape, self.tail_means, imputed)
        if residuals.entry is None:
            imputed -= self.mean
            return imputed
        imputed -= self.read(self.tail_means, residuals.entry, self.mean)

        # An event that is not wholly trusted counts as censored, and then for its trusted share of the jump.
        trusted_from = self.nodes[1:][self.trust[:-1] < 1].max(initial=-np.inf)
        doubted = np.flatnonzero(residuals.event & (residuals.time < trusted_from))
        failed = residuals.time[doubted]
        imputed[doubted] += self.read(self.tail_means, failed, self.mean) - failed
        imputed[doubted] -= self.jumps(failed)
        return imputed

    def jumps(self, failed: Floats) -> Floats:
        """By how much an event at each of these residuals falls short of what was expected just before."""
        return self.read(self.trust, failed, self.trust[0]) * (self.read(self.tail_means, failed, self.mean) - failed)

    def excess(self, residuals: Outcomes) -> Floats:
        """The martingale residual for the spread: above zero for a row further from the mean than was expected.

        With a = `scale_score`, it is a(r) for an event, less the integral of a against the hazard from entry to r.
        """
        by_kind = self._excess_at_nodes
        excess = np.empty(len(residuals))
        kernels.interpolate_by_kind(residuals.time, residuals.event, self.nodes, self.shape, by_kind, excess)
        if residuals.entry is not None:
            if_censored, _ = by_kind
            excess -= self.read(if_censored, residuals.entry, 0.0)
        return excess

    def scale_jumps(self, failed: Floats) -> Floats:
        """What an event at each of these residuals adds to its `excess`."""
        return self.read(self.trust * self.scale_score, failed, 0.0)

    @property
    def location_score(self) -> Floats:
        """r - tail mean, at the nodes. Its martingale residual is the imputed one."""
        return self.nodes - self.tail_means

    @property
    def scale_score(self) -> Floats:
        """(r - mean)(r - tail mean) / variance - 1, at the nodes. For a normal law, it is the best there is."""
        return (self.nodes - self.mean) * (self.nodes - self.tail_means) / max(self.variance, 1e-100) - 1

    def martingales(self, functions: Floats) -> Floats:
        """(2, nodes, k): the residuals for k functions on the nodes, of a row censored at each, and of an event there.

        A node adds h / (1 - h / 2) to the hazard, half at itself.
        """
        hazard = self.hazard[:, None]
        added = functions * hazard / (1 - hazard / 2)
        expected = np.cumsum(added, axis=0) - added / 2
        return np.array([-expected, self.trust[:, None] * functions - expected])

    @cached_property
    def _excess_at_nodes(self) -> Floats:
        return self.martingales(self.scale_score[:, None]).reshape(2, -1)

    def read(self, at_nodes: Floats, residuals: Floats, below: float) -> Floats:
        """Interpolate between the nodes. A residual under the first gets the value `below`."""
        found = np.empty(len(residuals))
        kernels.interpolate(residuals, self.nodes, self.shape, at_nodes, below, found)
        return found


def residual_law(residuals: Outcomes, comm: Comm, smooth: bool = False) -> ResidualLaw:
    """The law of the errors, from censored residuals on the log scale. Collective."""
    grid = ResidualGrid.around(residuals, comm)
    counts = comm.sum(grid.counts(residuals))
    return grid.law(_smoothed(counts, grid) if smooth else counts)


def residual_survival(residuals: Outcomes, comm: Comm) -> tuple[Floats, Floats]:
    """Rising residuals, and the survival at each, to interpolate between. Collective.

    Tied residuals are shared between two nodes. For the curve to be right at them, events must leave
    before the rows that are censored or enter there, and the step must be complete by the lower node.
    """
    grid = ResidualGrid.around(residuals, comm)
    censored, events, *entering = comm.sum(grid.counts(residuals))
    censored, *entering = (np.pad(counts, (2, 0)) for counts in (censored, *entering))  # two nodes later
    longer = ResidualGrid(np.pad(grid.nodes, (0, 2), "edge"), grid.shape)
    survival = longer.law(np.array([censored, np.pad(events, (0, 2)), *entering])).survival
    just_before = grid.nodes - 1e-9
    return np.append(grid.nodes[0] - 2e-9, just_before), np.append(1.0, survival[1:-1])


def event_sums(residuals: Outcomes) -> tuple[float, float, float]:
    """The weight of the events, and the weighted sums of their residuals and of the squares."""
    return kernels.event_sums(residuals.time, residuals.event, _weight(residuals))


def _weight(residuals: Outcomes) -> Floats:
    """To a kernel, an empty one is all ones."""
    return np.empty(0) if residuals.weight is None else residuals.weight


def _trust(at_risk: Floats) -> Floats:
    """Under late entry the first risk sets can be tiny, and one event there would take the curve to zero.

    So, after Lai and Ying, events count only once enough rows are at risk. That is known before each
    event, and so biases no slope.
    """
    peak = int(np.argmax(at_risk))
    enough = max(min(np.cbrt(at_risk[peak]), at_risk[peak] / 4), 1e-9)
    return np.append(np.clip(at_risk[:peak] / enough - 1, 0, 1), np.ones(len(at_risk) - peak))


def from_here_on(counts: Floats) -> Floats:
    """At each node, the sum over that and all later ones."""
    return np.cumsum(counts[::-1], axis=0)[::-1]


def _smoothed(counts: Floats, grid: ResidualGrid) -> Floats:
    """Blur the running totals on an even grid in asinh(z), and read them back at the nodes."""
    centre, spread, *_ = grid.shape
    position = np.arcsinh((grid.nodes - centre) / spread)
    even, step = np.linspace(position[0], position[-1], NODES, retstep=True)
    reach = min(int(4 * SMOOTHING / step) + 1, NODES)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) * step / SMOOTHING) ** 2)
    smoothed = []
    for running in np.cumsum(counts, axis=1):
        padded = np.r_[np.zeros(reach), np.interp(even, position, running), np.full(reach, running[-1])]
        blurred = np.interp(position[:-1], even, np.convolve(padded, bell / bell.sum(), "valid"))
        smoothed.append(np.maximum(np.diff(blurred, prepend=0.0, append=running[-1]), 0))
    return np.array(smoothed)
