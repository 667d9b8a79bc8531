"""Fits along falling strengths. Each works in the few terms that matter, and one product then checks the rest."""

from dataclasses import replace

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.errors import InputError
from mpisurv.penalised.descent import Descent, Fits
from mpisurv.penalised.loss import Objective
from mpisurv.penalised.terms import Terms
from mpisurv.wording import option

MOST_WORKING = 5000  # columns, whose metric takes 100 MB
NEARLY_ALL = 0.6  # of the columns; a working set of more is not worth a copy
NEAR = 0.9  # a term whose pull is this share of the next strength is taken in too, so that a set lasts longer


class TooManyChosen(InputError):
    def __init__(self, *_: object) -> None:  # as it passes between ranks, pickle gives it its message again
        super().__init__(
            f"At so small a penalty the lasso would choose from over {MOST_WORKING:,} columns at once, which is the "
            f"limit. Give a larger {option('strength')} or {option('alpha')}."
        )


class Crew:
    """Fits that share a working set and a metric. Every method is collective."""

    def __init__(self, objective: Objective, terms: Terms, start: Fits) -> None:
        self._objective = objective
        self._terms = terms
        self._fold_count = len(start.folds)
        self._descent = Descent(objective, terms, terms.is_free)
        self.fits = start
        self.converged = True

    @property
    def needs_check(self) -> bool:
        return not self._descent.working.all()

    def aim(self, strengths: Floats) -> None:
        """Start a fit of each fold at each strength, from that fold's last."""
        last = np.arange(len(self.fits.folds))[-self._fold_count :]
        self.fits = self.fits[np.tile(last, len(strengths))]
        self.fits.strengths = np.repeat(strengths, self._fold_count)
        self.admit(strengths[-1])

    def admit(self, strengths: Floats | float) -> bool:
        """Widen the working set if a term outside it would move at these strengths. Says whether one would."""
        terms = self._terms
        # For each term, in whichever fit it is greatest. Above 1, the term would leave zero.
        pulls = np.max(terms.pull(self.fits.gradients) / np.reshape(strengths, (-1, 1)), axis=0)
        wanted = None
        if np.any(pulls[~self._descent.working] > 1):
            pulls[terms.lengths(self.fits.slopes).any(axis=0)] = np.inf
            wanted = self._most_pulled(pulls)
        wanted = self._objective.loss.comm.broadcast(wanted)
        if wanted is not None:
            if not (wanted & ~self._descent.working).any():
                raise TooManyChosen
            del self._descent  # with its copy of x
            self._descent = Descent(self._objective, terms, wanted)
        return wanted is not None

    def solve(self, exactly_at: float | None) -> None:
        """Leaves the gradients outside the working set as they were. A fit `exactly_at` that strength goes further."""
        fits = self.fits
        columns = self._descent.columns
        working = replace(fits, slopes=fits.slopes[:, columns], gradients=fits.gradients[:, columns])
        self.converged = self._descent.solve(working, exactly_at)
        fits.slopes[:, columns] = working.slopes
        fits.gradients[:, columns] = working.gradients

    def _most_pulled(self, pulls: Floats) -> Bools:
        """The next working set. Terms that must be in it have an infinite pull."""
        sizes = self._terms.sizes
        wanted = pulls > NEAR
        count = sizes[wanted].sum()
        if sizes.sum() <= MOST_WORKING and count > NEARLY_ALL * sizes.sum():
            return np.ones(len(pulls), bool)
        if count > MOST_WORKING and self._terms.alpha:
            order = np.argsort(-pulls, kind="stable")
            wanted[order[np.cumsum(sizes[order]) > MOST_WORKING]] = False
        return wanted | np.isinf(pulls)


class PathFits:
    """Every method is collective, over the ranks of the loss."""

    def __init__(self, objective: Objective, terms: Terms, folds: Ints, together: bool) -> None:
        """Fits the adjusters alone. The folds go `together` in one crew, or each in its own."""
        self._objective = objective
        self.crews: list[Crew] = []
        if not len(folds):  # there are more ranks than folds to deal
            return
        start = Fits.at_zero(objective, folds)
        members = [np.arange(len(folds))] if together else np.arange(len(folds))[:, None]
        self.crews = [Crew(objective, terms, start[each]) for each in members]
        for crew in self.crews:
            crew.solve(exactly_at=0.0)
        if terms.is_free.any():
            self._check(self.crews)

    @property
    def fits(self) -> list[Fits]:
        return [crew.fits for crew in self.crews]

    @property
    def converged(self) -> bool:
        """Whether the present fits to all rows did."""
        return all(crew.converged for crew in self.crews)

    def advance(self, strengths: Floats, exactly_at: float | None = None) -> None:
        """Each crew then holds a fit of each of its folds at each strength."""
        waiting = self.crews
        for crew in waiting:
            crew.aim(strengths)
        while waiting:
            for crew in waiting:
                crew.solve(exactly_at)
            waiting = [crew for crew in waiting if crew.needs_check]
            self._check(waiting)
            waiting = [crew for crew in waiting if crew.admit(crew.fits.strengths)]

    def _check(self, crews: list[Crew]) -> None:
        """The gradients of all the columns, from one pass over x."""
        if not crews:
            return
        residuals = np.vstack([crew.fits.residuals for crew in crews])
        folds = np.concatenate([crew.fits.folds for crew in crews])
        for crew, own in zip(crews, np.split(self._objective.scores(residuals, folds), len(crews)), strict=True):
            crew.fits.gradients = own
