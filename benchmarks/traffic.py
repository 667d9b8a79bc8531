"""Each method's MPI calls and bytes from 2 to 64 ranks, what in them grows, and a projection to a large cluster.

The ranks are threads (see counting.py), so the counts are exact and need no quiet machine. Every figure is the largest
over the ranks. Each fit is checked against one process's, with as many blocks. The rows for each rank are fixed while
the ranks double, and then the ranks are fixed while their rows grow. Small fits take other routes than large ones, so
the laws come from the two largest runs of each series: a call site's bytes go as ranks^a x rows^b, with
rows those of one rank. Where a = b = 1, one rank gets something of every row.

The projection is arithmetic, not a measurement. It takes the calls of the run with most ranks, and scales each site's
bytes by its law. A call costs log2(ranks) latencies, or one for each rank if it is all-to-all. Bytes cross at the
stated bandwidth, log2(ranks) times over in a reduction, scan or broadcast. Computing is the seconds for each row of
two real ranks here. It leaves out start-up, the file system, and ranks' contention for memory and for the network.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, astuple
from pathlib import Path

import h5py
import numpy as np
from counting import Count, Ledger, on_threads
from harness import Results, mpisurv, parser, scratch, simulate, whole_number
from threadpoolctl import threadpool_limits

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.data.rows import TILE_BYTES
from mpisurv.design.options import TableOptions
from mpisurv.methods import named
from mpisurv.model.fit import Fit
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.tables.loading import open_data

METHODS: dict[str, Callable[[Blocks], Fit]] = {
    **{f"average --method {name}": named(name).fit for name in ("bj", "full", "os", "gei2", "rc-smma")},
    "cox": named("cox").fit,
    "aft --distribution lognormal": named("aft:lognormal").fit,
}
TOLERANCE = 1e-7
GROWS = 0.5  # an exponent above which a call site is listed
CLUSTER_ROWS, CLUSTER_RANKS = 10**10, 1024
LATENCY, BANDWIDTH = 5e-6, 1e9  # seconds, and bytes a second for each rank
OVER_TREES = ("Allreduce", "Exscan", "Bcast")


def count(method: str, path: Path, ranks: int) -> list[Ledger]:
    def slopes(comm: Comm) -> Floats:
        with open_data([path], TableOptions(), comm, blocks=ranks) as blocks:
            return METHODS[method](blocks).model.slopes

    with threadpool_limits(1):
        found, ledgers = on_threads(ranks, slopes)
        if not (difference := np.abs(np.array(found) - slopes(SERIAL)).max()) < TOLERANCE:
            raise SystemExit(f"{method} on {ranks} ranks differs from one process by {difference:.1e}.")
    return ledgers


def totals(ledgers: list[Ledger]) -> list[int]:
    """Calls, bytes sent and bytes received."""
    return np.max([np.sum([astuple(each) for each in ledger.values()], 0) for ledger in ledgers], 0).tolist()


def by_site(ledgers: list[Ledger]) -> Ledger:
    sites = sorted({site for ledger in ledgers for site in ledger})
    return {
        site: Count(*np.max([astuple(ledger[site]) for ledger in ledgers if site in ledger], 0).tolist())
        for site in sites
    }


def exponents(before: Ledger, after: Ledger, factor: float) -> dict[tuple[str, str], float]:
    """Of the sites that both runs reach."""
    return {
        site: math.log(max(after[site].moved, 1) / max(before[site].moved, 1), factor)
        for site in before.keys() & after.keys()
    }


def projected(call: str, measured: Count, growth: float) -> tuple[float, float]:
    """Seconds of latency, and of transfer."""
    depth = math.log2(CLUSTER_RANKS)
    moved = measured.moved * growth * (depth if call in OVER_TREES else 1)
    calls = measured.calls + (2 * moved / TILE_BYTES if call == "Alltoall" else 0)  # rows go a tile at a time
    return calls * LATENCY * (CLUSTER_RANKS if call == "Alltoall" else depth), moved / BANDWIDTH


def in_days(path: Path) -> None:
    """Round the times up to 3,650 values, equally common."""
    with h5py.File(path, "r+") as file:
        times = file["time"][()]
        days = np.quantile(times, np.linspace(0, 1, 3651)[1:])
        file["time"][:] = days[np.searchsorted(days, times)]


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--only", default="", help="Count only the commands that contain this text.")
    command.add_argument("--rows", type=whole_number, default=50_000, help="For each rank.")
    command.add_argument("--columns", type=int, default=20)
    command.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8, 16, 32, 64], help="Two or more, rising.")
    command.add_argument("--tied", action="store_true", help="Times with 3,650 distinct values, as if in days.")
    command.add_argument("--sites", action="store_true", help="List every call site, not only those that grow.")
    options = command.parse_args(arguments)
    methods, rows = [name for name in METHODS if options.only in name], options.rows
    fewer, most = options.ranks[-2:]
    fixed = options.ranks[len(options.ranks) // 2]
    results = Results(options.out, "traffic-tied" if options.tied else "traffic")

    sites: dict[tuple[str, int, int], Ledger] = {}
    columns = {"Work": "", "Ranks": "d", "Rows for each": ",d", "MPI calls": ",d", "kB sent": ",.0f"}
    results.table(f"Traffic of the busiest rank, with {options.columns} columns", columns | {"kB received": ",.0f"})
    with scratch(options.scratch) as folder:
        for ranks, each in [*((ranks, rows) for ranks in options.ranks), (fixed, 3 * rows)]:
            path = simulate(folder / "data.h5", ranks * each, options.columns)
            if options.tied:
                in_days(path)
            for method in methods:
                ledgers = count(method, path, ranks)
                (calls, sent, received), found = totals(ledgers), by_site(ledgers)
                sites[method, ranks, each] = found
                raw = {f"{call} at {site}": asdict(counted) for (call, site), counted in found.items()}
                results.add(f"`{method}`", ranks, each, calls, sent / 1e3, received / 1e3, sites=raw)
        # The last file is still there.
        per_row = {method: mpisurv(method, path, ranks=2).seconds / (ranks * each / 2) for method in methods}

    columns = {"Work": "", "Call": "", "Site": "", "Calls": "d", "kB": ",.1f", "a": ".2f", "b": ".2f"}
    caption = f"On {most} ranks. The bytes go as ranks^a x (rows for each)^b."
    results.table("Call sites" if options.sites else "Call sites that grow", columns | {"Projected s": ".3f"}, caption)
    costs = {method: np.zeros(2) for method in methods}
    for method in methods:
        with_ranks = exponents(sites[method, fewer, rows], sites[method, most, rows], most / fewer)
        with_rows = exponents(sites[method, fixed, rows], sites[method, fixed, 3 * rows], 3)
        for site, counted in sites[method, most, rows].items():
            a, b = with_ranks.get(site), with_rows.get(site)
            # A law that was not seen is taken to be linear.
            factors = (CLUSTER_RANKS / most, a), (CLUSTER_ROWS / CLUSTER_RANKS / rows, b)
            growth = math.prod(factor ** max(1 if power is None else power, 0) for factor, power in factors)
            cost = projected(site[0], counted, growth)
            costs[method] += cost
            if options.sites or a is None or b is None or max(a, b) > GROWS:
                results.add(f"`{method}`", *site, counted.calls, counted.moved / 1e3, a, b, sum(cost))

    columns = {"Work": "", "Measured ns a row": ".0f", "Computing, s": ".1f", "Latency, s": ".2f", "Transfer, s": ".2f"}
    results.table(
        f"Projection, not a measurement: {CLUSTER_ROWS:,} rows on {CLUSTER_RANKS:,} ranks",
        columns | {"Projected s": ".1f"},
        f"With a latency of {LATENCY * 1e6:g} microseconds, and {BANDWIDTH / 1e9:g} GB/s for each rank.",
    )
    for method, (latency, transfer) in costs.items():
        computing = per_row[method] * CLUSTER_ROWS / CLUSTER_RANKS
        results.add(f"`{method}`", per_row[method] * 1e9, computing, latency, transfer, computing + latency + transfer)


if __name__ == "__main__":
    main()
