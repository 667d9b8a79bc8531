"""Concordance, Brier score, AUC and calibration, and the commands that report them."""

import literal
import numpy as np
import pytest
from samples import FLCHAIN, PBC, PBC_OUTCOME, B, R, numbers, read_table, share, simulated, write_hdf5, write_table

from mpisurv.design.outcomes import Outcomes
from mpisurv.metrics.calibration import calibration
from mpisurv.metrics.scores import Judge

FLC = {
    name: numbers(cells) for name, cells in read_table(FLCHAIN).items() if name in ("age", "futime", "death", "flc.grp")
}


def concordance(comm, time, event, risk, entry=None, horizon=np.inf):
    time, event, risk, entry = share(comm, np.array(time, float), np.array(event, bool), np.array(risk, float), entry)
    found = Judge.of(Outcomes(time, event, entry), comm).concordance(risk, horizon)
    return list(found.pairs.values()), found.harrell.estimate(comm), found.uno.value


def at_a_time(comm, time, event, risk, survival, at, entry=None):
    time, event, risk, survival, entry = share(comm, time, event, risk, survival, entry)
    judge = Judge.of(Outcomes(time, event, entry), comm)
    return judge.brier(survival, at).value, judge.auc(risk, at).value, calibration(judge.outcomes, survival, at, comm)


def test_scores_on_tied_real_data_are_those_of_r(ranks):
    expected = R["scores_flchain"]
    years, death, risk = np.ceil(FLC["futime"] / 365), FLC["death"] == 1, FLC["age"] // 3
    for pairs, harrell, uno in ranks.run(concordance, years, death, risk):
        assert pairs == expected["pairs"]
        assert [harrell.value, harrell.standard_error, uno] == pytest.approx(
            [expected[key] for key in ("harrell", "harrell_error", "uno")], rel=1e-9
        )
    assert ranks.run(concordance, years, death, risk, None, 8)[0][2] == pytest.approx(expected["uno_to_time"], rel=1e-9)
    brier, auc, _ = ranks.run(at_a_time, years, death, risk, np.exp(-risk / 40), 8)[0]
    assert (brier, auc) == pytest.approx((expected["brier"], expected["auc"]), rel=1e-9)


def test_concordance_with_late_entry_is_that_of_r(ranks):
    age, days, death, risk = (FLC[name][FLC["futime"] > 0] for name in ("age", "futime", "death", "flc.grp"))
    pairs, harrell, _ = ranks.run(concordance, age + days / 365.25, death, risk, age)[0]
    time, death = age + days / 365.25, death == 1
    failed = time[death, None]
    comparable = ((failed < time) | ((failed == time) & ~death)) & (age < failed)
    assert pairs == [np.sum(comparable & order(risk[death, None], risk)) for order in (np.greater, np.less, np.equal)]
    expected = R["concordance_flchain_by_age"]  # R counts 5 more pairs than the definition does, in 3.3 million
    assert [*pairs, harrell.standard_error] == pytest.approx([*expected["pairs"], expected["harrell_error"]], rel=1e-4)


@pytest.mark.parametrize(
    ("copies", "ranks"), [(1, 1), (1, 2), (1, 3), (1, 4), (70_000, 1), (70_000, 3)], indirect=["ranks"]
)
def test_pairs_of_table_b(ranks, copies):
    """The many copies have more pairs than 32 bits can count."""
    pairs, harrell, _ = ranks.run(concordance, *(np.tile(B[name], copies) for name in ("time", "event", "x")))[0]
    assert pairs == [9 * copies**2, 3 * copies**2, 10 * copies**2]
    assert harrell.value == pytest.approx(14 / 22)


@pytest.mark.parametrize("rows", [2, 3, 9, 200])
def test_pairs_are_those_of_a_double_loop(ranks, rows):
    x, time, event = simulated(rows, [1.0], seed=rows)
    risk, comparable = -x[:, 0], event[:, None] & (time[:, None] < time)
    expected = [np.sum(comparable & (risk[:, None] > risk)), np.sum(comparable & (risk[:, None] < risk)), 0]
    assert ranks.run(concordance, time, event, risk)[0][0] == expected


def test_calibration_groups_are_quantiles_with_their_kaplan_meier(ranks):
    x, time, event = simulated(1000, [1.0])
    survival = 1 / (1 + np.exp(-x[:, 0]))
    *_, groups = ranks.run(at_a_time, time, event, -x[:, 0], survival, 1.0)[0]
    for group, rows in zip(groups, np.split(np.argsort(survival), 10), strict=True):
        assert (group.rows, group.predicted) == (100, pytest.approx(survival[rows].mean()))
        assert group.observed == pytest.approx(literal.kaplan_meier(time[rows], event[rows], 1.0))


def test_weights_undo_both_censoring_and_late_entry(serial):
    random = np.random.default_rng(0)
    x = random.standard_normal(200_000)
    time, survival = np.exp(x + random.standard_normal(200_000)), 1 / (1 + np.exp(-1.7 * x))
    entry = random.exponential(1, 200_000) * (random.random(200_000) < 0.8)
    limit, seen = entry + random.exponential(2, 200_000), entry < time
    [truth] = serial.run(at_a_time, time, time > 0, -x, survival, 1.0)
    [found] = serial.run(
        at_a_time, *(each[seen] for each in (np.minimum(time, limit), time <= limit, -x, survival)), 1.0, entry[seen]
    )
    assert truth[0] == pytest.approx(np.mean(((time > 1) - survival) ** 2))
    assert found[:2] == pytest.approx(truth[:2], abs=0.004)


def test_one_early_event_in_a_thin_risk_set_does_not_ruin_the_scores(one_or_three):
    age, time, death = FLC["age"], FLC["age"] + (FLC["futime"] + 1) / 365, FLC["death"] == 1
    risk, survival = FLC["flc.grp"], 0.8 - FLC["flc.grp"] / 30
    plain = one_or_three.run(at_a_time, time, death, risk, survival, 80.5, age)[0]
    time, death, risk, survival, age = map(np.append, (time, death, risk, survival, age), (31, True, 5, 0.5, 30))
    early = one_or_three.run(at_a_time, time, death, risk, survival, 80.5, age)[0]
    assert early[:2] == pytest.approx(plain[:2])
    assert min(group.observed for group in early[2]) > 0.1


@pytest.mark.undrawn(except_on=3)
def test_time_and_risk_run_opposite_ways(one_or_three, tmp_path):
    path = write_table(tmp_path / "t.csv", time=[2, 4, 8], event=[1, 1, 1], x=[1, 2, 3])
    one_or_three.json("average", path, "-o", tmp_path / "fit")
    assert one_or_three.json("score", tmp_path / "fit", path)["concordance"] == 1
    assert "Give a time below 8" in one_or_three.refusal("score", tmp_path / "fit", path, "--at", 9)


def test_score_remembers_how_the_table_was_read(one_or_three, pbc, tmp_path):
    one_or_three.draws = False
    one_or_three.json("average", PBC, *PBC_OUTCOME, "--covariates", "age,bili,sex", "-o", tmp_path / "fit")
    one_or_three.draws = True
    found = one_or_three.json("score", tmp_path / "fit", PBC, "--at", "1000,2000", "-o", tmp_path / "scores")
    assert (found["rows"], found["events"]) == (418, 161)
    assert found["brier_at_2000"] < found["null_brier"]["2000"]
    assert {path.name for path in (tmp_path / "scores").iterdir()} == {
        "summary.json",
        "report.html",
        "scores.csv",
        "calibration.csv",
        "calibration.png",
    }
    assert one_or_three.json("score", tmp_path / "fit", pbc)["rows"] == 276


@pytest.mark.undrawn
def test_rows_with_no_pairs_cannot_be_scored(one_or_three, tmp_path):
    one_or_three.json("average", write_hdf5(tmp_path / "a.h5", **B), "-o", tmp_path / "fit")
    path = write_hdf5(tmp_path / "b.h5", B["x"], B["time"], [0] * 8)
    assert "nothing to score" in one_or_three.refusal("score", tmp_path / "fit", path)
