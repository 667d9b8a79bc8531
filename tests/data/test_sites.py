"""Levels and strata mean the same across sites, across routes, and to a model."""

import h5py
import numpy as np
import pandas as pd
import pytest
from samples import INPUTS, B, numbers, read_table, write_hdf5, write_table

from mpisurv import CoxRegression, InputError, load

pytestmark = pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")

COHORT = pd.read_csv(INPUTS / "aligned.dat", sep=r"\s+")
Y = COHORT[["time", "event"]]


def csv(path, frame):
    frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("columns", "count"),
    [
        ({"s": ["a, b", "a", "a"] * 20, "t": ["c", "b, c", "b, c"] * 20}, 2),
        ({"s": ["Ltd", "Ltd.", "plc"] * 20, "t": ["u"] * 60}, 2),
    ],
)
@pytest.mark.undrawn
def test_strata_are_the_same_by_any_route(one_or_three, serial, tmp_path, columns, count):
    frame = COHORT.assign(**columns)
    table, codes = csv(tmp_path / "t.csv", frame), frame["s"].str.rstrip(".").factorize()[0]
    expected = serial.json("cox", write_hdf5(tmp_path / "r.h5", COHORT[["age", "arm"]], *Y.T.values, stratum=codes))
    serial.json("convert", table, tmp_path / "terms.h5")
    serial.json("convert", table, tmp_path / "stored.h5", "--strata", "s,t")
    for data in (table, tmp_path / "terms.h5", tmp_path / "stored.h5"):
        found = one_or_three.json("cox", data, "--strata", "s,t", "-o", tmp_path / "fit", "--force")
        assert found["log_likelihood"] == pytest.approx(expected["log_likelihood"])
        assert len(set(read_table(tmp_path / "fit/baseline_hazard.csv")["stratum"])) == count
    model = CoxRegression(strata=["s", "t"]).fit(frame.drop(columns=Y.columns), Y)
    assert load(tmp_path / "fit").predict_survival(frame, 900) == pytest.approx(model.predict_survival(frame, 900))


def test_strata_that_a_model_file_holds_as_one_text(tmp_path):
    x = COHORT[["age"]].assign(s=["a", "b"] * 30, t=["c"] * 30 + ["d"] * 30)
    model = CoxRegression(strata=["s", "t"]).fit(x, Y)
    model.save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5") as file:
        assert file.attrs["model_format_version"] == 1
        assert '["a, c", "a, d", "b, c", "b, d"]' in file.attrs["schema"]
    assert load(tmp_path / "m.h5").predict_survival(x, 900) == pytest.approx(model.predict_survival(x, 900))


def test_a_new_label_is_a_level_only_if_it_can_be_no_other():
    genotypes = CoxRegression(categorical="g").fit({"g": ["Aa", "aa"] * 30}, Y)
    with pytest.raises(InputError, match="'AA', which the model never saw"):
        genotypes.predict({"g": ["AA"]})
    firms = CoxRegression().fit({"g": ["Ltd", "Ltd", "Ltd.", "plc"] * 15}, Y)
    assert firms.predict({"g": ["Ltd."]}) == firms.predict({"g": ["Ltd"]}) != firms.predict({"g": ["plc"]})


def test_sites_converted_apart_are_fitted_on_all_their_levels(ranks, serial, tmp_path):
    frame = COHORT.assign(g=["b", "c"] * 10 + ["a", "B."] * 10 + ["c"] * 20, s=["u"] * 30 + ["v"] * 30)
    for at in range(3):
        serial.json(
            "convert", csv(tmp_path / "t.csv", frame[20 * at : 20 * at + 20]), tmp_path / f"{at}.h5", "--strata", "s"
        )
    found, expected = ranks.json("cox", tmp_path), serial.json("cox", csv(tmp_path / "t.csv", frame), "--strata", "s")
    assert list(found["coefficients"].values()) == pytest.approx(list(expected["coefficients"].values()))


def test_sites_that_spell_a_column_differently_are_refused(serial, tmp_path):
    for at, levels in enumerate((["F", "M"], ["female", "male"])):
        serial.json("convert", write_table(tmp_path / "t.csv", **B, sex=levels * 4), tmp_path / f"{at}.h5")
    assert "'sex' holds 'F', 'M' at one" in serial.refusal("cox", tmp_path)


def test_the_column_of_sites_can_still_be_used(one_or_three, serial, tmp_path):
    names = ["Zürich", "東京大学医学部附属病院" * 5, "a/b"]
    table, sites = csv(tmp_path / "t.csv", COHORT.assign(place=names * 20)), tmp_path / "sites"
    printed = one_or_three.cli("convert", table, sites, "--site", "place").out
    assert all(name in printed for name in names)
    for command in (["cox", "--strata", "place"], ["cox", "--covariates", "age,place"]):
        found, expected = one_or_three.json(*command, sites), serial.json(*command, table)
        assert found["coefficients"] == pytest.approx(expected["coefficients"])
    found, expected = one_or_three.json("km", sites, "--by", "place"), serial.json("km", table, "--by", "place")
    assert found["log_rank"]["p"] == pytest.approx(expected["log_rank"]["p"])
    assert list(one_or_three.json("cox", sites)["coefficients"]) == ["age", "arm"]
    assert f"site {names[1]}" in str(one_or_three.json("compare", sites, "--methods", "cox"))


def test_a_model_reads_hdf5_with_other_levels_in_another_order(serial, tmp_path):
    frame = COHORT.assign(g=["a", "b", "c"] * 20)
    model = CoxRegression().fit(frame[["age", "g"]], Y)
    model.save(tmp_path / "m.h5")
    serial.json("convert", csv(tmp_path / "t.csv", frame), tmp_path / "t.h5", "--where", "g > 'a'", "--baseline", "g=c")
    serial.json("predict", tmp_path / "m.h5", tmp_path / "t.h5", "-o", tmp_path / "p.csv")
    assert numbers(read_table(tmp_path / "p.csv")["linear_predictor"]) == pytest.approx(
        model.predict(frame.query("g > 'a'"))
    )


R_INTEGERS = np.int32([1, 0, 1, 1, 0, 1, 0, -(2**31)])
R_LOGICALS = np.array([1, 0, 1, 1, 0, 1, 0, 2], h5py.enum_dtype({"FALSE": 0, "TRUE": 1, "NA": 2}, "u1"))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, R_INTEGERS) for name in ("x", "time", "event", "stratum")),
        *((name, R_LOGICALS) for name in ("x", "event", "stratum")),
        ("stratum", [b"a", b"b"] * 3 + [b"a", b"NA"]),
    ],
)
def test_rs_missing_values_are_refused(one_or_three, tmp_path, name, values):
    message = one_or_three.refusal("cox", write_hdf5(tmp_path / "d.h5", **B | {name: values}))
    assert ("is missing" in message, "1 row: row 8" in message) == (True, True)


def test_storage_that_would_read_as_zeros_or_not_at_all(serial, tmp_path):
    def with_entry(make):
        with h5py.File(write_hdf5(tmp_path / "d.h5", **B), "r+") as file:
            make(file)
        return tmp_path / "d.h5"

    raw = tmp_path / "entry.raw"
    path = with_entry(lambda file: file.create_dataset("entry", data=np.ones(8), external=[(str(raw), 0, 64)]))
    assert serial.json("info", path)["late_entries"] == 8
    raw.write_bytes(raw.read_bytes()[:40])
    assert "cut short" in serial.refusal("info", path)
    for link in (h5py.SoftLink("/gone"), h5py.ExternalLink("gone.h5", "/entry")):
        assert "/entry is a link" in serial.refusal("info", with_entry(lambda file, link=link: file.update(entry=link)))

    def filtered(file):
        dataset = file.create_dataset("entry", (8,), "f8", chunks=(8,), compression=32015, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"packed")

    assert "filter 32015, which is not installed" in serial.refusal("info", with_entry(filtered))
