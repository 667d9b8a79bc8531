"""Large data are checked in a sample, and standardised by sums over all rows."""

import numpy as np
import pytest
from samples import share, simulated

from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import require_independent
from mpisurv.data.margins import checked_margins
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError

ROWS, STRIDE = 400, 10


def margins_of(comm, x, time, event, weight):
    x, time, event, weight, sampled = share(comm, x, time, event, weight, np.arange(ROWS) % STRIDE == 0)
    blocks = Blocks.from_arrays(x, Outcomes(time, event, weight=weight), comm)
    try:
        with comm.together():
            return checked_margins(
                blocks,
                blocks.select(sampled),
                lambda rows: rows.outcomes.time,
                lambda events, everyone: require_independent(everyone, blocks.schema),
            )
    except InputError as error:
        return str(error)


def spread(columns, weight):
    return np.sqrt(np.diag(np.cov(columns.T, aweights=weight, ddof=0)))


@pytest.mark.parametrize("case", ["plain", "no censoring", "a column that the sample misses"])
def test_margins_are_those_of_all_rows(one_or_three, case):
    x, time, event = simulated(ROWS, [0.5, -0.5])
    x[:, 0] += 1e9
    event |= case == "no censoring"
    if case == "a column that the sample misses":
        x[::STRIDE, 1] = 0
    weight = np.random.default_rng(1).uniform(0.5, 2, ROWS)
    columns = np.column_stack([x, time])
    for found in one_or_three.run(margins_of, x, time, event, weight):
        assert found.event_mean == pytest.approx(np.average(columns[event], 0, weight[event]), rel=1e-12)
        assert found.event_spread == pytest.approx(spread(columns[event], weight[event]))
        assert found.spread == pytest.approx(spread(columns, weight))


@pytest.mark.parametrize(("bad", "named"), [([333], "row 334"), ([5, 20], "2 rows")])
def test_a_missing_cell_is_counted_in_all_rows_whether_or_not_it_is_sampled(one_or_three, bad, named):
    x, time, event = simulated(ROWS, [0.5, -0.5])
    x[bad, 1] = np.nan
    for message in one_or_three.run(margins_of, x, time, event, np.ones(ROWS)):
        assert "'x2' is missing" in message
        assert named in message


def test_a_wild_row_outside_the_sample_makes_columns_collinear_as_it_would_inside(one_or_three):
    x, time, event = simulated(ROWS, [0.5, -0.5])
    x[333] = 999_999_999
    for message in one_or_three.run(margins_of, x, time, event, np.ones(ROWS)):
        assert "'x2' is collinear with 'x1'" in message
