"""Thousands of columns, through all that surrounds a fit."""

import h5py
import numpy as np
import pytest

pytestmark = pytest.mark.undrawn


@pytest.fixture(scope="module")
def genes(on, tmp_path_factory):
    """Their names are more than the 64 KB of an old attribute."""
    path = tmp_path_factory.mktemp("wide") / "genes.h5"
    on[1].json("simulate", "wide", path, "--rows", 60, "--columns", 4200)
    return path


def noise(path, rows, columns, events):
    random = np.random.default_rng(1)
    with h5py.File(path, "w") as file:
        file.update(x=random.normal(size=(rows, columns)), time=1 + random.random(rows), event=np.arange(rows) < events)
        file["x"].attrs["columns"] = [f"g{at}" for at in range(columns)]
    return path


def test_the_wide_design_has_the_truth_that_it_states(serial, tmp_path):
    path = tmp_path / "tall.h5"
    truth = serial.json("simulate", "wide", path, "--rows", 4000, "--columns", 30, "--censored", 0.3)["coefficients"]
    fit = serial.json("cox", path)
    assert len(fit["coefficients"]) == 30
    assert fit["events"] / 4000 == pytest.approx(0.7, abs=0.03)
    for name, estimate in fit["coefficients"].items():
        assert abs(estimate - truth.get(name, 0)) < 4 * fit["standard_errors"][name]
    with h5py.File(path) as file:
        assert np.corrcoef(file["x"][:, 6:8].T)[0, 1] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("command", ["cox", "aft", "average", "average --splines", "compare --methods cox"])
def test_a_fit_with_no_penalty_refuses_thousands_of_columns(one_or_three, genes, command):
    name, *options = command.split()
    message = one_or_three.refusal(name, genes, *options)
    assert "4,200 columns, and without a penalty the limit is 2,000" in message
    assert "--penalty stack" in message


@pytest.mark.parametrize("command", ["cox", "aft", "average"])
@pytest.mark.parametrize("rows", [20, 40])
def test_too_many_columns_for_the_events_are_named_as_the_cause(serial, tmp_path, command, rows):
    result = serial.cli(command, noise(tmp_path / "few.h5", rows, 25, 12))
    assert result.status in (2, 3)
    first = result.err.splitlines()[0]
    assert "too few" in first
    assert "--penalty stack" in first
