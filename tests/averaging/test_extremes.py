"""Wild values that move a fit are refused, and no others."""

import numpy as np
import pandas as pd
import pytest
from samples import FLCHAIN, FLCHAIN_OUTCOME, simulated, write_hdf5

import mpisurv
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.model.extremes import wild_rows

OPTIONS = (*FLCHAIN_OUTCOME, "--min-time", 0.5)


@pytest.fixture
def with_ages(tmp_path):
    def write(code, rows):
        table = pd.read_csv(FLCHAIN)[["futime", "death", "age", "sex", "kappa"]]
        table.loc[rows, "age"] = code
        table.to_csv(tmp_path / "wild.csv", index=False)
        return tmp_path / "wild.csv"

    return write


@pytest.mark.parametrize("command", ["average", "cox", "aft"])
@pytest.mark.parametrize(("code", "count", "parted"), [(9999, 1, "cox"), (999, 300, "average"), (-999, 30, "aft")])
def test_a_code_for_missing_is_refused(on, with_ages, command, code, count, parted):
    message = on[3 if command == parted else 1].refusal(command, with_ages(code, 5 + 26 * np.arange(count)), *OPTIONS)
    assert f"Column 'age' has wild values in {count} row" in message
    assert f"first {code} in row 6; the rest lie from 50 to 101" in message
    assert f"--missing-value {code} " in message


def test_a_spread_that_varies_does_not_hide_one(serial, with_ages):
    assert "'age' has wild values" in serial.refusal("average", with_ages(-999, [5]), *OPTIONS)


def test_each_remedy_works(serial, with_ages, tmp_path):
    path = with_ages(9999, [5, 700])
    clean = serial.json("cox", FLCHAIN, *OPTIONS, "--covariates", "age,sex,kappa")["coefficients"]["age"]
    mended = serial.json("cox", path, *OPTIONS, "--missing-value", 9999, "--drop-missing")
    assert mended["coefficients"]["age"] == pytest.approx(clean, abs=0.001)
    kept = serial.json("cox", path, *OPTIONS, "--keep-extremes")["coefficients"]
    assert kept["age"] < clean / 20

    serial.json("convert", path, tmp_path / "plain.h5", *OPTIONS)
    serial.json("convert", path, tmp_path / "kept.h5", *OPTIONS, "--keep-extremes")
    assert serial.json("cox", tmp_path / "plain.h5", "--keep-extremes")["coefficients"] == kept
    assert serial.json("cox", tmp_path / "kept.h5")["coefficients"] == kept

    assert "'age' has wild values" in serial.refusal("compare", path, *OPTIONS)
    assert "'age' has wild values" in serial.refusal("cox", path, *OPTIONS, "--formula", "log(age) + sex")
    assert "'I(1/(age - 49.999))' has wild" in serial.refusal(
        "aft", FLCHAIN, *OPTIONS, "--formula", "I(1/(age - 49.999))"
    )
    assert serial.json("average", path, *OPTIONS, "--method", "full")["converged"]  # as in its paper


@pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")
def test_a_logarithm_tames_a_skewed_column():
    x, time, event = simulated(500, [0.5])
    x[0], time[0], event[0] = 7, np.exp(2), True
    y = {"time": time, "event": event}
    with pytest.raises(mpisurv.InputError, match=r"row 0 \(counting from 0\).*`keep_extremes=True`"):
        mpisurv.CoxRegression().fit(np.exp(x), y)
    logged = mpisurv.CoxRegression(formula="log(x1)").fit(np.exp(x), y)
    assert logged.coef_[0] < -0.3
    assert "move the fit by under 2 standard errors" in logged.summary().warnings[-1]
    assert abs(mpisurv.CoxRegression(keep_extremes=True).fit(np.exp(x), y).coef_[0]) < 0.05


def test_one_that_moves_nothing_is_kept_and_named(one_or_three, tmp_path):
    x, time, event = simulated(1000, [1.0])
    x[-1], event[-1] = 99999, False
    found = one_or_three.json("aft", write_hdf5(tmp_path / "d.h5", x, time, event))
    assert found["rows"] == 1000
    assert "first 99999 in row 1000" in found["warnings"][0]


BULK = np.random.default_rng(0).uniform(-1, 1, 1000)


@pytest.mark.parametrize("factor", [1, -3e-7, 1e9])
@pytest.mark.parametrize(
    ("column", "wild"),
    [
        pytest.param(np.append(BULK, 13), 1, id="thirteen times as far"),
        pytest.param(np.append(BULK, 9), 0, id="nine times"),
        pytest.param(np.append(BULK, [999, -999, 1e30]), 3, id="several codes"),
        pytest.param(np.append(BULK, [99] * 100), 100, id="under a tenth of the rows"),
        pytest.param(np.append(BULK, [99] * 120), 0, id="a second population"),
        pytest.param(np.append(np.zeros(1000), [1] * 3), 0, id="a rare flag"),
        pytest.param(np.r_[np.zeros(1000), BULK[:30], [99] * 20], 0, id="mostly zeros"),
        pytest.param(np.exp(8 * BULK), 0, id="skewed"),
    ],
)
def test_what_is_wild(column, wild, factor):
    rows = Blocks.from_arrays(factor * column[:, None], Outcomes.unknown(len(column)))
    assert sum(np.count_nonzero(marked) for _, marked in wild_rows(rows)) == wild
