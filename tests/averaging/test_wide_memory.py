"""With many columns, memory is counted in matrices of columns x columns. No step holds a needless one."""

import tracemalloc

import numpy as np
import pytest

from mpisurv.numerics.moments import Moments
from mpisurv.numerics.quadratic import Scaling, first_dependent

COLUMNS, ROWS = 800, 40
X = np.random.default_rng(0).standard_normal((ROWS, COLUMNS))


def with_tile(moments):
    return moments.including(X, np.zeros(ROWS), np.ones(ROWS))


@pytest.mark.parametrize(
    ("step", "needed"),
    [
        pytest.param(with_tile, 2, id="including"),
        pytest.param(lambda moments: moments + moments, 1, id="adding"),
        pytest.param(lambda moments: Scaling.of(moments, np.arange(COLUMNS)).least_squares(moments), 1, id="scaling"),
        pytest.param(lambda moments: first_dependent(moments.scatter), 1, id="checking"),
    ],
)
def test_a_step_holds_only_the_matrices_that_it_needs(step, needed):
    moments = with_tile(Moments.empty(COLUMNS))
    tracemalloc.start()
    step(moments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (needed + 0.5) * moments.scatter.nbytes
