"""The effects that one ratio cannot state: curves, and a covariate's effect within each level of another.

With x(v) the model's columns when a covariate is v and all others are typical, and d = x(v) - x(reference),

    log ratio = d'b,    its variance = d' covariance d.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.expansion import Expansion, evaluate, level_limits
from mpisurv.design.features import Bend, Cut, Factor, Feature, Spline, Value, variables_in
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Design
from mpisurv.model.model import Model
from mpisurv.model.sparsity import trimmed

POINTS = 100  # on a curve
MOST_PAIRS = 100  # of covariates that interact


@dataclass(frozen=True)
class Range:
    """The values that a covariate is shown at. A categorical one's are the positions of its levels."""

    name: str
    values: Floats
    labels: Sequence[str] | None  # if the values are levels, and not points on a curve
    reference: float  # the first level, or the median
    reference_label: str


@dataclass(frozen=True)
class Contrast:
    """Log ratios against the reference, at each value of a `Range`."""

    within: str  # the level of the other covariate, if there is one
    log_ratio: Floats
    estimate: Floats  # the same but for an average, where it is the largest model's
    error: Floats  # of the estimate; NaN if there is none


@dataclass(frozen=True)
class Effect:
    of: Range
    modifier: str | None  # the covariate that it interacts with
    contrasts: list[Contrast]
    held: list[str]  # the other covariates that it interacts with, each as "name = its typical value"

    @property
    def size(self) -> float:
        return max(float(np.nanmax(np.abs(contrast.log_ratio), initial=0)) for contrast in self.contrasts)


def effects(model: Model) -> list[Effect]:
    """Each curved effect, and then each interaction of two covariates."""
    model = trimmed(model)
    design = model.schema.design
    if design is None or not model.converged:
        return []
    if not design.landmarks and all(len(product) <= 1 for product in design.products):
        return []  # nothing is curved, and nothing interacts
    probe = _Probe(model, design)
    alone = [feature for feature, *others in design.products if not others]
    curved = dict.fromkeys(name for feature in alone if _is_curved(feature) for name in variables_in([feature]))
    pairs = dict.fromkeys(pair for product in design.products for pair in combinations(variables_in(product), 2))
    found = [probe.effect(name) for name in curved if probe.ranges[name].labels is None]
    return found + [probe.interaction(*pair) for pair in list(pairs)[:MOST_PAIRS]]


class _Probe:
    """Makes up rows, and finds what the model says of them."""

    def __init__(self, model: Model, design: Design) -> None:
        self._model = model
        self._design = design
        self._stored = Schema(design.variables)
        self._expansion = Expansion(design)
        self._estimates, self._covariance = model.slope_estimates()
        self._own: dict[str, list[Feature]] = {name: [] for name in self._stored.names}  # of that variable alone
        for feature in design.features:
            if len(names := variables_in([feature])) == 1:
                self._own[names[0]].append(feature)
        self._terms_with: dict[str, list[int]] = {name: [] for name in self._stored.names}
        for at, product in enumerate(design.products):
            for name in variables_in(product):
                self._terms_with[name].append(at)
        self.ranges = {name: self._range(name) for name in self._stored.names}
        self._typical = self._rows(
            np.zeros((1, self._stored.width)), {each.name: each.reference for each in self.ranges.values()}
        )

    def effect(self, name: str) -> Effect:
        return Effect(self.ranges[name], None, [self._contrast(name, {}, "")], self._held(name))

    def interaction(self, first: str, second: str) -> Effect:
        """A number's effect is shown within the levels of the other; or else the first's, within the second."""
        if self.ranges[first].labels is not None and self.ranges[second].labels is None:
            first, second = second, first
        modifier = self.ranges[second]
        if modifier.labels is None:
            _, *quartiles, _ = self._design.landmarks[second].quantiles
            levels = {f"{quartile:.4g}": quartile for quartile in quartiles}
        else:
            levels = dict(zip(modifier.labels, modifier.values.tolist(), strict=True))
        contrasts = [self._contrast(first, {second: value}, label) for label, value in levels.items()]
        return Effect(self.ranges[first], second, contrasts, self._held(first, second))

    def _held(self, name: str, modifier: str | None = None) -> list[str]:
        partners = (variables_in(self._design.products[at]) for at in self._terms_with[name])
        others = dict.fromkeys(other for names in partners for other in names if other not in (name, modifier))
        return [f"{other} = {self.ranges[other].reference_label}" for other in others]

    def _contrast(self, name: str, given: dict[str, float], within: str) -> Contrast:
        shown = self.ranges[name]
        values = np.append(shown.reference, shown.values)
        x = self._rows(self._typical.repeat(len(values), axis=0), {**given, name: values})
        with np.errstate(all="ignore"):
            columns = self._expansion.apply(x)
            changes = columns[1:] - columns[0]
            # Other terms may have no value in a made-up row, and unselected ones have no variance.
            moving = [column for at in self._terms_with[name] for column in self._model.schema.spans[at]]
            changes = np.where(np.isfinite(changes), changes, np.nan)[:, moving]
            variances = np.vecdot(changes @ self._covariance[np.ix_(moving, moving)], changes)
        errors = np.sqrt(np.maximum(variances, 0))
        return Contrast(within, changes @ self._model.slopes[moving], changes @ self._estimates[moving], errors)

    def _rows(self, x: Floats, values: Mapping[str, Floats | float]) -> Floats:
        """The stored rows x, with these values written in."""
        for name, value in values.items():
            term, span = self._stored.located[name]
            column = np.reshape(value, (-1, 1))
            x[:, span] = column if term.levels is None else column == np.arange(1, len(term.levels))
        return x

    def _range(self, name: str) -> Range:
        levels = self._stored.located[name][0].levels
        own = self._own[name]
        for feature in own:
            if isinstance(feature, Factor) and feature.expression == name:
                return _of_levels(name, feature.values, feature.levels)
        if levels:
            return _of_levels(name, range(len(levels)), levels)

        if name not in self._design.landmarks:  # it has one slope, and is not shown
            return _of_levels(name, [0], ["0"])
        (least, _, median, _, greatest), few = self._design.landmarks[name]
        grid = np.linspace(least, greatest, POINTS)
        if len(own) == 1 and isinstance(cut := own[0], Cut):
            return self._of_intervals(name, cut, grid, median)
        if few:
            return _of_levels(name, few, [f"{value:.6g}" for value in few])
        return Range(name, grid, None, median, f"{median:.4g}")

    def _of_intervals(self, name: str, cut: Cut, grid: Floats, median: float) -> Range:
        """A value in each, near the data."""
        lower, upper = level_limits(cut)
        if cut.expression == name:
            return _of_levels(name, np.clip(median, lower, upper).tolist(), cut.levels)
        x = self._rows(np.zeros((len(grid), self._stored.width)), {name: grid})
        values = evaluate(cut.expression, x, self._stored)
        inside = (values >= lower[:, None]) & (values <= upper[:, None])  # (intervals, points)
        present = np.flatnonzero(inside.any(axis=1))
        return _of_levels(name, grid[inside.argmax(axis=1)][present].tolist(), [cut.levels[at] for at in present])


def _of_levels(name: str, values: Sequence[float], labels: Sequence[str]) -> Range:
    return Range(name, np.array(values, float), labels, values[0], labels[0])


def _is_curved(feature: Feature) -> bool:
    return isinstance(feature, Spline | Bend) or (isinstance(feature, Value) and isinstance(feature.expression, tuple))
