"""Cox's regression with a penalty, for many columns."""

from collections.abc import Callable

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.cox.likelihood import baseline
from mpisurv.cox.penalised_loss import CoxLoss
from mpisurv.cox.regression import TARGET, assumptions, require_few_strata_to_sum
from mpisurv.data.blocks import Blocks
from mpisurv.design.schema import Schema
from mpisurv.job import progress
from mpisurv.model.curves import HazardCurve
from mpisurv.model.fit import Fit
from mpisurv.model.model import Model
from mpisurv.penalised.loss import ALL
from mpisurv.penalised.regression import solve
from mpisurv.settings import CoxSettings

MOST_SUMMED = 2000  # event times. Each round sends two sums at each, for each of 60 fits.


def penalised_cox(blocks: Blocks, settings: CoxSettings) -> Fit:
    """Collective: every rank returns the same."""
    comm, schema = blocks.comm, blocks.schema
    require_few_strata_to_sum(schema, settings)

    found = solve(blocks, settings, settings.route, loss_for(schema, settings), is_of_time=False)
    remarks = found.remarks
    remarks.details["ties"] = settings.ties
    remarks.assumptions += assumptions(blocks)
    with progress.stage("curves"):
        centre = found.standardiser.centre
        level = float(centre @ found.slopes)
        curve = HazardCurve.none(level)
        if not schema.many_strata:
            curve = baseline(found.loss.sets[ALL], found.loss.point(found.predictor), level, len(schema.strata or ()))
        model = Model(
            schema, "cox", TARGET, centre, level, found.slopes, curve, blocks.longest_time(), remarks.converged
        )
        kaplan_meier = sketch(blocks.outcomes.logged(), comm)
    title = f"Penalised Cox regression, with {settings.ties.title()}'s ties: {found.title}"
    return Fit(title, model, blocks.sample, remarks, found.standardiser.spread, kaplan_meier, penalised=found.findings)


def loss_for(schema: Schema, settings: CoxSettings) -> Callable[[Blocks, Ints, Floats, bool], CoxLoss]:
    def loss_of(rows: Blocks, membership: Ints, sizes: Floats, is_gathered: bool) -> CoxLoss:
        most_summed = np.inf
        if not is_gathered and settings.route != "sums":
            most_summed = 0 if settings.route == "rows" or schema.many_strata else MOST_SUMMED
        return CoxLoss.of(rows, membership, sizes, settings.ties == "efron", most_summed)

    return loss_of
