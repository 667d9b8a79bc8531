"""Each method against its targets: time as a multiple of the floor, peak memory, and the gain from a second rank.

The floor is one read of x, one X'X and one sort of the times. It is timed between the fits, so that both meet the same
machine. Seconds are `seconds.total`, which holds all but start-up. Every time is the best of a few repeats, and every
peak the worst, with one core for each rank and the file in the page cache.
"""

from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from harness import (
    Results,
    allowance,
    best,
    floor,
    mpisurv,
    parser,
    scratch,
    side_by_side,
    simulate,
    warm_up,
    whole_number,
)


class Work(NamedTuple):
    command: str
    target: float | None = None  # multiples of the floor
    rows: int = 1_000_000
    columns: int = 50
    spread_varies: bool = False


WORK = [
    Work("average --method full", 1.7),
    Work("average --method os --blocks 4", 1.7),
    Work("average --method gei1 --blocks 4", 1.7),
    Work("average --method gei2 --blocks 4", 1.7),
    Work("average --method rc-smma", 1.7),
    Work("average --method rc-sjma"),
    Work("average --method bj", 5),
    Work("cox", 7),
    Work("aft --distribution lognormal", 3.5),
    Work("average --method bj", 15, spread_varies=True),
    Work("average --method rc-smma", None, 100_000, 200),
    Work("average --method rclma", None, 100_000, 15),
]
ON_TWO_RANKS = ("average --method bj", "average --method os --blocks 4", "cox")
TWO_RANK_ROWS = 3_000_000
TWO_RANK_SHARE = 0.9  # of what two unconnected fits gain
MEMORY = {"Peak MB": ",.0f", "Allowed MB": ",.0f", "Missed": ""}


def missed(**holds: bool) -> str:
    return ", ".join(name for name, met in holds.items() if not met)


def vary_the_spread(path: Path) -> None:
    """New outcomes, whose errors have the spread exp(x1 / 2). About 40% are censored."""
    random = np.random.default_rng(1)
    with h5py.File(path, "r+") as file:
        x = file["x"][()]
        mean = x @ (1.5 / np.arange(2, x.shape[1] + 2))
        log_time = mean + np.exp(x[:, 0] / 2) * random.standard_normal(len(x))
        limit = random.normal(0.5, 1.5, len(x))
        file["time"][:] = np.exp(np.minimum(log_time, limit))
        file["event"][:] = log_time <= limit


def against_floor(works: list[Work], path: Path, repeats: int, results: Results) -> None:
    rows, columns = works[0].rows, works[0].columns
    simulate(path, rows, columns)
    if works[0].spread_varies:
        vary_the_spread(path)
    about = f"{rows:,} rows x {columns} columns{', with a spread that varies' if works[0].spread_varies else ''}"
    times = {"Seconds": ".3f", "Floor, s": ".3f", "x floor": ".1f", "Target": "g", "Whole process, s": ".1f"}
    results.table(f"Against the floor: {about}, on one core", {"Work": ""} | times | MEMORY)
    for command, target, *_ in works:
        floors, runs = zip(*((floor(path), mpisurv(command, path)) for _ in range(repeats)), strict=True)
        found, allowed = best(runs), allowance(command, rows, 8 * columns)
        multiple = found.seconds / min(floors)
        verdict = missed(time=not target or multiple <= target, memory=found.peak <= allowed)
        cells = found.seconds, min(floors), multiple, target, found.whole, found.peak, allowed, verdict
        results.add(f"`{command}`", *cells, floors=floors, stages=[each.summary["seconds"] for each in runs])


def two_ranks(rows: int, columns: int, path: Path, repeats: int, results: Results) -> None:
    simulate(path, rows, columns)
    times = {"One rank, s": ".2f", "Two, s": ".2f", "Times as fast": ".2f", "Unconnected": ".2f", "Share": ".0%"}
    half = simulate(path.with_name("half.h5"), rows // 2, columns)
    title = f"Two ranks against one: {rows:,} rows x {columns} columns"
    caption = "Unconnected: the gain from two fits at once, of half the rows each. Memory is the larger rank's."
    results.table(title, {"Work": ""} | times | MEMORY, caption)
    for command in ON_TWO_RANKS:
        runs = defaultdict(list)
        for _ in range(repeats):  # in turn, so that all three meet the same machine
            runs["one"].append(mpisurv(command, path))
            runs["two"].append(mpisurv(command, path, ranks=2))
            runs["halves"].append(side_by_side(command, half))
        one, two, halves = map(best, runs.values())
        gain = one.seconds / two.seconds
        ceiling = one.seconds / halves.seconds
        allowed = allowance(command, rows / 2, 8 * columns)
        verdict = missed(time=gain >= TWO_RANK_SHARE * ceiling, memory=two.peak <= allowed)
        cells = one.seconds, two.seconds, gain, ceiling, gain / ceiling, two.peak, allowed, verdict
        results.add(f"`{command}`", *cells, stages=[each.summary["seconds"] for each in (one, two, halves)])


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--only", nargs="+", help="Text in the commands to time, or 'ranks' for the two-rank table.")
    command.add_argument("--rows", type=whole_number, help="In place of each command's usual size.")
    command.add_argument("--columns", type=int)
    command.add_argument("--repeats", type=int, default=3)
    options = command.parse_args(arguments)
    chosen: dict[tuple[str, int, int, bool], Work] = {}
    for work in WORK:
        if any(text in work.command for text in options.only or [""]):
            sized = work._replace(rows=options.rows or work.rows, columns=options.columns or work.columns)
            chosen.setdefault((work.command, sized.rows, sized.columns, work.spread_varies), sized)
    on_ranks = "ranks" in (options.only or ["ranks"])
    if not (chosen or on_ranks):
        command.error("No command has that text.")
    results = Results(options.out, "floor-only" if options.only else "floor")
    warm_up()
    with scratch(options.scratch) as folder:
        for _, works in groupby(chosen.values(), key=lambda work: (work.rows, work.columns, work.spread_varies)):
            against_floor(list(works), folder / "data.h5", options.repeats, results)
        if on_ranks:
            shape = options.rows or TWO_RANK_ROWS, options.columns or 50
            two_ranks(*shape, folder / "data.h5", options.repeats, results)


if __name__ == "__main__":
    main()
