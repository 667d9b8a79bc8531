"""The Kaplan-Meier curve of residuals on a fixed grid, and Buckley-James imputation from it.

Histograms take the place of a sort, so what crosses ranks does not grow with the rows.
"""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.kernels import residuals as kernels
from mpisurv.outcomes import Outcomes
from mpisurv.parallel.comm import Comm

NODES = 4096
SMOOTHING = 0.02  # sd of the Gaussian, in asinh of the standardised residual


@dataclass(frozen=True)
class ResidualLaw:
    nodes: Floats
    shape: Floats  # what the kernels need to find a residual's node
    hazard: Floats
    at_risk: Floats
    tail_means: Floats  # E[residual | residual > node]
    mean: float

    @property
    def survival(self) -> Floats:
        """Just after each node. What is left at the end is the share never seen to fail."""
        return np.cumprod(1 - self.hazard)

    @property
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
        else:
            at_entry = np.empty(len(residuals))
            kernels.expect(residuals.entry, self.nodes, self.shape, self.tail_means, self.mean, at_entry)
            imputed -= at_entry
        return imputed


def residual_law(residuals: Outcomes, comm: Comm, smooth: bool = False) -> ResidualLaw:
    """The law of the errors, from censored residuals on the log scale. Collective."""
    nodes, shape = _grid(residuals, comm)
    counts = np.zeros((2 if residuals.entry is None else 3, NODES))
    kernels.count_exits(residuals.time, residuals.event, nodes, shape, counts)
    if residuals.entry is not None:
        kernels.count_entries(residuals.entry, nodes, shape, counts[2])
    counts = comm.sum(counts)
    censored, events, *entering = _smoothed(counts, nodes, shape) if smooth else counts
    # Rows that are censored, or that enter, at a node are at risk for half of it.
    at_risk = _from_here_on(events + censored) - censored / 2
    for entered in entering:
        at_risk -= _from_here_on(entered) - entered / 2
    hazard = events / np.maximum(at_risk, np.maximum(events, 1e-9))
    tail_means = np.empty(NODES)
    mean = kernels.tail_means(nodes, hazard, tail_means)
    return ResidualLaw(nodes, shape, hazard, at_risk, tail_means, mean)


def _grid(residuals: Outcomes, comm: Comm) -> tuple[Floats, Floats]:
    """Nodes from the least residual to the greatest, dense where the events are, so an outlier costs nothing."""
    values = residuals.time
    count, total, squares = comm.sum(kernels.event_sums(values, residuals.event))
    centre = total / count
    variance = squares / count - centre**2
    spread = np.sqrt(variance) if variance > max(1e-20, 1e-12 * centre**2) else 1.0
    ends = comm.max([-values.min(initial=np.inf), values.max(initial=-np.inf)]) * [-1, 1] - centre
    first, last = ends / (spread + np.abs(ends))
    last = max(last, first + 1e-6)
    squashed = np.linspace(first, last, NODES)
    nodes = centre + spread * squashed / np.maximum(1 - np.abs(squashed), 1e-16)
    return nodes, np.array([centre, spread, first, (NODES - 1) / (last - first)])


def _from_here_on(counts: Floats) -> Floats:
    return np.cumsum(counts[::-1])[::-1]


def _smoothed(counts: Floats, nodes: Floats, shape: Floats) -> Floats:
    """Blur the running totals on an even grid in asinh(z), and read them back at the nodes."""
    position = np.arcsinh((nodes - shape[0]) / shape[1])
    even, step = np.linspace(position[0], position[-1], NODES, retstep=True)
    reach = min(int(4 * SMOOTHING / step) + 1, NODES)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) * step / SMOOTHING) ** 2)
    smoothed = []
    for running in np.cumsum(counts, axis=1):
        padded = np.r_[np.zeros(reach), np.interp(even, position, running), np.full(reach, running[-1])]
        blurred = np.interp(position[:-1], even, np.convolve(padded, bell / bell.sum(), "valid"))
        smoothed.append(np.maximum(np.diff(blurred, prepend=0.0, append=running[-1]), 0))
    return np.array(smoothed)
