"""Simulated data and the papers' experiments."""

import h5py
import numpy as np
import pytest
from samples import ROOT, read_table, simulated, write_table

from mpisurv.studies import designs
from mpisurv.studies.real_data import NHANES_TERMS

NHANES = ROOT.parent / "shared/data/nhanes_2009_2018_mortality.csv.gz"


def test_censoring_limits_are_the_tuned_ones():
    assert [designs.distributed(0.5, censored).censoring_limit for censored in (0.4, 0.6)] == pytest.approx(
        [4.06, 2.09], abs=0.02
    )


@pytest.mark.parametrize(
    ("options", "censored"),
    [
        ("distributed --censored 0.6 --columns 19", 0.6),
        ("scalable --example 2", 0.35),
        ("scalable --columns 9 --censored 0 --float32", 0),
    ],
)
def test_simulated_data_are_the_same_on_any_ranks_and_hold_their_truth(on, tmp_path, options, censored):
    design, *rest = options.split()
    for size in (1, 3):
        truth = on[size].json("simulate", design, tmp_path / f"{size}.h5", "--rows", "5e4", *rest)["coefficients"]
    with h5py.File(tmp_path / "1.h5") as one, h5py.File(tmp_path / "3.h5") as three:
        assert all(np.array_equal(one[name], three[name]) for name in ("x", "time", "event"))
        assert len(np.unique(one["time"])) == 50_000
    found = on[1].json("average", tmp_path / "1.h5")
    assert 1 - found["events"] / 50_000 == pytest.approx(censored, abs=0.01)
    for name in list(truth)[1:]:
        assert abs(found["largest_model"][name] - truth[name]) < 4 * found["largest_model_standard_errors"][name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("distributed --censored 0.95", "below 0.81"),
        ("distributed --example 2", "--example has no meaning"),
        ("scalable --rows 0.5", "whole number"),
        ("distributed --rows 1e12", "GB are free"),
        ("other", "DESIGN must be one of"),
    ],
)
def test_what_cannot_be_simulated_is_refused(one_or_three, tmp_path, options, message):
    design, *rest = options.split()
    assert message in one_or_three.refusal("simulate", design, tmp_path / "d.h5", *rest)
    assert not any(tmp_path.iterdir())


@pytest.fixture
def like_nhanes(tmp_path):
    x, time, event = simulated(3500, np.ones(17) / 4)
    columns = dict(zip(NHANES_TERMS.split(), x.T, strict=True)) | {"race": np.arange(3500) % 3}
    return write_table(tmp_path / "like.csv", time_months=np.ceil(time * 60), event=event, **columns)


@pytest.mark.parametrize("study", ["distributed", "scalable", "pbc", "nhanes", "sequential", "default"])
def test_a_quick_study_writes_its_tables_and_ignores_the_ranks(on, tmp_path, like_nhanes, study):
    arguments = ("reproduce", study, *[like_nhanes] * (study == "nhanes"), "--quick")
    arguments += ("--replications", 2)
    serial, parallel = on[1].json(*arguments)["tables"], on[2].json(*arguments, "-o", tmp_path / "out")["tables"]
    for name in serial.keys() - {"milliseconds"}:
        assert parallel[name] == [pytest.approx(line) for line in serial[name]]
        assert list(read_table(tmp_path / f"out/table-{name}.csv")) == list(serial[name][0])
    assert len(list(tmp_path.glob("out/figure-*.png"))) >= (1 if study == "default" else 2)


def test_the_quick_trace_study_writes_its_tables(on, tmp_path):
    """It has one replication, which ranks cannot share, so there is nothing to compare with one rank."""
    tables = on[2].json("reproduce", "trace", "--quick", "-o", tmp_path)["tables"]
    assert set(tables) == set(designs.ERROR_LAWS)
    for name, lines in tables.items():
        assert list(read_table(tmp_path / f"table-{name}.csv")) == list(lines[0])
        assert (tmp_path / f"figure-{name}.png").exists()


def test_the_seed_changes_a_study(serial):
    first, second = (serial.json("reproduce", "pbc", "--replications", 1, "--seed", seed)["tables"] for seed in (1, 2))
    assert first != second


@pytest.mark.skipif(not NHANES.exists(), reason="needs a copy of the NHANES table; see docs/studies.md")
def test_the_default_ranks_and_calibrates_on_nhanes(on):
    options = (
        "--time",
        "time_months",
        "--where",
        "time_months > 0",
        "--drop-missing",
        "--covariates",
        NHANES_TERMS.replace(" ", ","),
    )
    found = on[2].json("compare", NHANES, *options, "--methods", "bj,full", "--at", 96, "--folds", 3)
    assert (found["rows"], found["events"]) == (24_286, 1709)
    assert found["methods"]["bj"]["concordance"] == pytest.approx(0.86, abs=0.005)
    assert (
        max(abs(group["predicted"] - group["observed"]) for group in found["methods"]["bj"]["calibration"]["96"]) < 0.04
    )
