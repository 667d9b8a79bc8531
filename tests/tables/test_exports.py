"""Tables as registries, R and statistics packages export them. The numbers are R's."""

import datetime
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from samples import B_G, INPUTS, ROOT, B, write_table

from mpisurv import AFTRegression, CoxRegression, InputError

COHORT = pd.read_csv(INPUTS / "aligned.dat", sep=r"\s+")
ARM_B = pytest.approx(-0.786826, abs=1e-6)
FRENCH = ROOT.parent / "shared/data/french_disability.csv.gz"


@pytest.fixture
def saved(tmp_path):
    def write(text, name="t.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def parquet(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def test_a_registrys_words_are_missing(one_or_three):
    outcome = ("--time", "OS_MONTHS", "--event", "OS_STATUS", "--event-value", "1:DECEASED", "--covariates", "AGE,ARM")
    found = one_or_three.json("cox", INPUTS / "not_available.txt", *outcome, "--drop-missing")
    assert (found["rows"], found["coefficients"]["ARM[B]"]) == (51, pytest.approx(-0.692801, abs=1e-6))


@pytest.mark.parametrize("word", ["--", "'--", "[Not Applicable]", "[Unknown]"])
def test_other_words_for_missing(serial, tmp_path, word):
    path = write_table(tmp_path / "t.csv", **B | {"x": [*B["x"][:7], word]}, g=[word, *B_G[1:]])
    assert serial.json("info", path, "--drop-missing")["left_out"] == {"missing x": 1, "missing g": 1}


def test_missing_values_of_the_users_own(one_or_three, tmp_path):
    x, g = ["-99", "Unknown", *B["x"][2:]], [*B_G[:6], "other", "other, not stated"]
    path = write_table(tmp_path / "t.csv", **B | {"x": x}, g=g)
    assert "name it in --missing-value" in one_or_three.refusal("info", path)
    options = ("--missing-value", "unknown,-99.0", "--missing-value", "other, not stated", "--drop-missing")
    options += ("--categorical", "g")
    found = one_or_three.json("info", path, *options)
    assert (found["left_out"], found["levels"]) == ({"missing x": 2, "missing g": 1}, {"g": ["a", "b", "other"]})


def test_a_model_remembers_what_is_missing(serial, tmp_path):
    ages = COHORT["age"].mask(COHORT.index == 3, -99).astype("float32")
    model = CoxRegression(missing_value=-99, drop_missing=True).fit({"age": ages}, COHORT[["time", "event"]])
    assert model.summary().document["left_out"] == {"missing age": 1}
    model.save(tmp_path / "m.h5")
    new = write_table(tmp_path / "new.csv", age=[50, -99])
    assert "'age' is missing" in serial.refusal("predict", tmp_path / "m.h5", new, "-o", tmp_path / "p.csv")


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_write_table_with_its_row_names(one_or_three, saved, separator):
    rows = [[f'"{at + 1}"', *map(str, row)] for at, row in enumerate(COHORT.to_numpy())]
    text = "".join(separator.join(row) + "\n" for row in [[f'"{name}"' for name in COHORT], *rows])
    assert one_or_three.json("cox", saved(text))["coefficients"]["arm"] == ARM_B


def test_columns_between_spaces(one_or_three):
    assert one_or_three.json("cox", INPUTS / "aligned.dat")["coefficients"]["arm"] == ARM_B


def test_unquoted_decimal_commas_are_no_row_names(serial, saved):
    assert "Line 2" in serial.refusal("info", saved("id,time,event,x\n1,1,1,2,5\n2,0,1,3,5\n3,1,0,1,5\n"))


def test_a_header_that_lacks_a_name_is_not_taken_for_rs(serial, saved):
    rows = "".join(f"{at + 1}\t{time}\t{event}\t{age}\t{arm}\n" for at, (time, event, age, arm) in COHORT.iterrows())
    assert serial.json("cox", saved(f"time\tevent\tage\tarm\n{rows}"))["coefficients"]["arm"] == ARM_B
    assert "has 5 cells" in serial.refusal("cox", saved(f"id\ttime\tevent\tage\n{rows}"))


def test_descriptions_under_the_header(one_or_three):
    outcome = ("--time", "os_days", "--event", "vital_status", "--event-value", "Dead")
    found = one_or_three.json("km", INPUTS / "three_headers.txt", *outcome)
    assert (found["rows"], found["events"], found["curves"][0]["median"]) == (60, 30, 1416)
    assert "Lines 2 to 3" in found["notes"][0]


@pytest.mark.parametrize("first", ["lost,no,old", "unknown,unknown,unknown"])
def test_a_first_subject_with_words_for_numbers_is_no_description(serial, saved, first):
    assert "not a number" in serial.refusal("info", saved(f"time,event,age\n{first}\n" + "1,yes,50\n2,no,60\n" * 3))


def test_a_name_with_commas(one_or_three, serial, tmp_path):
    race, table = "Race recode (White, Black, Other)", INPUTS / "comma_name.csv"
    outcome = (
        "--time",
        "Survival months",
        "--event",
        "Vital status recode (study cutoff used)",
        "--event-value",
        "Dead",
    )
    expected = pytest.approx({"Sex[Male]": -0.763408, f"{race}[Other]": 1.435230, f"{race}[White]": 0.944783}, abs=1e-6)
    assert (
        one_or_three.json("cox", table, *outcome, "--covariates", "Sex", "--covariates", race)["coefficients"]
        == expected
    )
    serial.json("convert", table, tmp_path / "t.h5", *outcome, "--covariates", f"{race},Sex,Patient ID")
    assert serial.json("cox", tmp_path / "t.h5", "--covariates", f"Sex,{race}")["coefficients"] == expected
    assert serial.json("cox", tmp_path / "t.h5", "--strata", race, "--exclude", "Patient ID")[
        "coefficients"
    ].keys() == {"Sex[Male]"}
    found = serial.json("info", table, *outcome, "--covariates", f"Sex,{race}", "--baseline", f"Sex=Male,{race}=White")
    assert [levels[0] for levels in found["levels"].values()] == ["Male", "White"]


@pytest.mark.undrawn(except_on=3)
def test_all_events(one_or_three, tmp_path):
    table = INPUTS / "no_event.csv"
    assert "--all-events" in one_or_three.refusal("aft", table)
    found = one_or_three.json("aft", table, "--all-events", "-o", tmp_path / "fit")
    assert (found["coefficients"]["intercept"], found["scale"]) == pytest.approx((6.702382, 0.617263), abs=1e-6)
    assert one_or_three.json("score", tmp_path / "fit", table)["events"] == found["rows"]
    times = pd.read_csv(table)["time"].to_numpy()
    assert AFTRegression(all_events=True).fit(np.empty((len(times), 0)), times).scale_ == pytest.approx(found["scale"])
    assert "looks like the event" in one_or_three.refusal("aft", INPUTS / "aligned.dat", "--all-events")


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_a_duration_is_in_days(serial, tmp_path, unit):
    days = np.array(B["time"], "m8[D]").astype(f"m8[{unit}]")
    path = parquet(tmp_path / "t.parquet", time=days, event=B["event"])
    assert serial.json("info", path)["follow_up"]["longest"] == 12
    assert serial.json("info", path, "--time-unit", "weeks")["follow_up"]["longest"] == pytest.approx(12 / 7)
    frame = pd.read_parquet(path)
    model = AFTRegression(time_unit="weeks").fit({"x": B["x"]}, frame)
    assert model.intercept_ == pytest.approx(AFTRegression().fit({"x": B["x"]}, frame).intercept_ - np.log(7))


@pytest.mark.parametrize(
    "summary", [COHORT.sum(), COHORT.mean(), COHORT.mean().round(1)], ids=["sums", "means", "rounded"]
)
def test_a_last_row_of_totals_with_no_label(one_or_three, saved, summary):
    text = COHORT.to_csv(index=False) + ",".join(map(str, summary)) + "\n"
    assert "Line 62 of" in one_or_three.refusal("cox", saved(text), "--event-value", 1)


def test_sums_above_a_last_row_of_means(one_or_three, saved):
    text = pd.concat([COHORT, COHORT.agg(["sum", "mean"])]).to_csv(index=False)
    assert "Line 62 of" in one_or_three.refusal("cox", saved(text), "--event-value", 1)


def test_subjects_are_not_taken_for_totals():
    """Each row of the cohort, and of small tables of small numbers, takes its turn as the last."""
    random = np.random.default_rng(1)
    tables = [np.roll(COHORT[["time", "event"]], shift, axis=0) for shift in range(60)]
    tables += [np.c_[random.integers(1, 9, 12), random.permutation(12) % 2] for _ in range(100)]
    for table in tables:
        model = CoxRegression().fit(np.empty((len(table), 0)), {"time": table[:, 0], "event": table[:, 1]})
        assert model.summary().document["rows"] == len(table)


@pytest.mark.parametrize("suffix", [".parquet", ".dta"])
def test_float32_is_as_from_csv(serial, tmp_path, suffix):
    frame, path = pd.DataFrame(B).assign(dose=np.float32([0.1, 0.2, 0.3, 0.2] * 2)), tmp_path / f"t{suffix}"
    frame.to_parquet(path) if suffix == ".parquet" else frame.to_stata(path, write_index=False)
    found = serial.json("info", path, "--where", "dose <= 0.2", "--categorical", "dose")
    assert (found["rows"], found["levels"]) == (6, {"dose": ["0.1", "0.2"]})


def test_x_is_float32_only_if_every_part_of_every_measurement_is(one_or_three, tmp_path):
    frame = pd.DataFrame(B)[["time", "event"]].assign(dose=np.float32(0.1) * np.arange(8, dtype="f4"), arm=[*"ab"] * 4)
    (parts := tmp_path / "parts").mkdir()
    for kind, last in ("f4", frame), ("f8", frame.assign(dose=0.1 * np.arange(8))):
        frame.to_parquet(parts / "part-1.parquet")
        last.to_parquet(parts / "part-2.parquet")
        one_or_three.json("convert", parts, tmp_path / f"{kind}.h5")
        with h5py.File(tmp_path / f"{kind}.h5") as file:
            assert file["x"].dtype == kind
            assert file["x"][()].tolist() == [[dose, at % 2] for at, dose in enumerate([*frame.dose, *last.dose])]


@pytest.mark.parametrize("form", ["s", "ns", "date", "%d/%m/%Y"])
def test_where_on_dates(serial, tmp_path, form):
    days = pd.date_range("2020-01-28", periods=8)
    stored = days.strftime(form) if "%" in form else days.date if form == "date" else days.as_unit(form)
    path = parquet(tmp_path / "t.parquet", **B, day=pa.array(stored))
    assert serial.json("info", path, "--exclude", "day", "--where", "day <= '2020-01-31'")["rows"] == 4


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("icd = '250.00'", 2),
        ("icd IN ('250.0', '401.9')", 4),
        ("icd LIKE '250.0%'", 6),
        ("left(icd, 3) = '401'", 2),
        ("icd = 250", 4),
        ("icd > 250 AND icd <> '250.01'", 2),
        ("stage = '2'", 4),
        ("flag AND flag = 'true'", 4),
    ],
)
@pytest.mark.parametrize("role", ["--exclude", "--categorical", "--id"])
def test_where_compares_quoted_digits_as_text(serial, tmp_path, where, rows, role):
    columns = {"icd": ["250.00", "250.0", "250.01", "401.9"] * 2, "stage": [1.0, 2.0] * 4, "flag": [True, False] * 4}
    path = write_table(tmp_path / "t.csv", **B, **columns)
    assert serial.json("info", path, role, "icd", "--where", where)["rows"] == rows


@pytest.mark.parametrize("where", ["random() < 0.5", "x > avg(x) OVER ()", "max(x) > 0", "x IN (SELECT 1)"])
def test_where_must_judge_each_row_alone(one_or_three, tmp_path, where):
    assert "for each row" in one_or_three.refusal("info", write_table(tmp_path / "t.csv", **B), "--where", where)


@pytest.mark.parametrize("suffix", [".sav", ".dta", ".xpt", ".parquet"])
def test_stored_numbers_are_never_respelled(serial, tmp_path, suffix):
    frame, path = pd.DataFrame({"time": [1.234, 2.5], "event": [1, 1]}), tmp_path / f"t{suffix}"
    if suffix == ".parquet":
        parquet(path, time=[Decimal("1.234"), Decimal("2.500")], event=[1, 1])
    else:
        getattr(pyreadstat, {".xpt": "write_xport"}.get(suffix, f"write_{suffix[1:]}"))(frame, path)
    assert serial.json("info", path, "--decimal", "comma")["follow_up"]["shortest"] == 1.234


def test_an_xpt_file_with_two_data_sets(serial, tmp_path):
    pyreadstat.write_xport(pd.DataFrame(B), path := tmp_path / "t.xpt", file_format_version=5)
    content = path.read_bytes()
    path.write_bytes(content + content[240:])
    assert "holds 2 data sets" in serial.refusal("info", path)


def test_statas_own_date_formats_and_labelled_ends(serial, tmp_path):
    frame = pd.DataFrame({"a": [0.0] * 8, "b": B["time"], "event": B["event"], "pain": [0, 3, 10, 5, 0, 7, 1, 2]})
    dates = ("--start-date", "a", "--end-date", "b")

    def write(labels):
        formats = dict.fromkeys("ab", "%tdDD/NN/CCYY")
        pyreadstat.write_dta(frame, tmp_path / "t.dta", variable_format=formats, variable_value_labels={"pain": labels})
        return tmp_path / "t.dta"

    found = serial.json("info", write({0: "none", 10: "worst"}), *dates, "--where", "pain < 10")
    assert (found["follow_up"]["longest"], found["means"]) == (12, {"pain": pytest.approx(18 / 7)})
    assert "'pain' is not a number" in serial.refusal("info", write({0: "none", 10: "refused"}), *dates)


def test_an_unnamed_parquet_column_is_unused(serial, tmp_path):
    assert serial.json("info", parquet(tmp_path / "t.parquet", **{"": range(8)}, **B))["columns"] == ["x"]


def test_a_folder_of_parts(ranks, tmp_path):
    parts = tmp_path / "parts"
    for at, rows in enumerate(np.array_split(np.arange(60), 12)):
        (parts / f"half={at // 6}").mkdir(parents=True, exist_ok=True)
        COHORT.iloc[rows].to_parquet(parts / f"half={at // 6}/part-{at}.parquet", index=False, row_group_size=2)
    (parts / "_SUCCESS").touch()
    assert ranks.json("cox", parts, "--exclude", "half")["coefficients"]["arm"] == ARM_B
    ranks.json("convert", parts, tmp_path / "t.h5")
    with h5py.File(tmp_path / "t.h5") as file:
        assert np.array_equal(file["x"], np.c_[COHORT[["age", "arm"]], np.arange(60) // 30])


def test_a_very_long_cell_in_an_unused_column(one_or_three, tmp_path):
    path = write_table(tmp_path / "t.csv", **COHORT, note=["a, b\n" * 48_000, *["short"] * 59])
    assert one_or_three.json("cox", path, "--exclude", "note")["coefficients"]["arm"] == ARM_B


@pytest.mark.parametrize(
    "levels",
    [["<=20", "20-50", ">50"], ["<50", "50-59", "80+"], ["under 5", "5 to 9", "10 to 14", "none"], ["5 mg", "10 mg"]],
)
def test_bands_are_levels_in_the_order_of_their_numbers(serial, tmp_path, levels):
    frame = pd.DataFrame({"band": (levels[::-1] * 30)[:60]})
    frame.join(COHORT).to_csv(tmp_path / "t.csv", index=False)
    frame.astype("category").join(COHORT).to_parquet(tmp_path / "t.parquet")
    for name in ("t.csv", "t.parquet"):
        assert serial.json("info", tmp_path / name)["levels"] == {"band": levels}
    assert CoxRegression().fit(frame, COHORT[["time", "event"]]).coef_names_ == [f"band[{each}]" for each in levels[1:]]


@pytest.mark.parametrize("writer", ["pandas", "polars", "stata"])
def test_a_stored_order_wins(one_or_three, tmp_path, writer):
    order, path = ["low", "mid", "high"], tmp_path / ("t.dta" if writer == "stata" else "t.parquet")
    frame = COHORT.assign(dose=pd.Categorical(["high", "low", "mid"] * 20, order))
    if writer == "polars":
        pl.from_pandas(frame).cast({"dose": pl.String}).cast({"dose": pl.Enum(order)}).write_parquet(path)
    else:
        frame.to_stata(path, write_index=False) if writer == "stata" else frame.to_parquet(path, row_group_size=7)
    assert one_or_three.json("info", path)["levels"] == {"dose": order}


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["01", "02", "10"], {}, ["z"]),
        (["01", "02", "10"], {"categorical": "z"}, ["z[02]", "z[10]"]),
        ([1, 2, np.inf], {"categorical": "z"}, "'z' is missing"),
        (["Ant", "Inf", "Lat"], {}, ["z[Inf]", "z[Lat]"]),
        ([datetime.date(2020, 1, day) for day in (1, 2, 3)], {}, "'z' holds dates"),
        (pd.date_range("2020", periods=3).tolist(), {"categorical": "z"}, ["z[2020-01-02]", "z[2020-01-03]"]),
    ],
)
def test_a_file_and_a_frame_go_by_one_rule(serial, tmp_path, cells, options, expected):
    x, y = pd.DataFrame({"z": cells * 20}), COHORT[["time", "event"]]
    x.join(y).to_csv(tmp_path / "t.csv", index=False)
    x.join(y).to_parquet(tmp_path / "t.parquet")
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    for path in (tmp_path / "t.csv", tmp_path / "t.parquet"):
        if isinstance(expected, str):
            assert expected in serial.refusal("cox", path, *flags)
        else:
            assert list(serial.json("cox", path, *flags)["coefficients"]) == expected
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            CoxRegression(**options).fit(x, y)
    else:
        assert CoxRegression(**options).fit(x, y).coef_names_ == expected


def test_a_column_named_entry_is_no_covariate_unasked_in_a_frame():
    with pytest.raises(InputError, match="looks like late entry"):
        CoxRegression().fit({"entry": COHORT["age"]}, COHORT[["time", "event"]])


@pytest.mark.parametrize(
    ("cells", "where"),
    [
        (["2020-01-31T08:00:00", "2020-01-31T10:00:00"], "at < '2020-01-31T09:00:00'"),
        (["2020-01-31 00:30:00+01:00", "2020-01-30 23:30:00+01:00"], "at >= '2020-01-31'"),
        (pd.to_datetime(["2020-02-01", "2020-01-31"]).tolist(), "at >= '2020-02-01 00:00:00'"),
        (["0.50", "1.50"], "x = '0.5'"),
    ],
)
def test_where_on_times_of_day_and_fitted_numbers(serial, tmp_path, cells, where):
    path = parquet(tmp_path / "t.parquet", **B | {"x": ["0.50", "1.50"] * 4}, when=cells * 4)
    found = serial.json("info", path, "--covariates", "x", "--where", where.replace("at ", '"when" '))
    assert found["means"] == {"x": 0.5}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"time,event,g\n1,1,\xc3\xa9\n" + b"1,1,a\n" * 300 + b"1,1,\xe9\n", "Only part of"),
        (b"\xef\xbb\xbftime,event,g\n" + b"1,1,a\n" * 300 + b"1,1,\xe9\n", "--encoding"),
        ("time,event,g\n1,1,ab\n2,1,ab".encode("utf-16")[:-1], "--encoding"),
    ],
)
def test_damaged_text_is_refused(one_or_three, tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    assert message in one_or_three.refusal("info", tmp_path / "t.csv")


def test_sparse_and_unnamed_columns_of_a_frame():
    x = COHORT[["age", "arm"]].astype({"arm": pd.SparseDtype(int)}).assign(**{"": range(60)})
    assert CoxRegression().fit(x, COHORT[["time", "event"]]).coef_[1] == ARM_B


def test_a_pandas_column_of_arrow_dictionaries():
    arm = pd.array(
        pa.array(np.array(["B", "A"])[1 - COHORT["arm"]][::-1]).dictionary_encode(),
        pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string())),
    )
    rows = COHORT[::-1].assign(arm=arm)
    model = CoxRegression().fit(rows[["age", "arm"]], rows[["time", "event"]])
    assert (model.coef_names_[1], model.coef_[1]) == ("arm[B]", ARM_B)


def fit_with_mixed_flags(comm):
    from mpi4py import MPI

    mine = COHORT[comm.rank :: comm.size].astype({"arm": bool, "event": bool} if comm.rank else {})
    return CoxRegression(comm=MPI.COMM_WORLD).fit(mine[["age", "arm"]], mine[["time", "event"]]).coef_[1]


def test_booleans_on_one_rank_and_numbers_on_another(on):
    assert on[3].run(fit_with_mixed_flags) == [ARM_B] * 3


def test_one_message_lists_every_fault(ranks, saved):
    text = "time,event,x,g,entry\n" + "5,1,1,a,0\n6,0,2,b,0\n" * 3 + "0,1,<1,a,0\n4,2,1,,-1\n1,1\n"
    message = ranks.refusal("aft", saved(text), "--entry", "entry")
    assert "There are 7 faults" in message
    for fault in (
        "Line 10",
        "is zero",
        "is negative",
        "at or after",
        "'x' is not a",
        "'g' is missing",
        "--event-value",
    ):
        assert fault in message


@pytest.mark.skipif(not FRENCH.exists(), reason="the French claims are not part of the project")
def test_the_french_claims_as_found(serial):
    message = serial.refusal("average", FRENCH, "--time", "time_days", "--entry", "entry_days")
    for fault in (
        "is zero in 8,002 rows",
        "is negative in 32 rows",
        "'job_type' is missing",
        "'onset_date' holds dates",
    ):
        assert fault in message
