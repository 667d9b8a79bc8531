"""How the time grows with the rows, the columns and the number of nested candidates, on one core.

It should be linear in the rows, at most quadratic in the columns until the p^3 solve takes over, and flat in the
candidates. The exponents are slopes of log seconds on log size: by least squares over all the sizes, and between the
last two, where fixed costs matter least. Quick fits get the best of two runs. In the last series the columns are fixed,
the candidates are evenly spaced up to all of them, and `cox` and `aft` are given --average.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from charts import draw_growth
from harness import Failed, Results, mpisurv, parser, repeated, scratch, simulate, warm_up, whole_number

METHODS = ("average --method os --blocks 4", "average", "cox", "aft --distribution lognormal")
Arguments = Callable[[int], list[object]]  # for the fits of one size


def timed(command: str, arguments: list[object]) -> float:
    """NaN if it fails, so that one failure does not cost the other series."""
    try:
        return repeated(partial(mpisurv, command, *arguments), 1.5, 2).seconds
    except Failed as failure:
        print(f"{command} failed: {failure}", file=sys.stderr)
        return np.nan


def series(title: str, varied: str, sizes: Sequence[int], prepare: Arguments, results: Results) -> None:
    results.table(title, {varied: ",d"} | {f"`{method}`": ".3f" for method in METHODS})
    seconds = []
    for size in sizes:
        arguments = prepare(size)
        commands = [
            method + " --average" * ("--candidates" in arguments and not method.startswith("average"))
            for method in METHODS
        ]
        seconds.append([timed(command, arguments) for command in commands])
        results.add(size, *seconds[-1])
    for name, first in (("Fitted exponent", 0), ("Between the last two", -2)):
        results.add(name, *np.polyfit(np.log(sizes[first:]), np.log(seconds[first:]), 1)[0])
    draw_growth(results.tables, results.path.with_suffix(".png"))


def nested(data: Path, columns: int, count: int) -> list[object]:
    models = (" ".join(f"x{j + 1}" for j in range(columns * (model + 1) // count)) for model in range(count))
    data.with_suffix(".txt").write_text("\n".join(models))
    return [data, "--candidates", data.with_suffix(".txt")]


def up_to(most: int) -> list[int]:
    return sorted({max(1, round(most * share)) for share in (0.01, 0.03, 0.1, 0.3, 1)})


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--rows", type=whole_number, default=10_000_000, help="The most. The least is a hundredth.")
    command.add_argument("--columns", type=int, default=1000, help="Likewise.")
    options = command.parse_args(arguments)
    results = Results(options.out, "growth")
    warm_up()
    with scratch(options.scratch) as folder:
        data, rows, columns = folder / "data.h5", 50 * options.columns, max(options.columns // 10, 10)
        series("With 20 columns", "Rows", up_to(options.rows), lambda size: [simulate(data, size, 20)], results)
        widths = up_to(options.columns)
        series(f"With {rows:,} rows", "Columns", widths, lambda size: [simulate(data, rows, size)], results)
        simulate(data, rows := max(options.rows // 50, rows), columns)
        title = f"With {rows:,} rows x {columns} columns"
        series(title, "Nested candidates", up_to(columns)[-4:], partial(nested, data, columns), results)


if __name__ == "__main__":
    main()
