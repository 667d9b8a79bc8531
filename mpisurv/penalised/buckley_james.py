"""Buckley and James's regression of log time with a penalty, for many columns."""

from mpisurv.arrays import Floats, Ints
from mpisurv.averaging.calibration import imputed_curve
from mpisurv.averaging.methods import AveragingSettings
from mpisurv.censoring.imputation import residual_law
from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.validation import require_positive_times
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.model.fit import Fit
from mpisurv.model.model import Model
from mpisurv.penalised.imputed_loss import ImputedLoss
from mpisurv.penalised.regression import solve
from mpisurv.wording import option

ASSUMPTIONS = [
    "Log time is linear in the covariates, with one law of the errors for all rows.",
    "Given the covariates, censoring says nothing about the time of the event.",
]


def penalised_buckley_james(blocks: Blocks, settings: AveragingSettings) -> Fit:
    """Collective: every rank returns the same."""
    comm = blocks.comm
    require_positive_times(blocks)
    if len(set(comm.extent(blocks.outcomes.time))) == 1:
        raise InputError(f"Every row has the same time, so there is nothing to fit. Check {option('time')}.")

    def loss_of(rows: Blocks, membership: Ints, sizes: Floats, _: bool) -> ImputedLoss:
        return ImputedLoss.of(rows, membership, sizes)

    found = solve(blocks, settings, settings.route, loss_of, is_of_time=True)
    remarks = found.remarks
    remarks.assumptions += ASSUMPTIONS
    with progress.stage("curves"):
        centre = found.standardiser.centre
        residuals = blocks.logged().minus(passes.linear_predictor(blocks, centre, found.slopes))
        level = comm.broadcast(residual_law(residuals, comm).mean)
        curve = imputed_curve(found.rows, found.loss.logged, found.predictor + level, None, remarks)
        target = "the mean of log time"
        model = Model(
            blocks.schema, "bj", target, centre, level, found.slopes, curve, blocks.longest_time(), remarks.converged
        )
        kaplan_meier = sketch(blocks.outcomes.logged(), comm)
    title = f"Penalised AFT regression, by Buckley-James imputation: {found.title}"
    return Fit(title, model, blocks.sample, remarks, found.standardiser.spread, kaplan_meier, penalised=found.findings)
