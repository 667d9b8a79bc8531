"""What a formula means, against R's `model.matrix`; and what is said of one that means nothing."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from samples import PBC, PBC_OUTCOME, ROOT, write_hdf5, write_table

import mpisurv
from mpisurv.data.designing import designed
from mpisurv.design.formula import parse
from mpisurv.design.options import TableOptions
from mpisurv.design.schema import Schema
from mpisurv.errors import InputError
from mpisurv.numerics.splines import SplineBasis
from mpisurv.tables.loading import open_data

R = json.loads((ROOT / "tests/expected/formulas.json").read_text())
FEW = ["age", "sex", "edema", "bili", "albumin", "alk.phos", "stage"]


@pytest.fixture(scope="module")
def few(on, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    pd.read_csv(PBC).dropna()[["time", "status", *FEW]].to_csv(folder / "few.csv", index=False)
    on[1].json("convert", folder / "few.csv", folder / "few.h5", *PBC_OUTCOME)
    return folder / "few.h5"


def built(comm, path, formulas):
    found = []
    for formula in formulas:
        with open_data([path], TableOptions(formula=(formula,)), comm) as rows:
            rows = designed(rows, splines=False)
            found.append((rows.schema, comm.concatenate(rows.matrix())))
    return found


def test_terms_and_columns_are_those_of_r(one_or_three, few):
    for (formula, expected), (schema, x) in zip(
        R["columns"].items(), one_or_three.run(built, few, list(R["columns"]))[-1], strict=True
    ):
        assert schema.names == expected["terms"], formula
        assert [re.sub(r"\[(.*?)\](?=:|$)", r"\1", column) for column in schema.columns] == expected["names"], formula
        assert np.sin(np.arange(1, len(x) + 1)) @ x == pytest.approx(expected["sums"], rel=1e-9, abs=1e-9), formula
        assert Schema.from_json(schema.to_json()).terms == schema.terms
        json.loads(schema.to_json(), parse_constant=pytest.fail)


def test_knots_on_a_boundary_move_inside_as_in_r_4_3(serial, tmp_path):
    x = np.r_[np.zeros(40), np.arange(1.0, 62)]
    path = write_hdf5(tmp_path / "zeros.h5", x, np.arange(101) * 37 % 101 + 1, np.ones(101))
    assert serial.json("cox", path, "--formula", "ns(x1, 4)")["knots"] == {"ns(x1, 4)": [0, 11 / 8, 11, 36, 61]}


def test_a_bend_is_a_natural_spline_through_ones_and_zeros():
    from scipy.interpolate import CubicSpline

    knots = [1e6 + 0.1, 1e6 + 0.2, 1e6 + 3, 1e6 + 40]
    x = np.linspace(knots[0], knots[-1], 50)
    found = np.empty((2, 50))
    SplineBasis.bends(knots).evaluate(x, found)
    assert pytest.approx(CubicSpline(knots, np.eye(4)[:, 1:3], bc_type="natural")(x), abs=1e-9) == found.T


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("age + poly(bili, 2)", "at character 7 ('poly(bili, 2)'): there is no function 'poly'. For a curve"),
        ("Surv(time, status) ~ age", "Give only the right-hand side"),
        ("time ~ age", "character 6 ('~ age')"),
        ("age + strata(sex)", "Give --strata"),
        ("(age + sex)^2", "Write a power as I(x^2)"),
        ("age/bili", "Write a ratio as I(a/b)"),
        ("I(age > 50)", "For a threshold, write cut("),
        ("age - 1", "the intercept cannot be removed"),
        ("age + 1:bili", "Leave the 1 out"),
        ("0 + age", "the intercept cannot be removed"),
        ("age +", "at its end: a column is missing"),
        ("", "at its end: a column is missing"),
        ("log(age", "at its end: ')' is missing"),
        ("alk phos", "between backticks"),
        ("`alk phos", "never closed"),
        ("age \N{MINUS SIGN} sex", "character 5"),
        ("I(exp(age))", "character 3"),
        ("log(2)", "the same for every row"),
        ("I(__import__('os').getpid())", "within arithmetic, the functions are"),
        ("ns(age, df = 2.5)", "df must be a whole number from 1 to 100"),
        ("ns(age, df = Inf)", "df must be a whole number"),
        ("ns(age, 3, 4)", "by its name"),
        ("ns(age, intercept = TRUE)", "the arguments are 'df', 'knots', 'Boundary.knots'"),
        ("ns(age, df = 4, knots = 50)", "those knots make df = 2"),
        ("ns(age, knots = quantile(age))", "a number, a quoted word"),
        ("cut(age)", "needs its breaks"),
        ("cut(age, c(1, 1, 2))", "must all differ"),
        ("cut(age, 3, labels = c('a', 'b'))", "a label for each of the 3 intervals"),
        ("cut(age, 3, right = 1)", "TRUE or FALSE"),
        pytest.param("(" * 5000 + "age", "nested more than 30 deep", id="deep"),
        pytest.param(f"I({'-' * 5000}age)", "nested more than 30 deep", id="signs"),
        pytest.param(f"I({'+'.join(['age'] * 5000)})", "more than 200 operations", id="long"),
        pytest.param("*".join(f"x{at}" for at in range(60)), "at most 10", id="exponential"),
        pytest.param(
            "({0})*({0})".format("+".join(f"x{at}" for at in range(1500))), "over 2,000 interactions", id="square"
        ),
    ],
)
def test_what_is_no_formula_is_pointed_to(formula, words):
    with pytest.raises(InputError) as error:
        parse(formula)
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["log(edema)"], "log(edema) has no value in 234 rows, first in row 2, where edema is 0."),
        (["age + sqrt(50 - age)"], "first in row 1, where age is 58.7652292950034."),
        (["ns(bili/(stage - 4), 3)"], "where bili is 14.5 and stage is 4"),
        (["cut(age, c(30, 90))"], "none of its intervals"),
        (["factor(stage, levels = c(1, 2, 3))"], "where stage is 4. Its levels are '1', '2', '3'"),
        (["factor(sex, levels = c('f', 'x'))"], "names 'x', and 'sex' has 'f', 'm'"),
        (["log(sex)"], "log(sex) needs numbers, and 'sex' holds 'f', 'm'"),
        (["agee"], "Did you mean 'age'?"),
        ([". - agee"], "Did you mean 'age'?"),
        (["ns(edema, 3)"], "must be spread out between 0 and 1"),
        (["ns(age, knots = 90)"], "must be spread out"),
        (["ns(age, 100):ns(alk.phos, 100)"], "10,000 columns, and without a penalty the limit is 2,000"),
        (["age + ns(age, 3)"], "is collinear with 'age'"),
        (["age + I(2*age)"], "Take its term out of --formula"),
        (["age", "--covariates", "age"], "give only one of them"),
        (["log(age)", "--exclude", "age"], "in both --formula and --exclude"),
        (["age", "--formula", "bili"], "A fit takes one --formula"),
    ],
)
def test_a_formula_that_the_data_do_not_fit(one_or_three, few, options, words):
    assert words in one_or_three.refusal("cox", few, "--formula", *options)


def test_names_in_any_case_script_or_quotation_marks(serial, tmp_path):
    table = pd.read_csv(PBC)
    columns = {"time": table.time, "event": table.status // 2, "Blood (mg)": table.bili, "आयु": table.age}
    path = write_table(tmp_path / "names.csv", **columns, **{"lambda": table.albumin, "2nd": table.edema})
    found = serial.json("cox", path, "--formula", """~ log(`blood (MG)`) + आयु + LAMBDA + lambda + '2nd':"आयु" """)
    plain = serial.json("cox", PBC, *PBC_OUTCOME, "--formula", "log(bili) + age + albumin + edema:age")
    assert list(found["coefficients"]) == ["log(`Blood (mg)`)", "आयु", "lambda", "आयु:2nd"]
    assert list(found["coefficients"].values()) == pytest.approx(list(plain["coefficients"].values()))


def test_a_full_stop_is_the_default_covariates(serial):
    """So it has neither the outcome nor the identifier, and a column that is removed costs no rows."""
    gappy = "trt ascites hepato spiders chol copper alk.phos ast trig platelet protime stage".split()  # noqa: SIM905
    found = serial.json("cox", PBC, *PBC_OUTCOME, "--formula", " - ".join([".", *gappy]))
    default = serial.json("cox", PBC, *PBC_OUTCOME, "--exclude", ",".join(gappy))
    assert (found["rows"], found["coefficients"]) == (418, default["coefficients"])
    assert "part of the outcome" in serial.refusal("cox", PBC, *PBC_OUTCOME, "--formula", "age + log(time)")


def test_in_python_x_may_hold_the_outcome_that_the_formula_does_not_use():
    table = pd.read_csv(PBC).assign(event=lambda table: table.status == 2)
    y = table[["time", "event"]]
    whole = mpisurv.CoxRegression(formula="log(bili) + age").fit(table, y)
    array = mpisurv.CoxRegression(formula="log(x2) + x1").fit(table[["age", "bili"]].to_numpy(), y)
    assert whole.predict(table[["bili", "age"]]) == pytest.approx(array.predict(table[["age", "bili"]].to_numpy()))
    with pytest.raises(InputError, match="belongs to the outcome"):
        mpisurv.CoxRegression(formula=".").fit(table, y)
    with pytest.raises(InputError, match=r"no value in 1 row, first in row 1 \(counting from 0\), where bili is 0"):
        whole.predict(pd.DataFrame({"age": [50, 50], "bili": [1, 0]}))
