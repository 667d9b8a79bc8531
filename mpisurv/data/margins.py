"""Each column's mean and spread, which standardise a likelihood, once the columns are shown fit for a regression.

The checks need X'X. Large data are spared that product, since columns that are independent in a sample are so in all
rows, unless values outside the sample swamp those in it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.data.passes import event_and_all_moments
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.kernels.tiles import add_powers
from mpisurv.numerics.moments import Moments

Check = Callable[[Moments, Moments], None]  # of the events and of all rows. It raises an InputError.
Response = Callable[[Blocks], Floats]
CENSORED, EVENTS = range(2)
SWAMPED = 3  # a column's spread in all rows, over that in the sample


class Margins(NamedTuple):
    """Of the p + 1 columns [x, response], with any weights."""

    event_mean: Floats
    event_spread: Floats
    spread: Floats  # in all rows


def checked_margins(blocks: Blocks, sample: Blocks | None, response: Response, check: Check) -> Margins:
    """Collective: every rank returns the same."""
    with progress.stage("moments"):
        found = None if sample is None else _after_sample(blocks, sample, response, check)
        if found is None:
            events, everyone = _checked_moments(blocks, response, check)
            found = Margins(events.mean, events.spread, everyone.spread)
    return blocks.comm.broadcast(found)


def _checked_moments(blocks: Blocks, response: Response, check: Check) -> tuple[Moments, Moments]:
    events, everyone = event_and_all_moments(blocks, response(blocks), blocks.outcomes)
    check(events, everyone)
    return events, everyone


def _after_sample(blocks: Blocks, sample: Blocks, response: Response, check: Check) -> Margins | None:
    """None if the sample fails the check or is swamped, or any cell is not finite. Only all the rows can then tell."""
    try:
        with blocks.comm.together():
            events, everyone = _checked_moments(sample, response, check)
    except InputError:
        return None
    origins = blocks.comm.broadcast(np.array([everyone.mean, events.mean]))
    found = _about(origins, blocks, response(blocks))
    spreads = np.array([found.event_spread, found.spread])
    is_swamped = (spreads > SWAMPED * np.array([events.spread, everyone.spread])).any()
    return None if blocks.comm.any(is_swamped or not np.isfinite(found).all()) else found


@np.errstate(invalid="ignore", over="ignore")
def _about(origins: Floats, blocks: Blocks, response: Floats) -> Margins:
    """One pass. The (2, p + 1) `origins` are for the censored rows and for the events, and lie among their values.

    With the sums S of w (x - origin) and Q of w (x - origin)^2, and the weight W, of either kind of row:

        mean = origin + S / W        scatter = Q - S^2 / W
    """
    event = blocks.outcomes.event
    weights = np.empty(0) if blocks.outcomes.weight is None else blocks.outcomes.weight
    of_x, x_origins = np.zeros((2, 2, blocks.schema.width)), origins[:, :-1].copy()
    for rows, x in blocks.tiles():
        add_powers(x, event[rows], weights[rows], x_origins, *of_x)
    of_response = np.zeros((2, 2, 1))
    add_powers(response[:, None], event, weights, origins[:, -1:].copy(), *of_response)
    sums, squares = blocks.comm.sum(np.concatenate([of_x, of_response], axis=2))
    totals = blocks.comm.sum(np.bincount(event, blocks.outcomes.weight, 2))[:, None]

    shifts = np.divide(sums, totals, where=totals > 0, out=np.zeros(sums.shape))
    means = origins + shifts
    scatters = np.maximum(squares - sums * shifts, 0)
    between = (means[EVENTS] - means[CENSORED]) ** 2 * totals.prod() / totals.sum()
    event_variance = scatters[EVENTS] / totals[EVENTS]
    variance = (scatters.sum(axis=0) + between) / totals.sum()
    return Margins(means[EVENTS], np.sqrt(event_variance), np.sqrt(variance))
