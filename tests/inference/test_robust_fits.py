"""Weights, counts, clusters, surveys, offsets and residuals, in Cox's model and the parametric ones."""

import json

import numpy as np
import pytest
from samples import INFERENCE, ROOT, numbers, read_table, reference_cohort, share, simulated, write_hdf5

from mpisurv.design.outcomes import Units
from mpisurv.inference import sandwich

pytestmark = pytest.mark.undrawn
PBC, FLCHAIN = reference_cohort("pbc"), reference_cohort("flchain")
PBC_X = ["age", "logbili", "albumin"]
NHANES = ROOT.parent / "shared/data/nhanes_2009_2018_mortality.csv.gz"


def values(named):
    return np.array(list(named.values()))


def assert_matches(found, coefficients, errors):
    assert (values(found["coefficients"]) - coefficients) / errors == pytest.approx(0, abs=1e-5)
    assert values(found["standard_errors"]) == pytest.approx(errors, rel=1e-5)


def stacked(residuals, kind):
    return np.column_stack([numbers(cells) for name, cells in residuals.items() if name.startswith(kind)])


def weighted_pbc(path, time, **more):
    return write_hdf5(path, PBC[PBC_X], PBC[time], PBC.death, weight=PBC.w, offset=PBC.off, **more)


def late_flchain(path, **more):
    late = FLCHAIN[FLCHAIN.futime > 0]
    vectors = {"entry": late.entry, "stratum": late.male, "row": late.index + 1, "weight": late.w, "offset": late.off}
    clusters = {name: late[column] for name, column in more.items()}
    return write_hdf5(path, late[["kappa", "lambda"]], late.exit, late.death, **vectors, **clusters)


@pytest.mark.parametrize(("ties", "route"), [("efron", "sums"), ("efron", "rows"), ("breslow", "auto")])
@pytest.mark.parametrize("case", ["cox_weighted", "cox_late_entry"])
def test_weighted_cox_and_its_residuals_match_r(one_or_three, tmp_path, case, ties, route):
    expected = INFERENCE[case][ties]
    write = late_flchain if case == "cox_late_entry" else lambda path: weighted_pbc(path, "years")
    options = ("--ties", ties, "--route", route)
    found = one_or_three.json("cox", write(tmp_path / "rows.h5"), *options)
    assert_matches(found, expected["coefficients"], expected["row_robust_se"])

    path = tmp_path / "families.h5"
    late_flchain(path, cluster="family") if case == "cox_late_entry" else weighted_pbc(
        path, "years", cluster=PBC.family
    )
    found = one_or_three.json("cox", path, *options, "--residuals", "-o", tmp_path / "fit")
    assert_matches(found, expected["coefficients"], expected["cluster_se"])
    assert found["log_likelihood"] == pytest.approx(expected["log_likelihood"], rel=1e-10)
    assert not {"likelihood_ratio", "proportional_hazards"} & set(found)
    slopes = values(found["coefficients"])
    assert found["wald"]["statistic"] == pytest.approx(slopes @ np.linalg.solve(found["covariance"], slopes))

    residuals = read_table(tmp_path / "fit/residuals.csv")
    rows = numbers(residuals["row"])
    assert (np.diff(rows) > 0).all()
    assert len(rows) == found["rows"]
    at = np.searchsorted(rows, expected["rows"])
    for kind in ("martingale", "deviance", "dfbeta"):
        assert stacked(residuals, kind)[at].ravel() == pytest.approx(np.ravel(expected[kind]), rel=1e-6, abs=1e-12)
    schoenfeld = stacked(residuals, "schoenfeld")
    assert np.isfinite(schoenfeld[:, 0]).sum() == found["events"]
    assert np.nansum(schoenfeld**2, axis=0) == pytest.approx(expected["schoenfeld_sum_of_squares"], rel=1e-7)

    moves = np.abs(stacked(residuals, "dfbeta") / values(found["standard_errors"])).max(axis=1)
    largest = np.argsort(-moves)[:5]
    assert [each["row"] for each in found["influential_rows"]] == [f"row {row:.0f}" for row in rows[largest]]
    assert [abs(each["in_standard_errors"]) for each in found["influential_rows"]] == pytest.approx(moves[largest])


@pytest.mark.parametrize("distribution", ["weibull", "lognormal", "loglogistic"])
def test_weighted_aft_matches_r(one_or_three, tmp_path, distribution):
    expected = INFERENCE["aft"][distribution]["weighted"]
    path = weighted_pbc(tmp_path / "d.h5", "time", cluster=PBC.family)
    found = one_or_three.json("aft", path, "--distribution", distribution, "--residuals", "-o", tmp_path / "fit")
    assert_matches(found, expected["parameters"][:-1], expected["cluster_se"][:-1])
    assert found["log_scale"] == pytest.approx(expected["parameters"][-1], abs=1e-7)
    assert found["log_scale_standard_error"] == pytest.approx(expected["cluster_se"][-1], rel=1e-5)
    dfbeta = stacked(read_table(tmp_path / "fit/residuals.csv"), "dfbeta")
    by_family = np.add.reduceat(dfbeta, np.arange(0, len(dfbeta), 3))
    assert np.linalg.norm(by_family, axis=0) == pytest.approx(expected["cluster_se"], rel=1e-5)


@pytest.mark.skipif(not NHANES.exists(), reason="NHANES is not part of the project")
@pytest.mark.parametrize(
    ("case", "size", "where"), [("all", 1, "age > 0"), ("old_diabetics", 3, "age >= 75 AND diabetes = 'yes'")]
)
def test_nhanes_matches_svycoxph(on, case, size, where):
    design = "--weights survey_weight_mec2yr --cluster survey_psu --survey-strata survey_stratum"
    options = f"--time time_months --covariates age,sex,race,bmi --drop-missing {design}"
    expected = json.loads((ROOT / "tests/expected/nhanes.json").read_text())[case]
    assert_matches(
        on[size].json("cox", NHANES, *options.split(), "--where", where), expected["coefficients"], expected["se"]
    )


def test_aft_dfbeta_under_late_entry_is_the_derivative_in_a_rows_weight(serial, tmp_path):
    x, time, event = simulated(80, [0.5])
    entry = time * (np.arange(80) % 3) / 4

    def fit(change, *more):
        weight = np.append(np.ones(79), 1 + change)
        path = write_hdf5(tmp_path / "d.h5", x, time, event, entry=entry, weight=weight)
        found = serial.json("aft", path, *more)
        return np.append(values(found["coefficients"]), found["log_scale"])

    intercept, slope, log_scale = fit(0, "--residuals", "-o", tmp_path / "fit")
    residuals = read_table(tmp_path / "fit/residuals.csv")
    assert stacked(residuals, "dfbeta")[-1] == pytest.approx((fit(0.01) - fit(-0.01)) / 0.02, rel=1e-3)
    at_exit, at_entry = ((t / np.exp(intercept + slope * x[:, 0])) ** np.exp(-log_scale) for t in (time, entry))
    assert numbers(residuals["martingale"]) == pytest.approx(event - at_exit + at_entry)


@pytest.mark.parametrize("command", ["cox --route sums", "cox --route rows", "cox --average", "aft"])
def test_counts_give_the_fit_of_the_repeated_rows(one_or_three, serial, tmp_path, command):
    x, time, event = simulated(60, [0.5, -0.3])
    data = {"x": x, "time": np.ceil(3 * time), "event": event, "stratum": np.arange(60) % 2}
    data["entry"] = np.floor(data["time"] * (np.arange(60) % 3) / 4)
    count = 1 + np.arange(60) % 4
    repeated = write_hdf5(tmp_path / "r.h5", **{name: column.repeat(count, axis=0) for name, column in data.items()})
    expected = serial.json(*command.split(), repeated)
    found = one_or_three.json(*command.split(), write_hdf5(tmp_path / "c.h5", **data, count=count))
    assert (found["rows"], found["subjects"], found["events"]) == (60, expected["rows"], expected["events"])
    for key in ("coefficients", "standard_errors", "log_likelihood", "likelihood_ratio", "concordance"):
        assert found.get(key, 0) == pytest.approx(expected.get(key, 0), rel=1e-6), key
    for term, test in expected.get("proportional_hazards", {}).items():
        assert found["proportional_hazards"][term] == pytest.approx(test, rel=1e-5)


@pytest.mark.parametrize("command", ["cox", "aft"])
def test_a_life_table_of_a_few_rows_may_count_billions(serial, tmp_path, command):
    def fit(scale):
        count = scale * np.array([100, 150, 120, 130, 110, 110])
        path = write_hdf5(tmp_path / "d.h5", [0, 0, 1, 1, 1, 0.0], [1, 2, 1, 2, 3, 3], [1, 0, 0, 1, 0, 0], count=count)
        return serial.json(command, path)

    few, many = fit(1), fit(10**8)
    assert many["coefficients"] == pytest.approx(few["coefficients"], abs=3e-3)  # Efron's ties differ a little
    assert values(many["standard_errors"]) * 1e4 == pytest.approx(values(few["standard_errors"]), rel=1e-3)


@pytest.mark.parametrize("command", ["cox", "cox --average", "aft", "aft --average"])
def test_scaling_all_weights_changes_nothing(serial, tmp_path, command):
    def fit(scale):
        path = write_hdf5(tmp_path / "d.h5", PBC[PBC_X], PBC.years, PBC.death, weight=PBC.w * scale)
        return serial.json(*command.split(), path)

    expected = fit(1)
    for found in (fit(1e-200), fit(3e5)):
        for key in ("coefficients", "standard_errors", "largest_model_standard_errors", "wald", "concordance"):
            assert found.get(key, 0) == pytest.approx(expected.get(key, 0), rel=1e-8), key


def test_averaging_takes_its_penalty_from_the_sandwich(serial, tmp_path):
    """Rows that are copied ten times in a cluster tell no more, and so are shrunk as much."""
    x, time, event = simulated(150, [0.2, 0.1, 0.05, 0])

    def fit(copies):
        data = {"x": x, "time": time, "event": event, "cluster": np.arange(150)}
        path = write_hdf5(tmp_path / "d.h5", **{name: column.repeat(copies, axis=0) for name, column in data.items()})
        return serial.json("cox", path, "--average", "--ties", "breslow")

    once = fit(1)
    assert fit(10)["coefficients"] == pytest.approx(once["coefficients"], abs=1e-6)
    assert once["coefficients"] != pytest.approx(once["largest_model"], abs=0.01)


def test_an_offset_is_a_column_whose_coefficient_is_one(serial, tmp_path):
    x, time, event = simulated(200, [0.5, -0.3])
    for command in ("cox", "aft"):
        results = []
        for name, more in (("plain", {}), ("offset", {"offset": 0.4 * x[:, 0]})):
            path, folder = write_hdf5(tmp_path / f"{name}.h5", x, time, event, **more), tmp_path / f"{command}-{name}"
            slopes = serial.json(command, path, "-o", folder)["coefficients"]
            serial.json("predict", folder, path, "--at", 1, "-o", folder / "p.csv")
            results.append((slopes["x1"], numbers(read_table(folder / "p.csv")["survival_at_1"])))
        assert results[1][0] == pytest.approx(results[0][0] - 0.4)
        assert results[1][1] == pytest.approx(results[0][1])


def robust_variance(comm, influences, cluster, stratum, drawn):
    influences, *columns = share(comm, influences, cluster, stratum, drawn)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sandwich, "HELD_BYTES", 200)  # several rounds
        patch.setattr(sandwich, "HELD_BYTES_PER_ROW", 0)
        return sandwich.robust_variance(Units(*columns), lambda: [(slice(None), influences)], 3, comm)


def test_the_survey_variance_is_the_literal_one_in_any_number_of_rounds(ranks):
    random = np.random.default_rng(3)
    influences = random.standard_normal((200, 3))
    cluster = random.integers(0, 60, 200)
    stratum = cluster % 4
    drawn = 15.0 + stratum  # some units have no rows
    expected = np.zeros((3, 3))
    for each in range(4):
        totals = np.zeros((15 + each, 3))
        np.add.at(totals, cluster[stratum == each] // 4, influences[stratum == each])
        expected += len(totals) * np.cov(totals.T)
    for found in ranks.run(robust_variance, influences, cluster, stratum, drawn):
        assert found == pytest.approx(expected)


def test_few_clusters_get_a_warning_and_no_pretended_test(serial, tmp_path):
    found = serial.json("cox", weighted_pbc(tmp_path / "d.h5", "years", cluster=PBC.family % 3))
    assert "rest on only 3 clusters" in " ".join(found["warnings"])
    assert found["wald"]["statistic"] is None
    assert not serial.json("cox", weighted_pbc(tmp_path / "d.h5", "years", cluster=PBC.family))["warnings"]


@pytest.mark.parametrize("command", ["cox", "aft"])
def test_a_covariate_of_one_cluster_gets_a_warning(serial, tmp_path, command):
    x, time, event = simulated(1600, [0.5, 0])
    cluster = np.arange(1600) // 20
    x[:, 1] = cluster == 7
    [warning] = serial.json(command, write_hdf5(tmp_path / "d.h5", x, time, event, cluster=cluster))["warnings"][-1:]
    assert "The robust error of 'x2' is under half" in warning


def test_residuals_need_a_folder_and_leave_a_users_own_file_alone(serial, tmp_path):
    path, folder = weighted_pbc(tmp_path / "d.h5", "years"), tmp_path / "fit"
    assert "--residuals needs -o" in serial.refusal("cox", path, "--residuals")
    serial.json("cox", path, "--residuals", "-o", folder)
    serial.json("cox", path, "-o", folder, "--force")
    assert not (folder / "residuals.csv").exists()
    (folder / "residuals.csv").write_text("mine")
    (other := tmp_path / "other").mkdir()
    (other / "residuals.csv").write_text("mine")
    assert "residuals.csv already exists" in serial.refusal("cox", path, "--residuals", "-o", other)
    serial.json("cox", path, "-o", other)
    serial.json("cox", path, "-o", folder, "--force")
    assert (folder / "residuals.csv").read_text() == "mine"


@pytest.mark.undrawn(except_on=3)
def test_schoenfeld_residuals_show_how_an_effect_changes(one_or_three, tmp_path):
    """The log hazard ratio of x1 is 1 until time 0.5, and then 0. That of x2 is always 0.5."""
    random = np.random.default_rng(2)
    x = np.c_[random.integers(0, 2, 8000), random.standard_normal(8000)]
    early, late = random.exponential(size=(2, 8000)) / np.exp([x @ [1, 0.5], x @ [0, 0.5]])
    time = np.where(early < 0.5, early, 0.5 + late)
    one_or_three.json("cox", write_hdf5(tmp_path / "d.h5", x, time, np.ones(8000)), "-o", tmp_path / "fit")
    drift = read_table(tmp_path / "fit/schoenfeld.csv")
    assert set(drift["term"]) == {"x1"}
    is_early = numbers(drift["up_to_time"]) < 0.5
    assert numbers(drift["mean"])[is_early].mean() == pytest.approx(1, abs=0.12)
    assert numbers(drift["mean"])[~is_early].mean() == pytest.approx(0, abs=0.12)
    assert (tmp_path / "fit/schoenfeld.png").exists() == (one_or_three.size == 3)
