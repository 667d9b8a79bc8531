"""Commands that fit a model or use one."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mpisurv.averaging.methods import CANDIDATES, RECIPES, CandidateRule, Settings
from mpisurv.cli.job import Job
from mpisurv.cli.options import Candidates, Criterion, Data, Folder, Force, ModelPath, Phi, times
from mpisurv.design.images import ImageOptions
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError, listed
from mpisurv.job.output import Output

if TYPE_CHECKING:
    from mpisurv.model.model import Model


def average(
    job: Job,
    table: TableOptions,
    data: Data,
    method: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(RECIPES)}.")] = "bj",
    candidates: Candidates = None,
    criterion: Criterion = None,
    phi: Phi = 2.0,
    blocks: Annotated[int | None, Option(metavar="K", help="Blocks of rows. Default: one for each rank.")] = None,
    rounds: Annotated[int | None, Option(metavar="L", help="GEI rounds: 6 as published, else as needed.")] = None,
    horizon: Annotated[float | None, Option(metavar="H", help="Model the time capped at H.")] = None,
    censoring_curve: Annotated[str, Option(metavar="global|block", help="Where IPC weights come from.")] = "global",
    as_published: Annotated[bool, Option("--as-published", help="Follow the paper, without our repairs.")] = False,
    output: Folder = None,
    force: Force = False,
) -> int:
    """Fit a model-averaged accelerated failure time regression."""
    from mpisurv.averaging import pipeline
    from mpisurv.report.fit import fit_report
    from mpisurv.tables.loading import open_data

    rule, table = candidate_rule(job, candidates, table)
    settings = Settings(method, rule, criterion, phi, rounds, horizon, censoring_curve, as_published)
    folder = job.result_folder("fit", output, force, data)
    with open_data(data, table, job.comm, blocks=blocks) as rows:
        fit = pipeline.average(rows, settings)
    return job.deliver(lambda: fit_report(fit), folder)


def predict(
    job: Job,
    table: TableOptions,
    pictures: ImageOptions | None,
    model: ModelPath,
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.csv", help="The file to write.")],
    at: Annotated[list[str] | None, Option(metavar="T,...", help="Also give survival at these times.")] = None,
    force: Force = False,
) -> None:
    """Predict for each row: the linear predictor, the median time, and survival at chosen times."""
    from mpisurv.job import progress
    from mpisurv.model.file import model_path
    from mpisurv.model.predictions import predictions
    from mpisurv.report.formats import write_csv
    from mpisurv.report.predictions import prediction_report
    from mpisurv.tables.loading import data_files, open_data

    labelled = times(at)
    target = job.reserve(Output(output, force), [model_path(model), *(data_files(data) if job.comm.is_root else ())])
    fitted = usable_model(job, model, table)
    with (
        open_data(data, table, job.comm, outcomes=False, like=fitted.schema, images=pictures) as rows,
        progress.stage("predicting"),
    ):
        columns = predictions(fitted, rows, labelled)
        if job.comm.is_root:
            with target.staged() as draft:
                write_csv(draft, columns)
        else:
            list(columns)  # sends this rank's rows; yields none
    job.deliver(lambda: prediction_report(fitted, rows.sample, output, labelled, bool(table.entry)))


def usable_model(job: Job, path: Path, table: TableOptions) -> "Model":
    from mpisurv.model.file import load_model

    if table.covariates is not None or table.exclude or table.categorical:
        raise InputError("The model fixes the covariates, so leave out --covariates, --exclude and --categorical.")
    [model] = job.comm.broadcast([load_model(path)] if job.comm.is_root else [])
    if not model.converged:
        raise InputError(f"The fit in {path} did not converge, so it cannot predict. Its summary.json says why.")
    return model


def candidate_rule(job: Job, candidates: str | None, table: TableOptions) -> tuple[CandidateRule | None, TableOptions]:
    """--candidates as a rule. The covariates default to the terms that a file names."""
    from mpisurv.averaging.candidates import read_models

    if candidates is None or candidates in CANDIDATES:
        return candidates, table
    if job.comm.is_root and not Path(candidates).is_file():
        raise InputError(f"--candidates must be one of {listed(CANDIDATES)} or a file, and {candidates!r} is neither.")
    models = job.comm.broadcast(read_models(Path(candidates)) if job.comm.is_root else ())
    terms = tuple({name.casefold(): name for model in models for name in model}.values())
    return models, replace(table, covariates=terms) if table.covariates is None else table
