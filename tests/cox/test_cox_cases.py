"""Small inputs on which Cox and parametric fits go wrong, on 1 to 4 ranks and by both routes."""

import numpy as np
import pytest
from samples import B_ENTRY, B_G, B_Z, B, numbers, read_table, simulated, write_hdf5, write_table


@pytest.fixture(params=["sums", "rows"])
def cox(request):
    return "cox", "--route", request.param


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "b.csv", **B, z=B_Z, entry=B_ENTRY, g=B_G)


@pytest.mark.parametrize(("ties", "expected"), [("efron", (0.901099, 0.928769)), ("breslow", (0.891422, 0.929195))])
def test_ties_that_straddle_ranks(ranks, cox, table, ties, expected):
    found = ranks.json(*cox, table, "--covariates", "x", "--ties", ties)
    assert (found["coefficients"]["x"], found["standard_errors"]["x"]) == pytest.approx(expected, abs=1e-6)


def test_two_covariates(one_or_three, cox, table):
    assert one_or_three.json(*cox, table, "--covariates", "x,z")["coefficients"] == pytest.approx(
        {"x": 1.007517, "z": 0.059354}, abs=1e-6
    )


@pytest.mark.undrawn(except_on=3)
def test_late_entry_and_the_baseline(ranks, cox, table, tmp_path):
    found = ranks.json(
        *cox, table, "--covariates", "x", "--entry", "entry", "--ties", "breslow", "-o", tmp_path / "fit"
    )
    baseline = read_table(tmp_path / "fit/baseline_hazard.csv")
    assert found["coefficients"]["x"] == pytest.approx(0.708022, abs=1e-6)
    assert float(baseline["cumulative_hazard"][baseline["time"].index("7.0")]) == pytest.approx(0.652455, abs=1e-6)


@pytest.mark.undrawn
def test_strata_from_a_table_or_from_a_term(one_or_three, cox, table, tmp_path):
    one_or_three.json("convert", table, tmp_path / "b.h5", "--covariates", "z,g")
    for data in ((table, "--covariates", "z"), (tmp_path / "b.h5",)):
        found = one_or_three.json(*cox, *data, "--strata", "g", "-o", tmp_path / "fit", "--force")
        assert found["coefficients"] == pytest.approx({"z": -0.129142}, abs=1e-6)
    predict = ("predict", tmp_path / "fit", "--at", 7, "-o", tmp_path / "p.csv", "--force")
    one_or_three.json(*predict, tmp_path / "b.h5")
    batch = numbers(read_table(tmp_path / "p.csv")["survival_at_7"])
    one_or_three.json(*predict, write_table(tmp_path / "one.csv", z=[1], g=["b"]))
    assert numbers(read_table(tmp_path / "p.csv")["survival_at_7"]) == pytest.approx(batch[[1]])
    assert "stratum 'c', which the model never saw" in one_or_three.refusal(
        *predict, write_table(tmp_path / "new.csv", z=[1], g=["c"])
    )


def test_a_column_that_follows_the_strata_is_named(one_or_three, cox, tmp_path):
    path = write_table(tmp_path / "b.csv", **B, g=B_G, same=[int(g == "a") for g in B_G])
    assert "'same' is constant within every risk set" in one_or_three.refusal(*cox, path, "--strata", "g")


def test_values_that_enter_no_comparison_change_nothing(one_or_three, serial, cox, tmp_path):
    x, time, event = simulated(200, [1.0])
    time[0], event[0], stratum = 1e-9, False, np.arange(200) % 2
    plain = serial.json(*cox, write_hdf5(tmp_path / "a.h5", x, time, event, stratum=stratum))
    x[0], x[stratum == 1] = -99999, x[stratum == 1] + 1000
    found = one_or_three.json(*cox, write_hdf5(tmp_path / "b.h5", x, time, event, stratum=stratum))
    assert found["coefficients"] == pytest.approx(plain["coefficients"])


def test_a_fit_lost_in_rounding_is_not_converged(one_or_three, cox, tmp_path):
    x, time, event = simulated(200, [-1.0])
    x, entry, time = np.append(x, x + 26), np.append(0 * time, 0 * time + 1e3), np.append(time, time + 1e3)
    result = one_or_three.cli(*cox, write_hdf5(tmp_path / "d.h5", x, time, np.tile(event, 2), entry=entry))
    assert (result.status, "subtract that drift" in result.err) == (3, True)


def test_zero_times_and_more_ranks_than_rows(ranks, cox, tmp_path):
    path = write_table(tmp_path / "t.csv", time=[0, 2, 3], event=[1, 1, 1], x=[1, 0, 1])
    assert ranks.json(*cox, path)["coefficients"]["x"] == pytest.approx(-np.log(2) / 2)  # of r / (2r + 1) / (r + 1)
    assert "--min-time" in ranks.refusal("aft", path)


@pytest.mark.parametrize(
    ("x", "ranks"), [([1, 1, 0, 0], 1), ([1, 1, 0, 0], 3), ([4, 3, 2.999, -50], 1)], indirect=["ranks"]
)
def test_a_monotone_likelihood_is_named_and_not_converged(ranks, cox, tmp_path, x):
    result = ranks.cli(*cox, write_table(tmp_path / "t.csv", time=[1, 2, 3, 4], event=[1] * 4, x=x), "--json")
    assert (result.status, result.json["converged"], result.json["unbounded"]) == (3, False, ["x"])
    assert "standard_errors" not in result.json


@pytest.mark.parametrize("command", ["cox", "aft"])
@pytest.mark.undrawn(except_on=3)
def test_only_the_unbounded_column_is_blamed(one_or_three, tmp_path, command):
    x, time, event = simulated(300, [1.0, 0.0])
    x[:, 1] = ~event & (np.arange(300) % 3 == 0)
    result = one_or_three.cli(command, write_hdf5(tmp_path / "d.h5", x, time, event), "-o", tmp_path / "fit")
    assert (result.status, "NOT CONVERGED" in result.out, "95% interval" in result.out) == (3, True, False)
    assert "The estimate for 'x2' is unbounded" in result.err
    assert "did not converge" in one_or_three.refusal("score", tmp_path / "fit", tmp_path / "d.h5")


def test_a_perfect_parametric_fit_is_not_converged(serial, tmp_path):
    result = serial.cli("aft", write_table(tmp_path / "t.csv", time=[2, 4, 8, 16], event=[1] * 4, x=[1, 2, 3, 4]))
    assert result.status == 3


@pytest.mark.parametrize("command", ["cox", "aft"])
def test_a_wild_censored_x_leaves_the_slope_alone(one_or_three, tmp_path, command):
    x, time, event = simulated(1000, [1.0])
    clean = one_or_three.json(command, write_hdf5(tmp_path / "a.h5", x[:-1], time[:-1], event[:-1]))
    x[-1], event[-1] = 99999, False
    assert one_or_three.json(command, write_hdf5(tmp_path / "b.h5", x, time, event))["coefficients"] == pytest.approx(
        clean["coefficients"], abs=1e-5
    )


@pytest.mark.parametrize("command", [("cox",), ("aft",), ("sequential", "--precision", 1)])
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"c": [1] * 8}, "'c' is constant"),
        ({"c": [1 - x for x in B["x"]]}, "'c' is collinear with 'x'"),
        ({"g": list("aabzbaza")}, "no events at level 'z'"),
        ({"event": [0] * 8}, "--event-value"),
    ],
)
def test_what_cannot_be_estimated_is_refused(one_or_three, tmp_path, command, columns, message):
    assert message in one_or_three.refusal(*command, write_table(tmp_path / "b.csv", **{**B, **columns}))


@pytest.mark.parametrize("command", ["cox", "aft"])
@pytest.mark.undrawn(except_on=3)
def test_no_covariates(one_or_three, table, tmp_path, command):
    found = one_or_three.json(command, table, "--covariates", "", "--average", "-o", tmp_path / "fit")
    assert list(found["coefficients"]) == ["intercept"] * (command == "aft")


@pytest.mark.parametrize(
    "options", ["cox --ties exact", "cox --criterion aic", "aft --distribution gamma", "aft --average --candidates svd"]
)
def test_options_without_meaning_are_refused(serial, table, options):
    assert options.split()[1] in serial.refusal(*options.split(), table, "--covariates", "x")
