"""The default method with weights, counts, clusters, a survey's strata and an offset."""

from dataclasses import replace

import literal
import numpy as np
import pytest
from samples import simulated, write_hdf5

from mpisurv.averaging import subsample
from mpisurv.averaging.influence import Influences
from mpisurv.censoring.imputation import residual_law
from mpisurv.data.blocks import Blocks
from mpisurv.data.sampling import with_units, with_weights
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError
from mpisurv.methods import AVERAGE, named
from mpisurv.model.extremes import wild_rows
from mpisurv.studies import default_sampling

pytestmark = pytest.mark.undrawn
SLOPES = np.array([1.0, 0.3, 0.0])


def cohort(rows, log_spread=0.0, late=False):
    random = np.random.default_rng(1)
    x = random.standard_normal((rows, 3))
    time = np.exp(x @ SLOPES + np.exp(log_spread * x[:, 0]) * random.standard_normal(rows))
    limit = random.exponential(3, rows)
    seen = np.minimum(time, limit)
    entry = seen * random.random(rows) * (random.random(rows) < 0.5) if late else None
    return x, Outcomes(seen, time <= limit, entry), random.integers(1, 5, rows)


def counted_and_repeated(x, outcomes, counts):
    again = np.repeat(np.arange(len(x)), counts)
    counted = with_weights(Blocks.from_arrays(x, outcomes).with_options(counts="n"), counts.astype(float))
    return counted, Blocks.from_arrays(x[again], outcomes[again])


def weighted(x, outcomes, weight, cluster=None, stratum=None):
    rows = Blocks.from_arrays(x, outcomes).with_options(cluster=None if cluster is None else "family")
    return with_units(with_weights(rows, weight.astype(float)), cluster, stratum)


def assert_same(found, expected):
    for name in ("coefficients", "estimates", "errors"):
        assert getattr(found.model, name) == pytest.approx(getattr(expected.model, name), rel=1e-5, abs=1e-7)
    assert found.average.weights == pytest.approx(expected.average.weights, abs=1e-5)
    assert found.remarks.warnings == expected.remarks.warnings
    if expected.spread.test:
        assert found.spread.test.statistic == pytest.approx(expected.spread.test.statistic, rel=1e-5)
    assert found.model.curve.surviving == pytest.approx(expected.model.curve.surviving, abs=1e-5)


@pytest.mark.parametrize(
    ("method", "rows", "log_spread", "late"),
    [
        ("bj", 300, 0, True),
        ("bj:splines", 300, 0.5, False),
        ("bj:jackknife", 40, 0, False),
        ("bj:svd:jackknife", 40, 0, False),
        ("bj:subsets:sbic", 40, 0, False),
        ("bj", 60_000, 0, False),  # which draws a subsample
    ],
)
def test_counts_give_the_fit_of_the_repeated_rows(method, rows, log_spread, late):
    counted, repeated = map(named(method).fit, counted_and_repeated(*cohort(rows, log_spread, late)))
    assert_same(counted, repeated)
    assert np.array(counted.kaplan_meier) == pytest.approx(np.array(repeated.kaplan_meier))
    assert (counted.model.spread is not None) >= (log_spread > 0)


def test_a_table_of_counts_may_have_no_more_rows_with_events_than_coefficients():
    outcomes = Outcomes(np.array([1.0, 2, 3, 5]), np.array([True, False, True, False]))
    tables = counted_and_repeated(np.array([[0.0], [0], [1], [1]]), outcomes, np.array([30, 10, 20, 20]))
    counted, repeated = (AVERAGE().model(table)[0] for table in tables)
    assert counted.estimates == pytest.approx(repeated.estimates, abs=1e-3)


@pytest.mark.parametrize(("count", "is_wild"), [(3, True), (200, False)])
def test_a_far_value_is_wild_only_if_its_count_is_small(count, is_wild):
    x, outcomes, counts = cohort(100)
    x[0, 0], counts[0] = 999, count
    assert [bool(wild_rows(rows)) for rows in counted_and_repeated(x, outcomes, counts)] == [is_wild, is_wild]


def test_weights_give_the_slopes_of_the_repeated_rows_at_any_scale_and_leave_the_knots():
    x, outcomes, counts = cohort(400)
    fitter = AVERAGE()
    found, scaled = (fitter.fit(weighted(x, outcomes, counts * scale)) for scale in (1, 1e-7))
    assert_same(found, scaled)
    repeated = AVERAGE(spread="constant").fit(counted_and_repeated(x, outcomes, counts)[1])
    assert found.model.estimates == pytest.approx(repeated.model.estimates, abs=1e-3)
    curved = AVERAGE(splines=True).prepared
    assert curved(weighted(x, outcomes, counts)).schema.terms == curved(Blocks.from_arrays(x, outcomes)).schema.terms


@pytest.mark.parametrize("late", [False, True])
def test_influences_add_up_to_the_score_and_are_the_effects_of_weights(late):
    x, outcomes, weight = cohort(1500, late=late)
    rows = weighted(x, outcomes, weight)

    def mean_and_score(residuals):
        law = residual_law(residuals, rows.comm)
        return np.append(law.mean, residuals.weights * law.imputed(residuals) @ x)

    def influences(residuals):
        return np.vstack([tile for _, tile in Influences(rows, residuals, np.full(3, 0.7))()])

    far = rows.logged()
    assert influences(far).sum(axis=0) == pytest.approx([0, *mean_and_score(far)[1:]], rel=1e-3, abs=0.2)

    near, is_raised = far.minus(x @ SLOPES), (x[:, 2] > 0) & (outcomes.time > 1)
    change = mean_and_score(replace(near, weight=near.weights * (1 + 1e-5 * is_raised))) - mean_and_score(near)
    expected = influences(near)[is_raised].sum(axis=0) * 1e-5
    assert change[0] == pytest.approx(expected[0], rel=0.02)
    assert np.linalg.norm(change - expected) < 0.05 * np.linalg.norm(change)  # they omit a term of mean zero


def test_without_censoring_the_errors_are_those_of_clustered_least_squares():
    x, time, _ = simulated(3000, SLOPES)
    cluster, weight = np.arange(3000) // 20, 1.0 + np.arange(3000) % 5
    shared = np.random.default_rng(5).standard_normal((150, 2))[cluster]
    x[:, 2] += 2 + shared[:, 0]
    y, design = np.log(time) + shared[:, 1], literal.with_ones(x)
    sensitivity = np.linalg.solve(design.T * weight @ design, design.T * weight)
    totals = (sensitivity * (y - design @ (sensitivity @ y))).reshape(4, 150, 20).sum(axis=2)
    model = AVERAGE(spread="constant").model(weighted(x, Outcomes(np.exp(y), y < np.inf), weight, cluster))[0]
    assert model.largest == pytest.approx(sensitivity @ y, abs=1e-3)
    assert model.covariance == pytest.approx(totals @ totals.T * 150 / 149, rel=0.02, abs=2e-5)


def test_intervals_cover_with_informative_weights_and_clusters():
    design = [default_sampling.Sampling("both", 100)]
    found = [each for seed in range(60) for each in default_sampling.sampled(np.random.default_rng(seed), design)]
    [line] = default_sampling.sampled_lines(found)
    assert 0.9 <= np.mean([line[f"x{at} covered"] for at in (1, 2, 3)]) <= 0.98
    assert line["varies"] <= 0.1


@pytest.mark.parametrize("log_spread", [0, 0.3])
def test_a_subsample_gives_nearly_the_robust_errors_of_all_rows(monkeypatch, log_spread):
    x, outcomes, weight = cohort(50_000, log_spread)
    rows = weighted(x, outcomes, weight, cluster=np.argsort(np.argsort(outcomes.time)) // 10)
    sampled = AVERAGE().model(rows)[0].errors
    monkeypatch.setattr(subsample, "SAMPLE_EVENTS", 10**9)
    whole = AVERAGE().model(rows)[0].errors
    assert sampled != whole
    assert sampled == pytest.approx(whole, rel=0.04)


def test_an_offset_is_taken_from_log_time_but_not_from_the_figure():
    x, outcomes, _ = cohort(600, 0.5, late=True)
    offset = 3 + x[:, 1] ** 2
    later = replace(outcomes, time=outcomes.time * np.exp(offset), entry=outcomes.entry * np.exp(offset))
    rows = Blocks.from_arrays(x, later)
    found, expected = AVERAGE().fit(replace(rows, offset=offset)), AVERAGE().fit(Blocks.from_arrays(x, outcomes))
    assert_same(found, expected)
    assert found.model.spread.ranking_time == pytest.approx(np.exp(np.log(later.time).mean()))
    assert found.kaplan_meier[0][-1] == pytest.approx(later.time.max())


def test_too_few_clusters_are_told_and_the_jackknife_is_refused():
    x, outcomes, weight = cohort(400, 0.5)
    rows = weighted(x, outcomes, weight, np.arange(400) % 3)
    found = AVERAGE().fit(rows)
    assert any("singular" in warning for warning in found.remarks.warnings)
    assert found.spread.why_constant == "A test of that would need 23 clusters."
    with pytest.raises(InputError, match="the rest of its cluster"):
        AVERAGE(criterion="jackknife").fit(rows)


def test_the_spread_is_not_tested_when_one_event_has_most_of_the_weight():
    x, outcomes, weight = cohort(400)
    weight[np.argmax(outcomes.event)] = 10**6
    assert "these are worth 1." in AVERAGE().fit(weighted(x, outcomes, weight)).spread.why_constant


def test_a_survey_with_a_spread_gives_the_same_on_any_ranks(on, tmp_path):
    x, outcomes, weight = cohort(1500, 0.5, late=True)
    row = np.arange(1500)
    design = {"weight": weight, "cluster": row % 120, "survey_stratum": row % 12, "offset": x[:, 2] / 3}
    path = write_hdf5(tmp_path / "survey.h5", x, outcomes.time, outcomes.event, entry=outcomes.entry, **design)
    one, three = (on[size].json("average", path) for size in (1, 3))
    assert one["spread"]["varies"]
    assert one["largest_model"]["x3"] == pytest.approx(-1 / 3, abs=0.1)
    for key in ("coefficients", "largest_model_standard_errors"):
        assert three[key] == pytest.approx(one[key], rel=1e-6)
