"""Tables as people save them give the clean table's result, or a message that names the cause."""

import datetime
import gzip
import zipfile

import h5py
import numpy as np
import pytest
from samples import B, numbers, read_table, write_table

from mpisurv.design.image_options import ImageOptions
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError
from mpisurv.parallel.comm import SERIAL
from mpisurv.tables import convert

CLEAN = "time,event,dose,town\n1200,yes,0.5,Zürich\n30,no,1234.25,Århus\n45,yes,2.125,Zürich\n60,no,-7,Århus\n"
EXPECTED = {"time": [1200, 30, 45, 60], "event": [1, 0, 1, 0], "x": [[0.5, 0], [1234.25, 1], [2.125, 0], [-7, 1]]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
STARTS = [datetime.date(2024, 1, 31), datetime.date(2023, 12, 1)]
ENDS = [datetime.date(2024, 3, 1), datetime.date(2024, 12, 25)]  # 30 and 390 days later
DATES = {"start_date": "in", "end_date": "out"}


@pytest.fixture
def read(tmp_path):
    """Convert text, bytes or a file, and give the datasets with the header."""

    def run(saved, name="t.csv", **options):
        if isinstance(saved, str | bytes):
            (tmp_path / name).write_bytes(saved.encode() if isinstance(saved, str) else saved)
            saved = tmp_path / name
        (tmp_path / "out.h5").unlink(missing_ok=True)
        [header] = convert.convert([saved], tmp_path / "out.h5", TableOptions(**options), SERIAL).values()
        with h5py.File(tmp_path / "out.h5") as file:
            return {"header": header, **{name: file[name][()].tolist() for name in file}}

    return run


def assert_clean(found):
    assert {name: found[name] for name in EXPECTED} == EXPECTED
    assert found["header"].schema.terms[1].levels == ("Zürich", "Århus")


SAVED = {
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")),
    "utf-16-tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "mixed-line-ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\n", 1),
    "decomposed-accents": CLEAN.replace("ü", "u\u0308", 1),
    "spaces": CLEAN.replace(",", " , ").replace("Århus", '"Århus\xa0"'),
    "letter-case": CLEAN.replace("event", "EVENT").replace("yes", "Yes", 1).replace("125,Zürich", "125,zürich."),
    "titles": "Trial 7, final export\ntime,12:00\nOutcome,,Covariates,\n\n" + CLEAN,
    "trailing-separators": CLEAN.replace("\n", ",\n").replace("town,", "town"),
    "decimal-commas": "sep=;\n" + GERMAN,
    "thousands-points": GERMAN.replace("1200", "1.200").replace("1234", "1.234"),
    "thousands-commas": CLEAN.replace("1200", '"1,200"').replace("1234.25", '"1,234.25"'),
    "thousands-spaces": GERMAN.replace("1200", "1\u202f200").replace("1234", "1 234"),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_result(read, form):
    assert_clean(read(SAVED[form]))


def test_the_encoding_is_judged_where_it_shows(read):
    rows = "time,event,g\n" + "1,1,a\n" * 50_000
    for encoding, level in (("cp1252", "é"), ("utf-8", "≥65")):
        found = read(gzip.compress(f"{rows}2,0,{level}\n".encode(encoding)), "t.csv.GZ")
        assert found["header"].schema.columns == [f"g[{level}]"]
        assert (found["row"], found["time"][-2:]) == (list(range(1, 50_002)), [1, 2])
    assert_clean(read(CLEAN.encode("mac-roman"), encoding="mac-roman"))


def test_empty_rows_are_counted_and_keep_their_numbers(read):
    text = "Title\ntime,event\n1,1\n\n , \n  \n2,0\n\n\n"
    found = read(text)
    assert (found["row"], found["header"].left_out) == ([1, 5], {"empty": 3})
    with pytest.raises(InputError, match=r"row 5 \(line 7: '-2'\)"):
        read(text.replace("2", "-2"))


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [("time;event\n1.234;1\n", 1.234, 1234), ('time,event\n"1,234",1\n', 1234, 1.234)],
)
def test_a_mark_that_could_be_either_is_never_guessed(read, text, point, comma):
    with pytest.raises(InputError, match="--decimal point or --decimal comma"):
        read(text)
    assert [read(text, decimal=mark)["time"] for mark in ("point", "comma")] == [[point], [comma]]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ('time,event,x\n1,1,0.5\n2,1,"1,234"\n', "decimals or for thousands"),
        ("time;event;x\n1;1;0.5\n2;1;1.5\n3;1;2,5\n", r"not a number in 1 row: row 3 \(line 4: '2,5'\)"),
        ("id,time,event\n1,5,1\n2,7,0\nTotal,12,1\n", "Line 4 .* like a row of totals"),
        ('time,event,g\n1,1,"a\n2,1,b\n', "Line 2 .* quote out of place"),
        ('time\tevent\tg\n1\t1\t"\n2\t1\t"\n', "takes in whole rows"),
        ("time,event\n1,1\n# checked\n2,1\n", "Line 3 .* '# checked'"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        ("id,time,event\n1,5,1\n2,7,0\nMean,6,0\nMax (n=2),7,1\n", "Line 5 .* like a row of totals"),
        ("time\tevent\nfirst\t5\t1\n", "row.names = FALSE"),
        ("time,event,g\n" + "1,1,a\n" * 3 + "2,0,#REF!\n", r"'g' holds a spreadsheet's error .*line 5"),
        ("time,event,x\n" + "1,1,\u22122\n1,1,\u22123\n" * 2, "'x' is not a number"),
        ("time,event,g\n" + "1,1,a\n2,0,<NA>\n" * 2, "'g' is missing"),
    ],
)
def test_doubtful_files_are_explained(read, saved, message):
    with pytest.raises(InputError, match=message):
        read(saved)


def test_a_spreadsheets_error_is_no_censored_row(read):
    with pytest.raises(InputError, match="'event' holds a spreadsheet's error"):
        read("time,event\n1,dead\n2,alive\n3,#DIV/0!\n", event_value=("dead",))


def test_where_does_not_choose_between_names_that_differ_in_letter_case(read):
    text = "time,event,x,X,max\n1,1,2,3,0\n2,0,4,1,1\n"
    with pytest.raises(InputError, match="cannot tell the columns 'x', 'X' apart"):
        read(text, where="X > 2")
    assert read(text, where='"max" > 0')["time"] == [2]


def test_control_characters_stay_within_their_cell(read):
    found = read("time,event,g\n" + '1,1,a\x1fb\n2,0,"a\r\nb"\n3,1,c\0\n' * 2)
    assert (found["time"], found["header"].schema.terms[0].levels) == ([1, 2, 3] * 2, ("a b", "c"))


def test_spss_files(read, tmp_path):
    import polars
    import pyreadstat

    frame, path = polars.DataFrame({"time": [3, 4, 5], "event": [1, 2, 1], "x": [0.5, 7, -99]}), tmp_path / "t.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels={"event": {1: "yes", 2: "no"}}, missing_ranges={"x": [-99]})
    found = read(path, drop_missing=True)
    assert (found["event"], found["x"], found["header"].left_out) == ([1, 0], [[0.5], [7]], {"missing x": 1})


def test_a_level_named_total_and_a_line_break_are_cells_like_others(read):
    found = read("time,event,cut\n" + '1,1,"in\npart"\n2,1,Total\n' * 2)
    assert found["header"].schema.terms[0].levels == ("in part", "Total")


@pytest.mark.parametrize("suffix", [".xlsx", ".dta", ".xpt", ".sas7bdat", ".parquet", ".csv.gz"])
def test_a_file_that_is_not_what_it_says_is_refused(read, suffix):
    with pytest.raises(InputError, match=r"Cannot read .* as a table"):
        read(CLEAN, "t" + suffix)


def test_workbooks(read, tmp_path):
    import openpyxl

    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    sheet = book.active
    for row in [[], ["Title"], [None, "in", "out", "event", "x"], [None, STARTS[0], ENDS[0], True, 1.234], []]:
        sheet.append(row)
    sheet.append([None, datetime.datetime(2023, 12, 1, 12), "25 Dec 2024", False, "5"])
    book.save(path)
    found = read(path, **DATES)
    assert (found["time"], found["event"], found["x"], found["row"]) == ([30, 389.5], [1, 0], [[1.234], [5]], [1, 3])
    assert read(path, **DATES, decimal="comma")["x"] == [[1.234], [5]]
    book.create_sheet("Codes").append(["x is the dose"])
    sheet["E6"] = "#DIV/0!"
    book.save(path)
    with pytest.raises(InputError, match=r"several sheets. Choose from 'Sheet', 'Codes' with --sheet"):
        read(path, **DATES)
    with pytest.raises(InputError, match="line 6: '#DIV/0!'"):
        read(path, **DATES, sheet="sheet", drop_missing=True)


@pytest.mark.parametrize("suffix", [".xpt", ".sas7bdat", ".dta"])
def test_sas_and_stata_files(read, tmp_path, monkeypatch, suffix):
    import polars
    import pyreadstat

    monkeypatch.setattr("mpisurv.tables.sources.batch.MOST_ROWS", 2)
    columns = {
        "begun": [*STARTS, STARTS[0]],
        "out": [*ENDS, ENDS[0]],
        "event": [1.0, 0.0, 0.0],
        "arm": [2.0, None, 1.0],
    }
    frame, path = polars.DataFrame(columns), tmp_path / f"t{suffix}"
    if suffix == ".xpt":
        pyreadstat.write_xport(frame, path, file_format_version=5)
    elif suffix == ".sas7bdat":
        pyreadstat.write_sas7bdat(frame, path)
    else:
        pyreadstat.write_dta(frame, path, variable_value_labels={"arm": {1: "control", 2: "drug"}})
    found = read(path, start_date="begun", end_date="out", drop_missing=True)
    assert (found["time"], found["event"], found["header"].left_out) == ([30, 30], [1, 0], {"missing arm": 1})
    expected = (["arm"], [[2], [1]]) if suffix != ".dta" else (["arm[drug]"], [[1], [0]])
    assert (found["header"].schema.columns, found["x"]) == expected
    with pytest.raises(InputError, match=r"cut short|Is it whole"):
        read(
            path.read_bytes().partition(b"</data>")[0][:-9],
            path.name,
            start_date="begun",
            end_date="out",
            drop_missing=True,
        )


@pytest.mark.parametrize(
    "layout", ["%Y-%m-%dT%H:%MZ", "%Y%m%d", "%d.%m.%Y", "%m/%d/%Y %I:%M %p", "%d%b%Y", "%d%b%Y:%H:%M:%S", "%B %d, %Y"]
)
def test_follow_up_between_dates(read, tmp_path, layout):
    starts, ends = ([date.strftime(layout) for date in dates] for dates in (STARTS, ENDS))
    path = write_table(tmp_path / "t.csv", **{"in": starts}, out=ends, event=[1, 0])
    assert read(path, **DATES)["time"] == [30, 390]


def test_entry_is_a_date_too_and_where_sees_iso_dates(read):
    text = "born,in,out,event\n1 Jan 2000,1 Jan 2004,1 Jan 2008,1\n1 Jan 2000,1 Feb 2001,1 Jan 2008,1\n"
    found = read(text, start_date="born", entry="in", end_date="out", time_unit="years", where="\"in\" >= '2002-01-01'")
    assert (found["entry"], found["time"]) == ([4], [8])


def test_the_order_of_day_and_month_is_never_guessed(read):
    text = "in,out,event\n01/02/2024,2024-03-01,1\n"
    with pytest.raises(InputError, match=r"'01/02/2024'\). Give --date-order"):
        read(text, **DATES)
    assert [read(text, **DATES, date_order=order)["time"] for order in ("dmy", "mdy")] == [[29], [59]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("in,out,event\n13/01/2024,2025-01-01,1\n01/13/2024,2025-01-01,1\n", "in the other order"),
        ("in,out,event\n13/01/24,2025-01-01,1\n", "'in' is not a date"),
        ("in,out,event\n2024-01-01,9999-12-31,0\n", "'out' is not a date"),
        ("in,out,event\n2024-01-02,2024-01-01,1\n", "'out' is before 'in'"),
        ("in,out,event\n2024-01-02,,1\n", "'out' is missing"),
        ("in,out,event,time\n2024-01-01,2024-01-02,1,1\n", "looks like the follow-up"),
    ],
)
def test_bad_dates_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, **DATES)


def test_baselines_and_missing_levels(read):
    text = "time,event,g,stage\n" + "1,1,a,1\n2,1,b,\n3,1,,2\n" * 2
    found = read(text, baseline=("G=B", "stage=2.0"), missing_level=("g", "stage"))
    assert found["header"].schema.columns == ["g[a]", "g[(missing)]", "stage[1]", "stage[(missing)]"]
    assert found["x"][:3] == [[1, 0, 1, 0], [0, 0, 0, 1], [0, 1, 0, 0]]
    with pytest.raises(InputError, match=r"g=c names no level in use. The column has 'a', 'b'"):
        read(text, baseline=("g=c",), covariates=("g",), drop_missing=True)
    with pytest.raises(InputError, match="'stage' holds numbers"):
        read(text, missing_level=("g", "stage"))


@pytest.mark.undrawn
def test_a_model_remembers_its_dates_and_levels(on, serial, tmp_path):
    start, model = datetime.date(2024, 1, 20), tmp_path / "model"
    ends, g = [start + datetime.timedelta(7 * weeks) for weeks in B["time"]], ["a", "b", "", "a", "", "b", "b", "a"]
    dated = write_table(tmp_path / "d.csv", a=[start] * 8, b=ends, event=B["event"], g=g)
    options = [
        "--start-date",
        "a",
        "--end-date",
        "b",
        "--time-unit",
        "weeks",
        "--baseline",
        "g=b",
        "--missing-level",
        "g",
    ]
    found = on[3].json("cox", dated, *options, "-o", model)["coefficients"]
    recoded = write_table(tmp_path / "r.csv", **B, g=[{"b": "0", "a": "1", "": "2"}[level] for level in g])
    expected = serial.json("cox", recoded, "--covariates", "g", "--categorical", "g")["coefficients"]
    assert found == pytest.approx({"g[a]": expected["g[1]"], "g[(missing)]": expected["g[2]"]})
    serial.json("predict", model, write_table(tmp_path / "n.csv", g=["", "B"], n=[1, 2]), "-o", tmp_path / "p.csv")
    missing, baseline = numbers(read_table(tmp_path / "p.csv")["linear_predictor"])
    assert missing - baseline == pytest.approx(found["g[(missing)]"])
    timed = write_table(tmp_path / "w.csv", **B, g=g)
    by_dates, by_time = (serial.json("score", model, *data, "--at", 6) for data in ([dated], [timed, "--time", "time"]))
    assert by_dates["concordance"] == by_time["concordance"]


def test_too_many_levels_are_refused_before_the_rest_is_read(read, monkeypatch):
    monkeypatch.setattr("mpisurv.tables.reading.PATIENT_CELLS", 0)
    monkeypatch.setattr("mpisurv.tables.sources.batch.MOST_ROWS", 3000)
    rows = "".join(f"1,1,p{row}\n" for row in range(9000))
    with pytest.raises(InputError, match=r"^Column 'name' has more than 1,000 .* stopped after [12],... rows.$"):
        read(f"time,event,name\n{rows}a line that would be refused\n")


@pytest.mark.parametrize(("shape", "message"), [((2000, 2000), "1,048,576 pixels"), ((700,) * 3, "268,435,456 voxels")])
def test_large_images_are_refused_from_their_header(tmp_path, shape, message):
    with zipfile.ZipFile(tmp_path / "s.npz", "w") as archive:
        with archive.open("x.npy", "w") as file:  # with no voxels after it
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1, *shape)})
        with archive.open("id.npy", "w") as file:
            np.save(file, [1])
    path = write_table(tmp_path / "t.csv", id=[1], time=["never read"], event=[1])
    with pytest.raises(InputError, match=message):
        convert.convert(
            [path], tmp_path / "out.h5", TableOptions(), SERIAL, images=ImageOptions(str(tmp_path / "s.npz"))
        )


def test_a_late_row_that_spills_past_a_trailing_separator_is_refused(serial, tmp_path):
    (tmp_path / "t.csv").write_text("time,event,x,\n" + "1,1,2\n" * 99 + "3,1,2,5\n")
    assert "Line 101" in serial.refusal("info", tmp_path / "t.csv")
