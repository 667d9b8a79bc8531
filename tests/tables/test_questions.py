"""Data that show the question not to be the one meant are refused, or warned of, with a remedy that works."""

import numpy as np
import pandas as pd
import pytest
from samples import FLCHAIN, FLCHAIN_OUTCOME, INPUTS, PBC, PBC_OUTCOME, ROOT, read_table, write_hdf5

from mpisurv import CoxRegression, FitWarning, InputError, KaplanMeier, load

COHORT = pd.read_csv(INPUTS / "aligned.dat", sep=r"\s+")
X, Y = COHORT[["age", "arm"]], COHORT[["time", "event"]]
ARM_B = pytest.approx(-0.786826, abs=1e-6)
DEAD = ("--event", "vital_status", "--event-value", "Dead")
NHANES = ROOT.parent / "shared/data/nhanes_2009_2018_mortality.csv.gz"


@pytest.mark.parametrize("drop", [(), ("--drop-missing",)])
def test_a_time_that_only_the_dead_have(one_or_three, drop):
    command = ("km", INPUTS / "two_times.tsv", "--time", "days_to_death", *DEAD, *drop)
    message = one_or_three.refusal(*command)
    assert "'days_to_death' is missing for 30 of the 30 censored rows" in message
    assert ("--last-seen" in message, "--drop-missing" in message) == (True, False)
    found = one_or_three.json(*command, "--last-seen", "days_to_last_follow_up")
    assert (found["rows"], found["events"], found["curves"][0]["median"]) == (60, 30, 1416)


@pytest.mark.undrawn
def test_last_seen_in_python_and_with_dates(serial, saved, tmp_path):
    y = Y.assign(time=Y["time"].where(Y["event"] == 1), seen=Y["time"].where(Y["event"] == 0))
    with pytest.raises(InputError, match="`last_seen`"):
        CoxRegression(drop_missing=True).fit(X, y.drop(columns="seen"))
    model = CoxRegression(last_seen="seen").fit(X, y)
    assert (model.coef_[1], model.score(X, y)) == (ARM_B, model.score(X, Y))
    start = pd.Timestamp("2010-01-01")
    dates = {name: start + pd.to_timedelta(y[name], "D") for name in ("time", "seen")}
    table = saved(COHORT.drop(columns="time").assign(start=start, died=dates["time"], seen=dates["seen"]))
    options = ("--start-date", "start", "--end-date", "died", "--last-seen", "seen")
    assert serial.json("cox", table, *options, "-o", tmp_path / "fit")["coefficients"]["arm"] == ARM_B
    assert serial.json("score", tmp_path / "fit", table)["rows"] == 60


def test_two_columns_of_times_and_none_of_events(one_or_three, saved):
    died = Y["time"].where(Y["event"] == 1)
    command = ("km", saved(pd.DataFrame({"died": died, "seen": Y["time"] - Y["event"]})), "--time", "died")
    assert "--last-seen" in one_or_three.refusal(*command, "--all-events", "--drop-missing")
    assert "leave out --all-events" in one_or_three.refusal(*command, "--all-events", "--last-seen", "seen")
    assert one_or_three.json(*command, "--last-seen", "seen")["curves"][0]["median"] == 1416
    assert KaplanMeier(last_seen="seen").fit({"time": died, "seen": Y["time"]}).medians_ == {"all": 1416}


def test_times_of_last_contact_that_some_of_the_dead_have(serial, saved):
    is_dead = Y["event"] == 1
    seen = (Y["time"] - Y["event"]).mask(is_dead & (Y.index < 30))
    table = saved(Y.assign(time=Y["time"].where(is_dead), seen=seen))
    assert "and this one as --last-seen" in serial.refusal("km", table, "--time", "seen", "--drop-missing")
    assert "events took the time" in str(serial.json("km", table, "--time", "seen", "--last-seen", "time")["warnings"])
    found = serial.json("km", table, "--last-seen", "seen")
    assert (found["curves"][0]["median"], found["warnings"]) == (1416, [])


def test_empty_events_beside_other_codes(serial, saved):
    mostly_empty = Y.assign(event=Y["event"].where((Y["event"] == 1) | (Y.index < 4)))
    assert "'(missing)'" in serial.refusal("km", saved(mostly_empty), "--drop-missing")
    command = ("km", saved(Y.assign(event=(Y["event"] + 1).mask(Y.index < 10))), "--event-value", 2, "--drop-missing")
    assert "name the code that does mean censored" in serial.refusal(*command)
    assert serial.json(*command, "--censored-value", 1)["rows"] == 50


def test_covariates_that_are_missing_with_the_outcome(one_or_three, saved):
    assert "'chapter' is missing for 5,705 of" in one_or_three.refusal(
        "cox", FLCHAIN, *FLCHAIN_OUTCOME, "--drop-missing"
    )
    dead, first = COHORT["event"] == 1, COHORT.index < 30
    halves = saved(COHORT.assign(age=COHORT["age"].mask(dead & first), arm=COHORT["arm"].mask(dead & ~first)))
    assert "with others, is missing for 30 of the 30 events" in one_or_three.refusal("cox", halves, "--drop-missing")
    both = saved(COHORT.assign(age=COHORT["age"].mask(COHORT.index < 48)))
    assert one_or_three.json("cox", both, "--drop-missing", "--exclude", "arm")["rows"] == 12


@pytest.mark.parametrize("causes", [["heart"], ["heart", "cancer"]])
def test_a_cause_of_death_that_is_empty_for_the_living(one_or_three, saved, causes):
    cause = pd.Series(np.resize(causes, 60)).where(COHORT["event"] == 1)
    command = ("cox", saved(COHORT.assign(event=cause)), "--event-value", ",".join(causes), "--drop-missing")
    assert "give --censored-value '(missing)'" in one_or_three.refusal(*command)
    found = one_or_three.json(*command, "--censored-value", "(missing)")
    assert (found["coefficients"]["arm"], "competing" in str(found["notes"])) == (ARM_B, False)
    model = CoxRegression(event_value=causes, censored_value="(missing)").fit(X, Y.assign(event=cause))
    assert model.coef_[1] == ARM_B


def test_a_few_unknown_outcomes_may_be_left_out(serial, saved):
    assert serial.json("km", saved(COHORT.assign(event=Y["event"].mask(Y.index < 20))), "--drop-missing")["rows"] == 40


@pytest.mark.skipif(not NHANES.exists(), reason="NHANES is not part of the project")
def test_heart_deaths_in_nhanes(serial):
    command = ("km", NHANES, "--time", "time_months", "--event", "ucod_leading", "--event-value", 1, "--drop-missing")
    assert "--censored-value" in serial.refusal(*command)
    found, frame = serial.json(*command, "--censored-value", "(missing)"), pd.read_csv(NHANES)
    assert (found["rows"], found["events"]) == (len(frame), (frame["ucod_leading"] == 1).sum())
    assert found["competing_events"] == {
        f"{code:g}": (frame["ucod_leading"] == code).sum()
        for code in range(2, 11)
        if code in set(frame["ucod_leading"])
    }


@pytest.mark.undrawn
def test_lists_of_codes(serial, tmp_path):
    events = {"--event-value 1,2": 186, "--event-value 1 --event-value 2": 186, "--censored-value 0,1": 161}
    for options, count in events.items():
        assert serial.json("km", PBC, "--event", "status", *options.split())["events"] == count
    assert "holds '1', '2'. Say which" in serial.refusal("km", PBC, "--event", "status", "--censored-value", 0)
    assert "cannot be both" in serial.refusal("km", PBC, *PBC_OUTCOME, "--censored-value", "0,2")
    assert "'7' matches no row" in serial.json("km", PBC, "--event", "status", "--event-value", "2,7")["warnings"][0]
    serial.json("cox", PBC, "--event", "status", "--event-value", "1,2", "--covariates", "age", "-o", tmp_path)
    assert serial.json("score", tmp_path, PBC)["events"] == 186


def test_a_column_that_says_censored(one_or_three):
    command = ("cox", INPUTS / "cnsr.csv", "--time", "AVAL", "--event", "CNSR", "--covariates", "TRTP,AGE")
    assert "may mark the censored rows" in one_or_three.refusal(*command)
    for option in (("--event-value", 0), ("--censored-value", 1)):
        found = one_or_three.json(*command, *option)
        assert (found["coefficients"]["TRTP[B]"], found["notes"][0][:21]) == (ARM_B, "The event is CNSR = 0")


@pytest.mark.parametrize("name", ["censored", "is_alive", "isAlive", "Survived", "cens"])
def test_a_frames_column_that_says_censored(name):
    with pytest.raises(InputError, match="with `event_value`"):
        CoxRegression(event=name).fit(X, Y.rename(columns={"event": name}))


def test_the_boolean_field_of_a_structured_array():
    def structured(name):
        return np.rec.fromarrays([Y["event"] == 1, Y["time"]], names=[name, "time"])

    assert CoxRegression().fit(X, structured("cens")).coef_[1] == ARM_B
    with pytest.raises(InputError, match="with `event_value`"):
        CoxRegression().fit(X, structured("censored"))


def test_every_summary_says_which_value_was_the_event(serial):
    for command in ("km", "cox", "aft", "average", "info"):
        assert "The event is event = 1" in serial.cli(command, INPUTS / "aligned.dat").out


def test_patients_listed_twice(one_or_three, serial, tmp_path):
    table, options = INPUTS / "doubled.tsv", ("--time", "os_days", *DEAD, "--covariates", "age_at_index,arm")
    for command in (("cox", table), ("compare", table), ("convert", table, tmp_path / "t.h5")):
        message = one_or_three.refusal(*command, *options)
        assert all(word in message for word in ("'P001', overlap", "--entry", "--where", "--cluster", "--exclude"))
    assert "'P001', overlap" in str(one_or_three.json("info", table, *options)["warnings"])
    assert "60 clusters" in str(one_or_three.json("cox", table, *options, "--cluster", "case_id")["notes"])
    found = one_or_three.json("cox", table, *options, "--where", "treatment_type LIKE 'Rad%'")
    assert (found["standard_errors"]["arm[B]"], found["warnings"]) == (pytest.approx(0.389671, abs=1e-6), [])
    assert "case_id" not in str(
        one_or_three.json("km", table, "--time", "os_days", *DEAD, "--exclude", "case_id")["warnings"]
    )
    assert "'case_id' numbers" in one_or_three.refusal("cox", table, "--time", "os_days", *DEAD)


def test_intervals_without_their_starts(one_or_three, tmp_path):
    command = ("km", INPUTS / "split.csv", "--time", "stop", "--at", 200)
    assert "overlap in time" in one_or_three.refusal(*command)
    found = one_or_three.json(*command, "--entry", "start")
    assert (found["curves"][0]["at"][0]["survival"], found["warnings"]) == (pytest.approx(0.933, abs=5e-4), [])
    table = pd.read_csv(INPUTS / "split.csv")
    path = write_hdf5(tmp_path / "d.h5", table[["age", "start"]], table["stop"], table["event"], id=list(table["id"]))
    assert "overlap in time" in one_or_three.refusal("cox", path)
    expected = CoxRegression(time="stop", entry="start").fit(table[["age"]], table[["start", "stop", "event"]])
    assert one_or_three.json("cox", path, "--entry", "x2")["coefficients"] == {"x1": pytest.approx(expected.coef_[0])}


def test_repeated_identifiers_in_frames_hdf5_and_sites(one_or_three, saved, tmp_path):
    twice = np.arange(60) % 30
    model = CoxRegression().fit(X, Y)
    model.save(tmp_path / "m.h5")
    for use in (CoxRegression().fit, model.score):
        with pytest.raises(InputError, match=r"'id', such as '.*', overlap"):
            use(X.assign(id=twice), Y)
    for ids in (twice, [f"p{each}" for each in twice]):
        path = write_hdf5(tmp_path / "d.h5", X, *Y.T.values, id=ids)
        assert "--where to `mpisurv convert`" in one_or_three.refusal("km", path)
        assert "30 clusters" in str(one_or_three.json("km", path, "--cluster", "id")["notes"])
    assert one_or_three.json("km", path, "--exclude", "id")["warnings"] == []
    score = ("score", tmp_path / "m.h5", saved(COHORT.assign(id=twice)))
    assert "overlap" in one_or_three.refusal(*score)
    assert one_or_three.json(*score, "--exclude", "id")["concordance"] == pytest.approx(model.score(X, Y))
    halves = [write_hdf5(tmp_path / f"{at}.h5", X[at::2], *Y[at::2].T.values, id=range(30)) for at in (0, 1)]
    assert one_or_three.json("km", *halves)["warnings"] == []
    table = saved(COHORT.assign(id=twice, site=np.arange(60) // 30))
    assert one_or_three.json("convert", table, tmp_path / "sites", "--site", "site")["warnings"] == []


def test_a_later_table_may_lack_a_column_that_has_no_role(one_or_three, saved, tmp_path):
    tables = saved(COHORT.assign(case_id=np.arange(60), start=1)), saved(COHORT, "later.csv")
    found = one_or_three.json("convert", *tables, tmp_path / "t.h5", "--covariates", "age")
    assert found["rows"] == 120


def test_statas_t0_goes_with_t(one_or_three):
    found = one_or_three.json("cox", INPUTS / "stset.dta", "--time", "_t", "--event", "_d", "--covariates", "arm")
    assert found["coefficients"]["arm[B]"] == pytest.approx(-0.6501, abs=1e-4)
    frame = pd.read_stata(INPUTS / "stset.dta")
    model = CoxRegression(time="_t", event="_d").fit(frame[["arm"]], frame[["_t0", "_t", "_d"]])
    assert model.coef_ == pytest.approx([-0.6501], abs=1e-4)


@pytest.mark.parametrize(
    ("columns", "warned"),
    [
        ({"entry_days": Y["time"] // 3}, True),
        ({"tstart": Y["time"] // 3}, True),
        ({"age_at_entry": X["age"] // 30}, False),
        ({"ecog_entry": X["age"] % 3}, False),
        ({"start_year": 2000 + X["age"]}, False),
        ({"start": ["soon", "late"] * 30}, False),
    ],
)
def test_an_unused_time_of_entry_is_pointed_out(one_or_three, saved, columns, warned):
    warnings = one_or_three.json("km", saved(COHORT.assign(**columns)))["warnings"]
    assert [f"give --entry {next(iter(columns))}" in each for each in warnings] == [True] * warned


def test_a_frequency_as_a_default_covariate(one_or_three, saved, tmp_path):
    assert (
        sum("'count' looks like" in each for each in one_or_three.json("cox", INPUTS / "counts.csv")["warnings"]) == 1
    )
    assert "count" not in str(one_or_three.json("aft", INPUTS / "counts.csv", "--covariates", "arm,count")["warnings"])
    others = COHORT.assign(weight=X["age"] + 20, weight_kg=X["arm"] + 1, monocyte_count=X["age"] % 3)
    assert "'count' looks like" in str(one_or_three.json("km", INPUTS / "counts.csv", "--by", "arm")["warnings"])
    assert one_or_three.json("convert", saved(others), tmp_path / "t.h5")["warnings"] == []


@pytest.mark.parametrize(
    ("name", "values", "sign"),
    [
        ("X", np.random.default_rng(1).permutation(60), "numbers the rows"),
        ("patient_no", np.random.default_rng(1).permutation(60) * 7, "numbers the rows"),
        ("months", (Y["time"] / 30.4).round(1), "restates the follow-up"),
        ("relapse", Y["time"].where(Y.index % 2 == 0, Y["time"] // 9), "restates the follow-up"),
        ("cause", Y["event"] * (1 + Y.index % 3), "tells which rows are events"),
        ("state", np.where(Y["event"], "dead", "alive"), "tells which rows are events"),
    ],
)
def test_default_covariates_that_cannot_be_ones(one_or_three, serial, saved, name, values, sign):
    table = saved(COHORT.assign(**{name: values}))
    assert f"{name!r} {sign}" in one_or_three.refusal("cox", table)
    assert serial.json("cox", table, "--exclude", name)["coefficients"]["arm"] == ARM_B
    assert serial.json("convert", table, table.with_suffix(".h5"), "--covariates", name)["rows"] == 60
    assert serial.json("info", table)["rows"] == 60


def test_a_frames_columns_count_as_chosen():
    assert KaplanMeier().fit(X.assign(row=range(60)), Y).medians_ == {"all": 1416}
    assert CoxRegression().fit(X.assign(row=range(60)), Y).coef_names_[-1] == "row"


@pytest.mark.undrawn
def test_a_model_refuses_hdf5_with_another_outcome(one_or_three, serial, saved, tmp_path):
    start = pd.Timestamp("2010-01-01")
    table = saved(COHORT.assign(a=start, b=start + pd.to_timedelta(Y["time"], "D"), relapse=1 - Y["event"]))
    dates = ("--start-date", "a", "--end-date", "b", "--covariates", "age")
    serial.json("cox", table, *dates, "--time-unit", "years", "-o", tmp_path / "fit")

    def scoring(*options):
        serial.json("convert", table, tmp_path / "t.h5", *options, "--force")
        return "score", tmp_path / "fit", tmp_path / "t.h5"

    assert "years and days" in one_or_three.refusal(*scoring(*dates))
    assert "give --time time" in one_or_three.refusal(*scoring("--covariates", "age"))
    in_years = (*dates, "--time-unit", "years")
    assert "--event-value is 1 and 0" in one_or_three.refusal(*scoring(*in_years, "--event-value", 0))
    assert "give --event relapse" in one_or_three.refusal(*scoring(*in_years, "--event", "relapse"))
    assert one_or_three.json(*scoring(*in_years, "--event", "relapse"), "--event", "relapse")["events"] == 30
    assert (
        one_or_three.json(*scoring(*in_years))["concordance"]
        == serial.json("score", tmp_path / "fit", table)["concordance"]
    )


def test_sites_with_times_in_two_units(serial, saved, tmp_path):
    table = saved(Y.assign(months=Y["time"] / 30))
    for name in ("time", "months"):
        serial.json("convert", table, tmp_path / f"{name}.h5", "--time", name, "--covariates", "")
    warnings = str(serial.json("km", tmp_path)["warnings"])
    assert ("may be in another unit" in warnings, "take the time from 'months', 'time'" in warnings) == (True, True)


def test_a_site_with_another_unit(one_or_three, serial, saved, tmp_path):
    frame = pd.read_csv(PBC).assign(site=np.resize(["north", "south", "west"], 418))
    options = (
        *PBC_OUTCOME,
        "--covariates",
        "age,albumin,bili,alk.phos,edema",
        "--site",
        "site",
        "--drop-missing",
        "--force",
    )
    serial.json("convert", saved(frame), tmp_path / "sites", *options)
    assert "unit" not in str(
        one_or_three.json("km", tmp_path / "sites")["warnings"]
        + one_or_three.json("info", tmp_path / "sites")["warnings"]
    )
    frame.loc[frame["site"] == "south", "albumin"] *= 10
    serial.json("convert", saved(frame), tmp_path / "sites", *options)
    [warning] = [each for each in one_or_three.json("cox", tmp_path / "sites")["warnings"] if "unit" in each]
    assert warning.startswith("Column 'albumin' may be in another unit at 'south'.")


@pytest.mark.parametrize(("fitted", "given"), [(1, 10), (10, 1)])
@pytest.mark.undrawn
def test_new_rows_in_another_unit(one_or_three, serial, saved, tmp_path, fitted, given):
    frame = pd.read_csv(PBC)
    table = saved(frame.assign(albumin=frame["albumin"] * fitted))
    one_or_three.json("cox", table, *PBC_OUTCOME, "--covariates", "albumin,bili", "-o", tmp_path / "fit")
    command = ("predict", tmp_path / "fit", "-o", tmp_path / "p.csv", "--force")
    assert "far outside" not in str(serial.json(*command, table)["warnings"])
    new = frame[:4].assign(albumin=frame["albumin"][:4] * [fitted, fitted, given, fitted])
    [warning] = [
        each for each in one_or_three.json(*command, saved(new, "new.csv"))["warnings"] if "far outside" in each
    ]
    assert ("In 1 row" in warning, "'albumin'" in warning, "'bili'" in warning) == (True, True, False)
    assert read_table(tmp_path / "p.csv")["out_of_range"] == ["0", "0", "1", "0"]
    python = CoxRegression().fit(
        pd.read_csv(table)[["albumin"]], {"time": frame["time"], "event": frame["status"] == 2}
    )
    for model in (python, load(tmp_path / "fit")):
        with pytest.warns(FitWarning, match="far outside .* 'albumin'"):
            model.predict(new)


@pytest.mark.undrawn
def test_scoring_rows_in_another_unit(one_or_three, saved, tmp_path):
    frame = pd.read_csv(PBC)
    one_or_three.json("cox", PBC, *PBC_OUTCOME, "--covariates", "albumin,bili", "-o", tmp_path / "fit")
    assert not one_or_three.json("score", tmp_path / "fit", PBC)["warnings"]
    other = frame.assign(time=frame["time"] / 7, albumin=frame["albumin"] * 10)
    covariate, time = one_or_three.json("score", tmp_path / "fit", saved(other))["warnings"]
    assert "'albumin'" in covariate
    assert "follow-up is 685 in these rows, and 4795 in the model's" in time
