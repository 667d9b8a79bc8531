"""The numbers of penalised fits: against glmnet, and against the conditions of a minimum, worked out literally."""

import json
from dataclasses import replace

import literal
import numpy as np
import pytest
from samples import ROOT, reference_cohort, share
from scipy.optimize import minimize

from mpisurv.averaging.methods import AveragingSettings
from mpisurv.cox.penalised_loss import CoxLoss
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import seeded_folds
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Term
from mpisurv.methods import AVERAGE, COX, Fitter
from mpisurv.penalised import path, routes
from mpisurv.penalised.stacking import stacked
from mpisurv.settings import CoxSettings

GLMNET = json.loads((ROOT / "tests/expected/penalised.json").read_text())


def cohort(rows, columns, seed=0, tied=True):
    """Correlated columns on unlike scales, three of which matter; and late entry and two strata."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, columns)) + random.standard_normal((rows, 1)) / 2
    time = random.exponential(np.exp(x[:, :3] @ [-0.8, 0.6, -0.5]))
    limit = random.exponential(2, rows)
    seen = np.minimum(time, limit)
    seen = np.ceil(10 * seen) if tied else seen
    entry = seen * random.random(rows) * (random.random(rows) < 0.3)
    return x * random.uniform(0.1, 10, columns) + 5, Outcomes(seen, time <= limit, entry), random.integers(2, size=rows)


def fitted(comm, settings, x, outcomes, strata=None, terms=None):
    schema = Schema(terms or tuple(Term(f"x{j + 1}") for j in range(x.shape[1])))
    schema = schema if strata is None else replace(schema, strata=(("a",), ("b",)))
    x, strata = share(comm, x, strata)
    blocks = Blocks.from_arrays(x, outcomes.moved(lambda column: share(comm, column)[0]), comm, schema)
    return Fitter(COX if isinstance(settings, CoxSettings) else AVERAGE, settings).fit(replace(blocks, strata=strata))


def literal_score(slopes, x, outcomes, strata):
    """Efron's, over the rows."""
    score, risk = np.zeros(len(slopes)), np.exp((x - x.mean(axis=0)) @ slopes)
    for stratum, moment in set(zip(strata[outcomes.event], outcomes.time[outcomes.event], strict=True)):
        at_risk = (strata == stratum) & (outcomes.entry < moment) & (outcomes.time >= moment)
        failing = at_risk & outcomes.event & (outcomes.time == moment)
        weights = risk * (at_risk - np.outer(np.arange(failing.sum()) / failing.sum(), failing))
        score += (failing - np.sum(weights / weights.sum(axis=1, keepdims=True), axis=0)) @ x
    return score / len(x)


def violation(gradient, slopes, strength, alpha=1.0):
    """The greatest, as a share of lambda, for standardised columns."""
    unbalanced = gradient / strength - (1 - alpha) * slopes
    return np.where(slopes == 0, np.abs(unbalanced) - alpha, np.abs(unbalanced - alpha * np.sign(slopes))).max()


@pytest.mark.parametrize(
    ("options", "ranks"), [*((each, 1) for each in GLMNET), (list(GLMNET)[-1], 3)], indirect=["ranks"]
)
def test_a_fixed_lambda_gives_glmnets_fit(ranks, tmp_path, options):
    pbc = reference_cohort("pbc")
    pbc.assign(entry=(pbc.index + 1) % 3 * pbc.years / 4).to_csv(tmp_path / "pbc.csv", index=False)
    expected = GLMNET[options]
    roles = "--time", "years", "--event", "death", "--covariates", ",".join(expected), "--drop-missing"
    found = ranks.json("cox", tmp_path / "pbc.csv", *roles, "--penalty", *options.split())
    assert found["coefficients"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("route", "columns"), [("rows", 30), ("sums", 30), ("gather", 150)])
def test_every_fit_of_both_paths_is_a_minimum_on_any_ranks(on, route, columns):
    x, outcomes, strata = cohort(100, columns)
    settings = CoxSettings(penalty="stack", alpha=0.8, adjust=("x4",), route=route, folds=3)
    serial, parallel = (on[size].run(fitted, settings, x, outcomes, strata)[-1] for size in (1, 3))
    assert parallel.model.slopes == pytest.approx(serial.model.slopes, abs=1e-6)
    assert parallel.model.curve.log_hazard == pytest.approx(serial.model.curve.log_hazard, abs=1e-5)
    assert serial.model.slopes == pytest.approx(sum(each.weights @ each.slopes for each in serial.penalised.paths))
    assert serial.penalised.loss <= min(each.losses.min() for each in serial.penalised.paths)
    scale, is_free = x.std(axis=0), np.arange(columns) == 3
    for each in parallel.penalised.paths:
        for strength, slopes in zip(each.penalties[1::2], each.slopes[1::2], strict=True):
            gradient = literal_score(slopes, x, outcomes, strata) / scale
            assert violation(gradient[~is_free], (slopes * scale)[~is_free], strength, each.alpha) < 0.005
            assert abs(gradient[3]) < 0.005 * strength
    lasso = serial.penalised.paths[0]
    assert np.count_nonzero(lasso.slopes[1]) == 1 < np.count_nonzero(lasso.slopes[2])


@pytest.mark.parametrize("route", ["rows", "gather"])
def test_the_held_out_loss_is_that_of_fits_to_the_other_folds(serial, route):
    x, outcomes, strata = cohort(90, 6)
    x = (x > 5).astype(float)  # whose scale is the same in any rows
    [found] = serial.run(fitted, CoxSettings(penalty="lasso", folds=3, route=route), x, outcomes, strata)
    [lasso] = found.penalised.paths
    membership = seeded_folds(Blocks.from_arrays(x, outcomes), 3, 1).membership
    predictor = np.empty(90)
    for held in membership == np.arange(3)[:, None]:
        settings = CoxSettings(penalty="lasso", strength=lasso.penalties[8])
        [rest] = serial.run(fitted, settings, x[~held], outcomes[~held], strata[~held])
        gradient = literal_score(rest.model.slopes, x[~held], outcomes[~held], strata[~held]) / 0.5
        assert violation(gradient, rest.model.slopes, lasso.penalties[8]) < 1e-5
        predictor[held] = (x[held] - x.mean(axis=0)) @ rest.model.slopes
    expected = literal.partial_likelihood(
        [1], predictor[:, None], outcomes.time, outcomes.event, outcomes.entry, strata
    )
    assert lasso.losses[8] == pytest.approx(-expected / 90, abs=3e-4)
    assert found.model.slopes == pytest.approx(lasso.slopes[np.argmin(lasso.losses)])


def test_a_term_of_several_levels_is_chosen_whole_whatever_its_baseline(serial):
    x, outcomes, _ = cohort(200, 3)
    levels = np.digitize(x[:, 0], np.quantile(x[:, 0], [0.1, 0.6]))[:, None] == np.arange(3)
    noise = np.arange(200)[:, None] % 4 == np.arange(1, 4)
    terms = Term("a", tuple("pqr")), Term("noise", tuple("pqrs")), Term("b"), Term("constant")
    designs = [np.c_[levels[:, kept], noise, x[:, 1], np.full(200, 0.1)] for kept in ([1, 2], [0, 1])]
    settings = CoxSettings(penalty="lasso", strength=0.06)
    one, other = (serial.run(fitted, settings, each, outcomes, None, terms)[0].model.slopes for each in designs)
    assert np.ptp(designs[0] @ one - designs[1] @ other) < 1e-6
    assert (one != 0).tolist() == [True, True, False, False, False, True, False]
    covariance = np.cov(designs[0][:, :2].T, bias=True)
    gradient = literal_score(one, designs[0], outcomes, np.zeros(200))[:2]
    assert gradient == pytest.approx(0.06 * 2**0.5 * covariance @ one[:2] / np.sqrt(one[:2] @ covariance @ one[:2]))


def test_the_stack_has_the_best_weights_on_the_simplex():
    x, outcomes, _ = cohort(80, 4)
    candidates = (x - x.mean(axis=0)).T / x.std(axis=0)[:, None] * np.array([[2], [-2], [1], [-3]])
    loss = CoxLoss.of(Blocks.from_arrays(x, outcomes), np.zeros(80, int), np.array([80.0]), True, 0)
    held = np.array([loss.placement.held(each) for each in candidates])
    arguments = candidates.T, outcomes.time, outcomes.event, outcomes.entry, np.zeros(80)
    expected = minimize(
        lambda weights: -literal.partial_likelihood(weights, *arguments),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-10,
    )
    assert stacked(loss, held, loss.held_out(held)) == pytest.approx(expected.x, abs=1e-4)

    # Of candidates that differ only by rounding, the first takes all the weight.
    for seed in range(10):
        repeats = np.repeat(held, 3, axis=0)
        repeats *= 1 + 1e-14 * np.random.default_rng(seed).standard_normal(repeats.shape)
        weights = stacked(loss, repeats, loss.held_out(repeats)).reshape(4, 3)
        assert weights == pytest.approx(np.outer(expected.x, [1, 0, 0]), abs=1e-4)


def test_float32_and_a_full_working_set_are_met_gracefully(serial, monkeypatch):
    x, outcomes, strata = cohort(300, 40, tied=False)
    settings = CoxSettings(penalty="lasso", strength=0.01)
    [double] = serial.run(fitted, settings, x, outcomes, strata)
    monkeypatch.setattr(routes, "MOST_DOUBLE_CELLS", 0)
    [single] = serial.run(fitted, settings, x, outcomes, strata)
    assert single.model.slopes * x.std(axis=0) == pytest.approx(double.model.slopes * x.std(axis=0), abs=1e-4)
    monkeypatch.setattr(path, "MOST_WORKING", 2)
    with pytest.raises(path.TooManyChosen):
        serial.run(fitted, settings, x, outcomes, strata)
    [tuned] = serial.run(fitted, CoxSettings(penalty="lasso", folds=2), x, outcomes, strata)
    assert "path ends" in tuned.remarks.warnings[0]


@pytest.mark.parametrize(("penalty", "route", "columns"), [("lasso", "sums", 20), ("ridge", "gather", 250)])
def test_buckley_james_is_a_minimum_for_its_own_imputation(on, penalty, route, columns):
    x, outcomes, _ = cohort(200, columns, tied=False)
    outcomes = replace(outcomes, entry=None)
    strength = 0.1 if penalty == "lasso" else 2.0
    settings = AveragingSettings(penalty=penalty, strength=strength, route=route, folds=2)
    serial, parallel = (on[size].run(fitted, settings, x, outcomes)[-1].model for size in (1, 3))
    assert parallel.coefficients == pytest.approx(serial.coefficients, abs=1e-5)
    residuals = np.log(outcomes.time) - literal.with_ones(x) @ list(serial.coefficients.values())
    imputed = literal.imputed(residuals, outcomes.event)
    gradient = (imputed - imputed.mean()) @ x / 200 / x.std(axis=0)
    assert violation(gradient, serial.slopes * x.std(axis=0), strength, alpha=penalty == "lasso") < 0.005
    assert abs(imputed.mean()) < 0.005


def test_ridge_holds_out_alike_by_both_routes_with_more_columns_than_rows(serial):
    x, outcomes, _ = cohort(30, 80, tied=False)
    settings = (CoxSettings(penalty="ridge", strength=0.1, folds=2, route=route) for route in ("gather", "sums"))
    gathered, summed = (serial.run(fitted, each, x, outcomes)[0].penalised.loss for each in settings)
    assert summed == pytest.approx(gathered, rel=0.005)
