"""Cross-validated trace regression against plain NumPy FISTA, and its memory at the size of the paper's application.

The plain version takes the same folds, weights, penalties and duality gaps, and starts each penalty from the last.
"""

import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from floor import measure, one_core

from mpisurv.arrays import Floats


def plain_path(images: Floats, y: Floats, weight: Floats, penalties: list[float], last_gap: float) -> Floats:
    """The textbook algorithm: a fixed step, Nesterov's momentum, and an SVD at each iteration."""
    shape, weight, x = images.shape[1:], weight / weight.sum(), images.reshape(len(images), -1)
    root = np.sqrt(weight[weight > 0])
    a, b = root[:, None] * (x[weight > 0] - weight @ x), root * (y[weight > 0] - weight @ y)
    vector = a.T @ b
    for _ in range(30):
        vector = a.T @ (a @ (vector / np.linalg.norm(vector)))
    step, theta = 1 / (2.1 * np.linalg.norm(vector)), np.zeros(x.shape[1])
    for penalty in penalties:
        ahead, momentum = theta, 1.0
        for iteration in range(1, 10**6):
            left, values, right = np.linalg.svd((ahead + 2 * step * a.T.dot(b - a @ ahead)).reshape(shape))
            values = np.maximum(values - step * penalty, 0)
            theta, before = (left * values @ right).ravel(), theta
            momentum, last = (1 + np.sqrt(1 + 4 * momentum**2)) / 2, momentum
            ahead = theta + (last - 1) / momentum * (theta - before)
            if iteration % 5 == 0:
                rest = b - a @ theta
                scale = min(1.0, penalty / (2 * float(np.linalg.norm((a.T @ rest).reshape(shape), 2))))
                primal = rest @ rest + penalty * values.sum()
                if primal - scale * rest @ (2 * b - scale * rest) < primal * (
                    last_gap if penalty == penalties[-1] else 1e-4
                ):
                    break
    return theta.reshape(shape)


def against_plain(path: Path) -> None:
    from mpisurv.censoring.ipcw import ipc_weights
    from mpisurv.censoring.timeline import timeline
    from mpisurv.dataset.blocks import Blocks
    from mpisurv.dataset.folds import seeded_folds
    from mpisurv.outcomes import Outcomes
    from mpisurv.parallel.comm import SERIAL
    from mpisurv.parallel.threads import shared_cores
    from mpisurv.trace.regression import trace
    from mpisurv.trace.settings import TraceSettings

    with h5py.File(path) as file:
        images, outcomes = file["image"][()], Outcomes(file["time"][()], file["event"][()] == 1)
    blocks = Blocks.from_arrays(np.empty((len(images), 0)), outcomes, images=images)
    with shared_cores(SERIAL):
        began = time.perf_counter()
        ours = trace(blocks, TraceSettings(censoring="ipcw"))
        between, penalties = time.perf_counter(), ours.penalties[1:].tolist()
        for fold in range(6):  # the sixth leaves nothing out, and is the final fit
            rows = seeded_folds(blocks, 5, 1).membership != fold
            weight = ipc_weights(outcomes[rows], timeline(outcomes[rows], SERIAL))
            wanted = (penalties, 1e-4) if fold < 5 else (penalties[: ours.chosen], 1e-8)
            plain = plain_path(images[rows], np.log(outcomes.time[rows]), weight, *wanted)
        seconds = between - began, time.perf_counter() - between
    difference = np.linalg.norm(plain - ours.theta) / np.linalg.norm(plain)
    assert difference < 1e-3, difference
    print(f"2,100 images of 40 x 40: {seconds[0]:.1f} s, against {seconds[1]:.1f} s for plain FISTA")
    print(f"That is {seconds[1] / seconds[0]:.1f} times as fast. The maps differ by {difference:.0e} of their size.")


def main() -> None:
    one_core()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bench.h5")
        measure("simulate trace --rows 120 --shape 100x100 --censored 0.49", path)
        for censoring in ("ipcw", "buckley-james"):
            seconds, _, peak = measure(f"trace --censoring {censoring}", path)
            print(f"120 images of 100 x 100, {censoring}: {seconds:.1f} s, and {peak:.0f} MB at the peak", flush=True)
        measure("simulate trace --rows 2100 --shape 40x40 --force", path)
        against_plain(path)


if __name__ == "__main__":
    main()
