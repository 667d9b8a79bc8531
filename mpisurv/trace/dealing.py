"""The separate fits of a trace regression: dealt out to ranks, and kept in a checkpoint."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mpisurv.arrays import Array, Bools, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import Folds
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.job.checkpoint import Checkpoint, Codec
from mpisurv.metrics.gehan import gehan_loss
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.penalised.search import all_results, own_share
from mpisurv.settings import TraceSettings
from mpisurv.trace.path import Coefficients, TracePath
from mpisurv.trace.pixels import Unfolding

T = TypeVar("T")


class Course(NamedTuple):
    unfolding: Unfolding
    strengths: Floats  # falling, from an infinite one


@dataclass(frozen=True)
class FoldFits:
    """For each strength, the first of which leaves the images out."""

    predictions: Floats  # (strengths, this rank's held-out rows)
    thetas: Floats  # (strengths, pixels)
    losses: Floats


@dataclass(frozen=True)
class FinalFit:
    coefficients: Coefficients
    rank: int
    iterations: int
    closed: bool  # its duality gap
    settled: bool  # its imputation


@dataclass(frozen=True)
class Cohort:
    """Every method is collective, over the ranks of the blocks and over the `sharers`."""

    blocks: Blocks
    images: Floats  # (this rank's rows, pixels)
    folds: Folds
    settings: TraceSettings
    checkpoint: Checkpoint
    sharers: Comm = SERIAL  # ranks that each hold all the rows, and so take whole fits

    def gathered(self) -> Self:
        comm = self.blocks.comm
        folds = replace(self.folds, membership=comm.concatenate(self.folds.membership))
        images = comm.concatenate(self.images)
        return replace(self, blocks=self.blocks.gathered(), images=images, folds=folds, sharers=comm)

    def path(self, unfolding: Unfolding, chosen: Bools | None = None) -> TracePath:
        chosen = np.ones(len(self.blocks), bool) if chosen is None else chosen
        return TracePath(self.blocks, self.images, chosen, unfolding, self.settings)

    def fold_fits(self, courses: Sequence[Course]) -> list[list[FoldFits]]:
        """For each course, each fold's."""
        count = len(self.folds.names)
        tasks = [(*course, fold) for course in courses for fold in range(count)]
        found = all_results([self._fold_fit(*task) for task in own_share(tasks, self.sharers)], self.sharers)
        return [found[start : start + count] for start in range(0, len(found), count)]

    def final_fits(self, courses: Sequence[Course]) -> list[FinalFit]:
        """To all rows, at the last strength of each course."""
        own = [
            self._kept(f"{unfolding.axis} all", partial(self._final_fit, unfolding, strengths), FINAL)
            for unfolding, strengths in own_share(courses, self.sharers)
        ]
        return all_results(own, self.sharers)

    def _kept(self, name: str, work: Callable[[], T], codec: Codec[T]) -> T:
        return self.checkpoint.unit(name, work, codec, self.blocks.comm.is_root)

    def _fold_fit(self, unfolding: Unfolding, strengths: Floats, fold: int) -> FoldFits:
        work = partial(self._path_without, unfolding, strengths, fold)
        fits = self._kept(f"{unfolding.axis} {fold} {len(strengths)}", work, PATH)
        held = self.folds.membership == fold
        test = self.blocks.select(held)
        images = self.images[held]
        predictions = np.array([fit.fitted(test, images) for fit in fits])
        losses = [gehan_loss(test.outcomes.logged().minus(fitted), test.comm).value for fitted in predictions]
        return FoldFits(predictions, np.array([fit.theta for fit in fits], np.float32), np.array(losses))

    def _path_without(self, unfolding: Unfolding, strengths: Floats, fold: int) -> list[Coefficients]:
        name = self.folds.names[fold]
        with progress.stage(name if unfolding.axis is None else f"axis {unfolding.axis}, {name}"):
            try:
                with self.blocks.comm.together():
                    path = self.path(unfolding, self.folds.membership != fold)
            except InputError as error:
                raise InputError(f"Cross-validation fails when {name} is held out. {error}") from error
            fits = []
            for done, strength in enumerate(strengths, 1):
                path.advance(strength)
                fits.append(path.coefficients())
                progress.advance(done, len(strengths))
            return fits

    def _final_fit(self, unfolding: Unfolding, strengths: Floats) -> FinalFit:
        path = self.path(unfolding)
        for done, strength in enumerate(strengths, 1):
            closed = path.advance(strength, final=done == len(strengths))
            progress.advance(done, len(strengths))
        return FinalFit(path.coefficients(), path.rank, path.iterations, closed, path.settled)


def _as_bytes(arrays: Iterable[ArrayLike]) -> bytes:
    content = io.BytesIO()
    np.savez(content, *arrays)
    return content.getvalue()


def _arrays(content: bytes) -> list[Array]:
    return list(np.load(io.BytesIO(content)).values())


def _final_bytes(fit: FinalFit) -> bytes:
    coefficients, *facts = astuple(fit)
    return _as_bytes([*coefficients, facts])


def _final_from(content: bytes) -> FinalFit:
    *coefficients, facts = _arrays(content)
    return FinalFit(Coefficients(*coefficients), *facts.tolist())  # type: ignore[arg-type]


PATH = Codec[list[Coefficients]](
    lambda fits: _as_bytes(zip(*map(astuple, fits), strict=True)),
    lambda content: list(map(Coefficients, *_arrays(content))),
)
FINAL = Codec(_final_bytes, _final_from)
