"""Commands that measure how well models predict."""

import math
from typing import Annotated

from typer import Option

from mpisurv.cli.images import with_steps
from mpisurv.cli.job import Job
from mpisurv.cli.models import usable_model
from mpisurv.cli.options import BlockCount, Data, Folder, Force, ModelPath, Seed, split, times, with_adjusters
from mpisurv.design.image_options import ImageOptions, Preparation
from mpisurv.design.options import TableOptions
from mpisurv.methods import BLOCKS, CAPABILITIES, STRATA, trainers
from mpisurv.rivals import asked_for, rivals

MAX_TIMES = 20
FOLDS = 5
At = Annotated[list[str] | None, Option(metavar="T,...", help="Times for the Brier score, AUC and calibration.")]


def score(
    job: Job,
    table: TableOptions,
    pictures: ImageOptions | None,
    model: ModelPath,
    data: Data,
    at: At = None,
    horizon: Annotated[
        float | None, Option(metavar="H", help="Uno's concordance and the integrated Brier score run up to H.")
    ] = None,
    output: Folder = None,
    force: Force = False,
) -> None:
    """Score a model: concordance and, at chosen times, the Brier score, AUC and calibration."""
    from mpisurv.data.ranges import out_of_range
    from mpisurv.metrics import scoring
    from mpisurv.model.file import model_path
    from mpisurv.model.sparsity import stored_slopes
    from mpisurv.report.scores import scores_report
    from mpisurv.tables.loading import open_data

    labelled = times(at, MAX_TIMES)
    folder = job.result_folder("scoring", output, force, [model_path(model), *data])
    fitted = usable_model(job, model, table)
    with open_data(data, table, job.comm, like=fitted.schema, images=pictures) as rows:
        _, warnings = out_of_range(rows, fitted.schema, stored_slopes(fitted))
        scores = scoring.score(fitted, rows.warned(*warnings), labelled, math.inf if horizon is None else horizon)
    job.deliver(lambda: scores_report(scores), folder)


def compare(
    job: Job,
    table: TableOptions,
    pictures: ImageOptions | None,
    steps: Preparation,
    data: Data,
    methods: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The first is the reference. Add options after colons: cox:lasso:alpha=0.5."),
    ] = None,
    adjust: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Terms with no penalty, to see what the others add to them."),
    ] = None,
    folds: Annotated[
        int | None, Option(metavar="K", help=f"Default: {FOLDS}, or each site in turn for site files.")
    ] = None,
    seed: Seed = 1,
    at: At = None,
    blocks: BlockCount = None,
    output: Folder = None,
    force: Force = False,
) -> int:
    """Find which method predicts best, on rows held out from the fit. Repeat --formula to compare formulas."""
    from mpisurv.data.folds import seeded_folds, site_folds
    from mpisurv.metrics import comparison
    from mpisurv.report.comparison import comparison_report
    from mpisurv.tables.loading import open_data

    fitters = asked_for(split(methods), adjust or ())
    table = with_adjusters(table, adjust)
    labelled = times(at, MAX_TIMES)
    folder = job.result_folder("comparison", output, force, data)
    uses = [each.name for each in CAPABILITIES]
    with open_data(data, table, job.comm, blocks=blocks, uses=uses, images=with_steps(pictures, steps)) as rows:
        if rows.sample.sites and folds is None:
            held = site_folds(rows)
        else:
            held = seeded_folds(rows, FOLDS if folds is None else folds, seed, by_cause=True)
        chosen = rivals(fitters, rows, adjust or ())
        if any(fitter.method.log_time for fitter in chosen.values()):
            rows = comparison.with_positive_times(rows)
        # In all the rows, since a value that is wild only in some folds is not.
        rows = rows.warned(*dict.fromkeys(warning for fitter in chosen.values() for warning in fitter.screen(rows)))
        stratified = any(fitter.uses(STRATA) for fitter in chosen.values())
        by_block = any(fitter.uses(BLOCKS) for fitter in chosen.values())  # only then do the ranks matter
        options = {"methods": list(chosen), "adjust": adjust, "blocks": rows.sample.blocks if by_block else None}
        with job.resumable(output, lambda: held.identity(rows) | options) as checkpoint:
            result = comparison.compare(rows, trainers(chosen), held, labelled, bool(fitters), checkpoint, stratified)
    return job.deliver(lambda: comparison_report(result), folder)
