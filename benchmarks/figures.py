"""What `-o` adds to a small fit, which is mostly its figures: the whole process, on one core.

Each command is timed with and without `-o`, in turn, and the least times are kept. For comparison, the last column is
what a new process takes to import matplotlib and save as many empty charts, in matplotlib's own way.
"""

import sys
from pathlib import Path

from harness import ROOT, Results, best, mpisurv, parser, run, scratch, warm_up

TARGET = 0.6  # seconds
TABLES = {
    "pbc.csv": "--event status --event-value 2",
    "flchain.csv": "--time futime --event death --min-time 0.5",
}
COVARIATES = {"pbc.csv": "age,bili,albumin,edema,sex", "flchain.csv": "age,sex,kappa,lambda"}
COMMANDS = ("cox", "aft", "average", "km")
EMPTY_CHARTS = """
import gc, io, json, sys, time
import numpy
gc.disable()
began = time.perf_counter()
from matplotlib.figure import Figure
for _ in range(int(sys.argv[1])):
    figure = Figure((7.5, 4.5), layout="constrained")
    figure.subplots()
    figure.savefig(io.BytesIO(), dpi=150)
print(json.dumps({"seconds": {"total": time.perf_counter() - began}}))
"""


def measure(command: str, table: str, folder: Path, repeats: int, results: Results) -> None:
    columns = ["--by", "sex"] if command == "km" else ["--covariates", COVARIATES[table]]
    arguments = [ROOT / "data" / table, *TABLES[table].split(), *columns]
    printing, writing, empty = [], [], []
    for _ in range(repeats):
        printing.append(mpisurv(command, *arguments))
        writing.append(mpisurv(command, *arguments, "-o", folder, "--force"))
        figures = len(writing[-1].summary["figure_files"])
        empty.append(run([sys.executable, "-c", EMPTY_CHARTS, figures]))
    without = best(printing).whole
    added = best(writing).whole - without
    results.add(f"`{command}`", table, figures, without, added, TARGET, best(empty).seconds)


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--only", nargs="+", choices=COMMANDS, default=COMMANDS)
    command.add_argument("--repeats", type=int, default=3)
    options = command.parse_args(arguments)
    results = Results(options.out, "figures")
    seconds = {"Without, s": ".2f", "Added, s": ".2f", "Target": "g", "Empty charts, s": ".2f"}
    results.table("What `-o` adds", {"Work": "", "Data": "", "Figures": "d"} | seconds)
    warm_up()
    with scratch(options.scratch) as folder:
        for work in options.only:
            for table in TABLES:
                measure(work, table, folder / f"{work}-{table}", options.repeats, results)


if __name__ == "__main__":
    main()
