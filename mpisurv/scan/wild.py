"""Counting a scanned column's wild values, by the rule of model/extremes.py. They are fitted as they are."""

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.model.extremes import BINS, EMPTY_BINS, distance_bins, last_tame_bin

SAMPLE_ROWS = 1000  # which give the median, and show the columns that need a closer look


def wild_rows(x: Floats, counts: Floats) -> Floats:
    """How many each column has. x is (columns, rows), and `counts` are the subjects of each row."""
    sample = np.sort(x[:, :: 1 + x.shape[1] // SAMPLE_ROWS])  # with NaN last
    known = np.count_nonzero(~np.isnan(sample), axis=1)
    places = np.outer(known, (0.15, 0.5, 0.85)).astype(int)  # (columns, 3): those of these quantiles
    lower, medians, upper = np.take_along_axis(sample, places, axis=1).T
    with np.errstate(invalid="ignore", over="ignore"):
        farthest = np.maximum(np.fmax.reduce(x, axis=1) - medians, medians - np.fmin.reduce(x, axis=1))
        is_suspect = farthest > 2**EMPTY_BINS * np.maximum(upper - medians, medians - lower)

    found = np.zeros(len(x))
    for column in np.flatnonzero(is_suspect & np.isfinite(farthest)):
        distances = np.abs(x[column] - medians[column]) / farthest[column]
        is_off = distances > 0
        bins = distance_bins(distances[is_off])
        last = last_tame_bin(np.bincount(bins, counts[is_off], BINS), counts @ ~np.isnan(distances))
        found[column] = 0 if last is None else np.count_nonzero(bins > last)
    return found
