"""Weights, counts, clusters, a survey's strata, offsets and matched sets, by every way in."""

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from samples import INFERENCE, INPUTS, numbers, read_table, reference_cohort, simulated, write_hdf5
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mpisurv
from mpisurv import CoxRegression
from mpisurv.data.labels import NO_LABEL, label_codes
from mpisurv.design.levels import as_label, merged
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError
from mpisurv.tables.loading import open_data
from mpisurv.tables.spelling import Spelling

pytestmark = [pytest.mark.filterwarnings("ignore::mpisurv.FitWarning"), pytest.mark.undrawn]

x, time, event = simulated(120, [0.5, -0.5])
ROW = np.arange(120)
X, Y = pd.DataFrame(x, columns=["x1", "x2"]), pd.DataFrame({"time": time, "event": event * 1})
W = 0.5 + ROW % 7 / 4
COHORT = pd.concat([X, Y], axis=1)


def errors(document):
    return list(document["standard_errors"].values())


def loaded(comm, paths, options):
    """What a fit is given, from all ranks."""
    with open_data(paths, TableOptions(**options), comm, uses=["stratum"]) as rows:
        units = rows.outcomes.units
        held = {"strata": rows.strata, "cluster": units and units.cluster, "drawn": units and units.drawn}
        found = {name: comm.concatenate(each) for name, each in held.items() if each is not None}
        return found | {"sample": rows.sample, "schema": rows.schema}


def test_codes_join_the_labels_that_levels_do():
    labels = ["7", "7.0", " 7", "07", "-7", "Ltd", "LTD.", "Aa", "aa", "b", "B", "TRUE", "1", "Århus", "århus", "1.5"]
    labels += ["\N{FULLWIDTH DIGIT SEVEN}", "9007199254740993", "9007199254740992", "2020-01-31", "2020-01-31 00:00:00"]
    level_of = merged({as_label(label.strip()): 1 for label in labels})
    levels = np.array([level_of[as_label(label.strip())] for label in labels])
    for stored in (np.array(labels), np.strings.encode(labels), pa.array(["", *labels])[1:]):
        codes = label_codes("c", stored)
        assert np.array_equal(codes[:, None] == codes, levels[:, None] == levels)
    assert label_codes("c", np.array([7.0, 1.5, np.nan])).tolist() == [codes[0], codes[15], NO_LABEL]
    assert set(label_codes("c", pa.array(["", "NA", None, "[Not Available]", " . "]))) == {NO_LABEL}


def test_long_numbers_are_not_rounded_beside_a_missing_one():
    long = [2**62, 2**62 + 1]
    for stored in (pa.array([*long, None]), pa.array([*map(str, long), "NA"])):
        assert Spelling(TableOptions()).codes("c", stored).tolist() == [*long, NO_LABEL]


@pytest.mark.parametrize(
    ("role", "cell", "problem"),
    [
        ("weights", -1, "is negative"),
        ("weights", np.nan, "with 0 for a row that is outside the sample"),
        ("counts", 1.5, "is not a whole number"),
        ("counts", -1, "is negative"),
        ("cluster", np.nan, "a label of its own"),
        ("survey_strata", np.nan, "the survey's design"),
        ("offset", np.nan, "0 for no offset"),
    ],
)
def test_a_bad_cell_gets_one_message(serial, saved, tmp_path, role, cell, problem):
    column, flag = np.where(ROW == 70, cell, 1.0 + ROW % 3), "--" + role.replace("_", "-")
    stored = write_hdf5(tmp_path / "d.h5", np.c_[x, column], time, event)
    for data in (saved(COHORT.assign(x3=column)), stored):
        message = serial.refusal("cox", data, flag, "x3")
        assert all(part in message for part in ("'x3'", problem, "1 row: row 71"))
    with pytest.raises(InputError, match=problem):
        CoxRegression(**{role: 2}).fit(X.assign(x3=column), Y)


def test_weights_are_numbers_and_no_outcome(serial, saved):
    assert "'w' is not a number" in serial.refusal("cox", saved(COHORT.assign(w=["heavy", *W[1:]])), "--weights", "w")
    assert "part of the outcome" in serial.refusal("cox", saved(COHORT), "--counts", "event")
    assert "120 rows with zero w" in serial.refusal("cox", saved(COHORT.assign(w=0)), "--weights", "w")


def test_rows_of_no_weight_are_not_judged(one_or_three, saved, tmp_path):
    out = ROW < 45  # all of one rank's
    expected = CoxRegression().fit(X[~out], Y[~out], sample_weight=W[~out])
    table = COHORT.assign(x1=X.x1.mask(out), time=Y.time.mask(out, -1), w=W * ~out)
    stored = write_hdf5(tmp_path / "d.h5", table[["x1", "x2"]], table.time, event, weight=table.w)
    for data in ((saved(table), "--weights", "w"), (stored,)):
        found = one_or_three.json("cox", *data)
        assert errors(found) == pytest.approx(expected.standard_errors_)
        assert list(found["left_out"].values()) == [45]


def test_a_domain_keeps_the_units_of_the_whole_survey(one_or_three, saved, tmp_path):
    cohort, expected = reference_cohort("flchain"), INFERENCE["cox_survey"]["domain"]
    covariates, design = ["age", "male", "kappa"], ["w", "psu", "sample.yr"]
    table = saved(cohort[[*covariates, *design, "futime", "death", "sex"]])
    options = ["--time", "futime", "--event", "death", "--covariates", "age,male,kappa", "--where", "age >= 85"]
    options += ["--weights", "w", "--cluster", "psu", "--survey-strata", "sample.yr"]
    one_or_three.json("convert", table, tmp_path / "sites", *options, "--site", "sex", "--shuffle", 1)
    cohort["w"] *= cohort.age >= 85
    labels = {"cluster": cohort.psu, "survey_stratum": cohort["sample.yr"]}
    stored = write_hdf5(tmp_path / "d.h5", cohort[covariates], cohort.futime, cohort.death, weight=cohort.w, **labels)
    for data in ((table, *options), (tmp_path / "sites",), (stored,)):
        assert errors(one_or_three.json("cox", *data)) == pytest.approx(expected["se"], rel=1e-5)
    model = CoxRegression(time="futime", event="death", weights="w", cluster="psu", survey_strata="sample.yr")
    model.fit(cohort[covariates], cohort[["futime", "death", *design]])
    assert model.standard_errors_ == pytest.approx(expected["se"], rel=1e-5)


def test_without_clusters_a_surveys_units_are_its_rows(one_or_three, saved):
    table = saved(COHORT.assign(s=np.where(ROW < 20, "North", "South"), x1=X.x1.mask(ROW < 19)))
    found = one_or_three.run(loaded, [table], {"survey_strata": "s", "drop_missing": True})[0]
    assert (found["drawn"].tolist(), found["sample"].survey_strata) == ([20] + [100] * 100, 2)


def test_a_lone_sampling_unit_is_named(one_or_three, saved):
    table = COHORT.assign(s=np.where(ROW < 110, "North", "South"), psu=ROW // 10)
    message = one_or_three.refusal("cox", saved(table), "--survey-strata", "s", "--cluster", "psu")
    assert "'South' of 's' has a lone sampling unit" in message
    with pytest.raises(InputError, match="'South' of 's'"):
        CoxRegression(survey_strata="s", cluster="psu").fit(table.drop(columns=Y.columns), Y)


def test_a_label_at_two_sites_is_one_cluster(serial, saved, tmp_path):
    serial.json("convert", saved(COHORT.assign(c=ROW % 40 * 1.0)[:40]), tmp_path / "a.h5", "--cluster", "c")
    write_hdf5(tmp_path / "b.h5", x[40:80], time[40:80], event[40:80], cluster=[f" {at}" for at in range(40)])
    write_hdf5(tmp_path / "c.h5", x[80:], time[80:], event[80:], cluster=np.arange(40.0))
    assert serial.run(loaded, [tmp_path], {})[0]["sample"].units == 40
    write_hdf5(tmp_path / "c.h5", x[80:], time[80:], event[80:])
    assert "only one has /cluster" in serial.refusal("cox", tmp_path)


def test_in_version_1_a_dataset_has_a_role_only_if_it_is_named(serial, tmp_path):
    path = write_hdf5(tmp_path / "d.h5", x, time, event, weight=W, count=1 + ROW % 2)
    assert "both /weight and /count" in serial.refusal("cox", path)
    weighted = CoxRegression().fit(X, Y, sample_weight=W)
    assert errors(serial.json("cox", path, "--exclude", "count")) == pytest.approx(weighted.standard_errors_)
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 1
        file["offset"] = "a note"
    assert errors(serial.json("cox", path)) == pytest.approx(CoxRegression().fit(X, Y).standard_errors_)
    assert errors(serial.json("cox", path, "--weights", "weight")) == pytest.approx(weighted.standard_errors_)


def test_counts_in_a_table(serial):
    found = serial.json("cox", INPUTS / "counts.csv", "--counts", "count")
    arm = (found["coefficients"]["arm[B]"], found["standard_errors"]["arm[B]"])
    assert (arm, found["warnings"]) == (pytest.approx((-0.6571, 0.3748), abs=1e-4), [])


def test_a_models_roles_on_new_rows(serial, saved, tmp_path):
    full = COHORT.assign(w=W * (ROW > 0), off=ROW / 100, even=1)
    model = CoxRegression(weights="w", offset="off").fit(full[["x1", "x2", "w", "off"]], Y)
    model.save(path := tmp_path / "m.h5")
    assert (mpisurv.load(path).weights, mpisurv.load(path).offset) == ("w", "off")

    stored = write_hdf5(tmp_path / "d.h5", x, time, event, weight=full.w, offset=full.off)
    for data in (saved(full), stored):
        serial.json("predict", path, data, "-o", tmp_path / "p.csv", "--force")
        predicted = numbers(read_table(tmp_path / "p.csv")["linear_predictor"])
        assert np.diff(predicted) == pytest.approx(np.diff(x @ model.coef_ + full.off))
        assert serial.json("score", path, data)["concordance"] == pytest.approx(model.score(full, Y))
    unweighted = serial.json("score", path, saved(full.drop(columns="w")))
    assert "each counts once" in str(unweighted["notes"])
    assert unweighted["concordance"] != pytest.approx(model.score(full, Y))
    assert unweighted["concordance"] == pytest.approx(model.score(full, Y, sample_weight=full.even))
    assert unweighted["concordance"] == pytest.approx(
        serial.json("score", path, saved(full), "--counts", "even")["concordance"]
    )
    renamed = saved(full.rename(columns={"off": "other"}))
    assert (
        serial.json("score", path, renamed, "--offset", "other", "--exclude", "w")["concordance"]
        == unweighted["concordance"]
    )
    for data in (saved(COHORT), write_hdf5(tmp_path / "plain.h5", x, time, event)):
        assert "adds the offset 'off'" in serial.refusal("score", path, data)

    plain = CoxRegression().fit(X, Y)
    plain.save(path, force=True)
    serial.json("predict", path, stored, "-o", tmp_path / "p.csv", "--force")
    assert numbers(read_table(tmp_path / "p.csv")["linear_predictor"]) == pytest.approx(plain.predict(X))


def test_rows_that_are_too_few_for_the_design_are_still_scored():
    x = X.assign(s=ROW // 40, psu=ROW // 20)
    model = CoxRegression(survey_strata="s", cluster="psu").fit(x, Y)
    for rows, doubt in ((60, "ignore the strata"), (20, "all of one cluster")):
        report = model.evaluate(x[:rows], Y[:rows])
        assert report.document["concordance"] == pytest.approx(model.score(X[:rows], Y[:rows]))
        assert doubt in str(report.warnings)


def test_a_files_strata_may_be_its_clusters(serial, saved, tmp_path):
    table = saved(COHORT.assign(set=ROW // 3))
    serial.json("convert", table, tmp_path / "t.h5", "--strata", "set")
    expected = errors(serial.json("cox", table, "--strata", "set", "--cluster", "set"))
    assert errors(serial.json("cox", tmp_path / "t.h5", "--cluster", "set")) == pytest.approx(expected)


def test_many_strata_by_every_way_in(one_or_three, saved, tmp_path):
    x, time, event = simulated(2400, [0.5])
    pair = np.random.default_rng(0).permutation(2400) // 2
    table = pd.DataFrame({"x1": x[:, 0], "time": time, "event": event, "a": pair // 40, "b": pair % 40})
    table = table.assign(set=[f"{'Set' if row % 2 else 'SET'} {each}" for row, each in enumerate(pair)])
    one_or_three.json("convert", saved(table[:500]), tmp_path / "few.h5", "--strata", "set", "--exclude", "a,b")
    one_or_three.json("convert", saved(table[500:]), tmp_path / "many.h5", "--strata", "set", "--exclude", "a,b")
    ways = [
        ([saved(table)], {"strata": ("set",)}),
        ([saved(table)], {"strata": ("a,b",), "exclude": ("set",)}),
        ([tmp_path / "few.h5", tmp_path / "many.h5"], {}),
        ([write_hdf5(tmp_path / "d.h5", x, time, event, stratum=list(table.set))], {}),
        ([write_hdf5(tmp_path / "x.h5", table[["x1", "a", "b"]], time, event)], {"strata": ("x2,x3",)}),
    ]
    for paths, options in ways:
        found = one_or_three.run(loaded, paths, options)[0]
        assert found["schema"].many_strata
        assert len(set(found["strata"])) == len(set(zip(found["strata"], pair, strict=True))) == 1200
    few = one_or_three.run(loaded, [saved(table)], {"strata": ("set",), "where": "a = 0 or a = 1"})[0]
    assert len(few["schema"].strata) == 80
    assert "are not used here" in one_or_three.cli("aft", tmp_path / "many.h5").out
    assert "up to 1,000 strata" in one_or_three.refusal("sequential", tmp_path / "many.h5", "--precision", 1)


def test_a_model_of_many_strata_needs_them_only_to_score(serial, saved, tmp_path):
    x, time, event = simulated(2400, [0.5])
    table = pd.DataFrame({"x1": x[:, 0], "set": np.arange(2400) // 2, "time": time, "event": event})
    y = table[["time", "event"]]
    CoxRegression(strata="set").fit(table[["x1", "set"]], y).save(tmp_path / "m.h5")
    model = mpisurv.load(tmp_path / "m.h5")
    assert np.diff(model.predict(table[["x1"]])) == pytest.approx(np.diff(x @ model.coef_))
    with pytest.raises(InputError, match="no baseline hazards"):
        model.predict_median(table)

    first = np.argmin(time[:200].reshape(-1, 2), axis=1) + np.arange(0, 200, 2)
    first = first[event[first]]
    within = np.mean(x[first, 0] < x[first ^ 1, 0])
    assert model.score(table[["x1", "set"]][:200], y[:200]) == pytest.approx(within)
    assert serial.json("score", tmp_path / "m.h5", saved(table[:200]))["concordance"] == pytest.approx(within)
    with pytest.raises(InputError, match="the model knows only 100"):
        CoxRegression(strata="set").fit(table[["x1", "set"]][:200], y[:200]).predict(table)
    assert "no column 'set'" in serial.refusal("score", tmp_path / "m.h5", saved(table.drop(columns="set")))


def test_several_events_of_one_subject_are_clustered_unasked(one_or_three, saved, tmp_path):
    entry = np.where(ROW < 60, 0, np.roll(time, 60))
    table = COHORT.assign(entry=entry, time=entry + time, case_id=ROW % 60)
    y = table[["entry", "time", "event"]]
    expected = CoxRegression(cluster="case_id").fit(table[["x1", "x2", "case_id"]], y).standard_errors_
    assert CoxRegression().fit(X, y).standard_errors_ != pytest.approx(expected)
    assert CoxRegression().fit(X.assign(id=ROW % 60), y).standard_errors_ == pytest.approx(expected)
    options = ("--entry", "entry", "--covariates", "x1,x2")
    one_or_three.json("convert", saved(table), tmp_path / "t.h5", *options)
    stored = write_hdf5(tmp_path / "d.h5", x, table.time, event, entry=entry, id=ROW % 60)
    for data in ((saved(table), *options), (tmp_path / "t.h5",), (stored,)):
        found = one_or_three.json("cox", *data)
        assert errors(found) == pytest.approx(expected)
        assert "so the rows are clustered by it" in str(found["notes"])
    found = one_or_three.json("sequential", stored, "--precision", 1)
    assert "has no robust errors" in str(found["warnings"])
    assert "errors are robust" not in str(found["notes"])
    once = saved(table.assign(event=event * (ROW >= 60)))
    assert "robust" not in str(one_or_three.json("cox", once, *options)["notes"])


def test_arrays_alone_will_do():
    model = mpisurv.AFTRegression("lognormal", all_events=True).fit(x, time, sample_weight=W)
    root = np.sqrt(W)
    expected = np.linalg.lstsq(np.c_[root, x * root[:, None]], np.log(time) * root)[0]
    assert [model.intercept_, *model.coef_] == pytest.approx(expected)


def test_sample_weight_goes_through_scikit_learn():
    expected = CoxRegression(weights="w").fit(X[60:], Y.assign(w=W)[60:])
    split = [(ROW[60:], ROW[:60])]
    with sklearn.config_context(enable_metadata_routing=True):
        model = CoxRegression().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        [score] = cross_validate(pipeline, X, Y, cv=split, params={"sample_weight": W})["test_score"]
    assert score == pytest.approx(expected.score(X[:60], Y.assign(w=W)[:60]))
    found = cross_validate(CoxRegression(), X, Y, cv=split, params={"sample_weight": list(W)}, return_estimator=True)
    assert found["estimator"][0].coef_ == pytest.approx(expected.coef_)


@pytest.mark.parametrize(
    ("model", "weights", "message"),
    [
        (CoxRegression(), pd.Series(W)[::-1], "different indexes"),
        (CoxRegression(), W[1:], "sample_weight has 119"),
        (CoxRegression(), np.c_[W, W], "one number for each row"),
        (CoxRegression(counts="x2"), W, "cannot go with `counts`"),
        (mpisurv.SequentialCox(1.0), W, "cannot use weights"),
    ],
)
def test_sample_weights_that_are_refused(model, weights, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, Y, sample_weight=weights)
