"""Converting tables."""

import contextlib
import gzip
import io

import duckdb
import h5py
import numpy as np
import pytest
from samples import B_G, B_Z, PBC, PBC_OUTCOME, B, numbers, read_table, write_table

from mpisurv.cli import main


def contents(path):
    with h5py.File(path) as file:
        return {"columns": list(file["x"].attrs["columns"]), **{name: file[name][()].tolist() for name in file}}


@pytest.fixture
def converted(serial, tmp_path):
    def run(*arguments):
        serial.json("convert", *arguments[:1], tmp_path / "out.h5", "--force", *arguments[1:])
        return contents(tmp_path / "out.h5")

    return run


def test_the_layout(converted, tmp_path, monkeypatch):
    monkeypatch.setattr("mpisurv.tables.sources.batch.MOST_ROWS", 3)
    path = write_table(tmp_path / "b.csv", **B, g=B_G, z=[10, 9, 2, 2, 9, 10, 2, 9], who=list("ABCDEFGH"))
    found = converted(path, "--id", "who", "--categorical", "z", "--where", "time <> 5")
    assert found == {
        "columns": ["x", "g[b]", "z[9]", "z[10]"],
        "x": [[1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 0, 0], [0, 0, 1, 0], [1, 1, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]],
        "time": [2, 3, 3, 7, 8, 10, 12],
        "event": [1, 1, 1, 1, 1, 0, 1],
        "row": [1, 2, 3, 5, 6, 7, 8],
        "id": [b"A", b"B", b"C", b"E", b"F", b"G", b"H"],
    }
    with h5py.File(tmp_path / "out.h5") as file:
        assert (file.attrs["format_version"], file["x"].chunks) == (1, None)


def test_a_label_is_escaped_where_the_locale_lacks_its_letters(tmp_path):
    path = write_table(tmp_path / "t.csv", **B, town=["Bern", "Zürich"] * 4)
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as out:
        assert main.run(["info", str(path)]) == 0
    assert rb"town[Z\xfcrich]" in out.buffer.getvalue()


def test_numbers_are_read_exactly(converted):
    found = converted(PBC, *PBC_OUTCOME, "--covariates", "age")
    assert np.array_equal(np.ravel(found["x"]), numbers(read_table(PBC)["age"]))


def test_parquet_and_gzip_give_the_result_of_csv(converted, tmp_path):
    duckdb.read_csv(str(PBC)).write_parquet(str(tmp_path / "t.parquet"))
    (tmp_path / "t [1].csv.gz").write_bytes(gzip.compress(PBC.read_bytes()))
    options = (
        *PBC_OUTCOME,
        "--drop-missing",
        "--id",
        "id",
        "--categorical",
        "edema,stage",
        "--where",
        '"alk.phos" > 900',
    )
    assert converted(tmp_path / "t.parquet", *options) == converted(PBC, *options)
    assert converted(tmp_path / "t [1].csv.gz", *options) == converted(PBC, *options)


def test_row_labels_from_r_or_pandas_are_no_covariate(converted, tmp_path):
    assert converted(write_table(tmp_path / "t.csv", **{"": range(8)}, **B))["columns"] == ["x"]


def test_a_column_named_id_is_the_identifier_and_underscores_make_labels(converted, tmp_path):
    found = converted(write_table(tmp_path / "t.csv", **B, ID=range(8), cell=["1_1", "1_2"] * 4))
    assert (found["columns"], found["id"][:2]) == (["x", "cell[1_2]"], [b"0", b"1"])


def test_sites_with_different_events_are_not_pooled(serial, tmp_path):
    for value in (1, 2):
        serial.json(
            "convert", PBC, tmp_path / f"{value}.h5", "--event", "status", "--event-value", value, "--covariates", "age"
        )
    assert "their --event-value is 1 and 2" in serial.refusal("info", tmp_path)


def test_several_tables_are_joined_by_column_name(serial, tmp_path):
    first = write_table(tmp_path / "a.csv", time=[1, 2, 3], event=[1, 0, 1], g=["b", "b", "b"])
    second = write_table(tmp_path / "b.csv", g=["a"], event=[0], time=[4])
    serial.json("convert", first, second, tmp_path / "out.h5")
    found = contents(tmp_path / "out.h5")
    assert (found["time"], found["x"], found["row"]) == ([1, 2, 3, 4], [[1], [1], [1], [0]], [1, 2, 3, 4])
    write_table(second, g=["a"], event=[0], time=[-4])
    assert f"row 1 of {second}" in serial.refusal("convert", first, second, tmp_path / "bad.h5")


def test_shuffling_is_seeded_and_keeps_rows_whole(converted):
    options = (PBC, *PBC_OUTCOME, "--covariates", "age")
    plain, mixed = converted(*options), converted(*options, "--shuffle", 1)
    assert mixed == converted(*options, "--shuffle", 1) != converted(*options, "--shuffle", 2)
    assert sorted(mixed["row"]) == plain["row"] != mixed["row"]
    for name in ("x", "time", "event"):
        assert mixed[name] == [plain[name][row - 1] for row in mixed["row"]]


def test_site_files_share_levels_and_stay_in_their_folder(one_or_three, tmp_path):
    path = write_table(tmp_path / "t.csv", **B, g=B_G, place=["../up", "B", "B", "../up", "../up", "B", "", "B"])
    found = one_or_three.json("convert", path, tmp_path / "sites", "--site", "place", "--drop-missing")
    assert found["sites"] == {"site-..%2Fup.h5": 3, "site-B.h5": 4}
    first = contents(tmp_path / "sites/site-..%2Fup.h5")
    assert (first["columns"], first["row"]) == (["x", "g[b]"], [1, 4, 5])
    assert one_or_three.json("info", tmp_path / "sites")["left_out"] == {"missing place": 1}


def test_every_row_is_kept_or_counted(serial):
    found = serial.json("info", PBC, *PBC_OUTCOME, "--where", "age > 40", "--where", "sex = 'f'", "--drop-missing")
    table = read_table(PBC)
    wanted = (numbers(table["age"]) > 40) & (np.array(table["sex"]) == "f")
    assert found["rows"] == np.sum(wanted & np.all(np.array(list(table.values())) != "", axis=0))
    assert found["rows"] + sum(found["left_out"].values()) == 418


def test_empty_rows_are_counted(serial, tmp_path):
    (tmp_path / "t.csv").write_text("time,event,x\n1,1,2\n,,\n3,1,4\n,,\n")
    assert serial.json("info", tmp_path / "t.csv")["left_out"] == {"empty": 2}


def test_where_can_remove_the_cell_that_is_not_a_number(converted, tmp_path):
    path = write_table(tmp_path / "t.csv", **B, z=["<0.1", *B_Z[1:]])
    assert converted(path, "--where", "z <> '<0.1'")["columns"] == ["x", "z"]


def test_names_and_levels_are_never_sql(converted, tmp_path):
    name = 'a"); DROP TABLE cells; --'
    found = converted(write_table(tmp_path / "t.csv", **B, **{name: ["it's", "{}"] * 4}))
    assert found["columns"] == ["x", name + "[{}]"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", "", "no column names"),
        ("time,event\n", "", "has no rows"),
        ("time,event,x\n1,1,2\n2,1\n", "", "Line 3 of"),
        ("time,event,x\n1,1,2\n2,1,3,4\n", "", "has 4 cells, but the header has 3"),
        ("time:event\n1:1\n", "", "between commas, semicolons"),
        ("time,event\n1,1\n", "--where time>5", "No rows of"),
        ("time,event,x,smokes\n1,1,,no\n2,1,,yes\n", "--drop-missing", "are left: 2 rows missing x"),
        ("time,event\n1,1\n", "--where tmie>5", "Did you mean 'time'?"),
        ("time,event\n1,1\n", "--where true;select(1)", "Cannot use --where"),
        ("time,event,x,x\n1,1,2,3\n", "", "more than one column named 'x'"),
        ("time,event,intercept\n1,1,1\n", "", "'intercept' is reserved"),
        ("time,event,x\n1,1,1\n", "--covariates x,time", "part of the outcome"),
        ("time,event,x\n1,1,1\n", "--covariates x,x", "appears twice"),
        ("time,event,height\n1,1,1\n", "--covariates HIEGHT", "Did you mean 'height'?"),
        ("time,event,entry\n2,1,1\n", "", "looks like late entry"),
        ("days,event\n1,1\n", "", "Name the right one with --time"),
        ("time,event,g\n" + "1,1,Aa\n2,1,aa\n" * 3, "", "differ only in letter case"),
        ("time,event\n1,1\n", "--min-time 0", "--min-time must be"),
    ],
)
def test_what_cannot_be_read_is_explained(serial, tmp_path, text, options, message):
    (tmp_path / "t.csv").write_text(text)
    assert message in serial.refusal("convert", tmp_path / "t.csv", tmp_path / "out.h5", *options.split())
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_too_many_columns_or_levels_are_refused(serial, tmp_path):
    wide = write_table(tmp_path / "wide.csv", time=[1], event=[1], **{f"c{j}": [1] for j in range(2001)})
    assert "without a penalty the limit is 2,000" in serial.refusal("cox", wide)
    tall = write_table(tmp_path / "tall.csv", time=range(1001), event=[1] * 1001, code=range(1001))
    assert "more than 1,000 different values" in serial.refusal("info", tall, "--categorical", "code")
