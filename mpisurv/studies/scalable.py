"""The second paper's simulations: averaging over singular components against averaging over subsets."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from mpisurv.averaging.candidates import MAX_SUBSET_TERMS
from mpisurv.averaging.components import raw_components
from mpisurv.averaging.pipeline import solve
from mpisurv.data.blocks import Blocks
from mpisurv.methods import named
from mpisurv.model.fit import Remarks
from mpisurv.studies import designs
from mpisurv.studies.charts import draw_boxes, draw_lines
from mpisurv.studies.fitting import fit_line
from mpisurv.studies.study import Record, StudyFindings, StudyPlan, StudyTable, summarised, widened

NINE = ("rc-sjma", "rc-smma", "rclma", "wlsma", "rclma:saic", "rclma:sbic", "rclma:equal", "rclma:aic", "rclma:bic")
PUBLISHED = tuple(f"{method}:as-published" for method in NINE)
METHODS = (*PUBLISHED, "rc-sjma", "rc-smma", "bj")


def run(plan: StudyPlan) -> StudyFindings:
    errors = plan.replicate("examples 1 and 2", 200, _errors)
    ratios = plan.replicate(
        "example 3", 100, partial(_loss_ratios, (100, 400) if plan.quick else (100, 200, 400, 800, 1600))
    )
    timings = plan.replicate("timing", 5, partial(_timings, (4, 8) if plan.quick else (5, 8, 10, 12, 15, 18, 20)))
    means = [
        line | {"setting": f"n={line['n']},{line['censored']:.0%}"}
        for line in summarised(errors, ("example", "method", "n", "censored"), MSE=(np.mean, "MSE"))
    ]
    # The box can hold the truth, and then the least loss is zero. So the paper's mean of ratios is infinite.
    losses = summarised(
        ratios, ("n", "method"), loss=(np.mean, "loss"), least=(np.mean, "least"), median_ratio=(np.median, "ratio")
    )
    mean_ratios = [line | {"ratio": line["loss"] / line["least"]} for line in losses]
    times = summarised(timings, ("method", "p"), ms=(np.median, "ms"))
    tables = [
        StudyTable(
            f"example-{example}",
            f"Example {example}: mean squared error against the true mean, by rows and censoring",
            widened([line for line in means if line["example"] == example], ["method"], "setting", "MSE"),
        )
        for example in (1, 2)
    ]
    figures = {
        f"example-{example}": partial(
            draw_boxes,
            found=[record for record in errors if record["example"] == example],
            title=f"Example {example}",
            value="MSE",
            panels=["n", "censored"],
            log=True,
        )
        for example in (1, 2)
    }
    ratio_title = "Example 3: the mean loss over the mean least loss in the box"
    return StudyFindings(
        "Scalable model averaging: the paper's simulations",
        [
            *tables,
            StudyTable("example-3", ratio_title, mean_ratios),
            StudyTable(
                "milliseconds", "Median milliseconds for a fit of 300 rows, by p", widened(times, ["method"], "p", "ms")
            ),
        ],
        {
            **figures,
            "example-3": partial(draw_lines, lines=mean_ratios, title=ratio_title, x="n", y="ratio", log="x"),
            "milliseconds": partial(
                draw_lines, lines=times, title="Time for a fit of 300 rows", x="p", y="ms", log="y"
            ),
        },
    )


def _errors(random: np.random.Generator) -> Iterator[Record]:
    for example, rows, censored in product((1, 2), (100, 200), (0.35, 0.5)):
        drawn = designs.scalable(example, censored).draw(random, rows)
        data = Blocks.from_arrays(drawn.x, drawn.outcomes)
        for method in METHODS:
            error = np.mean((fit_line(data, method)(drawn.x) - drawn.mean) ** 2)
            yield {"example": example, "n": rows, "censored": censored, "method": method, "MSE": error}


def _loss_ratios(sizes: tuple[int, ...], random: np.random.Generator) -> Iterator[Record]:
    for rows in sizes:
        drawn = designs.scalable(3, 0.5).draw(random, rows)
        for method in PUBLISHED[:2]:
            problem, weighed = solve(Blocks.from_arrays(drawn.x, drawn.outcomes), named(method).settings, Remarks())
            components = raw_components(problem.loss, problem.scaling)
            vectors = problem.scaling.design(drawn.x) @ components.basis
            best = np.clip(drawn.mean @ vectors / components.effects, 0, 1)  # the vectors are orthonormal
            ours, least = (
                np.sum((vectors @ (weights * components.effects) - drawn.mean) ** 2)
                for weights in (weighed.weights, best)
            )
            yield {"n": rows, "method": method, "loss": ours, "least": least, "ratio": ours / max(least, 1e-12)}


def _timings(sizes: tuple[int, ...], random: np.random.Generator) -> Iterator[Record]:
    """p counts the intercept."""
    for size in sizes:
        drawn = designs.scalable(1, 0.35, size - 1).draw(random, 300)
        for method in PUBLISHED:
            is_limited = method in ("rclma:as-published", "wlsma:as-published")  # Mallows' weights over all subsets
            if size - 1 <= MAX_SUBSET_TERMS or not is_limited:
                yield {
                    "p": size,
                    "method": method,
                    "ms": fit_line(Blocks.from_arrays(drawn.x, drawn.outcomes), method).milliseconds,
                }
