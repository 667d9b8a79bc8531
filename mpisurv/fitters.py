"""Every kind of model by name, as `compare` takes it: a method, and then any options after colons."""

from functools import partial

from mpisurv.aft.regression import NAMES, AftSettings, aft
from mpisurv.averaging.methods import CANDIDATES, CRITERIA, RECIPES, Settings
from mpisurv.averaging.pipeline import averaged_model
from mpisurv.cox.regression import CoxSettings, cox
from mpisurv.data.blocks import Blocks
from mpisurv.errors import InputError, listed, require_among
from mpisurv.metrics.comparison import Fitter
from mpisurv.model.model import Model
from mpisurv.trace.settings import TraceSettings

LIKELIHOODS = {"cox": ("efron", "breslow"), "aft": tuple(NAMES)}  # and the variants of each, the default first


def fitter(name: str) -> Fitter:
    """Such as bj, rclma:saic, cox:breslow or aft:lognormal:average."""
    method, *words = name.split(":")
    require_among("Each of --methods", method, (*RECIPES, *LIKELIHOODS, "trace"))
    if method == "trace":
        for word in words:
            require_among("An option of trace", word, ("lasso", "ipcw"))
        return partial(
            _trace, penalty="lasso" if "lasso" in words else "nuclear", censoring="ipcw" if "ipcw" in words else None
        )
    if method in RECIPES:
        return partial(averaged_model, settings=Settings.from_name(name))
    variants = LIKELIHOODS[method]
    variant = next((word for word in words if word in variants), variants[0])
    rest = [word for word in words if word not in (variant, "average")]
    for word in rest:
        allowed = (*CANDIDATES, *CRITERIA) if "average" in words else ()
        if word in variants or not (word in allowed or (allowed and word.startswith("phi="))):
            options = f"one of {listed(variants)}, and 'average' with any candidates, criterion and phi=X"
            raise InputError(f"In the method {name!r}, {word!r} has no place. {method} takes {options}.")
    average = Settings.from_name(":".join(["bj", *rest])).for_likelihoods() if "average" in words else None

    def fitted(blocks: Blocks) -> tuple[Model, list[str]]:
        if method == "cox":
            fit = cox(blocks, CoxSettings(variant, average=average), tests=False)
        else:
            fit = aft(blocks, AftSettings(variant, average), tests=False)
        return fit.model, fit.remarks.warnings

    return fitted


def _trace(blocks: Blocks, penalty: str, censoring: str | None) -> tuple[Model, list[str]]:
    from mpisurv.trace.regression import trace  # its kernels are slow to load

    fit = trace(blocks, TraceSettings(penalty, censoring)).fit
    return fit.model, fit.remarks.warnings
