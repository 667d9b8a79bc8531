"""What may be asked of a model, and the answers for every row, a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

import numpy as np

from mpisurv.arrays import Array, Bools, Floats
from mpisurv.data.batches import BATCH_CELLS
from mpisurv.data.blocks import Blocks
from mpisurv.design.schema import MAX_STRATA
from mpisurv.errors import InputError, counted
from mpisurv.job import progress
from mpisurv.model.bands import survival_band, why_no_band
from mpisurv.model.curves import ParametricCurve, Predictor
from mpisurv.model.model import FINE_GRAY, Model
from mpisurv.wording import option

PAST_THE_END = "past the end of its curve"
UNSEEN = 0.01  # of the follow-up; an earlier first entry leaves too little unseen to mention

Tile = tuple[slice, Floats]


@dataclass(frozen=True)
class Question:
    """What is wanted besides the linear predictor and the median."""

    at: Mapping[str, float] = field(default_factory=dict)  # each time, by its label
    is_conditional: bool = False  # on each row's having had no event up to a given time
    mean_to: float | None = None

    def __bool__(self) -> bool:
        return bool(self.at) or self.is_conditional or self.mean_to is not None

    def require_answer(self, model: Model) -> None:
        if not model.has_curves:
            raise InputError(
                f"With more than {MAX_STRATA:,} strata, the model holds no baseline hazards, and so no curves or "
                "medians. Ask only for the linear predictor."
            )
        model.schema.require_causes(of_model=True)
        if self.is_conditional and model.method == FINE_GRAY:
            raise InputError(
                f"A Fine-Gray model does not know the chance of no event of any kind, which {option('given')} needs. "
                f"Fit again without {option('fine_gray', True)}: that model gives absolute risks too."
            )
        if self.mean_to is None:
            return
        if not 0 < self.mean_to < np.inf:
            raise InputError(f"{option('mean_to')} must be a positive number, not {self.mean_to:g}.")
        if self.mean_to > model.follow_up and not isinstance(model.curve, ParametricCurve):
            raise InputError(
                f"This model's curves end with the longest follow-up, so {option('mean_to')} can be at most "
                f"{model.follow_up:.15g}. Only a parametric model reaches further."
            )


def predictor_of(model: Model, blocks: Blocks) -> Predictor:
    """For rows without outcomes, whose entries are any times that they are given to have passed. Collective."""
    return replace(model.predictor(blocks), given=blocks.outcomes.entry)


def doubts(model: Model, blocks: Blocks, predictor: Predictor, question: Question) -> list[str]:
    """About where these rows' curves start. Collective."""
    found = []
    count, first = blocks.find(model.past_the_end(predictor))
    if count:
        found.append(
            f"In {counted(count, 'row')}, first {first}, the given time is {PAST_THE_END}: the fit saw no event so "
            "late for such a row. Those predictions are empty."
        )
    if question.mean_to and (count := blocks.find(predictor.since >= question.mean_to)[0]):
        found.append(
            f"In {counted(count, 'row')}, the given time is already past that of {option('mean_to')}, so the "
            "restricted mean leaves no time remaining."
        )
    if model.first_entry > UNSEEN * model.follow_up:
        count, _ = blocks.find(predictor.since < model.first_entry)
        remedy = "" if model.method == FINE_GRAY else f" Start them from then on, with {option('given')}."
        if count:
            found.append(
                f"The fit saw no row before time {model.first_entry:.6g}, and so knows nothing of the risk up to "
                f"then. The curves of {counted(count, 'row')} start earlier.{remedy}"
            )
    return found


def predictions(
    model: Model, blocks: Blocks, predictor: Predictor, question: Question, far: Bools
) -> Iterator[dict[str, Array]]:
    """Batches of columns, for this rank's rows. Collective, before the first.

    `far` marks the rows that are out of the model's range.
    """
    labels = blocks.labels()
    times = list(question.at.values())
    width = 5 + len(times) * (4 + len(model.competitors))  # about as many columns as there will be
    step = max(1, BATCH_CELLS // width)
    has_band = bool(times) and not why_no_band(model, question.is_conditional)
    tiles = _in_batches(model.in_terms(blocks).tiles(), step) if has_band else iter(())

    def columns(batch: slice) -> dict[str, Array]:
        rows = predictor[batch]
        found = {name: column[batch] for name, column in labels.items()}
        found["linear_predictor"] = rows.linear
        risks = model.risks(rows, times) if times and model.competitors else None
        if model.has_curves:
            survival = model.survival(rows, times) if risks is None else 1 - risks[:, 0]
            median = np.full(len(rows), np.nan) if model.schema.causes_unclear else model.median(rows)
            found["median_time"] = median
            found["median_extrapolated"] = (median > model.follow_up).astype(np.int8)
            found |= _by_time("survival", survival, question.at)
        if rows.spread is not None:
            found["spread"] = rows.spread
        if model.schema.ranges is not None:
            found["out_of_range"] = far[batch].astype(np.int8)
        if times:
            found |= _by_time("risk", 1 - survival, question.at)
        if has_band:
            lower, upper = band(model, next(tiles), predictor, times)
            for at, label in enumerate(question.at):
                found |= {f"survival_at_{label}_lower": lower[:, at], f"survival_at_{label}_upper": upper[:, at]}
        if risks is not None:
            found |= _by_time("event_free", event_free(risks), question.at)
            for cause, competitor in enumerate(model.competitors, 1):
                found |= _by_time(f"risk_of_{competitor.cause}", risks[:, cause], question.at)
        return found | _durations(model, rows, question, median) if question else found

    for start in range(0, len(blocks), step):
        yield columns(slice(start, start + step))
        progress.advance(min(start + step, len(blocks)), len(blocks))


def band(
    model: Model, tiles: Iterable[Tile], predictor: Predictor, times: Sequence[float] | Floats
) -> tuple[Floats, Floats]:
    """The lower and upper limits of survival, (rows, times), in the rows of these tiles, for a model that has them."""
    found = [np.empty((2, 0, len(times)))]
    for rows, x in tiles:
        some = predictor[rows]
        limits = np.array(survival_band(model, x, some, times, some.given))
        limits[:, model.past_the_end(some)] = np.nan
        found.append(limits)
    lower, upper = np.concatenate(found, axis=1)
    return lower, upper


def event_free(risks: Floats) -> Floats:
    """From every cause's risk, (rows, causes, times)."""
    return np.maximum(1 - risks.sum(axis=1), 0)


def _durations(model: Model, rows: Predictor, question: Question, median: Floats) -> dict[str, Array]:
    found: dict[str, Array] = {}
    if end := question.mean_to:
        found["restricted_mean"] = model.restricted_mean(rows, end)
        found["mean_extrapolated"] = _is_extrapolated(model, rows, end).astype(np.int8)
        if model.competitors:
            found["event_free_mean"] = model.event_free_mean(rows, end)
    if rows.given is not None:
        found["given"] = rows.given
        found["remaining_median"] = median - rows.given
        if end:
            found["remaining_mean"] = np.maximum(found["restricted_mean"] - rows.given, 0)
        if end and model.competitors:
            found["remaining_event_free_mean"] = np.maximum(found["event_free_mean"] - rows.given, 0)
        found["reason"] = np.full(len(rows), "", object)
        found["reason"][model.past_the_end(rows)] = PAST_THE_END
    return found


def _is_extrapolated(model: Model, rows: Predictor, end: float) -> Bools:
    """Whether the `end` is past the follow-up, or a row's curve is carried level from its last fall to there."""
    near_the_end = replace(rows, given=np.full(len(rows), np.nextafter(end, 0)))
    is_level = model.past_the_end(near_the_end) & np.isfinite(model.curve.behind(near_the_end))
    return (is_level | (end > model.follow_up)) & ~model.past_the_end(rows)


def _by_time(name: str, values: Floats, labels: Iterable[str]) -> dict[str, Array]:
    """A column for each time, from (rows, times)."""
    return {f"{name}_at_{label}": column for label, column in zip(labels, values.T, strict=True)}


def _in_batches(tiles: Iterator[Tile], step: int) -> Iterator[Iterator[Tile]]:
    """The tiles of each batch of so many rows, cut where two batches meet."""

    def pieces() -> Iterator[Tile]:
        for rows, x in tiles:
            edges = [rows.start, *range((rows.start // step + 1) * step, rows.stop, step), rows.stop]
            for start, stop in pairwise(edges):
                yield slice(start, stop), x[start - rows.start : stop - rows.start]

    return (batch for _, batch in groupby(pieces(), lambda tile: tile[0].start // step))
