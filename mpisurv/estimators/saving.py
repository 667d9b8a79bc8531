"""Writing a model file or a result folder, which is the same as the command line's."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mpisurv.errors import InputError, require_among
from mpisurv.job.output import FIGURE_FORMATS, HDF5_SUFFIXES, Output, refuse_other_results
from mpisurv.model.file import FILE_NAME, load_model, model_bytes
from mpisurv.report.report import Report

OTHER_FILES = (".pkl", ".pickle", ".joblib", ".json", ".csv", ".html")


def save(
    report: Report, seconds: Mapping[str, float], path: Path, force: bool, figures: str, writes_folder: bool
) -> Sequence[str]:
    """Returns any warnings about the figures.

    Never collective, so that it does no harm to call it on one rank, or on all.
    """
    require_among("`figures`", figures, FIGURE_FORMATS)
    if path.suffix.lower() in HDF5_SUFFIXES:
        if figures != "png":
            raise InputError(f"A model file holds no figures. For {figures} figures, save to a folder.")
        _save_model(report, Output(path, force))
    elif path.suffix.lower() in OTHER_FILES:
        raise InputError(f"{path} would be a folder. A model file ends in .h5, and a pickle is made with `pickle`.")
    elif not report.figures:
        raise InputError("A loaded model has no report. Save it to a path that ends in .h5.")
    elif writes_folder:
        kind = _kind(report)
        refuse_other_results(kind, path)
        output = Output.results(kind, path, force, figures)
        output.check()
        with output.staged() as draft:
            written = report.write(draft, seconds, figures)
        return written.warnings[len(report.warnings) :]
    return []


def _kind(report: Report) -> str:
    if FILE_NAME in report.files:
        return "fit"
    return "scan" if "scan.csv" in report.files else "Kaplan-Meier estimate"


def _save_model(report: Report, output: Output) -> None:
    """The very same model may be there already, as when another rank was quicker."""
    if FILE_NAME not in report.files:
        raise InputError("A Kaplan-Meier estimate or a scan has no model file. Save it to a folder.")
    content = None
    try:
        with output.staged() as draft:
            report.files[FILE_NAME](draft)
            content = draft.read_bytes()
    except InputError:
        if not _holds(output.path, content):
            raise


def _holds(path: Path, content: bytes | None) -> bool:
    """Written afresh for the comparison, so that where each came from does not count."""
    try:
        return path.is_file() and model_bytes(load_model(path)) == content
    except InputError:
        return False
