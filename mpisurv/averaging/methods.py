"""The methods, each a choice of four parts, and the options that may go with each."""

import math
from dataclasses import dataclass, replace

from mpisurv.errors import InputError, listed

PUBLISHED_ROUNDS = 6


@dataclass(frozen=True)
class Method:
    title: str
    censoring: str
    fits: str
    candidates: str
    criterion: str

    @property
    def per_block(self) -> bool:
        return self.fits != "pooled"


METHODS = {
    "bj": Method("Buckley-James", "buckley-james", "pooled", "forward", "mallows"),
    "full": Method("IPCW on the pooled data", "ipcw", "pooled", "nested", "event-mallows"),
    "os": Method("IPCW, one-shot", "ipcw", "one-shot", "nested", "event-mallows"),
    "gei1": Method("IPCW, gradient-enhanced from block 1", "ipcw", "gei1", "nested", "event-mallows"),
    "gei2": Method("IPCW, gradient-enhanced from one-shot", "ipcw", "gei2", "nested", "event-mallows"),
}
CANDIDATES = ("nested", "forward")
CRITERIA = ("mallows", "event-mallows")
CENSORING_CURVES = ("global", "block")


@dataclass(frozen=True)
class Settings:
    """A method and its options. A combination that has no meaning is refused on construction."""

    method: str = "bj"
    candidates: str | tuple[tuple[str, ...], ...] | None = None  # a rule, or each model's terms
    criterion: str | None = None
    phi: float = 2.0
    rounds: int | None = None
    horizon: float | None = None
    censoring_curve: str = "global"
    as_published: bool = False

    def __post_init__(self) -> None:
        _require_among("--method", self.method, tuple(METHODS))
        parts = self.parts
        _require_among("--candidates", parts.candidates, (*CANDIDATES, "listed"))
        _require_among("--criterion", parts.criterion, CRITERIA)
        _require_among("--censoring-curve", self.censoring_curve, CENSORING_CURVES)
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

    @property
    def parts(self) -> Method:
        method = METHODS[self.method]
        rule = "listed" if isinstance(self.candidates, tuple) else self.candidates
        return replace(method, candidates=rule or method.candidates, criterion=self.criterion or method.criterion)

    def _refuse(self, option: str, meaningless: bool, why: str) -> None:
        if meaningless:
            raise InputError(f"{option} has no meaning with --method {self.method}, which {why}.")


def _require_among(flag: str, value: str, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise InputError(f"{flag} must be one of {listed(allowed)}, not {value!r}.")
