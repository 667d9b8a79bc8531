"""Commands that fit a model or use one."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from mpisurv.averaging.methods import CANDIDATES, CandidateRule
from mpisurv.cli.images import with_steps
from mpisurv.cli.job import Job, command
from mpisurv.cli.options import BlockCount, Data, Folder, Force, ModelPath, times, with_adjusters
from mpisurv.design.image_options import ImageOptions, Preparation
from mpisurv.design.names import folded_name, list_items
from mpisurv.design.options import Given, TableOptions
from mpisurv.errors import InputError, listed
from mpisurv.job.output import Output
from mpisurv.methods import RESIDUALS, Method, function

if TYPE_CHECKING:
    from mpisurv.model.fit import Fit
    from mpisurv.model.model import Model

Residuals = Annotated[bool, Option("--residuals", help="Also write each row's residuals to DIR/residuals.csv.")]


def fitting(method: Method) -> Callable[..., int | None]:
    """The command that fits by this method."""

    def body(
        job: Job,
        table: TableOptions,
        settings: dict[str, Any],
        data: Data,
        pictures: ImageOptions | None = None,
        steps: Preparation = Preparation(),
        blocks: BlockCount = None,
        residuals: Residuals = False,
        output: Folder = None,
        force: Force = False,
    ) -> int:
        from mpisurv.data.ranges import with_ranges
        from mpisurv.model.fit import Detail
        from mpisurv.tables.loading import open_data

        if residuals and not output:
            raise InputError("--residuals needs -o DIR, the folder to write residuals.csv to.")
        if settings.get("candidates") not in (None, *CANDIDATES):
            settings["candidates"] = _listed_models(job, settings["candidates"])
        fitter = method(**settings)
        if residuals and not fitter.uses(RESIDUALS):
            raise InputError("--residuals does not go with --penalty. Leave one out.")
        if blocks and fitter.is_penalised:
            raise InputError("--blocks does not go with --penalty, whose fit pools the rows. Leave one out.")
        table = with_adjusters(table, settings.get("adjust"))
        if table.covariates is None and not table.formula:
            table = replace(table, covariates=fitter.settings.covariates)
        folder = job.result_folder("fit", output, force, data)
        uses = [each.name for each in method.supports]
        images = with_steps(pictures, steps)
        function(method.fit)  # imports are start-up, so they come before the first timed stage
        if job.comm.is_root:
            function(method.report)
        with open_data(
            data,
            table,
            job.comm,
            blocks=blocks,
            log_time=method.log_time,
            narrow=fitter.is_narrow,
            uses=uses,
            images=images,
        ) as rows:
            rows = with_ranges(rows) if output else rows  # only a saved model predicts
            fit = partial(fitter.fit, rows, predicts=bool(output))
            if method.identity:
                with job.resumable(output, lambda: function(method.identity)(rows, fitter.settings)) as checkpoint:
                    result = fit(checkpoint=checkpoint)
            elif output and fitter.uses(RESIDUALS):
                result = fit(detail=Detail.RESIDUALS if residuals else Detail.DIAGNOSTICS)
            else:
                result = fit()
        if residuals and result.residuals and folder:
            return _deliver_with_residuals(job, result, folder)
        return job.deliver(lambda: function(method.report)(result), folder)

    return command(body, method)


def predict(
    job: Job,
    table: TableOptions,
    pictures: ImageOptions | None,
    model: ModelPath,
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.csv", help="The file to write.")],
    at: Annotated[list[str] | None, Option(metavar="T,...", help="Also give survival and risk at these times.")] = None,
    given: Annotated[
        str | None, Option(metavar="T|COL", help="For rows with no event up to this time, or that in this column.")
    ] = None,
    mean_to: Annotated[float | None, Option(metavar="T", help="Also give the mean time, restricted to this.")] = None,
    force: Force = False,
) -> None:
    """Predict for each row: the linear predictor, the median time, and survival and risk at chosen times."""
    from mpisurv.data.ranges import out_of_range
    from mpisurv.job import progress
    from mpisurv.model.file import model_path
    from mpisurv.model.predictions import Question, doubts, predictions, predictor_of
    from mpisurv.model.sparsity import stored_slopes
    from mpisurv.report.predictions import prediction_report, write_predictions
    from mpisurv.tables.loading import input_files, open_data

    since = _time_or_column(given)
    question = Question(times(at), since is not None, mean_to)
    target = job.reserve(Output(output, force), [model_path(model), *(input_files(data) if job.comm.is_root else ())])
    fitted = usable_model(job, model, table)
    if question:
        question.require_answer(fitted)
    with (
        open_data(data, table, job.comm, outcomes=False, like=fitted.schema, images=pictures, given=since) as rows,
        progress.stage("predicting"),
    ):
        far, warnings = out_of_range(rows, fitted.schema, stored_slopes(fitted))
        predictor = predictor_of(fitted, rows)
        warnings += doubts(fitted, rows, predictor, question)
        columns = predictions(fitted, rows, predictor, question, far)
        write_predictions(target, columns, len(rows), job.comm)
    job.deliver(lambda: prediction_report(fitted, rows.warned(*warnings).sample, output, question))


def _time_or_column(given: str | None) -> Given:
    """What reads as a number is one, even if a column has that name."""
    if given is None:
        return None
    try:
        time = float(given)
    except ValueError:
        return given
    if not 0 <= time < math.inf:
        raise InputError("The time of --given must be finite, and not negative.")
    return time


def usable_model(job: Job, path: Path, table: TableOptions) -> "Model":
    from mpisurv.model.file import load_model
    from mpisurv.model.sparsity import trimmed

    [model] = job.comm.broadcast([trimmed(load_model(path))] if job.comm.is_root else [])
    names = model.schema.stored.names
    excluded = set(map(folded_name, list_items(table.exclude, names)))  # an identifier may be
    if table.covariates is not None or table.categorical or excluded & set(map(folded_name, names)):
        raise InputError("The model fixes the covariates, so leave out --covariates, --exclude and --categorical.")
    if not model.converged:
        raise InputError(f"The fit in {path} did not converge, so it cannot predict. Its summary.json says why.")
    return model


def _deliver_with_residuals(job: Job, fit: "Fit", folder: Output) -> int:
    from mpisurv.data.batches import in_row_order
    from mpisurv.report.fit import fit_report
    from mpisurv.report.residuals import with_residuals

    columns = fit.residuals or {}
    batches = in_row_order(
        lambda rows: {name: column[rows] for name, column in columns.items()},
        len(columns["row"]),
        len(columns),
        job.comm,
    )
    status = job.deliver(lambda: with_residuals(fit_report(fit), batches), folder)
    list(batches)  # the other ranks send theirs, as rank 0 writes
    return status


def _listed_models(job: Job, file: str) -> CandidateRule:
    from mpisurv.averaging.candidates import read_models

    if job.comm.is_root and not Path(file).is_file():
        raise InputError(f"--candidates must be one of {listed(CANDIDATES)} or a file, and {file!r} is neither.")
    return job.comm.broadcast(read_models(Path(file)) if job.comm.is_root else ())
