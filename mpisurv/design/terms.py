"""The terms of a model: stored covariates, or what a `Design` builds from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, Self

from mpisurv.design import features
from mpisurv.design.features import Bend, Cut, Factor, Feature, Spline, column_names
from mpisurv.errors import InputError
from mpisurv.wording import command, option, using

MAX_COLUMNS = 100_000
MAX_UNPENALISED = 2_000  # columns, for a fit that holds several matrices of columns x columns


@dataclass(frozen=True)
class Term:
    """A covariate: one numeric column, or one 0/1 column for each level after the baseline."""

    name: str
    levels: tuple[str, ...] | None = None

    @property
    def columns(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels[1:]]

    @property
    def is_basis(self) -> bool:
        """Whether its coefficients mean something only together, as a spline's do."""
        return False


@dataclass(frozen=True)
class Product(Term):
    """A term of a formula. Each of its columns is the product of one column of each feature."""

    features: tuple[Feature, ...] = ()
    choices: tuple[tuple[int, ...], ...] = ()  # for each column, which of each feature's `column_names`
    against: str | None = None  # the cell that has no column, if all the others have one

    @property
    def columns(self) -> list[str]:
        names = list(map(column_names, self.features))
        return [":".join(own[at] for own, at in zip(names, choice, strict=True)) for choice in self.choices]

    @property
    def is_basis(self) -> bool:
        return any(isinstance(feature, Spline | Bend) for feature in self.features)


class Landmarks(NamedTuple):
    """Where a figure shows a numeric column."""

    quantiles: Sequence[float]  # at 1, 25, 50, 75 and 99%
    values: Sequence[float]  # all of them, if they are few


@dataclass(frozen=True)
class Design:
    """How the terms are built from the stored covariates, with every knot, break and level settled."""

    variables: tuple[Term, ...]
    products: tuple[tuple[Feature, ...], ...]
    landmarks: dict[str, Landmarks]  # of the variables that figures need

    @cached_property
    def features(self) -> list[Feature]:
        return list(dict.fromkeys(feature for each in self.products for feature in each))

    @cached_property
    def terms(self) -> tuple[Product, ...]:
        terms: list[Product] = []
        earlier: dict[str, list[set[str]]] = {}  # by feature, the earlier terms that hold it
        width = 0
        for each in self.products:
            terms.append(_coded(each, earlier))
            names = {feature.name for feature in each}
            for name in names:
                earlier.setdefault(name, []).append(names)
            width += len(terms[-1].choices)
            require_few_columns(width, "formula")
        return tuple(terms)

    def to_dict(self) -> dict[str, Any]:
        position = {feature: at for at, feature in enumerate(self.features)}
        return {
            "features": list(map(features.to_dict, self.features)),
            "terms": [[position[feature] for feature in each] for each in self.products],
            "landmarks": self.landmarks,
        }

    @classmethod
    def from_dict(cls, variables: tuple[Term, ...], stored: dict[str, Any]) -> Self:
        known = list(map(features.from_dict, stored["features"]))
        landmarks = {name: Landmarks(*each) for name, each in stored["landmarks"].items()}
        return cls(variables, tuple(tuple(known[at] for at in each) for each in stored["terms"]), landmarks)


def require_few_columns(count: int, chosen_by: str = "covariates") -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"The covariates make {count:,} columns, and the limit is {MAX_COLUMNS:,}. Choose fewer{using(chosen_by)}."
        )


def require_few_unpenalised(count: int) -> None:
    if count > MAX_UNPENALISED:
        raise InputError(
            f"The covariates make {count:,} columns, and without a penalty the limit is {MAX_UNPENALISED:,}. "
            f"Choose fewer{using('covariates')}. {for_many_columns()}"
        )


def for_many_columns() -> str:
    """Follows a remedy that leaves columns out."""
    return (
        f"To keep them all, give {option('penalty', 'stack')} to {command('cox')} or {command('average')}; "
        f"or test each in turn with {command('scan')}."
    )


def _lies_within(names: set[str], earlier: dict[str, list[set[str]]]) -> bool:
    """Within one of those terms, or the intercept."""
    if not names:
        return True
    candidates = min((earlier.get(name, []) for name in names), key=len)
    return any(names <= term for term in candidates)


def _coded(members: tuple[Feature, ...], earlier: dict[str, list[set[str]]]) -> Product:
    """By R's rule, a categorical feature loses its baseline if the rest of the term lies within an earlier one."""
    names = [feature.name for feature in members]
    categorical = [isinstance(feature, Factor | Cut) for feature in members]
    used = []
    for feature, has_levels in zip(members, categorical, strict=True):
        rest = set(names) - {feature.name}
        has_baseline = has_levels and _lies_within(rest, earlier)
        used.append(range(1 if has_baseline else 0, len(column_names(feature))))
    require_few_columns(math.prod(map(len, used)), "formula")

    choices = [choice[::-1] for choice in product(*used[::-1])]  # the first feature runs fastest
    against = None
    if all(categorical) and not any(columns.start for columns in used):
        choices.pop()  # all the cells add up to the intercept, so R gives the last no coefficient
        against = ":".join(column_names(feature)[-1] for feature in members)
    first = members[0]
    levels = first.levels if len(members) == 1 and isinstance(first, Factor | Cut) else None
    return Product(":".join(names), levels, members, tuple(choices), against)
