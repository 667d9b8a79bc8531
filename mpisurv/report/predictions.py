"""A file of predictions, and the note that goes with it."""

import codecs
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from mpisurv.data.blocks import Sample
from mpisurv.errors import InputError, counted, listed, writing
from mpisurv.job import progress
from mpisurv.job.output import Output
from mpisurv.job.scratch import in_scratch, scratch_file
from mpisurv.model.bands import why_no_band
from mpisurv.model.model import Model
from mpisurv.model.predictions import Question
from mpisurv.parallel.comm import Comm
from mpisurv.report.formats import Columns, write_csv_lines
from mpisurv.report.images import slice_keys, slice_note
from mpisurv.report.layout import left_out_rows, line, lines, paragraph, warning_list
from mpisurv.report.numbers import number
from mpisurv.report.report import Report
from mpisurv.wording import option

SENT_BYTES = 8 << 20  # at once


def write_predictions(target: Output, batches: Iterable[Columns], rows: int, comm: Comm) -> None:
    """From each rank's batches, which have so many rows in all. Collective.

    Spelling the numbers is most of the work, so all ranks do it at once. Rank 0 then appends the others' lines.
    """
    is_first = bool(comm.before(rows, "sum") == 0)

    def write_own(file: IO[bytes]) -> None:
        write_csv_lines(codecs.getwriter("utf-8")(file), batches, with_header=is_first)
        file.flush()

    if comm.is_root:
        with target.staged() as draft, draft.open("wb") as file:
            write_own(file)
            _append_in_turn(file, comm)
        return
    with scratch_file() as own:
        with writing(in_scratch("a rank's predictions")):
            write_own(own)
        _append_in_turn(own, comm)


def _append_in_turn(file: IO[bytes], comm: Comm) -> None:
    """To rank 0's file, all that the others' hold. Collective."""
    sizes = comm.collect(file.tell())
    if not comm.is_root:
        file.seek(0)
    for sender in range(1, comm.size):
        for start in range(0, sizes[sender], SENT_BYTES):
            file.writelines(comm.to_root(file.read(SENT_BYTES) if sender == comm.rank else b""))
            progress.advance(sum(sizes[:sender]) + start, sum(sizes))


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
