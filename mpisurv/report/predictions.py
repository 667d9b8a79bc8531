"""The note that goes with a file of predictions."""

from collections.abc import Mapping
from pathlib import Path

from mpisurv.data.blocks import Sample
from mpisurv.errors import counted
from mpisurv.model.model import Model
from mpisurv.report.layout import left_out_rows, line, lines, paragraph, warning_list
from mpisurv.report.numbers import number
from mpisurv.report.report import Report


def prediction_report(model: Model, sample: Sample, output: Path, at: Mapping[str, float], entry_given: bool) -> Report:
    follow_up = f"the longest follow-up, {number(model.follow_up)}"
    notes = [f"linear_predictor estimates {model.target}."]
    if offset := model.schema.options.offset:
        notes[0] += f" It includes the offset {offset!r}."
    if model.has_curves:
        notes.append("median_time is empty where the curve never falls to one half.")
        notes.append(f"median_extrapolated is 1 where it lies past {follow_up}.")
    else:
        notes.append("There are no times or risks, since the model has too many strata to keep their baselines.")
    if model.spread:
        notes.append("spread is that of log time, over a typical row's. Curves may cross, so rank rows by survival.")
    if model.schema.options.entry or entry_given:
        notes.append(
            "Predictions run from time zero. Given entry at E, survival to T is survival_at_T / survival_at_E."
        )
    late = [label for label, time in at.items() if time > model.follow_up]
    warnings = [f"Survival at {', '.join(late)} is an extrapolation past {follow_up}."] if late else []
    warnings += [*model.schema.risk_warnings, *sample.warnings]
    wrote = line(f"Wrote predictions for {counted(sample.rows, 'row')} to {output}.")
    blocks = (lines(wrote, left_out_rows(sample.left_out), *map(paragraph, notes)), warning_list(warnings))
    document = {
        "method": model.method,
        "output": str(output),
        "rows": sample.rows,
        "left_out": sample.left_out,
        "ranks": sample.ranks,
    }
    return Report(blocks, document, warnings)
