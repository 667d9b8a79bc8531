"""The command that regresses on images."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from mpisurv.cli.images import with_steps
from mpisurv.cli.job import Job
from mpisurv.cli.options import Data, Folder, Force, Seed
from mpisurv.design.images import ImageOptions, Preparation
from mpisurv.design.options import TableOptions
from mpisurv.trace.settings import TraceSettings


def trace(
    job: Job,
    table: TableOptions,
    pictures: ImageOptions | None,
    steps: Preparation,
    data: Data,
    strength: Annotated[float | None, Option("--lambda", metavar="X", help="Default: cross-validated.")] = None,
    penalty: Annotated[str, Option(metavar="nuclear|lasso", help="A map of low rank, or of few pixels.")] = "nuclear",
    censoring: Annotated[str | None, Option(metavar="NAME", help="buckley-james (default) or ipcw.")] = None,
    solver: Annotated[str, Option(metavar="auto|prsm|fista", help="Changes only the speed.")] = "auto",
    route: Annotated[str, Option(metavar="NAME", help="What crosses ranks: auto, gather, gram or stream.")] = "auto",
    folds: Annotated[int, Option(metavar="K", help="Of the cross-validation.")] = 5,
    seed: Seed = 1,
    as_published: Annotated[bool, Option("--as-published", help="The paper's weights and PRSM steps.")] = False,
    output: Folder = None,
    force: Force = False,
) -> int:
    """Fit an accelerated failure time regression on one image for each subject, and map its effects."""
    from mpisurv.data.folds import seeded_folds
    from mpisurv.report.trace import trace_report
    from mpisurv.tables.loading import open_data
    from mpisurv.trace import regression

    settings = TraceSettings(penalty, censoring, strength, solver, route, folds, seed, as_published)
    folder = job.result_folder("fit", output, force, data)
    with (
        open_data(data, table, job.comm, uses=("image",), images=with_steps(pictures, steps)) as rows,
        job.resumable(output, lambda: seeded_folds(rows, folds, seed).identity(rows) | asdict(settings)) as checkpoint,
    ):
        result = regression.trace(rows, settings, checkpoint)
    return job.deliver(lambda: trace_report(result), folder)
