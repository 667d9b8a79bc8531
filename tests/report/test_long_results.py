"""Long results are cheap to write, and read just as short ones do."""

import json
import sys
import tracemalloc

import numpy as np
from samples import numbers, read_table, simulated, write_hdf5

from mpisurv.report import formats, layout
from mpisurv.report.report import Report

SPACES = [chr(code) for code in range(0x3001) if chr(code).isspace()]
TEXTS = ["=1+1", "-a", "@b", "a;=1;+2", "a\t\t=1", "a\r=1", "a\r\nb", "-1", "-1\n", "-.5", "", 'a "b"', "a,b", "é-1"]
TEXTS += [f"{space}=1" for space in SPACES]


def test_arrow_writes_what_the_csv_module_does(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    floats = np.r_[
        np.frombuffer(random.bytes(8 * 2000)),
        random.standard_normal(2000) * 10.0 ** random.integers(-12, 18, 2000),
        10.0 ** np.arange(-12, 18),
        [0.0, -0.0, 3.0, np.nan, np.inf, -np.inf, 5e-324, -2.2250738585072014e-308],
    ]
    floats[np.isnan(floats)] = np.nan
    rows = len(floats)
    batch = {
        "float": floats,
        "integer": np.arange(rows) - 5,
        "text": np.resize(np.array(TEXTS, object), rows),
        "numeric id": np.arange(2**60, 2**60 + rows).astype(object),
    }
    batches = [batch, batch | {"numeric id": [1, "=a"] * (rows // 2)}]
    for name, limit in (("short", np.inf), ("long", 0)):
        monkeypatch.setattr(formats, "LONG_FILE", limit)
        formats.write_csv(tmp_path / name, batches)
    assert (tmp_path / "long").read_bytes() == (tmp_path / "short").read_bytes()
    np.testing.assert_array_equal(numbers(read_table(tmp_path / "long")["float"])[:rows], floats)


def test_a_long_file_takes_no_python_call_for_each_row(tmp_path):
    rows, calls = 60_000, []
    ids = np.array([f"Doe, J-{row}" for row in range(rows)], object)
    batch = {"id": ids, "median": np.where(np.arange(rows) % 2, np.nan, 1e-7)}
    formats.write_csv(tmp_path / "t.csv", [batch])  # imports are calls too
    sys.setprofile(lambda *_: calls.append(None))
    formats.write_csv(tmp_path / "t.csv", [batch])
    sys.setprofile(None)
    assert len(calls) < rows / 20
    assert read_table(tmp_path / "t.csv")["id"] == ids.tolist()


def test_json_is_laid_out_as_the_json_module_does():
    given = {"a": np.array([[1.5, np.nan]]), 'é"': [(), {}, None, True, np.int8(1), ["x", 2]], "c": {1: -np.inf}}
    plain = {"a": [[1.5, None]], 'é"': [[], {}, None, True, 1, ["x", 2]], "c": {1: None}}
    assert "".join(formats.json_pieces(given)) == json.dumps(plain, indent=2)


def test_a_long_summary_is_never_held_whole(tmp_path):
    names = [f"x{at}" for at in range(600)]
    report = Report([layout.line("Title")], {"candidates": [names[:size] for size in range(600)]})
    tracemalloc.start()
    report.write(tmp_path, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "summary.json").stat().st_size / 4


def test_many_long_curves_are_thinned_within_their_bound(on, tmp_path):
    _, time, event = simulated(120_000, [1.0])
    group = np.where(np.arange(len(time)) < 2000, 4, np.arange(len(time)) % 4)
    path = write_hdf5(tmp_path / "t.h5", group, time, event)
    found = on[1].json("km", path, "--by", "x1", "--at", 1.5, "-o", tmp_path / "km")["curves"]
    steps = [len(each["curve"]["time"]) for each in found]
    assert max(steps) < 3100
    assert steps[4] == 2000
    assert len(read_table(tmp_path / "km/kaplan_meier.csv")["time"]) == sum(steps)
    for serial, parallel in zip(found, on[3].json("km", path, "--by", "x1", "--at", 1.5)["curves"], strict=True):
        assert parallel["curve"]["time"] == serial["curve"]["time"]

    alone = write_hdf5(tmp_path / "alone.h5", group[group == 0], time[group == 0], event[group == 0])
    [whole] = on[1].json("km", alone, "--at", 1.5)["curves"]
    exact, thinned = whole.pop("curve"), found[0].pop("curve")
    assert found[0] == whole | {"group": "0"}
    assert len(exact["time"]) == whole["rows"] == sum(thinned["events"]) + sum(thinned["censored"])
    last_kept = np.searchsorted(thinned["time"], exact["time"], side="right") - 1
    for name in ("survival", "lower", "upper"):
        read = np.array(thinned[name], float)[last_kept]
        np.testing.assert_allclose(read, np.array(exact[name], float), atol=1e-3)
