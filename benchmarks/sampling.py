"""What weights, clusters, a survey's design and matched sets add to a fit, as a multiple of the plain fit's time.

Every design has the same rows, and a cluster's or a set's rows are scattered through the file. Each fit is timed in
turn with its plain one, on one core, and the best of a few repeats is kept.
"""

from pathlib import Path

import h5py
import numpy as np
from harness import Results, allowance, best, mpisurv, parser, scratch, simulate, warm_up, whole_number

from mpisurv.arrays import Array

COMMANDS = ("cox", "aft", "average", "km")
TARGETS = {("cox", "Weights, and clusters of 3"): 2}


def designs(rows: int) -> dict[str, dict[str, Array]]:
    """The further datasets of each."""
    random = np.random.default_rng(1)
    weight = random.lognormal(0, 0.5, rows)
    place = random.permutation(rows)
    return {
        "Weights": {"weight": weight},
        "Weights, and clusters of 3": {"weight": weight, "cluster": place // 3},
        "A survey of 100 strata, with 2 units each": {
            "weight": weight,
            "cluster": place // 100 % 2,
            "survey_stratum": place % 100,
        },
        "Matched pairs": {"stratum": place // 2},
    }


def with_datasets(plain: Path, path: Path, datasets: dict[str, Array]) -> Path:
    with h5py.File(plain) as source, h5py.File(path, "w") as file:
        for name in ("x", "time", "event"):
            source.copy(name, file)
        file.update(datasets)
        file.attrs["format_version"] = 2
    return path


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--only", nargs="+", choices=COMMANDS, default=COMMANDS)
    command.add_argument("--rows", type=whole_number, default=1_000_000)
    command.add_argument("--columns", type=int, default=50)
    command.add_argument("--repeats", type=int, default=3)
    options = command.parse_args(arguments)
    results = Results(options.out, "sampling")
    times = {"Seconds": ".2f", "Plain, s": ".2f", "x plain": ".2f", "Target": "g"}
    memory = {"Peak MB": ",.0f", "Plain's allowance": ",.0f"}
    results.table(f"{options.rows:,} rows x {options.columns} columns", {"Design": "", "Work": ""} | times | memory)
    warm_up()
    with scratch(options.scratch) as folder:
        plain = simulate(folder / "plain.h5", options.rows, options.columns)
        for design, datasets in designs(options.rows).items():
            path = with_datasets(plain, folder / "design.h5", datasets)
            for work in options.only:
                if "stratum" in datasets and work != "cox":
                    continue
                pairs = [(mpisurv(work, plain), mpisurv(work, path)) for _ in range(options.repeats)]
                without, found = (best(runs) for runs in zip(*pairs, strict=True))
                cells = found.seconds, without.seconds, found.seconds / without.seconds, TARGETS.get((work, design))
                allowed = allowance(work, options.rows, 8 * options.columns)
                results.add(design, f"`{work}`", *cells, found.peak, allowed, stages=found.summary["seconds"])


if __name__ == "__main__":
    main()
