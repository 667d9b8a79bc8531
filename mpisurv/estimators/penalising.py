"""What the two classes that take a penalty share: its parameters, and what a fit found."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from mpisurv.arrays import Bools
from mpisurv.errors import InputError
from mpisurv.estimators.base import Names, as_tuple
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.regressor import Averaging
from mpisurv.model.penalised import Penalised, PenaltyPath
from mpisurv.parallel.comm import Comm


@dataclass(kw_only=True, eq=False, repr=False)
class Penalisable(Averaging):
    """Its attributes are None without a penalty, and for a loaded model."""

    penalty: str | None = None
    alpha: float | None = None
    strength: float | None = None  # lambda
    adjust: Names = ()
    folds: int | None = None
    seed: int = 1
    route: str = "auto"

    @property
    def strength_(self) -> float | None:
        """float: The lambda of the lasso or ridge. It is infinite if the adjusters did best alone."""
        return self._penalised.strength if self._penalised else None

    @property
    def paths_(self) -> dict[str, PenaltyPath] | None:
        """dict: The paths of "lasso" and "ridge". Each has `penalties`, and their `slopes`, `losses` and `weights`."""
        return {path.name: path for path in self._penalised.paths} if self._penalised else None

    @property
    def selected_(self) -> Bools | None:
        """ndarray of bool: Which of `coef_` the lasso, or the stack's best lasso, keeps. Adjusters are included."""
        lasso = self._penalised.lasso_slopes if self._penalised else None
        return None if lasso is None else lasso != 0

    @property
    def selected_terms_(self) -> list[str] | None:
        """list of str: The penalised terms among those."""
        return self._penalised.selected(self._model.schema) if self._penalised else None

    @property
    def _penalised(self) -> Penalised | None:
        return self._whole.penalised if self._whole else None

    def _learn(self, x: Frame, y: Frame, comm: Comm) -> None:
        self._adjusters = named_adjusters(self.adjust, x.agreed(comm))
        super()._learn(x, y, comm)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"adjust": self._adjusters}


def named_adjusters(adjust: Names, x: Frame) -> tuple[str, ...]:
    return tuple(_name_of(adjuster, x) for adjuster in as_tuple(adjust))


def _name_of(adjuster: Any, x: Frame) -> str:
    """A name may be that of a formula's term, so only a position is looked up in X."""
    if isinstance(adjuster, str):
        return adjuster
    if isinstance(adjuster, bool) or not isinstance(adjuster, Integral):
        raise InputError(f"`adjust` takes names, or positions from 0, and not {adjuster!r}.")
    return x.find(int(adjuster))
