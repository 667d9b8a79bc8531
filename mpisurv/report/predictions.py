"""The note that goes with a file of predictions."""

from pathlib import Path

from mpisurv.data.blocks import Sample
from mpisurv.errors import InputError, counted, listed
from mpisurv.model.bands import why_no_band
from mpisurv.model.model import Model
from mpisurv.model.predictions import Question
from mpisurv.report.images import slice_keys, slice_note
from mpisurv.report.layout import left_out_rows, line, lines, paragraph, warning_list
from mpisurv.report.numbers import number
from mpisurv.report.report import Report
from mpisurv.wording import option


def prediction_report(model: Model, sample: Sample, output: Path, question: Question) -> Report:
    notes = [*_notes(model, question), *sample.notes]
    warnings = [*_warnings(model, question), *sample.warnings]
    wrote = line(f"Wrote predictions for {counted(sample.rows, 'row')} to {output}.")
    sliced = paragraph(slice_note(model.schema.image))
    blocks = (lines(wrote, left_out_rows(sample.left_out), sliced, *map(paragraph, notes)), warning_list(warnings))
    document = {
        "method": model.method,
        "output": str(output),
        "rows": sample.rows,
        "left_out": sample.left_out,
        "notes": notes,
        "ranks": sample.ranks,
        **slice_keys(model.schema.image),
    }
    return Report(blocks, document, warnings)


def _notes(model: Model, question: Question) -> list[str]:
    notes = [f"linear_predictor estimates {model.target}."]
    if offset := model.schema.options.offset:
        notes[0] += f" It includes the offset {offset!r}."
    if not model.has_curves:
        return [*notes, "There are no times or risks, since the model has too many strata to keep their baselines."]
    if model.schema.causes:
        notes.append(
            f"Risks are absolute: they allow for {listed(model.schema.causes)}, which can come first. Survival is "
            "one minus the risk of the event, and so includes those who have a competing one."
        )
        notes += [competitor.note for competitor in model.competitors if competitor.note]
    if model.competitors and question.at:
        notes.append("event_free_at_T is the chance of no event of any kind.")
    notes.append("median_time is empty where the curve never falls to one half.")
    notes.append(f"median_extrapolated is 1 where it lies past {_follow_up(model)}.")
    if model.spread:
        notes.append("spread is that of log time, over a typical row's. Curves may cross, so rank rows by survival.")
    if question.at:
        band = "Survival's _lower and _upper are the limits of a 95% interval at each time."
        notes.append(why_no_band(model, question.is_conditional) or band)
    if question.mean_to:
        notes.append(
            f"restricted_mean is the area under survival up to {question.mean_to:.15g}. mean_extrapolated is 1 where "
            "that lies past the follow-up, or past the last fall of the row's curve."
        )
    if question.mean_to and model.schema.causes:
        notes.append(_which_mean(model, question))
    if question.is_conditional:
        remaining = "the remaining_ columns count" if question.mean_to else "remaining_median counts"
        notes.append(
            "All are for a row that has had no event up to its given time. "
            f"Times still count from zero, but {remaining} from the given time."
        )
    elif model.schema.options.entry:
        notes.append("Predictions run from time zero, whatever a row's time of entry.")
    return notes


def _which_mean(model: Model, question: Question) -> str:
    own = "remaining_mean" if question.is_conditional else "restricted_mean"
    free = "remaining_event_free_mean" if question.is_conditional else "event_free_mean"
    note = f"{own} is the time without the event itself, which runs on after a competing one."
    if not model.competitors:
        return f"{note} For the time until an event of any kind, fit again without {option('fine_gray', True)}."
    return f"For how long a row lasts until an event of any kind ends it, read {free}. {note}"


def _warnings(model: Model, question: Question) -> list[str]:
    late = [label for label, time in question.at.items() if time > model.follow_up]
    warnings = [f"Survival at {', '.join(late)} is an extrapolation past {_follow_up(model)}."] if late else []
    try:
        model.schema.require_causes(of_model=True)
    except InputError as why:
        warnings.append(f"median_time is empty. {why}")
    return [*warnings, *model.schema.risk_warnings]


def _follow_up(model: Model) -> str:
    return f"the longest follow-up, {number(model.follow_up)}"
