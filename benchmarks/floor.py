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
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

TILE_ROWS = 20_000


class Work(NamedTuple):
    command: str
    rows: int = 1_000_000
    columns: int = 50


WORK = [
    Work("average --method full"),
    Work("average --method os --blocks 4"),
    Work("average --method gei1 --blocks 4"),
    Work("average --method gei2 --blocks 4"),
    Work("average --method bj"),
    Work("average --method rc-smma"),
    Work("average --method rc-sjma"),
    Work("cox"),
    Work("aft --distribution lognormal"),
    Work("average --method rc-smma", 100_000, 200),
    Work("average --method rclma", 100_000, 15),
]


def one_core() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # where set, they slow BLAS
        os.environ.pop(name, None)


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
    assert summary.get("converged", True), command
    return summary["seconds"]["total"], time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Time only the commands that contain this text.")
    parser.add_argument("--rows", type=float, help="In place of each command's usual size.")
    parser.add_argument("--columns", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    chosen = (work for work in WORK if options.only in work.command)
    sized = dict.fromkeys(
        Work(command, int(options.rows or rows), options.columns or columns) for command, rows, columns in chosen
    )
    one_core()

    # A child's peak memory starts from its parent's, so this process does none of the work.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as worker:
        for (rows, columns), works in groupby(sized, key=lambda work: work[1:]):
            path, commands = Path(folder, "bench.h5"), [work.command for work in works]
            measure(f"simulate distributed --rows {rows} --columns {columns} --force", path)
            floors, runs = [], defaultdict(list)
            for command in commands * options.repeats:
                floors.append(worker.submit(floor_seconds, path).result())
                runs[command].append(measure(command, path))
            report(rows, columns, np.min(floors, axis=0), runs)


def report(
    rows: int, columns: int, floor: Sequence[float], runs: Mapping[str, list[tuple[float, float, float]]]
) -> None:
    read, product, sort = floor
    print(f"\n{rows:,} rows x {columns} columns")
    print(f"Floor {sum(floor):.3f} s: read {read:.3f}, X'X {product:.3f}, sort {sort:.3f}\n")
    print("| Work | Seconds | x floor | x X'X | Whole process, s | Peak MB |\n|---|--:|--:|--:|--:|--:|")
    for command, repeats in runs.items():
        (seconds, whole, _), peak = np.min(repeats, axis=0), np.max(repeats, axis=0)[2]
        print(
            f"| `{command}` | {seconds:.2f} | {seconds / sum(floor):.1f} | {seconds / product:.1f} "
            f"| {whole:.1f} | {peak:.0f} |"
        )


if __name__ == "__main__":
    main()
