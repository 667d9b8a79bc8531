"""What a formula costs: each fit from the raw columns, against the same fit from its columns stored ready.

Seconds are `seconds.total`, the best of a few repeats on one core, with the files in the page cache.
"""

from pathlib import Path

import h5py
from harness import Results, best, mpisurv, parser, scratch, simulate, warm_up, whole_number

from mpisurv.data.designing import designed
from mpisurv.design.options import TableOptions
from mpisurv.parallel.comm import SERIAL
from mpisurv.tables.loading import open_data

TARGET = 1.5
COMMANDS = ("cox", "aft", "average")
FORMULAS = {  # with the raw columns that each is given
    "ns(x1, 4) + ns(x2, 4) + log(x3 + 10) + I(x4^2) + x4*x5 + cut(x6, c(-Inf, -1, 0, 1, Inf)) + x7 + x8": 8,
    ". - x1 + ns(x1, 4) + I(x2^2) + x2:x3": 45,
}


def stored_ready(raw: Path, formula: str, path: Path) -> int:
    """Returns the number of columns."""
    with open_data([raw], TableOptions(formula=(formula,)), SERIAL) as rows, h5py.File(path, "w") as file:
        built = designed(rows, splines=False)
        file.update(x=built.matrix(), time=built.outcomes.time, event=built.outcomes.event)
        file["x"].attrs["columns"] = built.schema.columns
        return len(built.schema.columns)


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--rows", type=whole_number, default=1_000_000)
    command.add_argument("--repeats", type=int, default=3)
    options = command.parse_args(arguments)
    results = Results(options.out, "formulas")
    times = {"Stored, s": ".2f", "Formula, s": ".2f", "Ratio": ".2f", "Target": "g", "Ratio, whole process": ".2f"}
    warm_up()
    with scratch(options.scratch) as folder:
        for formula, columns in FORMULAS.items():
            raw = simulate(folder / "raw.h5", options.rows, columns)
            width = stored_ready(raw, formula, folder / "ready.h5")
            results.table(
                f"{options.rows:,} rows, {columns} columns into {width}", {"Work": ""} | times, f"`{formula}`"
            )
            for name in COMMANDS:
                pairs = [
                    (mpisurv(name, folder / "ready.h5"), mpisurv(name, raw, "--formula", formula))
                    for _ in range(options.repeats)
                ]
                stored, built = map(best, zip(*pairs, strict=True))
                cells = (
                    stored.seconds,
                    built.seconds,
                    built.seconds / stored.seconds,
                    TARGET,
                    built.whole / stored.whole,
                )
                results.add(f"`{name}`", *cells, stages=[stored.summary["seconds"], built.summary["seconds"]])


if __name__ == "__main__":
    main()
