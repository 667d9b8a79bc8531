"""One large run: 1e8 rows x 20 float32 columns on two ranks, with its time, its memory and its error.

The data are the `sequential` design. Its hazard is t^2 exp(x'b), a Weibull law, so one file has two truths: b for Cox,
and -b / 3 for the slopes of log time. Follow-up ends at time 12. IPCW cannot see the few events after that, so
`os` keeps a small bias at any number of rows, which the others do not have.

It refuses to start without the disk for the file, and leaves out a method whose memory allowance is not free. The file
is deleted at the end, also after an error or a signal. Out of the page cache, the disk sets the time.
"""

import re
import shutil
from pathlib import Path

import numpy as np
from harness import Failed, Results, allowance, mpisurv, parser, scratch, warm_up, whole_number

TRUTH = {"average --method os": -1 / 3, "average --method bj": -1 / 3, "cox": 1}  # as multiples of b
SPARE_DISK = 1e9
COLUMNS = {"Work": "", "Seconds": ".1f", "Whole process, s": ".1f", "Peak MB of a rank": ",.0f", "Allowed MB": ",.0f"}
COLUMNS |= {"Largest error": ".1e", "In standard errors": ".1f", "Note": ""}


def free_megabytes() -> float:
    return int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) * 1024 / 1e6


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--only", default="", help="Run only the commands that contain this text.")
    command.add_argument("--rows", type=whole_number, default=100_000_000)
    command.add_argument("--columns", type=int, default=20)
    command.add_argument("--ranks", type=int, default=2)
    command.add_argument("--limit", type=float, default=900, help="Seconds for each fit.")
    options = command.parse_args(arguments)
    rows, ranks, row_bytes = options.rows, options.ranks, 4 * options.columns
    allowed = {method: allowance(method, rows / ranks, row_bytes) for method in TRUTH if options.only in method}
    if not allowed:
        command.error("No command has that text.")

    results, failed = Results(options.out, "large"), False
    with scratch(options.scratch) as folder:
        size, disk, memory = rows * (row_bytes + 9), shutil.disk_usage(folder).free, free_megabytes()
        if size + SPARE_DISK > disk:
            raise SystemExit(f"The file takes {size / 1e9:,.1f} GB, and {disk / 1e9:,.1f} GB are free. See --scratch.")
        if (least := ranks * min(allowed.values())) > memory:
            raise SystemExit(f"The fits may take {least:,.0f} MB or more, and {memory:,.0f} MB are free. See --rows.")
        warm_up()
        path = folder / "large.h5"
        made = mpisurv(f"simulate sequential --float32 --rows {rows} --columns {options.columns}", path)
        title = f"{rows:,} rows x {options.columns} float32 columns, on {ranks} ranks"
        results.table(title, COLUMNS, f"The file has {size / 1e9:.2g} GB, and took {made.seconds:.0f} s to simulate.")
        for method, megabytes in allowed.items():
            try:
                if ranks * megabytes > (memory := free_megabytes()):
                    raise Failed(f"only {memory:,.0f} MB are free")
                found = mpisurv(method, path, ranks=ranks, limit=options.limit)
            except Failed as failure:
                results.add(f"`{method}`", None, None, None, megabytes, None, None, f"Not run: {failure}")
                failed = True
                continue
            fit, truth = found.summary, made.summary["coefficients"]
            gaps = np.array([abs(fit["coefficients"][name] - TRUTH[method] * b) for name, b in truth.items()])
            errors = fit.get("standard_errors") or fit.get("largest_model_standard_errors")
            standardised = max(gaps / [errors[name] for name in truth]) if errors else None
            note = f"{fit['survival_left']:.2%} outlast follow-up" if "survival_left" in fit else ""
            cells = found.seconds, found.whole, found.peak, megabytes, gaps.max(), standardised, note
            results.add(f"`{method}`", *cells, stages=fit["seconds"], coefficients=fit["coefficients"])
    if failed:
        raise SystemExit("Not every fit was run.")


if __name__ == "__main__":
    main()
