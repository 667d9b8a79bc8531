"""Kaplan-Meier curves, IPC weights and imputation."""

import literal
import numpy as np
import pytest
from samples import (
    FLCHAIN,
    FLCHAIN_OUTCOME,
    PBC,
    PBC_OUTCOME,
    R,
    numbers,
    read_table,
    share,
    simulated,
    write_hdf5,
    write_table,
)

from mpisurv.censoring.imputation import residual_law
from mpisurv.censoring.ipcw import ipc_weights
from mpisurv.censoring.kaplan_meier import kaplan_meier, sketch
from mpisurv.censoring.timeline import timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.parallel.comm import SERIAL

ROUTES = pytest.mark.parametrize("limit", [10**9, 0], ids=["gathered", "partitioned"])


def local_weights(comm, time, event, limit):
    outcomes = Outcomes(*share(comm, np.array(time, float), np.array(event, bool)))
    return ipc_weights(outcomes, comm, limit)


def curve_of(comm, time, event, entry, limit):
    return kaplan_meier(Outcomes(*share(comm, time, event, entry)), comm, gather_limit=limit)


def held_times(comm, time):
    [mine] = share(comm, time)
    return timeline(Outcomes(mine, mine > 0), comm, 0).time


@ROUTES
@pytest.mark.parametrize(
    ("time", "event", "expected"),
    [([1, 2, 2, 3], [1, 1, 0, 1], [1, 1, 0, 2]), ([1, 2, 3, 3], [1, 0, 1, 0], [1, 0, 1.5, 0]), ([5], [1], [1])],
)
def test_weights_at_ties_are_those_of_r(ranks, limit, time, event, expected):
    assert np.concatenate(ranks.run(local_weights, time, event, limit)) == pytest.approx(expected)


def test_more_ties_than_a_byte_can_count_cross_ranks_whole(ranks):
    """Half of the rows that outlast time 1 are censored before the last."""
    time = np.tile([1, 2, 3], 1100)
    weights = np.concatenate(ranks.run(local_weights, time, time != 2, 0))
    assert weights == pytest.approx(np.tile([1, 0, 2], 1100))


@ROUTES
def test_weights_on_pbc_are_those_of_r(ranks, limit):
    table = read_table(PBC)
    weights = np.concatenate(ranks.run(local_weights, numbers(table["time"]), numbers(table["status"]) == 2, limit))
    assert weights == pytest.approx(R["ipc_weights_pbc"], rel=1e-9)


@ROUTES
@pytest.mark.parametrize("seed", range(3))
def test_weights_add_up_to_the_kaplan_meier_curve(ranks, limit, seed):
    random = np.random.default_rng(seed)
    time, event = random.integers(0, 12, 61).astype(float), random.random(61) < 0.6
    weights = np.concatenate(ranks.run(local_weights, time, event, limit))
    assert weights == pytest.approx(literal.ipc_weights(time, event))
    for at in range(12):
        assert weights[time <= at].sum() / 61 == pytest.approx(1 - literal.kaplan_meier(time, event, at))


@ROUTES
def test_curve_with_late_entry_and_ties(ranks, limit):
    random = np.random.default_rng(1)
    entry = random.integers(0, 5, 90).astype(float)
    time, event = entry + random.integers(1, 9, 90), random.random(90) < 0.7
    for curve in ranks.run(curve_of, time, event, entry, limit):
        assert curve.survival == pytest.approx([literal.kaplan_meier(time, event, at, entry) for at in curve.time])
        assert list(curve.at_risk) == [np.sum((entry < at) & (time >= at)) for at in curve.time]


def test_the_partitioned_route_spreads_the_times_evenly(on):
    time = np.random.default_rng(0).exponential(size=40_000)
    held = on[4].run(held_times, time)
    assert np.array_equal(np.concatenate(held), np.sort(time))
    assert max(map(len, held)) < 11_000


@pytest.mark.parametrize(
    ("key", "arguments"),
    [
        ("km_pbc", (PBC, *PBC_OUTCOME, "--censored-value", "0,1", "--at", "400,1000,3000")),
        ("km_pbc_by_sex", (PBC, *PBC_OUTCOME, "--censored-value", "0,1", "--at", "400,1000,3000", "--by", "sex")),
        ("km_flchain", (FLCHAIN, *FLCHAIN_OUTCOME, "--at", "0,1000,5000")),
    ],
)
def test_km_agrees_with_r(one_or_three, key, arguments):
    assert_curves_match(one_or_three.json("km", *arguments)["curves"], R[key])


def test_km_with_late_entry_agrees_with_r(one_or_three, tmp_path):
    table = read_table(FLCHAIN)
    age, days, death = (numbers(table[name]) for name in ("age", "futime", "death"))
    path = write_table(tmp_path / "age.csv", age=age, time=age + days / 365.25, event=death, days=days)
    curves = one_or_three.json("km", path, "--entry", "age", "--where", "days > 0", "--at", "60.5,80.5,95.5")["curves"]
    expected = {key: value for key, value in R["km_flchain_by_age"].items() if key != "at_risk"}
    assert_curves_match(curves, expected)
    # R gives the number at risk at the next event, which under late entry is another number.
    assert curves[0]["at"][0]["at_risk"] == np.sum((age < 60.5) & (age + days / 365.25 >= 60.5))


def assert_curves_match(curves, expected):
    found = {key: [at[key] for curve in curves for at in curve["at"]] for key in curves[0]["at"][0]}
    found["median"] = [curve["median"] for curve in curves]
    found["median_lower"], found["median_upper"] = zip(*(curve["median_interval"] for curve in curves), strict=True)
    for key, values in expected.items():
        assert np.array(found[key], float) == pytest.approx(np.array(values, float), rel=1e-9, nan_ok=True), key


def test_a_median_in_a_flat_stretch_is_its_middle(serial, tmp_path):
    path = write_table(tmp_path / "t.csv", time=[1, 2, 4, 8], event=[1, 1, 1, 1])
    assert serial.json("km", path)["curves"][0]["median"] == 3


def test_a_long_curve_is_thinned_but_stays_exact(one_or_three, tmp_path):
    rows = 300_001
    time = np.random.default_rng(0).permutation(rows) + 1.0
    path = write_hdf5(tmp_path / "long.h5", time, time, np.ones(rows))
    [found] = one_or_three.json("km", path, "--at", 123_456.5)["curves"]
    curve = found["curve"]
    assert len(curve["time"]) < 60_000
    assert curve["survival"] == pytest.approx(1 - np.array(curve["time"]) / rows, abs=1e-10)
    assert (found["median"], found["events"]) == (150_001, rows)
    assert found["at"][0]["survival"] == pytest.approx(1 - 123_456 / rows, rel=1e-10)


def test_the_sketch_for_figures_follows_the_exact_curve():
    _, time, event = simulated(400, [1.0])
    entry = time * (np.arange(400) % 2) / 2
    times, survival = sketch(Outcomes(time, event, entry).logged(), SERIAL)
    exact = [literal.kaplan_meier(time, event, at * (1 + 1e-12), entry) for at in times[::200]]
    assert survival[::200] == pytest.approx(exact, abs=2e-3)


@pytest.mark.parametrize("outlier", [0.0, -1e6])
def test_imputation_on_the_grid_is_close_to_the_exact_one(outlier):
    _, time, event = simulated(500, [1.0])
    residual, event = np.append(np.log(time), outlier), np.append(event, False)
    law = residual_law(Outcomes(residual, event), SERIAL)
    error = law.imputed(Outcomes(residual, event)) + law.mean - literal.imputed(residual, event)
    assert np.sqrt(np.mean(error**2)) < 0.005
    mass = literal.residual_masses(residual, event)
    assert law.variance == pytest.approx(mass @ (residual - mass @ residual) ** 2, rel=0.005)
