"""Newton's method with step halving, for log-likelihoods in standardised coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from scipy.linalg import lapack

from mpisurv.arrays import Bools, Floats
from mpisurv.job import progress
from mpisurv.numerics.quadratic import first_dependent
from mpisurv.parallel.comm import Comm

MAX_STEPS, MAX_HALVINGS, MAX_APPROACH = 60, 40, 12
SMALL_STEP = 1e-6  # the step after one this small is of the order of its square
FLAT = 1e-8  # a gain in log-likelihood too small to matter
NOISY_STEP = 1e-3  # accepted instead once the gains are flat twice running, when only rounding is left
LEVELLING, LONG_STEP, PATIENCE = 1e-6, 1e-2, 8  # gains this small, from steps this long, this late: no maximum
FAR = 10  # a fit that stalls out here, in standard deviations, has run away until the arithmetic failed


class Evaluation(Protocol):
    @property
    def log_likelihood(self) -> float: ...

    def derivatives(self) -> tuple[Floats, Floats]:
        """The score and the information. Asked for only at points that are accepted."""


class Scored(Protocol):
    @property
    def log_likelihood(self) -> float: ...

    def score(self) -> Floats: ...


E = TypeVar("E", bound=Evaluation)


@dataclass(frozen=True)
class Maximum(Generic[E]):
    point: Floats
    last: E  # within SMALL_STEP of the point, as is the information
    information: Floats
    step: Floats  # from there to the point
    steps: int
    converged: bool
    unbounded: Bools  # the coordinates that were running off to infinity


@np.errstate(over="ignore", invalid="ignore", divide="ignore")  # a step too far is refused by its value
def maximise(
    evaluate: Callable[[Floats], E], start: Floats, comm: Comm, check: Callable[[Floats], None] | None = None
) -> Maximum[E]:
    """Collective: rank 0 takes every decision. `check` sees the first information matrix.

    Where the likelihood only levels off, its gains vanish while the steps do not. That is told apart
    from a maximum, at which both vanish.
    """
    point, current, flat_steps = start, evaluate(start), 0
    for steps in range(1, MAX_STEPS + 1):
        with progress.stage(f"step {steps}"):
            score, information = current.derivatives()
        if check and steps == 1:
            check(information)
        step, concave, gain = comm.broadcast(_newton_step(score, information))
        relative = np.abs(step) / np.maximum(np.abs(point), 1)
        flat_steps = flat_steps + 1 if gain < FLAT else 0
        running = (
            (relative > LONG_STEP) & (step * point > 0) & (np.abs(point) > 1) & (gain < LEVELLING and steps > PATIENCE)
        )
        small = relative.max(initial=0) < (SMALL_STEP if flat_steps < 2 else NOISY_STEP)
        if flat_steps and small and concave and not comm.broadcast(first_dependent(information)):
            return Maximum(point + step, current, information, step, steps, True, np.zeros(len(point), bool))
        if running.any() or flat_steps == 3 or steps == MAX_STEPS:
            break
        for halvings in range(MAX_HALVINGS):
            trial = evaluate(point + step / 2**halvings)
            if comm.broadcast(trial.log_likelihood >= current.log_likelihood - 1e-12 * abs(current.log_likelihood)):
                point, current = point + step / 2**halvings, trial
                break
        else:
            break
    return Maximum(
        point, current, information, 0 * step, steps, False, running if running.any() else np.abs(point) > FAR
    )


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def approach(
    evaluate: Callable[[Floats], Scored], point: Floats, information: Floats, least: float, comm: Comm
) -> Floats | None:
    """A start for `maximise`, by quasi-Newton (BFGS) steps from a rough information matrix. Collective.

    They need only the score, which costs p a row where the information costs p^2. They end once they stop
    paying. None if the log-likelihood at the first point is below `least`.
    """
    best, step, last_score, last_gain = None, 0 * point, 0 * point, np.inf
    for steps in range(MAX_APPROACH):
        current = evaluate(point)
        if not comm.broadcast(current.log_likelihood >= least - 1e-12 * abs(least)):
            break
        best, least, score = point, current.log_likelihood, current.score()
        del current  # which may be as long as the data
        if steps and (fall := last_score - score) @ step > 0:
            information = information + np.outer(fall, fall) / (fall @ step)
            information -= np.outer(last_score, last_score) / (last_score @ step)
        step, _, gain = comm.broadcast(_newton_step(score, information))
        if gain * (gain / last_gain if steps else 1) < FLAT / 3:  # the next gain, at the present rate
            return point + step
        if not gain < last_gain / 2:
            break
        point, last_score, last_gain = point + step, score, gain
    return best


def _newton_step(score: Floats, information: Floats) -> tuple[Floats, bool, float]:
    """The step, whether the likelihood is concave here, and the gain that the step promises."""
    if not len(score):
        return score, True, 0.0
    if not np.isfinite(information).all():
        return np.zeros_like(score), False, 0.0
    _, step, failed = lapack.dposv(information, score)
    if failed:  # still go uphill, by taking every curvature as positive
        values, vectors = np.linalg.eigh(information)
        step = vectors @ (score @ vectors / np.maximum(np.abs(values), 1e-10 * np.abs(values).max() + 1e-300))
    return step, not failed, float(score @ step)
