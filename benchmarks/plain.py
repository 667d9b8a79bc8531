"""Cross-validated `trace`, and `sequential`, against plain NumPy versions that must give the same answer, on one core.

The plain versions, in plain_fits.py, have their data in memory, and do only the estimation. Plain trace regression is
FISTA with the same folds, weights, penalties and duality gaps, each penalty started from the last. It is told which
penalty won, and scores none. Plain sequential estimation sorts once, starts each fit from the last, and has no loop
over rows. It must stop at the same size. The difference is the distance between the estimates, over their norm.

The last table is the time and memory of `trace` at the size of its paper's application.
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import ROOT, Results, Run, mpisurv, parser, repeated, run, scratch, warm_up, whole_number

TARGETS = {"trace": 5, "sequential": 10}  # times as fast
TOLERANCES = {"trace": 1e-3, "sequential": 1e-6}
COLUMNS = {"Work": "", "Data": "", "Seconds": ".2f", "Plain, s": ".2f", "Times as fast": ".1f", "Target": "d"}


def beside(command: str, data: str, path: Path, ours: Run, estimate: object, results: Results, **told: object) -> None:
    method = command.split()[0]
    plain = repeated(partial(run, [sys.executable, ROOT / "benchmarks/plain_fits.py", method, path, json.dumps(told)]))
    theirs = np.array(plain.summary["estimate"])
    gap = np.linalg.norm(theirs - np.array(estimate)) / np.linalg.norm(theirs)
    results.add(f"`{command}`", data, ours.seconds, plain.seconds, plain.seconds / ours.seconds, TARGETS[method], gap)
    if not (gap < TOLERANCES[method] and plain.summary["rows"] == ours.summary["rows"]):
        raise SystemExit(f"The plain version differs by {gap:.1e}, on {plain.summary['rows']:,} rows.")


def trace(path: Path, rows: int, shape: str, results: Results) -> None:
    mpisurv(f"simulate trace --rows {rows} --shape {shape} --force", path)
    ours = repeated(partial(mpisurv, command := "trace --censoring ipcw", path))
    penalties = ours.summary["cross_validation"]["lambda"][1:]  # the first is infinite
    told = {"penalties": penalties, "chosen": penalties.index(ours.summary["lambda"]) + 1}
    beside(command, f"{rows:,} images of {shape}", path, ours, ours.summary["theta"], results, **told)


def sequential(path: Path, precision: float, results: Results) -> None:
    mpisurv("simulate sequential --force", path)
    ours = repeated(partial(mpisurv, command := f"sequential --precision {precision}", path))
    data, slopes = f"10 columns; stops at {ours.summary['rows']:,}", list(ours.summary["coefficients"].values())
    beside(command, data, path, ours, slopes, results, precision=precision)


def wide(path: Path, results: Results) -> None:
    mpisurv("simulate trace --rows 120 --shape 100x100 --censored 0.49 --force", path)
    results.table("120 images of 100 x 100", {"Work": "", "Seconds": ".1f", "Peak MB": ",.0f"})
    for command in ("trace", "trace --censoring ipcw"):
        found = mpisurv(command, path)
        results.add(f"`{command}`", found.seconds, found.peak)


def main(arguments: list[str] | None = None) -> None:
    command, parts = parser(__doc__), ("sequential", "trace", "wide")
    command.add_argument("--only", nargs="+", choices=parts, default=parts)
    command.add_argument("--rows", type=whole_number, default=2100, help="Images, for trace.")
    command.add_argument("--shape", default="40x40")
    command.add_argument("--precisions", type=float, nargs="+", default=[0.3, 0.1], help="For sequential.")
    options = command.parse_args(arguments)
    results = Results(options.out, "plain" if options.only is parts else "plain-only")
    warm_up()
    with scratch(options.scratch) as folder:
        if TARGETS.keys() & options.only:
            results.table("Against plain NumPy", COLUMNS | {"Difference": ".0e"})
        if "sequential" in options.only:
            for precision in options.precisions:
                sequential(folder / "data.h5", precision, results)
        if "trace" in options.only:
            trace(folder / "data.h5", options.rows, options.shape, results)
        if "wide" in options.only:
            wide(folder / "data.h5", results)


if __name__ == "__main__":
    main()
