"""What every regression shares: its coefficients, its predictions and their scores."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.data.validation import surviving_to
from mpisurv.design.schema import INTERCEPT
from mpisurv.errors import InputError
from mpisurv.estimators import reading
from mpisurv.estimators.base import Estimator, FitWarning, as_times, showable
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.wording import PREDICTING
from mpisurv.metrics import scoring
from mpisurv.model.bands import why_no_band
from mpisurv.model.curves import Predictor
from mpisurv.model.file import FILE_NAME, save_model
from mpisurv.model.fit import Average, Fit
from mpisurv.model.model import FINE_GRAY, Model
from mpisurv.model.predictions import Question, band, doubts, predictor_of
from mpisurv.model.sparsity import stored_slopes, trimmed
from mpisurv.parallel.comm import SERIAL
from mpisurv.report import layout
from mpisurv.report.data import baselines
from mpisurv.report.figures import COLOURS, figure
from mpisurv.report.images import image_keys, images_block
from mpisurv.report.numbers import number
from mpisurv.report.report import Report
from mpisurv.report.scores import scores_report
from mpisurv.wording import worded_by

if TYPE_CHECKING:
    from mpisurv.report.figures import Figure  # type: ignore[attr-defined]

CandidateModels = str | Sequence[Sequence[str]] | None  # a rule, or each model's terms
Since = ArrayLike | str | None  # a time, one for each row, or the name of a column of X
LINE_STYLES = ("-", "--", ":", "-.")
MOST_CURVES = len(LINE_STYLES) * len(COLOURS)


class _NewRows(NamedTuple):
    rows: Blocks | None  # None if X is empty
    predictor: Predictor


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(Estimator):
    """Its result is a fit or, once loaded from a file, the model alone."""

    formula: str | None = None

    def predict(self, X: Any) -> Floats:
        """The linear predictor: a log hazard ratio for Cox models, and a log time for all others."""
        return self._predictor(X).linear

    def predict_risk(self, X: Any) -> Floats:
        """A ranking, and no probability: for every model, higher for the rows that are predicted to fail sooner."""
        return self._model.risk(self._predictor(X))

    def predict_survival(self, X: Any, times: ArrayLike, given: Since = None) -> Floats:
        """One minus the absolute risk of the event by each time: rows x times.

        `given` is the time up to which the rows have had no event: a number, one for each row, or a column of X.
        Times still count from zero. A row whose given time is past the end of its curve gets NaN.
        """
        times = as_times(times)
        return self._model.survival(self._asked(X, given).predictor, times)

    def predict_survival_interval(self, X: Any, times: ArrayLike, given: Since = None) -> tuple[Floats, Floats]:
        """The lower and upper 95% limits of `predict_survival`, for Cox and parametric models."""
        times = as_times(times)
        if why := why_no_band(self._usable(), given is not None):
            raise InputError(why)
        rows, predictor = self._asked(X, given)
        return band(self._model, self._model.in_terms(rows).tiles() if rows else (), predictor, times)

    def predict_incidence(self, X: Any, times: ArrayLike, given: Since = None) -> Floats:
        """The absolute risk of the event, and then of each of `causes_`: rows x (1 + causes) x times.

        One minus their sum is the chance of no event of any kind.
        """
        times = as_times(times)
        self._require_every_cause()
        return self._model.risks(self._asked(X, given).predictor, times)

    def predict_median(self, X: Any, given: Since = None) -> Floats:
        """The time at which survival falls to one half, or NaN if it never does."""
        return self._model.median(self._asked(X, given).predictor)

    def predict_restricted_mean(self, X: Any, mean_to: float, given: Since = None) -> Floats:
        """The area under survival, from zero to `mean_to`. Take any `given` time from it for the time that remains."""
        end = _as_end(mean_to)
        return self._model.restricted_mean(self._asked(X, given, end).predictor, end)

    def predict_event_free_mean(self, X: Any, mean_to: float, given: Since = None) -> Floats:
        """The same for the time until an event of any kind. In `predict_restricted_mean`, a competing one ends none."""
        end = _as_end(mean_to)
        self._require_every_cause()
        return self._model.event_free_mean(self._asked(X, given, end).predictor, end)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance, within any strata. With `comm`, every rank calls it, and it covers all their rows."""
        return self._scores(X, y, (), np.inf, sample_weight).estimates["concordance"].value

    def evaluate(
        self, X: Any, y: Any, times: ArrayLike = (), horizon: float = np.inf, sample_weight: Any = None
    ) -> Report:
        """As `mpisurv score`: both concordances and, at `times`, the Brier score, AUC and calibration."""
        report = scores_report(self._scores(X, y, times, horizon, sample_weight))
        return replace(report, figures={name: partial(_shown, draw) for name, draw in report.figures.items()})

    def plot_survival(self, X: Any, labels: Any = None) -> "Figure":
        """The predicted curve of each row, up to the end of follow-up. `labels` name the rows in the legend."""
        predictor = self._asked(X).predictor
        rows = len(predictor)
        if not 0 < rows <= MOST_CURVES:
            raise InputError(f"A figure takes from 1 to {MOST_CURVES} rows, and X has {rows:,}.")
        if labels is None:
            index = Frame.of(X, "X").index
            labels = [f"row {row}" for row in (range(rows) if index is None else index)]
        names = [str(label) for label in labels]
        if len(names) != rows:
            raise InputError(f"X has {rows} rows, and there are {len(names)} labels.")
        times = np.linspace(0, self._model.follow_up, 600)
        quantity = "1 - absolute risk of the event" if self._model.schema.causes else "Survival"
        with figure("Predicted survival") as (drawing, axes):
            for at, curve in enumerate(self._model.survival(predictor, times)):
                axes.plot(times, curve, linestyle=LINE_STYLES[at // len(COLOURS)])
            axes.set(xlabel=self._model.schema.options.time_column, ylabel=quantity, xlim=(0, None), ylim=(0, 1.02))
            axes.legend(axes.lines, names, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(names) // 18)
        return showable(drawing)

    @property
    def coef_(self) -> Floats:
        """ndarray of shape (columns,): The effects on `predict`, in the columns' own units."""
        return self._model.slopes.copy()

    @property
    def coef_names_(self) -> list[str]:
        """list of str: Each numeric column, each level after a baseline, or each column of a formula."""
        return self._model.schema.columns

    @property
    def intercept_(self) -> float:
        """float: Zero for Cox models, which have a baseline hazard in its place."""
        return self._model.coefficients.get(INTERCEPT, 0.0)

    @property
    def standard_errors_(self) -> Floats | None:
        """ndarray of shape (columns,): Of `coef_`. None for an averaged or penalised fit."""
        return self._by_column(self._model.errors) if self._model.largest is None else None

    @property
    def covariance_(self) -> Floats | None:
        """ndarray of shape (columns, columns): Of `coef_`, whenever it has standard errors."""
        return None if self.standard_errors_ is None else self._model.slope_estimates()[1].copy()

    @property
    def causes_(self) -> list[str]:
        """list of str: The codes of the competing events."""
        return list(self._model.schema.causes)

    @property
    def converged_(self) -> bool:
        """bool: If False, the coefficients are no estimates, and the model refuses to predict."""
        return self._model.converged

    @property
    def _whole(self) -> Fit | None:
        """The whole fit, of which the model is a part. None for a loaded model."""
        self._require_fitted()
        return None if isinstance(self._result, Model) else getattr(self._result, "fit", self._result)

    @property
    def _model(self) -> Model:
        return self._whole.model if self._whole else self._result

    def _report(self) -> Report:
        return super()._report() if self._whole else _model_report(self._model)

    def _by_column(self, named: dict[str, float] | None) -> Floats | None:
        return None if named is None else np.array([named[name] for name in self.coef_names_])

    def _usable(self) -> Model:
        """The model as predictions need it, unless it must refuse them."""
        if not self._model.converged:
            why = f" {self._whole.remarks.warnings[0]}" if self._whole else ""
            raise InputError(f"The fit did not converge, so it cannot predict.{why}")
        return trimmed(self._model)

    def _require_every_cause(self) -> None:
        if self._model.method == FINE_GRAY:
            raise InputError(
                "A Fine-Gray model knows only the event's own risk, which is one minus `predict_survival`. "
                "For every cause's, fit again without `fine_gray=True`."
            )

    def _predictor(self, X: Any) -> Predictor:
        rows, predictor = self._new_rows(X)
        _warn(rows.sample.warnings if rows else ())
        return predictor

    def _asked(self, X: Any, given: Since = None, mean_to: float | None = None) -> _NewRows:
        """For a question about the curves, unless the model must refuse it."""
        model = self._usable()
        question = Question(is_conditional=given is not None, mean_to=mean_to)
        with worded_by(PREDICTING):
            question.require_answer(model)
            rows, predictor = self._new_rows(X, given)
            about_rows = [*rows.sample.warnings, *doubts(model, rows, predictor, question)] if rows else []
        _warn([*model.schema.risk_warnings, *about_rows])
        return _NewRows(rows, predictor)

    def _new_rows(self, X: Any, given: Since = None) -> _NewRows:
        """This process works alone."""
        model = self._usable()
        x = Frame.of(X, "X")
        if not x.rows:
            return _NewRows(None, Predictor(np.empty(0), competing=np.empty((0, len(model.competitors)))))
        column = given if isinstance(given, str) else None
        with worded_by(PREDICTING):
            rows = reading.for_model(
                model.schema, self._as_fitted(x), None, SERIAL, given=column, slopes=stored_slopes(model)
            )
            if given is not None and column is None:
                rows = surviving_to(rows, _given_times(given, x))
            return _NewRows(rows, predictor_of(model, rows))

    def _scores(self, X: Any, y: Any, times: ArrayLike, horizon: float, sample_weight: Any) -> scoring.Scores:
        model = self._usable()
        with self._working(fitting=False) as comm:
            labelled = {f"{time:.15g}": float(time) for time in as_times(times)}
            if comm.broadcast((labelled, horizon)) != (labelled, horizon):
                raise InputError("All ranks must give the same `times` and `horizon`.")
            x = self._as_fitted(Frame.of(X, "X"))
            outcomes = Frame.of(y, "y").weighted(sample_weight, x)
            rows = reading.for_model(
                model.schema, x, outcomes, comm, bool(self.drop_missing), slopes=stored_slopes(model)
            )
            return scoring.score(model, rows, labelled, horizon)


@dataclass(kw_only=True, eq=False, repr=False)
class Averaging(Regressor):
    """A regression that is, or may be, an average. A model file holds no candidates or weights."""

    candidates: CandidateModels = None
    criterion: str | None = None
    phi: float | None = None
    splines: bool = False
    keep_extremes: bool = False

    @property
    def candidates_(self) -> list[list[str]] | None:
        """list of lists of str: Each candidate's terms. None unless candidates were averaged."""
        return [list(terms) for terms in self._average.candidates] if self._average else None

    @property
    def weights_(self) -> Floats | None:
        """ndarray of shape (candidates,): Their weights in the average."""
        return self._average.weights.copy() if self._average else None

    @property
    def penalties_(self) -> Floats | None:
        """ndarray of shape (candidates,): Each one's ridge penalty, or zero. None but for the blend."""
        return None if not self._average or self._average.penalties is None else self._average.penalties.copy()

    @property
    def largest_coef_(self) -> Floats | None:
        """ndarray of shape (columns,): Of an average, the coefficients of the fit with every term."""
        return None if self._model.largest is None else self._by_column(self._model.estimates)

    @property
    def largest_standard_errors_(self) -> Floats | None:
        """ndarray of shape (columns,): Of `largest_coef_`. None for the methods that have none."""
        return None if self._model.largest is None else self._by_column(self._model.errors)

    @property
    def largest_covariance_(self) -> Floats | None:
        """ndarray of shape (columns, columns): Of `largest_coef_`, whenever it has standard errors."""
        return None if self.largest_standard_errors_ is None else self._model.slope_estimates()[1].copy()

    @property
    def _average(self) -> Average | None:
        return self._whole.average if self._whole else None


def _as_end(mean_to: Any) -> float:
    if not isinstance(mean_to, Real):
        raise InputError(f"`mean_to` must be a positive number, not {mean_to!r}.")
    return float(mean_to)


def _given_times(given: ArrayLike, x: Frame) -> Floats:
    times = np.asarray(given)
    is_sound = times.dtype.kind in "fiu" and ((times >= 0) & (times < np.inf)).all()
    if not is_sound or times.shape not in ((), (x.rows,)):
        raise InputError(
            f"`given` takes the name of a column of X, or a time, or one for each of the {x.rows:,} rows: "
            "finite, not negative, and in the unit of y."
        )
    if times.ndim:
        x.require_aligned(Frame.of(given, "`given`"))
    return times.astype(float)


def _warn(found: Iterable[str]) -> None:
    """From a helper of the method that the user called."""
    for warning in found:
        warnings.warn(warning, FitWarning, stacklevel=4)


def _shown(draw: Any) -> "Figure":
    return showable(draw())


def _model_report(model: Model) -> Report:
    """What a model file holds."""
    title = f"A saved {model.method} model"
    blocks = (
        layout.line(title if model.converged else f"{title}, NOT CONVERGED", "h1"),
        layout.table(["Term", "Coefficient"], ([name, number(value)] for name, value in model.coefficients.items())),
        layout.lines(layout.paragraph(f"The linear predictor estimates {model.target}."), baselines(model.schema)),
        images_block(model.schema.image),
    )
    document = {"method": model.method, "converged": model.converged, "coefficients": model.coefficients}
    return Report(blocks, document | image_keys(model.schema.image), files={FILE_NAME: partial(save_model, model)})
