"""Curves under weights, counts, clusters and survey strata."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from samples import INFERENCE, reference_cohort, share

from mpisurv.censoring import jumps, stretches
from mpisurv.censoring.kaplan_meier import kaplan_meier
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.parallel.comm import SERIAL

ROUTES = pytest.mark.parametrize("limit", [10**9, 0], ids=["gathered", "partitioned"])


def curve_of(comm, outcomes, limit):
    """With a limit of zero, it is found as for many rows: from a partitioned timeline, in stretches and rounds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jumps, "FEW_ROWS", limit)
        patch.setattr(stretches, "STRETCH_ROWS", limit or 4)
        return kaplan_meier(outcomes.moved(lambda column: share(comm, column)[0]), comm, gather_limit=limit)


def cohort(rows, late, seed=0):
    random = np.random.default_rng(seed)
    entry = random.integers(0, 8, rows).astype(float) * late
    time, event = entry + random.integers(1, 12, rows), random.random(rows) < 0.6
    return Outcomes(time, event, entry if late else None, random.uniform(0.01, 0.2, rows), units=Units())


def exact_curve(outcomes, times):
    """Survival, and each row's weight x the derivative of its log, (times, rows), in fractions."""
    weight = np.array([Fraction(each) for each in outcomes.weight])
    entry = -1 if outcomes.entry is None else outcomes.entry
    survival, influence = [Fraction(1)], [0 * weight]
    for time in times:
        at_risk = (entry < time) & (outcomes.time >= time)
        survives = at_risk & ~(outcomes.event & (outcomes.time == time))
        before, after = weight[at_risk].sum(), weight[survives].sum()
        survival.append(survival[-1] * after / before)
        influence.append(influence[-1] + weight * survives / (after or 1) - weight * at_risk / before)
    return np.array(survival[1:], float), np.array(influence[1:], float)


@ROUTES
def test_weighted_clustered_curve_with_late_entry_is_that_of_r(one_or_three, limit):
    rows, expected = reference_cohort("flchain").query("futime > 0"), INFERENCE["km_robust"]
    time, entry, weight = (rows[name].to_numpy(float) for name in ("exit", "entry", "w"))
    outcomes = Outcomes(time, rows.death.to_numpy() == 1, entry, weight, units=Units(rows.family.to_numpy()))
    for curve in one_or_three.run(curve_of, outcomes, limit):
        at = np.array(expected["times"], float)
        assert curve.read(curve.survival, at) == pytest.approx(expected["survival"], rel=1e-9)
        assert curve.read(curve.standard_error, at) == pytest.approx(expected["se"], rel=1e-8)


@ROUTES
@pytest.mark.parametrize(("late", "clustered"), [(False, True), (True, False)])
def test_survey_errors_are_those_of_the_units_centred_in_their_strata(one_or_three, limit, late, clustered):
    outcomes = cohort(48, late)
    unit = np.arange(48) % (8 if clustered else 48)
    drawn = len(set(unit)) // 2 + 1  # one unit of each stratum has no rows left
    units = Units(unit if clustered else None, unit % 2, np.full(48, float(drawn)))
    curve = one_or_three.run(curve_of, replace(outcomes, units=units), limit)[-1]
    survival, influence = exact_curve(outcomes, curve.time)
    totals = influence @ (unit[:, None] == np.arange(2 * drawn))
    variance = sum(drawn * totals[:, stratum::2].var(axis=1, ddof=1) for stratum in (0, 1))
    expected = np.where(survival > 0, survival * np.sqrt(variance), np.nan)
    assert curve.standard_error == pytest.approx(expected, rel=1e-9, nan_ok=True)


@ROUTES
@pytest.mark.parametrize(("light", "late"), [("first", True), ("last", True), ("last", False)])
def test_weights_a_billion_apart_leave_no_residue(one_or_three, limit, light, late):
    outcomes = cohort(40, late, seed=1)
    is_light = outcomes.entry < 4 if light == "first" else outcomes.time > 9
    event = outcomes.event | (outcomes.time == outcomes.time.max())
    outcomes = replace(outcomes, event=event, weight=outcomes.weight * np.where(is_light, 1e-9, 1))
    curve = one_or_three.run(curve_of, outcomes, limit)[0]
    survival, influence = exact_curve(outcomes, curve.time)
    assert curve.survival == pytest.approx(survival, rel=1e-12, abs=0)
    assert survival[-1] == 0 < survival[-2]
    expected = survival * np.linalg.norm(influence, axis=1)
    assert curve.standard_error[:-1] == pytest.approx(expected[:-1], rel=1e-5, abs=0)
    entry = outcomes.entry if late else 0
    assert list(curve.at_risk) == [np.sum((entry < at) & (outcomes.time >= at)) for at in curve.time]


@pytest.mark.parametrize("units", [None, Units(np.arange(40) % 7)], ids=["greenwood", "clustered"])
def test_counts_give_the_curve_of_the_repeated_rows(units):
    counts = np.arange(40) % 4 + 1
    rows = replace(cohort(40, late=True), weight=None, units=units)
    counted = kaplan_meier(replace(rows, weight=counts * 1.0, is_counted=True), SERIAL)
    for name, column in vars(kaplan_meier(rows[np.repeat(np.arange(40), counts)], SERIAL)).items():
        assert column is None or getattr(counted, name) == pytest.approx(column, rel=1e-12, nan_ok=True)


@ROUTES
@pytest.mark.parametrize("event", [False, True])
def test_ranks_may_hold_no_rows_and_a_curve_no_events(on, limit, event):
    outcomes = Outcomes(np.array([1.0, 2]), np.array([event, False]), weight=np.array([0.1, 0.3]), units=Units())
    curve = on[3].run(curve_of, outcomes, limit)[2]
    assert curve.survival == pytest.approx([0.75 if event else 1] * 2)
    assert curve.standard_error == pytest.approx([event * 2**0.5 * 3 / 16] * 2)
