"""The sequential paper's experiment: stopping sizes and selection, under an adaptive design."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.sequential.stopping import Look, estimate_at, looks_at
from mpisurv.sequential.subjects import Subjects
from mpisurv.settings import SequentialSettings
from mpisurv.studies.charts import draw_lines
from mpisurv.studies.designs import AdaptiveDesign, Draw
from mpisurv.studies.study import Record, StudyFindings, StudyPlan, StudyTable, summarised

ROWS = 20_000
FIRST_LOOK_PER_COLUMN = 5
LOOKS_PER_ROUND = 32
TRUE_COLUMNS = 2  # the first ones; the others have no effect
RULES = {"ASE as published": {"as_published": True}, "ASE": {}, "all ten": {"select": False}}


def run(plan: StudyPlan) -> StudyFindings:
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
    return StudyFindings(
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
    drawn = design.draw(random, ROWS)
    truth = np.array(design.slopes)
    yield from _stops(drawn, truth[:TRUE_COLUMNS], {"the two true": {"select": False}}, precisions)
    yield from _stops(drawn, truth, RULES, precisions)


def _stops(drawn: Draw, truth: Floats, methods: dict[str, Any], precisions: tuple[float, ...]) -> Iterator[Record]:
    """Where each method stops at each precision, on the columns that `truth` covers. They all share each fit."""
    width = len(truth)
    waiting = {(method, d): SequentialSettings(d, **options) for method, options in methods.items() for d in precisions}
    count = FIRST_LOOK_PER_COLUMN * width
    held = 0
    while waiting:
        if count + LOOKS_PER_ROUND > held:  # few rules need all the rows, so they are sorted only as they are wanted
            held = 2 * (count + LOOKS_PER_ROUND)
            blocks = Blocks.from_arrays(drawn.x[:held, :width], drawn.outcomes[:held])
            subjects = Subjects.of(blocks, np.zeros(width), np.ones(width))
        fits = subjects.fits(range(count, count + LOOKS_PER_ROUND))
        count += LOOKS_PER_ROUND
        rules = {method: rule for (method, _), rule in waiting.items()}  # a look does not depend on the precision
        looks = {method: looks_at(subjects, fits, rule) for method, rule in rules.items()}
        for (method, d), rule in list(waiting.items()):
            if look := next((each for each in looks[method] if each.stops(rule)), None):
                del waiting[method, d]
                yield {"method": method, "d": d} | _judged(subjects, look, rule, truth)


def _judged(subjects: Subjects, look: Look, rule: SequentialSettings, truth: Floats) -> Record:
    estimate = estimate_at(subjects, look, rule)
    dropped = ~look.selected
    return {
        "N": look.subjects,
        "kappa": (rule.precision / look.semi_axis) ** 2,
        "covered": estimate.covers(truth),
        "right_zeros": dropped[TRUE_COLUMNS:].sum() if rule.select else np.nan,
        "wrong_zeros": dropped[:TRUE_COLUMNS].sum() if rule.select else np.nan,
        "x1": estimate.slopes[0],
        "x2": estimate.slopes[1],
    }
