"""However a table is stored, and however many ranks share its reading, it is the same table."""

import csv
import gzip

import h5py
import numpy as np
import pandas as pd
import pytest
from samples import numbers, read_table

import mpisurv
from mpisurv.design.options import TableOptions
from mpisurv.tables import convert
from mpisurv.tables.sources import batch

pytestmark = pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")

LABELS = [
    ["a", "b", "c"],
    ["Ltd", "Ltd.", "plc"],
    ["<50", "50-59", "80+"],
    ["one, two", 'say "hi"', "line\nbreak"],
    ["Zürich", "Århus", "東京"],
    [False, True],
]


def generated(seed):
    """A frame with columns of many kinds, some with missing cells; and options for it."""
    random = np.random.default_rng(seed)
    rows, columns = int(random.integers(150, 250)), {}
    for at in range(random.integers(2, 6)):
        labels = np.array(LABELS[random.integers(len(LABELS))], object)
        kinds = [random.normal(0, 1, rows).round(random.integers(1, 18)), random.integers(0, 9, rows)]
        column = pd.Series([*kinds, random.choice(labels, rows)][random.integers(3)]).infer_objects()
        if column.dtype != bool and random.random() < 0.4:
            column = column.mask(random.random(rows) < 0.05)
        columns[f"c{at}"] = column
    frame = pd.DataFrame(columns).assign(s=random.choice(np.array(LABELS[seed % len(LABELS)], object), rows))
    time = random.integers(2, 60, rows) if seed % 2 else 2 + random.exponential(9, rows)
    frame = frame.assign(time=time, event=random.random(rows) < 0.7, begun=random.random(rows).round(2))
    return frame.infer_objects(), {"strata": "s"} if seed % 3 else {}


def save(frame, folder, seed):
    styles = [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "lineterminator": "\r\n"}, {"quoting": csv.QUOTE_ALL}]
    frame.to_csv(folder / "t.csv", index=False, **styles[seed % 4])
    frame.to_parquet(folder / "t.parquet", row_group_size=40)
    return [folder / "t.csv", folder / "t.parquet"]


@pytest.mark.parametrize("seed", range(12))
def test_a_file_a_frame_and_hdf5_give_one_fit(on, tmp_path, seed):
    frame, strata = generated(seed)
    outcome = ["time", "event", "begun"]
    model = mpisurv.CoxRegression(entry="begun", drop_missing=True, **strata).fit(
        frame.drop(columns=outcome), frame[outcome]
    )
    expected = model.summary().document
    options = ["--entry", "begun", "--drop-missing"]
    tables = save(frame, tmp_path, seed)
    for ranks in (on[1], on[3]) if seed < 6 else (on[1],):  # the first six have every style of file and of label
        ranks.json("convert", tables[0], tmp_path / "t.h5", *options, "--force")
        for data in (*tables, tmp_path / "t.h5"):
            found = ranks.json("cox", data, *options, *["--strata", "s"] * len(strata))
            assert found["coefficients"] == pytest.approx(expected["coefficients"], abs=1e-9)
            assert (found["rows"], found["left_out"]) == (expected["rows"], expected["left_out"])


@pytest.mark.parametrize("seed", range(4))
def test_they_agree_on_how_the_rows_were_drawn(on, tmp_path, seed):
    frame, _ = generated(seed)
    random, rows = np.random.default_rng(seed), len(frame)
    spellings = random.choice(["{}", " {}", "{}.0"] if seed % 2 else ["Unit {}", "UNIT {}."], rows)
    unit = pd.Series([spelling.format(row % 60) for row, spelling in enumerate(spellings)])
    frame = frame.assign(w=random.integers(0, 4, rows), unit=unit.mask(random.random(rows) < 0.05))
    roles = [{"weights": "w", "survey_strata": "s"}, {"counts": "w"}][seed // 2] | {
        "cluster": "unit",
        "offset": "begun",
    }
    outcome = ["time", "event"]
    model = mpisurv.CoxRegression(drop_missing=True, **roles).fit(frame.drop(columns=outcome), frame[outcome])
    expected = model.summary().document
    options = ["--drop-missing", *(f"--{role.replace('_', '-')}={name}" for role, name in roles.items())]
    tables = save(frame, tmp_path, seed)
    on[3].json("convert", tables[0], tmp_path / "t.h5", *options)
    for ranks, data in zip((on[1], on[3], on[1]), (*tables, tmp_path / "t.h5"), strict=True):
        found = ranks.json("cox", data, *options)
        assert found["standard_errors"] == pytest.approx(expected["standard_errors"], abs=1e-9)
        assert (found["rows"], found["left_out"]) == (expected["rows"], expected["left_out"])


@pytest.mark.parametrize("seed", range(2))
def test_they_agree_on_the_causes(on, tmp_path, seed):
    frame, _ = generated(seed)
    codes, censored = [
        ([0, 1, 2, 3], {}),
        ([None, "Heart", "Cancer, lung", "Stroke"], {"censored_value": "(missing)"}),
    ][seed]
    status = np.random.default_rng(seed).integers(0, 4, len(frame))
    frame = frame[["begun", "s", "time"]].assign(event=[codes[at] for at in status])
    roles = {"event_value": codes[1], **censored}
    model = mpisurv.CoxRegression(fine_gray=True, **roles).fit(frame[["begun"]], frame[["time", "event"]])
    expected = model.summary().document
    assert expected["competing_events"] == {str(codes[at]): np.count_nonzero(status == at) for at in (2, 3)}
    options = ["--covariates", "begun", *(f"--{role.replace('_', '-')}={code}" for role, code in roles.items())]
    tables = save(frame, tmp_path, seed)
    on[3].json("convert", tables[0], tmp_path / "t.h5", *options, "--shuffle", 1)
    on[1].json("convert", tables[1], tmp_path / "sites", *options, "--site", "s")
    for ranks, data in zip((3, 1, 1, 3), (*tables, tmp_path / "t.h5", tmp_path / "sites"), strict=True):
        found = on[ranks].json("cox", data, *options, "--fine-gray")
        assert found["coefficients"] == pytest.approx(expected["coefficients"], abs=1e-9)
        assert found["competing_events"] == expected["competing_events"]
        assert set(found["notes"]) >= set(expected["notes"])


@pytest.mark.parametrize("seed", range(12))
def test_a_row_predicts_alone_as_in_a_batch(serial, tmp_path, seed):
    frame, strata = generated(seed)
    x, y = frame.dropna().drop(columns=["time", "event", "begun"]), frame.dropna()[["time", "event"]]
    model = mpisurv.CoxRegression(**strata).fit(x, y)
    model.save(tmp_path / "m.h5")
    together = model.predict_survival(x, 10)[:, 0]
    for row in range(3):
        assert model.predict_survival(x[row : row + 1], 10).item() == pytest.approx(together[row])
        for table in save(x[row : row + 1], tmp_path, seed):
            mark = ["--decimal", "comma" if seed % 4 == 1 else "point"]
            serial.json("predict", tmp_path / "m.h5", table, *mark, "--at", 10, "-o", tmp_path / "p.csv", "--force")
            assert numbers(read_table(tmp_path / "p.csv")["survival_at_10"]).item() == pytest.approx(together[row])


def converted(comm, table, options, batch_rows, far=False):
    """In small batches and, if `far`, as if each rank had a host of its own."""
    target = table.with_name(f"{comm.size}-{batch_rows}-{far}.h5")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch, "MOST_ROWS", batch_rows)
        if far:
            patch.setattr(comm, "node", lambda: comm.team(comm.rank))
        convert.convert([table], target, TableOptions(**options), comm)
    with h5py.File(target, locking=False) as file:
        return {name: file[name][()].tolist() for name in file}


@pytest.mark.parametrize("seed", range(6))
def test_quoted_line_breaks_do_not_fool_the_split(ranks, tmp_path, seed):
    """The notes look like rows, and the heights have a quote that opens nothing."""
    random, end = np.random.default_rng(seed), ["\n", "\r\n", "\r"][seed % 3]
    notes = [
        "",
        "plain",
        f'"7,1,a{end}8,0,b,""c""{end}{end}9"',
        '"' + f"1,1{end}" * 40 + '"',
        '""""',
        f'"""{end},  , ,{end}"',
    ]
    lines = [f"{row + 1},{row % 2},{random.choice(notes)},5'{row % 3}\"" for row in range(90)]
    lines[40] = ""
    (tmp_path / "t.csv").write_bytes(end.join(["time,event,note,height", *lines, "", "", ""]).encode())
    for rows in (5, 10_000):
        found = ranks.run(converted, tmp_path / "t.csv", {"covariates": ()}, rows)[0]
        assert found["time"] == found["row"] == [row for row in range(1, 91) if row != 41]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_ranks_on_other_hosts_send_their_rows(on, tmp_path, name):
    text = generated(1)[0].to_csv(index_label="id").encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    job = (converted, tmp_path / name, {"drop_missing": True}, 50)
    assert on[3].run(*job, True)[0] == on[1].run(*job)[0]


@pytest.mark.parametrize(
    ("late", "options", "times"),
    [
        ("1.234;1;a\n0,5;1;a\n", {}, [1234, 0.5]),
        ("1,234;1;a\n0,5;1;a\n", {}, [1.234, 0.5]),
        ("1.234;1;a\n0.5;1;a\n", {}, [1.234, 0.5]),
        ("7;1;b\n8;1;\n", {"where": "g IS NULL OR g >= 'b'"}, [7, 8]),
    ],
)
def test_what_shows_only_in_the_last_rows_settles_the_whole_table(one_or_three, tmp_path, late, options, times):
    grouped = "1.000,5;1;a\n" if times[0] == 1234 else ""
    (tmp_path / "t.csv").write_text("time;event;g\n" + "1;1;\n" * 3000 + grouped + late)
    found = one_or_three.run(converted, tmp_path / "t.csv", {"covariates": (), **options}, 1000)[0]
    assert found["time"][-2:] == times


def test_a_fault_has_its_line_on_any_number_of_ranks(ranks, tmp_path):
    rows = "1,1,2\n" * 500
    (tmp_path / "t.csv").write_text(f"Title\ntime,event,x\n{rows}\n{rows}1,1,oops\n{rows}")
    assert "row 1002 (line 1004: 'oops')" in ranks.refusal("info", tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text(f'time,event,x\n{rows}{rows}1,1,"2\n{rows}')
    assert "Line 1002 " in ranks.refusal("info", tmp_path / "t.csv")
