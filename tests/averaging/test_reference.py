"""The methods against a separate implementation, on the PBC data."""

import json

import h5py
import numpy as np
import pytest
from samples import ROOT, SIX

EXPECTED = json.loads((ROOT / "tests/expected/averaging.json").read_text())
MATCHED = [key for key in EXPECTED if "coefficients" in EXPECTED[key]]


def fitted_values(pbc, coefficients):
    with h5py.File(pbc) as file:
        columns = dict(zip(file["x"].attrs["columns"], file["x"][()].T, strict=True))
    return sum(value * columns.get(name, 1.0) for name, value in coefficients.items())


@pytest.mark.parametrize("method", MATCHED)
def test_coefficients_and_weights(one_or_three, pbc, method):
    found, expected = one_or_three.json("average", pbc, *SIX, "--method", *method.split()), EXPECTED[method]
    reference = fitted_values(pbc, expected["coefficients"])
    assert np.abs(fitted_values(pbc, found["coefficients"]) - reference).max() < 1e-5 * np.abs(reference).max()
    if "weights" in expected:
        assert found["weights"] == pytest.approx(expected["weights"], abs=2e-6)


def test_repaired_gei_does_not_depend_on_its_start(ranks, pbc):
    found = ranks.json("average", pbc, *SIX, "--method", "gei2", "--blocks", 2)
    assert found["coefficients"] == pytest.approx(EXPECTED["gei1 --blocks 2"]["coefficients"], rel=1e-4)


@pytest.mark.parametrize("method", [key for key in EXPECTED if EXPECTED[key] == {"converged": False}])
def test_published_gei_diverges_and_says_so(one_or_three, pbc, method):
    result = one_or_three.cli("average", pbc, *SIX, "--json", "--method", *method.split())
    assert (result.status, result.json["converged"]) == (3, False)
    assert "diverged" in result.err


def test_buckley_james(ranks, pbc):
    # Standard errors of R's log-normal survreg, rounded down, set the scale.
    errors = {
        "intercept": 0.9,
        "edema": 0.27,
        "bili": 0.014,
        "stage": 0.09,
        "albumin": 0.19,
        "age": 0.007,
        "alk.phos": 3e-5,
    }
    found = ranks.json("average", pbc, *SIX)["largest_model"]
    for name, expected in EXPECTED["bj"]["largest_model"].items():
        assert abs(found[name] - expected) < 0.05 * errors[name]


@pytest.mark.parametrize(
    "options",
    [
        "bj",
        "full --horizon 3000",
        "full --censoring-curve block --blocks 3",
        "os --blocks 1",
        "os --blocks 3 --candidates forward",
        "os --blocks 2 --censoring-curve block",
        "gei1 --blocks 3",
        "gei2 --blocks 2 --criterion mallows",
    ],
)
def test_the_number_of_ranks_changes_nothing(on, pbc, options):
    serial, *parallel = (job.json("average", pbc, *SIX, "--method", *options.split()) for job in on.values())
    for found in parallel:
        assert found["coefficients"] == pytest.approx(serial["coefficients"], rel=1e-8, abs=1e-12)
        assert found["weights"] == pytest.approx(serial["weights"], abs=1e-8)
        assert found.get("stretch", 1) == pytest.approx(serial.get("stretch", 1), rel=1e-7)
        assert (found["candidates"], found["warnings"]) == (serial["candidates"], serial["warnings"])
