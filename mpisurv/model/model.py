"""A fitted model and its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.expressions import require_defined
from mpisurv.design.agreement import stratum_positions
from mpisurv.design.levels import positions
from mpisurv.design.schema import INTERCEPT, Schema
from mpisurv.model.curve_errors import CurveErrors
from mpisurv.model.curves import Curve, Predictor, ResidualCurve
from mpisurv.model.spread import Spread

if TYPE_CHECKING:
    from mpisurv.model.absolute_risk import Causes

HOPELESS = 1e15  # a cumulative hazard beside which rounding hides any more
FINE_GRAY = "fine-gray"  # the method whose own curve is one minus the absolute risk
RISK_DIGITS = 12  # further ones hold rounding errors, which must not order rows of equal absolute risk
FAR_ODDS = 30.0  # well past the log odds of any such risk


@dataclass(frozen=True)
class Competitor:
    """The model of one competing cause, in the columns of the event's own. It has no offset, spread or images."""

    cause: str
    events: int
    centre: Floats
    level: float
    slopes: Floats
    curve: Curve
    note: str = ""  # if it is simpler than the event's model


@dataclass(frozen=True)
class Model:
    """linear predictor = level + (x - centre) @ slopes + any offset. It holds no rows."""

    schema: Schema
    method: str
    target: str  # what the linear predictor estimates, in words
    centre: Floats
    level: float
    slopes: Floats
    curve: Curve
    follow_up: float  # the longest time seen; a prediction past it is an extrapolation
    converged: bool
    theta: Floats | None = None  # for images, which add the sum of theta * image
    covariance: Floats | None = None  # of the `estimates`; NaN where there is none
    largest: Floats | None = None  # of an average: the coefficients of its largest model
    spread: Spread | None = None  # of log time, if that depends on the covariates
    bands: CurveErrors | None = None
    competitors: tuple[Competitor, ...] = ()  # one for each of the schema's causes
    first_entry: float = 0.0  # before which the fit saw no row
    ranking_time: float | None = None  # with competitors, curves cross, so rows are ranked by their absolute risk then
    site_levels: Floats | None = None  # what each of the schema's sites adds to the level. Any other adds nothing.
    penalty: str | None = None  # stack, lasso or ridge

    @property
    def format_version(self) -> int:
        """The first version of the file that can hold it."""
        has_whole_times = isinstance(self.curve, ResidualCurve) and self.curve.whole_times
        return max(self.schema.format_version, 2 if self.spread or has_whole_times else 1)

    @property
    def has_curves(self) -> bool:
        """With too many strata for a baseline each, it gives only the linear predictor."""
        return not (self.schema.many_strata and self.curve.ratio == "hazard")

    @property
    def ratio(self) -> str:
        """What the exponential of a coefficient multiplies."""
        return "subdistribution hazard" if self.method == FINE_GRAY else self.curve.ratio

    @property
    def ratio_column(self) -> str:
        return f"{self.ratio.replace(' ', '_')}_ratio"

    @property
    def coefficients(self) -> dict[str, float]:
        """A model of the hazard has a baseline in place of an intercept."""
        found = named(self.schema, self.centre, self.level, self.slopes)
        return {name: value for name, value in found.items() if name != INTERCEPT or self.curve.ratio == "time"}

    @property
    def sites(self) -> dict[str, float]:
        """Each one's intercept less the mean one, if they have their own."""
        if self.schema.sites is None or self.site_levels is None:
            return {}
        return dict(zip(self.schema.sites.levels or (), self.site_levels.tolist(), strict=True))

    @property
    def estimates(self) -> dict[str, float]:
        """The coefficients that have a covariance. An average's own have none, so these are its largest model's."""
        if self.largest is None:
            return self.coefficients
        return dict(zip(self.coefficients, self.largest.tolist(), strict=True))

    @property
    def errors(self) -> dict[str, float] | None:
        """The standard errors of the `estimates`."""
        if self.covariance is None:
            return None
        return dict(zip(self.coefficients, np.sqrt(np.diag(self.covariance)).tolist(), strict=True))

    def slope_estimates(self) -> tuple[Floats, Floats]:
        """The `estimates` and their covariance, without any intercept."""
        values = np.array(list(self.estimates.values()))
        unknown = np.broadcast_to(np.nan, (len(values), len(values)))  # which takes no memory
        covariance = unknown if self.covariance is None else self.covariance
        first = len(values) - len(self.slopes)
        return values[first:], covariance[first:, first:]

    def risk(self, predictor: Predictor) -> Floats:
        """Higher for those predicted to fail sooner. A predictor of time runs the other way."""
        if self.ranking_time is not None and predictor.competing is not None:
            # Its log odds. Where it is 0, as before a stratum's first event, or 1, the event's own hazard decides.
            absolute = self._causes.risks(predictor, np.array([self.ranking_time]), causes=1).ravel()
            odds = logit(absolute.round(RISK_DIGITS))
            own = self.risk(replace(predictor, competing=None))
            return np.where(np.isinf(odds), np.copysign(FAR_ODDS, odds) + np.arctan(own), odds)
        if self.spread and predictor.spread is not None:
            return (np.log(self.spread.ranking_time) - predictor.linear) / predictor.spread
        return predictor.linear if self.curve.ratio == "hazard" else -predictor.linear

    # What follows is conditional on any times that the predictor is `given`, and NaN for rows that are `past_the_end`.

    def survival(self, predictor: Predictor, times: Sequence[float] | Floats) -> Floats:
        """One minus the absolute risk of the event: (rows, times)."""
        times = np.asarray(times, float)
        if self.competitors:
            [risk] = self._causes.risks(predictor, times, causes=1)
            survival = 1 - risk
        elif predictor.given is not None:
            with np.errstate(invalid="ignore"):
                ahead = self.curve.hazard(predictor, times) - self.curve.behind(predictor)[:, None]
            survival = np.where(times > predictor.given[:, None], np.exp(-np.maximum(ahead, 0)), 1)
        else:
            survival = np.empty((len(predictor), len(times)))
            for at, time in enumerate(times):
                survival[:, at] = self.curve.survival(predictor, time)
        return self._known(survival, predictor)

    def risks(self, predictor: Predictor, times: Sequence[float] | Floats) -> Floats:
        """Of the event, and then of each competitor: (rows, causes, times)."""
        if not self.competitors:
            return 1 - self.survival(predictor, times)[:, None]
        risks = self._causes.risks(predictor, np.asarray(times, float), 1 + len(self.competitors))
        return self._known(risks.transpose(1, 0, 2), predictor)

    def median(self, predictor: Predictor) -> Floats:
        """The time at which the absolute risk reaches one half. NaN if it never does."""
        if self.competitors:
            median = self._causes.median(predictor)
        elif predictor.given is not None:
            median = self.curve.reaching(predictor, self.curve.behind(predictor) + np.log(2))
        else:
            return self.curve.median(predictor)
        return self._known(np.maximum(median, predictor.since), predictor)

    def restricted_mean(self, predictor: Predictor, end: float) -> Floats:
        """The area under `survival`, from zero to the `end`."""
        return self._mean_free_of(1, predictor, end)

    def event_free_mean(self, predictor: Predictor, end: float) -> Floats:
        """The area under the chance of no event of any kind, from zero to the `end`."""
        return self._mean_free_of(1 + len(self.competitors), predictor, end)

    def _mean_free_of(self, causes: int, predictor: Predictor, end: float) -> Floats:
        """The mean of the time until one of the first so many causes, or the `end`."""
        from mpisurv.model.areas import area_left  # as for `_causes`

        if self.competitors:
            left = self._causes.area_left(predictor, end, causes)
        else:
            left = area_left(self.curve, predictor, end)
        passed = np.minimum(predictor.since, end)
        return self._known((passed + left).clip(passed, end), predictor)

    def past_the_end(self, predictor: Predictor) -> Bools:
        """The rows whose curves have nothing to say after their given times, as they fall no further."""
        if predictor.given is None:
            return np.zeros(len(predictor), bool)
        end = self._causes.end if self.competitors else np.inf
        last = self.curve.hazard(predictor, np.array([end])).ravel()
        return (predictor.given > 0) & (self.curve.behind(predictor) >= np.minimum(last * (1 - 1e-12), HOPELESS))

    def _known(self, values: Floats, predictor: Predictor) -> Floats:
        if predictor.given is not None:
            values[self.past_the_end(predictor)] = np.nan
        return values

    def strata(self, blocks: Blocks) -> Ints | None:
        """The position of each row's stratum among the model's, if its curves differ by stratum."""
        if self.schema.strata is None or self.curve.ratio != "hazard" or blocks.strata is None:
            return None
        return np.array(stratum_positions(blocks.schema, self.schema))[blocks.strata]

    def predictor(self, blocks: Blocks) -> Predictor:
        """For this rank's rows, as `linear_predictor` takes them. Collective."""
        blocks = self.in_terms(blocks)
        spread = self.spread.of_rows(blocks) if self.spread else None
        return Predictor(self.linear_predictor(blocks), self.strata(blocks), spread, self._competing(blocks))

    def linear_predictor(self, blocks: Blocks) -> Floats:
        """For this rank's rows, whose terms are the model's, or those that they are built from. Collective."""
        blocks = self.in_terms(blocks)
        fitted_values = passes.linear_predictor(blocks, self.centre, self.slopes)
        if blocks.comm.any(not np.isfinite(fitted_values).all()):
            passes.refuse_bad_cells(blocks)
        if blocks.offset is not None:
            fitted_values += blocks.offset
        if self.theta is not None:
            for rows, tile in passes.image_tiles(blocks):
                fitted_values[rows] += np.einsum("ij,j", tile, self.theta.ravel())
        if blocks.sites and self.sites:
            fitted_values += self._levels_at(blocks.sites.labels)[blocks.sites.membership]
        fitted_values += self.level
        return fitted_values

    def _levels_at(self, sites: Sequence[str]) -> Floats:
        known = positions(sites, list(self.sites))
        levels = list(self.sites.values())
        return np.array([levels[known[site]] if site in known else 0.0 for site in sites])

    def _competing(self, blocks: Blocks) -> Floats | None:
        if not self.competitors:
            return None
        linear = np.empty((len(self.competitors), len(blocks)))
        for rows, x in blocks.stored_tiles():
            for competitor, own in zip(self.competitors, linear, strict=True):
                blocks.products.multiply(x, competitor.centre, competitor.slopes, own[rows])
                own[rows] += competitor.level
        return linear.T

    @cached_property
    def _causes(self) -> "Causes":
        from mpisurv.model.absolute_risk import Causes  # other models need not wait for its kernels

        return Causes([self.curve, *(competitor.curve for competitor in self.competitors)], self.follow_up)

    def in_terms(self, blocks: Blocks) -> Blocks:
        """The rows in the columns of the design. Collective."""
        if self.schema.design is None or blocks.schema.design:
            return blocks
        require_defined(blocks, self.schema.design.features)
        return blocks.expanded(self.schema.design)


def typical_time(blocks: Blocks, at_most: float = np.inf) -> float:
    """The mean time of the events, to two figures. Collective."""
    outcomes = blocks.outcomes
    weights = outcomes.weights[outcomes.event]
    total, events = blocks.comm.sum([outcomes.time[outcomes.event] @ weights, weights.sum()])
    return blocks.comm.broadcast(float(f"{min(total / (events or 1), at_most):.2g}"))


def named(schema: Schema, centre: Floats, level: float, slopes: Floats) -> dict[str, float]:
    """Coefficients by name, in the user's units."""
    return {INTERCEPT: float(level - centre @ slopes), **dict(zip(schema.columns, slopes.tolist(), strict=True))}
