"""The averaging methods, each a choice of four parts, and the options that may go with each."""

from dataclasses import dataclass, replace
from typing import Any

from mpisurv.design.penalising import Penalising
from mpisurv.design.settings import POSITIVE, Settings, at_least, choice, setting
from mpisurv.errors import InputError
from mpisurv.wording import option

PUBLISHED_ROUNDS = 6
MAX_LISTED = 5000
CandidateRule = str | tuple[tuple[str, ...], ...]  # for candidates: a name, or each model's terms


@dataclass(frozen=True)
class Recipe:
    """A method's four parts."""

    title: str
    censoring: str  # how it is treated: in treatments.py and imputing.py
    fits: str  # how each candidate is fitted: in fits.py
    candidates: str  # in candidates.py, blend.py and components.py
    criterion: str  # which weighs them: in criteria.py and jackknife.py

    @property
    def per_block(self) -> bool:
        return self.fits != "pooled"

    @property
    def imputes(self) -> bool:
        return self.censoring == "buckley-james"


RECIPES = {
    "bj": Recipe("Buckley-James", "buckley-james", "pooled", "blend", "mallows"),
    "full": Recipe("IPCW on the pooled data", "ipcw", "pooled", "nested", "event-mallows"),
    "os": Recipe("IPCW, one-shot", "ipcw", "one-shot", "nested", "event-mallows"),
    "gei1": Recipe("IPCW, gradient-enhanced from block 1", "ipcw", "gei1", "nested", "event-mallows"),
    "gei2": Recipe("IPCW, gradient-enhanced from one-shot", "ipcw", "gei2", "nested", "event-mallows"),
    "rc-smma": Recipe("RC-SMMA, scalable Mallows averaging", "synthetic", "pooled", "svd", "mallows"),
    "rc-sjma": Recipe("RC-SJMA, scalable jackknife averaging", "synthetic", "pooled", "svd", "jackknife"),
    "rclma": Recipe("RCLMA, synthetic responses", "synthetic", "pooled", "subsets", "mallows"),
    "wlsma": Recipe("WLSMA, IPCW", "ipcw", "pooled", "subsets", "mallows"),
}
CANDIDATES = ("blend", "nested", "forward", "subsets", "svd")
SCORED_CRITERIA = ("saic", "sbic", "aic", "bic", "equal")  # these need no quadratic program
CRITERIA = ("mallows", "event-mallows", "jackknife", *SCORED_CRITERIA)


def _rule(candidates: Any) -> CandidateRule:
    if isinstance(candidates, str):
        return candidates
    if not 0 < len(candidates) <= MAX_LISTED or any(isinstance(model, str) for model in candidates):
        raise InputError(
            f"{option('candidates')} must be a rule, or from 1 to {MAX_LISTED:,} models, each a list of columns."
        )
    return tuple(tuple(map(str, model)) for model in candidates)


@dataclass(frozen=True, kw_only=True)
class Weighing(Settings):
    """Which models are averaged, and by what criterion."""

    candidates: CandidateRule | None = setting(
        None, "RULE|FILE", f"{', '.join(CANDIDATES)}, or a file with one model a line.", choices=CANDIDATES, tidy=_rule
    )
    criterion: str | None = choice(None, CRITERIA, "Chooses the weights.")
    phi: float | None = setting(None, "X", "The Mallows penalty for each coefficient. Default: 2.", within=at_least(0))
    splines: bool = setting(False, "", "Let the averaging curve each numeric covariate's effect.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.splines and isinstance(self.candidates, tuple):
            raise InputError(
                f"Listed {option('candidates')} fix the terms, so leave out {option('splines')}. "
                f"They may name the ns() terms of a {option('formula')}."
            )

    @property
    def per_coefficient(self) -> float:
        """phi"""
        return 2.0 if self.phi is None else self.phi

    @property
    def bends(self) -> bool:
        return self.splines

    @property
    def covariates(self) -> tuple[str, ...] | None:
        """Listed models use the columns that they name, and no others."""
        if not isinstance(self.candidates, tuple):
            return None
        return tuple({name.casefold(): name for model in self.candidates for name in model}.values())


@dataclass(frozen=True)
class AveragingSettings(Penalising, Weighing):
    """A recipe and its options. A combination that has no meaning is refused on construction."""

    method: str = choice("bj", RECIPES, "How censoring is treated, and the candidates fitted.")
    rounds: int | None = setting(None, "L", "GEI rounds: 6 as published, else as needed.", within=POSITIVE)
    horizon: float | None = setting(None, "H", "Model the time capped at H.", within=POSITIVE)
    censoring_curve: str = choice("global", ("global", "block"), "Where IPC weights come from.")
    as_published: bool = setting(False, "", "Follow the paper, without our repairs.")
    spread: str = choice("auto", ("auto", "constant"), "For bj: whether the spread of log time may depend on x.")
    route: str = choice("auto", ("auto", "sums", "gather"), "What crosses ranks under a penalty. The fit is the same.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_with_penalty("route", "spread")
        if self.route != "auto" and not self.penalty:
            raise InputError(f"{option('route')} needs {option('penalty')}.")
        parts = self.parts
        jackknife = parts.criterion == "jackknife"
        for name, given, why in (
            (option("rounds"), self.rounds and not parts.fits.startswith("gei"), "has no rounds"),
            (option("as_published"), self.as_published and parts.imputes, "is from none of the papers"),
            (option("horizon"), self.horizon and parts.imputes, "needs none under short follow-up"),
            (option("censoring_curve"), self.censoring_curve != "global" and parts.imputes, "uses no such curve"),
            (
                option("criterion", "event-mallows"),
                parts.criterion == "event-mallows" and parts.censoring != "ipcw",
                "does not fit the event rows alone",
            ),
            (option("candidates", "blend"), parts.candidates == "blend" and not parts.imputes, "has no sandwich"),
            (option("criterion", "jackknife"), jackknife and parts.per_block, "fits by block"),
            (option("candidates", "svd"), parts.candidates == "svd" and parts.per_block, "fits by block"),
        ):
            if given:
                raise InputError(f"{name} has no meaning with {option('method', self.method)}, which {why}.")
        if self.candidates == "blend" and (self.criterion or self.phi is not None):
            raise InputError(
                f"{option('candidates', 'blend')} has its own criterion. "
                f"With {option('criterion')} or {option('phi')}, give {option('candidates', 'forward')}."
            )
        if jackknife and parts.candidates not in ("nested", "forward", "svd"):
            raise InputError(f"{option('criterion', 'jackknife')} needs {option('candidates')} nested, forward or svd.")
        if parts.candidates == "svd" and parts.criterion not in ("mallows", "jackknife"):
            raise InputError(f"SVD candidates are weighed by {option('criterion')} mallows or jackknife.")
        if self.per_coefficient != 2 and "mallows" not in parts.criterion:
            raise InputError(
                f"{option('phi')} is the Mallows penalty, and has no meaning with the {parts.criterion} criterion."
            )

    @property
    def parts(self) -> Recipe:
        """The method's recipe, as the options change it."""
        recipe = RECIPES[self.method]
        rule = "listed" if isinstance(self.candidates, tuple) else self.candidates
        if recipe.candidates == "blend" and (self.criterion or self.phi is not None):
            recipe = replace(recipe, candidates="forward")
        return replace(recipe, candidates=rule or recipe.candidates, criterion=self.criterion or recipe.criterion)

    @property
    def plain(self) -> "AveragingSettings":
        """A spread that varies would take up wild values, and be ruined in place of the slopes."""
        return AveragingSettings(spread="constant") if self.penalty else replace(self, spread="constant")

    @property
    def by_block(self) -> bool:
        """Whether the estimate depends on how the rows are cut."""
        return self.parts.per_block or self.censoring_curve == "block"
