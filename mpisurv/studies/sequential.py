"""The sequential paper's experiment: stopping sizes and selection, under an adaptive design."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mpisurv.cox.stopping import Rule, Subjects
from mpisurv.studies.charts import draw_lines
from mpisurv.studies.designs import AdaptiveDesign
from mpisurv.studies.study import Findings, Plan, Record, Table, summarised

ROWS, FIRST_LOOK_PER_COLUMN = 20_000, 5
RULES = {"ASE as published": {"as_published": True}, "ASE": {}, "all ten": {"select": False}}


def run(plan: Plan) -> Findings:
    precisions = (0.6,) if plan.quick else (0.3, 0.4, 0.5, 0.6)
    found = sorted(
        plan.replicate("stopping", 500, partial(_replicate, precisions)),
        key=lambda record: (record["method"], record["d"]),
    )
    keys = ("method", "d")
    sizes = summarised(
        found, keys, N=(np.mean, "N"), sd=(np.std, "N"), kappa=(np.mean, "kappa"), coverage=(np.mean, "covered")
    )
    means = {name: (np.mean, name) for name in ("right_zeros", "wrong_zeros", "x1", "x2")}
    return Findings(
        "Sequential Cox estimation: the paper's simulations",
        [
            Table("stopping", "Stopping size N, kappa = d^2 N / (a^2 nu), and coverage of all ten coefficients", sizes),
            Table(
                "selection",
                "Zeros found rightly (of 8) and wrongly (of 2), and the estimates of -1.2 and 2",
                summarised(found, keys, **means),
            ),
        ],
        {
            "sizes": partial(draw_lines, lines=sizes, title="Mean stopping size", x="d", y="N", log="y"),
            "coverage": partial(draw_lines, lines=sizes, title="Coverage of the 95% set", x="d", y="coverage"),
        },
    )


def _replicate(precisions: tuple[float, ...], random: np.random.Generator) -> Iterator[Record]:
    design = AdaptiveDesign()
    drawn, truth = design.draw(random, ROWS), np.array(design.slopes)
    for width, methods in ((2, {"the two true": {"select": False}}), (len(truth), RULES)):
        # The rules share each fit. The finest precision is the last to stop.
        waiting = {(method, d): Rule(d, **options) for method, options in methods.items() for d in precisions}
        count, held = FIRST_LOOK_PER_COLUMN * width, 0
        while waiting:
            if count > held:
                held = 2 * count
                subjects = Subjects.of(
                    drawn.x[:held, :width], drawn.outcomes[:held], None, np.zeros(width), np.ones(width)
                )
            best = subjects.fit(count)
            looks = {
                method: subjects.look(count, best, rule)
                for method, rule in {key[0]: rule for key, rule in waiting.items()}.items()
            }
            for (method, d), rule in list(waiting.items()):
                if rule.stops(look := looks[method]):
                    del waiting[method, d]
                    estimate, dropped = subjects.estimate(look, rule), ~look.selected
                    yield {
                        "method": method,
                        "d": d,
                        "N": count,
                        "kappa": (d / look.semi_axis) ** 2,
                        "covered": estimate.covers(truth[:width]),
                        "right_zeros": dropped[2:].sum() if rule.select else np.nan,
                        "wrong_zeros": dropped[:2].sum() if rule.select else np.nan,
                        "x1": estimate.slopes[0],
                        "x2": estimate.slopes[1],
                    }
            count += 1
