"""What a penalised model needs of new rows: only the columns that it uses, and those as far as they matter."""

from dataclasses import replace

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.design.features import Value, variables_in
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Design, Product
from mpisurv.model.model import Model


def trimmed(model: Model) -> Model:
    """It predicts the same, without the terms that a penalty has left with no slope for any cause."""
    if not model.penalty:
        return model
    schema = model.schema
    is_used = _slopes(model).any(axis=0)
    used = {schema.names[term] for term in np.compress(is_used, schema.column_terms)}
    if len(used) == len(schema.terms):
        return model
    if schema.design:
        design = _keeping(schema.design, used)
        lean = schema.designed(design)
    else:
        lean = schema.keeping([name for name in schema.names if name in used])
    if schema.ranges:
        lean = replace(lean, ranges=tuple(schema.ranges[at] for at in _places(lean.stored, schema.stored)))
    kept = _places(lean, schema)
    competitors = (replace(each, centre=each.centre[kept], slopes=each.slopes[kept]) for each in model.competitors)
    return replace(
        model, schema=lean, centre=model.centre[kept], slopes=model.slopes[kept], competitors=tuple(competitors)
    )


def stored_slopes(model: Model) -> Floats | None:
    """Of a penalised model: (causes, stored columns), and NaN for a column whose effect is more than one slope."""
    if not model.penalty:
        return None
    schema = model.schema
    slopes = _slopes(model)
    if schema.design is None:
        return slopes
    stored = schema.stored
    found = np.zeros((len(slopes), stored.width))
    for term, span in zip(schema.design.terms, schema.spans, strict=True):
        if _is_plain(term):
            found[:, stored.located[term.name][1]] += slopes[:, span]
        else:
            for name in variables_in(term.features):
                found[:, stored.located[name][1]] = np.nan
    return found


def _slopes(model: Model) -> Floats:
    """(causes, columns)"""
    return np.array([model.slopes, *(competitor.slopes for competitor in model.competitors)])


def _places(some: Schema, among: Schema) -> Ints:
    return np.array([column for name in some.names for column in among.located[name][1]], np.int64)


def _keeping(design: Design, used: set[str]) -> Design:
    """An interaction's columns depend on the terms before it, so all that have a part in one stay."""
    interacting = {feature.name for product in design.products if len(product) > 1 for feature in product}
    terms = [term for term in design.terms if term.name in used or term.features[0].name in interacting]
    names = {name for term in terms for name in variables_in(term.features)}
    return Design(
        tuple(variable for variable in design.variables if variable.name in names),
        tuple(term.features for term in terms),
        {name: marks for name, marks in design.landmarks.items() if name in names},
    )


def _is_plain(term: Product) -> bool:
    first, *others = term.features
    return not others and isinstance(first, Value) and first.expression == term.name
