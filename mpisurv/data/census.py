"""Counting a survey's sampling units, which may span ranks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.data.labels import NO_LABEL
from mpisurv.design.keys import nested
from mpisurv.numerics.keyed import Keyed
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm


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
        else:  # each unit is counted by one of the ranks that have it
            units, first = np.unique(nested(clusters[known], strata), return_index=True)
            sizes = np.bincount(slots[first], Keyed(units, comm).is_first())
        earlier = np.zeros(len(codes))
        if least is not None:
            np.maximum.at(earlier, slots, least[known])

        by_stratum = Keyed(codes, comm)
        return cls(codes, np.maximum(by_stratum.at_rows(by_stratum.totals(sizes)), by_stratum.greatest(earlier)))

    def sizes_of(self, strata: Ints) -> Floats:
        return self.sizes[np.searchsorted(self.strata, strata)]
