"""Fits inside a replication, on one process."""

import time
from dataclasses import dataclass
from pathlib import Path

from mpisurv.arrays import Floats
from mpisurv.averaging.pipeline import solve
from mpisurv.data.blocks import Blocks
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import Schema
from mpisurv.methods import named
from mpisurv.model.fit import Remarks
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.tables.loading import open_data


@dataclass(frozen=True)
class FittedLine:
    """Averaged coefficients, and what it took to find them."""

    intercept: float
    slopes: Floats
    converged: bool
    milliseconds: float

    def __call__(self, x: Floats) -> Floats:
        return self.intercept + x @ self.slopes


def fit_line(blocks: Blocks, method: str) -> FittedLine:
    """`method` is a name as `compare` takes it, such as gei1:as-published."""
    started = time.perf_counter()
    remarks = Remarks()
    fitter = named(method)
    problem, weighed = solve(fitter.prepared(blocks), fitter.settings, remarks)
    level, slopes = problem.scaling.unscaled(weighed.averaged)
    intercept = level - float(problem.scaling.centre @ slopes)
    return FittedLine(intercept, slopes, remarks.converged, milliseconds=1e3 * (time.perf_counter() - started))


def read_whole(path: Path, options: TableOptions, comm: Comm) -> tuple[Floats, Outcomes, Schema]:
    """A small table, on every rank. Collective."""
    whole = []
    if comm.is_root:
        with open_data([path], options, SERIAL) as blocks:
            whole.append((blocks.matrix(), blocks.outcomes, blocks.schema))
    return comm.broadcast(whole)[0]
