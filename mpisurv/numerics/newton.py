"""Newton's method with step halving, for log-likelihoods in standardised coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from scipy.linalg import lapack

from mpisurv.arrays import Bools, Floats
from mpisurv.job import progress
from mpisurv.numerics.quadratic import first_dependent
from mpisurv.parallel.comm import Comm

MAX_STEPS, MAX_HALVINGS = 60, 40
SMALL_STEP = 1e-6  # the step after one this small is of the order of its square
SMALL_DRIFT = 1e-5  # of a variance, over the last step, which is taken without a new information
FLAT = 1e-8  # a gain in log-likelihood too small to matter
NOISY_STEP = 1e-3  # accepted instead once the gains are flat twice running, when only rounding is left
LEVELLING = 1e-6  # near a maximum, a step that gains less than this leaves the variances as they were
SWELLING = 1.5  # on the way to infinity, each step multiplies a variance by about e
LONG_STEP = 1e-3  # as a share of the coordinate itself
OVERSHOOT = 1e3  # a step that multiplies a variance by this has leapt to where the likelihood shows no way back
CLOSING = 1e-4  # after a step that leaves this share of the gain, the information has hardly changed
FAR = 10  # a fit that stalls out here, in standard deviations, has run away until the arithmetic failed


class Evaluation(Protocol):
    @property
    def log_likelihood(self) -> float: ...

    def derivatives(self) -> tuple[Floats, Floats]:
        """The score and the information. Asked for only where the likelihood has not fallen."""


class Scored(Evaluation, Protocol):
    def score(self) -> Floats:
        """It costs p a row, where the information costs p^2."""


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


@dataclass(frozen=True)
class _Position(Generic[E]):
    """A point, and Newton's step from it, as rank 0 sees it."""

    point: Floats
    evaluation: E
    information: Floats
    step: Floats
    concave: bool
    gain: float
    variances: Floats

    @classmethod
    def at(cls, point: Floats, evaluation: E, comm: Comm) -> Self:
        """Collective."""
        score, information = evaluation.derivatives()
        outlook = comm.broadcast((*_newton_step(score, information), _variances(information)))
        return cls(point, evaluation, information, *outlook)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")  # a step too far is refused by its value
def maximise(
    evaluate: Callable[[Floats], E], start: Floats, comm: Comm, check: Callable[[Floats], None] | None = None
) -> Maximum[E]:
    """Collective: rank 0 takes every decision. `check` sees the first information matrix."""
    with progress.stage("step 1"):
        here = _Position.at(start, evaluate(start), comm)
    if check:
        check(here.information)
    running = np.zeros(len(start), bool)
    flat_steps = 0
    drift = 0.0
    for steps in range(1, MAX_STEPS + 1):
        flat_steps = flat_steps + 1 if here.gain < FLAT else 0
        is_steady = flat_steps > 1 or not drift > SMALL_DRIFT
        if flat_steps and is_steady and not running.any() and _has_settled(here, flat_steps, comm):
            return Maximum(here.point + here.step, here.evaluation, here.information, here.step, steps, True, running)
        # A wild value on a censored row looks like a runaway until it is shaken off, so go on while steps gain.
        if flat_steps == 3 or steps == MAX_STEPS:
            break
        with progress.stage(f"step {steps + 1}"):
            ahead = _advance(evaluate, here, comm)
        if ahead is None:
            break
        running = _running(ahead, here.variances)
        drift = _drift(ahead, here)
        here = ahead
    unbounded = running if running.any() else np.abs(here.point) > FAR
    return Maximum(here.point, here.evaluation, here.information, 0 * here.step, steps, False, unbounded)


def _advance(evaluate: Callable[[Floats], E], here: _Position[E], comm: Comm) -> _Position[E] | None:
    """Newton's step, halved until it neither loses nor overshoots. Collective."""
    height = here.evaluation.log_likelihood
    for halvings in range(MAX_HALVINGS):
        point = here.point + here.step / 2**halvings
        trial = evaluate(point)
        if comm.broadcast(trial.log_likelihood >= height - 1e-12 * abs(height)):
            ahead = _Position.at(point, trial, comm)
            if not (ahead.variances > OVERSHOOT * here.variances).any():
                return ahead
    return None


def _drift(here: _Position[E], before: _Position[E]) -> float:
    """The share by which a variance would change over the next step, at the rate of the last.

    A wild value makes the information change far faster than the point does.
    """
    change = np.abs(here.variances / before.variances - 1).max(initial=0)
    return float(change * np.linalg.norm(here.step) / np.linalg.norm(here.point - before.point))


def _has_settled(here: _Position[E], flat_steps: int, comm: Comm) -> bool:
    """Collective."""
    relative = np.abs(here.step) / np.maximum(np.abs(here.point), 1)
    small = relative.max(initial=0) < (SMALL_STEP if flat_steps < 2 else NOISY_STEP)
    return bool(small) and here.concave and not comm.broadcast(first_dependent(here.information))


def _running(here: _Position[E], last_variances: Floats) -> Bools:
    """The coordinates along which the likelihood only levels off.

    There it is like -exp(-b): each step adds 1 to b, and divides the gain and the information by e. At a maximum
    the gain vanishes too, but the information stays. Only ratios are compared, since in standard deviations
    the steps of a covariate that few rows carry are tiny.
    """
    swelling = here.variances > SWELLING * last_variances
    moving = np.abs(here.step) > LONG_STEP * np.abs(here.point)
    return swelling & moving & (here.gain < LEVELLING)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def approach(evaluate: Callable[[Floats], Scored], point: Floats, least: float, comm: Comm) -> Floats | None:
    """A start for `maximise`, from a point near the maximum: two Newton steps that share one information matrix.

    None if the log-likelihood at that point is below `least`. Collective.
    """
    here = evaluate(point)
    height = here.log_likelihood
    if not comm.broadcast(height >= least):
        return None
    score, information = here.derivatives()
    del here  # which may be as long as the data
    step, _, gain = comm.broadcast(_newton_step(score, information))
    ahead = evaluate(point + step)
    if not comm.broadcast(ahead.log_likelihood >= height - 1e-12 * abs(height)):
        return point
    next_step, _, next_gain = comm.broadcast(_newton_step(ahead.score(), information))
    return point + step + next_step if next_gain < CLOSING * gain else point + step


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


def _variances(information: Floats) -> Floats:
    """The diagonal of the inverse, with every curvature taken as positive, and as no less than rounding."""
    if not len(information) or not np.isfinite(information).all():
        return np.full(len(information), np.inf)
    factor, failed = lapack.dpotrf(information)
    if not failed:
        return np.square(lapack.dtrtri(factor)[0]).sum(axis=1)
    values, vectors = np.linalg.eigh(information)
    return vectors**2 @ (1 / np.maximum(np.abs(values), 1e-16 * np.abs(values).max() + 1e-300))
