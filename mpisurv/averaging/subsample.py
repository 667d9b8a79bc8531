"""The rows from which the sandwich is worked out. Of large data, a sample that the order of the rows cannot change.

A row is drawn by the far digits of its residual, which depend on no order, scale or unit. Rows that are all alike are
then drawn together, so with many of those the sample is made larger, and each set is held as one row with a count.
The sample is of rows, and not of clusters, so a robust sandwich takes only its derivative from it.
"""

from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.averaging.buckley_james import BuckleyJames
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.numerics.moments import Moments
from mpisurv.numerics.quadratic import first_dependent
from mpisurv.parallel.comm import Comm

SAMPLE_EVENTS = 10_000
SAMPLE_EVENTS_PER_COLUMN = 100  # on top of those
EFFECTIVE_EVENTS = 1000  # that must carry each column's spread
LIKENESS = 1.1  # how far a subsample's least-squares errors may stray from what its size implies
WRAPS = 3000 * np.pi  # times that a lot runs from 0 to 1, for each standard deviation of the residuals
BINS = 2**16  # of the lots, in which to count the rows that are alike


@dataclass(frozen=True)
class Subsample:
    blocks: Blocks
    events: Moments  # of its rows with an event
    share: float  # of all the events
    error_ratios: Floats  # (p + 1,): the errors of the intercept and the slopes in all rows, over those in these

    @property
    def whole(self) -> "Subsample":
        """As if these rows were all the data."""
        return replace(self, share=1.0, error_ratios=np.ones(len(self.error_ratios)))


def subsample(blocks: Blocks, fit: BuckleyJames) -> Subsample:
    """It is enlarged until every column, even a rare one, is fairly represented. Collective."""
    whole = Subsample(blocks, fit.events, 1.0, np.ones(len(fit.events.mean)))
    stride = blocks.sample.events / (SAMPLE_EVENTS + SAMPLE_EVENTS_PER_COLUMN * len(fit.last.slopes))
    if stride < 2:
        return whole
    lots = _lots(blocks, fit)
    alike = _subjects_alike(lots, blocks.outcomes, blocks.comm)
    stride /= alike
    while stride > 1:
        sample = _drawn(blocks, lots, lots < 1 / stride)
        if fair := _if_fair(sample, fit.events, alike):
            return fair
        stride /= 4
    return replace(whole, blocks=_drawn(blocks, lots, lots < np.inf)) if alike > 1 else whole


def _if_fair(sample: Blocks, all_events: Moments, alike: int) -> Subsample | None:
    """None unless enough of its events carry each column, and its errors are what its size implies. Collective."""
    [parts] = passes.part_moments(sample, sample.outcomes.time, [sample.outcomes.weights * sample.outcomes.event])
    events = passes.pooled(sample, parts)
    has_enough = _least_effective(sample, events) > EFFECTIVE_EVENTS * alike
    if not sample.comm.broadcast(has_enough and not first_dependent(events.scatter[:-1, :-1])):
        return None
    share = events.weight / all_events.weight
    ratios = _rough_errors(all_events) / _rough_errors(events)
    is_like = np.abs(np.log(ratios / np.sqrt(share))).max() < np.log(LIKENESS)
    return Subsample(sample, events, share, ratios) if sample.comm.broadcast(is_like) else None


def _lots(blocks: Blocks, fit: BuckleyJames) -> Floats:
    """A number from 0 to 1 for each row, which is the same only for rows that are alike in all."""
    outcomes = blocks.outcomes
    lots = fit.residuals.time * (WRAPS / max(np.sqrt(fit.last.law.variance), 1e-3))
    lots += outcomes.event / np.e
    if outcomes.entry is not None:
        lots += WRAPS * outcomes.entry / outcomes.time
    lots -= np.floor(lots)
    return lots


def _subjects_alike(lots: Floats, outcomes: Outcomes, comm: Comm) -> int:
    """How many share a typical one's lot, or a typical event's if that is more. Collective."""
    bins = (lots * BINS).astype(np.int32)
    alike = 1
    for rows in (slice(None), outcomes.event):
        counted = outcomes.weights[rows] if outcomes.is_counted else None
        counts = comm.sum(np.bincount(bins[rows], counted, BINS + 1).astype(float))
        alike = max(alike, round(counts @ counts / counts.sum() - counts.mean()))  # chance alone adds the mean count
    return alike


def _drawn(blocks: Blocks, lots: Floats, chosen: Bools) -> Blocks:
    """One row for each different lot, with a count of those who share it. Weighted rows stay apart. Collective."""
    if blocks.outcomes.is_weighted:
        return blocks.select(chosen)
    rows = np.flatnonzero(chosen)
    _, firsts, places = np.unique(lots[rows], return_index=True, return_inverse=True)
    counts = np.bincount(places, blocks.outcomes.weights[rows])[np.argsort(firsts)].astype(float)
    kept = np.zeros(len(blocks), bool)
    kept[rows[firsts]] = True
    sample = blocks.select(kept)
    return replace(sample, outcomes=replace(sample.outcomes, weight=counts, is_counted=True, units=None))


def _least_effective(blocks: Blocks, events: Moments) -> float:
    """The fewest events that carry any one column's spread. For a rare level, those that have it. Collective.

    With d a column's distance from its mean, that is (sum of w d^2)^2 / sum of (w d^2)^2, as in Kish's formula.
    """
    fourth = np.zeros(len(events.mean) - 1)
    for rows, x in blocks.tiles():
        tile = blocks.outcomes[rows]
        weight = tile.weights[tile.event]
        squared = weight**2 if tile.is_weighted else weight  # summed over the row's subjects
        fourth += squared @ np.square(np.square(x[tile.event] - events.mean[:-1]))
    effective = np.diag(events.scatter)[:-1] ** 2 / np.maximum(blocks.comm.sum(fourth), 1e-300)
    return float(effective.min(initial=np.inf))


def _rough_errors(events: Moments) -> Floats:
    """(p + 1,): those of the intercept and the slopes, for least squares on the events with unit variance."""
    scale = events.spread[:-1]
    centre = events.mean[:-1] / scale
    inverse = np.linalg.inv(events.scatter[:-1, :-1] / np.outer(scale, scale))
    return np.sqrt(np.append(1 / events.weight + centre @ inverse @ centre, np.diag(inverse) / scale**2))
