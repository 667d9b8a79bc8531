"""The adjusters are in every fit, so they must pass the checks of a model of their own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpisurv.aft.regression import aft_model
from mpisurv.cox.regression import cox_model
from mpisurv.data.adjusters import adjusters_among, variables_of
from mpisurv.data.blocks import Blocks
from mpisurv.data.designing import typed_products
from mpisurv.data.term_values import whole_columns
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Product, Term
from mpisurv.errors import InputError, counted
from mpisurv.model.extremes import judge_extremes
from mpisurv.model.model import Model
from mpisurv.settings import AftSettings, CoxSettings, ScanSettings
from mpisurv.wording import option


def with_whole_adjusters(stored: Blocks, adjust: Sequence[str]) -> Blocks:
    """A row that lacks an adjuster is refused, or left out if that was asked for. Collective."""
    names = _variables(stored.schema, adjust)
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


def _variables(schema: Schema, adjust: Sequence[str]) -> list[str]:
    """Those that the adjusters are built from. Rows must be left out before a formula's knots are settled."""
    terms: Sequence[Term] = schema.terms
    if schema.options.formula:
        products = typed_products(schema.options.formula[0], schema)
        terms = [Product(":".join(each.name for each in features), features=features) for features in products]
    adjusters = adjusters_among(terms, schema.names, adjust)
    used = {name for term in terms if term.name in adjusters for name in variables_of(term)}
    return [name for name in schema.names if name in used]
