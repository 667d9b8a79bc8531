"""What every search for a penalty's strength, lambda, shares: its grid, and dealing its fits to ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.parallel.comm import Comm

T = TypeVar("T")


@dataclass(frozen=True)
class StrengthGrid:
    """Strengths that fall geometrically. They go on past the `usual` number while the held-out loss is falling."""

    usual: int
    falls_to: float  # of the largest, at the last of the usual

    def strengths(self, largest: float, given: float | None = None) -> Floats:
        """First an infinite one, and then twice the usual number; or those on the way to one that is `given`."""
        steps = np.arange(2 * self.usual) / (self.usual - 1)
        strengths = np.append(np.inf, largest * self.falls_to**steps)
        return strengths if given is None else np.append(strengths[strengths > given], given)


def own_share(tasks: Sequence[T], sharers: Comm) -> Sequence[T]:
    return tasks[sharers.rank :: sharers.size]


def all_results(own: Sequence[T], sharers: Comm) -> list[T]:
    """From those of each rank's `own_share`, those of all the tasks, in order. Collective."""
    hands = sharers.collect(own)
    return [hands[at % len(hands)][at // len(hands)] for at in range(sum(map(len, hands)))]
