# mypy: disable-error-code="import-untyped"
"""The real cohorts of `prediction.py`, each with its seeded folds and the time at which it is scored."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from harness import ROOT

from mpisurv.arrays import Bools, Ints
from mpisurv.design.outcomes import Outcomes
from mpisurv.studies.real_data import NHANES_MONTHS, NHANES_TERMS

FOLDS, SEED = 5, 1
NAMES = ("nhanes", "flchain", "pbc", "french")


@dataclass(frozen=True)
class Cohort:
    name: str
    x: pd.DataFrame
    outcomes: Outcomes
    folds: Ints  # repeats x rows: the fold that holds each row out
    time: float  # of the Brier score and the calibration
    unit: str

    @property
    def y(self) -> pd.DataFrame:
        return pd.DataFrame({"time": self.outcomes.time, "event": self.outcomes.event})

    def splits(self) -> list[tuple[int, Bools]]:
        """For each fit, its repeat and the rows that it holds out."""
        return [(repeat, folds == fold) for repeat, folds in enumerate(self.folds) for fold in range(FOLDS)]


def nhanes(path: Path | str) -> Cohort:
    table = pd.read_csv(path).rename(columns={"time_months": "time"})
    return cohort_of("nhanes", table, NHANES_TERMS, NHANES_MONTHS, "months", repeats=1)


def flchain() -> Cohort:
    table = pd.read_csv(ROOT / "data/flchain.csv").rename(columns={"futime": "time", "death": "event"})
    return cohort_of("flchain", table, "age sex kappa lambda creatinine mgus", 3650, "days", repeats=3)


def pbc() -> Cohort:
    table = pd.read_csv(ROOT / "data/pbc.csv")
    table["event"] = table["status"] == 2
    return cohort_of("pbc", table, "age bili albumin protime edema", 1825, "days", repeats=10)


def french(path: Path | str) -> Cohort:
    """The claims that were observed from their first day, since the learners take no late entry."""
    table = pd.read_csv(path).rename(columns={"time_days": "time"})
    table = table.query("entry_days == 0 and 16 <= age <= 70")
    # A third of the claims have no job type, and the four called "other" have 70 between them.
    jobs = table["job_type"].fillna("not given").replace(r"^other \d+$", "other", regex=True)
    terms = "age sex cause job_type underwriting_type"
    return cohort_of("french", table.assign(job_type=jobs), terms, 14, "days", repeats=1)


def cohort_of(name: str, table: pd.DataFrame, terms: str, time: float, unit: str, repeats: int) -> Cohort:
    """Of the complete rows with a positive time."""
    columns = terms.split()
    rows = table[[*columns, "time", "event"]].dropna().query("time > 0").reset_index(drop=True)
    outcomes = Outcomes(rows["time"].to_numpy(float), rows["event"].to_numpy(bool))
    return Cohort(name, rows[columns], outcomes, dealt(outcomes.event, repeats), time, unit)


def dealt(event: Bools, repeats: int) -> Ints:
    """Folds that each get their share of the events."""
    random = np.random.default_rng(SEED)
    folds = np.empty((repeats, len(event)), np.int64)
    for each in folds:
        order = np.lexsort((random.random(len(event)), event))
        each[order] = np.arange(len(event)) % FOLDS
    return folds
