"""The settings of each method. Those of `average` are beside its recipes, in averaging/methods.py.

The command line reads them to make its flags, so nothing here may import a numerical library.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, replace

from mpisurv.averaging.methods import AveragingSettings, Weighing
from mpisurv.design.penalising import Penalising, as_names
from mpisurv.design.settings import POSITIVE, Confidence, Settings, at_least, choice, setting
from mpisurv.errors import InputError
from mpisurv.wording import command, option

DISTRIBUTIONS = {"weibull": "Weibull", "lognormal": "Log-normal", "loglogistic": "Log-logistic"}
GATHER_CELLS = 25_000_000  # rows x pixels that every rank may hold
DECOMPOSABLE = 3000  # the side of the largest matrix worth an eigendecomposition
MOST_DECOMPOSED = 10_000


@dataclass(frozen=True, kw_only=True)
class KmSettings(Confidence):
    mean_to: float | None = setting(
        None, "T", "Give each group's mean survival up to this time, and their differences.", within=POSITIVE
    )


@dataclass(frozen=True, kw_only=True)
class LikelihoodSettings(Weighing):
    """Of a fit by maximum likelihood, which may be averaged in the ways that need no rows."""

    average: bool = setting(False, "", "Average over candidate models.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.average and (self.candidates or self.criterion or self.per_coefficient != 2):
            raise InputError(
                f"{option('candidates')}, {option('criterion')} and {option('phi')} need {option('average', True)}."
            )
        if self.splines and not self.average:
            raise InputError(
                f"{option('splines')} needs {option('average', True)}. "
                f"For a spline of your own choosing, write ns(x, df = 3) in {option('formula')}."
            )
        if self.averaging and (self.candidates in ("blend", "svd") or self.criterion == "jackknife"):
            raise InputError(
                f"{option('average')} cannot use the blend, SVD candidates or the jackknife. {command('average')} can."
            )

    @property
    def averaging(self) -> AveragingSettings | None:
        if not self.average:
            return None
        return AveragingSettings(
            candidates=self.candidates or "forward", criterion=self.criterion, phi=self.phi, splines=self.splines
        )


@dataclass(frozen=True)
class CoxSettings(Penalising, LikelihoodSettings):
    ties: str = choice("efron", ("efron", "breslow"), "How tied events share a risk set.")
    route: str = choice("auto", ("auto", "sums", "rows", "gather"), "What crosses ranks. The fit is the same.")
    fine_gray: bool = setting(False, "", "Model the absolute risk of the event, where others compete with it.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_with_penalty("ties", "route")
        if self.route == "gather" and not self.penalty:
            raise InputError(f"{option('route', 'gather')} needs {option('penalty')}.")

    @property
    def plain(self) -> "CoxSettings":
        return CoxSettings(self.ties, "auto" if self.route == "gather" else self.route) if self.penalty else self

    @property
    def is_cause_specific(self) -> bool:
        return not self.fine_gray


def _law(name: str) -> str:
    return str(name).lower().replace("-", "")


@dataclass(frozen=True)
class AftSettings(LikelihoodSettings):
    distribution: str = choice("weibull", DISTRIBUTIONS, "The law of the times.", tidy=_law)


@dataclass(frozen=True)
class ScanSettings(Settings):
    adjust: tuple[str, ...] = setting((), "A,B", "Terms that are in every fit.", tidy=as_names)
    distribution: str | None = choice(None, DISTRIBUTIONS, "Fit this AFT model, in place of Cox's.", tidy=_law)
    ties: str = choice("efron", ("efron", "breslow"), "How tied events share a risk set.")
    top: int | None = setting(
        None,
        "K",
        "Fit only the K terms with the best score tests.",
        within=("be a whole number from 1 up", lambda top: top >= 1 and top % 1 == 0),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.distribution and self.ties != "efron":
            raise InputError(f"{option('ties')} is for Cox's model, so it does not go with {option('distribution')}.")


@dataclass(frozen=True)
class SequentialSettings(Confidence):
    """Stop when the confidence ellipsoid of the selected variables has no semi-axis longer than `precision`."""

    precision: float = setting(
        MISSING,
        "D",
        "The longest semi-axis wanted, in the covariates' units.",
        within=("be a positive number", lambda precision: 0 < precision < 1e100),  # its square must be finite
    )
    start: int | None = setting(None, "N0", "The first look. Default: 5 for each column.", within=at_least(2))
    select: bool = setting(True, "", "Estimate every coefficient.")  # the help is that of its flag, which turns it off
    as_published: bool = setting(False, "", "Follow the paper, without our repairs.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.as_published and not self.select:
            raise InputError(
                f"{option('as_published')} changes how variables are selected, "
                f"so it has no meaning with {option('select', False)}."
            )


@dataclass(frozen=True)
class TraceSettings(Settings):
    """The shape of the data settles those that are left open."""

    penalty: str = choice("nuclear", ("nuclear", "lasso", "ridge"), "A map of low rank, of few pixels, or of many.")
    censoring: str | None = choice(None, ("buckley-james", "ipcw"), "Default: buckley-james.")
    strength: float | None = setting(None, "X", "Default: cross-validated.", within=POSITIVE)
    solver: str = choice("auto", ("auto", "prsm", "fista"), "Changes only the speed.")
    route: str = choice("auto", ("auto", "gather", "gram", "stream"), "What crosses ranks.")
    folds: int = setting(5, "K", "Of the cross-validation.")
    seed: int = setting(1, "S", "Fixes what is drawn at random.", within=at_least(0))
    as_published: bool = setting(False, "", "The paper's weights and PRSM steps.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.as_published and (self.treatment != "ipcw" or self.solver == "fista"):
            raise InputError(
                f"{option('as_published')} is IPCW and PRSM, so leave out {option('censoring')} and {option('solver')}."
            )
        if self.penalty == "ridge" and (self.solver != "auto" or self.as_published):
            raise InputError(
                f"Ridge has a solver of its own, so leave out {option('solver')} and {option('as_published')}."
            )
        if self.route == "stream" and (self.solver == "prsm" or self.as_published):
            raise InputError(f"PRSM needs a decomposition, which {option('route', 'stream')} never makes.")

    @property
    def treatment(self) -> str:
        return self.censoring or ("ipcw" if self.as_published else "buckley-james")

    def with_route(self, rows: int, pixels: int) -> "TraceSettings":
        if self.route != "auto":
            return self
        if rows * pixels <= GATHER_CELLS and rows <= 4 * pixels:
            return replace(self, route="gather")
        is_decomposed = pixels <= DECOMPOSABLE or self.solver == "prsm" or self.as_published
        return replace(self, route="gram" if is_decomposed else "stream")

    def with_solver(self, rows: int, pixels: int, are_smooth: Callable[[], bool]) -> "TraceSettings":
        route = self.route
        solver = "prsm" if self.as_published else self.solver
        side = min(rows, pixels) if route == "gather" else pixels  # of the matrix that PRSM would decompose
        if solver == "auto" and self.penalty != "ridge":
            # With far more pixels than rows, PRSM is the quicker on smooth images, and FISTA on noisy ones.
            usable = route != "stream" and side <= DECOMPOSABLE
            solver = "prsm" if usable and (pixels <= 10 * rows or route == "gram" or are_smooth()) else "fista"
        if side > MOST_DECOMPOSED and route != "stream" and (solver != "fista" or route == "gram"):
            raise InputError(
                f"That would decompose a matrix of side {side:,}, and the limit is {MOST_DECOMPOSED:,}. "
                f"Leave the solver and the route to be chosen, or use fewer pixels."
            )
        return replace(self, solver=solver)
