"""One fit for each term: against R, against the other commands, and with every kind of bad column."""

import errno
import io
import json

import numpy as np
import pandas as pd
import pytest
from ranks import kept_files, signalled_after_one_unit
from samples import PBC, PBC_OUTCOME, ROOT, write_hdf5
from scipy import special, stats

import mpisurv
from mpisurv.data import hdf5
from mpisurv.errors import InputError
from mpisurv.job import scratch
from mpisurv.scan import transposing
from mpisurv.scan.findings import false_discovery_rates, minus_log10_p

pytestmark = pytest.mark.undrawn
R = json.loads((ROOT / "tests/expected/scan.json").read_text())


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """With the columns that scan.R adds."""
    pbc = pd.read_csv(PBC)
    pbc["years"] = pbc.time // 365 + 1
    pbc["start"] = pbc.id % 3 * pbc.years / 4
    pbc["shift"] = pbc.id % 5 / 10
    pbc["n"] = 1 + pbc.id % 4
    pbc["of_women"] = pbc.albumin.where(pbc.sex == "f")
    path = tmp_path_factory.mktemp("scan") / "pbc.csv"
    pbc.to_csv(path, index=False)
    return path


def cohort(rows=120, columns=30):
    random = np.random.default_rng(3)
    x = random.standard_normal((rows, columns))
    return x, random.exponential(np.exp(-x[:, 1])), random.random(rows) < 0.7


def leading(document):
    return pd.DataFrame(document["leading"]).set_index("term")


def scanned(x, time, event, **settings):
    fitted = mpisurv.Scan(**settings).fit(pd.DataFrame(x), {"time": time, "event": event})
    return pd.DataFrame(fitted.table_).set_index("term")


@pytest.mark.parametrize("options", R)
def test_each_term_matches_r_on_its_own_rows(one_or_three, table, options):
    words = options.split()
    covariates = ",".join(R[options])
    found = leading(
        one_or_three.json("scan", table, *PBC_OUTCOME, *words, "--covariates", covariates, "--categorical", "stage")
    )
    assert found.rows[["bili", "chol", "of_women"]].tolist() == [418, 284, 374]
    for term, expected in R[options].items():
        lines = found.loc[[term]]
        assert set(lines.status) == {"ok"}
        for name in ("coefficient", "standard_error"):
            assert (np.abs(lines[name] - expected[name]) < 1e-5 * np.array(expected["standard_error"])).all()
        for name in expected.keys() - {"coefficient", "standard_error"}:
            assert lines[name].iloc[0] == pytest.approx(expected[name], rel=1e-4, abs=0)


@pytest.mark.parametrize(("command", "options"), [("aft", "--distribution weibull --entry start"), ("cox", "")])
def test_a_formula_term_is_fitted_as_its_own_command_fits_it(serial, table, command, options):
    common = (table, *PBC_OUTCOME, "--time", "years", *options.split())
    formula = "ns(age, df = 2) + log(chol) + cut(copper, c(0, 50, 100, Inf)) + ns(trig, df = 2) + sex:platelet"
    found = leading(serial.json("scan", *common, "--formula", formula, "--adjust", "age", "--keep-extremes"))
    assert found.groupby("term").rows.first().sort_values().tolist() == [282, 284, 310, 407]
    for term in ("log(chol)", "cut(copper, c(0, 50, 100, Inf))"):
        complete = f"{'chol' if 'chol' in term else 'copper'} IS NOT NULL"
        adjusted = serial.json("scan", *common, "--formula", f"age + {term}", "--adjust", "age")
        alone = serial.json(command, *common, "--formula", f"age + {term}", "--where", complete, "--keep-extremes")
        lines = leading(adjusted)
        assert lines.coefficient.tolist() == pytest.approx([*alone["coefficients"].values()][-len(lines) :], rel=1e-5)
        errors = [*alone["standard_errors"].values()][-len(lines) :]
        assert lines.standard_error.tolist() == pytest.approx(errors, rel=1e-5)


def test_a_formula_is_still_refused_where_it_has_no_value(serial, table):
    message = serial.refusal("scan", table, *PBC_OUTCOME, "--formula", "log(ascites)")
    assert "has no value in 288 rows" in message


@pytest.mark.parametrize("model", [(), ("--distribution", "weibull")], ids=["cox", "weibull"])
def test_a_bad_column_gets_a_status(one_or_three, tmp_path, model):
    x, time, event = cohort(columns=2)
    good, first = x[:, 1], np.arange(len(x)) == 0
    columns = {
        "ok": good * 1e-9 + 1e-3,
        "constant": np.full(len(x), 0.1),
        "all missing": np.full(len(x), np.nan),
        "collinear": 3 * x[:, 0] + 1,
        "no events": np.where(event, np.nan, good),
        "unbounded": 1.0 * (~event & (time > np.median(time))),
        "enormous": np.where(first, np.inf, good),
    }
    path = write_hdf5(tmp_path / "d.h5", np.c_[x[:, 0], *columns.values(), np.where(first, 1e200, good)], time, event)
    found = leading(one_or_three.json("scan", path, "--adjust", "x1", *model))
    assert found.status.sort_index().tolist() == [*columns, "enormous"]
    assert found.coefficient.dropna().index.tolist() == ["x2"]
    assert sorted(found.p.dropna().index) == ["x2", "x7"]


def test_an_unbounded_level_keeps_the_test_and_the_other_ratios():
    """In the limit its rows have no risk, so the fit is that without them."""
    x, time, event = cohort(columns=2)
    level = np.where(~event & (np.arange(len(x)) % 2 == 0), "c", np.where(x[:, 0] > 0, "b", "a"))
    found = scanned({"g": level}, time, event)
    kept = level != "c"
    alone = mpisurv.CoxRegression().fit(pd.DataFrame({"g": level[kept]}), {"time": time[kept], "event": event[kept]})
    document = alone.summary().document
    null = -np.log((time >= time[event, None]).sum(axis=1)).sum()
    assert found.status.tolist() == ["unbounded"] * 2
    assert found.coefficient.tolist() == pytest.approx([document["coefficients"]["g[b]"], np.nan], nan_ok=True)
    assert found.chi_square.iloc[0] == pytest.approx(2 * (document["log_likelihood"] - null))
    assert found.level_events.iloc[1] == 0
    assert scanned({"g": level}, time, event, baseline={"g": "c"}).coefficient.isna().all()


def test_hard_columns_are_told_from_unbounded_ones():
    x, time, event = cohort(columns=2)
    last_censored = time == time[~event].max()
    early = np.isin(time, np.sort(time[event])[[0, 1, 3]])
    columns = {"wild": np.where(last_censored, -1e7, x[:, 1]), "rare": 1.0 * early, "order": -np.log(time)}
    with pytest.warns(mpisurv.FitWarning, match="wild values in 1 column: 'wild'"):
        found = scanned(columns, time, event)
    assert found.wild_rows.to_dict() == {"wild": 1, "rare": 0, "order": 0}
    assert found.status.to_dict() == {"wild": "ok", "rare": "ok", "order": "unbounded"}
    for name in ("wild", "rare"):
        alone = mpisurv.CoxRegression(keep_extremes=True).fit(columns[name][:, None], {"time": time, "event": event})
        assert found.coefficient[name] == pytest.approx(alone.coef_[0], rel=1e-5)


def test_an_adjuster_may_be_unbounded_in_the_rows_of_one_term():
    x, time, event = cohort(columns=2)
    group = x[:, 0] > 1
    found = scanned({"z": 1.0 * group, "x": np.where(group & event, np.nan, x[:, 1])}, time, event, adjust="z")
    outside = scanned({"x": x[~group, 1]}, time[~group], event[~group])
    numbers = ["coefficient", "standard_error", "chi_square"]
    assert found[numbers].to_numpy() == pytest.approx(outside[numbers].to_numpy(), rel=1e-5)


def test_adjusters_follow_the_usual_rules(one_or_three, table, tmp_path):
    outcome = (*PBC_OUTCOME, "--covariates", "age,chol,copper")
    one_or_three.json("convert", table, tmp_path / "d.h5", *outcome, "--keep-missing")
    for data in (table, *outcome), (tmp_path / "d.h5",):
        assert "'chol' is missing or infinite in 134 rows" in one_or_three.refusal("scan", *data, "--adjust", "chol")
        found = one_or_three.json("scan", *data, "--adjust", "chol", "--drop-missing")
        assert found["left_out"] == {"missing chol": 134}
        assert leading(found).rows.to_dict() == {"age": 284, "copper": 282}
    assert "no term to scan" in one_or_three.refusal("scan", *data, "--covariates", "age", "--adjust", "age")


def test_top_fits_the_best_scores_and_its_q_is_never_smaller():
    x, time, event = cohort()
    columns = {f"g{at}": column for at, column in enumerate(x.T)}
    everything, best = (scanned(columns, time, event, adjust=0, top=top) for top in (None, 4))
    fitted = best[best.status == "ok"]
    assert set(fitted.index) == set(everything.score_p.nsmallest(4).index)
    assert fitted.p.tolist() == pytest.approx(everything.p[fitted.index].tolist())
    assert (fitted.q >= everything.q[fitted.index] * (1 - 1e-9)).all()
    assert best.coefficient.count() == 4
    assert best.score_p.count() == 29


def test_a_top_that_leaves_nothing_out_changes_nothing():
    x, time, event = cohort(columns=4)
    everything, best = (mpisurv.Scan(top=top).fit(x, {"time": time, "event": event}) for top in (None, 4))
    assert best.summary().document["inflation"] == everything.summary().document["inflation"]


def test_a_disk_that_fills_at_the_last_write_is_no_bug(monkeypatch):
    class FullDisk(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "full")

    x, time, event = cohort(columns=2)
    monkeypatch.setattr(scratch, "SpooledTemporaryFile", lambda _: io.BufferedRandom(FullDisk()))
    with pytest.raises(InputError, match=r"set TMPDIR.*No space left"):
        scanned({"a": x[:, 0]}, time, event)


def test_too_many_rows_for_every_rank_to_hold_are_refused(monkeypatch):
    x, time, event = cohort(columns=2)
    monkeypatch.setattr("mpisurv.scan.scanning.MOST_ROWS", len(x) - 1)
    with pytest.raises(InputError, match="every row's outcome on each rank"):
        scanned({"a": x[:, 0]}, time, event)


def stopped_after_one_slab(comm, arguments):
    """Its copy of x is on disk, in several tiles."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scratch, "HELD_BYTES", 1)
        patch.setattr(transposing, "TALL_BYTES", 1)
        patch.setattr(hdf5, "tile_rows", lambda _: 7)
        return signalled_after_one_unit(comm, arguments).status


@pytest.mark.parametrize("top", [(), ("--top", 10)], ids=["all", "top"])
def test_it_resumes_on_other_ranks_and_refuses_other_data(on, tmp_path, top):
    x, time, event = cohort(columns=50)
    path = write_hdf5(tmp_path / "d.h5", x.astype(np.float32), time, event)
    command = ("scan", path, "--adjust", "x3", *top, "-o")
    assert on[3].run(stopped_after_one_slab, (*command, tmp_path / "out")) == [75] * 3
    earlier = kept_files(tmp_path / "out")
    assert on[1].run(stopped_after_one_slab, (*command, tmp_path / "out")) == [75]
    assert len(kept_files(tmp_path / "out") - earlier) == 1
    assert "differs in 'ties'" in on[1].refusal(*command, tmp_path / "out", "--ties", "breslow")
    other = write_hdf5(tmp_path / "other.h5", x, time, event)
    assert "differs in 'data'" in on[1].refusal("scan", other, *command[2:], tmp_path / "out")
    on[2].json(*command, tmp_path / "out")
    on[1].json(*command, tmp_path / "whole")
    resumed, whole = (pd.read_csv(tmp_path / name / "scan.csv") for name in ("out", "whole"))
    pd.testing.assert_frame_equal(resumed, whole, rtol=1e-8)
    assert not (tmp_path / "out.checkpoint").exists()


def test_the_logarithm_of_p_does_not_underflow():
    chi_square = np.array([0, 3, 1300, 1500, 1e6])
    of_one = -(np.log(2) + special.log_ndtr(-np.sqrt(chi_square))) / np.log(10)
    of_four = (chi_square / 2 - np.log1p(chi_square / 2)) / np.log(10)
    assert minus_log10_p(chi_square, np.full(5, 1)) == pytest.approx(of_one, rel=1e-12)
    assert minus_log10_p(chi_square, np.full(5, 4)) == pytest.approx(of_four, rel=1e-12)


def test_q_is_benjamini_and_hochbergs():
    p = np.array([0.04, 0.001, 0.03, 0.9, 0.03])
    expected = [*stats.false_discovery_control([*p, 1])[:-1], np.nan]
    assert false_discovery_rates(np.append(p, np.nan), 6) == pytest.approx(expected, nan_ok=True)


def test_python_saves_the_same_folder_even_with_nothing_to_draw(tmp_path):
    _, time, event = cohort()
    fitted = mpisurv.Scan().fit(pd.DataFrame({"=a": np.ones(len(time)), "b": "one"}), {"time": time, "event": event})
    fitted.save(tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/scan.csv").term.tolist() == ["'=a", "b"]
    assert fitted.summary().document["statuses"] == {"constant": 2}
    assert (tmp_path / "out/volcano.png").exists()
