"""Each command's MPI calls and bytes from 2 to 64 ranks, what in them grows, and a projection to a large cluster.

The ranks are threads (see counting.py), so the counts are exact and need no quiet machine. Every figure is the largest
over the ranks. Each result is checked against one process's. The rows for each rank are fixed while the ranks double,
and then the ranks are fixed while their rows grow. Small fits take other routes than large ones, so the laws come from
the two largest runs of each series: a call site's bytes go as ranks^a x rows^b, with rows those of one rank.
Where a = b = 1, one rank gets something of every row. Where a = 2, it gets something of every pair of ranks.

The projection is arithmetic, not a measurement. It takes the calls of the run with most ranks, and scales each site's
bytes by its law. A call costs log2(ranks) latencies, or one for each rank if it is all-to-all. Bytes cross at the
stated bandwidth, log2(ranks) times over in a reduction, scan or broadcast. Computing is the seconds for each row of
two real ranks here. It leaves out start-up, the file system, and ranks' contention for memory and for the network.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from counting import Count, Ledger, command_on_threads
from harness import Results, mpisurv, parser, scratch, whole_number
from pyarrow import csv, parquet

from mpisurv.data.rows import TILE_BYTES


@dataclass(frozen=True)
class Work:
    command: str  # in which DATA, MODEL and OUT stand for files. MODEL is Cox's, fitted to DATA.
    roles: str = ""  # the options with which the table is converted to DATA
    share: float = 1  # of the usual rows, for a slow command
    tolerance: float = 1e-6

    @property
    def name(self) -> str:
        words = [word for word in self.command.split() if word not in ("DATA", "MODEL", "-o", "OUT")]
        return " ".join([*words, *self.roles.split()])


SURVEY = "--weights weight --cluster village --survey-strata region"
COMPETING = "--event cause --event-value 1 --censored-value 0"
WORKS = [
    *(Work(f"average DATA --method {name} --blocks RANKS") for name in ("bj", "full", "os", "gei2", "rc-smma")),
    Work("average DATA --splines"),
    Work("average DATA --spread auto", "--time uneven"),
    Work("average DATA", SURVEY),
    Work("average DATA", COMPETING),
    Work("cox DATA"),
    Work("cox DATA", "--time day"),
    Work("cox DATA", "--time ended"),
    Work("cox DATA --covariates arm"),
    Work("cox DATA", "--weights weight"),
    Work("cox DATA", "--cluster family"),
    Work("cox DATA", SURVEY),
    Work("cox DATA", "--strata set"),
    Work("cox DATA", "--entry entry --id person"),
    Work("cox DATA", COMPETING),
    Work("cox DATA --fine-gray", COMPETING),
    Work("cox DATA --formula ns(x1,df=3)+x2*arm"),
    Work("cox DATA --average --splines"),
    Work("cox DATA --residuals -o OUT"),
    Work("aft DATA --distribution lognormal"),
    Work("aft DATA", "--entry entry --cluster family"),
    Work("aft DATA --residuals -o OUT"),
    Work("km DATA --by arm --mean-to 1"),
    Work("km DATA --by arm", "--entry entry"),
    Work("km DATA --by arm", COMPETING),
    Work("km DATA --by arm", SURVEY),
    Work("km DATA --by arm", "--cluster family"),
    Work("km DATA --by arm", "--time ended"),
    Work("info DATA --by arm"),
    Work("score MODEL DATA --at 1"),
    Work("score MODEL DATA --at 1", SURVEY),
    Work("score MODEL DATA --at 1", COMPETING),
    Work("score MODEL DATA --at 1", "--strata region --cluster family"),
    Work("score MODEL DATA --at 1", "--covariates arm"),
    Work("score MODEL DATA --at 0.4", "--time ended"),
    Work("compare DATA --methods cox,bj --folds 2 --at 1"),
    Work("compare DATA --methods cox,aft --folds 2 --at 1", "--cluster family"),
    Work("compare DATA --methods cox,aft --folds 2 --at 1", "--cluster region"),
    Work("predict MODEL DATA --at 1 -o OUT"),
    Work("convert TABLE OUT --covariates x1,x2,arm --id person --cluster family"),
    Work("cox TABLE --covariates x1,x2,arm"),
    *(Work(f"cox DATA --penalty lasso --folds 2 --route {route}", share=0.2) for route in ("rows", "gather")),
    Work("cox DATA --penalty lasso --folds 2 --route sums", "--time day", share=0.2),
    Work("average DATA --penalty stack --folds 2 --route sums", share=0.1),
    Work("scan DATA --adjust arm"),
    *(Work(f"trace IMAGES --route {route}", share=0.01, tolerance=1e-4) for route in ("gram", "gather")),
    Work("sequential DATA --precision 0.3"),
]
UNCOMPARED = ("seconds", "ranks", "blocks", "provenance", "iterations", "bytes", "files", "figure_files")
IMAGE_SHAPE = "4x4"
GROWS = 0.5  # an exponent above which a call site is listed,
LISTED_BYTES = 10_000  # if it moves this much
CLUSTER_ROWS, CLUSTER_RANKS = 10**10, 1024
LATENCY, BANDWIDTH = 5e-6, 1e9  # seconds, and bytes a second for each rank
OVER_TREES = ("Allreduce", "Exscan", "Bcast")

Site = tuple[str, str]  # an MPI call, and where it is made


def cohort(rows: int, columns: int) -> pa.Table:
    """With a column for every role. A family's rows lie anywhere, and so do a matched set's."""
    random = np.random.default_rng(1)
    x = random.normal(size=(rows, columns))
    arm = random.integers(3, size=rows)
    predictor = 0.5 * x[:, 0] - 0.3 * x[:, 1] + 0.2 * arm
    error = random.normal(size=rows)
    due = np.exp(predictor + error)
    censoring = random.exponential(4, rows)
    time = np.minimum(due, censoring)
    event = due <= censoring
    village = random.integers(rows // 50, size=rows)
    return pa.table(
        {
            **{f"x{at}": column for at, column in enumerate(x.T, 1)},
            "arm": np.array(["a", "b", "c"])[arm],
            "time": time,
            "day": np.ceil(100 * time),
            "ended": np.minimum(time, 0.5),  # which most rows share
            "uneven": time * np.exp(0.3 * x[:, 0] * error),  # whose spread depends on x1
            "entry": time * random.random(rows) * (random.random(rows) < 0.5),
            "event": event,
            "cause": event * random.integers(1, 3, rows),
            "weight": random.uniform(0.5, 2, rows),
            "person": np.arange(rows),
            "family": random.integers(rows // 3, size=rows),
            "set": random.permutation(rows) // 4,
            "village": village,
            "region": village % 5,
        }
    )


def command_line(work: Work, folder: Path, ranks: int, rows: int, columns: int) -> list[str]:
    """For so many `rows` in all. Writes the files that it reads."""
    words = work.command.split()
    names = {"TABLE": "table.parquet", "DATA": "data.h5", "IMAGES": "images.h5", "MODEL": "model"}
    files = {word: str(folder / name) for word, name in names.items()}
    files["OUT"] = str(folder / {"predict": "out.csv", "convert": "out.h5"}.get(words[0], "out"))
    if "IMAGES" in words:
        command_on_threads(1, ["simulate", "trace", files["IMAGES"], "--rows", str(rows), "--shape", IMAGE_SHAPE])
    else:
        parquet.write_table(cohort(rows, columns), files["TABLE"], row_group_size=rows // ranks)
    if "DATA" in words:
        covariates = ",".join([*(f"x{at + 1}" for at in range(columns)), "arm"])
        roles = work.roles.split()
        if "--covariates" not in roles:
            roles += ["--covariates", covariates]
        command_on_threads(1, ["convert", files["TABLE"], files["DATA"], *roles])
    if "MODEL" in words:
        command_on_threads(1, ["cox", files["DATA"], "-o", files["MODEL"]])
    line = [(files | {"RANKS": str(ranks)}).get(word, word) for word in words]
    return [*line, "--force"] if "OUT" in words else line


def count(work: Work, line: list[str], ranks: int) -> list[Ledger]:
    expected = _results(command_on_threads(1, line)[0], line)
    summary, ledgers = command_on_threads(ranks, line)
    found = _results(summary, line)
    for name, values in expected.items():
        if name not in found or not _are_close(found[name], values, work.tolerance):
            raise SystemExit(f"`{work.name}` on {ranks} ranks differs from one process in {name}.")
    return ledgers


def _are_close(found: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, np.ndarray):
        return np.allclose(found, expected, tolerance, tolerance, equal_nan=True)
    return math.isclose(found, expected, rel_tol=tolerance, abs_tol=tolerance)  # far quicker, for a long summary


def _results(summary: dict[str, Any], line: list[str]) -> dict[str, Any]:
    """The numbers of the summary, and of any file with a line for each row."""
    found = dict(_numbers(summary, "summary"))
    if line[0] == "convert":
        with h5py.File(line[2]) as file:
            return found | {name: dataset[()] for name, dataset in file.items() if dataset.dtype.kind in "fi"}
    if "-o" in line:
        output = Path(line[line.index("-o") + 1])
        table = csv.read_csv(output / "residuals.csv" if output.is_dir() else output)
        return found | {name: table[name].to_numpy() for name in table.column_names}
    return found


def _numbers(value: Any, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, int | float):
        yield name, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in UNCOMPARED:
                yield from _numbers(item, f"{name}.{key}")


def _most(counts: list[Count]) -> Count:
    return Count(*np.max([astuple(each) for each in counts], axis=0).tolist())


def totals(ledgers: list[Ledger]) -> Count:
    def of_rank(ledger: Ledger) -> Count:
        summed = Count(*np.sum([astuple(each) for each in ledger.values()], axis=0).tolist())
        summed.largest = max(each.largest for each in ledger.values())
        return summed

    return _most([of_rank(ledger) for ledger in ledgers])


def by_site(ledgers: list[Ledger]) -> Ledger:
    sites = sorted({site for ledger in ledgers for site in ledger})
    return {site: _most([ledger[site] for ledger in ledgers if site in ledger]) for site in sites}


def exponents(before: Ledger, after: Ledger, factor: float) -> dict[Site, float]:
    """Of the sites that both runs reach."""
    return {
        site: math.log(max(after[site].moved, 1) / max(before[site].moved, 1), factor)
        for site in before.keys() & after.keys()
    }


def projected(call: str, measured: Count, growth: float) -> float:
    """Seconds of latency and transfer, if its bytes grow by this factor."""
    depth = math.log2(CLUSTER_RANKS)
    moved = measured.moved * growth
    if call in OVER_TREES:
        moved *= depth
    if call != "Alltoall":
        return measured.calls * depth * LATENCY + moved / BANDWIDTH
    calls = measured.calls + 2 * moved / TILE_BYTES  # rows go a tile at a time
    return calls * CLUSTER_RANKS * LATENCY + moved / BANDWIDTH


def _growth(factor: float, exponent: float | None) -> float:
    """A law that was not seen is taken to be linear."""
    return factor ** (1 if exponent is None else max(exponent, 0))


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--only", nargs="+", default=[""], help="Count only the works that contain such a text.")
    command.add_argument("--rows", type=whole_number, default=10_000, help="For each rank.")
    command.add_argument("--columns", type=int, default=3, help="Two or more, besides a factor of three levels.")
    command.add_argument("--ranks", type=int, nargs="+", default=[2, 32, 64], help="Two or more, rising.")
    command.add_argument("--sites", action="store_true", help="List every call site, not only those that grow.")
    command.add_argument("--project", action="store_true", help="Also time two real ranks, for the projection.")
    options = command.parse_args(arguments)
    fewer, most = options.ranks[-2:]
    results = Results(options.out, "traffic")

    columns = {"Work": "", "Ranks": "d", "Rows for each": ",d", "MPI calls": ",d"}
    columns |= {"kB sent": ",.0f", "kB received": ",.0f", "kB of the largest call": ",.0f"}
    results.table("Traffic of the busiest rank", columns)
    growing = []
    projections = []
    for work in (work for work in WORKS if any(text in work.name for text in options.only)):
        rows = round(options.rows * work.share)
        sites: dict[tuple[int, int], Ledger] = {}
        for ranks, each in [*((ranks, rows) for ranks in options.ranks), (fewer, 2 * rows)]:
            with scratch(options.scratch) as folder:
                line = command_line(work, folder, ranks, ranks * each, options.columns)
                ledgers = count(work, line, ranks)
                if options.project and (ranks, each) == (most, rows):
                    seconds_a_row = mpisurv("", *line, ranks=2).seconds / (ranks * each / 2)
            sites[ranks, each] = by_site(ledgers)
            raw = {f"{call} at {site}": asdict(counted) for (call, site), counted in sites[ranks, each].items()}
            total = totals(ledgers)
            kilobytes = [size / 1e3 for size in (total.sent, total.received, total.largest)]
            results.add(f"`{work.name}`", ranks, each, total.calls, *kilobytes, sites=raw)

        with_ranks = exponents(sites[fewer, rows], sites[most, rows], most / fewer)
        with_rows = exponents(sites[fewer, rows], sites[fewer, 2 * rows], 2)
        waiting = 0.0
        for site, counted in sites[most, rows].items():
            a = with_ranks.get(site)
            b = with_rows.get(site)
            growth = _growth(CLUSTER_RANKS / most, a) * _growth(CLUSTER_ROWS / CLUSTER_RANKS / rows, b)
            waiting += projected(site[0], counted, growth)
            grows = a is None or b is None or max(a, b) > GROWS
            if options.sites or (grows and counted.moved >= LISTED_BYTES):
                growing.append((f"`{work.name}`", *site, counted.calls, counted.moved / 1e3, a, b))
        if options.project:
            computing = seconds_a_row * CLUSTER_ROWS / CLUSTER_RANKS
            projections.append((f"`{work.name}`", computing, waiting, computing + waiting))

    columns = {"Work": "", "Call": "", "Site": "", "Calls": "d", "kB": ",.1f", "a": ".2f", "b": ".2f"}
    caption = f"On {most} ranks. The bytes go as ranks^a x (rows for each)^b."
    results.table("Call sites" if options.sites else "Call sites that grow", columns, caption)
    for cells in growing:
        results.add(*cells)
    if projections:
        results.table(
            f"Projection, not a measurement: {CLUSTER_ROWS:,} rows on {CLUSTER_RANKS:,} ranks",
            {"Work": "", "Computing, s": ".1f", "Communicating, s": ".1f", "Projected s": ".1f"},
            f"With a latency of {LATENCY * 1e6:g} microseconds, and {BANDWIDTH / 1e9:g} GB/s for each rank.",
        )
        for projection in projections:
            results.add(*projection)


if __name__ == "__main__":
    main()
