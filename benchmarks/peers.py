"""mpisurv beside other packages: the same data, the same one core, and a check that the answers agree.

Python peers are installed into an environment of their own. R's must be there already, with the packages survival and
rms, and Spark needs Java. A peer that is absent, fails or runs out of time is listed, with the reason.

A peer's seconds are those of its fit alone, with its data already in memory and in its own form. mpisurv's include
reading an HDF5 file from the page cache, the checks, the tests and the curves. Both get the best of up to three runs,
and no run starts once theirs have taken 8 s. The floor is one read of x, one X'X and one sort.

The difference is the largest gap between two slopes, each for one standard deviation of its column, as a share of the
largest such slope; or the largest relative gap between two standard errors, if that is more. For an average it is
the largest candidate that is compared. The run fails if a difference passes the peer's tolerance.

NHANES is the table of docs/studies.md. The French claims are `freptftempdis` of R's CASdatasets, as a CSV file with the
columns time_days, event, entry_days, age, sex and cause. Few peers take late entry, so `french` has the claims
that were observed from their first day, and `french-late` has them all.
"""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from charts import draw_peers
from harness import (
    ROOT,
    Failed,
    Results,
    Run,
    floor,
    mpisurv,
    parser,
    repeated,
    run,
    scratch,
    simulate,
    warm_up,
    whole_number,
)

from mpisurv.studies.real_data import NHANES_TERMS


class Peer(NamedTuple):
    title: str
    ours: str  # the command that does the same work
    needs: str = ""  # pip's arguments; none for R
    tolerance: float = 1e-4  # looser for those that stop early
    late_entry: bool = False


FULL, BJ, LOGNORMAL = "average --method full", "average", "aft --distribution lognormal"
PEERS = {
    "ipcridge": Peer("scikit-survival IPCRidge, one fit", FULL, "scikit-survival==0.28.0"),
    "sklearn": Peer("scikit-learn, each candidate", FULL, "scikit-learn==1.9.1 scikit-survival==0.28.0"),
    "bj": Peer("R rms::bj, one fit", BJ, tolerance=0.05),
    "coxdev": Peer("coxdev with L-BFGS", "cox", "coxdev==0.4.1", 1e-2, late_entry=True),
    "rust-cox": Peer("survival (Rust) coxph_fit_raw", "cox", "survival==2.0.0", late_entry=True),
    # Its wheel lacks a symbol of the maths library, so it is built from source.
    "coxstream": Peer("coxstream", "cox", "coxstream==0.3.0 --no-binary coxstream"),
    "coxph": Peer("R coxph", "cox", late_entry=True),
    "rust-aft": Peer("survival (Rust) survreg_fit", LOGNORMAL, "survival==2.0.0"),
    "survreg": Peer("R survreg", LOGNORMAL),
    "lifelines": Peer("lifelines LogNormalAFTFitter", LOGNORMAL, "lifelines==0.30.3", 1e-2, late_entry=True),
    "spark": Peer("Spark AFTSurvivalRegression", "aft --distribution weibull", "pyspark==4.3.0 pandas pyarrow", 1e-2),
}
PBC = Peer("lifelines CoxPHFitter", "cox", PEERS["lifelines"].needs, 1e-3)
PBC_TERMS = ("age", "bili", "albumin", "edema", "protime", "stage")

CLAIMS = "--time time_days --covariates age,sex,cause --where"
USABLE = "time_days > entry_days and age between 16 and 70"
NHANES = f"--time time_months --covariates {','.join(NHANES_TERMS.split())} --categorical race --drop-missing --where"
TABLES = {  # the option that gives each, and how to convert it
    "nhanes": ("nhanes", [*NHANES.split(), "time_months > 0"]),
    "french": ("french", [*CLAIMS.split(), f"entry_days = 0 and {USABLE}"]),
    "french-late": ("french", [*CLAIMS.split(), f"entry_days >= 0 and {USABLE}", "--entry", "entry_days"]),
}
FIT_ALONE = ("moments", "arranging", "fitting")  # the stages that do what a peer's fit does
DATA = ("simulated", *TABLES, "pbc")
COLUMNS = {"Work": "", "Package": "", "Standard errors": "", "Seconds": ".3f", "x floor": ".1f", "x mpisurv": ".1f"}
COLUMNS |= {"Whole process, s": ".2f", "Peak MB": ",.0f", "Difference": ".0e", "Note": ""}


@cache
def launcher(needs: str, environment: Path) -> list[object]:
    """The command that runs a peer, once it is installed."""
    if not needs:
        if not shutil.which("Rscript"):
            raise Failed("R is not installed")
        return ["Rscript", ROOT / "benchmarks/peer_fits.R"]
    return [installed(needs, environment), ROOT / "benchmarks/peer_fits.py"]


def installed(needs: str, environment: Path) -> Path:
    """The environment's Python, once it has these packages."""
    python = environment / "bin/python"
    steps: list[list[Any]] = [] if python.exists() else [[sys.executable, "-m", "venv", environment]]
    for step in [*steps, [python, "-m", "pip", "install", "--quiet", *needs.split()]]:
        if (done := subprocess.run(step, capture_output=True, text=True)).returncode:
            raise Failed("it could not be installed: " + done.stderr.strip().rpartition("\n")[2])
    return python


def export(path: Path, folder: Path) -> dict[str, float]:
    """The file's arrays as raw doubles, which any peer can read. Returns each column's standard deviation."""
    folder.mkdir()
    with h5py.File(path) as file:
        for name in file.keys() & {"x", "time", "event", "entry"}:
            np.asarray(file[name], float).tofile(folder / name)
        return dict(zip(file["x"].attrs["columns"], np.std(file["x"], axis=0), strict=True))


def difference(ours: dict[str, Any], theirs: dict[str, Any], spreads: dict[str, float]) -> float:
    fit, spread = ours.get("largest_model", ours["coefficients"]), np.array(list(spreads.values()))
    slopes = np.array([fit[name] for name in spreads])
    gaps = np.abs((slopes - theirs["slopes"]) * spread) / np.abs(slopes * spread).max()
    if theirs["errors"] and "standard_errors" in ours:  # Buckley-James has several formulas, so not there
        errors = np.array([ours["standard_errors"][name] for name in spreads])
        gaps = np.append(gaps, np.abs(theirs["errors"] / errors - 1))
    return float(gaps.max())


def compare(
    title: str,
    ours: Sequence[object],
    peers: dict[str, Peer],
    theirs: Sequence[object],
    spreads: dict[str, float],
    unit: float | None,
    options: Any,
    results: Results,
) -> None:
    """One table. `ours` and `theirs` are the arguments that give each side the data, and `unit` is the floor."""

    def add(work: str, package: str, found: Run, errors: bool, gap: float | None, note: str, **raw: object) -> None:
        # Without a floor, it is the whole processes that are compared.
        ratios = (found.seconds / unit, found.seconds / own.seconds) if unit else (None, found.whole / own.whole)
        cells = "yes" if errors else "no", found.seconds, *ratios, found.whole, found.peak, gap, note
        results.add(work, package, *cells, **raw)

    results.table(title, COLUMNS, f"The floor is {unit:.3g} s." if unit else "`x mpisurv` is of the whole process.")
    for command, group in groupby(peers.items(), key=lambda named: named[1].ours):
        own, work = repeated(partial(mpisurv, command, *ours)), f"`{command}`"
        errors = any(key.endswith("standard_errors") for key in own.summary)
        stages = own.summary["seconds"]
        alone = 0 if command.startswith("average") else sum(stages.get(stage, 0) for stage in FIT_ALONE)
        add(work, "mpisurv", own, errors, None, f"The fit alone: {alone:.3f} s" if alone else "", stages=stages)
        for name, peer in group:
            try:
                fit = [*launcher(peer.needs, options.environment), name, *theirs]
                found = repeated(partial(run, fit, limit=options.limit))
            except Failed as failure:
                results.add(work, peer.title, *[None] * (len(COLUMNS) - 3), f"Not run: {failure}")
                continue
            gap = difference(own.summary, found.summary, spreads)
            agrees = gap <= peer.tolerance
            note = f"Version {found.summary.get('version') or peer.needs.split()[0].split('=')[-1]}"
            if not agrees:
                note += f". DISAGREES, past {peer.tolerance:g}"
            add(work, peer.title, found, bool(found.summary["errors"]), gap, note, agrees=agrees, fit=found.summary)


def on_file(name: str, path: Path, chosen: Sequence[str], options: Any, results: Results) -> None:
    raw = path.with_suffix(".raw")
    spreads, unit = export(path, raw), min(floor(path) for _ in range(3))
    late, rows = (raw / "entry").exists(), (raw / "time").stat().st_size // 8
    if peers := {key: peer for key, peer in PEERS.items() if key in chosen and (peer.late_entry or not late)}:
        compare(
            f"{name}: {rows:,} rows x {len(spreads)} columns", [path], peers, [raw], spreads, unit, options, results
        )


def measure(name: str, folder: Path, options: Any, results: Results) -> None:
    if name == "pbc":
        table = ROOT / "data/pbc.csv"
        ours = [table, *f"--event status --event-value 2 --drop-missing --covariates {','.join(PBC_TERMS)}".split()]
        cells = np.genfromtxt(table, delimiter=",", names=True)
        spreads = {term: float(np.nanstd(cells[term])) for term in PBC_TERMS}
        compare("pbc, from CSV", ours, {"lifelines": PBC}, [table, *PBC_TERMS], spreads, None, options, results)
    elif name == "simulated":
        usual = [peer for peer in options.peers if peer not in options.smaller]
        for rows, peers in ((options.rows, usual), (options.rows // 10, options.smaller)):
            if peers:
                on_file(name, simulate(folder / f"{rows}.h5", rows, options.columns), peers, options, results)
    elif table := getattr(options, TABLES[name][0]):
        mpisurv("convert", table, folder / "data.h5", *TABLES[name][1])
        on_file(name, folder / "data.h5", options.peers, options, results)
    else:
        print(f"\n{name} was not run. Give your copy of the table with --{TABLES[name][0]}.")


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--data", nargs="+", choices=DATA, default=DATA)
    command.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    command.add_argument("--smaller", nargs="+", choices=PEERS, default=[], help="Give these a tenth of --rows.")
    command.add_argument("--rows", type=whole_number, default=1_000_000, help="Of the simulated data.")
    command.add_argument("--columns", type=int, default=50)
    command.add_argument("--nhanes", type=Path, metavar="CSV")
    command.add_argument("--french", type=Path, metavar="CSV")
    command.add_argument("--limit", type=float, default=240, help="Seconds for a peer's whole process.")
    command.add_argument("--environment", type=Path, default=ROOT / "out/benchmarks/peers-env")
    options = command.parse_args(arguments)
    warm_up()
    disagreeing = []
    for name in options.data:
        results = Results(options.out, f"peers-{name}")
        with scratch(options.scratch) as folder:
            measure(name, folder, options, results)
        if checked := [row for rows in results.tables.values() for row in rows if "agrees" in row]:
            worst = max(checked, key=lambda row: row["Difference"])
            results.say(f"\nThe largest difference is {worst['Difference']:.1e}, from {worst['Package']}.")
            draw_peers(results.tables, results.path.with_suffix(".png"))
            disagreeing += [f"{row['Package']} on {name}" for row in checked if not row["agrees"]]
    if disagreeing:
        raise SystemExit(f"The answers differ from those of {'; '.join(disagreeing)}.")


if __name__ == "__main__":
    main()
