"""Exact quantiles of values that are spread over ranks."""

import numpy as np
import pytest
from samples import share

from mpisurv.numerics.quantiles import quantiles
from mpisurv.parallel.comm import SERIAL, Comm

PROBABILITIES = [0, 0.05, 0.25, 0.5, 0.75, 0.999, 1]


def shared_quantiles(comm, samples):
    return quantiles(share(comm, *samples), PROBABILITIES, comm)


def test_quantiles_solved_by_hand():
    assert quantiles([np.array([10.0, 1, 4, 2])], [0.25, 0.5, 0.75], SERIAL).tolist() == [[1.75, 3, 5.5]]


def test_quantiles_are_the_same_to_the_bit_on_any_ranks(ranks):
    random = np.random.default_rng(0)
    samples = [
        random.standard_normal(1001),
        np.sort(random.integers(-2, 3, 500)).astype(float),
        1 + np.arange(50) * 2.0**-52,
        np.array([-1e300, -5e-324, -0.0, 0.0, 5e-324, 1e300]),
        np.array([-7.5]),
        np.zeros(0),
    ]
    serial = shared_quantiles(SERIAL, samples)
    for found, sample in zip(serial[:-1], samples, strict=False):
        assert found == pytest.approx(np.quantile(sample, PROBABILITIES), rel=1e-15, abs=1e-323)
    assert np.isnan(serial[-1]).all()
    for found in ranks.run(shared_quantiles, samples):
        np.testing.assert_array_equal(found, serial)


def test_what_crosses_ranks_does_not_grow_with_the_values():
    class Counting(Comm):
        sent = 0

        def reduce(self, local, operation):
            self.sent += np.size(local)
            return super().reduce(local, operation)

    few, many = Counting(), Counting()
    quantiles([np.arange(10.0)], [0.5], few)
    quantiles([np.arange(100_000.0)], [0.5], many)
    assert 0 < few.sent == many.sent
