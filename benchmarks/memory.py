"""Bytes a row: the slope of a rank's peak memory between two numbers of rows, so that fixed costs drop out.

The times are continuous, and all distinct, which costs the most. The last column is a group of 0 or 1. Cox's own copy
of its rows is taken off: 8 bytes for each column, and twice that under late entry. `score` judges a Cox model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from harness import Results, mpisurv, parser, scratch, simulate, warm_up, whole_number

COLUMNS = 5  # so that a million rows are too many for `compare` to keep in memory
MODEL_ROWS = 20_000  # to which the model that is scored is fitted
TARGET = 100
GROUP = f"x{COLUMNS}"


@dataclass(frozen=True)
class Work:
    command: str
    data: str = "plain"
    options: str = ""  # where T stands for the median time

    @property
    def name(self) -> str:
        return f"{self.command} {self.options}".strip()

    @property
    def copied_bytes(self) -> int:
        """Of each row, by Cox's fit."""
        if self.command != "cox":
            return 0
        return 8 * COLUMNS * (2 if self.data == "late" else 1)


WORKS = (
    Work("km"),
    Work("km", options=f"--by {GROUP}"),
    Work("km", "weighted"),
    Work("km", "competing"),
    Work("km", "competing", f"--by {GROUP}"),
    Work("score"),
    Work("score", options="--at T"),
    Work("compare", options="--methods aft,full"),
    Work("km", "late"),
    Work("km", "late", f"--by {GROUP}"),
    Work("score", "late"),
    Work("score", "late", "--at T"),
    Work("compare", "late", "--methods aft,aft:lognormal"),
    Work("average", "late"),
    Work("aft", "late"),
    Work("cox", "late"),
)


def add_weights(file: h5py.File, random: np.random.Generator) -> None:
    file["weight"] = random.lognormal(0, 0.5, len(file["time"]))


def add_causes(file: h5py.File, random: np.random.Generator) -> None:
    """A third of the events become competing ones."""
    ended = file["event"][()] > 0
    cause = ended * np.where(random.random(len(ended)) < 1 / 3, 2, 1)
    file["event"][...] = cause == 1
    file.create_dataset("cause", data=cause.astype("u2")).attrs["labels"] = ["censored", "event", "competing"]


def add_entries(file: h5py.File, random: np.random.Generator) -> None:
    """Every row enters late, in the first half of its time."""
    time = file["time"][()]
    file["entry"] = time * random.uniform(0, 0.5, len(time))


ADDITIONS: dict[str, Callable[[h5py.File, np.random.Generator], None]] = {
    "weighted": add_weights,
    "competing": add_causes,
    "late": add_entries,
}


def cohort(path: Path, rows: int, data: str) -> Path:
    with h5py.File(simulate(path, rows, COLUMNS), "r+") as file:
        file["x"][:, -1] = file["x"][:, -1] > 0
        if data in ADDITIONS:
            ADDITIONS[data](file, np.random.default_rng(1))
        file.attrs["format_version"] = 2
        file.attrs.pop("schema", None)
    return path


def measure(data: str, works: list[Work], ranks: int, sizes: list[int], folder: Path, results: Results) -> None:
    """`sizes` are the rows of each rank."""
    small = cohort(folder / "small.h5", MODEL_ROWS, data)
    with h5py.File(small) as file:
        median = f"{np.median(file['time']):.3g}"
    model = folder / "model"
    if any(work.command == "score" for work in works):
        mpisurv("cox", small, "-o", model, "--force")
    paths = [cohort(folder / f"{rows}.h5", rows * ranks, data) for rows in sizes]

    for work in works:
        scored = [model] if work.command == "score" else []
        options = [median if word == "T" else word for word in work.options.split()]
        fewer, more = (mpisurv(work.command, *scored, path, *options, ranks=ranks) for path in paths)
        slope = (more.peak - fewer.peak) * 1e6 / (sizes[1] - sizes[0])
        results.add(f"`{work.name}`", data, ranks, slope - work.copied_bytes, TARGET, more.peak, more.seconds)


def main(arguments: list[str] | None = None) -> None:
    commands = sorted({work.command for work in WORKS})
    kinds = ["plain", *ADDITIONS]
    command = parser(__doc__)
    command.add_argument("--only", nargs="+", choices=commands, default=commands)
    command.add_argument("--data", nargs="+", choices=kinds, default=kinds)
    command.add_argument("--rows", nargs=2, type=whole_number, default=[1_000_000, 3_000_000], help="For each rank.")
    command.add_argument("--ranks", nargs="+", type=int, default=[1, 2])
    options = command.parse_args(arguments)

    results = Results(options.out, "memory")
    columns = {"Work": "", "Data": "", "Ranks": "d", "Bytes a row": ".0f", "Target": "d"}
    fewer, more = options.rows
    results.table(
        f"From {fewer:,} to {more:,} rows on each rank, with {COLUMNS} columns",
        columns | {"Peak MB": ",.0f", "Seconds": ".2f"},
        "The peak and the seconds are those of the larger run.",
    )
    warm_up()
    with scratch(options.scratch) as folder:
        for ranks in options.ranks:
            for data in options.data:
                if works := [work for work in WORKS if work.data == data and work.command in options.only]:
                    measure(data, works, ranks, options.rows, folder, results)


if __name__ == "__main__":
    main()
