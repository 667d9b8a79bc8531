"""The small algebra."""

import itertools

import literal
import numpy as np
import pytest
from samples import share
from scipy import stats
from scipy.optimize import isotonic_regression

from mpisurv.averaging.candidates import Candidates, forward_order, nested
from mpisurv.averaging.criteria import mallows
from mpisurv.kernels.error_laws import NORMAL, log_likelihood
from mpisurv.kernels.risk_sets import tie_sums
from mpisurv.kernels.slots import count_reached
from mpisurv.numerics.fixed_point import Anderson
from mpisurv.numerics.moments import NARROW, Moments, weighted_products
from mpisurv.numerics.programs import simplex_minimum
from mpisurv.numerics.quadratic import ALWAYS, Quadratic, first_dependent
from mpisurv.numerics.sorting import distinct, distinct_in_runs, sort_in_place
from mpisurv.parallel.ranges import union


def moments_across(comm, x, y, weight):
    moments = Moments.empty(x.shape[1])
    for tile in zip(*(np.array_split(array, 3) for array in share(comm, x, y, weight)), strict=True):
        moments = moments.including(*tile)
    return moments.across(comm)


def test_moments_add_and_lose_nothing_to_an_offset(ranks):
    random = np.random.default_rng(0)
    data = np.round(random.standard_normal((5003, 4)) * 1024) / 1024  # so that adding the offset is exact
    weight = random.random(5003) * (np.arange(5003) > 1700)  # and the first rank may have no weight at all
    for moments in ranks.run(moments_across, data[:, :3] + [1e9, 0, -1e6], data[:, 3].copy(), weight):
        assert (moments.rows, moments.weight) == (3302, pytest.approx(weight.sum()))
        assert moments.scatter / moments.weight == pytest.approx(np.cov(data.T, aweights=weight, ddof=0), abs=1e-8)


@pytest.mark.parametrize("columns", [0, NARROW, NARROW + 1])
def test_products_are_the_same_for_few_columns_and_many(columns):
    random = np.random.default_rng(0)
    table, origin = random.normal(size=(2500, columns + 1)), random.normal(size=columns + 1)
    weight = random.normal(size=len(table))
    rows = np.column_stack([table - origin, np.ones(len(table))])
    products, count = weighted_products(table[:, :-1].copy(), table[:, -1].copy(), weight, origin)
    assert products == pytest.approx(rows.T * np.maximum(weight, 0) @ rows)
    assert count == np.count_nonzero(weight > 0)


def test_the_normal_tail_is_scipys_between_its_nodes_and_past_them():
    z = np.linspace(-8, 8, 10_001)
    value, slope, curvature = np.empty((3, len(z)))
    log_likelihood(NORMAL, z, np.zeros(len(z), bool), value, slope, curvature)
    hazard = stats.norm.pdf(z) / stats.norm.sf(z)
    assert value == pytest.approx(stats.norm.logsf(z), rel=1e-13, abs=1e-15)
    assert slope == pytest.approx(-hazard, rel=1e-12, abs=0)
    assert curvature == pytest.approx(hazard * (hazard - z), rel=1e-10, abs=0)


@pytest.mark.parametrize("size", [0, 1, 2, 7, 64])
def test_times_reached_are_those_of_numpys_search(size):
    times, values = np.arange(float(size)), np.random.default_rng(0).integers(-2, 2 * size + 2, 600) / 2
    counts = np.zeros(len(values), np.int64)
    count_reached(times, values, counts)
    assert np.array_equal(counts, np.searchsorted(times, values, side="right"))


def test_a_dependent_column_is_found_with_those_that_make_it():
    x = np.random.default_rng(0).standard_normal((50, 5))
    assert first_dependent(x.T @ x) is None
    x[:, 3] = 1e6 * (x[:, 0] - 2 * x[:, 2])
    column, others = first_dependent(x.T @ x)
    assert (column, list(others)) == (3, [0, 2])


def test_every_subset_is_solved():
    random = np.random.default_rng(0)
    design, y = random.standard_normal((30, 6)), random.standard_normal(30)
    members = np.array(list(itertools.product([False, True], repeat=4)))
    candidates = Candidates(members, np.array([2, 0, 3, 1]), np.array([ALWAYS, 0, 1, 1, 2, 3]))
    fits = candidates.solve(design.T @ design, design.T @ y)
    for fit, (a, b, c, d) in zip(fits, members, strict=True):
        assert fit == pytest.approx(literal.least_squares(design, y, columns=[True, a, b, b, c, d]))


@pytest.mark.parametrize("seed", range(5))
def test_forward_order_is_that_of_refitting(seed):
    random = np.random.default_rng(seed)
    design = literal.with_ones(random.standard_normal((60, 8)) @ random.standard_normal((8, 8)))
    y = design @ random.standard_normal(9) + random.standard_normal(60)
    terms = np.array([ALWAYS, 0, 1, 1, 1, 2, 3, 3, 4])

    def squares(chosen):
        return np.sum((y - design @ literal.least_squares(design, y, columns=np.isin(terms, [ALWAYS, *chosen]))) ** 2)

    order = []
    while len(order) < 5:
        falls = {t: (squares(order) - squares([*order, t])) / np.sum(terms == t) for t in range(5) if t not in order}
        order.append(max(falls, key=falls.get))
    assert list(forward_order(Quadratic(design.T @ design, design.T @ y, y @ y, terms))) == order


@pytest.mark.parametrize("rows", [1e2, 1e6, 1e10])
def test_nested_mallows_weights_are_an_isotonic_regression(rows):
    size = 30
    effects = np.sqrt(rows) * (np.arange(size) < 8) / 3 + np.random.default_rng(0).standard_normal(size)
    loss = Quadratic(np.eye(size), effects, 0.0, np.arange(size))
    candidates = nested(np.arange(size), loss.terms)
    weights, solved = mallows(loss, candidates.solve(loss.gram, loss.cross), effects, candidates.sizes, 2.0)
    kept = isotonic_regression(1 - 1 / effects**2, weights=effects**2, increasing=False).x.clip(0, 1)
    assert solved
    assert np.cumsum(weights[::-1])[::-1][1:] == pytest.approx(kept, abs=1e-8)


@pytest.mark.parametrize("shape", [(3, 6), (12, 3)])
def test_simplex_minimum_matches_a_general_optimiser(shape):
    random = np.random.default_rng(0)
    points, costs = random.standard_normal(shape), random.standard_normal(shape[0]) / 3
    weights, solved = simplex_minimum(points, costs)
    assert solved
    assert weights == pytest.approx(
        literal.on_simplex(lambda w: np.sum((w @ points) ** 2) + w @ costs, shape[0]), abs=1e-5
    )


def test_anderson_solves_a_slow_linear_iteration_in_few_capped_moves():
    rates, target = np.array([0.01, 0.1, 0.9]), np.array([3.0, -2.0, 1.0])
    anderson, points = Anderson(longest_move=1.0), [np.zeros(3)]
    for _ in range(9):
        points.append(anderson.next_point(points[-1], rates * (target - points[-1])))
    assert points[-1] == pytest.approx(target, abs=1e-6)
    assert np.linalg.norm(np.diff(points, axis=0), axis=1).max() == pytest.approx(1)


@pytest.mark.parametrize("size", [0, 1, 33, 50_000])
def test_sorting_is_that_of_numpy_however_the_values_crowd(size):
    random = np.random.default_rng(size)
    normal = random.standard_normal(size)
    for values in (normal, normal.round(1), np.sinh(100 * normal), 1 + 1e-14 * normal, np.append(normal, np.inf)):
        assert all(map(np.array_equal, distinct(values), np.unique(values, return_inverse=True)))
    keys = random.choice(np.append(random.integers(-(2**63), 2**63, 100), [-(2**63), 2**63 - 1]), size)
    assert np.array_equal(np.argsort(keys, kind="stable"), sort_in_place(keys))


@pytest.mark.parametrize("sizes", [[5], [0, 0], [300, 0, 7], [40, 1, 0, 500, 90, 90, 3]])
def test_merging_runs_is_sorting_them(sizes):
    random = np.random.default_rng(len(sizes))
    for draw in (lambda size: random.standard_normal(size).round(2) + 0.0, lambda size: random.integers(-99, 99, size)):
        runs = [np.unique(draw(size)) for size in sizes]
        found = distinct_in_runs(np.concatenate(runs), np.array([len(run) for run in runs]))
        assert all(map(np.array_equal, found, np.unique(np.concatenate(runs), return_inverse=True)))


@pytest.mark.parametrize("count", [2, 3, 1001, 200_000])
@pytest.mark.parametrize("share", [1e-7, 1e-3, 0.2, 1.0])
def test_efrons_sums_are_the_literal_ones(count, share):
    gone = np.arange(count) / count
    inverse = 1 / (1 - gone * share)
    terms = -np.log1p(-gone * share), inverse, gone * inverse, inverse**2, gone * inverse**2, (gone * inverse) ** 2
    weights = np.array([1, 1, share, 1, share, share**2])  # as the likelihood uses them
    assert weights * tie_sums(count, share, True) == pytest.approx(
        weights * np.sum(terms, axis=1), rel=1e-10, abs=1e-12 * count
    )


def union_of(comm, values, most):
    return union(*share(comm, values), comm, most)


def test_a_union_drops_repeats_and_gives_up_past_its_limit(one_or_three):
    values = np.repeat(np.arange(30.0), 7)[::-1]
    assert all(np.array_equal(found, np.arange(30)) for found in one_or_three.run(union_of, values, 30))
    assert all(found is None for found in one_or_three.run(union_of, values, 29))
