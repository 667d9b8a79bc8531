"""The residuals of a Cox fit: each row's own, and Schoenfeld's over time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.cox.routes import Point, Route
from mpisurv.data.blocks import Blocks
from mpisurv.inference.scores import RowScores
from mpisurv.kernels.tiles import add_rows_at
from mpisurv.model.residuals import Drift, Drifts
from mpisurv.numerics.quantiles import quantiles
from mpisurv.numerics.splines import SplineBasis

MOST_PERIODS, EVENTS_PER_PERIOD = 30, 5
MOST_LINES = 6  # a term with more columns is taken whole
SMOOTHING_KNOTS = (0, 1 / 3, 2 / 3, 1)  # as shares of the events: four degrees of freedom, as in R's plot


@dataclass(frozen=True)
class Residuals:
    """At the maximum, in the user's units. Every method is collective."""

    blocks: Blocks
    route: Route
    point: Point
    slopes: Floats
    inverse: Floats  # of the information

    @property
    def scores(self) -> RowScores:
        return RowScores(
            self.blocks,
            self.route,
            lambda: ((each.rows, each.score) for each in self.route.terms(self.point)),
            self.inverse,
        )

    def of_rows(self) -> dict[str, Array]:
        """This rank's, as R's `residuals` gives them. Only dfbeta is multiplied by the weight."""
        route, outcomes, columns = self.route, self.blocks.outcomes, self.blocks.schema.columns
        expected = np.maximum(route.by_row(route.expected(self.point)), 0) / outcomes.weights
        martingale = outcomes.event - expected
        log_expected = np.log(expected, where=outcomes.event, out=np.zeros(len(expected)))
        deviance = np.sign(martingale) * np.sqrt(np.maximum(-2 * (martingale + log_expected), 0))

        schoenfeld: Floats = np.empty((len(self.point.risk), len(columns)))
        for terms in route.terms(self.point):
            schoenfeld[terms.rows] = terms.schoenfeld
        schoenfeld = route.by_row(schoenfeld)
        schoenfeld /= np.where(outcomes.event, outcomes.weights, np.nan)[:, None]
        dfbeta = self.scores.dfbeta(len(self.point.risk))
        return {
            "martingale": martingale,
            "deviance": deviance,
            **{f"schoenfeld_{name}": values for name, values in zip(columns, schoenfeld.T, strict=True)},
            **{f"dfbeta_{name}": values for name, values in zip(columns, dfbeta.T, strict=True)},
        }

    def drifts(self, names: Sequence[str], covariance: Floats) -> Drifts | None:
        """Of these terms. None if the events are too few, or at too few times.

        With W the weight of all events, J the information and s the mean Schoenfeld residual of a period, its
        slopes are about b + W J^-1 s (Grambsch and Therneau). A spline is then fitted to those.
        """
        ends, weights, sums = self._by_period()
        if len(ends) < 2:
            return None
        shares = weights / weights.sum()
        scaled = sums / shares[:, None]  # W s, (periods, p)
        smoother, leverages = _smoother(shares)
        information = np.linalg.inv(self.inverse)

        # A term that is taken whole has one direction, its fitted slopes, in place of one for each column.
        schema = self.blocks.schema
        whole = {name for name in names if self._is_taken_whole(name)}
        axes = np.eye(schema.width)
        directions: list[Floats] = []
        spans = {}
        for name, (_, span) in schema.located.items():
            own = [self.slopes[span] @ axes[span]] if name in whole else list(axes[span])
            spans[name] = slice(len(directions), len(directions) + len(own))
            directions += own
        along = np.array(directions)  # L, (q, p)
        from_score = np.linalg.solve(along @ information @ along.T, along)  # (L J L')^-1 L
        changes = scaled @ from_score.T
        variances = np.vecdot(from_score @ information @ covariance, from_score @ information)

        terms = []
        for name in names:
            term, span = schema.located[name]
            columns, fitted = ([], np.ones(1)) if name in whole else (list(term.columns), self.slopes[span])
            means = fitted + changes[:, spans[name]]
            errors = np.sqrt(np.outer(leverages, np.maximum(variances[spans[name]], 0)))
            terms.append(Drift(name, columns, fitted, means, smoother @ means, errors))
        return self.blocks.comm.broadcast(Drifts(ends, shares, terms))

    def _is_taken_whole(self, name: str) -> bool:
        term, span = self.blocks.schema.located[name]
        return bool((term.is_basis or len(span) > MOST_LINES) and self.slopes[span].any())

    def _by_period(self) -> tuple[Floats, Floats, Floats]:
        """The time of each one's last event, the weight of its events, and the sum of their Schoenfeld residuals."""
        outcomes, comm = self.blocks.outcomes, self.blocks.comm
        event_times = outcomes.time[outcomes.event]
        count = int(np.clip(self.blocks.sample.events // EVENTS_PER_PERIOD, 1, MOST_PERIODS))
        limits = quantiles([event_times], [at / count for at in range(1, count)], comm)[0]
        period = np.searchsorted(limits, outcomes.time)

        ends = np.full(count, -np.inf)
        np.maximum.at(ends, period[outcomes.event], event_times)
        weights = comm.sum(np.bincount(period, outcomes.weights * outcomes.event, count))
        sums = np.zeros((count, len(self.slopes)))
        held = self.route.held(period)
        for terms in self.route.terms(self.point):
            add_rows_at(terms.schoenfeld, held[terms.rows], sums)
        return comm.max(ends)[weights > 0], weights[weights > 0], comm.sum(sums)[weights > 0]


def _smoother(shares: Floats) -> tuple[Floats, Floats]:
    """The (periods, periods) hat matrix of a weighted natural spline; and each value's variance, over a constant's."""
    basis = np.ones((len(SMOOTHING_KNOTS), len(shares)))
    SplineBasis.natural(SMOOTHING_KNOTS).evaluate(np.cumsum(shares) - shares / 2, basis[1:])
    unweighted = basis.T @ np.linalg.pinv(basis * shares @ basis.T, rcond=1e-10) @ basis
    return unweighted * shares, np.diag(unweighted)
