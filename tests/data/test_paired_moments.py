"""The pass that serves a middling number of columns, against NumPy's covariance."""

import numpy as np
import pytest

from mpisurv.data import rows
from mpisurv.data.blocks import Blocks
from mpisurv.data.passes import part_moments
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError

ROWS, COLUMNS = 7500, 30


def cohort():
    """No event is in the first tile, nor in the last block, and one column is far from zero."""
    random = np.random.default_rng(0)
    x = random.standard_normal((ROWS, COLUMNS))
    x[:, 0] += 1e8
    event = random.random(ROWS) < 0.8
    event[:1300] = event[5000:] = False
    return x, random.standard_normal(ROWS), event, event * random.lognormal(size=ROWS)


def test_moments_are_those_of_numpy(monkeypatch):
    monkeypatch.setattr(rows, "tile_rows", lambda _: 1300)
    x, y, event, weight = cohort()
    found = part_moments(Blocks.in_blocks(x, Outcomes(y, event), 3), y, [weight, ~event])
    for by_block, weights in zip(found, (weight, ~event), strict=True):
        for moments, cells, own in zip(by_block, np.split(np.c_[x, y], 3), np.split(weights, 3), strict=True):
            assert moments.rows == np.count_nonzero(own)
            if own.any():
                np.testing.assert_allclose(moments.mean, np.average(cells, 0, own), rtol=1e-14, atol=1e-12)
                expected = np.cov(cells.T, aweights=own, ddof=0)
                np.testing.assert_allclose(moments.scatter / moments.weight, expected, atol=1e-9)


@pytest.mark.parametrize("row", [3, ROWS - 1])
def test_a_missing_cell_is_refused_though_its_row_has_no_weight(row):
    x, y, event, weight = cohort()
    x[row, 4] = np.nan
    with pytest.raises(InputError, match=f"'x5' is missing.*row {row + 1}"):
        part_moments(Blocks.in_blocks(x, Outcomes(y, event), 3), y, [weight, event])
