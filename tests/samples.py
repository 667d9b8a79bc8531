"""Data for the tests."""

import csv
import json
from pathlib import Path

import h5py
import numpy as np

from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.methods import AVERAGE

ROOT = Path(__file__).parent.parent
PBC, FLCHAIN = ROOT / "data/pbc.csv", ROOT / "data/flchain.csv"
PBC_OUTCOME = ("--event", "status", "--event-value", "2")
INPUTS = ROOT / "tests/inputs"
FLCHAIN_OUTCOME = ("--time", "futime", "--event", "death")
SIX = ("--covariates", "edema,bili,stage,albumin,age,alk.phos")
R = json.loads((ROOT / "tests/expected/survival.json").read_text())
INFERENCE = json.loads((ROOT / "tests/expected/inference.json").read_text())["cases"]

# Eight rows with a tie, censoring between events, and late entry.
B = {"time": [2, 3, 3, 5, 7, 8, 10, 12], "event": [1, 1, 1, 0, 1, 1, 0, 1], "x": [1, 0, 1, 1, 0, 1, 0, 0]}
B_Z, B_ENTRY, B_G = [3, 1, 4, 1, 5, 2, 6, 2], [0, 0, 0, 0, 4, 4, 6, 0], list("abbaabba")


def write_table(path, **columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return {name: [row[at] for row in rows] for at, name in enumerate(header)}


def numbers(cells):
    return np.array([float(cell or "nan") for cell in cells])


def write_hdf5(path, x, time, event, storage=None, **vectors):
    """The least that the layout asks for, as a user would write it from another language."""
    x = np.reshape(x, (len(time), -1))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=x, **(storage or {})).attrs["columns"] = [f"x{j + 1}" for j in range(x.shape[1])]
        file.update(time=time, event=event, **vectors)
        if vectors.keys() & {"weight", "count", "cluster", "survey_stratum", "offset"}:
            file.attrs["format_version"] = 2
    return path


def simulated(rows, slopes, seed=0, censoring=1.0):
    """x, time and event, with standard normal x and errors. A larger `censoring` censors fewer rows."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, len(slopes)))
    log_time, log_censoring = x @ slopes + random.standard_normal(rows), random.normal(censoring, 2, rows)
    return x, np.exp(np.minimum(log_time, log_censoring)), log_time <= log_censoring


def fit(x, time, event, entry=None, **settings):
    return AVERAGE(**settings).fit(Blocks.from_arrays(x, Outcomes(time, event, entry)))


def share(comm, *arrays):
    """A rank's contiguous piece of each array."""
    return [None if array is None else np.array_split(np.asarray(array), comm.size)[comm.rank] for array in arrays]


def reference_cohort(name):
    """pbc or flchain, with the further columns that expected/inference.json describes, as a frame."""
    import pandas as pd

    table = pd.read_csv(ROOT / f"data/{name}.csv")
    row = np.arange(1, len(table) + 1)
    table = table.assign(w=0.5 + row % 7 / 4, family=(row - 1) // 3)
    if name == "pbc":
        times = {"untied": table.time + row / 1024, "years": table.time // 365 + 1}
        others = {"death": (table.status == 2) * 1, "logbili": np.log(table.bili), "off": table.edema / 2}
        return table.assign(**times, **others, set=(row - 1) // 4)
    times = {"years": table.futime // 365 + 1, "entry": 365 * table.age, "exit": 365 * table.age + table.futime}
    cause = table.death * table.chapter.map({"Circulatory": 1, "Neoplasms": 2}).fillna(3).astype(int)
    return table.assign(**times, male=(table.sex == "M") * 1, off=table.mgus / 4, psu=row % 5, cause=cause)
