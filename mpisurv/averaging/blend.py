"""The default's candidates. Forward selection suits a few strong effects, and ridge many weak ones, so it has both.

With G the centred Gram matrix, B the largest fit and s^2 the loss's variance, the weights minimise

    (b - B)' G (b - B) / s^2 + 2 (the weighted degrees of freedom),     where b is the weighted fit,

over a few forward averages, from gentle to severe, and a path of ridge fits.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from mpisurv.arrays import Floats, Ints
from mpisurv.averaging.candidates import Candidates, forward_order, nested
from mpisurv.numerics.isotonic import falling_fit
from mpisurv.numerics.programs import simplex_minimum, square_root
from mpisurv.numerics.quadratic import Quadratic
from mpisurv.parallel.comm import Comm

PHIS = (2, 4, 8, 16)  # Mallows' penalty for each coefficient, in each forward average
PENALTIES = np.logspace(-3, 2, 21)  # of the ridge fits
TIE_BREAK = 1e-5  # of candidates that give the same average, as ridge fits of one term do, favours the nearest


@dataclass(frozen=True)
class Blend:
    """The forward models, from none to all of the terms, and then each ridge fit."""

    candidates: Candidates
    penalties: Floats
    weights: Floats
    averaged: Floats
    solved: bool


def blend(loss: Quadratic, comm: Comm) -> Blend:
    """The first column is an intercept, which is orthogonal to the rest and is not shrunk. Collective."""
    forward = nested(comm.broadcast(forward_order(loss)), loss.terms)
    fits = forward.solve(loss.gram, loss.cross)
    if len(fits) == 1:
        return Blend(forward, np.zeros(1), np.ones(1), fits[0], True)
    largest = fits[-1]

    # Each forward average, and the largest model, as weights on the nested ones.
    falls = np.maximum(np.diff(fits @ loss.cross), 1e-12 * loss.variance)  # in the loss, at each step
    added = np.diff(forward.sizes)
    averages, their_freedom = zip(*(_forward_average(falls / loss.variance, added, phi) for phi in PHIS), strict=True)
    all_on_largest = np.arange(len(fits)) == len(fits) - 1
    mixtures = np.array([*averages, all_on_largest])

    ridge_fits, ridge_freedom = _ridge_path(loss, largest)
    rivals = np.vstack([mixtures @ fits, ridge_fits])
    freedom = np.r_[their_freedom, added.sum(), ridge_freedom]
    points = (rivals - largest) @ square_root(loss.gram) / np.sqrt(loss.variance)
    shares, solved = simplex_minimum(points, 2 * freedom + TIE_BREAK * np.vecdot(points, points))

    of_mixtures, of_ridge_fits = np.split(shares, [len(mixtures)])
    weights = np.append(of_mixtures @ mixtures, of_ridge_fits)
    members = np.vstack([forward.members, np.ones((len(PENALTIES), len(added)), bool)])
    penalties = np.append(np.zeros(len(fits)), PENALTIES)
    return Blend(Candidates(members, forward.order, loss.terms), penalties, weights, shares @ rivals, solved)


def _forward_average(falls: Floats, added: Ints, phi: float) -> tuple[Floats, float]:
    """Mallows' weights on the nested models, and their degrees of freedom.

    Step j adds k columns and lowers the loss by D variances. The average takes the share c of it, where c is the
    falling fit of 1 - phi k / (2 D), weighted by D. Choosing c from the data costs 2 (1 - c) degrees of freedom more.
    """
    shares = falling_fit(1 - phi * added / (2 * falls), falls).clip(0, 1)
    freedom = np.sum(added * shares + 2 * (1 - shares), where=shares > 0)
    return -np.diff(shares, prepend=1, append=0), float(freedom)


def _ridge_path(loss: Quadratic, largest: Floats) -> tuple[Floats, Floats]:
    """(G + penalty P)^-1 G B for each penalty, and the trace of that matrix.

    P is G without its entries between different terms, so a term is shrunk as a whole, whatever its columns.
    Where G W = P W diag(d) and W' P W = I, the fit keeps d / (d + penalty) of each column of W.
    """
    gram = loss.gram[1:, 1:]
    within_terms = gram * (loss.terms[1:, None] == loss.terms[1:])
    strengths, directions = eigh(gram, within_terms, driver="gvd")
    kept = strengths / (strengths + PENALTIES[:, None])  # (penalties, p)
    slopes = (kept * (largest[1:] @ within_terms @ directions)) @ directions.T
    return np.c_[np.full(len(PENALTIES), largest[0]), slopes], kept.sum(axis=1)
