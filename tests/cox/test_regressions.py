"""Cox and parametric fits, and the log-rank test, against R and against literal likelihoods."""

import json

import literal
import numpy as np
import pytest
from samples import FLCHAIN, PBC, PBC_OUTCOME, ROOT, numbers, read_table, share, simulated, write_hdf5, write_table
from scipy import stats

from mpisurv.censoring import log_rank
from mpisurv.cox import likelihood
from mpisurv.cox.regression import cox
from mpisurv.cox.sorted_rows import SortedRows
from mpisurv.data.blocks import Blocks
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.model import likelihood_fits
from mpisurv.model.fit import Detail
from mpisurv.settings import CoxSettings
from mpisurv.tables.loading import open_data

R = json.loads((ROOT / "tests/expected/regressions.json").read_text())
FRENCH = ROOT.parent / "shared/data/french_disability.csv.gz"
ROUTES = pytest.mark.parametrize("route", ["sums", "rows"])
FLC_TERMS = "--event death --covariates age,sex,kappa"
DATA = {
    "pbc": "--event status --event-value 2 --censored-value 0,1 --drop-missing --categorical stage "
    "--covariates age,bili,albumin,edema,stage",
    "pbc_strata": "--event status --event-value 2 --censored-value 0,1 --where stage>0 "
    "--covariates age,bili,albumin --strata edema,sex",
    "flchain": f"--time futime {FLC_TERMS},lambda,creatinine",
    "flchain_years": f"--time years {FLC_TERMS}",
    "flchain_by_age": "--time exit --entry age --event death --covariates kappa,lambda,mgus --strata sex",
}


@pytest.fixture(scope="module")
def data(on, tmp_path_factory):
    """The rows and columns of each fit in regressions.R, as HDF5."""
    folder = tmp_path_factory.mktemp("regressions")
    table = {name: np.array(cells) for name, cells in read_table(FLCHAIN).items()}
    table = {name: cells[(table["futime"] != "0") & (table["creatinine"] != "")] for name, cells in table.items()}
    years = np.ceil(numbers(table["futime"]) / 365)
    paths = {"table": write_table(folder / "flchain.csv", **table, years=years, exit=numbers(table["age"]) + years)}
    for name, options in DATA.items():
        paths[name] = folder / f"{name}.h5"
        on[1].json("convert", PBC if "pbc" in name else paths["table"], paths[name], *options.split())
    return paths


def assert_agrees(estimates, errors, expected):
    """Within 1e-5 standard errors, both."""
    scale = np.array(expected["standard_errors"])
    assert np.abs((np.array(list(estimates)) - expected["coefficients"]) / scale).max() < 1e-5
    assert np.abs(np.array(list(errors)) / scale - 1).max() < 1e-5


def assert_cox_agrees(found, expected):
    assert_agrees(found["coefficients"].values(), found["standard_errors"].values(), expected)
    assert [found["null_log_likelihood"], found["log_likelihood"]] == pytest.approx(
        expected["log_likelihoods"], rel=1e-10
    )
    assert found["likelihood_ratio"]["statistic"] == pytest.approx(2 * np.diff(expected["log_likelihoods"])[0])
    tests = found["proportional_hazards"].values()
    assert [test["statistic"] for test in tests] == pytest.approx(expected["proportional_hazards"], rel=1e-4)
    assert [test["df"] for test in tests] == expected["df"]


@ROUTES
@pytest.mark.parametrize("key", [key for key in R if key.startswith("cox")])
def test_cox_is_that_of_r(one_or_three, data, key, route):
    ties = "breslow" if key.endswith("breslow") else "efron"
    found = one_or_three.json(
        "cox", data[key.removeprefix("cox_").removesuffix("_breslow")], "--ties", ties, "--route", route
    )
    assert found["route"] == route
    assert_cox_agrees(found, R[key])


@ROUTES
@pytest.mark.parametrize(
    ("name", "at"), [("pbc", 1000), ("pbc_strata", 1000), ("flchain_years", 5), ("flchain_by_age", 80)]
)
@pytest.mark.undrawn
def test_cox_predicts_and_scores_as_r_does(one_or_three, serial, data, tmp_path, name, at, route):
    one_or_three.json("cox", data[name], "--route", route, "-o", tmp_path)
    ranks = one_or_three if route == "sums" else serial  # a model does not know its route
    ranks.json("predict", tmp_path, data[name], "--at", at, "-o", tmp_path / "p.csv")
    predicted, expected = read_table(tmp_path / "p.csv"), R[f"cox_{name}"]
    survival = numbers(predicted[f"survival_at_{at}"])
    assert survival[:4] == pytest.approx(expected["survival"], rel=1e-7)
    assert np.array_equal(numbers(predicted["median_time"]) <= at, survival <= 0.5)
    assert ranks.json("score", tmp_path, data[name], "--at", at)["concordance"] == pytest.approx(
        expected["concordance"], rel=1e-5
    )


@pytest.mark.parametrize("key", [key for key in R if key.startswith("aft")])
def test_aft_is_that_of_r(one_or_three, data, key):
    _, name, distribution = key.split("_")
    found = one_or_three.json("aft", data[name], "--distribution", distribution)
    errors = [*found["standard_errors"].values(), found["log_scale_standard_error"]]
    assert_agrees([*found["coefficients"].values(), found["log_scale"]], errors, R[key])
    assert [found["null_log_likelihood"], found["log_likelihood"]] == pytest.approx(
        R[key]["log_likelihoods"], rel=1e-10
    )


@pytest.mark.parametrize("distribution", ["weibull", "lognormal", "loglogistic"])
@pytest.mark.undrawn
def test_aft_predicts_as_r_does(serial, data, tmp_path, distribution):
    serial.json("aft", data["pbc"], "--distribution", distribution, "-o", tmp_path)
    serial.json("predict", tmp_path, data["pbc"], "--at", 1000, "-o", tmp_path / "p.csv")
    predicted, expected = read_table(tmp_path / "p.csv"), R[f"aft_pbc_{distribution}"]
    assert numbers(predicted["median_time"][:4]) == pytest.approx(expected["median"])
    assert numbers(predicted["survival_at_1000"][:4]) == pytest.approx(expected["survival"])
    assert serial.json("score", tmp_path, data["pbc"])["concordance"] > 0.8


@pytest.mark.parametrize(
    ("distribution", "law"), [("weibull", stats.gumbel_l), ("lognormal", stats.norm), ("loglogistic", stats.logistic)]
)
def test_aft_with_late_entry_maximises_the_literal_likelihood(one_or_three, tmp_path, distribution, law):
    x, time, event = simulated(900, [0.8])
    entry = np.random.default_rng(1).exponential(1, 900) * (np.arange(900) % 4 > 0)
    x, time, event, entry = (each[entry < time] for each in (x[:, 0], time, event, entry))

    def log_likelihood(point):
        errors = law(point[0] + point[1] * x, np.exp(point[2]))
        at_exit = np.where(event, errors.logpdf(np.log(time)) - np.log(time), errors.logsf(np.log(time)))
        return np.sum(at_exit - errors.logsf(np.log(np.maximum(entry, 1e-300))))

    best, errors = literal.maximum(log_likelihood, 3)
    found = one_or_three.json(
        "aft", write_hdf5(tmp_path / "d.h5", x, time, event, entry=entry), "--distribution", distribution
    )
    assert [*found["coefficients"].values(), found["log_scale"]] == pytest.approx(best, abs=1e-6)
    assert [*found["standard_errors"].values(), found["log_scale_standard_error"]] == pytest.approx(errors, rel=1e-4)
    assert found["log_likelihood"] == pytest.approx(log_likelihood(best))


@ROUTES
@pytest.mark.parametrize(("seed", "ranks"), [(0, 1), (1, 1), (2, 1), (0, 2), (1, 3), (2, 4)], indirect=["ranks"])
def test_cox_maximises_the_literal_likelihood_with_every_complication(ranks, tmp_path, route, seed):
    random = np.random.default_rng(seed)
    x, entry, strata = random.standard_normal((70, 2)), random.integers(0, 3, 70), random.integers(0, 6, 70)
    time, event = entry + random.integers(1, 5, 70), (random.random(70) < 0.6) & (strata != 2)
    path = write_hdf5(
        tmp_path / "d.h5", x + np.array([1e8, 0]), time, event, entry=entry, stratum=np.char.encode(strata.astype(str))
    )
    best, errors = literal.maximum(lambda slopes: literal.partial_likelihood(slopes, x, time, event, entry, strata), 2)
    found = ranks.json("cox", path, "--route", route)
    assert list(found["coefficients"].values()) == pytest.approx(best, abs=1e-6)
    assert list(found["standard_errors"].values()) == pytest.approx(errors, rel=1e-4)


@ROUTES
def test_splitting_follow_up_into_intervals_changes_nothing(one_or_three, tmp_path, route):
    x, time, event = simulated(300, [0.5, -0.5])
    whole = one_or_three.json("cox", write_hdf5(tmp_path / "a.h5", x, time, event))
    pieces = write_hdf5(
        tmp_path / "b.h5",
        np.vstack([x, x]),
        np.append(time / 2, time),
        np.append(event & False, event),
        entry=np.append(0 * time, time / 2),
    )
    found = one_or_three.json("cox", pieces, "--route", route)
    for key in ("coefficients", "standard_errors", "log_likelihood"):
        assert found[key] == pytest.approx(whole[key])


@pytest.mark.parametrize("command", ["cox", "aft"])
def test_large_data_start_from_a_subsample_and_end_at_the_same_fit(on, tmp_path, monkeypatch, command):
    columns = simulated(180_000, [0.5, -0.5, 0, 0.1])
    path = write_hdf5(tmp_path / "d.h5", *columns)
    cuts = slice(90_000), slice(90_000, -1), slice(-1, None)  # the subsample has nothing of the last site
    sites = [write_hdf5(tmp_path / f"{at}.h5", *(column[cut] for column in columns)) for at, cut in enumerate(cuts)]
    quick, spread = on[1].json(command, path), on[3].json(command, *sites)
    monkeypatch.setattr(likelihood_fits, "START_EVENTS", 10**9)
    plain = on[1].json(command, path)
    assert quick["steps"] < plain["steps"]
    assert spread.get("route", "rows") == "rows"
    for found in (quick, spread):
        assert found["coefficients"] == pytest.approx(plain["coefficients"], abs=1e-9)
        assert found["standard_errors"] == pytest.approx(plain["standard_errors"], rel=1e-5)


@ROUTES
@pytest.mark.parametrize("late", [False, True])
def test_a_wild_row_that_misses_the_events_of_its_stratum_counts_for_nothing(
    one_or_three, serial, tmp_path, route, late
):
    (x, time, event), strata = simulated(200, [-1.0]), np.arange(200) % 2
    time += strata
    time[1], event[1], fits = 0.9, False, []
    for ranks, x[1] in ((serial, 0), (one_or_three, 9999)):
        path = write_hdf5(tmp_path / f"{x[1, 0]}.h5", x, time, event, stratum=strata, entry=late * time / 3)
        fits.append(ranks.json("cox", path, "--route", route)["coefficients"])
    assert fits[1] == pytest.approx(fits[0])


def held_by_cox(comm, x, time, event):
    x, time, event = share(comm, x, time, event)
    return SortedRows.of(Blocks.from_arrays(x, Outcomes(time, event), comm), np.zeros(2), efron=True).x


def test_cox_keeps_float32_as_it_is_and_spreads_rows_censored_on_one_day(on, tmp_path):
    x, time, event = simulated(3000, [0.5, -0.5])
    x, end = x.astype(np.float32) + 1000, np.quantile(time, 0.1)
    time, event = np.minimum(time, end), event & (time < end)
    for held in on[3].run(held_by_cox, x, time, event):
        assert (held.dtype, 500 < len(held) < 1500) == (np.float32, True)
    single = on[3].json("cox", write_hdf5(tmp_path / "a.h5", x, time, event), "--route", "rows")
    double = on[1].json("cox", write_hdf5(tmp_path / "b.h5", x.astype(float), time, event), "--route", "sums")
    for key in ("coefficients", "standard_errors", "log_likelihood"):
        assert single[key] == pytest.approx(double[key], rel=1e-9)


def test_a_thinned_baseline_is_the_same_on_any_ranks(on, tmp_path):
    path = write_hdf5(tmp_path / "d.h5", *simulated(40_000, [0.5]), stratum=np.arange(40_000) % 3)
    one, three = (on[size].run(baseline_of, path)[0] for size in (1, 3))
    assert np.array_equal(one.time, three.time)
    assert one.log_hazard == pytest.approx(three.log_hazard)


def baseline_of(comm, path):
    with open_data([path], TableOptions(), comm, uses=["stratum"]) as blocks:
        return cox(blocks, CoxSettings(route="rows"), Detail.MODEL).model.curve


@pytest.mark.undrawn
def test_a_long_baseline_is_thinned_but_stays_close(serial, tmp_path, monkeypatch):
    path, survival, lengths = write_hdf5(tmp_path / "d.h5", *simulated(60_000, [0.5])), [], []
    for limit in (likelihood.EXACT_BASELINE, 10**9):
        monkeypatch.setattr(likelihood, "EXACT_BASELINE", limit)
        serial.json("cox", path, "-o", tmp_path, "--force")
        serial.json("predict", tmp_path, path, "--at", 1.5, "-o", tmp_path / "p.csv", "--force")
        survival.append(numbers(read_table(tmp_path / "p.csv")["survival_at_1.5"]))
        lengths.append(len(read_table(tmp_path / "baseline_hazard.csv")["time"]))
    assert lengths[0] < 10_000 < 30_000 < lengths[1]
    assert survival[0] == pytest.approx(survival[1], abs=4e-4)


@pytest.mark.parametrize("command", ["cox", "aft"])
@pytest.mark.undrawn(except_on=3)
def test_averaging_is_mallows_on_the_quadratic(one_or_three, tmp_path, command):
    """With independent columns the covariance is nearly diagonal, and each slope shrinks by about 1 / z^2."""
    path = write_hdf5(tmp_path / "d.h5", *simulated(4000, [0.3, 0.1, 0.05]))
    largest = one_or_three.json(command, path)
    found = one_or_three.json(command, path, "--average", "--candidates", "nested", "-o", tmp_path / "out")
    assert found["largest_model"] == pytest.approx(largest["coefficients"])
    assert found["largest_model_standard_errors"] == pytest.approx(largest["standard_errors"])
    assert "standard_errors" not in found
    for name in ("x1", "x2", "x3"):
        slope, error = largest["coefficients"][name], largest["standard_errors"][name]
        assert found["coefficients"][name] == pytest.approx(slope * (1 - (error / slope) ** 2), abs=0.05 * error)


def test_averaged_cox_predicts_better_when_effects_fade(serial, tmp_path):
    slopes, errors = 1 / np.arange(1, 21) ** 2, np.zeros(2)
    for seed in range(15):
        random = np.random.default_rng(seed)
        x = random.standard_normal((200, 20))
        time, limit = random.exponential(np.exp(-x @ slopes)), random.exponential(2, 200)
        found = serial.json(
            "cox",
            write_hdf5(tmp_path / "d.h5", x, np.minimum(time, limit), time <= limit),
            "--average",
            "--candidates",
            "nested",
        )
        errors += [np.sum((list(found[key].values()) - slopes) ** 2) for key in ("coefficients", "largest_model")]
    assert errors[0] < 0.5 * errors[1]


@pytest.mark.undrawn
def test_an_averaged_model_has_its_own_baseline(serial, data, tmp_path):
    """Under Breslow's baseline, the expected events add up to the observed ones."""
    serial.json("cox", data["flchain_years"], "--average", "--phi", 500, "--ties", "breslow", "-o", tmp_path)
    serial.json("predict", tmp_path, data["flchain_years"], "-o", tmp_path / "p.csv")
    table, baseline = read_table(data["table"]), read_table(tmp_path / "baseline_hazard.csv")
    hazard = np.interp(numbers(table["years"]), numbers(baseline["time"]), numbers(baseline["cumulative_hazard"]))
    assert hazard @ np.exp(numbers(read_table(tmp_path / "p.csv")["linear_predictor"])) == pytest.approx(
        numbers(table["death"]).sum()
    )


def test_compare_takes_every_kind_of_model(on, data):
    methods = ("--methods", "cox,cox:breslow:average,aft:lognormal,aft:average:subsets:sbic,bj")
    serial, parallel = (
        on[size].json("compare", data["pbc_strata"], *methods, "--strata", "edema,sex", "--folds", 2, "--seed", 3)
        for size in (1, 3)
    )
    assert list(serial["methods"]) == methods[1].split(",")
    for name, scores in serial["methods"].items():
        assert scores["concordance"] == pytest.approx(parallel["methods"][name]["concordance"])
        assert scores["concordance"] > 0.7
    late = on[2].json("compare", data["flchain_by_age"], "--at", 80, "--folds", 2)["methods"]
    assert list(late) == ["bj", "bj:splines", "cox", "aft", "aft:lognormal"]
    assert all(0.55 < scores["concordance"] < 0.7 for scores in late.values())


def test_log_rank_is_that_of_r(ranks, data):
    for key, arguments in {
        "log_rank_pbc": (PBC, *PBC_OUTCOME, "--drop-missing", "--by", "stage"),
        "log_rank_flchain": (data["table"], "--time", "years", "--event", "death", "--by", "flc.grp"),
    }.items():
        found = ranks.json("km", *arguments)["log_rank"]
        assert [found["statistic"], *found["expected"]] == pytest.approx(
            [R[key]["statistic"], *R[key]["expected"]], rel=1e-9
        )


def log_rank_by_route(comm, time, event, entry, group, limit):
    time, event, entry, group = share(comm, time, event, entry, group)
    outcomes = Outcomes(time, event, entry)
    return log_rank.log_rank(outcomes, group, 10, comm, limit).test


@pytest.mark.parametrize("limit", [10**9, 0], ids=["gathered", "partitioned"])
def test_log_rank_with_late_entry(one_or_three, data, limit):
    table = read_table(data["table"])
    age, days, death, group = (numbers(table[name]) for name in ("age", "futime", "death", "flc.grp"))
    time = age + days / 365.25 + np.arange(1, len(age) + 1) * 1e-8
    test = one_or_three.run(log_rank_by_route, time, death == 1, age, group.astype(int) - 1, limit)[0]
    assert (test.statistic, test.df) == (pytest.approx(R["log_rank_by_age"], rel=1e-9), 9)


@pytest.mark.skipif(not FRENCH.exists(), reason="needs a copy of the French disability claims")
def test_the_french_claims_are_refused_by_name_and_then_agree_with_r(on):
    arguments = ("cox", FRENCH, "--time", "time_days", "--entry", "entry_days", "--covariates", "age,sex,cause")
    assert "'entry_days' is negative in 32 rows" in on[2].refusal(*arguments)
    assert "'entry_days' is at or after the time" in on[1].refusal(*arguments, "--where", "entry_days >= 0")
    found = on[2].json(*arguments, "--where", "entry_days >= 0 and time_days > entry_days and age between 16 and 70")
    expected = json.loads((ROOT / "tests/expected/french.json").read_text())
    assert (found["rows"], found["route"]) == (expected["rows"], "sums")
    assert_cox_agrees(found, expected)
