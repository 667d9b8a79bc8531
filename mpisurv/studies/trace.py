"""The trace paper's experiment: the error of the estimated matrix, against the lasso's."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from mpisurv.data.blocks import Blocks
from mpisurv.methods import TRACE
from mpisurv.studies import designs
from mpisurv.studies.charts import draw_lines
from mpisurv.studies.study import Record, StudyFindings, StudyPlan, StudyTable, summarised, widened

REPLICATIONS = {20: 10, 40: 2, 60: 1}  # by side; the larger the matrix, the less its error varies
METHODS = {
    "trace": TRACE(censoring="ipcw"),
    "lasso": TRACE(penalty="lasso", censoring="ipcw"),
    "Buckley-James": TRACE(),
}


def run(plan: StudyPlan) -> StudyFindings:
    sides = (6,) if plan.quick else tuple(REPLICATIONS)
    sizes = (100, 200) if plan.quick else (300, 900, 2100)
    found = []
    for errors, censored, side in product(designs.ERROR_LAWS, (0.2,) if plan.quick else (0.2, 0.4), sides):
        setting = {"errors": errors, "censored": censored, "d": side}
        found += plan.replicate(
            f"{errors} errors, {censored:.0%} censored, d = {side}",
            REPLICATIONS.get(side, 1),
            partial(_errors, setting, sizes),
        )
    means = summarised(found, ("errors", "censored", "d", "n", "method"), error=(np.mean, "error"))
    tables = []
    figures = {}
    for errors in designs.ERROR_LAWS:
        lines = [line | {"series": f"{line['method']}, d = {line['d']}"} for line in means if line["errors"] == errors]
        caption = f"Frobenius error with {errors} errors. Estimating zero would score {np.sqrt(5):.2f}"
        tables.append(StudyTable(errors, caption, widened(lines, ("censored", "d", "n"), "method", "error")))
        figures[errors] = partial(
            draw_lines,
            lines=[line for line in lines if line["method"] != "Buckley-James"],
            title=f"Frobenius error, with {errors} errors",
            x="n",
            y="error",
            panels=["censored"],
            series="series",
            log="xy",
        )
    return StudyFindings("AFT trace regression: the paper's simulations", tables, dict(figures))


def _errors(setting: Record, sizes: tuple[int, ...], random: np.random.Generator) -> Iterator[Record]:
    side = setting["d"]
    design = designs.trace((side, side), setting["errors"], setting["censored"], int(random.integers(2**31)))
    for rows in sizes:
        drawn = design.draw(random, rows)
        blocks = Blocks.from_arrays(drawn.x, drawn.outcomes, images=drawn.images)
        for method, fitter in METHODS.items():
            if method == "Buckley-James" and side > 40:  # not one of the paper's, and slow
                continue
            yield setting | {
                "n": rows,
                "method": method,
                "error": np.linalg.norm(fitter.fit(blocks).theta - design.theta),
            }
