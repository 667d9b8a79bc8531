"""Each method's time as a multiple of the hardware's floor, and its peak memory, on one core.

The floor is one read of x, one X'X and one sort of the times. It is timed between the fits, so that
both meet the same machine. Every figure is the best of a few repeats, with the file in the page cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import h5py
import numpy as np

TILE_ROWS = 20_000
WORK = {  # the command, and the multiple of the floor that it should stay under
    "average --method full": None,
    "average --method os --blocks 4": 3,
    "average --method gei1 --blocks 4": None,
    "average --method gei2 --blocks 4": None,
    "average --method bj": 10,
}


def write_data(path: Path, rows: int, columns: int) -> None:
    """Standard normal x, slopes 1.5 / j, R2 = 0.5, and continuous times of which about 40% are censored."""
    random, slopes = np.random.default_rng(0), 1.5 / np.arange(2, columns + 2)
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (rows, columns), "f8").attrs["columns"] = [f"x{j}" for j in range(columns)]
        file.create_dataset("time", (rows,), "f8")
        file.create_dataset("event", (rows,), "u1")
        for start in range(0, rows, TILE_ROWS):
            x = random.standard_normal((min(TILE_ROWS, rows - start), columns))
            log_time = 1.5 + x @ slopes + random.normal(0, np.linalg.norm(slopes), len(x))
            limit, tile = random.uniform(0, 4.06, len(x)), slice(start, start + len(x))
            file["x"][tile], file["event"][tile] = x, log_time <= limit
            file["time"][tile] = np.exp(np.minimum(log_time, limit))


def floor_seconds(path: Path) -> tuple[float, float, float]:
    """Of the read, the cross-product and the sort."""
    read = product = 0.0
    with h5py.File(path) as file:
        x, times = file["x"], file["time"][()]
        buffer = np.ones((TILE_ROWS, x.shape[1]))
        for start in range(0, len(x), TILE_ROWS):
            tile, began = buffer[: len(x) - start], time.perf_counter()
            x.read_direct(tile, np.s_[start : start + len(tile)])
            between = time.perf_counter()
            tile.T @ tile
            read, product = read + between - began, product + time.perf_counter() - between
    began = time.perf_counter()
    np.argsort(times)
    return read, product, time.perf_counter() - began


def measure(command: str, path: Path) -> tuple[float, float, float]:
    """The fit's own seconds, the whole process's, and its peak megabytes."""
    began = time.perf_counter()
    arguments = [sys.executable, "-m", "mpisurv", *command.split(), str(path), "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        summary = json.load(process.stdout)
        *_, usage = os.wait4(process.pid, 0)
    assert summary["converged"], command
    return summary["seconds"]["total"], time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e6)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    rows = int(options.rows)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # where set, they slow BLAS
        os.environ.pop(name, None)

    # A child's peak memory starts from its parent's, so this process does none of the work.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as worker:
        path = Path(folder, "bench.h5")
        worker.submit(write_data, path, rows, options.columns).result()
        floors, runs = [], {command: list[tuple[float, float, float]]() for command in WORK}
        for command in [*WORK] * options.repeats:
            floors.append(worker.submit(floor_seconds, path).result())
            runs[command].append(measure(command, path))

    read, product, sort = np.min(floors, axis=0)
    floor = read + product + sort
    print(f"{rows:,} rows x {options.columns} columns, on one core")
    print(f"Floor: {floor:.3f} s (read {read:.3f}, X'X {product:.3f}, sort {sort:.3f})")
    print(f"Memory allowed: {400 + 64 * rows / 1e6:.0f} MB\n")
    print("| Work | Seconds | x floor | Target | Whole process, s | Peak MB |\n|---|--:|--:|--:|--:|--:|")
    for command, target in WORK.items():
        (seconds, whole, _), peak = np.min(runs[command], axis=0), np.max(runs[command], axis=0)[2]
        print(f"| `{command}` | {seconds:.2f} | {seconds / floor:.1f} | {target or ''} | {whole:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
