"""Clusters that nobody names, and labels that are nearly alike."""

import re
import string

import numpy as np
import pandas as pd
import pytest
from samples import simulated, write_hdf5

from mpisurv import AFTRegression, CoxRegression
from mpisurv.design.levels import CODE
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError
from mpisurv.tables.loading import open_data

pytestmark = [pytest.mark.filterwarnings("ignore::mpisurv.FitWarning"), pytest.mark.undrawn]

x, time, event = simulated(180, [0.5])
ROW = np.arange(180)
X, Y = pd.DataFrame({"x1": x[:, 0]}), pd.DataFrame({"time": time, "event": event * 1})
COHORT = pd.concat([X, Y], axis=1).assign(w=0.5 + ROW % 7 / 4, id=ROW, s=ROW % 4)
SPLIT = pd.concat([COHORT.assign(entry=0, time=time / 2, event=0), COHORT.assign(entry=time / 2)], ignore_index=True)
DIGITS = string.digits + string.ascii_letters


def base_62(numbers):
    return [f"k0{DIGITS[number // 62]}{DIGITS[number % 62]}" for number in numbers]


def loaded(comm, path, options):
    with open_data([path], TableOptions(**options), comm, uses=["stratum"]) as rows:
        return rows.sample, rows.strata is not None and len(set(comm.concatenate(rows.strata)))


def error(table, columns, **options):
    y = table[[name for name in ("entry", "time", "event") if name in table]]
    return CoxRegression(**options).fit(table[["x1", *columns]], y).standard_errors_[0]


def test_matched_sets_are_the_clusters_of_robust_errors():
    sets = COHORT.assign(set=ROW // 3)
    expected = error(sets, ["w", "set"], weights="w", strata="set", cluster="set")
    assert error(sets, ["w", "set"], weights="w", strata="set") == pytest.approx(expected)
    assert error(sets, ["w", "set", "id"], weights="w", strata="set", cluster="id") != pytest.approx(expected)
    assert error(SPLIT.assign(set=SPLIT.id // 3), ["w", "set", "id"], weights="w", strata="set") == pytest.approx(
        expected
    )

    by_row = error(COHORT, ["w", "s", "id"], weights="w", strata="s", cluster="id")
    assert error(COHORT, ["w", "s"], weights="w", strata="s") == pytest.approx(by_row)

    causes = sets.assign(event=np.where(ROW % 5, event, 2))
    options = {"strata": "set", "fine_gray": True, "event_value": 1}
    assert error(causes, ["set"], **options) == pytest.approx(error(causes, ["set"], cluster="set", **options))


def test_compare_keeps_a_few_matched_sets_whole(serial, saved):
    found = serial.cli("compare", saved(X.assign(set=ROW // 3, time=1, event=ROW % 3 // 2)), "--strata", "set").out
    assert "whole strata" in found
    assert "matched sets" in found
    assert "aft" not in found


def test_splitting_follow_up_changes_no_robust_error(serial, saved, tmp_path):
    weighted, surveyed = error(COHORT, ["w"], weights="w"), error(COHORT, ["s"], survey_strata="s")
    assert error(SPLIT, ["w", "id"], weights="w") == pytest.approx(weighted)
    assert error(SPLIT, ["s", "id"], survey_strata="s") == pytest.approx(surveyed)

    options = ("--entry", "entry", "--covariates", "x1")
    serial.json("convert", saved(SPLIT.drop(columns="s")), tmp_path / "t.h5", "--entry", "entry")
    for data in ((tmp_path / "t.h5",), (saved(SPLIT), *options)):
        assert serial.json("cox", *data, "--weights", "w")["standard_errors"]["x1"] == pytest.approx(weighted)
    assert "--cluster" in serial.refusal("cox", saved(SPLIT), *options, "--survey-strata", "s", "--where", "w > 0.5")
    with pytest.raises(InputError, match="not the survey's sampling units"):
        error(SPLIT.assign(s=SPLIT.entry > 0), ["s", "id"], survey_strata="s")


def test_subjects_at_several_sites(one_or_three, saved, tmp_path):
    table = SPLIT.assign(event=1, s=np.arange(360) // 7 % 2)
    options = ("--entry", "entry", "--covariates", "x1", "--id", "id")
    one_or_three.json("convert", saved(table), tmp_path / "together", *options, "--site", "s")
    assert one_or_three.run(loaded, tmp_path / "together", {})[0][0].units == 180

    (tmp_path / "apart").mkdir()
    for site, rows in table.groupby("s"):
        write_hdf5(tmp_path / f"apart/{site}.h5", rows[["x1"]], rows.time, rows.event, entry=rows.entry, id=rows.id)
    sample, _ = one_or_three.run(loaded, tmp_path / "apart", {})[0]
    assert sample.units == len(table.groupby(["s", "id"]))
    assert "taken as different subjects" in str(sample.notes)


def test_only_codes_mix_case_so():
    assert all(re.search(CODE, label) for label in ("k0aB", "aB", "SaB7", "setAb", "a0bCdefGH"))
    assert not any(re.search(CODE, label) for label in ("St Mary", "McDonald", "McCOY", "iPhone", "SiteA", "P001a"))


def test_letter_case_matters_in_codes_alone(one_or_three, saved, tmp_path):
    def load(path, **options):
        return one_or_three.run(loaded, path, options)[0]

    table = pd.concat([X, Y], axis=1)
    codes = base_62(ROW // 2 + 570)
    for path, options in (
        (saved(table.assign(c=codes)), {"cluster": "c"}),
        (write_hdf5(tmp_path / "d.h5", x, time, event, cluster=codes), {}),
    ):
        sample, _ = load(path, **options)
        assert (sample.units, str(sample.notes).count("letter case matters")) == (90, 1)
    assert load(saved(table.assign(c=codes)), strata=("c",))[1] == 90
    assert (
        load(saved(pd.concat([table] * 7).assign(c=base_62(range(1260)))), strata=("c",), covariates=("x1",))[1] == 1260
    )

    names = [f"{'St Mary' if row < 90 else 'ST MARY'} {row % 60}" for row in ROW]
    sample, _ = load(saved(table.assign(c=names)), cluster="c")
    assert (sample.units, str(sample.notes).count("read alike")) == (60, 1)


def test_sites_must_agree_on_letter_case(serial, saved, tmp_path):
    for name, labels in (("a.h5", base_62(ROW)), ("b.h5", "K0AB")):
        serial.json("convert", saved(COHORT.assign(c=labels)), tmp_path / name, "--cluster", "c")
    assert "Convert them together" in serial.refusal("cox", tmp_path / "a.h5", tmp_path / "b.h5")


def test_an_identifier_clusters_as_its_column_would():
    table = SPLIT.assign(event=1, id=[f"{'P' if row % 2 else 'p'}{row // 2 + 10}" for row in SPLIT.id])
    assert error(table, ["id"]) == pytest.approx(error(table, ["id"], cluster="id"))


def test_one_number_in_two_spellings(one_or_three, saved, tmp_path):
    table = COHORT.assign(c=ROW % 60)
    expected = error(table, ["c"], cluster="c")
    for spell in ("{:03}".format, "{},0".format):
        assert error(table.assign(c=table.c.map(spell)), ["c"], cluster="c") == pytest.approx(expected)
    assert error(
        table.assign(c=[f"{row % 60}{',0' if row < 90 else ''}" for row in ROW]), ["c"], cluster="c"
    ) == pytest.approx(expected)
    path = saved(table.assign(c=[*map(str, table.c[:-1]), "007"]))
    for command in (("cox", path), ("convert", path, tmp_path / "t.h5")):
        assert "both '7' and '007'" in one_or_three.refusal(*command, "--cluster", "c")


def test_a_wild_offset_is_refused():
    rows = X.assign(off=np.where(np.argmax(event) == ROW, 9999, ROW % 11 / 10))
    for model in (AFTRegression, CoxRegression):
        with pytest.raises(InputError, match="'off' has wild values in 1 row, first 9999"):
            model(offset="off").fit(rows, Y)


@pytest.mark.undrawn
def test_a_model_remembers_what_is_no_identifier(serial, saved, tmp_path):
    stored = write_hdf5(tmp_path / "d.h5", x, time, event, id=ROW % 9)
    for data in (saved(COHORT.assign(id=ROW % 9)), stored):
        fitted = serial.json("cox", data, "--exclude", "id", "-o", tmp_path / "fit", "--force")
        assert serial.json("score", tmp_path / "fit", data)["concordance"] == pytest.approx(fitted["concordance"])


def test_a_role_takes_one_column():
    assert error(COHORT, ["s"], cluster=["s"]) == error(COHORT, ["s"], cluster="s")
    for given in (COHORT.w, COHORT.w.to_numpy(), True, ["w", "s"], 1.5):
        with pytest.raises(InputError, match=r"name of one column.*sample_weight"):
            error(COHORT, ["w"], weights=given)
    for role in ("offset", "cluster", "strata"):
        with pytest.raises(InputError, match=f"Give `{role}`"):
            error(COHORT, ["s"], formula=f"x1 + {role}(s)")
