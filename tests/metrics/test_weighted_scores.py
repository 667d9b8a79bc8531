"""Scores under weights, counts, clusters, surveys and many strata."""

from dataclasses import astuple, replace
from functools import partial

import numpy as np
import pytest
from samples import R, reference_cohort, share, simulated, write_hdf5

from mpisurv.data.blocks import Blocks
from mpisurv.data.fingerprint import fingerprint
from mpisurv.data.folds import seeded_folds
from mpisurv.design.keys import label_keys
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.methods import COX
from mpisurv.metrics.calibration import calibration
from mpisurv.metrics.comparison import compare
from mpisurv.metrics.pairs import count_pairs, follow_up
from mpisurv.metrics.pieces import Dealer
from mpisurv.metrics.scores import Judge
from mpisurv.parallel.comm import SERIAL
from mpisurv.tables.loading import open_data

pytestmark = pytest.mark.undrawn


def tied_rows(rows, seed=0):
    """Outcomes with ties, late entry and weights on both sides of one; and a risk with ties."""
    random = np.random.default_rng(seed)
    risk = random.integers(0, 90, rows) / 30
    time = np.ceil(random.exponential(20 * np.exp(-risk / 2)))
    entry = np.floor(time * random.random(rows)) * (random.random(rows) < 0.3)
    return Outcomes(time, random.random(rows) < 0.7, entry, random.lognormal(-1, 1, rows)), risk


def every_pair(outcomes, risk, strata):
    """(rows, rows): the weight of each comparable pair, and whether it is concordant (1) or tied (0)."""
    time, event = outcomes.time, outcomes.event
    outlasts = (time[:, None] < time) | ((time[:, None] == time) & ~event)
    entry = 0 if outcomes.entry is None else outcomes.entry
    comparable = event[:, None] & outlasts & (entry < time[:, None]) & (strata[:, None] == strata)
    return comparable * np.outer(outcomes.weights, outcomes.weights), np.sign(risk[:, None] - risk)


def shared(comm, outcomes):
    return outcomes.moved(lambda column: share(comm, column)[0])


def counted_pairs(comm, outcomes, risk, strata):
    risk, strata = share(comm, risk, strata)
    return comm.sum(count_pairs(shared(comm, outcomes), risk, comm, strata))


STRATA = {
    "none": lambda row: None,
    "three": lambda row: row % 3,
    "sets": lambda row: label_keys(row % 101),
    "one-large": lambda row: label_keys(np.where(row % 4, -1, row % 40)),
}


def crowded(risk):
    """A third of the rows then share the lowest risk, and a third one in the middle."""
    return np.select([risk < 1, (risk > 1.3) & (risk < 2.3)], [0, 2], risk)


@pytest.mark.parametrize("kind", STRATA)
def test_pairs_within_strata_are_those_of_a_double_loop(ranks, kind):
    for rows, coarsened in [(2, np.copy), (400, np.copy), (400, crowded), (400, np.zeros_like)]:
        weighted, risk = tied_rows(rows)
        risk = coarsened(risk)
        strata = STRATA[kind](np.arange(rows))
        for outcomes in (weighted, weighted.unweighted, replace(weighted.unweighted, entry=None)):
            weight, order = every_pair(outcomes, risk, np.zeros(rows) if strata is None else strata)
            expected = [weight[order > 0].sum(), weight[order == 0].sum(), weight.sum()]
            assert ranks.run(counted_pairs, outcomes, risk, strata)[0] == pytest.approx(expected)


def pairs_in_rounds(comm, outcomes, risk, strata):
    """As for many rows, which are taken a piece at a time."""
    outcomes, (risk, strata) = shared(comm, outcomes), share(comm, risk, strata)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mpisurv.metrics.pieces.PIECE_ROWS", 40)
        patch.setattr("mpisurv.metrics.pieces.TILE_ROWS", 25)
        patch.setattr("mpisurv.censoring.stretches.STRETCH_ROWS", 60)
        judge = Judge.of(outcomes, comm)
        influence = judge.concordance(risk, strata=strata).harrell.influence
    assert judge.mass == pytest.approx(Judge.of(outcomes, comm).mass)
    return comm.concatenate(influence)


def ended_early(outcomes, end):
    """Most rows then leave at one time, some with an event."""
    return replace(outcomes, time=np.minimum(outcomes.time, end), entry=np.minimum(outcomes.entry, end - 1))


@pytest.mark.parametrize(("end", "coarsened"), [(np.inf, np.copy), (3, np.copy), (np.inf, crowded), (3, crowded)])
@pytest.mark.parametrize("kind", STRATA)
def test_each_rows_pairs_in_rounds_are_those_of_a_double_loop(one_or_three, kind, end, coarsened):
    outcomes, risk = tied_rows(300)
    outcomes = ended_early(outcomes, end)
    risk = coarsened(risk)
    strata = STRATA[kind](np.arange(300))
    weight, order = every_pair(outcomes, risk, np.zeros(300) if strata is None else strata)
    concordant = weight * (order + 1) / 2
    excess = (concordant - weight * concordant.sum() / weight.sum()) / weight.sum()
    found = one_or_three.run(pairs_in_rounds, outcomes, risk, strata)[0]
    assert found == pytest.approx(excess.sum(axis=0) + excess.sum(axis=1), abs=1e-12)


def test_rows_that_leave_at_one_time_do_not_crowd_one_piece():
    random = np.random.default_rng(0)
    time = np.minimum(random.exponential(10, 4000), 1)
    ones = np.ones(len(time))
    marks = follow_up(Outcomes(time, time < 1), lambda rows: [ones[rows]], ones)
    pieces = Dealer(marks, random.random(len(time)), None, 20, SERIAL).pieces()
    assert max(len(piece.stage) for piece in pieces) < 2 * len(time) / 20


def largest_piece(comm, outcomes, risk):
    outcomes, [risk] = shared(comm, outcomes), share(comm, risk)
    ones = np.ones(len(risk))
    marks = follow_up(outcomes, lambda rows: [ones[rows]], ones)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mpisurv.metrics.pieces.TILE_ROWS", 100)
        return max(len(piece.stage) for piece in Dealer(marks, risk, None, 5, comm).pieces())


def test_rows_that_share_a_risk_do_not_crowd_one_piece(one_or_three):
    random = np.random.default_rng(0)
    outcomes = Outcomes(random.exponential(1, 3000), np.ones(3000, bool))
    largest = one_or_three.run(largest_piece, outcomes, np.zeros(3000))
    assert max(largest) < 2 * 3000 / (5 * one_or_three.size)


def scored(comm, outcomes, risk, survival, at, strata=None):
    """Each score's value and error, and all else that `score` reports."""
    outcomes, (risk, survival, strata) = shared(comm, outcomes), share(comm, risk, survival, strata)
    judge = Judge.of(outcomes, comm)
    concordance = judge.concordance(risk, strata=strata)
    scores = concordance.scores | {"brier": judge.brier(survival, at), "auc": judge.auc(risk, at)}
    return {name: astuple(each.estimate(comm, outcomes)) for name, each in scores.items()} | {
        "pairs": list(concordance.pairs.values()),
        "null": judge.null_brier(at),
        "groups": np.array([astuple(group) for group in calibration(outcomes, survival, at, comm)]),
    }


def test_weighted_and_clustered_scores_are_those_of_r(one_or_three):
    expected, table = R["weighted_scores_flchain"], reference_cohort("flchain")
    outcomes = Outcomes(np.ceil(table.futime.to_numpy() / 365), table.death.to_numpy() == 1, None, table.w.to_numpy())
    risk = table.age.to_numpy() // 3.0

    def found(cluster=None, strata=None):
        clustered = replace(outcomes, units=Units(cluster))
        return one_or_three.run(scored, clustered, risk, np.exp(-risk / 40), 8, strata)[0]

    rows = found()
    assert rows["concordance"] == pytest.approx(expected["rows"], rel=1e-9)
    assert rows["uno_concordance"] == pytest.approx(expected["uno"], rel=1e-9)
    assert [rows["brier"][0], rows["auc"][0]] == pytest.approx([expected["brier"], expected["auc"]], rel=1e-9)
    assert found(table.family.to_numpy())["concordance"] == pytest.approx(expected["families"], rel=1e-9)
    clinics = found(np.arange(len(table)) % 101, table["flc.grp"].to_numpy())
    assert clinics["concordance"] == pytest.approx(expected["clinics_within_strata"], rel=1e-9)


@pytest.mark.parametrize("is_clustered", [False, True])
def test_counts_give_the_scores_and_errors_of_repeated_rows(one_or_three, is_clustered):
    outcomes, risk = tied_rows(200)
    row = np.arange(200)
    counts, strata = 1 + row % 4, row % 3
    outcomes = replace(outcomes, weight=None, units=Units(row % 70) if is_clustered else None)
    counted, copies = replace(outcomes, weight=counts * 1.0, is_counted=True), np.repeat(row, counts)
    expected = scored(SERIAL, outcomes[copies], risk[copies], np.exp(-risk[copies]), 9, strata[copies])
    for name, found in one_or_three.run(scored, counted, risk, np.exp(-risk), 9, strata)[0].items():
        assert found == pytest.approx(expected[name]), name


def test_the_scale_of_the_weights_changes_no_score():
    outcomes, risk = tied_rows(300)
    outcomes = replace(outcomes, units=Units())
    small, large = (
        scored(SERIAL, replace(outcomes, weight=outcomes.weight * scale), risk, np.exp(-risk), 9)
        for scale in (0.01, 100)
    )
    for name in small.keys() - {"pairs"}:
        assert small[name] == pytest.approx(large[name]), name


def test_calibration_groups_have_equal_weight(one_or_three):
    survival, weight = np.arange(6) / 10, np.array([3.0, 1, 1, 1, 1, 1]) / 7
    outcomes = Outcomes(np.array([1.0, 3, 1, 3, 3, 3]), np.ones(6, bool), None, weight, units=Units())
    groups = one_or_three.run(scored, outcomes, -survival, survival, 2)[0]["groups"]
    assert groups[:, :3] == pytest.approx(np.array([[2, 0.025, 0.25], [4, 0.35, 0.75]]))


def test_a_surveys_error_is_from_its_units_within_their_strata(one_or_three):
    outcomes, risk = tied_rows(240)
    unit = np.arange(240) % 12
    weight, order = every_pair(outcomes, risk, np.zeros(240))

    def concordance(scales):
        scaled = weight * np.outer(scales, scales)
        return np.sum(scaled * (order + 1) / 2) / scaled.sum()

    slopes = [(concordance(1 + 1e-6 * (unit == each)) - concordance(np.ones(240))) / 1e-6 for each in range(12)]
    expected = np.sqrt(3 * np.reshape(slopes, (4, 3)).var(axis=1, ddof=1).sum())
    survey = replace(outcomes, units=Units(unit, unit // 3, np.full(240, 3.0)))
    assert one_or_three.run(scored, survey, risk, np.exp(-risk), 9)[0]["concordance"][1] == pytest.approx(
        expected, 1e-4
    )


def folds_of(comm, path, count=5, seed=1):
    with open_data([path], TableOptions(), comm, uses=["stratum"]) as blocks:
        folds = seeded_folds(blocks, count, seed)
        return comm.concatenate(folds.membership), folds.notes, folds.warnings


def stay_whole(labels, membership):
    return len(set(zip(labels, membership, strict=True))) == len(set(labels))


def test_clusters_stay_whole_and_share_out_the_events_on_any_ranks(on, tmp_path):
    x, time, event = simulated(900, [1.0])
    cluster = np.random.default_rng(0).geometric(0.1, 900)
    path = write_hdf5(tmp_path / "d.h5", x, time, event, cluster=cluster, id=np.arange(900) + 1000 * cluster)
    [(folds, notes, warnings)], [(other, *_)] = on[1].run(folds_of, path), on[1].run(folds_of, path, 5, 2)
    assert stay_whole(cluster, folds)
    assert np.ptp(np.bincount(folds[event])) <= 2
    assert notes == warnings == []
    assert np.mean(folds == other) < 0.7
    assert np.array_equal(on[3].run(folds_of, path)[0][0], folds)


def test_identifiers_link_clusters_unless_they_would_link_them_all(one_or_three, tmp_path):
    data, row = simulated(400, [1.0]), np.arange(400)
    cluster, movers = row // 10, (row + 1) // 2 + row // 20
    path = write_hdf5(tmp_path / "a.h5", *data, cluster=cluster, id=movers)
    folds, notes, warnings = one_or_three.run(folds_of, path)[0]
    assert (stay_whole(cluster, folds), stay_whole(movers, folds), warnings) == (True, True, [])
    assert notes == ["Some identifiers lie in several clusters, which are then held out together."]
    for linking in (row % 10, (row + 1) // 2):  # afresh in each cluster, and one long chain
        path = write_hdf5(tmp_path / f"{linking[-1]}.h5", *data, cluster=cluster, id=linking)
        folds, _, warnings = one_or_three.run(folds_of, path)[0]
        assert (stay_whole(cluster, folds), set(folds)) == (True, set(range(5)))
        assert "keep only the clusters whole" in warnings[0]


def test_clusters_that_are_too_few_or_span_sites_are_pointed_out(one_or_three, tmp_path):
    paths = [write_hdf5(tmp_path / f"{at}.h5", *simulated(99, [1.0], at), cluster=np.arange(99) % 4) for at in range(2)]
    assert "only 4 different clusters" in one_or_three.refusal("compare", paths[0], "--methods", "cox")
    assert "Some clusters appear at more" in one_or_three.json("compare", *paths, "--methods", "cox")["warnings"][0]


def pieces_of(comm, path):
    with open_data([path], TableOptions(), comm) as blocks:
        pieces, folds = seeded_folds(blocks, 4, 1).split(blocks)
        return comm.concatenate(np.c_[pieces.matrix(), pieces.offset, folds.membership, pieces.outcomes.weight])


def test_a_rows_subjects_fall_into_the_folds_at_random(on, tmp_path):
    row = np.arange(600.0)
    counts = np.where(row < 500, 400, 1)
    path = write_hdf5(tmp_path / "d.h5", row, row + 1, row % 2, count=counts, offset=-row)
    [pieces] = on[1].run(pieces_of, path)
    x, offset, fold, count = pieces.T
    assert np.array_equal(x, -offset)
    assert np.array_equal(np.bincount(x.astype(int), count), counts)
    for each in range(4):
        falling = count[(fold == each) & (x < 500)]
        assert (falling.mean(), falling.var()) == (pytest.approx(100, abs=1.5), pytest.approx(75, rel=0.2))
    assert np.array_equal(on[3].run(pieces_of, path)[0], pieces)


def test_a_held_out_error_is_that_of_the_clusters_totals():
    """With one model and no censoring, the Brier score is a weighted mean, however the clusters fall into folds."""
    x, time, _ = simulated(300, [1.0])
    cluster, weight = np.arange(300) % 7, np.random.default_rng(0).lognormal(size=300)
    model, _ = COX().model(Blocks.from_arrays(x, Outcomes(time, time > 0)))
    blocks = Blocks.from_arrays(x, Outcomes(time, time > 0, None, weight, units=Units(cluster)))
    errors = ((time > 1) - model.curve.survival(model.predictor(blocks), 1.0)) ** 2
    mean = np.average(errors, weights=weight)
    totals = np.bincount(cluster, weight * (errors - mean)) / weight.sum()
    for count in (3, 7):
        result = compare(blocks, {"cox": partial(fixed, model)}, seeded_folds(blocks, count, 1), {"1": 1.0})
        assert astuple(result.standings["cox"].scores["brier_at_1"]) == pytest.approx((mean, np.linalg.norm(totals)))


def fixed(model, _):
    return model, []


def test_matched_pairs_get_the_concordance_and_error_of_a_proportion(one_or_three, tmp_path):
    row = np.arange(2400)
    is_case = row < 1200
    x = np.random.default_rng(0).standard_normal(2400) + is_case
    path = write_hdf5(tmp_path / "d.h5", x, np.ones(2400), is_case, stratum=row % 1200)
    share_right = np.mean(x[is_case] > x[~is_case])
    expected = pytest.approx((share_right, np.sqrt(share_right * (1 - share_right) / 1200)))
    assert one_or_three.json("cox", path, "-o", tmp_path / "fit")["concordance"] == pytest.approx(share_right)
    [compared] = one_or_three.json("compare", path, "--folds", 2)["methods"].values()  # with one time, Cox has no rival
    for found in (compared, one_or_three.json("score", tmp_path / "fit", path)):
        assert (found["concordance"], found["standard_errors"]["concordance"]) == expected
        assert list(found["standard_errors"]) == ["concordance", "uno_concordance"]
    assert "keeps no baselines" in one_or_three.refusal("score", tmp_path / "fit", path, "--at", 0.5)
    assert "keeps no baselines" in one_or_three.refusal("compare", path, "--at", 0.5)


def test_a_fits_concordance_samples_whole_sets(monkeypatch):
    row = np.arange(8000)
    is_case, sets = row % 2 == 0, label_keys(row // 2)
    x = np.random.default_rng(0).standard_normal((8000, 1)) + is_case[:, None]
    blocks = Blocks.from_arrays(x, Outcomes(np.ones(8000), is_case))
    monkeypatch.setattr("mpisurv.metrics.apparent.MOST_ROWS", 3000)
    fit = COX().fit(replace(blocks, schema=replace(blocks.schema, many_strata=True), strata=sets))
    sampled = x[sets % 3 == 0]
    assert fit.concordance == pytest.approx(np.mean(sampled[::2] > sampled[1::2]))


def test_a_checkpoint_tells_each_role_from_the_others():
    x, time, event = simulated(20, [1.0])
    plain, values, keys = Outcomes(time, event), np.arange(1.0, 21), np.arange(20) + 2**60
    variants = [
        replace(plain, weight=values),
        replace(plain, weight=values[::-1]),
        replace(plain, weight=values, is_counted=True),
        replace(plain, units=Units(keys)),
        replace(plain, units=Units(keys[::-1])),
    ]
    rows = [Blocks.from_arrays(x, outcomes) for outcomes in variants]
    rows.append(replace(Blocks.from_arrays(x, plain), offset=values))
    assert len({fingerprint(blocks, np.zeros(20)) for blocks in rows}) == len(rows)
