"""Commands that fit by maximum likelihood."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from mpisurv.averaging.methods import Settings
from mpisurv.cli.job import Job
from mpisurv.cli.models import candidate_rule
from mpisurv.cli.options import Candidates, Criterion, Data, Folder, Force, Phi, Strata, split
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError

Average = Annotated[bool, Option("--average", help="Average over candidate models.")]


def cox(
    job: Job,
    table: TableOptions,
    data: Data,
    ties: Annotated[str, Option(metavar="efron|breslow", help="How tied events share a risk set.")] = "efron",
    strata: Strata = None,
    average: Average = False,
    candidates: Candidates = None,
    criterion: Criterion = None,
    phi: Phi = 2.0,
    route: Annotated[str, Option(metavar="auto|sums|rows", help="What crosses ranks. The fit is the same.")] = "auto",
    output: Folder = None,
    force: Force = False,
) -> int:
    """Fit Cox's proportional hazards regression."""
    from mpisurv.cox import regression
    from mpisurv.report.fit import fit_report
    from mpisurv.tables.loading import open_data

    averaging, table = _averaging(job, replace(table, strata=split(strata)), average, candidates, criterion, phi)
    settings, folder = regression.CoxSettings(ties, route, averaging), job.result_folder("fit", output, force, data)
    with open_data(data, table, job.comm, uses=("stratum",)) as rows:
        fit = regression.cox(rows, settings)
    return job.deliver(lambda: fit_report(fit), folder)


def aft(
    job: Job,
    table: TableOptions,
    data: Data,
    distribution: Annotated[str, Option(metavar="NAME", help="weibull, lognormal or loglogistic.")] = "weibull",
    average: Average = False,
    candidates: Candidates = None,
    criterion: Criterion = None,
    phi: Phi = 2.0,
    output: Folder = None,
    force: Force = False,
) -> int:
    """Fit a parametric accelerated failure time regression."""
    from mpisurv.aft import regression
    from mpisurv.report.fit import fit_report
    from mpisurv.tables.loading import open_data

    averaging, table = _averaging(job, table, average, candidates, criterion, phi)
    settings = regression.AftSettings(distribution.lower().replace("-", ""), averaging)
    folder = job.result_folder("fit", output, force, data)
    with open_data(data, table, job.comm) as rows:
        fit = regression.aft(rows, settings)
    return job.deliver(lambda: fit_report(fit), folder)


def sequential(
    job: Job,
    table: TableOptions,
    data: Data,
    precision: Annotated[float, Option(metavar="D", help="The longest semi-axis wanted, in the covariates' units.")],
    level: Annotated[float, Option(metavar="P", help="Of the confidence set.")] = 0.95,
    start: Annotated[
        int | None, Option(metavar="N0", min=2, help="The first look. Default: 5 for each column.")
    ] = None,
    strata: Strata = None,
    no_selection: Annotated[bool, Option("--no-selection", help="Estimate every coefficient.")] = False,
    as_published: Annotated[bool, Option("--as-published", help="Follow the paper, without our repairs.")] = False,
    output: Folder = None,
    force: Force = False,
) -> int:
    """Take subjects in row order until the Cox coefficients that matter are known to a precision."""
    from mpisurv.report.sequential import sequential_report
    from mpisurv.sequential.estimation import sequential
    from mpisurv.sequential.stopping import Rule
    from mpisurv.tables.loading import open_data

    rule, folder = Rule(precision, level, not no_selection, as_published), job.result_folder("fit", output, force, data)
    with open_data(data, replace(table, strata=split(strata)), job.comm, uses=("stratum",)) as rows:
        result = sequential(rows, rule, start)
    return job.deliver(lambda: sequential_report(result), folder)


def _averaging(
    job: Job, table: TableOptions, average: bool, candidates: str | None, criterion: str | None, phi: float
) -> tuple[Settings | None, TableOptions]:
    if not average:
        if candidates or criterion or phi != 2:
            raise InputError("--candidates, --criterion and --phi need --average.")
        return None, table
    rule, table = candidate_rule(job, candidates, table)
    return Settings(candidates=rule, criterion=criterion, phi=phi).for_likelihoods(), table
