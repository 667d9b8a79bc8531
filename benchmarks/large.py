"""One large run, from a folder of Parquet parts with 1e8 rows x 20 float32 columns: `convert`, fits and `predict`.

The data are the `sequential` design. Its hazard is t^2 exp(x'b), a Weibull law, so one file has two truths: b for Cox,
and -b / 3 for the slopes of log time. Follow-up ends at time 12. IPCW cannot see the few events after that, so
`os` keeps a small bias at any number of rows, which the others do not have. Only the last fit is saved, to predict.

It refuses to start without the disk for its files, and leaves out a fit whose memory allowance is not free. The files
are deleted at the end, also after an error or a signal. Out of the page cache, the disk sets the time.
"""

import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from harness import Failed, Results, Run, allowance, mpisurv, parser, scratch, warm_up, whole_number
from pyarrow import parquet

from mpisurv.studies.designs import AdaptiveDesign, sequential

TRUTH = {"average --method os": -1 / 3, "cox": 1, "average --method bj": -1 / 3}  # as multiples of b
PART_ROWS = 500_000
OTHER_BYTES = 20  # in a row of any copy of the table, besides x
PREDICTED_BYTES = 130  # in a line of predictions
SPARE_DISK = 1e9
COLUMNS = {"Work": "", "Seconds": ".1f", "Whole process, s": ".1f", "Peak MB of a rank": ",.0f", "Allowed MB": ",.0f"}
COLUMNS |= {"Largest error": ".1e", "In standard errors": ".1f", "Note": ""}


def free_megabytes() -> float:
    return int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) * 1024 / 1e6


def disk_needed(rows: int, columns: int) -> float:
    """`convert` has the parts, its scratch copy and the HDF5 file. `predict` has that file and its own."""
    copy = 4 * columns + OTHER_BYTES
    return rows * max(3 * copy, copy + 2 * PREDICTED_BYTES) + SPARE_DISK


def gigabytes(path: Path) -> str:
    files = path.iterdir() if path.is_dir() else [path]
    return f"{sum(file.stat().st_size for file in files) / 1e9:.2g} GB"


def write_parts(folder: Path, design: AdaptiveDesign, rows: int) -> None:
    folder.mkdir()
    random = np.random.default_rng(1)
    drawn = None
    for part, start in enumerate(range(0, rows, PART_ROWS)):
        drawn = design.draw(random, min(PART_ROWS, rows - start), drawn)
        covariates = dict(zip(design.coefficients, drawn.x.T.astype(np.float32, order="C"), strict=True))
        table = pa.table({"time": drawn.outcomes.time, "event": drawn.outcomes.event, **covariates})
        parquet.write_table(table, folder / f"part-{part}.parquet", use_dictionary=False)


def errors_of(fit: dict[str, Any], truth: dict[str, float]) -> tuple[float, float | None]:
    """The largest, and the largest in standard errors."""
    gaps = np.array([abs(fit["coefficients"][name] - slope) for name, slope in truth.items()])
    errors = fit.get("standard_errors") or fit.get("largest_model_standard_errors")
    return gaps.max(), max(gaps / [errors[name] for name in truth]) if errors else None


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--only", default="", help="Run only the fits that contain this text.")
    command.add_argument("--rows", type=whole_number, default=100_000_000)
    command.add_argument("--columns", type=int, default=20)
    command.add_argument("--ranks", type=int, default=2)
    command.add_argument("--limit", type=float, default=900, help="Seconds for each command.")
    options = command.parse_args(arguments)
    rows = options.rows
    ranks = options.ranks
    methods = [method for method in TRUTH if options.only in method]
    if not methods:
        command.error("No fit has that text.")
    design = sequential(options.columns)
    results = Results(options.out, "large")

    def allowed(work: str) -> float:
        return allowance(work, 0 if work == "convert" else rows / ranks, 4 * options.columns)

    def run(work: str, *arguments: object) -> Run:
        if ranks * allowed(work) > (memory := free_megabytes()):
            raise Failed(f"only {memory:,.0f} MB are free")
        return mpisurv(work, *arguments, ranks=ranks, limit=options.limit)

    def add(work: str, found: Run, note: str, errors: tuple[float | None, float | None] = (None, None)) -> None:
        cells = found.seconds, found.whole, found.peak, allowed(work), *errors, note
        results.add(f"`{work}`", *cells, summary=found.summary)

    with scratch(options.scratch) as folder:
        needed = disk_needed(rows, options.columns)
        if needed > (disk := shutil.disk_usage(folder).free):
            raise SystemExit(f"It takes {needed / 1e9:,.1f} GB, and {disk / 1e9:,.1f} GB are free. See --scratch.")
        least = ranks * min(map(allowed, methods))
        if least > (memory := free_megabytes()):
            raise SystemExit(f"The fits may take {least:,.0f} MB or more, and {memory:,.0f} MB are free. See --rows.")
        warm_up()
        parts, data, model, predictions = (folder / name for name in ("parts", "data.h5", "fit", "predictions.csv"))
        write_parts(parts, design, rows)
        converted = run("convert", parts, data)
        results.table(f"{rows:,} rows x {options.columns} float32 columns, on {ranks} ranks", COLUMNS)
        add("convert", converted, f"{gigabytes(parts)} of Parquet to {gigabytes(data)}")
        shutil.rmtree(parts)

        failed = False
        for method in methods:
            saving = ("-o", model) if method == methods[-1] else ()
            try:
                found = run(method, data, *saving)
            except Failed as failure:
                results.add(f"`{method}`", None, None, None, allowed(method), None, None, f"Not run: {failure}")
                failed = True
                continue
            fit = found.summary
            truth = {name: TRUTH[method] * slope for name, slope in design.coefficients.items()}
            note = f"{fit['survival_left']:.2%} outlast follow-up" if "survival_left" in fit else ""
            add(method, found, note, errors_of(fit, truth))

        if model.exists():
            found = run("predict --at 1", model, data, "-o", predictions)
            add("predict --at 1", found, f"By `{found.summary['method']}`, to {gigabytes(predictions)} of CSV")
    if failed:
        raise SystemExit("Not every fit was run.")


if __name__ == "__main__":
    main()
