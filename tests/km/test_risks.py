"""`km` with competing events and restricted means, and its figures."""

from dataclasses import replace

import numpy as np
import pytest
from samples import FLCHAIN, FLCHAIN_OUTCOME, INFERENCE, PBC, PBC_OUTCOME, numbers, read_table, reference_cohort, share

import mpisurv
from mpisurv.censoring.kaplan_meier import kaplan_meier
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.errors import InputError
from mpisurv.km.means import restricted_means
from mpisurv.km.ticks import Ticks
from mpisurv.parallel.comm import SERIAL
from mpisurv.report.curve_axes import TimeAxis

pytestmark = pytest.mark.undrawn
ROWS = reference_cohort("pbc")
DEATH = {"time": "time", "event": "status", "event_value": 2}


def test_the_command_gives_each_cause_with_its_test(serial, tmp_path):
    [whole] = serial.json("km", PBC, *PBC_OUTCOME, "--at", 1826, "-o", tmp_path)["curves"]
    [at], (death, transplant) = whole["at"], whole["incidence"]
    assert (death["cause"], death["events"], transplant["cause"], transplant["events"]) == ("2", 161, "1", 25)
    assert at["risk"] == pytest.approx(INFERENCE["aalen_johansen"]["plain"]["incidence"][1][1])
    assert at["risk"] + transplant["at"][0]["risk"] + at["event_free"] == pytest.approx(1)
    # These limits are survfit's.
    assert (1 - at["upper"], 1 - at["lower"]) == pytest.approx((0.2496017403515, 0.3409332889269))
    assert [transplant["at"][0][key] for key in ("lower", "upper")] == pytest.approx([0.027930000715, 0.071136228219])

    curve, causes = read_table(tmp_path / "kaplan_meier.csv"), read_table(tmp_path / "cumulative_incidence.csv")
    assert list(curve)[-4:] == ["lower", "upper", "risk", "event_free"]
    assert numbers(causes["risk"]).reshape(2, -1).sum(axis=0) == pytest.approx(1 - numbers(curve["event_free"]))

    found = serial.json("km", PBC, *PBC_OUTCOME, "--by", "sex")["gray"]
    assert [found["causes"]["1"]["statistic"], found["statistic"]] == pytest.approx(
        INFERENCE["aalen_johansen"]["gray_pbc"]
    )


def test_the_class_gives_risks_and_says_why_there_is_no_test():
    y = ROWS[["time", "status"]]
    fitted = mpisurv.KaplanMeier("edema", strata="set", mean_to=1000, **DEATH).fit(
        ROWS, y.assign(time=ROWS.years * 365)
    )
    assert fitted.gray_.statistic == pytest.approx(41.875416811569)
    new = {"edema": [1, 0]}
    risks = fitted.predict_incidence(new, [0, 2000])
    assert (fitted.causes_, risks[0, 1, 1]) == (["1"], 0)
    assert risks[:, 0] == pytest.approx(1 - fitted.predict_survival(new, [0, 2000]))
    assert -np.diff(fitted.predict(new)) == pytest.approx(fitted.restricted_mean_differences_["1"].estimate)

    for reason, options in {"late entry": {"entry": "years"}, "equal weight": {"weights": "w"}}.items():
        fitted = mpisurv.KaplanMeier("sex", **DEATH, **options).fit(ROWS, ROWS[["time", "status", *options.values()]])
        assert fitted.gray_ is None
        assert reason in fitted.summary().document["gray_withheld"]
    with pytest.raises(InputError, match="Name the censored ones with `censored_value`"):
        mpisurv.KaplanMeier(**DEATH).fit(y.replace({"status": {0: 3}}))


def test_restricted_means_are_those_of_survfit(one_or_three):
    command, expected = ("km", FLCHAIN, *FLCHAIN_OUTCOME, "--by", "sex", "--mean-to"), INFERENCE["rmst"]
    found = one_or_three.json(*command, 3652)
    means = [curve["restricted_mean"] for curve in found["curves"]]
    assert [mean["estimate"] for mean in means] == pytest.approx(expected["rmst"], rel=1e-10)
    assert [mean["standard_error"] for mean in means] == pytest.approx(expected["se"], rel=1e-9)
    [gap] = found["restricted_mean_differences"]
    assert (gap["group"], gap["reference"], gap["p"]) == ("M", "F", pytest.approx(0.1478, abs=1e-4))
    assert gap["upper"] == pytest.approx(np.diff(expected["rmst"])[0] + 1.959964 * np.hypot(*expected["se"]))
    assert "the follow-up of 'M' ends at 5187" in one_or_three.refusal(*command, 5200)


def means_of(comm, outcomes, group):
    return restricted_means(outcomes.moved(lambda each: share(comm, each)[0]), *share(comm, group), 2, 8.5, 0.95, comm)


def test_errors_of_means_follow_clusters_that_span_the_groups(on):
    """Against differences in each cluster's weights, with competing events and late entry."""
    random = np.random.default_rng(0)
    entry, length, status, group, cluster = random.integers([0, 2, 0, 0, 0], [3, 11, 3, 2, 6], (60, 5)).T
    weight, competing = random.uniform(0.5, 2, 60), (status == 2).astype(np.uint8)
    rows = Outcomes(1.0 * entry + length, status == 1, 1.0 * entry, weight, False, Units(cluster), competing)

    def areas(nudge):
        curves = (kaplan_meier(replace(rows, weight=weight * (1 + nudge))[group == g], SERIAL) for g in (0, 1))
        return np.array([curve.read(curve.survival, np.arange(0, 8.5, 0.5)).sum() / 2 for curve in curves])

    slopes = np.array([areas(1e-5 * (cluster == k)) - areas(-1e-5 * (cluster == k)) for k in range(6)]) / 2e-5
    found = on[3].run(means_of, rows, group)[-1]
    assert found.areas == pytest.approx(areas(0))
    assert found.covariance == pytest.approx(slopes.T @ slopes)
    assert found.differences[0].standard_error == pytest.approx(np.linalg.norm(np.diff(slopes)))

    counts, plain = cluster + 1, replace(rows, weight=None, units=None)
    counted = means_of(SERIAL, replace(plain, weight=counts * 1.0, is_counted=True), group)
    repeats = np.repeat(np.arange(60), counts)
    assert counted.covariance == pytest.approx(means_of(SERIAL, plain[repeats], group[repeats]).covariance)


def test_figures_count_those_at_risk_under_each_tick():
    rows = ROWS.assign(entry=ROWS.time // 3, many=10_000)
    fitted = mpisurv.KaplanMeier("sex", entry="entry", counts="many", **DEATH)
    chart, table = fitted.fit(rows, rows[["time", "status", "entry", "many"]]).plot().axes
    cells = {text.get_position(): text.get_text() for text in table.texts if text.get_transform() is table.transData}
    assert cells == {
        (tick, line): f"{10_000 * ((rows.sex == sex) & (rows.entry < tick) & (rows.time >= tick)).sum():,}"
        for tick in chart.get_xticks()
        for line, sex in enumerate("fm")
    }
    assert chart.get_title("right") == "Cause-specific log-rank test: p < 0.0001"

    death, transplant, _ = (
        mpisurv.KaplanMeier("sex", **DEATH).fit(ROWS, ROWS[["time", "status"]]).plot("cumulative_incidence").axes
    )
    assert (death.get_title("right"), transplant.get_title("left")) == ("Gray's test: p = 0.11", "status = 1")
    assert transplant.get_ylim()[1] < 0.3


def test_a_curve_that_falls_at_once_gets_a_log_scale_and_says_so():
    time, ticks = np.arange(1.0, 1001), Ticks.within(0, 1000)
    sudden, steady = (TimeAxis.suiting([(time, 1 - np.exp(-time / mean))], ticks) for mean in (10, 500))
    assert (sudden.title("days"), sudden.end) == ("days (log scale past 1)", 1000)
    assert (steady.title("days"), list(steady.ticks)) == ("days", [0, 200, 400, 600, 800, 1000])


def test_the_summary_of_such_a_curve_is_read_at_the_ticks():
    time = np.append(np.arange(200) // 5 + 1, 2000)
    [curve] = mpisurv.KaplanMeier().fit(None, {"time": time, "event": time > 0}).summary().document["curves"]
    assert [each["time"] for each in curve["at"]] == [1, 3, 10, 30, 100, 300, 1000]
    for each in curve["at"]:
        assert each["at_risk"] == np.sum(time >= each["time"])
        assert each["survival"] == pytest.approx(np.mean(time > each["time"]))
    with pytest.raises(InputError, match="must be a positive number, not 'a'"):
        mpisurv.KaplanMeier(mean_to="a").fit(None, {"time": time, "event": time > 0})
