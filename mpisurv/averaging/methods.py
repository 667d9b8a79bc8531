"""The methods, each a choice of four parts, and the options that may go with each."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

from mpisurv.errors import InputError, listed, require_among

PUBLISHED_ROUNDS = 6
CandidateRule = str | tuple[tuple[str, ...], ...]  # for candidates: a name, or each model's terms


@dataclass(frozen=True)
class Recipe:
    title: str
    censoring: str
    fits: str
    candidates: str
    criterion: str

    @property
    def per_block(self) -> bool:
        return self.fits != "pooled"


RECIPES = {
    "bj": Recipe("Buckley-James", "buckley-james", "pooled", "forward", "mallows"),
    "full": Recipe("IPCW on the pooled data", "ipcw", "pooled", "nested", "event-mallows"),
    "os": Recipe("IPCW, one-shot", "ipcw", "one-shot", "nested", "event-mallows"),
    "gei1": Recipe("IPCW, gradient-enhanced from block 1", "ipcw", "gei1", "nested", "event-mallows"),
    "gei2": Recipe("IPCW, gradient-enhanced from one-shot", "ipcw", "gei2", "nested", "event-mallows"),
    "rc-smma": Recipe("RC-SMMA, scalable Mallows averaging", "synthetic", "pooled", "svd", "mallows"),
    "rc-sjma": Recipe("RC-SJMA, scalable jackknife averaging", "synthetic", "pooled", "svd", "jackknife"),
    "rclma": Recipe("RCLMA, synthetic responses", "synthetic", "pooled", "subsets", "mallows"),
    "wlsma": Recipe("WLSMA, IPCW", "ipcw", "pooled", "subsets", "mallows"),
}
CANDIDATES = ("nested", "forward", "subsets", "svd")
SCORED_CRITERIA = ("saic", "sbic", "aic", "bic", "equal")  # these need no quadratic program
CRITERIA = ("mallows", "event-mallows", "jackknife", *SCORED_CRITERIA)
CENSORING_CURVES = ("global", "block")


@dataclass(frozen=True)
class Settings:
    """A method and its options. A combination that has no meaning is refused on construction."""

    method: str = "bj"
    candidates: CandidateRule | None = None
    criterion: str | None = None
    phi: float = 2.0
    rounds: int | None = None
    horizon: float | None = None
    censoring_curve: str = "global"
    as_published: bool = False

    def __post_init__(self) -> None:
        require_among("--method", self.method, tuple(RECIPES))
        parts = self.parts
        if isinstance(self.candidates, str):
            require_among("--candidates", self.candidates, CANDIDATES)
        require_among("--criterion", parts.criterion, CRITERIA)
        require_among("--censoring-curve", self.censoring_curve, CENSORING_CURVES)
        if not 0 <= self.phi < math.inf:
            raise InputError(f"--phi must be a number from 0 up, not {self.phi:g}.")
        for flag, value in (("--horizon", self.horizon), ("--rounds", self.rounds)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{flag} must be a positive number, not {value:g}.")

        weighted = parts.censoring != "buckley-james"
        self._refuse("--rounds", self.rounds is not None and not parts.fits.startswith("gei"), "has no rounds")
        self._refuse("--as-published", self.as_published and not weighted, "is from none of the papers")
        self._refuse("--horizon", self.horizon is not None and not weighted, "needs none under short follow-up")
        self._refuse("--censoring-curve", self.censoring_curve != "global" and not weighted, "uses no such curve")
        unweighted = parts.criterion == "event-mallows" and parts.censoring != "ipcw"
        self._refuse("--criterion event-mallows", unweighted, "does not fit the event rows alone")
        self._refuse("--criterion jackknife", parts.criterion == "jackknife" and parts.per_block, "fits by block")
        self._refuse("--candidates svd", parts.candidates == "svd" and parts.per_block, "fits by block")
        if parts.criterion == "jackknife" and parts.candidates not in ("nested", "forward", "svd"):
            raise InputError("--criterion jackknife needs --candidates nested, forward or svd.")
        if parts.candidates == "svd" and parts.criterion not in ("mallows", "jackknife"):
            raise InputError("SVD candidates are weighed by --criterion mallows or jackknife.")
        if self.phi != 2 and "mallows" not in parts.criterion:
            raise InputError(f"--phi is the Mallows penalty, and has no meaning with the {parts.criterion} criterion.")

    @classmethod
    def from_name(cls, name: str) -> "Settings":
        """A method, then any of its options after colons: rclma:saic:as-published, or full:horizon=96."""
        method, *words = name.split(":")
        options: dict[str, Any] = {}
        for word in words:
            option, _, value = word.partition("=")
            if word in CANDIDATES or word in CRITERIA:
                if options.setdefault("candidates" if word in CANDIDATES else "criterion", word) != word:
                    raise InputError(f"In the method {name!r}, {word!r} clashes with an earlier option.")
            elif word == "as-published":
                options["as_published"] = True
            elif option in ("horizon", "phi") and re.fullmatch(r"\d+\.?\d*", value):
                options[option] = float(value)
            else:
                allowed = listed([*CANDIDATES, *CRITERIA, "as-published", "horizon=H", "phi=X"], most=20)
                raise InputError(f"In the method {name!r}, {word!r} is none of {allowed}.")
        return cls(method, **options)

    def for_likelihoods(self) -> "Settings":
        """These candidates and this criterion, if they need no rows and so can serve Cox and parametric fits."""
        if self.parts.candidates == "svd" or self.parts.criterion == "jackknife":
            raise InputError("--average cannot use SVD candidates or the jackknife. `mpisurv average` can.")
        return self

    @property
    def parts(self) -> Recipe:
        method = RECIPES[self.method]
        rule = "listed" if isinstance(self.candidates, tuple) else self.candidates
        return replace(method, candidates=rule or method.candidates, criterion=self.criterion or method.criterion)

    def _refuse(self, option: str, meaningless: bool, why: str) -> None:
        if meaningless:
            raise InputError(f"{option} has no meaning with --method {self.method}, which {why}.")
