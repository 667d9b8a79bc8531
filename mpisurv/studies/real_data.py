"""Both papers' analyses of real data: repeated splits into training and test rows."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from mpisurv.censoring.ipcw import ipc_weights
from mpisurv.data.blocks import Blocks
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError
from mpisurv.methods import named
from mpisurv.metrics.scores import Judge
from mpisurv.parallel.comm import SERIAL
from mpisurv.studies import distributed, scalable
from mpisurv.studies.charts import draw_boxes
from mpisurv.studies.fitting import fit_line, read_whole
from mpisurv.studies.study import Record, StudyFindings, StudyPlan, StudyTable, summarised

PBC = Path(__file__).with_name("pbc.csv")
PBC_TERMS = ("edema", "bili", "stage", "albumin", "age", "alk.phos")
NHANES_TERMS = (
    "rdw mchc mch age monocyte_count sbp3 sbp1 sbp2 max_inflation_level monocyte_pct basophil_count "
    "mean_platelet_volume basophil_pct race total_cholesterol hba1c rbc_count"
)
NHANES_OPTIONS = TableOptions(
    time="time_months",
    covariates=tuple(NHANES_TERMS.split()),
    categorical=("race",),
    where="time_months > 0",
    drop_missing=True,
)
BY_BLOCK = [method for method in distributed.METHODS if method not in ("full", "bj")]
NHANES_TEST_ROWS = 1000
NHANES_MONTHS = 96.0


def pbc(plan: StudyPlan) -> StudyFindings:
    """The 276 complete rows. The paper scores against the synthetic response, which depends on the unit of time."""
    x, outcomes, schema = read_whole(
        PBC, TableOptions(event="status", event_value=("2",), id="id", drop_missing=True), plan.comm
    )
    columns = [schema.columns.index(name) for name in PBC_TERMS]
    schema = schema.keeping(PBC_TERMS)
    x = x[:, columns]
    response = ipc_weights(outcomes, SERIAL) * np.log(outcomes.time)

    def split(random: np.random.Generator) -> Iterator[Record]:
        for size in (150, 200):
            training, test = np.split(random.permutation(len(x)), [size])
            data = Blocks.from_arrays(x[training], outcomes[training], schema=schema)
            judge = Judge.of(outcomes[test], SERIAL)
            for method in scalable.METHODS:
                predicted = fit_line(data, method)(x[test])
                error = np.mean((response[test] - predicted) ** 2)
                concordance = judge.concordance(-predicted).harrell.value
                yield {"training": size, "method": method, "MSE": error, "concordance": concordance}

    found = plan.replicate("splits", 100, split)
    lines = summarised(
        found,
        ("training", "method"),
        mean=(np.mean, "MSE"),
        median=(np.median, "MSE"),
        sd=(np.std, "MSE"),
        concordance=(np.mean, "concordance"),
    )
    boxes = partial(draw_boxes, found=found, title="PBC, on held-out rows", panels=["training"])
    return StudyFindings(
        "Scalable model averaging: the PBC data",
        [
            StudyTable(
                "pbc", "Held-out squared error against the paper's synthetic response, and Harrell's concordance", lines
            )
        ],
        {"mse": partial(boxes, value="MSE"), "concordance": partial(boxes, value="concordance")},
    )


def nhanes(plan: StudyPlan, table: Path) -> StudyFindings:
    x, outcomes, schema = read_whole(table, NHANES_OPTIONS, plan.comm)
    if len(x) < 3 * NHANES_TEST_ROWS:
        raise InputError(f"{table} has {len(x):,} complete rows, too few for this study. See docs/studies.md.")
    methods = [
        (1, "full"),
        *((count, method) for count in (2, 3) for method in BY_BLOCK),
        (1, "rc-smma"),
        (1, "bj"),
    ]

    def split(random: np.random.Generator) -> Iterator[Record]:
        test, training = np.split(random.permutation(len(x)), [NHANES_TEST_ROWS])
        judge = Judge.of(outcomes[test], SERIAL)
        held_out = Blocks.from_arrays(x[test], outcomes[test], schema=schema)
        for count, method in methods:
            model, _ = named(method).model(Blocks.in_blocks(x[training], outcomes[training], count, schema))
            predictor = model.predictor(held_out)
            yield {
                "method": f"{method}, K = {count}" if count > 1 else method,
                "MSPE": np.mean((np.log(held_out.outcomes.time) - predictor.linear) ** 2),
                "concordance": judge.concordance(model.risk(predictor)).harrell.value,
                "Brier": judge.brier(model.curve.survival(predictor, NHANES_MONTHS), NHANES_MONTHS).value,
                "diverged": not model.converged,
            }

    found = plan.replicate("splits", 100, split)
    means = {name: (np.mean, name) for name in ("MSPE", "concordance", "Brier", "diverged")}
    caption = (
        f"{len(x):,} rows. Held-out means: squared error against the observed log times, Harrell's concordance, the "
        f"Brier score at {NHANES_MONTHS:g} months, and the share of fits that did not converge"
    )
    boxes = partial(draw_boxes, found=found, title="NHANES, on held-out rows", panels=[])
    return StudyFindings(
        "Distributed model averaging: the NHANES data",
        [StudyTable("nhanes", caption, summarised(found, ["method"], **means, median_MSPE=(np.median, "MSPE")))],
        {
            "mspe": partial(boxes, value="MSPE", log=True),
            "concordance": partial(boxes, value="concordance"),
            "brier": partial(boxes, value="Brier"),
        },
    )
