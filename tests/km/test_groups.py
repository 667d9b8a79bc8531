"""`km` with several columns of groups, with strata, and with rows that are weighted, counted or clustered."""

import numpy as np
import pytest
from samples import PBC, PBC_OUTCOME, read_table, reference_cohort, share, write_hdf5, write_table

import mpisurv
from mpisurv.censoring import log_rank
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError

pytestmark = pytest.mark.undrawn
ROWS = reference_cohort("pbc")


def pbc_file(path, rows=ROWS, **vectors):
    """x1 is edema, and x2 is 1 for men."""
    return write_hdf5(path, np.c_[rows.edema, rows.sex == "m"], rows.years, rows.death, **vectors)


def words(run):
    return " ".join(run.out.split())


def test_stratified_log_rank_is_that_of_r(one_or_three, tmp_path):
    """survdiff(Surv(years, death) ~ edema + strata(sex)), and then with strata(set)."""
    path = pbc_file(tmp_path / "d.h5", stratum=ROWS.set)
    by_sex = one_or_three.json("km", path, "--by", "x1", "--strata", "x2")
    assert by_sex["log_rank"]["statistic"] == pytest.approx(108.037755802844)
    assert by_sex["log_rank"]["expected"] == pytest.approx([144.750644353021, 13.122688982842, 3.126666664137])
    by_set = one_or_three.json("km", path, "--by", "x1", "--strata", "stratum")["log_rank"]
    assert (by_set["statistic"], by_set["df"], by_set["strata"]) == (pytest.approx(42.697018318374), 2, 105)
    unasked = one_or_three.json("km", path, "--by", "x1")
    assert "strata" not in unasked["log_rank"]
    assert unasked["curves"] == by_sex["curves"]


def test_in_thousands_of_pairs_it_is_the_sign_test(one_or_three, tmp_path):
    time = np.random.default_rng(0).exponential([1, 1.1], (3000, 2))
    path = write_hdf5(tmp_path / "d.h5", np.arange(6000) % 2, time.ravel(), np.ones(6000), stratum=np.arange(6000) // 2)
    found = one_or_three.json("km", path, "--by", "x1", "--strata", "stratum")["log_rank"]
    assert (found["statistic"], found["strata"]) == (pytest.approx(np.sign(np.diff(time)).sum() ** 2 / 3000), 3000)
    assert one_or_three.json("info", path)["stratum_count"] == 3000
    assert "too many for groups" in one_or_three.refusal("info", path, "--by", "stratum")


def in_small_tiles(comm, *columns):
    time, event, entry, count, stratum, group = share(comm, *columns)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_rank, "TILE_CELLS", 12)
        return log_rank.stratified_log_rank(Outcomes(time, event, entry, count, True), stratum, group, 3, comm).test


def test_strata_with_late_entry_and_counts_follow_the_textbook(one_or_three):
    random = np.random.default_rng(2)
    entry, count, stratum, group = random.integers([0, 1, 0, 0], [5, 4, 2, 3], (90, 4)).T
    time, event = entry + random.integers(1, 7, 90), random.random(90) < 0.7
    excess, variance = np.zeros(3), np.zeros((3, 3))
    for label, at in set(zip(stratum[event], time[event], strict=True)):
        present = count * (stratum == label) * (entry < at) * (time >= at)
        at_risk, failed = np.bincount(group, present), np.bincount(group, present * event * (time == at))
        n, d, p = at_risk.sum(), failed.sum(), at_risk / at_risk.sum()
        excess += failed - d * p
        variance += d * (n - d) / max(n - 1, 1) * (np.diag(p) - np.outer(p, p))
    found = one_or_three.run(in_small_tiles, time * 1.0, event, entry * 1.0, count * 1.0, stratum, group)[-1]
    assert found.statistic == pytest.approx(excess[1:] @ np.linalg.solve(variance[1:, 1:], excess[1:]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--strata sex", "and so needs --by"),
        ("--by edema,sex --strata SEX", "'sex' is in both --by and --strata"),
        ("--by sex --strata sex", "'sex' is in both --by and --strata"),
    ],
)
def test_strata_need_groups_to_compare_within_them(serial, options, message):
    assert message in serial.refusal("km", PBC, *PBC_OUTCOME, *options.split())


def test_several_columns_give_a_curve_for_each_combination(one_or_three, tmp_path):
    found = one_or_three.json("km", PBC, *PBC_OUTCOME, "--by", "sex,edema", "-o", tmp_path / "km")
    labels = [f"sex={sex}, edema={edema}" for sex in "fm" for edema in ("0", "0.5", "1")]
    assert [curve["group"] for curve in found["curves"]] == labels
    assert [curve["rows"] for curve in found["curves"]] == [318, 39, 17, 36, 5, 3]
    assert (found["by"], found["curves"][1]["values"]) == (["sex", "edema"], {"sex": "f", "edema": "0.5"})
    assert found["log_rank"]["statistic"] == pytest.approx(140.2037221647)  # R's
    assert set(read_table(tmp_path / "km/kaplan_meier.csv")["group"]) == set(labels)


def test_a_name_with_a_comma_is_one_column(serial, tmp_path):
    columns = {"time": range(1, 65), "event": [1] * 64, "a,b": list("xy") * 32, "c": list("uuvv") * 16}
    path = write_table(tmp_path / "t.csv", **columns)
    assert serial.json("km", path, "--by", "a,b")["by"] == "a,b"
    assert serial.json("km", path, "--by", "c", "--by", "a,b")["by"] == ["c", "a,b"]
    grid = write_hdf5(tmp_path / "d.h5", np.transpose(np.divmod(np.arange(64), 8)), np.arange(64), np.ones(64))
    assert "more than 50 combinations" in serial.refusal("km", grid, "--by", "x1,x2")


def test_the_class_predicts_by_combination_and_needs_no_strata_to():
    rows = ROWS.query("sex == 'f' or edema < 1")
    y = rows[["time"]].assign(event=rows.death)
    fitted = mpisurv.KaplanMeier(by=["sex", "edema"], strata="set").fit(rows[["sex", "edema", "set"]], y)
    joined = rows[["set"]].assign(both=rows.sex + rows.edema.astype(str))
    expected = mpisurv.KaplanMeier(by="both", strata="set").fit(joined, y)
    assert fitted.log_rank_.p == pytest.approx(expected.log_rank_.p)
    assert fitted.predict(rows[["edema", "sex"]]) == pytest.approx(expected.predict(joined))
    assert fitted.score(rows[["sex", "edema"]], y) == expected.score(joined, y)
    with pytest.raises(InputError, match="no curve for 'sex=m, edema=1'"):
        fitted.predict(ROWS[["sex", "edema"]])
    with pytest.raises(InputError, match="needs `by`"):
        mpisurv.KaplanMeier(strata="set").fit(joined, y)


def test_counts_give_the_report_of_the_repeated_rows(one_or_three, tmp_path):
    count = np.arange(len(ROWS)) % 3 + 1
    repeated = ROWS.loc[ROWS.index.repeat(count)]
    counted = pbc_file(tmp_path / "counted.h5", count=count, entry=ROWS.years // 2)
    found = one_or_three.json("km", counted, "--by", "x1")
    expected = one_or_three.json("km", pbc_file(tmp_path / "d.h5", repeated, entry=repeated.years // 2), "--by", "x1")
    assert found["curves"] == expected["curves"]
    assert found["log_rank"]["statistic"] == pytest.approx(expected["log_rank"]["statistic"])


def test_weights_show_the_rows_seen_and_withhold_the_test(serial, tmp_path):
    plain = serial.json("km", pbc_file(tmp_path / "d.h5"), "--by", "x2")["curves"][0]["curve"]
    small, large = (pbc_file(tmp_path / f"{scale}.h5", weight=ROWS.w * scale) for scale in (1e-7, 1e7))
    found = serial.json("km", small, "--by", "x2")
    for name, column in serial.json("km", large, "--by", "x2")["curves"][0]["curve"].items():
        assert found["curves"][0]["curve"][name] == pytest.approx(column)
        assert (column == plain[name]) == (name in ("time", "at_risk", "events", "censored"))
    assert "log_rank" not in found
    text = words(serial.cli("km", small, "--by", "x2"))
    assert all(part in text for part in ("jackknife of the rows", "of the rows seen", "Use the Wald test"))
    assert "Greenwood" not in text


def test_a_group_with_one_cluster_has_no_interval_and_one_with_few_a_warning(serial, tmp_path):
    cluster = np.select([ROWS.edema == 1, ROWS.edema == 0.5], [0, ROWS.family % 5], ROWS.family)
    found = serial.json("km", pbc_file(tmp_path / "d.h5", cluster=cluster), "--by", "x1", "--at", 1)
    assert [curve["at"][0]["lower"] is None for curve in found["curves"]] == [False, False, True]
    alone, few = found["warnings"]
    assert "one cluster has no errors or intervals: '1'" in alone
    assert "as few as 5 clusters: '0.5'" in few


def test_a_survey_in_a_table_has_the_errors_of_r(one_or_three, tmp_path):
    """svytotal of survfit's residuals at 2,000 days, for the men in svydesign(~1, strata = ~half, weights = ~w)."""
    ROWS.assign(half=ROWS.id % 2).to_csv(tmp_path / "t.csv", index=False)
    options = ("--event", "death", "--weights", "w", "--survey-strata", "half", "--by", "sex", "--at", 2000)
    [found] = one_or_three.json("km", tmp_path / "t.csv", *options)["curves"][1]["at"]
    assert [found["survival"], found["standard_error"]] == pytest.approx([0.501139831325, 0.0898320244755], rel=1e-9)


def test_repeated_events_are_clustered_and_the_text_says_so(serial, tmp_path):
    row = np.arange(180)
    path = write_table(
        tmp_path / "t.csv", id=row // 3, start=row % 3 * 9, time=row % 3 * 9 + 1 + row % 7, event=row % 2
    )
    assert "jackknife of the clusters" in words(serial.cli("km", path, "--entry", "start", "--id", "id"))


def test_the_class_takes_sample_weight():
    x, y = ROWS[["edema"]], ROWS[["time"]].assign(event=ROWS.death)
    count = ROWS.id % 3 + 1
    repeated = [frame.loc[ROWS.index.repeat(count)] for frame in (x, y)]
    weighted = mpisurv.KaplanMeier(by="edema").fit(x, y, sample_weight=count / 7)
    expected = mpisurv.KaplanMeier(by="edema").fit(*repeated)
    assert weighted.predict(x) == pytest.approx(expected.predict(x))
    assert weighted.score(x, y, count / 7) == pytest.approx(expected.score(*repeated))
    assert weighted.log_rank_ is None


def test_an_offset_is_refused(serial):
    assert "`mpisurv km` cannot use an offset" in serial.refusal("km", PBC, *PBC_OUTCOME, "--offset", "age")
