"""Competing events: beside R, at sizes that R can manage, and then at full size beside our own plain fits.

A third of the simulated events are made competing ones, and the last column is made a group of 0 or 1. Rscript must be
on the PATH, with the packages survival and cmprsk. A peer that is absent, fails or runs out of time is listed, with the
reason. Its seconds are those of its fit alone, and mpisurv's include reading the file. All run on one core.

The difference is the largest gap in any one kind of answer (slopes, errors, risks or Gray's statistics), as a share of
the largest of that kind. The run fails if it passes the peer's tolerance.
"""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from harness import (
    ROOT,
    Failed,
    Results,
    best,
    mpisurv,
    parser,
    repeated,
    run,
    scratch,
    simulate,
    warm_up,
    whole_number,
)

FINE_GRAY = "cox --fine-gray"
TITLES = {"crr": "cmprsk::crr", "finegray": "finegray and coxph", "survfit": "survfit", "cuminc": "cmprsk::cuminc"}
TOLERANCES = {"crr": 1e-3, "finegray": 1e-6, "survfit": 1e-6, "cuminc": 1e-6}  # crr stops early
PEER_COLUMNS, TARGET = 5, 3


def cohort(path: Path, rows: int, columns: int) -> Path:
    """Its /cause is 0 for censoring, 1 for the event, and 2 for the competing one."""
    with h5py.File(simulate(path, rows, columns), "r+") as file:
        ended = file["event"][()] > 0
        cause = ended * np.where(np.random.default_rng(1).random(rows) < 1 / 3, 2, 1)
        file["event"][...] = cause == 1
        file["x"][:, -1] = file["x"][:, -1] > 0
        file.create_dataset("cause", data=cause.astype("u2")).attrs["labels"] = ["censored", "event", "competing"]
        file.attrs["format_version"] = 2
        file.attrs.pop("schema", None)
    return path


def without_causes(source: Path, path: Path) -> Path:
    with h5py.File(shutil.copy(source, path), "r+") as file:
        del file["cause"]
    return path


def export(path: Path) -> Path:
    """A folder of the file's arrays, as raw doubles."""
    folder = path.with_suffix(".raw")
    folder.mkdir()
    with h5py.File(path) as file:
        for name in ("x", "time", "cause"):
            np.asarray(file[name], float).tofile(folder / name)
    return folder


def answers(summary: dict[str, Any]) -> dict[str, list[float]]:
    """Ours, under the names of competing_fits.R. Risks go by cause, then group, and then time."""
    if "curves" not in summary:
        return {"slopes": [*summary["coefficients"].values()], "errors": [*summary["standard_errors"].values()]}
    readings = [at for cause in (0, 1) for curve in summary["curves"] for at in curve["incidence"][cause]["at"]]
    return {
        "risks": [at["risk"] for at in readings],
        "risk_errors": [at["standard_error"] for at in readings],
        "gray": [test["statistic"] for test in summary["gray"]["causes"].values()],
    }


def difference(ours: dict[str, list[float]], theirs: dict[str, list[float]]) -> float:
    gaps = [np.abs(np.subtract(ours[kind], values)).max() / np.abs(values).max() for kind, values in theirs.items()]
    return float(np.max(gaps))


def beside_r(folder: Path, options: Any, results: Results) -> Iterator[str]:
    """Yields the peers that disagree."""
    columns = {"Work": "", "Rows": ",", "Package": "", "Seconds": ".3f", "x mpisurv": ".1f", "Peak MB": ",.0f"}
    results.table(f"Beside R, with {PEER_COLUMNS} columns", columns | {"Difference": ".0e", "Note": ""})
    for work, rows, peers in (
        (FINE_GRAY, options.fine_gray_rows, ("crr", "finegray")),
        ("km", options.curve_rows, ("survfit", "cuminc")),
    ):
        path = cohort(folder / f"{peers[0]}.h5", rows, PEER_COLUMNS)
        raw = export(path)
        times = np.quantile(np.fromfile(raw / "time"), [0.25, 0.5, 0.75]).round(6).tolist()
        further = ["--by", f"x{PEER_COLUMNS}", "--at", ",".join(map(str, times))] if work == "km" else []
        own = repeated(partial(mpisurv, work, path, *further), seconds=4)
        results.add(f"`{work}`", rows, "mpisurv", own.seconds, 1, own.peak, None, "")
        for peer in peers:
            try:
                if not shutil.which("Rscript"):
                    raise Failed("R is not installed")
                command = ["Rscript", ROOT / "benchmarks/competing_fits.R", peer, raw, *times]
                found = repeated(partial(run, command, limit=options.limit), seconds=4)
            except Failed as failure:
                results.add(f"`{work}`", rows, TITLES[peer], None, None, None, None, f"Not run: {failure}")
                continue
            gap = difference(answers(own.summary), found.summary["answers"])
            note = f"Version {found.summary['version']}"
            if not gap <= TOLERANCES[peer]:
                note += f". DISAGREES, past {TOLERANCES[peer]:g}"
                yield TITLES[peer]
            cells = found.seconds, found.seconds / own.seconds, found.peak, gap, note
            results.add(f"`{work}`", rows, TITLES[peer], *cells)


def beside_plain(folder: Path, options: Any, results: Results) -> None:
    """Each is timed in turn with its plain ones."""
    causes = cohort(folder / "causes.h5", options.rows, options.columns)
    censored = without_causes(causes, folder / "censored.h5")
    by_group = f"km --by x{options.columns}"
    same, plain = "on the same file", "with the competing events censored"
    comparisons: dict[str, list[tuple[str, Path, str, int | None]]] = {
        FINE_GRAY: [("cox", causes, same, TARGET), ("cox", censored, plain, TARGET)],
        "km": [("km", censored, plain, None)],
        by_group: [(by_group, censored, plain, None)],
    }
    times = {"Seconds": ".2f", "Plain, s": ".2f", "x plain": ".2f", "Target": "g"}
    memory = {"Peak MB": ",.0f", "Plain, MB": ",.0f"}
    results.table(f"{options.rows:,} rows x {options.columns} columns", {"Work": "", "Plain": ""} | times | memory)
    for work, rivals in comparisons.items():
        commands = [(work, causes), *((command, path) for command, path, _, _ in rivals)]
        turns = [[mpisurv(*each) for each in commands] for _ in range(options.repeats)]
        found, *others = (best(runs) for runs in zip(*turns, strict=True))
        for (command, _, how, target), other in zip(rivals, others, strict=True):
            cells = found.seconds, other.seconds, found.seconds / other.seconds, target, found.peak, other.peak
            results.add(f"`{work}`", f"`{command}`, {how}", *cells, stages=found.summary["seconds"])


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--only", choices=("r", "plain"))
    command.add_argument("--fine-gray-rows", type=whole_number, default=3000, help="Beside R.")
    command.add_argument("--curve-rows", type=whole_number, default=20_000, help="Beside R.")
    command.add_argument("--limit", type=float, default=60, help="Seconds for a peer's whole process.")
    command.add_argument("--rows", type=whole_number, default=1_000_000)
    command.add_argument("--columns", type=int, default=50)
    command.add_argument("--repeats", type=int, default=2)
    options = command.parse_args(arguments)
    results = Results(options.out, "competing")
    warm_up()
    with scratch(options.scratch) as folder:
        disagreeing = [] if options.only == "plain" else list(beside_r(folder, options, results))
        if options.only != "r":
            beside_plain(folder, options, results)
    if disagreeing:
        raise SystemExit(f"The answers differ from those of {'; '.join(disagreeing)}.")


if __name__ == "__main__":
    main()
