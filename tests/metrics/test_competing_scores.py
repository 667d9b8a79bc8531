"""Scores where events compete, and the integrated Brier score."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from samples import INFERENCE, PBC, reference_cohort, share

from mpisurv import load
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import seeded_folds
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.errors import InputError
from mpisurv.job.checkpoint import open_checkpoint
from mpisurv.methods import named, trainers
from mpisurv.metrics.comparison import compare
from mpisurv.metrics.integrated import Integral
from mpisurv.metrics.scores import Judge
from mpisurv.metrics.scoring import score
from mpisurv.parallel.comm import SERIAL

pytestmark = pytest.mark.undrawn

TABLE = reference_cohort("pbc")
X = TABLE[["age", "bili"]].to_numpy()
TIME, STATUS = TABLE.time.to_numpy(float), TABLE.status.to_numpy()
OPTIONS = ("--time", "time", "--event", "status", "--event-value", 2, "--covariates", "age,bili")


def pbc_rows(**schema):
    """Transplants compete with death."""
    blocks = Blocks.from_arrays(X, Outcomes(TIME, STATUS == 2, competing=(STATUS == 1).astype(np.uint8)))
    return replace(blocks, schema=replace(blocks.schema, causes=("1",), **schema))


def harrell(risk, competing_until=np.inf, strata=0):
    """Of pbc, over all pairs."""
    time, event = np.where(STATUS == 1, competing_until, TIME), STATUS == 2
    outlasts = (time[:, None] < time) | ((time[:, None] == time) & ~event)
    comparable = event[:, None] & outlasts & np.equal.outer(strata, strata)
    return np.mean(np.sign(risk[:, None] - risk)[comparable] + 1) / 2


def scored(comm, outcomes, risk, at, strata=None):
    """Each score's value and error. The predicted risk by `at` is `risk`, and grows at each whole time till then."""
    outcomes = outcomes.moved(lambda column: share(comm, column)[0])
    risk, strata = share(comm, risk, strata)
    judge = Judge.of(outcomes, comm)
    integral = Integral.of(judge, at)
    scores = judge.concordance(risk, at, strata).scores | {
        "brier": judge.brier(1 - risk, at),
        "auc": judge.auc(risk, at),
        "integrated": integral.brier(
            lambda rows, times: 1 - np.outer(risk[rows], np.floor(times) / at), risk.argsort()
        ),
    }
    found = {name: astuple(each.estimate(comm, outcomes)) for name, each in scores.items()}
    return found | {"null": judge.null_brier(at), "integrated_null": integral.null_brier}


def test_scores_are_those_of_risk_regression_and_pec(one_or_three):
    expected, risk = INFERENCE["scores"], (TABLE.bili / (TABLE.bili + 4)).to_numpy()
    found = {}
    for time in ("untied", "years"):
        outcomes = replace(pbc_rows().outcomes, time=TABLE[time].to_numpy(float))
        case = expected[time]
        found[time] = scores = one_or_three.run(scored, outcomes, risk, case["horizon"])[0]
        assert [scores["null"], scores["brier"][0], scores["auc"][0]] == pytest.approx(
            [case["null_brier"], case["brier"], case["auc"]], rel=1e-10
        )
    assert found["untied"]["uno_concordance"][0] == pytest.approx(expected["weighted_concordance"], rel=1e-7)
    assert found["years"]["concordance"][0] == pytest.approx(expected["harrell"], rel=1e-10)


def literal_scores(outcomes, risk, at, strata):
    """The same from the definitions, with a table of all pairs. Times are whole, and errors are by cluster."""
    time, event, entry, weight = outcomes.time, outcomes.event, outcomes.entry, outcomes.weight
    competes = outcomes.competing > 0
    event_free, stands_for = [1.0], np.zeros(len(time))  # at each whole time; 1 / (N K(T-))
    for now in range(1, int(time.max()) + 1):
        at_risk, ending = weight[(entry < now) & (now <= time)].sum(), (time == now) & (event | competes)
        stands_for[ending] = event_free[-1] / at_risk
        event_free.append(event_free[-1] * (1 - weight[ending].sum() / at_risk))

    def with_error(value, influence):
        return value, np.linalg.norm(np.bincount(outcomes.units.cluster, influence))

    def of_pairs(pairs):
        right = (np.sign(risk[:, None] - risk) + 1) / 2
        value = np.sum(pairs * right) / pairs.sum()
        moves = pairs * (right - value) / pairs.sum()
        return with_error(value, moves.sum(axis=0) + moves.sum(axis=1))

    def known(now):
        """Each row's weight at a time, and whether it has had the event."""
        followed = weight * (entry <= now) * (now < time)
        return weight * stands_for * (time <= now) + followed * event_free[now] / followed.sum(), event & (time <= now)

    def brier(now):
        weights, failed = known(now)
        errors = (failed - risk * now / at) ** 2
        observed = weights @ failed
        return weights @ errors, weights * (errors - weights @ errors), weights @ (failed - observed) ** 2

    pairs = np.outer(weight * event, weight) * (strata[:, None] == strata)
    endless = np.where(competes, np.inf, time)
    comparable = ((time[:, None] < endless) | ((time[:, None] == endless) & ~event)) & (entry < time[:, None])
    other = np.where(competes & (time <= time[:, None]), stands_for, stands_for[:, None])
    weights, failed = known(at)
    value, influence, null = (np.mean(each, axis=0) for each in zip(*map(brier, range(at)), strict=True))
    return {
        "concordance": of_pairs(pairs * comparable),
        "uno_concordance": of_pairs(pairs * comparable * other * (stands_for * (time <= at))[:, None]),
        "brier": with_error(*brier(at)[:2]),
        "auc": of_pairs(np.outer(weights * failed, weights * ~failed)),
        "integrated": with_error(value, influence),
        "null": brier(at)[2],
        "integrated_null": null,
    }


def tied_rows(rows=300):
    """With two competing causes, late entry, weights and clusters; and a risk with ties."""
    random = np.random.default_rng(0)
    risk = random.integers(1, 20, rows) / 20
    time = np.ceil(random.exponential(12 * np.exp(-risk))).clip(max=20)
    entry = np.floor(time * random.random(rows)) * (random.random(rows) < 0.3)
    status = random.choice([0, 1, 1, 2, 3], rows)
    weight, units = random.lognormal(-1, 1, rows), Units(np.arange(rows) % 70)
    return Outcomes(time, status == 1, entry, weight, False, units, (status - 1).clip(0).astype(np.uint8)), risk


def test_weights_clusters_strata_and_late_entry_follow_the_definitions(one_or_three, monkeypatch):
    monkeypatch.setattr("mpisurv.metrics.integrated.BATCH", 70)
    outcomes, risk = tied_rows()
    strata = np.arange(len(risk)) % 3
    expected = literal_scores(outcomes, risk, 9, strata)
    for name, found in one_or_three.run(scored, outcomes, risk, 9, strata)[0].items():
        assert found == pytest.approx(expected[name]), name

    censored = literal_scores(replace(outcomes, competing=0 * outcomes.competing), risk, 9, strata)
    found = one_or_three.run(scored, replace(outcomes, competing=None), risk, 9, strata)[0]
    assert found["integrated"] == pytest.approx(censored["integrated"])


def test_counts_give_the_scores_and_errors_of_repeated_rows(serial):
    outcomes, risk = tied_rows()
    outcomes, counts = replace(outcomes, weight=None, units=None), 1 + np.arange(len(risk)) % 4
    copies = np.repeat(np.arange(len(risk)), counts)
    [expected] = serial.run(scored, outcomes[copies], risk[copies], 9)
    for name, found in serial.run(scored, replace(outcomes, weight=counts * 1.0, is_counted=True), risk, 9)[0].items():
        assert found == pytest.approx(expected[name]), name


def test_the_integral_is_near_the_sum_over_every_step():
    rows = pbc_rows()
    model, _ = named("cox").model(rows)
    judge, steps = Judge.of(rows.outcomes, SERIAL), np.unique([0, *TIME[TIME < 1826]])
    curves = model.survival(model.predictor(rows), steps).T
    errors = [judge.brier(survival, time).value for survival, time in zip(curves, steps, strict=True)]
    found = score(model, rows, {"1000": 1000.0}, horizon=1826)
    assert found.estimates["integrated_brier"].value == pytest.approx(
        np.diff(steps, append=1826) @ errors / 1826, abs=1e-4
    )
    assert score(model, rows, {"1000": 1000.0, "9": 9.0}, horizon=9000).basis.integrated_to == 1000
    assert "integrated_brier" not in score(model, rows, {}).estimates


def test_the_command_and_the_class_judge_one_absolute_risk(one_or_three, tmp_path):
    fit = one_or_three.json("cox", PBC, *OPTIONS, "-o", tmp_path / "fit")
    found = one_or_three.json("score", tmp_path / "fit", PBC, "--at", 3000)
    model, x = load(tmp_path / "fit"), TABLE[["age", "bili"]]
    ranked, late = 1 - model.predict_survival(x, [1400, 3000]).T
    assert found["ranking_time"] == round(TIME[STATUS == 2].mean(), -2) == 1400
    assert model.predict_risk(x) == pytest.approx(np.log(ranked / (1 - ranked)), abs=1e-3)
    assert found["concordance"] == pytest.approx(harrell(ranked)) == model.score(x, TABLE[["time", "status"]])
    assert fit["concordance"] == pytest.approx(harrell(model.predict(x), TIME))

    expected = scored(SERIAL, pbc_rows().outcomes, late, 3000)
    assert [found["brier_at_3000"], found["auc_at_3000"]] == pytest.approx([expected["brier"][0], expected["auc"][0]])
    groups = found["calibration"]["3000"]
    highest = np.argsort(-late)[: groups[0]["rows"]]
    observed = Judge.of(pbc_rows().outcomes[highest], SERIAL).mass @ ((STATUS == 2) & (TIME <= 3000))[highest]
    assert 1 - groups[0]["observed"] == pytest.approx(observed)


def test_a_fine_gray_summary_keeps_competing_events_at_risk():
    fit = named("cox:fine-gray").fit(pbc_rows())
    assert fit.concordance == pytest.approx(harrell(X @ fit.model.slopes))


def test_without_known_causes_the_scores_are_cause_specific():
    plain = Blocks.from_arrays(X, Outcomes(TIME, STATUS == 2))
    unclear = replace(plain, schema=plain.schema.with_codes(("a", "b"), None))
    lost = plain.with_options(event_value=("2",))
    lost = replace(lost, schema=replace(lost.schema, censored=("0", "1")))
    model, at = named("cox").model(pbc_rows())[0], {"3000": 3000.0}
    expected = score(named("cox").model(plain)[0], plain, at).estimates
    assert score(model, lost, at).estimates == expected
    assert score(model, unclear, {}, 3000).estimates.keys() == {"concordance", "uno_concordance"}

    rivals, folds = trainers({"cox": named("cox")}), seeded_folds(unclear, 2, 1)
    assert "cause-specific" in compare(unclear, rivals, folds, {}).notes[0]
    with pytest.raises(InputError, match="Name the censored ones"):
        compare(unclear, rivals, folds, at)
    with pytest.raises(InputError, match="Name the censored ones"):
        score(model, unclear, at)
    with pytest.raises(InputError, match="only absolute risks"):
        score(named("cox:fine-gray").model(pbc_rows())[0], lost, at)


def test_rivals_score_as_they_do_alone_at_one_ranking_time(tmp_path):
    rows = pbc_rows()
    folds = seeded_folds(rows, 3, 1, by_cause=True)
    assert [np.ptp(np.bincount(folds.membership[code == STATUS])) for code in (1, 2)] == [1, 1]
    fitters = {name: named(name) for name in ("cox", "full", "aft")}
    result, resumed = (
        compare(rows, trainers(fitters), folds, {"2000": 2000.0}, checkpoint=open_checkpoint(tmp_path, {}))
        for _ in range(2)
    )
    assert [each.scores for each in resumed.standings.values()] == [each.scores for each in result.standings.values()]

    training, test = rows.select(folds.membership != 2), rows.select(folds.membership == 2)
    for name, fitter in fitters.items():
        alone = score(replace(fitter.model(training)[0], ranking_time=1400), test, {"2000": 2000.0})
        found = {each: values[2] for each, values in result.standings[name].by_fold.items()}
        assert found == pytest.approx({each: estimate.value for each, estimate in alone.estimates.items()})
    assert result.standings["cox"].scores["integrated_brier"].value < result.basis.null_integrated_brier


def test_a_stratum_with_no_risk_yet_is_ranked_by_its_own_hazard():
    is_late = (TIME > 2000).astype(np.int64)
    rows = replace(pbc_rows(strata=(("early",), ("late",))), strata=is_late)
    model, _ = named("cox").model(rows)
    predictor = model.predictor(rows)
    risk = np.where(is_late, predictor.linear, -model.survival(predictor, [1400])[:, 0])
    assert score(model, rows, {}).estimates["concordance"].value == pytest.approx(harrell(risk, strata=is_late))
