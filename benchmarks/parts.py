"""What the benchmarks of many columns share: parts that can be run alone, and the gain from a second rank."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from pathlib import Path

from harness import Results, best, mpisurv, scratch, side_by_side, warm_up

Part = Callable[[Results, Path, Namespace], None]  # takes a scratch folder, and the options
GAIN_COLUMNS = {"One rank, s": ".2f", "Two, s": ".2f", "Times as fast": ".2f", "Two unconnected runs": ".2f"}


def run_parts(name: str, command: ArgumentParser, parts: Mapping[str, Part], arguments: list[str] | None) -> None:
    command.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = command.parse_args(arguments)
    results = Results(options.out, name)
    warm_up()
    with scratch(options.scratch) as folder:
        for part in options.only:
            parts[part](results, folder, options)


def add_gain(results: Results, command: str, path: Path, *labels: str) -> None:
    """A line of the labels, and then GAIN_COLUMNS."""
    runs = [(mpisurv(command, path), mpisurv(command, path, ranks=2), side_by_side(command, path)) for _ in range(2)]
    one, two, apart = (best(each) for each in zip(*runs, strict=True))
    cells = one.seconds, two.seconds, one.seconds / two.seconds, 2 * one.seconds / apart.seconds
    results.add(*labels, *cells, stages=[one.summary["seconds"], two.summary["seconds"]])
