"""`info --by`, against pandas."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from samples import B_ENTRY, B_G, B_Z, B, read_table, write_hdf5, write_table

from mpisurv.data import term_values
from mpisurv.data.baseline_table import baseline_table
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes

PANDAS_NAMES = {"mean": "mean", "sd": "std", "least": "min", "greatest": "max", "count": "count"}
PANDAS_NAMES |= {"lower_quartile": "25%", "median": "50%", "upper_quartile": "75%"}


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 300
    frame = pd.DataFrame(
        {
            "time": random.exponential(100, rows).round(1),
            "event": random.integers(0, 2, rows),
            "clinic": np.repeat(["north", "south", "west"], [150, 149, 1]),
            "arm": random.choice(["a", "b"], rows),
            "age": random.normal(60, 10, rows).round(),
            "crp": random.lognormal(0, 1.5, rows),
            "stamp": 1e9 + random.random(rows),
            "smoker": random.integers(0, 2, rows),
            "stage": random.choice(["I", "II", "III"], rows),
            "noted": "yes",
        }
    )
    for name in ("arm", "age", "smoker", "stage", "noted"):
        frame[name] = frame[name].mask(random.random(rows) < 0.1)
    frame["crp"] = frame["crp"].mask(frame["clinic"] != "north")
    return frame


@pytest.fixture(scope="module")
def table(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("cohort") / "cohort.csv"
    frame.to_csv(path, index=False)
    return path


def assert_numbers(found, column):
    described = column.describe()
    expected = {ours: described[theirs] for ours, theirs in PANDAS_NAMES.items()} | {"missing": column.isna().sum()}
    found = {name: np.nan if value is None else value for name, value in found.items()}
    assert found.pop("sd") == pytest.approx(expected.pop("sd"), rel=1e-6, nan_ok=True)
    assert found == pytest.approx(expected, rel=1e-13, nan_ok=True)


def assert_as_pandas(found, frame, by):
    groups = dict(list(frame.groupby(frame[by].fillna("~")))) if by else {}
    assert [group["group"] for group in found["groups"]] == [label.replace("~", "(missing)") for label in groups]
    for group, rows in zip([found["overall"], *found["groups"]], [frame, *groups.values()], strict=True):
        assert (group["rows"], group["events"]) == (len(rows), rows["event"].sum())
        assert group["time_at_risk"] == pytest.approx(rows["time"].sum())
        assert_numbers(group["follow_up"], rows["time"])
        assert set(group["covariates"]) == set(frame) - {"time", "event", by}
        for name, column in group["covariates"].items():
            if "levels" not in column:
                assert_numbers(column, rows[name])
                continue
            seen = {level: each for level, each in column["levels"].items() if each["count"]}
            assert {level: each["count"] for level, each in seen.items()} == rows[name].value_counts().to_dict()
            shares = rows[name].value_counts(normalize=True).to_dict()
            assert {level: each["share"] for level, each in seen.items()} == pytest.approx(shares)
            assert column["missing"] == rows[name].isna().sum()


def test_a_table_keeps_its_incomplete_rows_unless_told(one_or_three, table, frame):
    assert_as_pandas(one_or_three.json("info", table, "--by", "ARM"), frame, "arm")
    assert_as_pandas(one_or_three.json("info", table, "--by", "arm", "--drop-missing"), frame.dropna(), "arm")
    assert "--drop-missing" in one_or_three.refusal("info", table)


def test_converted_files_and_sites(one_or_three, table, frame, tmp_path):
    one_or_three.json("convert", table, tmp_path / "one.h5", "--keep-missing")
    assert_as_pandas(one_or_three.json("info", tmp_path / "one.h5", "--by", "stage"), frame, "stage")
    plain = one_or_three.json("info", tmp_path / "one.h5")
    assert plain["means"]["age"] == pytest.approx(frame["age"].mean())
    assert plain["missing"]["age"] == frame["age"].isna().sum()
    assert "overall" not in plain

    one_or_three.json("convert", table, tmp_path / "sites", "--keep-missing", "--site", "clinic")
    for by in ("clinic", "site"):
        assert_as_pandas(one_or_three.json("info", tmp_path / "sites", "--by", by), frame, "clinic")


@pytest.mark.parametrize("choice", [("--covariates", "x"), ("--covariates", "g,x"), ("--exclude", "z,g")])
def test_the_groups_need_not_be_among_the_covariates(serial, tmp_path, choice):
    path = write_table(tmp_path / "t.csv", **B, g=B_G, z=B_Z)
    serial.json("convert", path, tmp_path / "t.h5")
    for data in (path, tmp_path / "t.h5"):
        groups = serial.json("info", data, "--by", "g", *choice)["groups"]
        assert [(group["group"], list(group["covariates"])) for group in groups] == [("a", ["x"]), ("b", ["x"])]


def test_groups_from_the_event_or_the_strata_under_late_entry(serial, tmp_path):
    path = write_table(tmp_path / "t.csv", **B, g=B_G, start=B_ENTRY)
    serial.json("convert", path, tmp_path / "t.h5", "--strata", "g", "--entry", "start")

    def at_risk(*arguments):
        return {group["group"]: group["time_at_risk"] for group in serial.json("info", *arguments)["groups"]}

    assert at_risk(tmp_path / "t.h5", "--by", "g") == {"a": 2 + 5 + 3 + 12, "b": 3 + 3 + 4 + 4}
    assert at_risk(tmp_path / "t.h5", "--by", "event") == {"censored": 9, "event": 27}
    assert at_risk(path, "--by", "event", "--covariates", "x") == {"censored": 15, "event": 35}
    assert "is a time or an identifier" in serial.refusal("info", path, "--by", "time")
    assert "There is no column 'site'" in serial.refusal("info", tmp_path / "t.h5", "--by", "site")


def test_site_files_from_another_language(one_or_three, tmp_path):
    def site(name, *x):
        return write_hdf5(tmp_path / f"{name}.h5", np.array(x, float), np.arange(len(x)) + 1.0, np.ones(len(x)))

    sites = [site("york", 1, 2, np.nan, 6), site("bath", *range(60))]
    groups = one_or_three.json("info", *sites, "--by", "site")["groups"]
    assert [(group["group"], group["covariates"]["x1"]["median"]) for group in groups] == [("bath", 29.5), ("york", 2)]
    assert "is missing" in one_or_three.refusal("info", *sites)
    assert "more than 50 values" in one_or_three.refusal("info", *sites, "--by", "x1")
    message = one_or_three.refusal("info", *sites, site("hull", np.nan, np.inf), "--by", "site")
    assert "is infinite or beyond 1e+140 in 1 row: row 2" in message


def test_the_text_shows_what_suits_each_column(serial, table, frame):
    text = serial.cli("info", table, "--by", "arm").out
    assert f"{frame['age'].mean():.4g} ({frame['age'].std():.3g})" in text.split("age, mean (SD)")[1].splitlines()[0]
    assert f"{frame['crp'].median():.4g} (" in text.split("crp, median (Q1; Q3)")[1].splitlines()[0]
    assert f"{frame['smoker'].sum():.0f} ({frame['smoker'].mean():.1%})" in text.split("smoker = 1")[1].splitlines()[0]


@pytest.mark.parametrize("by", [(), ("--by", "=g")])
def test_the_folder_holds_users_text_as_text(serial, tmp_path, by):
    levels = {"a": "=1+1", "b": "<script>"}
    path = write_table(tmp_path / "t.csv", **B, **{"=g": [levels[each] for each in B_G], "<b>": B_Z})
    serial.json("info", path, *by, "-o", tmp_path / "out")
    written = pd.DataFrame(read_table(tmp_path / "out/baseline_table.csv"))
    assert {"'=1+1", "<script>"} <= set(written["group" if by else "level"])
    [line] = written.query("group == '(all)' and variable == '<b>'").to_dict("records")
    assert [line[name] for name in ("count", "mean", "lower_quartile", "median")] == ["8", "3.0", "1.75", "2.5"]
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>" not in page
    assert "holds the results of a description" in serial.refusal("km", path, "-o", tmp_path / "out", "--force")


def test_memory_does_not_grow_with_the_columns(monkeypatch):
    monkeypatch.setattr(term_values, "HELD_CELLS", 1)
    rows, random = 50_000, np.random.default_rng(0)
    x = np.c_[random.integers(0, 3, rows), random.standard_normal((rows, 41))]
    blocks = Blocks.from_arrays(x, Outcomes(np.ones(rows), np.ones(rows, bool)))
    tracemalloc.start()
    found = baseline_table(blocks, "x1")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 130 * rows
    assert [column.median[0] for column in found.covariates.values()] == pytest.approx(np.median(x[:, 1:], axis=0))
