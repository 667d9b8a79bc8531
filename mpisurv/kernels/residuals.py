"""Scans of residuals against a grid of nodes, which take the place of a sort.

The nodes are evenly spaced in z / (1 + |z|), with z = (residual - centre) / spread. A grid is
passed as its nodes, and as `shape` = (centre, spread, squashed first node, nodes per unit).
An empty `weight` is all ones.
"""

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.kernels.compile import FLAGS, FLOAT, MATRIX, OUT_MATRIX, OUT_VECTOR, VECTOR, kernel

# The end nodes are the least and greatest residuals, but for rounding that depends on the order of the rows.
# So a residual this close under a node, in spreads, is on it. With whole years, very many may be.
ON_NODE = 1e-9


@kernel(FLOAT, VECTOR, VECTOR)
def _locate(residual: float, nodes: Floats, shape: Floats) -> tuple[int, float]:
    """The node below a residual, and how far it lies towards the next, from 0 to 1."""
    offset = residual - shape[0]
    position = (offset / (shape[1] + abs(offset)) - shape[2]) * shape[3]
    node = max(0, min(int(position), len(nodes) - 2))
    return node, max(0.0, min((residual - nodes[node]) / (nodes[node + 1] - nodes[node]), 1.0))


@kernel(VECTOR, FLAGS, VECTOR)
def event_sums(residuals: Floats, event: Bools, weight: Floats) -> tuple[float, float, float]:
    """The count, sum and sum of squares of the events' residuals."""
    count = total = squares = 0.0
    for i in range(len(residuals)):
        mass = event[i] * (weight[i] if len(weight) else 1.0)
        count += mass
        total += mass * residuals[i]
        squares += mass * residuals[i] * residuals[i]
    return count, total, squares


@kernel(VECTOR, FLAGS, VECTOR, VECTOR, VECTOR, OUT_MATRIX)
def count_exits(residuals: Floats, event: Bools, weight: Floats, nodes: Floats, shape: Floats, counts: Floats) -> None:
    """Share each residual between its two nodes: in counts[0] if censored, in counts[1] if an event."""
    for i in range(len(residuals)):
        node, share = _locate(residuals[i], nodes, shape)
        mass = weight[i] if len(weight) else 1.0
        counts[np.int64(event[i]), node] += mass * (1 - share)
        counts[np.int64(event[i]), node + 1] += mass * share


@kernel(VECTOR, VECTOR, VECTOR, VECTOR, OUT_VECTOR)
def count_entries(entries: Floats, weight: Floats, nodes: Floats, shape: Floats, counts: Floats) -> None:
    """Likewise for entry residuals. One below the grid is at risk from the start, and is not counted."""
    for i in range(len(entries)):
        if entries[i] > nodes[0] - ON_NODE * shape[1]:
            node, share = _locate(entries[i], nodes, shape)
            mass = weight[i] if len(weight) else 1.0
            counts[node] += mass * (1 - share)
            counts[node + 1] += mass * share


@kernel(VECTOR, VECTOR, OUT_VECTOR)
def tail_means(nodes: Floats, hazard: Floats, out: Floats) -> float:
    """out = E[residual | residual > node], counting half of the node's own mass. Returns the mean.

    The mass that the hazards leave over sits on the last node.
    """
    beyond = out[-1] = nodes[-1]
    for j in range(len(nodes) - 2, -1, -1):
        out[j] = (0.5 * hazard[j] * nodes[j] + (1 - hazard[j]) * beyond) / (1 - 0.5 * hazard[j])
        beyond = hazard[j] * nodes[j] + (1 - hazard[j]) * beyond
    return beyond


@kernel(VECTOR, FLAGS, VECTOR, VECTOR, VECTOR, OUT_VECTOR)
def impute(residuals: Floats, event: Bools, nodes: Floats, shape: Floats, means: Floats, out: Floats) -> None:
    """out = an event's own residual, or the tail mean at a censored one."""
    for i in range(len(residuals)):
        node, share = _locate(residuals[i], nodes, shape)
        expected = means[node] + share * (means[node + 1] - means[node])
        out[i] = residuals[i] if event[i] else expected


@kernel(VECTOR, FLAGS, VECTOR, VECTOR, MATRIX, OUT_VECTOR)
def interpolate_by_kind(
    residuals: Floats, event: Bools, nodes: Floats, shape: Floats, values: Floats, out: Floats
) -> None:
    """out = the nodes' values[0] at a censored residual, and values[1] at an event's."""
    for i in range(len(residuals)):
        node, share = _locate(residuals[i], nodes, shape)
        kind = np.int64(event[i])
        out[i] = values[kind, node] + share * (values[kind, node + 1] - values[kind, node])


@kernel(VECTOR, VECTOR, VECTOR, VECTOR, FLOAT, OUT_VECTOR)
def interpolate(residuals: Floats, nodes: Floats, shape: Floats, values: Floats, below: float, out: Floats) -> None:
    """out = the nodes' values at each residual, or `below` under the grid."""
    for i in range(len(residuals)):
        if residuals[i] > nodes[0] - ON_NODE * shape[1]:
            node, share = _locate(residuals[i], nodes, shape)
            out[i] = values[node] + share * (values[node + 1] - values[node])
        else:
            out[i] = below


@kernel(VECTOR, VECTOR, VECTOR, VECTOR, MATRIX, OUT_MATRIX)
def share_rows(residuals: Floats, factor: Floats, nodes: Floats, shape: Floats, rows: Floats, sums: Floats) -> None:
    """Share factor x each row between the sums at its residual's two nodes, unless it is under the grid."""
    for i in range(len(residuals)):
        if residuals[i] > nodes[0] - ON_NODE * shape[1]:
            node, share = _locate(residuals[i], nodes, shape)
            row, lower, upper = rows[i], sums[node], sums[node + 1]
            to_lower, to_upper = factor[i] * (1 - share), factor[i] * share
            for j in range(len(row)):
                lower[j] += to_lower * row[j]
                upper[j] += to_upper * row[j]


@kernel(VECTOR, FLAGS, VECTOR, VECTOR, VECTOR, MATRIX, OUT_MATRIX)
def add_read_rows(
    residuals: Floats, event: Bools, factor: Floats, nodes: Floats, shape: Floats, values: Floats, out: Floats
) -> None:
    """out += factor x the nodes' row of values at each residual, unless it is under the grid.

    The values have a row for each node, for a censored residual; and then as many again, for an event's.
    """
    for i in range(len(residuals)):
        if residuals[i] > nodes[0] - ON_NODE * shape[1]:
            node, share = _locate(residuals[i], nodes, shape)
            node += len(nodes) if event[i] else 0
            row, lower, upper = out[i], values[node], values[node + 1]
            of_lower, of_upper = factor[i] * (1 - share), factor[i] * share
            for j in range(len(row)):
                row[j] += of_lower * lower[j] + of_upper * upper[j]
