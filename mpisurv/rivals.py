"""Which methods `compare` sets against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from mpisurv.design.terms import MAX_UNPENALISED
from mpisurv.errors import InputError
from mpisurv.methods import COX, Fitter, named
from mpisurv.wording import option

if TYPE_CHECKING:
    from mpisurv.data.blocks import Blocks

USUAL = ("bj", "bj:splines", "cox", "aft", "aft:lognormal", "full", "rc-smma")
PENALISED = ("cox:stack", "cox:lasso", "cox:ridge", "bj:stack")
OF_IMAGES = ("trace", "trace:ridge")
ADJUSTERS = "adjusters"  # Cox's model of them alone
ALL_AT_ZERO = 1e6  # a lambda far above the score of any standardised column
FEW_COLUMNS = 10  # which are never too many
FEWEST_EVENTS = 2  # for each column, without a penalty


def asked_for(names: Sequence[str], adjust: Sequence[str] = ()) -> dict[str, Fitter]:
    """By name. The adjusters go to those with a penalty."""
    if ADJUSTERS in names and not adjust:
        raise InputError(f"The method {ADJUSTERS!r} needs {option('adjust')}.")
    fitters = {name: COX(penalty="lasso", strength=ALL_AT_ZERO) if name == ADJUSTERS else named(name) for name in names}
    penalised = {name: fitter for name, fitter in fitters.items() if fitter.is_penalised}
    if adjust and names and not penalised:
        raise InputError(f"{option('adjust')} is for methods with a penalty, such as cox:stack, and none is named.")
    return fitters | {
        name: replace(fitter, settings=replace(fitter.settings, adjust=adjust)) for name, fitter in penalised.items()
    }


def rivals(asked: Mapping[str, Fitter], blocks: "Blocks", adjust: Sequence[str] = ()) -> Mapping[str, Fitter]:
    """The methods asked for or the usual ones, with each of any formulas."""
    formulas = blocks.schema.options.formula
    if len(formulas) <= 1:
        return asked or _usual(blocks, adjust)
    methods = asked or asked_for(["cox:stack" if adjust or _is_wide(blocks) else "cox"], adjust)
    return {
        f"{name} ~ {' '.join(formula.strip().removeprefix('~').split())}": replace(fitter, formula=formula)
        for name, fitter in methods.items()
        for formula in formulas
    }


def _usual(blocks: "Blocks", adjust: Sequence[str]) -> dict[str, Fitter]:
    schema = blocks.schema
    is_penalised = bool(adjust) or _is_wide(blocks)
    names = [ADJUSTERS] if adjust else []
    names += PENALISED if is_penalised else USUAL
    if schema.image:
        names += OF_IMAGES
    if schema.causes and blocks.outcomes.entry is None and not schema.many_strata and not is_penalised:
        names.append("cox:fine-gray")
    usual = asked_for(names, adjust)
    if blocks.is_case_control():
        usual = {name: fitter for name, fitter in usual.items() if not fitter.method.log_time}
    return {name: fitter for name, fitter in usual.items() if not fitter.lacks(blocks)}


def _is_wide(blocks: "Blocks") -> bool:
    most = max(blocks.sample.events / FEWEST_EVENTS, FEW_COLUMNS)
    return blocks.schema.width > min(most, MAX_UNPENALISED)
