"""The options of a penalised fit, which `cox` and `average` share."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

from mpisurv.design.settings import POSITIVE, Settings, at_least, choice, setting
from mpisurv.errors import InputError
from mpisurv.wording import option


def as_names(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, () if given is None else given))


@dataclass(frozen=True, kw_only=True)
class Penalising(Settings):
    penalty: str | None = choice(
        None,
        ("stack", "lasso", "ridge"),
        "Shrink the coefficients. If in doubt, stack: it averages lasso and ridge fits.",
    )
    alpha: float | None = setting(
        None,
        "A",
        "The lasso's share of its penalty; the rest is ridge. Default: 1.",
        within=("be above 0 and at most 1", lambda alpha: 0 < alpha <= 1),
    )
    strength: float | None = setting(None, "X", "The penalty's size. Default: cross-validated.", within=POSITIVE)
    adjust: tuple[str, ...] = setting((), "A,B", "Terms with no penalty, such as age and sex.", tidy=as_names)
    folds: int | None = setting(None, "K", "Of the cross-validation. Default: 10, or 5 above 20,000 rows.")
    seed: int = setting(1, "S", "Fixes those folds.", within=at_least(0))

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.penalty:
            self.refuse_given(Penalising, f"needs {option('penalty')}")
        if self.penalty == "stack" and self.strength:
            raise InputError(
                f"{option('penalty', 'stack')} averages over many values of {option('strength')}. "
                f"To fix one, give {option('penalty', 'lasso')} or {option('penalty', 'ridge')}."
            )
        if self.penalty == "ridge" and self.alpha:
            raise InputError(f"{option('alpha')} mixes ridge into the lasso, so give {option('penalty', 'lasso')}.")

    def refuse_given(self, among: type, why: str, but: tuple[str, ...] = ()) -> None:
        """Any of that class's settings that is not at its default."""
        for declared in fields(among):
            if declared.name not in but and getattr(self, declared.name) != declared.default:
                raise InputError(f"{option(declared.name)} {why}.")

    def refuse_with_penalty(self, *taken: str) -> None:
        """A penalty takes the place of every other setting, apart from those that are `taken`."""
        if self.penalty:
            own = tuple(declared.name for declared in fields(Penalising))
            self.refuse_given(type(self), f"does not go with {option('penalty')}. Leave one out", (*own, *taken))
