"""The adjusters are in every fit, so they must pass the checks of a model of their own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpisurv.aft.regression import aft_model
from mpisurv.cox.regression import cox_model
from mpisurv.data.adjusters import adjusters_of, variables_of
from mpisurv.data.blocks import Blocks
from mpisurv.data.designing import designed
from mpisurv.data.term_values import whole_columns
from mpisurv.errors import InputError, counted
from mpisurv.model.extremes import judge_extremes
from mpisurv.model.model import Model
from mpisurv.settings import AftSettings, CoxSettings, ScanSettings
from mpisurv.wording import option


def with_whole_adjusters(stored: Blocks, adjust: Sequence[str]) -> Blocks:
    """A row that lacks an adjuster is refused, or left out if that was asked for. Collective."""
    names = _variables(stored, adjust)
    kept = np.ones(len(stored), bool)
    left_out = Counter(stored.sample.left_out)
    for name, values in zip(names, whole_columns(stored, names), strict=True):
        missing = kept & ~np.isfinite(values)
        if not stored.schema.options.drop_missing:
            remedy = f"It is an adjuster, so fill those cells in, or leave such rows out with {option('drop_missing')}."
            stored.refuse(missing, name, "is missing or infinite", remedy)
        left_out += Counter({f"missing {name}": stored.comm.count(np.count_nonzero(missing))})
        kept &= ~missing
    remaining = stored.comm.count(np.count_nonzero(kept))
    if remaining == stored.sample.rows:
        return stored
    if not remaining:
        raise InputError(f"No rows are left: all {counted(stored.sample.rows, 'row')} lack one of {option('adjust')}.")
    return replace(stored, sample=replace(stored.sample, left_out=dict(left_out))).select(kept)


def adjuster_warnings(adjusters: Blocks, settings: ScanSettings) -> list[str]:
    """Refuse whatever `cox` or `aft` would, with these terms alone. Collective."""

    def fit(rows: Blocks) -> tuple[Model, list[str]]:
        if settings.distribution:
            return aft_model(rows, AftSettings(settings.distribution))
        return cox_model(rows, CoxSettings(settings.ties))

    keeps_extremes = adjusters.schema.options.keep_extremes
    extremes = [] if keeps_extremes else judge_extremes(adjusters, lambda rows: fit(rows)[0])
    model, warnings = fit(adjusters)
    if not model.converged:
        subject = f"The terms of {option('adjust')}" if settings.adjust else "The outcome"
        raise InputError(f"{subject} cannot be fitted alone. {warnings[0]}")
    return list(dict.fromkeys([*extremes, *warnings]))


def _variables(stored: Blocks, adjust: Sequence[str]) -> list[str]:
    """Those that the adjusters are built from. Rows must be left out before the knots are settled. Collective."""
    schema = designed(stored, False, missing_allowed=True).schema if adjust else stored.schema
    used = {name for term in adjusters_of(schema, adjust) for name in variables_of(schema.located[term][0])}
    return [name for name in stored.schema.names if name in used]
