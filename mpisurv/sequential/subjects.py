"""Cox fits to the first k subjects, for one k after another."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.cox.likelihood import maximum, uninformed
from mpisurv.cox.sorted_rows import SortedRows
from mpisurv.data.blocks import Blocks
from mpisurv.kernels.following import follow_maximum
from mpisurv.numerics.newton import FLAT, SMALL_STEP
from mpisurv.parallel.comm import SERIAL


@dataclass(frozen=True)
class GrowingFits:
    """One for each count of subjects, in the user's units."""

    counts: Ints
    converged: Bools
    slopes: Floats  # (fits, p)
    covariances: Floats  # (fits, p, p)


@dataclass
class Subjects:
    """Subjects in order of arrival, sorted by time once so that any first k of them are quick to fit."""

    rows: SortedRows
    arrival: Ints  # of each record's subject, from 0
    scale: Floats
    _warm: Floats | None = field(default=None, repr=False)  # the last fit, if it converged

    @classmethod
    def of(cls, blocks: Blocks, centre: Floats, scale: Floats) -> Self:
        """From the data of one process."""
        rows = SortedRows.of(blocks, centre, efron=True)
        return cls(rows, rows.held(np.arange(len(blocks))), scale)

    def first(self, count: int, columns: Bools | slice = slice(None)) -> SortedRows:
        return self.rows.select(self.arrival < count, columns)

    def fits(self, counts: range) -> GrowingFits:
        """Of all variables. Compiled Newton steps follow the maximum from one count to the next.

        Where they fail, that one fit is made with care. Both work on the scaled columns.
        """
        sizes = np.array(counts)
        width = len(self.scale)
        points = np.empty((len(sizes), width))
        covariances = np.empty((len(sizes), width, width))
        converged = np.ones(len(sizes), bool)

        rows = self.first(counts[-1])
        sets = rows.sets
        scaled = (rows.x - rows.centre) / self.scale
        stratum = np.ascontiguousarray(sets.at_records(sets.strata))
        arrival = self.arrival[self.arrival < counts[-1]]
        records = (scaled, sets.time, sets.event, stratum, arrival)

        done = 0
        while done < len(sizes):
            followed = 0
            if self._warm is not None and not rows.late_entry:  # whose risk sets need a check on their precision
                outputs = (points[done:], covariances[done:])
                followed = follow_maximum(*records, sizes[done:], SMALL_STEP, FLAT, self._warm, *outputs)
            if not followed:
                converged[done], points[done], covariances[done] = self._fit_with_care(sizes[done])
            done += followed or 1
            self._warm = points[done - 1].copy() if converged[done - 1] else None
        return GrowingFits(sizes, converged, points / self.scale, covariances / np.outer(self.scale, self.scale))

    def refit(self, count: int, columns: Bools) -> tuple[Floats, Floats]:
        """The slopes of these columns alone, and their covariance."""
        scale = self.scale[columns]
        best = maximum(self.first(count, columns), scale, np.zeros(len(scale)), SERIAL)
        return best.point / scale, np.linalg.inv(best.information) / np.outer(scale, scale)

    def _fit_with_care(self, count: int) -> tuple[bool, Floats, Floats]:
        """From the last fit or, failing that, from zero: whether it converged, the point, and its covariance."""
        rows = self.first(count)
        zero = np.zeros(len(self.scale))
        best = None if self._warm is None else maximum(rows, self.scale, self._warm, SERIAL)
        if best is None or not best.converged:
            best = maximum(rows, self.scale, zero, SERIAL)
        if not best.converged or len(uninformed(best.information, count)):  # as when a level has yet to appear
            return False, zero, np.eye(len(zero))
        return True, best.point, np.linalg.inv(best.information)
