"""`scan` beside a loop over R's coxph and survreg; two ranks against one; and memory.

Every fit has 12 adjusters. Our time is the whole command's from HDF5, less start-up, over its columns. R has its data
in memory, fits the first few columns alone, and does not refit the null of a column with missing cells.
"""

import csv
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from harness import ROOT, Results, mpisurv, parser, run
from parts import GAIN_COLUMNS, Part, add_gain, run_parts

ADJUSTERS = [f"z{at}" for at in range(12)]
SCAN = f"scan --adjust {','.join(ADJUSTERS)}"
EFFECTS = 20  # the first columns have one, of 0.05


@dataclass(frozen=True)
class Case:
    rows: int
    columns: int
    in_r: int  # the columns that R fits
    model: str = "cox"
    missing: float = 0.0  # the share of each column's cells


CASES = (
    Case(50_000, 600, 8),
    Case(50_000, 300, 8, missing=0.05),
    Case(50_000, 300, 8, "weibull"),
    Case(500, 10_000, 200),
    Case(500, 10_000, 200, missing=0.05),
)


def write_cohort(path: Path, rows: int, columns: int, missing: float = 0.0) -> Path:
    """Each column leans on one adjuster. The times are continuous, and half of them are censored."""
    random = np.random.default_rng(1)
    known = len(ADJUSTERS)
    x = random.standard_normal((rows, known + columns), np.float32)
    for adjuster in range(known):
        x[:, known + adjuster :: known] += 0.3 * x[:, [adjuster]]
    predictor = 0.2 * x[:, :known].sum(axis=1) + 0.05 * x[:, known : known + EFFECTS].sum(axis=1)
    time, limit = random.exponential(np.exp(-predictor)), random.exponential(size=rows)
    if missing:
        x[:, known:][random.random((rows, columns)) < missing] = np.nan
    with h5py.File(path, "w") as file:
        file.update(x=x, time=np.minimum(time, limit), event=time <= limit)
        file["columns"] = [*ADJUSTERS, *(f"x{at}" for at in range(columns))]
    return path


def against_r(results: Results, folder: Path, rscript: str) -> None:
    columns = {"Rows x columns": "", "Model": "", "Missing": ".0%", "Ours, ms a column": ".3g", "R's": ".3g"}
    results.table("Beside a loop in R", columns | {"Times as fast": ".0f", "Difference, in standard errors": ".0e"})
    for case in CASES:
        path = write_cohort(folder / "scan.h5", case.rows, case.columns, case.missing)
        with h5py.File(path) as file:
            table = np.c_[file["time"], file["event"], file["x"][:, : len(ADJUSTERS) + case.in_r]]
        table.T.astype(float).tofile(folder / "table")
        theirs = run([rscript, ROOT / "benchmarks/scan_fits.R", folder, case.rows, len(ADJUSTERS), case.model])
        command = SCAN if case.model == "cox" else f"{SCAN} --distribution {case.model}"
        ours = mpisurv(command, path, "-o", folder / "out", "--force")

        with (folder / "out/scan.csv").open() as lines:
            found = {line["term"]: (line["coefficient"], line["standard_error"]) for line in csv.DictReader(lines)}
        expected = np.array(theirs.summary["fits"])
        fits = np.array([found[f"x{at}"] for at in range(len(expected))], float)
        difference = np.max(np.abs(fits - expected) / expected[:, 1:])
        each, each_in_r = 1000 * ours.seconds / case.columns, 1000 * theirs.seconds / case.in_r
        where = f"{case.rows:,} x {case.columns:,}", case.model, case.missing
        results.add(*where, each, each_in_r, each_in_r / each, difference, stages=ours.summary["seconds"])


def two_ranks(results: Results, folder: Path) -> None:
    results.table("Two ranks, from HDF5", {"Rows x columns": ""} | GAIN_COLUMNS)
    for rows, width in (50_000, 600), (500, 10_000):
        add_gain(results, SCAN, write_cohort(folder / "scan.h5", rows, width), f"{rows:,} x {width:,}")


def allowance(rows: int, columns: int) -> float:
    """Megabytes for each rank, by the rule in docs/scan.md."""
    return 450 + (rows * (300 + 32 * len(ADJUSTERS)) + 2000 * columns) / 1e6


def memory(results: Results, folder: Path) -> None:
    rows, width = 50_000, 3000
    columns = {"Options": "", "Ranks": "d", "Seconds": ".1f", "Peak MB of a rank": ",.0f", "The rule": ",.0f"}
    results.table(f"Memory at {rows:,} x {width:,}", columns)
    path = write_cohort(folder / "scan.h5", rows, width)
    for options, ranks in ("", 2), ("--top 100", 1):
        found = mpisurv(f"{SCAN} {options}", path, ranks=ranks)
        results.add(options, ranks, found.seconds, found.peak, allowance(rows, width), stages=found.summary["seconds"])


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--rscript", default="Rscript")
    parts: dict[str, Part] = {
        "peers": lambda results, folder, options: against_r(results, folder, options.rscript),
        "ranks": lambda results, folder, _: two_ranks(results, folder),
        "memory": lambda results, folder, _: memory(results, folder),
    }
    run_parts("scan", command, parts, arguments)


if __name__ == "__main__":
    main()
