"""Where a stratum runs on from one rank into the next. Only a rank's first and last strata can."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.parallel.comm import Comm


@dataclass(frozen=True)
class Seams:
    """Every method is collective, and sends one value for each rank, however many strata there are."""

    comm: Comm
    later: Bools  # (ranks,): the lower ones that hold later times of this rank's first stratum
    earlier: Bools  # the higher ones that hold earlier times of its last

    @classmethod
    def between(cls, strata: Ints, comm: Comm) -> Self:
        """From each rank's strata, in order."""
        ends = [strata[0], strata[-1], 1] if len(strata) else [0, 0, 0]
        first, last, holds_any = comm.concatenate(np.array([ends], np.int64)).T
        joined = (holds_any == 1) & bool(len(strata))
        ranks = np.arange(comm.size)
        later = joined & (ranks < comm.rank) & (last == ends[0])
        earlier = joined & (ranks > comm.rank) & (first == ends[1])
        return cls(comm, later, earlier)

    def from_later(self, of_last: ArrayLike) -> Floats:
        """Each rank gives a value for its last stratum, and gets those for its first, one under another."""
        return self.comm.concatenate(np.array([of_last], float))[self.later]

    def from_earlier(self, of_first: ArrayLike) -> Floats:
        """The reverse."""
        return self.comm.concatenate(np.array([of_first], float))[self.earlier]
