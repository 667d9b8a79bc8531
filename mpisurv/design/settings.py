"""Declaring an option once, as a field of a dataclass.

Its flag, its help, its check and its word in a method's name are all made from that field.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field, fields
from numbers import Real
from types import UnionType
from typing import Any, get_args

from mpisurv.errors import InputError, require_among
from mpisurv.wording import option

Limits = tuple[str, Callable[[float], bool]]  # what a number "must" do, and the test of it
POSITIVE: Limits = ("be a positive number", lambda number: 0 < number < math.inf)


def at_least(least: int) -> Limits:
    return f"be a number from {least} up", lambda number: least <= number < math.inf


def setting(
    default: Any,
    metavar: str,
    help: str,
    *,
    choices: Iterable[str] = (),
    within: Limits | None = None,
    tidy: Callable[[Any], Any] | None = None,
) -> Any:
    """A tuple is a list option, which may be repeated. A switch has no `metavar`. MISSING is no default.

    In a class of `Settings`, the value is first put in its one form by `tidy`, and then checked.
    """
    metadata = {"metavar": metavar, "help": help, "choices": tuple(choices), "within": within, "tidy": tidy}
    return field(default=default, metadata=metadata)


def choice(default: str | None, choices: Iterable[str], help: str, tidy: Callable[[str], str] | None = None) -> Any:
    """A setting that is one of several words. A few are shown beside the flag, and more in the help."""
    metavar = "|".join(choices)
    if len(metavar) > 20:
        return setting(default, "NAME", f"{help} One of {', '.join(choices)}.", choices=choices, tidy=tidy)
    return setting(default, metavar, help, choices=choices, tidy=tidy)


def typed_as(declared: Field[Any]) -> Any:
    """The type of what a user types for it. Of a union, that is the first."""
    return get_args(declared.type)[0] if isinstance(declared.type, UnionType) else declared.type


@dataclass(frozen=True)
class Settings:
    """Those of a method. A value that is out of place is refused on construction."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            if value is None and declared.default is None:
                continue
            if tidy := declared.metadata["tidy"]:
                value = tidy(value)
                object.__setattr__(self, declared.name, value)
            _check(declared, value)

    @property
    def covariates(self) -> tuple[str, ...] | None:
        """The only columns that are needed, if these settings name them."""
        return None

    @property
    def bends(self) -> bool:
        """Whether each numeric term gets a curved part."""
        return False

    @property
    def is_cause_specific(self) -> bool:
        """Whether a regression's coefficients take a competing event for censoring."""
        return True

    @property
    def plain(self) -> "Settings":
        """Those under which wild values are judged."""
        return self


def _check(declared: Field[Any], value: Any) -> None:
    name = option(declared.name)
    choices = declared.metadata["choices"]
    if choices and not (declared.metadata["tidy"] and isinstance(value, tuple)):  # as listed candidates are
        require_among(name, value, choices)
    elif value is None and typed_as(declared) is not bool:
        raise InputError(f"Give {name}. {declared.metadata['help']}")
    elif within := declared.metadata["within"]:
        rule, holds = within
        if not isinstance(value, Real):
            raise InputError(f"{name} must {rule}, not {value!r}.")
        if not holds(value):
            raise InputError(f"{name} must {rule}, not {value:g}.")


@dataclass(frozen=True, kw_only=True)
class Confidence(Settings):
    level: float = setting(
        0.95, "P", "The confidence level.", within=("lie between 0 and 1, such as 0.95", lambda level: 0 < level < 1)
    )
