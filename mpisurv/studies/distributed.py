"""The first paper's simulations: distributed methods against the pooled fit."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mpisurv.data.blocks import Blocks
from mpisurv.studies import designs
from mpisurv.studies.charts import draw_lines
from mpisurv.studies.fitting import fit_line
from mpisurv.studies.study import Record, StudyFindings, StudyPlan, StudyTable, grouped, summarised, widened

PUBLISHED = ("full", "os", "gei1:as-published", "gei2:as-published")
METHODS = (*PUBLISHED, "gei2", "bj")
# Each is the rows, the blocks, R2 and the columns.
TIMED = ((4096, 2, 0.5, 20), (8192, 2, 0.5, 20), (8192, 4, 0.5, 20), (8192, 4, 0.9, 20), (8192, 4, 0.9, 30))


def run(plan: StudyPlan) -> StudyFindings:
    r2s = (0.1, 0.5) if plan.quick else tuple(np.arange(1, 10) / 10)
    sizes = (2048, 4096) if plan.quick else (2048, 4096, 8192, 16384, 32768)
    rows = 2048 if plan.quick else 8192

    def against_r2(random: np.random.Generator) -> Iterator[Record]:
        for censored in (0.4, 0.6):
            for r2 in r2s:
                yield from _errors(random, rows, 4, float(r2), 20, censored)

    def against_rows(random: np.random.Generator) -> Iterator[Record]:
        for censored in (0.4, 0.6):
            for size in sizes:
                yield from _errors(random, size, 4, 0.5, 20, censored)

    def timed(random: np.random.Generator) -> Iterator[Record]:
        for setting in TIMED:
            yield from _errors(random, *setting, 0.4)

    by_r2 = _with_ratios(plan.replicate("R2", 100, against_r2), "R2")
    by_rows = _with_ratios(plan.replicate("rows", 100, against_rows), "N")
    setting = ("N", "K", "R2", "columns")
    times = summarised(plan.replicate("timing", 20, timed), (*setting, "method"), ms=(np.median, "ms"))
    title = "MSPE as a ratio to that of full"
    papers = partial(draw_lines, y="ratio", panels=["censored"])
    return StudyFindings(
        "Distributed model averaging: the paper's simulations",
        [
            StudyTable(
                "mspe",
                f"Mean squared error against the true mean (MSPE), at N = {rows} and K = 4",
                widened(by_r2, ("censored", "R2"), "method", "MSPE"),
            ),
            StudyTable("ratio-by-r2", title, widened(by_r2, ("censored", "R2"), "method", "ratio")),
            StudyTable(
                "ratio-by-rows", f"{title}, at R2 = 0.5", widened(by_rows, ("censored", "N"), "method", "ratio")
            ),
            StudyTable(
                "diverged",
                "Share of fits that did not converge, at R2 = 0.5",
                widened(by_rows, ("censored", "N"), "method", "diverged"),
            ),
            StudyTable(
                "milliseconds",
                "Median milliseconds for a fit, with all K blocks on one process",
                widened(times, setting, "method", "ms"),
            ),
        ],
        {
            "ratio-by-r2": partial(
                papers, lines=[line for line in by_r2 if line["method"] in PUBLISHED], title=title, x="R2"
            ),
            "ratio-by-rows": partial(
                papers, lines=[line for line in by_rows if line["method"] in PUBLISHED], title=title, x="N", log="x"
            ),
            "mspe": partial(draw_lines, lines=by_r2, title="MSPE", x="R2", y="MSPE", panels=["censored"], log="y"),
        },
    )


def _errors(
    random: np.random.Generator, rows: int, blocks: int, r2: float, columns: int, censored: float
) -> Iterator[Record]:
    """`columns` counts the intercept, as the paper does."""
    drawn = designs.distributed(r2, censored, columns - 1).draw(random, rows)
    data = Blocks.in_blocks(drawn.x, drawn.outcomes, blocks)
    setting = {"censored": censored, "N": rows, "K": blocks, "R2": r2, "columns": columns}
    for method in METHODS:
        line = fit_line(data, method)
        error = np.mean((line(drawn.x) - drawn.mean) ** 2)
        yield setting | {"method": method, "MSPE": error, "diverged": not line.converged, "ms": line.milliseconds}


def _with_ratios(found: list[Record], key: str) -> list[Record]:
    """Each method's means, with its MSPE over that of the first method, which is the pooled fit."""
    means = summarised(found, ("censored", key, "method"), MSPE=(np.mean, "MSPE"), diverged=(np.mean, "diverged"))
    return [
        line | {"ratio": line["MSPE"] / group[0]["MSPE"]}
        for group in grouped(means, "censored", key).values()
        for line in group
    ]
