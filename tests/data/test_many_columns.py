"""Thousands of columns, through all that surrounds a fit."""

from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest

import mpisurv
from mpisurv.data.blocks import Blocks
from mpisurv.data.ranges import out_of_range
from mpisurv.design.outcomes import Outcomes
from mpisurv.model.file import load_model

pytestmark = pytest.mark.undrawn


@pytest.fixture(scope="module")
def genes(on, tmp_path_factory):
    """Their names are more than the 64 KB of an old attribute."""
    path = tmp_path_factory.mktemp("wide") / "genes.h5"
    on[1].json("simulate", "wide", path, "--rows", 60, "--columns", 4200)
    return path


def noise(path, rows, columns, events):
    random = np.random.default_rng(1)
    with h5py.File(path, "w") as file:
        file.update(x=random.normal(size=(rows, columns)), time=1 + random.random(rows), event=np.arange(rows) < events)
        file["x"].attrs["columns"] = [f"g{at}" for at in range(columns)]
    return path


def test_the_wide_design_has_the_truth_that_it_states(serial, tmp_path):
    path = tmp_path / "tall.h5"
    truth = serial.json("simulate", "wide", path, "--rows", 4000, "--columns", 30, "--censored", 0.3)["coefficients"]
    fit = serial.json("cox", path)
    assert len(fit["coefficients"]) == 30
    assert fit["events"] / 4000 == pytest.approx(0.7, abs=0.03)
    for name, estimate in fit["coefficients"].items():
        assert abs(estimate - truth.get(name, 0)) < 4 * fit["standard_errors"][name]
    with h5py.File(path) as file:
        assert np.corrcoef(file["x"][:, 6:8].T)[0, 1] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("command", ["cox", "aft", "average", "average --splines", "compare --methods cox"])
def test_a_fit_with_no_penalty_refuses_thousands_of_columns(one_or_three, genes, command):
    name, *options = command.split()
    message = one_or_three.refusal(name, genes, *options)
    assert "4,200 columns, and without a penalty the limit is 2,000" in message
    assert "--penalty stack" in message


@pytest.mark.parametrize("command", ["cox", "aft", "average"])
@pytest.mark.parametrize("rows", [20, 40])
def test_too_many_columns_for_the_events_are_named_as_the_cause(serial, tmp_path, command, rows):
    result = serial.cli(command, noise(tmp_path / "few.h5", rows, 25, 12))
    assert result.status in (2, 3)
    first = result.err.splitlines()[0]
    assert "too few" in first
    assert "--penalty stack" in first


@pytest.fixture(scope="module")
def counts():
    """Whole numbers, of which some would pass for row numbers, with words, gaps and decimals far from the ends."""
    random = np.random.default_rng(2)
    frame = pd.DataFrame(random.integers(0, 30, (24, 2100))).add_prefix("g")
    frame["g1001"] = random.permutation(24)
    frame["g1002"] = random.random(24).round(3)
    frame["g1003"] = ["low", "high"] * 12
    frame["g1004"] = frame["g1004"].mask(frame.index == 20)
    return frame.assign(time=random.integers(1, 900, 24), event=[0, 1, 1] * 8)


@pytest.mark.parametrize(("name", "ranks"), [("t.csv", 3), ("t.csv.gz", 1), ("t.parquet", 1)], indirect=["ranks"])
def test_a_wide_table_is_stored_cell_for_cell(ranks, counts, tmp_path, name):
    (counts.to_parquet if name.endswith("parquet") else counts.to_csv)(tmp_path / name, index=False)
    written = ranks.cli("convert", tmp_path / name, tmp_path / "t.h5", "--keep-missing")
    assert "g19 and 2,080 more" in " ".join(written.out.split()), written.err
    expected = counts.assign(g1003=counts["g1003"] == "low").drop(columns=["time", "event"])
    with h5py.File(tmp_path / "t.h5") as file:
        np.testing.assert_array_equal(file["x"], expected.to_numpy(float))


def test_a_wide_frame_and_names_in_a_dataset_give_one_fit(serial, counts, tmp_path):
    x = counts.drop(columns=["time", "event", "g1003", "g1004"])
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.update(x=x.to_numpy(float), time=counts["time"], event=counts["event"], columns=list(x))
    serial.json("cox", tmp_path / "t.h5", "--penalty", "ridge", "--lambda", 50, "-o", tmp_path / "fit")
    framed = mpisurv.CoxRegression(penalty="ridge", strength=50).fit(x, counts[["time", "event"]])
    np.testing.assert_allclose(framed.coef_, mpisurv.load(tmp_path / "fit").coef_, atol=1e-9)


def test_info_stays_short(serial, genes):
    text = serial.cli("info", genes).out
    assert "The other 4,180 columns" in text
    assert text.count("\n") < 40
    assert "takes up to 2,000 covariates" in serial.refusal("info", genes, "--by", "sex")


@pytest.mark.parametrize(
    "text", ["gene,A,B,C\nTP53,1.5,2,3\nEGFR,2,3,4\n", ",A,B,C\ntime,1,2,3\nevent,1,0,1\nEGFR,2,3,4\n"]
)
def test_subjects_in_columns_are_named_as_the_cause(serial, tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert "transpose it" in serial.refusal("cox", tmp_path / "t.csv")


@pytest.mark.parametrize("formula", [".", "ns(age, df = 2) + . + sex:g1"])
def test_a_lasso_needs_only_its_columns_and_minds_only_what_moves_it(one_or_three, saved, tmp_path, formula):
    random = np.random.default_rng(3)
    x = pd.DataFrame(random.normal(size=(120, 12))).add_prefix("g")
    x = x.assign(age=random.normal(60, 9, 120), sex=["f", "m"] * 60, arm=["a", "b", "c"] * 40)
    table = saved(x.assign(time=random.exponential(size=120) * np.exp(-x["g0"]), event=1))
    options = [] if formula == "." else ["--formula", formula]
    one_or_three.json(
        "cox", table, *options, "--penalty", "lasso", "--lambda", 0.25, "--adjust", "age", "-o", tmp_path / "fit"
    )
    model = load_model(tmp_path / "fit")
    assert [name for name, slope in model.coefficients.items() if slope and "age" not in name] == ["g0"]

    new = x[["g0", "g1", "g2", "age", "sex"]].assign(age=60.0).head(4)
    new.loc[1, "g2"] = 1000
    new.loc[2, "g0"] = 1000
    told = one_or_three.json("predict", tmp_path / "fit", saved(new, "new.csv"), "-o", tmp_path / "p.csv")
    predicted = pd.read_csv(tmp_path / "p.csv")
    assert predicted["out_of_range"].tolist() == [0, 0, 1, 0]
    assert "'g0'" in told["warnings"][0]
    assert "'g2'" not in told["warnings"][0]
    assert np.ptp(predicted["linear_predictor"] - model.coefficients["g0"] * new["g0"]) < 1e-9


def test_far_values_count_by_their_summed_shift():
    x = np.array([[3.0, 0, 0], [3, 3, 0], [3, 3, 3], [0, 0, 0]])  # 3 is 2 past the range
    rows = Blocks.from_arrays(x, Outcomes.unknown(4))
    far, _ = out_of_range(rows, replace(rows.schema, ranges=((0, 1),) * 3), np.array([[0.03, 0.03, -0.05]]))
    assert far.tolist() == [False, True, False, False]
