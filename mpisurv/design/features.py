"""What a formula makes of the stored columns. A term is one feature, or the product of several."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

FARTHEST = 1e300  # stands for an infinite break, which JSON cannot hold

# A column's name, a number, or an operation and its operands: log(bili + 1) is ("log", ("+", "bili", 1.0)).
# A categorical column stands for the position of its level.
Expression = str | float | tuple[Any, ...]


@dataclass(frozen=True)
class Value:
    """A number for each row: age, log(bili) or I(age^2)."""

    name: str
    expression: Expression


@dataclass(frozen=True)
class Factor:
    """A level for each value of the expression. Until it is fitted to data, it has none or only their labels."""

    name: str
    expression: Expression
    levels: tuple[str, ...] = ()
    values: tuple[float, ...] = ()


@dataclass(frozen=True)
class Cut:
    """A level for each interval between two breaks. Without breaks, the data's range is cut into `count`."""

    name: str
    expression: Expression
    count: int
    breaks: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    right: bool = True  # whether an interval holds its upper end, and not its lower
    include_lowest: bool = False  # whether the outermost open end is closed


@dataclass(frozen=True)
class Spline:
    """R's `ns`: a natural cubic spline of `df` columns. Knots that are None are taken from the data."""

    name: str
    expression: Expression
    df: int
    knots: tuple[float, ...] | None = None
    boundary: tuple[float, ...] | None = None

    @property
    def all_knots(self) -> tuple[float, ...]:
        return tuple(sorted((*(self.knots or ()), *(self.boundary or ()))))


@dataclass(frozen=True)
class Bend:
    """The part of a natural cubic spline that is not a line.

    It has a column for each inner knot, which is 1 there and 0 at all the other knots. So a coefficient is how far
    the curve lies, at that knot, from the straight line between the outer two.
    """

    name: str
    expression: Expression
    all_knots: tuple[float, ...]


Feature = Value | Factor | Cut | Spline | Bend
KINDS = {"value": Value, "factor": Factor, "cut": Cut, "ns": Spline, "bend": Bend}  # as a model file names them


def names_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, tuple):
        for operand in expression[1:]:
            yield from names_in(operand)


def variables_in(features: Iterable[Feature]) -> list[str]:
    """The stored columns that they are built from, each once."""
    return list(dict.fromkeys(name for feature in features for name in names_in(feature.expression)))


def column_names(feature: Feature) -> list[str]:
    """With a column for every level, the baseline included."""
    if isinstance(feature, Value):
        return [feature.name]
    if isinstance(feature, Spline):
        return [f"{feature.name}[{column + 1}]" for column in range(feature.df)]
    labels = _told_apart(feature.all_knots[1:-1], 4) if isinstance(feature, Bend) else feature.levels
    return [f"{feature.name}[{label}]" for label in labels]


def interval_labels(cut: Cut) -> tuple[str, ...]:
    """As R writes them."""
    ends = _told_apart(cut.breaks, 3)
    labels = []
    for at in range(cut.count):
        holds_lower = not cut.right or (cut.include_lowest and at == 0)
        holds_upper = cut.right or (cut.include_lowest and at == cut.count - 1)
        labels.append(f"{'[' if holds_lower else '('}{ends[at]},{ends[at + 1]}{']' if holds_upper else ')'}")
    return tuple(labels)


def to_dict(feature: Feature) -> dict[str, Any]:
    kind = next(kind for kind, each in KINDS.items() if isinstance(feature, each))
    return {"kind": kind, **vars(feature)}


def from_dict(stored: dict[str, Any]) -> Feature:
    fields = {key: _as_tuples(value) for key, value in stored.items() if key != "kind"}
    return KINDS[stored["kind"]](**fields)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def _told_apart(numbers: tuple[float, ...], digits: int) -> list[str]:
    """With as many more digits as it takes for them all to differ."""
    labels = [f"{number + 0.0:.{digits}g}".replace("inf", "Inf") for number in numbers]
    return labels if len(set(labels)) == len(set(numbers)) else _told_apart(numbers, digits + 1)
