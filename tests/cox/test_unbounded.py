"""Covariates that so few rows carry that, in standard deviations, a runaway looks like a maximum."""

import literal
import numpy as np
import pytest
from samples import simulated, write_hdf5
from sklearn.exceptions import ConvergenceWarning

from mpisurv import AFTRegression, CoxRegression

COX = ["cox --route sums", "cox --route rows"]
AFT = ["aft", "aft --distribution lognormal"]


def cohort(rows, carriers, who):
    """x2 marks the carriers, who are "censored", or fail "first" or "last"."""
    x, time, event = simulated(rows, [0.5, 0.0])
    order = np.argsort(time)
    chosen = {"censored": np.flatnonzero(~event), "first": order, "last": order[::-1]}[who][:carriers]
    event[chosen] = who != "censored"
    x[:, 1] = 0
    x[chosen, 1] = 1
    return x, time, event


def unbounded(ranks, command, path):
    result = ranks.cli(*command.split(), path, "--json")
    assert result.status == 3, result.err
    assert "standard_errors" not in result.json
    return result.json.get("unbounded")


@pytest.mark.parametrize("command", COX + AFT)
@pytest.mark.parametrize(("kind", "size"), [("plain", 3), ("recoded", 1), ("baseline", 1), ("dose", 1), ("late", 1)])
def test_five_carriers_with_no_event(on, size, tmp_path, command, kind):
    x, time, event = cohort(3000, 5, "censored")
    carried = x[:, 1]
    codings = {"recoded": 2.3 + 1.1 * carried, "baseline": 1 - carried, "dose": carried * np.cumsum(carried) ** 2}
    x[:, 1] = codings.get(kind, carried)
    path = write_hdf5(tmp_path / "d.h5", x, time, event, entry=time / 3 * (kind == "late"))
    assert unbounded(on[size], command, path) == ["x2"]


@pytest.mark.parametrize("command", COX)
@pytest.mark.parametrize("who", ["censored", "first", "last"])
def test_one_carrier_among_strata(one_or_three, tmp_path, command, who):
    x, time, event = cohort(3000, 1, who)
    path = write_hdf5(tmp_path / "d.h5", x, time, event, stratum=np.arange(3000) % 3)
    assert unbounded(one_or_three, command, path) == ["x2"]


@pytest.mark.parametrize(
    ("command", "carriers", "who"),
    [("cox", 1, "censored"), ("aft --distribution lognormal", 1, "censored"), ("cox", 5, "first")],
)
def test_data_large_enough_to_start_from_a_subsample(serial, tmp_path, command, carriers, who):
    path = write_hdf5(tmp_path / "d.h5", *cohort(200_000, carriers, who))
    assert unbounded(serial, command, path) == ["x2"]


@pytest.mark.parametrize("command", ["cox", "aft"])
def test_a_rare_runaway_is_named_beside_a_common_one(serial, tmp_path, command):
    x, time, event = cohort(3000, 1, "censored")
    common = ~event & (np.arange(3000) % 3 == 1) & (x[:, 1] == 0)
    assert unbounded(serial, command, write_hdf5(tmp_path / "d.h5", np.c_[x, common], time, event)) == ["x2", "x3"]


@pytest.mark.parametrize("command", COX)
def test_carriers_who_fail_nearly_first_have_a_finite_estimate(serial, tmp_path, command):
    """Newton's first step is to about 100, where the likelihood is higher than at zero, and quite flat."""
    x, time, event = cohort(300, 6, "first")
    x[np.argsort(time)[4], 1] = 0
    zeros = np.zeros(300)
    best, _ = literal.maximum(lambda slopes: literal.partial_likelihood(slopes, x, time, event, zeros, zeros), 2)
    found = serial.json(*command.split(), write_hdf5(tmp_path / "d.h5", x, time, event))
    assert list(found["coefficients"].values()) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("estimator", [CoxRegression, AFTRegression])
def test_the_classes_name_it_too(estimator):
    x, time, event = cohort(3000, 5, "censored")
    with pytest.warns(ConvergenceWarning, match="'x2' is unbounded"):
        estimator().fit(x, {"time": time, "event": event})


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:Column .* has wild values")
def test_a_wild_value_on_censored_rows_is_no_runaway():
    """The least slope that explains those rows away is too small to matter to the others."""
    random = np.random.default_rng(7)
    x = np.c_[random.normal(size=60), random.normal(60, 10, 60)]
    time = np.exp(x[:, 0] / 2) * random.exponential(size=60)
    event = random.random(60) < 0.35
    x[np.flatnonzero(~event)[:2], 1] = 999999
    tame = x[:, 1] < 1000
    without = AFTRegression().fit(x[tame, :1], {"time": time[tame], "event": event[tame]})
    assert AFTRegression().fit(x, {"time": time, "event": event}).coef_ == pytest.approx([*without.coef_, 0], abs=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_the_errors_are_those_of_the_maximum_beside_a_wild_value():
    """In that column the information changes thousands of times as fast as the slope."""
    for seed in range(12):
        x, time, event = simulated(60, [0.5, 0.0], seed)
        x[np.flatnonzero(~event)[0], 1] = 9999
        fit = CoxRegression(keep_extremes=True).fit(x, {"time": time, "event": event})
        information = np.zeros((2, 2))
        for moment in time[event]:
            at_risk = x[time >= moment]
            information += np.cov(at_risk.T, aweights=np.exp(at_risk @ fit.coef_), bias=True)
        assert fit.standard_errors_ == pytest.approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=2e-5)
