"""From a model file, whoever wrote it, to a fitted object of the right class."""

import re
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

from mpisurv.design.options import RoleOptions
from mpisurv.design.schema import Schema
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
    """Open a model that was saved by a class or by the command line.

    Parameters
    ----------
    path : str or path
        A result folder, or a model file.
    comm : mpi4py.MPI.Comm, default=None
        For the model's `score` and `evaluate`. Each rank reads the file alone.

    Returns
    -------
    model : ModelAveraging, CoxRegression, AFTRegression, SequentialCox or TraceRegression
        Fitted. It has what predictions need, but no weights, paths or figures.
    """
    model = load_model(Path(path).expanduser())
    options = model.schema.options
    roles = {each.name for each in fields(RoleOptions)} & {each.name for each in fields(Estimator)}
    shared = {name: getattr(options, name) for name in roles - {"baseline"}}
    shared["weights"] = None if options.weights == SAMPLE_WEIGHT else options.weights
    shared["formula"] = next(iter(options.formula), None)
    estimator = _of_its_class(model, comm=comm, baseline=options.baselines or None, **shared)
    estimator._result = model
    estimator._note_input(_empty_input(model.schema), seconds={})
    return estimator


def _empty_input(schema: Schema) -> Frame:
    """An X with no rows, and the columns that the model was fitted to. Those of an array were named x1, x2, ..."""
    names = list(schema.stored.names)
    if schema.is_stratified:
        names += schema.options.strata
    if schema.image:
        names.append(IMAGE)
    for role, name in schema.options.row_roles.items():
        if role == "offset" or re.fullmatch(r"x\d+", name):
            names.append(name)
    names = list(dict.fromkeys(names))
    numbered = [f"x{at + 1}" for at in range(len(names))]
    unnamed = set(names) == set(numbered)
    return Frame("X", cells=dict.fromkeys(numbered if unnamed else names), unnamed=unnamed)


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
