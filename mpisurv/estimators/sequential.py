"""The class for `mpisurv sequential`, which can also take its subjects as they arrive."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from mpisurv.arrays import Bools
from mpisurv.data.designing import needs_data
from mpisurv.design.features import Cut, Spline
from mpisurv.design.formula import parse
from mpisurv.errors import InputError, TooEarly
from mpisurv.estimators.base import FitWarning, Names
from mpisurv.estimators.documenting import documented
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.regressor import Regressor
from mpisurv.job import progress
from mpisurv.methods import SEQUENTIAL
from mpisurv.parallel.comm import Comm
from mpisurv.sequential.estimation import Sequential

PATIENCE = 20  # subjects for each column of X, after which having no estimate deserves a warning


@dataclass(frozen=True)
class _Arrived:
    """All ranks' subjects so far, kept only until the rule stops."""

    x: Frame
    y: Frame
    looked: Sequential | None = None  # the last result
    waiting: str = ""  # why there is none now

    def with_batch(self, x: Frame, y: Frame, comm: Comm) -> "_Arrived":
        """Collective."""
        x.require_aligned(y)
        batches = comm.collect((Frame.joined([x]), Frame.joined([y])))
        x, y = (Frame.joined(frames) for frames in zip((self.x, self.y), *batches, strict=True))
        return _Arrived(x, y, self.looked)


NOBODY = _Arrived(Frame("X"), Frame("y"))


@documented
@dataclass(eq=False, repr=False)
class SequentialCox(Regressor):
    """Takes subjects in row order until the Cox coefficients that matter are known to `precision`.

    `predict` gives a log hazard ratio: higher is sooner.

    Parameters
    ----------
    precision : float
        The longest semi-axis wanted of the confidence ellipsoid, in the covariates' units. It must be given.
    start : int
        The number of subjects at the first look. None means 5 for each column.
    select : bool
        Estimate only the coefficients that are found to matter, and set the rest to zero.
    as_published : bool
        Select as the paper does, without our repairs.
    """

    precision: float | None = None
    _: KW_ONLY
    level: float = 0.95
    start: int | None = None
    strata: Names = ()
    select: bool = True
    as_published: bool = False
    _method = SEQUENTIAL

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add the next subjects. The rule looks after each one, so the batches' sizes do not change where it stops.

        With `comm`, every rank calls it, and the batch is their rows in the order of the ranks.
        """
        if self.__sklearn_is_fitted__() and "_arrived" not in vars(self):
            if not self._whole:
                raise InputError("A model file holds no subjects, so a loaded model cannot take more. Use a pickle.")
            warnings.warn("The rule has already stopped, so these subjects are not used.", FitWarning, stacklevel=2)
            return self
        _require_fixed_knots(self.formula)
        with self._working() as comm, progress.watched(progress.Monitor()) as monitor:
            arrived = self._so_far.with_batch(*self._frames(X, y), comm)
            mine = arrived if comm.is_root else NOBODY
            try:
                arrived = replace(arrived, looked=self._look(mine.x, mine.y, comm, arrived.looked))
            except TooEarly as error:
                arrived = replace(arrived, waiting=str(error))
        self._forget()  # only now, so that a batch that is refused changes nothing
        self._note_input(arrived.x, monitor.seconds())
        if not arrived.waiting:
            self._result = arrived.looked
        if self.stopped_:
            self._warn()
            return self
        self._arrived = arrived
        if arrived.waiting and arrived.x.rows > PATIENCE * len(arrived.x.names):
            warnings.warn(f"There is still no estimate. {arrived.waiting}", FitWarning, stacklevel=2)
        return self

    @property
    def stopped_(self) -> bool:
        """bool: Whether the precision is reached, so that no more subjects are needed."""
        return self.__sklearn_is_fitted__() and self.status_ == "stopped"

    @property
    def status_(self) -> str | None:
        """str: "stopped", "exhausted", "nothing-selected" or, until `partial_fit` has an estimate, "waiting"."""
        if self._so_far.waiting:
            return "waiting"
        return self._result.status if self._whole else None

    @property
    def subjects_(self) -> int | None:
        """int: How many the estimate rests on."""
        return self._whole.sample.rows if self._whole else None

    @property
    def subjects_needed_(self) -> int | None:
        """int: About how many more the precision would take, when the status is "exhausted"."""
        return self._result.needed if self._whole else None

    @property
    def selected_(self) -> Bools:
        """ndarray of bool: Which of `coef_` are estimated. The rest are zero, with NaN for a standard error."""
        return np.asarray(self.coef_ != 0)

    @property
    def _so_far(self) -> _Arrived:
        return vars(self).get("_arrived", NOBODY)

    def _learn(self, x: Frame, y: Frame, comm: Comm) -> None:
        self._result = self._look(x, y, comm, None)
        if not self.stopped_:  # so there are not very many, and `partial_fit` can go on from here
            self._arrived = replace(NOBODY.with_batch(x, y, comm), looked=self._result)

    def _look(self, x: Frame, y: Frame, comm: Comm, earlier: Sequential | None) -> Sequential:
        return comm.broadcast(self._fitter().fit(self._read(x, y, comm), earlier=earlier))

    def _require_fitted(self) -> None:
        if waiting := self._so_far.waiting:
            raise NotFittedError(f"There is no estimate yet. {waiting}")
        super()._require_fitted()


def _require_fixed_knots(formula: str | None) -> None:
    """Or they would move with each batch, and the batches' sizes would change where the rule stops."""
    for product in parse(str(formula)).products if formula else ():
        for feature in product:
            if isinstance(feature, Spline | Cut) and needs_data(feature):
                raise InputError(
                    f"`partial_fit` cannot place {feature.name} by subjects who have yet to come. "
                    "Give a spline its knots and Boundary.knots, and a cut its breaks."
                )
