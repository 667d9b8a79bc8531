"""Penalised Cox fits: the lasso's path beside glmnet, adelie and scikit-survival; two ranks against one; and memory.

Every package gets the same standardised rows in memory, the same penalties, its default tolerance and one core. Its
accuracy is the most by which any fit to all rows misses the conditions of a minimum, as a share of its lambda, by a
score that is worked out here. R must have glmnet 5; the Python peers are installed into an environment of their own.
"""

import sys
from argparse import Namespace
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from harness import ROOT, Failed, Results, mpisurv, parser, repeated, run
from parts import GAIN_COLUMNS, Part, add_gain, run_parts
from peers import installed

from mpisurv.arrays import Array, Floats

PYTHON_PEERS = "adelie==1.1.52 scikit-survival==0.26.0"
CORRELATION = 0.5  # between neighbouring columns
EFFECTS = 20  # each of 0.25, with either sign


@dataclass(frozen=True)
class Case:
    rows: int
    columns: int
    folds: int
    target: float  # times the best peer's seconds
    penalties: int = 100
    falls_to: float = 0.001


CASES = (
    Case(50_000, 500, 0, 0.5),
    Case(50_000, 500, 5, 0.2),
    Case(500, 20_000, 0, 1, falls_to=0.05),
    Case(500, 20_000, 10, 0.5, falls_to=0.05),
    Case(50_000, 3000, 5, 0.7, penalties=25, falls_to=0.001 ** (24 / 49)),  # the first half of the usual grid
)


def cohort(rows: int, columns: int) -> tuple[Floats, Floats, Array]:
    """Standardised x, from the latest time back; and half of the rows are censored."""
    random = np.random.default_rng(1)
    x = random.standard_normal((columns, rows))
    for column in range(1, columns):
        x[column] = CORRELATION * x[column - 1] + np.sqrt(1 - CORRELATION**2) * x[column]
    x -= x.mean(axis=1, keepdims=True)
    x /= x.std(axis=1, keepdims=True)
    predictor = random.choice([-0.25, 0.25], EFFECTS) @ x[random.choice(columns, EFFECTS, replace=False)]
    time = random.exponential(np.exp(-predictor))
    limit = random.exponential(size=rows)
    seen = np.minimum(time, limit)
    order = np.argsort(-seen)
    return x.T[order], seen[order], (time <= limit)[order]


def scores(x: Floats, event: Array, slopes: Floats) -> Floats:
    """Over N, for rows with distinct times, from the latest back: (fits, columns)."""
    risk = np.exp(slopes @ x.T)
    hazard = np.cumsum((event / np.cumsum(risk, axis=1))[:, ::-1], axis=1)[:, ::-1]
    return (event - risk * hazard) @ x / len(x)


def violation(x: Floats, event: Array, slopes: Floats, penalties: Floats) -> float:
    pulls = scores(x, event, slopes) / penalties[: len(slopes), None]
    return float(np.where(slopes == 0, np.abs(pulls) - 1, np.abs(pulls - np.sign(slopes))).max())


def against_peers(results: Results, folder: Path, launchers: dict[str, list[object]], limit: float) -> None:
    columns = {"Rows x columns": "", "Folds": "d", "Package": "", "Seconds": ".2f", "Violation / lambda": ".2g"}
    results.table(
        "The lasso's path", columns | {"Ours / best peer": ".2f", "Target": "g", "Peak MB": ",.0f", "Note": ""}
    )
    for case in CASES:
        x, time, event = cohort(case.rows, case.columns)
        largest = np.abs(scores(x, event, np.zeros((1, case.columns)))).max()
        penalties = largest * np.geomspace(1, case.falls_to, case.penalties)
        order = np.random.default_rng(2).permutation(case.rows)
        for name, values in {"x": x[order], "time": time[order], "event": event[order], "penalties": penalties}.items():
            np.asarray(values, float).tofile(folder / name)
        fastest = np.inf
        for package, launcher in launchers.items():
            if case.folds and package == "scikit-survival":
                continue
            where = f"{case.rows:,} x {case.columns:,}", case.folds or None
            try:
                found = repeated(partial(run, [*launcher, package, folder, case.folds], limit=limit))
            except Failed as failure:
                results.add(*where, package, *[None] * 5, str(failure))
                continue
            slopes = np.fromfile(folder / "slopes").reshape(-1, case.columns)
            note = "" if len(slopes) == case.penalties else f"stopped at {len(slopes)} of {case.penalties} penalties"
            ratio = (found.seconds / fastest, case.target) if package == "mpisurv" else (None, None)
            missed = violation(x, event, slopes, penalties)
            results.add(
                *where, f"{package} {found.summary['version']}", found.seconds, missed, *ratio, found.peak, note
            )
            fastest = min(fastest, found.seconds)


def simulated(folder: Path, rows: int, columns: int) -> Path:
    mpisurv(f"simulate wide --rows {rows} --columns {columns} --force", folder / "wide.h5")
    return folder / "wide.h5"


def two_ranks(results: Results, folder: Path) -> None:
    results.table("Two ranks, from HDF5", {"Rows x columns": "", "Command": ""} | GAIN_COLUMNS)
    for rows, width in (50_000, 500), (500, 20_000):
        path = simulated(folder, rows, width)
        for command in "cox --penalty lasso", "cox --penalty stack", "average --penalty stack":
            add_gain(results, command, path, f"{rows:,} x {width:,}", f"`{command}`")


def allowance(rows: float, columns: int, working: int) -> float:
    """Megabytes, by the rule in docs/wide.md, for a rank with these rows and five folds."""
    return 400 + (rows * (4 * columns + 4 * working * (working < columns) + 2000) + 40 * working**2) / 1e6


def memory(results: Results, folder: Path) -> None:
    rows, width = 50_000, 3000
    columns = {"Command": "", "Ranks": "d", "Seconds": ".1f", "Peak MB of a rank": ",.0f", "The rule": ",.0f"}
    results.table(f"Memory at {rows:,} x {width:,}", columns)
    path = simulated(folder, rows, width)
    for command in "cox --penalty lasso", "cox --penalty stack":
        for ranks in 1, 2:
            found = mpisurv(command, path, ranks=ranks)
            allowed = allowance(rows / ranks, width, width if "stack" in command else int(0.6 * width))
            results.add(f"`{command}`", ranks, found.seconds, found.peak, allowed, stages=found.summary["seconds"])


def breast_cancer(results: Results, folder: Path, table: Path) -> None:
    results.table("Held-out concordance on DBCD, over its five folds", {"Command": "", "Concordance": ".3f"})
    for command in "cox --penalty stack", "cox --penalty lasso", "cox --penalty ridge", "average --penalty stack":
        found = []
        for fold in range(1, 6):
            mpisurv(f"{command} --exclude fold --force", table, "--where", f"fold != {fold}", "-o", folder / "fit")
            found.append(mpisurv("score", folder / "fit", table, "--where", f"fold = {fold}").summary["concordance"])
        results.add(f"`{command}`", np.mean(found), folds=found)


def launchers_of(options: Namespace) -> dict[str, list[object]]:
    """The start of each package's command line. Installs the Python peers."""
    fits = ROOT / "benchmarks/wide_fits.py"
    peers: list[object] = [installed(PYTHON_PEERS, options.environment), fits]
    in_r = [options.rscript, fits.with_suffix(".R")]
    return {"glmnet": in_r, "adelie": peers, "scikit-survival": peers, "mpisurv": [sys.executable, fits]}


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--dbcd", type=Path, metavar="CSV", help="SurvSet's DBCD: time, event, fold, and the genes.")
    command.add_argument("--rscript", default="Rscript")
    command.add_argument("--environment", type=Path, default=ROOT / "out/benchmarks/wide-env")
    command.add_argument("--limit", type=float, default=100, help="Seconds for a peer's whole process.")
    parts: dict[str, Part] = {
        "peers": lambda results, folder, options: against_peers(results, folder, launchers_of(options), options.limit),
        "ranks": lambda results, folder, _: two_ranks(results, folder),
        "memory": lambda results, folder, _: memory(results, folder),
        "dbcd": lambda results, folder, options: breast_cancer(results, folder, options.dbcd) if options.dbcd else None,
    }
    run_parts("wide", command, parts, arguments)


if __name__ == "__main__":
    main()
