"""The default method on real data: wild values, calibration, and times in whole days."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from mpisurv.censoring.kaplan_meier import kaplan_meier
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import seeded_folds
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError
from mpisurv.methods import named
from mpisurv.metrics.comparison import compare
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.studies.fitting import read_whole
from mpisurv.studies.real_data import NHANES_OPTIONS
from mpisurv.studies.study import Record, StudyPlan, StudyTable, summarised

FLCHAIN = Path(__file__).with_name("flchain.csv")
FLCHAIN_OPTIONS = TableOptions(
    time="futime", event="death", covariates=("age,sex,kappa,lambda,creatinine,mgus",), drop_missing=True, min_time=0.5
)
FRENCH_OPTIONS = TableOptions(
    time="time_days",
    covariates=("age,sex,cause",),
    exclude=("entry_days",),
    where="entry_days = 0 AND time_days > 0 AND age BETWEEN 16 AND 70",
    drop_missing=True,
)
GUARDED = ("bj", "cox", "aft")
CODES = (9999, 999, -999)  # for a missing age
COUNTS = (1, 2, 30, 300)  # of rows that get one
YEARS = {"1": 365.0, "5": 1826.0, "10": 3652.0}


def tables(plan: StudyPlan, nhanes: Path | None, french: Path | None) -> Iterator[StudyTable]:
    """Collective."""
    flchain = cohort(FLCHAIN, FLCHAIN_OPTIONS, plan.comm)
    cases = [(9999, 2)] if plan.quick else list(product(CODES, COUNTS))
    wild = plan.replicate("wild", 10, lambda random: _wild(flchain, cases, random))
    yield StudyTable(
        "wild",
        "flchain with wild ages in random rows: how often a fit is refused, and how far any other was moved",
        summarised(wild, ("method", "rows"), refused=(np.mean, "refused"), **{"standard errors": (np.max, "move")}),
    )
    clean = {"flchain": flchain} | ({"nhanes": cohort(nhanes, NHANES_OPTIONS, plan.comm)} if nhanes else {})
    lines = [{"data": name, **{each: _is_refused(each, rows) for each in GUARDED}} for name, rows in clean.items()]
    yield StudyTable("clean", "Whether clean data are refused", lines)

    errors = plan.replicate("calibration", 10, lambda random: _calibration(flchain, random))
    yield StudyTable(
        "calibration",
        "flchain, held out: the worst error of predicted survival, by decile",
        summarised(errors, ("method",), **{f"at {years} years": (np.mean, years) for years in YEARS}),
    )
    if french:
        days = first_days(cohort(french, FRENCH_OPTIONS, plan.comm))
        yield StudyTable("days", "French claims without late entry: the mean predicted survival", days)


def cohort(path: Path, options: TableOptions, comm: Comm) -> Blocks:
    """On every rank, as the data of one process. Collective."""
    x, outcomes, schema = read_whole(path, options, comm)
    return Blocks.from_arrays(x, outcomes, schema=schema)


def _is_refused(method: str, rows: Blocks) -> bool:
    try:
        named(method).screen(rows)
    except InputError:
        return True
    return False


def _wild(flchain: Blocks, cases: list[tuple[int, int]], random: np.random.Generator) -> Iterator[Record]:
    clean = {method: named(method).model(flchain)[0].slope_estimates() for method in GUARDED}
    for code, count in cases:
        x = flchain.matrix()
        x[random.choice(len(x), count, replace=False), 0] = code
        rows = Blocks.from_arrays(x, flchain.outcomes, schema=flchain.schema)
        for method, (slopes, covariance) in clean.items():
            refused = _is_refused(method, rows)
            slope = slopes[0] if refused else named(method).model(rows)[0].slope_estimates()[0][0]
            move = abs(slope - slopes[0]) / np.sqrt(covariance[0, 0])
            yield {"method": method, "rows": count, "refused": refused, "move": move}


def _calibration(flchain: Blocks, random: np.random.Generator) -> Iterator[Record]:
    trainers = {name: named(name).model for name in ("bj", "bj:constant", "cox")}
    folds = seeded_folds(flchain, 5, int(random.integers(2**31)))
    for method, standing in compare(flchain, trainers, folds, YEARS).standings.items():
        gaps = {
            years: [abs(each.predicted - each.observed) for each in groups]
            for years, groups in standing.calibration.items()
        }
        yield {"method": method, **{years: np.nanmax(gaps[years]) for years in gaps}}


def first_days(claims: Blocks) -> list[Record]:
    days = np.arange(1.0, 8)
    curve = kaplan_meier(claims.outcomes, SERIAL)
    model = named("bj").model(claims)[0]
    predictor = model.predictor(claims)
    continuous = replace(model.curve, whole_times=False)  # type: ignore[arg-type]
    return [
        {
            "day": int(day),
            "Kaplan-Meier": observed,
            "predicted": model.curve.survival(predictor, day).mean(),
            "read at the day itself": continuous.survival(predictor, day).mean(),
        }
        for day, observed in zip(days, curve.read(curve.survival, days), strict=True)
    ]
