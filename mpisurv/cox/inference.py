"""What is said of a Cox fit besides its slopes: their covariance, the tests, and the residuals."""

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.cox.likelihood import Scaled, proportionality_tests
from mpisurv.cox.residuals import Residuals
from mpisurv.data.blocks import Blocks
from mpisurv.design.schema import Schema
from mpisurv.errors import listed
from mpisurv.job import progress
from mpisurv.model.fit import Detail, Remarks
from mpisurv.model.likelihood_fits import Inference, design_effect
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.numerics.newton import Maximum
from mpisurv.wording import option

UNPROPORTIONAL = 0.01  # a p-value below which the user is warned
MOST_DRIFTS = 12


def inference(
    blocks: Blocks, best: Maximum[Scaled], inverse: Floats, null: float, detail: Detail, remarks: Remarks
) -> Inference:
    """Collective."""
    comm, schema, units = blocks.comm, blocks.schema, blocks.outcomes.units
    route, scale = best.last.route, best.last.scale
    found = Inference(inverse)

    drifting = schema.names  # where there is no test to say which
    if detail >= Detail.SUMMARY and len(scale) and not units:
        with progress.stage("testing"):
            found.likelihood_ratio = ChiSquare(2 * (best.last.log_likelihood - null), len(scale))
            found.proportional_hazards = proportionality_tests(best, schema, comm)
            drifting = _unproportional(found.proportional_hazards, schema, remarks)
    if not units and detail < Detail.DIAGNOSTICS:
        return found

    slopes = comm.broadcast(best.point / scale)
    residuals = Residuals(blocks, route, route.at(slopes), slopes, inverse)
    covariance = inverse
    if units:
        with progress.stage("robust errors"):
            found.covariance = covariance = residuals.scores.covariance(units)
            found.design_effect = design_effect(inverse, covariance)
            remarks.warnings += residuals.scores.doubts(units, covariance, inverse)
    with progress.stage("residuals"):
        if detail >= Detail.DIAGNOSTICS and len(scale):
            found.influential = residuals.scores.most_influential(np.sqrt(np.diag(covariance)))
            found.drifts = residuals.drifts(drifting[:MOST_DRIFTS], covariance) if drifting else None
        if detail >= Detail.RESIDUALS:
            found.residuals = blocks.labels() | residuals.of_rows()
    return found


def _unproportional(tests: dict[str, ChiSquare], schema: Schema, remarks: Remarks) -> list[str]:
    """Warns of the terms that fail their test. Returns them, the worst first."""
    changing = [name for name in schema.names if tests[name].p < UNPROPORTIONAL / len(schema.terms)]
    if changing:
        remarks.warnings.append(
            f"The hazard ratio of {listed(changing)} changes with time, so its estimate is an average over "
            f"follow-up. If the change matters, use {option('strata')}, or let the effect vary with (entry, time] rows."
        )
    return sorted(changing, key=lambda name: (tests[name].p, -tests[name].statistic))
