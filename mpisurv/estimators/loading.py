"""From a model file, whoever wrote it, to a fitted object of the right class."""

import re
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

from mpisurv.design.options import RoleOptions
from mpisurv.estimators.base import Estimator
from mpisurv.estimators.frames import IMAGE, SAMPLE_WEIGHT, Frame
from mpisurv.estimators.regressions import AFTRegression, CoxRegression, ModelAveraging, TraceRegression
from mpisurv.estimators.regressor import Regressor
from mpisurv.estimators.sequential import SequentialCox
from mpisurv.estimators.wording import PYTHON
from mpisurv.model.curves import ParametricCurve
from mpisurv.model.file import load_model
from mpisurv.model.model import FINE_GRAY, Model
from mpisurv.wording import worded_by


@worded_by(PYTHON)
def load(path: str | PathLike[str], comm: Any = None) -> Regressor:
    """The model in a result folder or a model file. Each rank reads it alone; `comm` is for its `score`."""
    model = load_model(Path(path).expanduser())
    schema, options = model.schema, model.schema.options
    roles = {each.name for each in fields(RoleOptions)} & {each.name for each in fields(Estimator)}
    shared = {name: getattr(options, name) for name in roles - {"baseline"}}
    shared["weights"] = None if options.weights == SAMPLE_WEIGHT else options.weights
    shared["formula"] = next(iter(options.formula), None)
    estimator = _of_its_class(model, comm=comm, baseline=options.baselines or None, **shared)
    names = [
        *schema.stored.names,
        *(options.strata if schema.is_stratified else ()),
        *([IMAGE] if schema.image else []),
    ]
    names += [name for role, name in options.row_roles.items() if role == "offset" or re.fullmatch(r"x\d+", name)]
    names = list(dict.fromkeys(names))
    numbered = [f"x{at + 1}" for at in range(len(names))]
    unnamed = set(names) == set(numbered)  # as from an array
    estimator._result = model
    estimator._note_input(Frame("X", cells=dict.fromkeys(numbered if unnamed else names), unnamed=unnamed), {})
    return estimator


def _of_its_class(model: Model, **shared: Any) -> Regressor:
    strata = model.schema.options.strata if model.schema.is_stratified else ()
    if model.penalty:
        shared["penalty"] = model.penalty
    if model.method in ("cox", FINE_GRAY):
        return CoxRegression(strata=strata, fine_gray=model.method == FINE_GRAY, **shared)
    if model.method == "sequential":
        return SequentialCox(strata=strata, **shared)
    if isinstance(model.curve, ParametricCurve):
        return AFTRegression(model.curve.distribution, **shared)
    return TraceRegression(**shared) if model.method == "trace" else ModelAveraging(model.method, **shared)
