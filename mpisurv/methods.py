"""Every method, declared once. The commands, `compare`, the studies and the Python classes all start here.

A method names its functions and does not import them, so that `--help` loads no numerical library, and a fit loads no
kernels but its own.
"""

import re
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mpisurv.averaging.methods import RECIPES, AveragingSettings
from mpisurv.design.options import ROW_ROLES
from mpisurv.design.settings import Settings, typed_as
from mpisurv.design.terms import require_few_unpenalised
from mpisurv.errors import InputError, listed, require_among
from mpisurv.settings import AftSettings, CoxSettings, KmSettings, ScanSettings, SequentialSettings, TraceSettings
from mpisurv.wording import command, flag_name, offered, option

if TYPE_CHECKING:
    from mpisurv.competitors import Fitted
    from mpisurv.data.blocks import Blocks
    from mpisurv.metrics.comparison import Trainer
    from mpisurv.model.fit import Fit
    from mpisurv.model.model import Model

NUMBERS = {int: r"\d+", float: r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"}  # as they are written in a method's name
CAUSE_SPECIFIC = "The coefficients are cause-specific: to them, a competing event is censoring."


@dataclass(frozen=True)
class Capability:
    """Something that data may have, and that only some methods can use.

    A method that lacks it refuses the data in which it is `found`. Without that test, the fit is sound all the same:
    strata and images are set aside, with a note, as the data are read, and blocks are pooled.
    """

    name: str  # that of its dataset, if it has one
    noun: str
    found: Callable[["Blocks"], bool] | None = None  # must give the same on every rank


CAPABILITIES = (
    ENTRY := Capability("entry", "late entry", found=lambda blocks: blocks.outcomes.entry is not None),
    STRATA := Capability("stratum", "strata"),
    IMAGES := Capability("image", "images"),
    BLOCKS := Capability("block", "blocks"),
    WEIGHTS := Capability("weight", "weights", found=lambda blocks: blocks.outcomes.is_weighted),
    COUNTS := Capability("count", "counts", found=lambda blocks: blocks.outcomes.is_counted),
    CLUSTERS := Capability("cluster", "clusters", found=lambda blocks: bool(blocks.schema.options.cluster)),
    SURVEY := Capability("survey_stratum", "survey strata", found=lambda blocks: blocks.sample.survey_strata > 0),
    OFFSET := Capability("offset", "an offset", found=lambda blocks: blocks.offset is not None),
)
SAMPLING = (WEIGHTS, COUNTS, CLUSTERS, SURVEY)
MISSING_CELLS = Capability("missing", "missing cells")  # which a fit's first pass over x otherwise refuses
FORMULAS = Capability("formula", "formulas")  # which every regression takes
RESIDUALS = Capability("residuals", "residuals")  # a method with these takes a `detail` in its fit
EXTREMES = Capability("extremes", "wild values")  # which a method that knows of them refuses, if they move its fit


@dataclass(frozen=True)
class Method:
    """Its functions are named as "module:function", within this package. All but `report` take (blocks, settings)."""

    name: str  # also that of its command
    summary: str
    settings: type[Settings]
    fit: str
    report: str  # of what `fit` returns
    supports: tuple[Capability, ...]
    only_if: Mapping[Capability, Callable[[Any], bool]] = field(default_factory=dict)  # a test of the settings
    log_time: bool = False  # whether it models the log of time, which must then be above zero
    model: str = ""  # gives the model and its warnings alone. Without it, `compare` does not take the method.
    penalised: str = ""  # takes the place of `fit` and `model` if the settings have a penalty
    identity: str = ""  # gives what a checkpoint depends on, if `fit` takes one
    gives_model: bool = True  # whether it is a regression, whose result has a model that predicts
    holds_fit: bool = False  # whether a regression's result has its Fit as `.fit`, among other things, or is one

    def __call__(self, **given: Any) -> "Fitter":
        return Fitter(self, self.settings(**given))


METHODS = (
    KM := Method(
        "km",
        "Estimate the Kaplan-Meier curve or, with competing events, each one's absolute risk.",
        KmSettings,
        fit="km.groups:survival_curves",
        report="report.kaplan_meier:kaplan_meier_report",
        supports=(ENTRY, STRATA, *SAMPLING),
        gives_model=False,
    ),
    AVERAGE := Method(
        "average",
        "Fit a model-averaged accelerated failure time regression.",
        AveragingSettings,
        fit="averaging.pipeline:average",
        model="averaging.pipeline:averaged_model",
        penalised="penalised.buckley_james:penalised_buckley_james",
        report="report.fit:fit_report",
        supports=(FORMULAS, EXTREMES, ENTRY, BLOCKS, *SAMPLING, OFFSET),
        log_time=True,
        only_if={
            **dict.fromkeys((EXTREMES, *SAMPLING, OFFSET), lambda settings: settings.parts.imputes),
            ENTRY: lambda settings: settings.parts.imputes and not settings.penalty,
            BLOCKS: lambda settings: settings.by_block,
        },
    ),
    COX := Method(
        "cox",
        "Fit Cox's proportional hazards regression.",
        CoxSettings,
        fit="cox.regression:cox",
        model="cox.regression:cox_model",
        penalised="cox.penalised:penalised_cox",
        report="report.fit:fit_report",
        supports=(FORMULAS, EXTREMES, ENTRY, STRATA, *SAMPLING, OFFSET, RESIDUALS),
        only_if={RESIDUALS: lambda settings: not settings.penalty},
    ),
    AFT := Method(
        "aft",
        "Fit a parametric accelerated failure time regression.",
        AftSettings,
        fit="aft.regression:aft",
        model="aft.regression:aft_model",
        report="report.fit:fit_report",
        supports=(FORMULAS, EXTREMES, ENTRY, *SAMPLING, OFFSET, RESIDUALS),
        log_time=True,
    ),
    SEQUENTIAL := Method(
        "sequential",
        "Take subjects in row order until the Cox coefficients that matter are known to a precision.",
        SequentialSettings,
        fit="sequential.estimation:sequential",
        report="report.sequential:sequential_report",
        supports=(FORMULAS, ENTRY, STRATA),
        holds_fit=True,
    ),
    TRACE := Method(
        "trace",
        "Fit an accelerated failure time regression on one image or volume for each subject, and map its effects.",
        TraceSettings,
        fit="trace.regression:trace",
        model="trace.regression:trace_model",
        identity="trace.regression:identity",
        report="report.trace:trace_report",
        supports=(FORMULAS, IMAGES),
        log_time=True,
        holds_fit=True,
    ),
    SCAN := Method(
        "scan",
        "Fit each term in turn, with any adjusters, and test it.",
        ScanSettings,
        fit="scan.scanning:scan",
        identity="scan.scanning:identity",
        report="report.scan:scan_report",
        supports=(FORMULAS, EXTREMES, MISSING_CELLS, ENTRY, STRATA, COUNTS, OFFSET),
        only_if={STRATA: lambda settings: not settings.distribution},
        gives_model=False,
    ),
)


@dataclass(frozen=True)
class Fitter:
    """A method with its settings, as from COX(ties="breslow") or named("cox:breslow")."""

    method: Method
    settings: Any
    formula: str | None = None  # which one to fit, if the data were read for several

    def uses(self, capability: Capability) -> bool:
        test = self.method.only_if.get(capability)
        return capability in self.method.supports and (test is None or test(self.settings))

    @property
    def is_penalised(self) -> bool:
        return bool(self.method.penalised and self.settings.penalty)

    @property
    def is_narrow(self) -> bool:
        """Whether it fits all its columns at once with no penalty, and so can take only a few thousand."""
        return self.method.gives_model and not self.is_penalised

    def lacks(self, blocks: "Blocks") -> Capability | None:
        """What these data have that can be neither used nor set aside."""
        return next((each for each in CAPABILITIES if each.found and each.found(blocks) and not self.uses(each)), None)

    def prepared(self, blocks: "Blocks") -> "Blocks":
        """The rows in the terms of the model, unless the method must refuse them. Collective."""
        if lacking := self.lacks(blocks):
            raise self._refusal(lacking, blocks)
        if blocks.sample.implied_cluster and not self.uses(CLUSTERS):
            blocks = function("data.sampling:unclustered")(blocks)
        if self.uses(STRATA):
            blocks = function("data.sampling:clustered_by_sets")(blocks)
        if self.formula:
            blocks = blocks.with_options(formula=(self.formula,))
        elif self.is_narrow:  # before any splines are settled
            require_few_unpenalised(blocks.schema.width)
        if self.uses(MISSING_CELLS):
            blocks = function("scan.adjusting:with_whole_adjusters")(blocks, self.settings.adjust)
        blocks = function("data.designing:designed")(blocks, self.settings.bends, self.uses(MISSING_CELLS))
        if self.is_narrow:
            require_few_unpenalised(blocks.schema.width)
        return blocks

    def fit(self, blocks: "Blocks", predicts: bool = True, **extra: Any) -> Any:
        """All that the method's report needs. A model that `predicts` gets its competitors too. Collective."""
        blocks = self.prepared(blocks)
        if blocks.schema.causes and self.uses(FORMULAS) and self.settings.is_cause_specific:
            blocks = blocks.noted(CAUSE_SPECIFIC)
        if not self.method.gives_model:
            return function(self.method.fit)(blocks, self.settings, **extra)
        result = self._penalised_fit(blocks, judges_extremes=True) if self.is_penalised else self._fit(blocks, **extra)
        return self._able_to_predict(result, blocks) if predicts else result

    def model(self, blocks: "Blocks", competitors: "Fitted | None" = None) -> tuple["Model", list[str]]:
        """The model and its warnings, for when only predictions matter. Wild values are kept. Collective."""
        blocks = self.prepared(blocks)
        if self.is_penalised:
            model, warnings = self._penalised_fit(blocks, judges_extremes=False).model_and_warnings
        else:
            model, warnings = function(self.method.model)(blocks, self.settings)
        return self._completed(model, blocks, competitors), warnings

    def screen(self, blocks: "Blocks") -> list[str]:
        """Refuse the wild values that `fit` would, and warn of others. With none, nothing is fitted. Collective."""
        if not self.uses(EXTREMES) or self.lacks(blocks):
            return []
        blocks = self.prepared(blocks)
        return self._judge_extremes(self._adjusters(blocks) if self.is_penalised else blocks)

    def _fit(self, prepared: "Blocks", **extra: Any) -> Any:
        """With no penalty. Too many columns for the events are then the likely cause of a failure. Collective."""
        result = function(self.method.fit)(prepared.warned(*self._judge_extremes(prepared)), self.settings, **extra)
        has_failed = not self.method.holds_fit and not result.remarks.converged
        if has_failed and (why := function("data.identifiability:crowding")(prepared.sample.events, prepared.schema)):
            result.remarks.not_converged(why)
        return result

    def _penalised_fit(self, prepared: "Blocks", judges_extremes: bool) -> "Fit":
        """The adjusters have no penalty to hold them, so they must first pass as a model of their own. Collective."""
        if self.settings.adjust:
            adjusters = self._adjusters(prepared)
            if judges_extremes:
                prepared = prepared.warned(*self._judge_extremes(adjusters))
            model, warnings = function(self.method.model)(adjusters, self.settings.plain)
            if not model.converged:
                raise InputError(f"The terms of {option('adjust')} cannot be fitted alone. {warnings[0]}")
        fit = function(self.method.penalised)(prepared, self.settings)
        return replace(fit, sample=fit.sample.without_robust_remarks())

    def _adjusters(self, prepared: "Blocks") -> "Blocks":
        names = function("data.adjusters:adjusters_of")(prepared.schema, self.settings.adjust)
        return function("data.adjusters:with_terms")(prepared, names)

    def _able_to_predict(self, result: Any, prepared: "Blocks") -> Any:
        """The result, with its model completed. Collective."""
        fit = result.fit if self.method.holds_fit else result
        used = prepared.first(fit.sample.rows)  # a sequential fit stops short of the last row
        fit = replace(fit, model=self._completed(fit.model, used))
        return replace(result, fit=fit) if self.method.holds_fit else fit

    def _completed(self, model: "Model", prepared: "Blocks", competitors: "Fitted | None" = None) -> "Model":
        """With what only predictions need. Collective."""
        outcomes = prepared.outcomes
        if self.is_penalised:
            model = replace(model, penalty=self.settings.penalty)
        if outcomes.entry is not None:
            model = replace(model, first_entry=prepared.comm.extent(outcomes.entry)[0])
        if outcomes.competing is None:
            return model
        return function("competitors:with_competitors")(model, prepared, self.settings, competitors)

    def _judge_extremes(self, prepared: "Blocks") -> list[str]:
        if prepared.schema.options.keep_extremes or not self.uses(EXTREMES):
            return []
        fit = function(self.method.model)
        return function("model.extremes:judge_extremes")(prepared, lambda rows: fit(rows, self.settings.plain)[0])

    def _refusal(self, lacking: Capability, blocks: "Blocks") -> InputError:
        """It names the methods that could use these data."""
        refuser = command(self.method.name)
        obstacle = "method"  # the option that keeps a method from what it otherwise supports
        if self.is_penalised and lacking in self.method.only_if:
            refuser += f" with {option('penalty')}"
            obstacle = "penalty"
        elif self.method is AVERAGE and lacking in self.method.only_if:
            refuser = option("method", self.settings.method)
        able = (
            f"{command(each.name)} without {option(obstacle)}" if lacking in each.only_if else command(each.name)
            for each in METHODS
            if lacking in each.supports
        )
        held = "them" if lacking.noun.endswith(("s", "strata")) else "it"
        message = f"{refuser} cannot use {lacking.noun}, and these data have {held}. These can: {', '.join(able)}."
        for role, column in blocks.schema.options.row_roles.items():
            if ROW_ROLES[role] == lacking.name and offered("exclude"):
                message += f" If an HDF5 file stores {held}, {option('exclude', column)} sets {held} aside."
        return InputError(message)


def function(name: str) -> Callable[..., Any]:
    """From its "module:function". The module is imported only now."""
    return resolve_name(f"mpisurv.{name}")


def named(name: str) -> Fitter:
    """A method or an averaging recipe, and then any settings after colons: cox:breslow:average, or full:horizon=96."""
    first, *words = name.split(":")
    methods = dict.fromkeys(RECIPES, AVERAGE)
    methods |= {method.name: method for method in METHODS if method.model and method is not AVERAGE}
    require_among(f"Each of {option('methods')}", first, tuple(methods))
    given: dict[str, Any] = {"method": first} if first in RECIPES else {}
    for word in words:
        setting, value = _meaning(word, methods[first], name)
        if given.setdefault(setting, value) != value:
            raise InputError(f"In the method {name!r}, {word!r} clashes with an earlier option.")
    try:
        return methods[first](**given)
    except InputError as error:
        raise InputError(f"In the method {name!r}: {error}") from error


def trainers(fitters: Mapping[str, Fitter]) -> dict[str, "Trainer"]:
    """Each one's `model`. They share the competitors that are fitted to a set of rows, for as long as that lives."""
    shared: dict[int, Fitted] = {}

    def train(fitter: Fitter, rows: "Blocks") -> tuple["Model", list[str]]:
        if id(rows) not in shared:
            weakref.finalize(rows, shared.pop, id(rows))
        return fitter.model(rows, shared.setdefault(id(rows), []))

    return {name: partial(train, fitter) for name, fitter in fitters.items()}


def _meaning(word: str, method: Method, name: str) -> tuple[str, Any]:
    """The setting and its value. A choice goes by its own name, a switch by its flag, and a number as flag=X."""
    allowed: list[str] = []
    for declared in fields(method.settings):
        flag = flag_name(declared.name)
        kind = typed_as(declared)
        if word in declared.metadata["choices"]:
            return declared.name, word
        if kind is bool and word == flag:
            return declared.name, not declared.default
        if kind in NUMBERS and re.fullmatch(f"{flag}={NUMBERS[kind]}", word):
            return declared.name, kind(word.partition("=")[2])
        if declared.name not in ("method", "adjust"):
            form = flag if kind is bool else f"{flag}={declared.metadata['metavar']}"
            allowed += declared.metadata["choices"] or [form]
    raise InputError(f"In the method {name!r}, {word!r} is none of {listed(dict.fromkeys(allowed), most=40)}.")
