"""What every class shares: the table options, the ranks, scikit-learn's protocols, and showing a result."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.design.levels import MISSING_LEVEL, as_label
from mpisurv.design.options import ROW_ROLES, TableOptions
from mpisurv.design.schema import Schema
from mpisurv.errors import InputError, listed
from mpisurv.estimators import reading, saving
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.wording import PYTHON
from mpisurv.job import progress
from mpisurv.methods import BLOCKS, EXTREMES, STRATA, Fitter, Method, function
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.report import fonts
from mpisurv.report.figures import to_png
from mpisurv.report.report import Report
from mpisurv.tables.column import Cell
from mpisurv.wording import worded_by

if TYPE_CHECKING:
    from mpisurv.report.figures import Figure  # type: ignore[attr-defined]

Names = Sequence[str | int] | str | int  # of columns, or their positions from 0
LEFT_BEHIND = "left behind"  # stands for the communicator in a pickle


class FitWarning(UserWarning):
    """A fit's own doubt about its result, as in its summary."""


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    """The fields are the parameters. All that a fit learns is kept under names that start with an underscore."""

    time: str | None = None
    event: str | None = None
    event_value: Any = None
    censored_value: Any = None
    all_events: bool = False
    last_seen: str | None = None
    entry: str | None = None
    start_date: str | None = None
    end_date: str | None = None
    time_unit: str | None = None
    weights: str | int | None = None
    counts: str | int | None = None
    cluster: str | int | None = None
    survey_strata: str | int | None = None
    offset: str | int | None = None
    categorical: Names = ()
    baseline: Mapping[str, Any] | None = None
    missing_level: Names = ()
    missing_value: Any = ()
    drop_missing: bool = False
    min_time: float | None = None
    decimal: str | None = None
    date_order: str | None = None
    comm: Any = None
    _method: ClassVar[Method]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the covariates X and the outcomes y. With `comm`, every rank calls it with its own rows.

        `sample_weight` holds weights of sampling, in place of a column named by `weights`.
        """
        self._forget()
        with self._working() as comm, progress.watched(progress.Monitor()) as monitor:
            x, outcomes = self._frames(X, y)
            self._learn(x, outcomes.weighted(sample_weight, x), comm)
            self._note_input(x.agreed(comm), monitor.seconds())
        self._warn()
        return self

    @worded_by(PYTHON)
    def summary(self) -> Report:
        """What the command line prints. Its `document` holds the numbers of summary.json."""
        self._require_fitted()
        return self._report()

    def plot(self, figure: str | None = None) -> "Figure":
        """One of the figures of the result folder, by its name without .png. The default is the first."""
        figures = {Path(name).stem: draw for name, draw in self.summary().figures.items()}
        if not figures:
            raise InputError("A model file holds no figures. They are in the result folder of its fit.")
        if figure is not None and figure not in figures:
            raise InputError(f"This fit has the figures {listed(figures)}, and not {figure!r}.")
        return showable(figures[figure or next(iter(figures))]())

    @worded_by(PYTHON)
    def save(self, path: str | PathLike[str], force: bool = False, figures: str = "png") -> None:
        """Write the model file if `path` ends in .h5, and otherwise the result folder, with report.html.

        The folder's `figures` are "png", "svg" or "pdf".
        """
        self._require_fitted()
        writes_folder = self.comm in (None, LEFT_BEHIND) or self.comm.rank == 0
        target = Path(path).expanduser()
        for warning in saving.save(self._report(), self._seconds, target, force, figures, writes_folder):
            warnings.warn(warning, FitWarning, stacklevel=3)  # past the decorator

    # What a class may do in its own way.

    def _fit(self, rows: Blocks) -> Any:
        """The result, as the command line gets it. Collective."""
        if BLOCKS in self._method.supports and self.blocks is not None:
            if self._fitter().is_penalised:
                raise InputError("`blocks` does not go with `penalty`, whose fit pools the rows. Leave one out.")
            rows = reading.cut(rows, self.blocks)
        return self._fitter().fit(rows)

    def _report(self) -> Report:
        return function(self._method.report)(self._result)

    def _frames(self, X: Any, y: Any) -> tuple[Frame, Frame]:
        return Frame.of(X, "X"), Frame.of(y, "y")

    def _learn(self, x: Frame, y: Frame, comm: Comm) -> None:
        self._result = comm.broadcast(self._fit(self._read(x, y, comm)))  # the same to the last bit

    def _options(self) -> dict[str, Any]:
        """Table options beyond those that every class has."""
        if not isinstance(self.formula, str | None):
            raise InputError("`formula` takes text, such as 'ns(age, df = 3) + sex'.")
        return {
            "covariates": self._fitter().settings.covariates if self.formula is None else None,
            "formula": as_tuple(self.formula),
            "keep_extremes": EXTREMES in self._method.supports and bool(self.keep_extremes),
            "strata": as_tuple(self.strata) if STRATA in self._method.supports else (),
        }

    def _fitter(self) -> Fitter:
        return self._method(**self._settings())

    def _settings(self) -> dict[str, Any]:
        """Each setting of the method is the parameter of the same name."""
        return {each.name: getattr(self, each.name) for each in fields(self._method.settings)}

    # Reading.

    def _read(self, x: Frame, y: Frame, comm: Comm) -> Blocks:
        """Collective."""
        options = self._table_options()
        with progress.stage("reading"):
            return reading.for_fitting(x, y, options, comm, self._method)

    def _table_options(self) -> TableOptions:
        """The parameters, in the forms that the command line gives them."""
        if not isinstance(self.baseline, Mapping | None):
            raise InputError("`baseline` takes a level for each column, such as {'sex': 'm'}.")
        given = {each.name: getattr(self, each.name) for each in fields(Estimator) if each.name != "comm"}
        given |= {
            "baseline": tuple(f"{name}={_label(level)}" for name, level in (self.baseline or {}).items()),
            "categorical": as_tuple(self.categorical),
            "missing_level": as_tuple(self.missing_level),
            "min_time": None if self.min_time is None else float(self.min_time),
        }
        for name in ("event_value", "censored_value", "missing_value"):
            given[name] = tuple(map(_label, as_tuple(given[name])))
        given |= {role: _one_column(role, given[role]) for role in ROW_ROLES}
        given |= {name: bool(given[name]) for name in ("all_events", "drop_missing")}
        return TableOptions(**given | self._options())

    def _note_input(self, x: Frame, seconds: dict[str, float]) -> None:
        self._inputs = x.names
        self._seconds = seconds
        self.n_features_in_ = len(x.names)
        if not x.unnamed:
            self.feature_names_in_ = np.array(x.names, object)

    def _as_fitted(self, x: Frame) -> Frame:
        """Columns go by name. Only where either side has no names do they go by position."""
        inputs = self._inputs
        has_all = set(inputs) <= set(x.names)
        if x.unnamed:  # so its names are x1, x2, ..., which a formula may use
            is_by_name = has_all and bool(getattr(self, "formula", None))
        else:
            is_by_name = has_all or hasattr(self, "feature_names_in_")
        if is_by_name or not (x.rows and x.names and inputs):
            return x
        if len(x.names) != len(inputs):
            raise InputError(f"X must have {len(inputs)} columns, {listed(inputs)}, and it has {len(x.names)}.")
        if x.names != inputs:
            warnings.warn(f"The columns of X are taken by position, as {listed(inputs)}.", FitWarning, stacklevel=4)
        return replace(x, cells=dict(zip(inputs, x.cells.values(), strict=True)))

    # Ranks.

    @contextmanager
    def _working(self, fitting: bool = True) -> Iterator[Comm]:
        """The ranks, once they are shown to be doing the same thing. Collective."""
        if fitting and self.comm == LEFT_BEHIND:
            raise InputError(
                "A pickle cannot carry `comm`, so other processes, as with n_jobs, cannot use it. Call "
                "set_params(comm=...) with a communicator, or with None to fit this process's rows alone."
            )
        with worded_by(PYTHON), _ranks(self.comm) as comm:
            mine = {"class": type(self).__name__} | {name: repr(value) for name, value in self._parameters().items()}
            first = comm.broadcast(mine)
            if differing := [name for name in mine if mine[name] != first.get(name)]:
                raise InputError(f"Ranks 0 and {comm.rank} differ in {listed(differing)}. All must fit the same model.")
            yield comm

    def _parameters(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params(deep=False).items() if name != "comm"}

    # The state of being fitted.

    def _forget(self) -> None:
        """So that a fit that fails leaves no earlier result to be taken for its own."""
        for name in ("_result", "_arrived", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")

    def _warn(self) -> None:
        report = self.summary()
        for index, warning in enumerate(report.warnings):
            explains_failure = index == 0 and not report.converged
            warnings.warn(warning, ConvergenceWarning if explains_failure else FitWarning, stacklevel=3)

    # The protocols of scikit-learn, pickle and Jupyter.

    def __sklearn_is_fitted__(self) -> bool:
        return "_result" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """A clone works on the same ranks."""
        cloned = type(self)(**clone(self._parameters(), safe=False), comm=self.comm)
        if hasattr(self, "_metadata_request"):  # as set_fit_request leaves it
            cloned._metadata_request = deepcopy(self._metadata_request)
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        """A pickle opens where there is no MPI."""
        return {**super().__getstate__(), "comm": None if self.comm is None else LEFT_BEHIND}

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        report = self.summary()
        return {"text/plain": report.text, "text/html": report._repr_html_()}


def _label(value: object) -> str:
    return as_label(Cell.of(value).text) or MISSING_LEVEL


def _one_column(role: str, given: Any) -> Any:
    """Its name or position, which may be alone in a list."""
    column = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    if isinstance(column, str | int | np.integer | None) and not isinstance(column, bool):
        return column
    other = " Or give the weights themselves to `fit`, as `sample_weight`." if role == "weights" else ""
    raise InputError(f"`{role}` takes the name of one column of X or y, not this {type(given).__name__}.{other}")


def _ranks(given: Any) -> AbstractContextManager[Comm]:
    if given in (None, LEFT_BEHIND):
        return nullcontext(SERIAL)
    if "mpi4py.MPI" not in sys.modules:  # importing it would start MPI
        raise InputError(f"`comm` must be a communicator of mpi4py, such as MPI.COMM_WORLD, not {given!r}.")
    from mpisurv.parallel.borrowed import borrowed

    return borrowed(given)


def warn_of_risk(schema: Schema) -> None:
    """From a method that gives absolute risks."""
    for warning in schema.risk_warnings:
        warnings.warn(warning, FitWarning, stacklevel=3)


def as_times(given: ArrayLike) -> Floats:
    times = np.atleast_1d(given)
    if times.ndim > 1 or times.dtype.kind not in "fiu" or not ((times >= 0) & (times < np.inf)).all():
        raise InputError("The times must be a number or a list of them: finite, not negative, and in the unit of y.")
    return times.astype(float)


def as_tuple(names: Any) -> tuple[Any, ...]:
    if names is None:
        return ()
    return (names,) if np.isscalar(names) else tuple(names)


def showable(drawing: "Figure") -> "Figure":
    """For a method that hands the user a figure."""
    for warning in fonts.flaws(drawing).warnings:
        warnings.warn(warning, FitWarning, stacklevel=3)
    # Jupyter draws a figure by itself only once pyplot has been used, and ours never use it.
    vars(drawing)["_repr_png_"] = partial(to_png, drawing)
    return drawing
