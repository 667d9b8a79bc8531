"""From the user's own file: converting beside `pandas.read_csv`, and a Cox run beside pandas and the Rust package.

Numbers are standard normal, with six significant digits. Conversions count `seconds.total`, and pandas the call alone,
which leaves dates as text. The whole runs are whole processes. Each is the best of a few, taken in turns on one core.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from harness import ROOT, Results, Run, best, mpisurv, parser, run, scratch, warm_up, whole_number
from peers import PEERS, launcher
from pyarrow import compute, csv, parquet

CHUNK_CELLS = 5_000_000
LABELS = np.array(["never", "former", "current", "not asked", "declined"])


def cells(kind: str, rows: int, columns: int, random: np.random.Generator) -> dict[str, Any]:
    x = random.standard_normal((columns, rows))
    log_time, limit = x[:5].sum(axis=0) / 4 + random.standard_normal(rows), random.normal(0.5, 2, rows)
    follow_up, event = np.exp(np.minimum(log_time, limit)), (log_time <= limit) * 1
    if kind == "dates":
        start = np.datetime64("2000-01-01") + random.integers(0, 7300, rows)
        dates = {"start": start, "end": start + np.ceil(365 * follow_up.clip(max=50)).astype(int)}
        day_first = compute.strftime(pa.array(dates["end"]), "%d/%m/%Y")
        return {"start": dates["start"], "end": day_first, "event": event, "id": np.arange(rows), "x": x[0].round(3)}
    outcome = {"time": _six_digits(follow_up), "event": event}
    if kind == "labels":
        return outcome | {f"x{j}": LABELS[random.integers(0, 2 + j % 4, rows)] for j in range(columns)}
    return outcome | {f"x{j}": values for j, values in enumerate(_six_digits(x))}


def write(path: Path, kind: str, rows: int, columns: int) -> Path:
    random, step = np.random.default_rng(1), max(1, CHUNK_CELLS // columns)
    tables = (pa.table(cells(kind, min(step, rows - start), columns, random)) for start in range(0, rows, step))
    first = next(tables)
    with (parquet.ParquetWriter if path.suffix == ".parquet" else csv.CSVWriter)(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    return path


def in_turns(repeats: int, *measures: Callable[[], Run]) -> list[Run]:
    return [best(runs) for runs in zip(*([measure() for measure in measures] for _ in range(repeats)), strict=True)]


def convert(table: Path, *options: str, ranks: int = 1) -> Run:
    target = table.with_suffix(".h5")
    try:
        return mpisurv("convert", table, target, *options, ranks=ranks)
    finally:
        target.unlink(missing_ok=True)


def beside_pandas(folder: Path, options: Any, results: Results) -> None:
    columns = {"Table": "", "MB": ",.0f", "`convert`, s": ".2f", "`read_csv`, s": ".2f", "Ratio": ".1f"}
    results.table("Converting, on one core", columns | {"ns a cell": ".0f", "Peak MB": ",.0f"})
    rows = options.rows // 5
    shapes = [("numbers", rows, 50), ("labels", rows, 50), ("dates", 5 * rows, 5), ("numbers", rows // 40, 2000)]
    for kind, count, width in shapes:
        table = write(folder / "t.csv", kind, count, width)
        dates = ["--start-date", "start", "--end-date", "end"] if kind == "dates" else []
        theirs = partial(run, [sys.executable, __file__, "--read", table])
        own, pandas = in_turns(options.repeats, partial(convert, table, *dates), theirs)
        speed = (own.seconds, pandas.seconds, own.seconds / pandas.seconds, own.seconds / count / width * 1e9)
        results.add(f"{count:,} x {width:,} {kind}", table.stat().st_size / 1e6, *speed, own.peak)


def whole_run(folder: Path, options: Any, results: Results) -> None:
    table = write(folder / "t.csv", "numbers", options.rows, 50)
    peer = [*launcher(PEERS["rust-cox"].needs + " pandas", options.environment), "rust-cox", table]
    own, theirs = in_turns(options.repeats, partial(mpisurv, "cox", table), partial(run, peer))
    gap = np.abs(np.array(list(own.summary["coefficients"].values())) - theirs.summary["slopes"]).max()
    title = f"Cox from a CSV file of {options.rows:,} x 50, {table.stat().st_size / 1e6:.0f} MB, on one core"
    columns = {"Package": "", "Whole process, s": ".1f", "x mpisurv": ".1f", "Peak MB": ",.0f"}
    results.table(title, columns, f"The slopes differ by at most {gap:.0e}.")
    results.add("mpisurv", own.whole, 1.0, own.peak, stages=own.summary["seconds"])
    results.add("pandas and survival (Rust)", theirs.whole, theirs.whole / own.whole, theirs.peak)
    if gap > 1e-5:
        raise SystemExit("The answers differ.")


def two_ranks(folder: Path, options: Any, results: Results) -> None:
    columns = {"Table": "", "One rank, s": ".2f", "Two, s": ".2f", "Times as fast": ".2f", "Peak MB of a rank": ",.0f"}
    results.table("Converting on two ranks", columns)
    for name, rows in (("t.csv", options.rows), ("t.csv", 3 * options.rows), ("t.parquet", 3 * options.rows)):
        table = write(folder / name, "numbers", rows, 50)
        one, two = in_turns(options.repeats, partial(convert, table), partial(convert, table, ranks=2))
        results.add(f"{rows:,} x 50, {table.suffix}", one.seconds, two.seconds, one.seconds / two.seconds, two.peak)
        table.unlink()


def _six_digits(values: Any) -> Any:
    scale = 10.0 ** (5 - np.floor(np.log10(np.abs(values))).clip(max=5))
    return np.round(values * scale) / scale


def main(arguments: list[str] | None = None) -> None:
    parts = {"pandas": beside_pandas, "cox": whole_run, "ranks": two_ranks}
    command = parser(__doc__)
    command.add_argument("--only", nargs="+", choices=parts, default=parts)
    command.add_argument("--rows", type=whole_number, default=1_000_000, help="Of the Cox run. The rest follow.")
    command.add_argument("--repeats", type=int, default=3)
    command.add_argument("--environment", type=Path, default=ROOT / "out/benchmarks/peers-env")
    command.add_argument("--read", type=Path, metavar="CSV", help="Only time pandas on this file.")
    options = command.parse_args(arguments)
    if options.read:
        import pandas as pd  # type: ignore[import-untyped]

        began = time.perf_counter()
        pd.read_csv(options.read)
        print(json.dumps({"seconds": {"total": time.perf_counter() - began}}))
        return
    warm_up()
    results = Results(options.out, "tables")
    for name in options.only:
        with scratch(options.scratch) as folder:
            parts[name](folder, options, results)


if __name__ == "__main__":
    main()
