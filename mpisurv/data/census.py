"""Counting a survey's sampling units, which may span ranks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.data.labels import NO_LABEL
from mpisurv.design.keys import nested
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition


@dataclass(frozen=True)
class Census:
    """How many sampling units were drawn in each of a survey's strata, of those that this rank has rows of."""

    strata: Ints  # their codes, in order
    sizes: Floats

    @classmethod
    def of(cls, strata: Ints, clusters: Ints | None, comm: Comm, least: Floats | None = None) -> Self:
        """From the codes of every row, used or not. `least` is an earlier count, for each row's stratum. Collective."""
        known = strata != NO_LABEL if clusters is None else (strata != NO_LABEL) & (clusters != NO_LABEL)
        strata = strata[known]
        codes, slots = distinct_keys(strata)
        if clusters is None:
            sizes = np.bincount(slots).astype(float)
        else:  # each unit is counted by the rank that owns its key
            units, first = np.unique(nested(clusters[known], strata), return_index=True)
            by_unit = RangePartition(units, comm)
            is_first = np.zeros(len(by_unit.keys))
            is_first[np.unique(by_unit.keys, return_index=True)[1]] = 1
            sizes = np.bincount(slots[first], by_unit.bring_back(is_first)).astype(float)
        earlier = np.zeros(len(codes))
        if least is not None:
            np.maximum.at(earlier, slots, least[known])

        by_stratum = RangePartition(codes, comm)
        _, places = distinct_keys(by_stratum.keys)
        totals = np.bincount(places, by_stratum.send(sizes)).astype(float)
        np.maximum.at(totals, places, by_stratum.send(earlier))
        return cls(codes, by_stratum.bring_back(totals[places]))

    def sizes_of(self, strata: Ints) -> Floats:
        return self.sizes[np.searchsorted(self.strata, strata)]
