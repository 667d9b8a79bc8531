"""Held-out comparison."""

from functools import partial

import numpy as np
import pytest
from samples import SIX, fit, simulated, write_hdf5

from mpisurv.averaging.methods import AveragingSettings
from mpisurv.averaging.pipeline import averaged_model
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import seeded_folds
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError
from mpisurv.methods import named
from mpisurv.metrics.comparison import Standing, compare
from mpisurv.metrics.estimate import Estimate
from mpisurv.metrics.scores import Judge
from mpisurv.model.model import Model
from mpisurv.parallel.comm import SERIAL
from mpisurv.tables.loading import open_data


def fold_of_each_row(comm, path, seed):
    with open_data([path], TableOptions(), comm) as blocks:
        return seeded_folds(blocks, 5, seed).membership


def test_folds_are_seeded_balanced_and_free_of_the_ranks(on, tmp_path):
    x, time, event = simulated(503, [1.0])
    path = write_hdf5(tmp_path / "d.h5", x, time, event, id=np.arange(503))
    [folds], [other] = on[1].run(fold_of_each_row, path, 1), on[1].run(fold_of_each_row, path, 2)
    assert np.array_equal(np.concatenate(on[3].run(fold_of_each_row, path, 1)), folds)
    assert np.mean(folds == other) < 0.4
    assert np.ptp(np.bincount(folds[event])) <= 1


def test_a_subjects_rows_stay_in_one_fold(one_or_three, tmp_path):
    x, _, event = simulated(600, [1.0])
    stretch, subject = np.divmod(np.arange(600), 300)
    path = write_hdf5(tmp_path / "d.h5", x, stretch + 1.0, event, entry=stretch * 1.0, id=subject)
    folds = np.concatenate(one_or_three.run(fold_of_each_row, path, 1))
    assert np.array_equal(folds[:300], folds[300:])
    assert set(np.bincount(folds)) == {120}


@pytest.mark.parametrize("method", ["bj", "full", "rc-sjma"])
def test_nothing_from_a_held_out_row_reaches_its_fit(method):
    x, time, event = simulated(300, [1.0, 0.2])
    blocks, models = Blocks.from_arrays(x, Outcomes(time, event)), []

    def recording(training):
        models.append(averaged_model(training, AveragingSettings(method))[0])
        return models[-1], []

    folds = seeded_folds(blocks, 3, 1)
    result = compare(blocks, {method: recording}, folds, {"1": 1.0})
    for index, model in enumerate(models):
        held = folds.membership == index
        alone = fit(x[~held], time[~held], event[~held], method=method).model
        assert model.coefficients == pytest.approx(alone.coefficients)
        assert model.curve.surviving == pytest.approx(alone.curve.surviving)
        expected = (
            Judge.of(Outcomes(time[held], event[held]), SERIAL).concordance(-x[held] @ alone.slopes).harrell.value
        )
        assert result.standings[method].by_fold["concordance"][index] == pytest.approx(expected)


def test_intervals_on_differences_match_their_spread():
    """With fixed models, the only noise is that of the held-out rows, which is what the intervals describe."""
    x, time, event = simulated(500, [1.0, 0.7])
    models = {"both": fit(x, time, event).model, "one": fit(x, time, event, candidates=(("x1",),)).model}
    fitters = {name: partial(lambda model, _: (model, []), model) for name, model in models.items()}
    gaps = []
    for seed in range(1, 121):
        x, time, event = simulated(400, [1.0, 0.7], seed)
        blocks = Blocks.from_arrays(x, Outcomes(time, event))
        gaps.append(compare(blocks, fitters, seeded_folds(blocks, 2, 1), {"1": 1.0}).standings["one"].differences)
    for name in gaps[0]:
        values, errors = np.array([[gap[name].value, gap[name].standard_error] for gap in gaps]).T
        assert errors.mean() == pytest.approx(values.std(), rel=0.2), name


def test_the_command_gives_the_same_on_any_ranks(on, pbc, tmp_path):
    arguments = ("compare", pbc, *SIX, "--methods", "bj,os,rclma:saic:as-published,full:horizon=3000", "--blocks", 2)
    arguments += ("--folds", 2)
    serial, parallel = on[1].json(*arguments), on[3].json(*arguments, "-o", tmp_path)
    for method, scores in serial["methods"].items():
        for name in scores["differences"]:
            assert parallel["methods"][method][name] == pytest.approx(scores[name])
            assert parallel["methods"][method]["differences"][name]["interval"] == pytest.approx(
                scores["differences"][name]["interval"]
            )
    assert serial["methods"]["bj"]["concordance"] == pytest.approx(0.82, abs=0.02)
    assert serial["methods"]["rclma:saic:as-published"]["differences"]["concordance"]["interval"][1] < 0
    assert {"comparison.png", "comparison.csv", "calibration.png"} < {path.name for path in tmp_path.iterdir()}


def test_each_site_is_left_out_in_turn(one_or_three, tmp_path):
    sites = [simulated(200, [slope], seed) for seed, slope in enumerate([1.0, 1.0, -0.5])]
    paths = [write_hdf5(tmp_path / f"{at}.h5", *site) for at, site in enumerate(sites)]
    found = one_or_three.json("compare", *paths, "--methods", "bj,os,gei1")
    assert found["folds"] == [f"site {path}" for path in paths]
    for scores in found["methods"].values():
        assert np.sign(np.array(scores["by_fold"]["concordance"]) - 0.5).tolist() == [1, 1, -1]


def test_subjects_at_several_sites_are_pointed_out(one_or_three, tmp_path):
    paths = [
        write_hdf5(tmp_path / f"{at}.h5", *simulated(99, [1.0], at), id=np.arange(99) + 98 * at) for at in range(2)
    ]
    assert "more than one site" in one_or_three.json("compare", *paths, "--methods", "cox")["warnings"][0]


def test_a_method_that_fails_drops_out_by_name(one_or_three, serial, pbc, tmp_path):
    x, time, event = simulated(200, [1.0, 0.0])
    x[:, 1] = np.where(event, np.arange(200) == np.argmax(event), x[:, 1])  # varies in one event only
    found = one_or_three.json("compare", write_hdf5(tmp_path / "d.h5", x, time, event), "--methods", "full,cox")
    assert (list(found["methods"]), found["reference"]) == (["cox"], "cox")
    assert "full fits the whole data, but fails when fold" in found["warnings"][0]
    assert "rclma cannot be fitted. All subsets" in one_or_three.refusal("compare", pbc, "--methods", "bj,rclma")
    assert "still event-free" in serial.json("compare", pbc, *SIX, "--methods", "full")["warnings"][0]
    diverged = one_or_three.cli("compare", pbc, *SIX, "--methods", "bj,gei1:as-published", "--blocks", 2, "--folds", 2)
    assert (diverged.status, "NOT CONVERGED" in diverged.out) == (3, True)


def test_differences_are_from_the_next_method_if_the_first_cannot_score_a_later_fold():
    x, time, event = simulated(150, [1.0, 0.5])
    blocks = Blocks.from_arrays(x, Outcomes(time, event))
    fits = []

    class Refusing(Model):
        def predictor(self, blocks):
            raise InputError("No.")

    def fragile(rows):
        fits.append(model := named("cox").model(rows)[0])
        return (Refusing(**vars(model)) if len(fits) == 2 else model), []

    others = {name: named(name).model for name in ("aft", "cox")}
    found, expected = (
        compare(blocks, each, seeded_folds(blocks, 2, 1), {}) for each in ({"first": fragile} | others, others)
    )
    assert found.standings == expected.standings
    assert "first fits the whole data, but fails when fold 2" in found.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--methods bj:fast", "'fast' is none of"),
        ("--folds 1", "--folds must be"),
        ("--at 4500", "is followed past --at 4500"),
    ],
)
def test_bad_options_are_refused(one_or_three, pbc, options, message):
    assert message in one_or_three.refusal("compare", pbc, *SIX, *options.split())


@pytest.mark.parametrize(
    ("score", "errors", "verdict"),
    [
        ("concordance", 2.7, ""),
        ("concordance", 2.8, "better"),
        ("auc_at_1", -2.8, "worse"),
        ("brier_at_1", -2.8, "better"),
    ],
)
def test_a_verdict_needs_more_than_the_interval(score, errors, verdict):
    assert Standing({}, {score: Estimate(errors * 0.01, 0.01)}, {}, {}, True).verdict(score) == verdict
