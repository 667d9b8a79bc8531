"""Aalen-Johansen curves, and Gray's test."""

from dataclasses import replace

import numpy as np
import pytest
from samples import INFERENCE, reference_cohort, share

from mpisurv.censoring import kaplan_meier as curves
from mpisurv.censoring import stretches
from mpisurv.censoring.gray import gray
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.parallel.comm import SERIAL

EXPECTED = INFERENCE["aalen_johansen"]
PBC, FLCHAIN = reference_cohort("pbc"), reference_cohort("flchain")


def outcomes_of(time, status, entry=None, weight=None, units=None):
    """Status 1 is the event, and higher ones compete."""
    time, entry, weight = (None if each is None else np.asarray(each, float) for each in (time, entry, weight))
    status = np.asarray(status)
    return Outcomes(time, status == 1, entry, weight, units=units, competing=np.maximum(status - 1, 0).astype(np.uint8))


def curve_of(comm, outcomes, full_limit=10**9, exact_at=()):
    """From a timeline that is shared out among the ranks, and in several stretches if the rows are many."""
    mine = outcomes.moved(lambda column: share(comm, column)[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(curves, "FULL_CURVE_LIMIT", full_limit)
        patch.setattr(curves, "THINNED_STEP", 0.01)
        patch.setattr(stretches, "STRETCH_ROWS", 600)
        return curves.kaplan_meier(mine, comm, exact_at=exact_at, gather_limit=0, causes=int(outcomes.competing.max()))


def columns(curve):
    return np.array(
        [curve.time, curve.at_risk, curve.event_free, *(c for k in curve.incidence for c in vars(k).values())]
    )


def test_incidence_and_errors_are_those_of_survfit(one_or_three):
    late = FLCHAIN.query("futime > 0")
    cases = {
        "plain": outcomes_of(PBC.time, PBC.status),
        "weighted": outcomes_of(PBC.years, PBC.status, None, PBC.w, Units(PBC.family.to_numpy())),
        "late": outcomes_of(late.exit, late.cause, late.entry, late.w, Units()),
    }
    for name, outcomes in cases.items():
        curve, expected = one_or_three.run(curve_of, outcomes)[-1], EXPECTED[name]
        at = np.array(expected["times"], float)
        for cause, risk, error in zip(curve.incidence, expected["incidence"], expected["se"], strict=True):
            assert curve.read(cause.risk, at, 0) == pytest.approx(risk, rel=1e-9)
            assert curve.read(cause.standard_error, at, 0) == pytest.approx(error, rel=1e-8)
        assert curve.event_free + sum(cause.risk for cause in curve.incidence) == pytest.approx(1)


@pytest.mark.parametrize("entry", [None, PBC.years // 2], ids=["from zero", "late"])
def test_counts_are_repeated_rows_and_each_of_those_a_cluster(entry):
    rows, counts = outcomes_of(PBC.years, PBC.status, entry), np.arange(len(PBC)) % 3 + 1
    repeated = rows[np.repeat(np.arange(len(PBC)), counts)]
    expected = columns(curve_of(SERIAL, replace(repeated, units=Units(np.arange(len(repeated))))))
    assert columns(curve_of(SERIAL, repeated)) == pytest.approx(expected)
    assert columns(curve_of(SERIAL, replace(rows, weight=counts * 1.0, is_counted=True))) == pytest.approx(expected)


def test_by_hand_with_ranks_that_hold_no_rows(on):
    curve = on[3].run(curve_of, outcomes_of([1, 2], [2, 1]), 0)[2]
    assert (list(curve.survival), list(curve.event_free), list(curve.censored)) == ([1, 0.5], [0.5, 0], [1, 0])
    assert curve.standard_error == pytest.approx([0, 8**-0.5])
    assert curve.upper == pytest.approx([1, 1 - 0.5 * np.exp(-1.959964 * 2 * 8**-0.5)])
    assert list(curve.lower) == [1, 0]
    assert (curve.median(curve.survival), curve.read(curve.survival, np.array(9.0))) == (2, 0.5)


def gray_of(comm, outcomes, group, strata=None):
    mine = outcomes.moved(lambda column: share(comm, column)[0])
    labels, membership = np.unique(group, return_inverse=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stretches, "STRETCH_ROWS", 600)
        tests = gray(mine, int(outcomes.competing.max()), *share(comm, strata, membership), len(labels), comm)
    return [test.statistic for test in tests]


def test_grays_test_is_that_of_cuminc(one_or_three):
    """The last two are cuminc(years, status, edema, strata), with the strata sex, and then set."""
    years = outcomes_of(PBC.years, PBC.status)
    cases = [
        (EXPECTED["gray_pbc"], outcomes_of(PBC.time, PBC.status), PBC.sex),
        (EXPECTED["gray_flchain"], outcomes_of(FLCHAIN.years, FLCHAIN.cause), FLCHAIN["flc.grp"]),
        ([1.297638089807, 162.677566457541], years, PBC.edema, (PBC.sex == "m") * 1),
        ([3.164878516388, 41.875416811569], years, PBC.edema, PBC.set),
    ]
    for expected, *arguments in cases:
        assert one_or_three.run(gray_of, *arguments)[-1] == pytest.approx(expected, rel=1e-9)


def test_grays_test_takes_counts_as_repeated_rows(on):
    rows, counts = outcomes_of([1, 1, 1, 1, 2, 2], [1, 2, 0, 1, 1, 2]), np.array([3, 2, 1, 2, 4, 3])
    group, repeats = np.array([0, 0, 1, 1, 1, 0]), np.repeat(np.arange(6), counts)
    found = on[3].run(gray_of, replace(rows, weight=counts * 1.0, is_counted=True), group)[0]
    assert found == pytest.approx(gray_of(SERIAL, rows[repeats], group[repeats]))
    assert min(found) > 0


def test_a_thinned_curve_follows_every_cause_and_so_does_the_sketch(on):
    outcomes = outcomes_of(FLCHAIN.futime + 1, FLCHAIN.cause)
    whole, thinned = curve_of(SERIAL, outcomes), on[3].run(curve_of, outcomes, 100, [1000])[1]
    assert columns(thinned) == pytest.approx(columns(curve_of(SERIAL, outcomes, 100, [1000])))
    assert len(thinned.time) < 120
    for exact, kept in zip(whole.incidence, thinned.incidence, strict=True):
        assert thinned.read(kept.risk, whole.time) == pytest.approx(exact.risk, abs=0.01)
        assert thinned.read(kept.risk, np.array(1000)) == pytest.approx(whole.read(exact.risk, np.array(1000)))
        assert kept.events.sum() == exact.events.sum()
    times, survival = curves.sketch(outcomes.logged(), SERIAL)
    assert survival[1:4000] == pytest.approx(whole.read(whole.survival, times[1:4000]), abs=1e-4)
