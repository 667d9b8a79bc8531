"""Fine and Gray's regression."""

from dataclasses import replace

import numpy as np
import pytest
from samples import INFERENCE, reference_cohort, share

from mpisurv.cox import risk_sets
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.methods import COX

PBC, FLCHAIN = reference_cohort("pbc"), reference_cohort("flchain")
PBC_X = PBC[["age", "logbili", "albumin"]]
ROUTES = ("sums", "rows")


def fine_gray(comm, x, time, status, settings, weight=None, cluster=None, stratum=None, is_counted=False):
    """Status 1 is the event, and 2 competes."""
    x, time, status, weight, cluster, stratum = share(comm, x, time, status, weight, cluster, stratum)
    units = None if cluster is None else Units(cluster)
    outcomes = Outcomes(time * 1.0, status == 1, None, weight, is_counted, units, (status == 2).astype(np.uint8))
    blocks = Blocks.from_arrays(x, outcomes, comm)
    if stratum is not None:
        blocks = replace(blocks, strata=stratum, schema=replace(blocks.schema, strata=(("a",), ("b",), ("c",))))
    fit = COX(fine_gray=True, **settings).fit(blocks)
    return fit.model, fit.remarks.details


def errors(model):
    return np.sqrt(np.diag(model.covariance))


@pytest.mark.parametrize("route", ROUTES)
def test_without_ties_it_is_crr(one_or_three, route):
    expected = INFERENCE["fine_gray_untied"]["crr"]
    [(model, _), *_] = one_or_three.run(fine_gray, PBC_X, PBC.untied, -PBC.status % 3, {"route": route})
    assert model.slopes == pytest.approx(expected["coefficients"], rel=1e-7)
    assert errors(model) == pytest.approx(expected["se"], rel=3e-5)


@pytest.mark.parametrize(("ties", "route"), [("efron", "sums"), ("efron", "rows"), ("breslow", "rows")])
def test_with_ties_it_is_finegray_and_coxph(ranks, ties, route):
    case = INFERENCE["fine_gray_tied"]
    data = FLCHAIN[["age", "male", "kappa"]], FLCHAIN.years, FLCHAIN.cause.clip(upper=2)
    [(model, details), *_] = ranks.run(fine_gray, *data, {"route": route, "ties": ties})
    assert model.slopes == pytest.approx(case[ties]["coefficients"], rel=1e-7)
    assert details["log_likelihood"] == pytest.approx(case[ties]["log_likelihood"], rel=1e-10)
    new = model.predictor(Blocks.from_arrays(np.array(case["new"], float), Outcomes.unknown(2)))
    risks = [1 - model.curve.survival(new, time) for time in case["times"]]
    assert np.transpose(risks) == pytest.approx(np.array(case[ties]["incidence"]), rel=1e-6)


@pytest.mark.parametrize("route", ROUTES)
def test_weighted_and_clustered_errors_are_the_jackknifes(one_or_three, route):
    expected = INFERENCE["jackknife"]["fine_gray"]
    data = PBC_X, PBC.years, -PBC.status % 3
    [(model, _), *_] = one_or_three.run(fine_gray, *data, {"route": route}, PBC.w, PBC.family)
    assert model.slopes == pytest.approx(expected["estimate"], rel=1e-7)
    assert errors(model) == pytest.approx(expected["cluster_se"], rel=1e-5)


def in_small_tiles(comm, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(risk_sets, "_tile_rows", lambda x: 7)
        return fine_gray(comm, *arguments)


@pytest.mark.parametrize("route", ROUTES)
def test_each_stratum_has_its_own_censoring_curve(one_or_three, route):
    """Three copies, each on a scale of time of its own, give the same slopes with a third of the variance."""
    expected = INFERENCE["jackknife"]["fine_gray"]
    stratum = np.arange(3).repeat(len(PBC))
    x, time, status, weight, family = (
        np.concatenate([column] * 3) for column in (PBC_X, PBC.years, -PBC.status % 3, PBC.w, PBC.family)
    )
    data = x, time ** (1 + stratum), status, {"route": route}, weight, family * 3 + stratum, stratum
    [(model, _), *_] = one_or_three.run(in_small_tiles, *data)
    assert model.slopes == pytest.approx(expected["estimate"], rel=1e-7)
    assert errors(model) * 3**0.5 == pytest.approx(expected["cluster_se"], rel=1e-5)


@pytest.mark.parametrize("route", ROUTES)
def test_counts_are_repeated_rows(serial, route):
    count = 1 + np.arange(len(PBC)) % 3
    data = PBC_X.to_numpy(), PBC.years.to_numpy(), -PBC.status.to_numpy() % 3
    [(expected, _)] = serial.run(fine_gray, *(column.repeat(count, axis=0) for column in data), {})
    [(found, _)] = serial.run(fine_gray, *data, {"route": route}, count * 1.0, None, None, True)
    assert found.slopes == pytest.approx(expected.slopes)
    assert found.covariance == pytest.approx(expected.covariance)
