"""The sequential paper's experiment: stopping sizes and selection, under an adaptive design."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mpisurv.data.blocks import Blocks
from mpisurv.sequential.stopping import estimate_at, looks_at
from mpisurv.sequential.subjects import Subjects
from mpisurv.settings import SequentialSettings
from mpisurv.studies.charts import draw_lines
from mpisurv.studies.designs import AdaptiveDesign
from mpisurv.studies.study import Findings, Plan, Record, StudyTable, summarised

ROWS, FIRST_LOOK_PER_COLUMN, LOOKS_PER_ROUND = 20_000, 5, 32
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
            StudyTable(
                "stopping", "Stopping size N, kappa = d^2 N / (a^2 nu), and coverage of all ten coefficients", sizes
            ),
            StudyTable(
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
        waiting = {
            (method, d): SequentialSettings(d, **options) for method, options in methods.items() for d in precisions
        }
        count, held = FIRST_LOOK_PER_COLUMN * width, 0
        while waiting:
            if count + LOOKS_PER_ROUND > held:
                held = 2 * (count + LOOKS_PER_ROUND)
                blocks = Blocks.from_arrays(drawn.x[:held, :width], drawn.outcomes[:held])
                subjects = Subjects.of(blocks, np.zeros(width), np.ones(width))
            fits = subjects.fits(range(count, count := count + LOOKS_PER_ROUND))
            rules = {method: rule for (method, _), rule in waiting.items()}
            looks = {method: looks_at(subjects, fits, rule) for method, rule in rules.items()}
            for (method, d), rule in list(waiting.items()):
                if look := next((each for each in looks[method] if each.stops(rule)), None):
                    del waiting[method, d]
                    estimate, dropped = estimate_at(subjects, look, rule), ~look.selected
                    yield {
                        "method": method,
                        "d": d,
                        "N": look.subjects,
                        "kappa": (d / look.semi_axis) ** 2,
                        "covered": estimate.covers(truth[:width]),
                        "right_zeros": dropped[2:].sum() if rule.select else np.nan,
                        "wrong_zeros": dropped[:2].sum() if rule.select else np.nan,
                        "x1": estimate.slopes[0],
                        "x2": estimate.slopes[1],
                    }
