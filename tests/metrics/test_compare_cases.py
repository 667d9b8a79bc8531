"""Comparisons with strata that a fit never saw, with many sites, and with times of zero."""

import numpy as np
import pytest
from samples import read_table, simulated, write_hdf5

from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.methods import named
from mpisurv.model.curves import Predictor


def concordance(risk, time, event):
    """Over all pairs. There are no ties."""
    comparable = event[:, None] & (time[:, None] < time)
    return np.mean((risk[:, None] > risk)[comparable])


def write_sites(folder, sites, strata):
    return [
        write_hdf5(folder / f"{at}.h5", *site, stratum=np.broadcast_to(stratum, len(site[1])))
        for at, (site, stratum) in enumerate(zip(sites, strata, strict=True))
    ]


def aft_fitted_to(sites):
    x, time, event = map(np.concatenate, zip(*sites, strict=True))
    return named("aft").model(Blocks.from_arrays(x, Outcomes(time, event)))[0]


def test_a_single_row_stratum_is_left_out_of_every_brier_score(one_or_three, tmp_path):
    """Without censoring, the Brier score is a plain mean."""
    sites = [simulated(100, [1.0], seed, censoring=99) for seed in range(2)]
    paths = write_sites(tmp_path, sites, [np.arange(100) == 0, False])
    found = one_or_three.json("compare", *paths, "--methods", "aft,cox", "--at", 1)
    errors = []
    for (x, time, _), other in zip(sites, sites[::-1], strict=True):
        model = aft_fitted_to([other])
        survival = model.curve.survival(Predictor(model.level + (x - model.centre) @ model.slopes), 1)
        errors.extend((survival - (time > 1)) ** 2)
    aft, cox = found["methods"].values()
    assert aft["brier_at_1"] == pytest.approx(np.mean(errors[1:]))
    assert cox["differences"]["brier_at_1"]["value"] == pytest.approx(cox["brier_at_1"] - aft["brier_at_1"])
    assert [sum(group["rows"] for group in each["calibration"]["1"]) for each in (aft, cox)] == [199, 199]
    assert "the Brier score, AUC and calibration leave out 1 row " in found["notes"][-1]


def test_one_site_that_is_a_stratum_has_its_concordance_alone(one_or_three, tmp_path):
    sites = [simulated(100, [1.0], seed) for seed in range(3)]
    found = one_or_three.json("compare", *write_sites(tmp_path, sites, [1, 0, 0]), "--methods", "cox,aft", "--at", 1)
    x, time, event = sites[0]
    assert list(found["methods"]) == ["cox", "aft"]
    for method in found["methods"].values():
        assert method["by_fold"]["concordance"][0] == pytest.approx(concordance(-x[:, 0], time, event))
        for name in ("brier_at_1", "auc_at_1"):
            assert [score is None for score in method["by_fold"][name]] == [True, False, False]


@pytest.mark.undrawn(except_on=3)
def test_cox_has_no_brier_score_when_every_site_is_a_stratum(one_or_three, serial, tmp_path):
    """With one covariate, every method ranks the rows alike."""
    sites = [simulated(100, [1.0], seed) for seed in range(3)]
    arguments = ("compare", *write_sites(tmp_path, sites, range(3)), "--at", 1, "--methods")
    found = one_or_three.json(*arguments, "cox,aft", "-o", tmp_path / "out")
    cox, aft = found["methods"].values()
    assert cox["by_fold"]["concordance"] == pytest.approx([concordance(-x[:, 0], *rest) for x, *rest in sites])
    assert cox["auc_at_1"] == pytest.approx(aft["auc_at_1"])
    assert cox["brier_at_1"] is aft["differences"]["brier_at_1"]["value"] is None
    assert aft["brier_at_1"] == pytest.approx(serial.json(*arguments, "aft")["methods"]["aft"]["brier_at_1"])
    assert set(read_table(tmp_path / "out/calibration.csv")["method"]) == {"aft"}
    assert "no Brier score or calibration" in " ".join(serial.cli(*arguments, "cox").out.split())


def test_many_sites_are_left_out_in_groups_and_scored_one_by_one(on, tmp_path):
    sites = [simulated(40, [1.0, 1.0], seed) for seed in range(23)]
    paths = [write_hdf5(tmp_path / f"{at}.h5", *site) for at, site in enumerate(sites)]
    found = on[2].json("compare", *paths, "--methods", "aft")
    assert found["folds"] == [f"site {path}" for path in paths]
    for at, (x, time, event) in enumerate(sites):
        model = aft_fitted_to([site for other, site in enumerate(sites) if other % 20 != at % 20])
        expected = concordance(-x @ model.slopes, time, event)
        assert found["methods"]["aft"]["by_fold"]["concordance"][at] == pytest.approx(expected)


def test_zero_times_are_raised_for_all_methods_alike(on, serial, tmp_path):
    x, time, event = simulated(300, [1.0])
    time = 3 * np.ceil(4 * time)
    time[-3:] = 0
    path = write_hdf5(tmp_path / "d.h5", x, time, event)
    found = serial.json("compare", path, "--folds", 2)
    by_hand = serial.json("compare", path, "--folds", 2, "--min-time", 1.5)
    assert len(found["methods"]) == 7
    assert found["methods"] == by_hand["methods"]
    [note] = found["notes"]
    assert "3 rows was raised from zero to 1.5" in note
    parallel = on[3].json("compare", path, "--folds", 2, "--methods", "aft")  # only the last rank has the zeros
    assert parallel["notes"] == [note]
    assert parallel["methods"]["aft"]["concordance"] == pytest.approx(found["methods"]["aft"]["concordance"])
    assert not serial.json("compare", path, "--folds", 2, "--methods", "cox")["notes"]
