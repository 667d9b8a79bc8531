"""What every regression shares: its coefficients, its predictions and their scores."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mpisurv.arrays import Floats
from mpisurv.design.schema import INTERCEPT, MAX_STRATA
from mpisurv.errors import InputError
from mpisurv.estimators import reading
from mpisurv.estimators.base import Estimator, FitWarning, as_times, showable, warn_of_risk
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.wording import PREDICTING
from mpisurv.metrics import scoring
from mpisurv.model.curves import Predictor
from mpisurv.model.file import FILE_NAME, save_model
from mpisurv.model.fit import Average, Fit
from mpisurv.model.model import Model
from mpisurv.parallel.comm import SERIAL
from mpisurv.report import layout
from mpisurv.report.data import baselines
from mpisurv.report.figures import COLOURS, figure
from mpisurv.report.numbers import number
from mpisurv.report.report import Report
from mpisurv.report.scores import scores_report
from mpisurv.wording import worded_by

if TYPE_CHECKING:
    from mpisurv.report.figures import Figure  # type: ignore[attr-defined]

MOST_CURVES = 4 * len(COLOURS)


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(Estimator):
    """Its result is a fit or, once loaded from a file, the model alone."""

    formula: str | None = None

    def predict(self, X: Any) -> Floats:
        """The linear predictor: a log hazard ratio for Cox models, and a log time for all others."""
        return self._predictor(X).linear

    def predict_risk(self, X: Any) -> Floats:
        """For every model, higher for the rows that are predicted to fail sooner."""
        return self._model.risk(self._predictor(X))

    def predict_median(self, X: Any) -> Floats:
        """The median time. NaN for a row whose curve never falls to one half."""
        self._require_curves()
        warn_of_risk(self._model.schema)
        return self._model.curve.median(self._predictor(X))

    def predict_survival(self, X: Any, times: ArrayLike) -> Floats:
        """The probability of surviving past each time: rows x times."""
        self._require_curves()
        warn_of_risk(self._model.schema)
        return self._survival(self._predictor(X), as_times(times))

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
        self._require_curves()
        warn_of_risk(self._model.schema)
        predictor = self._predictor(X)
        rows = len(predictor.linear)
        if not 0 < rows <= MOST_CURVES:
            raise InputError(f"A figure takes from 1 to {MOST_CURVES} rows, and X has {rows:,}.")
        index = Frame.of(X, "X").index
        names = (
            list(labels) if labels is not None else [f"row {row}" for row in (range(rows) if index is None else index)]
        )
        if len(names) != rows:
            raise InputError(f"X has {rows} rows, and there are {len(names)} labels.")
        times = np.linspace(0, self._model.follow_up, 600)
        with figure("Predicted survival") as (drawing, axes):
            for at, curve in enumerate(self._survival(predictor, times)):
                axes.plot(times, curve, linestyle=("-", "--", ":", "-.")[at // len(COLOURS)])
            axes.set(xlabel=self._model.schema.options.time_column, ylabel="Survival", xlim=(0, None), ylim=(0, 1.02))
            axes.legend(
                axes.lines, list(map(str, names)), loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(names) // 18
            )
        return showable(drawing)

    @property
    def coef_(self) -> Floats:
        return self._model.slopes.copy()

    @property
    def coef_names_(self) -> list[str]:
        return self._model.schema.columns

    @property
    def intercept_(self) -> float:
        """Zero for Cox models, which have a baseline hazard in its place."""
        return self._model.coefficients.get(INTERCEPT, 0.0)

    @property
    def standard_errors_(self) -> Floats | None:
        """Of `coef_`. None for an averaged or penalised fit, which has none."""
        return self._by_column(self._model.errors) if self._model.largest is None else None

    @property
    def covariance_(self) -> Floats | None:
        """Of `coef_`, whenever it has standard errors."""
        return None if self.standard_errors_ is None else self._model.slope_estimates()[1].copy()

    @property
    def converged_(self) -> bool:
        return self._model.converged

    @property
    def _whole(self) -> Fit | None:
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
        if not self._model.converged:
            why = f" {self._whole.remarks.warnings[0]}" if self._whole else ""
            raise InputError(f"The fit did not converge, so it cannot predict.{why}")
        return self._model

    def _require_curves(self) -> None:
        if not self._model.has_curves:
            raise InputError(
                f"With more than {MAX_STRATA:,} strata, the model holds no baseline hazards, and so no curves or "
                "medians. Use `predict` or `predict_risk`."
            )

    def _predictor(self, X: Any) -> Predictor:
        """This process works alone."""
        model, x = self._usable(), Frame.of(X, "X")
        if not x.rows:
            return Predictor(np.empty(0))
        with worded_by(PREDICTING):
            rows = reading.for_model(model.schema, self._as_fitted(x), None, SERIAL)
            found = model.predictor(rows)
        for warning in rows.sample.warnings:
            warnings.warn(warning, FitWarning, stacklevel=3)
        return found

    def _survival(self, predictor: Predictor, times: Floats) -> Floats:
        survival, curve = np.empty((len(predictor.linear), len(times))), self._model.curve
        for at, time in enumerate(times):
            survival[:, at] = curve.survival(predictor, time)
        return survival

    def _scores(self, X: Any, y: Any, times: ArrayLike, horizon: float, sample_weight: Any) -> scoring.Scores:
        model = self._usable()
        with self._working(fitting=False) as comm:
            labelled = {f"{time:.15g}": float(time) for time in as_times(times)}
            if comm.broadcast((labelled, horizon)) != (labelled, horizon):
                raise InputError("All ranks must give the same `times` and `horizon`.")
            x = self._as_fitted(Frame.of(X, "X"))
            outcomes = Frame.of(y, "y").weighted(sample_weight, x)
            rows = reading.for_model(model.schema, x, outcomes, comm, bool(self.drop_missing))
            return scoring.score(model, rows, labelled, horizon)


class Averaging(Regressor):
    """A regression that is, or may be, an average. These are None when it is not. A model file holds no weights."""

    @property
    def candidates_(self) -> list[list[str]] | None:
        return [list(terms) for terms in self._average.candidates] if self._average else None

    @property
    def weights_(self) -> Floats | None:
        return self._average.weights.copy() if self._average else None

    @property
    def penalties_(self) -> Floats | None:
        """Each candidate's ridge penalty, or zero. None but for the default's blend."""
        return None if not self._average or self._average.penalties is None else self._average.penalties.copy()

    @property
    def largest_coef_(self) -> Floats | None:
        return None if self._model.largest is None else self._by_column(self._model.estimates)

    @property
    def largest_standard_errors_(self) -> Floats | None:
        return None if self._model.largest is None else self._by_column(self._model.errors)

    @property
    def largest_covariance_(self) -> Floats | None:
        return None if self.largest_standard_errors_ is None else self._model.slope_estimates()[1].copy()

    @property
    def _average(self) -> Average | None:
        return self._whole.average if self._whole else None


def _shown(draw: Any) -> "Figure":
    return showable(draw())


def _model_report(model: Model) -> Report:
    """What a model file holds."""
    blocks = (
        layout.line(f"A saved {model.method} model{', NOT CONVERGED' * (not model.converged)}", "h1"),
        layout.table(["Term", "Coefficient"], ([name, number(value)] for name, value in model.coefficients.items())),
        layout.lines(layout.paragraph(f"The linear predictor estimates {model.target}."), baselines(model.schema)),
    )
    document = {"method": model.method, "converged": model.converged, "coefficients": model.coefficients}
    return Report(blocks, document, files={FILE_NAME: partial(save_model, model)})
