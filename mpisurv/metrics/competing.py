"""Whether scores can judge absolute risks. Where they cannot, they take competing events as censored, and say so."""

from dataclasses import dataclass, replace
from typing import Self

from mpisurv.data.blocks import Blocks
from mpisurv.errors import InputError
from mpisurv.model.model import FINE_GRAY, Model
from mpisurv.wording import command, option

CONCORDANCES = "The concordances are cause-specific: they take any competing event as censored."


@dataclass(frozen=True)
class Footing:
    """A model and the rows to score it on, such that its predictions and their outcomes mean the same."""

    model: Model
    blocks: Blocks
    has_times: bool  # whether there can be scores at a time
    note: str

    @classmethod
    def of(cls, model: Model, blocks: Blocks, needs_times: bool) -> Self:
        if needs_times:
            model.schema.require_causes(of_model=True)
            blocks.schema.require_causes()
        alone = replace(model, competitors=(), ranking_time=None)  # the event's own curve, which is cause-specific
        if model.schema.causes_unclear or blocks.schema.causes_unclear:
            return cls(alone, cause_specific(blocks), False, unclear_note())
        if not model.has_curves:
            return cls(alone, cause_specific(blocks), False, CONCORDANCES if blocks.schema.causes else "")
        if not (model.schema.causes and blocks.schema.has_lost_causes):
            is_noted = blocks.outcomes.competing is not None or model.competitors
            return cls(model, blocks, True, absolute_note(model.ranking_time) if is_noted else "")

        lost = "These rows are from a file of format version 1, which stores competing events as censored"
        remedy = f"To score absolute risks, run {command('convert')} on its table again."
        if model.method != FINE_GRAY:
            return cls(alone, blocks, True, f"{lost}, so every score is of the cause-specific curve. {remedy}")
        if needs_times:
            raise InputError(f"{lost}, and a Fine-Gray model predicts only absolute risks. {remedy}")
        return cls(alone, blocks, False, f"{lost}. {CONCORDANCES} {remedy}")


def cause_specific(blocks: Blocks) -> Blocks:
    """With any competing events as censored."""
    schema, outcomes = replace(blocks.schema, causes=()), replace(blocks.outcomes, competing=None)
    return replace(blocks, schema=schema, outcomes=outcomes)


def unclear_note() -> str:
    return f"{CONCORDANCES} The Brier score, AUC and calibration need {option('censored_value')}."


def absolute_note(ranking_time: float | None) -> str:
    note = "The scores are of the absolute risk: a row that a competing event ended is known never to have the event."
    if ranking_time is None:
        return note
    return f"{note} The concordances rank rows by their risk at {ranking_time:.15g}."
