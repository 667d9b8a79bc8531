"""Wald's tests, from a model's covariance: of each term as a whole, and of each spline against a straight line."""

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.expansion import spline_basis
from mpisurv.design.features import Spline
from mpisurv.design.terms import Product
from mpisurv.model.model import Model
from mpisurv.numerics.chi_square import ChiSquare

SINGULAR = 1e-13  # as a robust covariance is, with no more clusters than coefficients


def term_tests(model: Model) -> dict[str, ChiSquare]:
    """That all of a term's coefficients are zero."""
    slopes, covariance = model.slope_estimates()
    return {
        name: _wald(slopes[span], covariance[np.ix_(span, span)]) for name, (_, span) in model.schema.located.items()
    }


def overall_test(model: Model) -> ChiSquare:
    """That all the slopes are zero."""
    return _wald(*model.slope_estimates())


def linearity_tests(model: Model) -> dict[str, ChiSquare]:
    """That a spline is a straight line, in its own term and in every interaction that it is part of."""
    design = model.schema.design
    if design is None:
        return {}
    slopes, covariance = model.slope_estimates()
    tests = {}
    for spline in design.features:
        if isinstance(spline, Spline) and spline.df > 1:
            terms = (term for term in design.terms if spline in term.features)
            contrasts = np.vstack([_curvatures(spline, term, model) for term in terms])
            tests[spline.name] = _wald(contrasts @ slopes, contrasts @ covariance @ contrasts.T)
    return tests


def _curvatures(spline: Spline, term: Product, model: Model) -> Floats:
    """Contrasts of the slopes, as rows, that are all zero only if the spline is straight in this term."""
    line = spline_basis(spline).line()
    off_line = np.linalg.svd(line[None])[2][1:]  # (df - 1, df)

    # The term holds one copy of the spline for each combination of its other features' columns.
    place = term.features.index(spline)
    copies: dict[tuple[int, ...], list[int]] = {}
    for column, choice in zip(model.schema.located[term.name][1], term.choices, strict=True):
        copies.setdefault(choice[:place] + choice[place + 1 :], []).append(column)
    contrasts = np.zeros((len(copies), len(off_line), len(model.slopes)))
    for rows, columns in zip(contrasts, copies.values(), strict=True):
        rows[:, columns] = off_line
    return np.concatenate(contrasts)


def _wald(values: Floats, covariance: Floats) -> ChiSquare:
    """values' covariance^-1 values, worked out in standard errors so that units do not matter."""
    errors = np.sqrt(np.maximum(np.diag(covariance), 0))
    if not (errors > 0).all():
        return ChiSquare(np.nan, len(values))
    scores = values / errors
    solved, _, rank, _ = np.linalg.lstsq(covariance / np.outer(errors, errors), scores, rcond=SINGULAR)
    return ChiSquare(float(scores @ solved) if rank == len(values) else np.nan, len(values))
