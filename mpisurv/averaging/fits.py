"""Every candidate's coefficients, as an (M, p) matrix: pooled, one-shot or gradient-enhanced.

Block k has the share s_k of the rows, and the loss b' G_k b - 2 c_k' b. In each candidate's own columns:

    pooled              b = (sum of G_k)^-1 (sum of c_k)
    one-shot            b = sum of s_k G_k^-1 c_k
    gradient-enhanced   from a one-shot fit, rounds of  b += sum of s_k (G_k / s_k)^-1 d,  with d = sum of (c_k - G_k b)
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.averaging.candidates import Candidates
from mpisurv.averaging.methods import PUBLISHED_ROUNDS, AveragingSettings
from mpisurv.averaging.treatments import Problem
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import require_events, require_independent
from mpisurv.errors import counted
from mpisurv.job import progress
from mpisurv.model.fit import Remarks
from mpisurv.numerics.quadratic import Quadratic, first_dependent
from mpisurv.parallel.comm import Comm
from mpisurv.wording import by_shuffling, option

TOLERANCE = 1e-24  # on the loss still to gain, as a share of the total sum of squares


@dataclass(frozen=True)
class _Blockwise:
    """The blocks' losses, each known only to the rank that holds it. Every method is one Allreduce."""

    comm: Comm
    candidates: Candidates
    losses: Sequence[Quadratic]
    shares: Sequence[float]
    invertible: Sequence[Floats]  # each block's Gram matrix, repaired if singular

    def one_shot(self, shares: Sequence[float]) -> Floats:
        parts = zip(shares, self.invertible, self.losses, strict=True)
        return self._sum(share * self.candidates.solve(gram, loss.cross) for share, gram, loss in parts if share)

    def descent(self, fits: Floats) -> Floats:
        """d, for each candidate."""
        return self._sum(loss.descent(fits) for loss in self.losses) * self.candidates.columns

    def curvature(self, directions: Floats) -> Floats:
        """The pooled Gram matrix times each candidate's direction."""
        return self._sum(directions @ loss.gram for loss in self.losses) * self.candidates.columns

    def local_steps(self, descent: Floats) -> Floats:
        """The share-weighted mean of the blocks' Newton steps. A block's Gram matrix is its share of the whole."""
        parts = zip(self.shares, self.invertible, strict=True)
        return self._sum(share**2 * self.candidates.solve(gram, descent) for share, gram in parts)

    def _sum(self, local: Iterable[Floats]) -> Floats:
        return self.comm.sum(sum(local, np.zeros(self.candidates.columns.shape)))


def fit_candidates(
    blocks: Blocks, problem: Problem, candidates: Candidates, settings: AveragingSettings, remarks: Remarks
) -> Floats:
    """Collective."""
    kind = settings.parts.fits
    if kind == "pooled":
        return candidates.solve(problem.loss.gram, problem.loss.cross)

    repair = kind != "one-shot" and not settings.as_published
    _require_fittable(blocks, problem, singular_allowed=repair)
    losses = [problem.scaling.least_squares(block.weighted) for block in problem.local_blocks]
    shares = [block.share for block in problem.local_blocks]
    grams = [_made_invertible(loss.gram) if repair else loss.gram for loss in losses]
    blockwise = _Blockwise(blocks.comm, candidates, losses, shares, grams)
    if kind == "gei1":  # which starts from the first block's fit alone
        earlier = int(blocks.comm.before(len(shares), "sum"))
        shares = [float(earlier + index == 0) for index in range(len(shares))]
    start = blockwise.one_shot(shares)
    if kind == "one-shot":
        return start
    if settings.as_published:
        return _plain_rounds(blockwise, problem.loss, start, settings.rounds or PUBLISHED_ROUNDS, remarks)
    ample_rounds = 100 + 10 * len(problem.loss.gram)
    return _conjugate_gradients(blockwise, problem.loss, start, settings.rounds or ample_rounds, remarks)


def _plain_rounds(blockwise: _Blockwise, loss: Quadratic, start: Floats, rounds: int, remarks: Remarks) -> Floats:
    """The paper's iteration, with its sign put right. It diverges when the blocks differ much."""
    fits = start
    for done in range(1, rounds + 1):
        fits = fits + blockwise.local_steps(blockwise.descent(fits))
        remarks.details["rounds"] = done
        progress.advance(done, rounds)
        if blockwise.comm.broadcast(np.abs(fits).max() > 1e20):
            break
    if blockwise.comm.broadcast(np.any(loss.loss(fits) > loss.loss(start) + 1e-10 * loss.offset)):
        remarks.not_converged(
            "The published GEI iteration diverged: a candidate's loss ended above where it started. "
            f"Without {option('as_published')} it always converges."
        )
    return fits


def _conjugate_gradients(blockwise: _Blockwise, loss: Quadratic, fits: Floats, rounds: int, remarks: Remarks) -> Floats:
    """The same messages as a plain round, but the local steps only precondition, so it reaches the pooled fit."""
    descent = blockwise.descent(fits)
    direction = np.zeros_like(fits)
    last_gain = np.ones(len(fits))
    for done in range(rounds + 1):
        step = blockwise.local_steps(descent)
        gain = np.sum(descent * step, axis=1)  # about how far each candidate's loss can still fall
        moving = blockwise.comm.broadcast(gain > TOLERANCE * max(loss.offset, 1.0))
        remarks.details["rounds"] = done
        if not moving.any() or done == rounds:
            break
        direction = step + _ratio(gain, last_gain, moving) * direction
        curvature = blockwise.curvature(direction)
        length = _ratio(gain, np.sum(direction * curvature, axis=1), moving)
        fits = fits + length * direction
        descent -= length * curvature
        last_gain = gain
        progress.advance(np.mean(~moving), 1)
    # Rounds that end early may still be far closer to the pooled fit than it is to the truth.
    if blockwise.comm.broadcast(gain.max() > 1e-4 * loss.variance):
        remarks.not_converged(
            f"GEI had not reached the pooled fit after {counted(rounds, 'round')}. Give more {option('rounds')}."
        )
    return fits


def _ratio(numerator: Floats, denominator: Floats, moving: Bools) -> Floats:
    """(M, 1), and zero for the candidates that have arrived."""
    return np.divide(numerator, denominator, out=np.zeros(len(moving)), where=moving)[:, None]


def _made_invertible(gram: Floats) -> Floats:
    """Give each dependent column the spread that it has in the pooled data. This can only slow the iteration."""
    gram = gram.copy()
    while dependent := first_dependent(gram):
        column, _ = dependent
        gram[column, column] += gram[0, 0]  # the block's weight, since the columns have unit variance
    return gram


def _require_fittable(blocks: Blocks, problem: Problem, singular_allowed: bool) -> None:
    remedy = f"Use a pooled method, such as the default or {option('method', 'full')}"
    remedy += "." if blocks.sample.sites else f"; or fewer {option('blocks')}; or mix the rows{by_shuffling()}."
    for block in problem.local_blocks:
        require_events(block.events.rows, blocks.schema, block.name, remedy)
        if not singular_allowed:
            require_independent(block.events, blocks.schema, f" among the rows with an event in {block.name}", remedy)
