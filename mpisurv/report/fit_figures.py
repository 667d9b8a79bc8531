"""Figures of a fitted regression."""

import numpy as np

from mpisurv.km.ticks import Ticks
from mpisurv.model.curves import HazardCurve
from mpisurv.model.fit import Average, Fit
from mpisurv.model.model import Model
from mpisurv.report.curve_axes import TimeAxis, span_survival
from mpisurv.report.figures import Drawing, figure, label_rows, rows_height

MOST_ROWS, MOST_STRATA = 40, 8


def draw_weights(model: Model, average: Average) -> Drawing:
    total = average.count
    shown = np.arange(total) if total <= MOST_ROWS else average.heaviest(MOST_ROWS)
    if average.penalties is not None:  # most of the ridge path has no weight
        shown = shown[(average.penalties[shown] == 0) | (average.weights[shown] >= 0.0005)]
    title = "Weights of the candidates" + (
        f": {len(shown)} of {total:,}, with the heaviest" if len(shown) < total else ""
    )
    caption = "The share of each candidate model in the average."
    with figure(titled(model, title), caption, rows_height(len(shown))) as (drawing, axes):
        weights = average.weights[shown]
        bars = axes.barh(np.arange(len(shown)), weights)
        axes.bar_label(bars, [f"{weight:.3f}" if weight >= 0.0005 else "" for weight in weights], padding=3)
        label_rows(axes, average.labels(shown))
        axes.set(xlabel="Weight", xlim=(0, 1.15 * max(weights, default=1.0) or 1.0))
    return drawing


def draw_baseline(model: Model, curve: HazardCurve) -> Drawing:
    strata = model.schema.stratum_labels or [""]
    title = "Cumulative hazard at the events' mean covariates" + f": the first {MOST_STRATA} strata" * (
        len(strata) > MOST_STRATA
    )
    caption = "The steeper the curve, the higher the rate of the event at that time."
    with figure(titled(model, title), caption) as (drawing, axes):
        lines = []
        for index in range(min(len(strata), MOST_STRATA)):
            steps = curve.stratum == index
            lines += axes.step(
                np.append(0, curve.time[steps]),
                np.append(0, np.exp(curve.log_hazard[steps].clip(max=600))),
                where="post",
            )
        axes.set(xlabel=model.schema.options.time_column, ylabel="Cumulative hazard", xlim=(0, None), ylim=(0, None))
        if model.schema.strata:
            axes.legend(lines, strata[:MOST_STRATA], title=", ".join(model.schema.options.strata), loc="upper left")
    return drawing


def draw_kaplan_meier(fit: Fit) -> Drawing:
    time, survival = fit.kaplan_meier
    sample, schema = fit.sample, fit.model.schema
    name, upright, what = "Kaplan-Meier", "Survival", "The share still free of the event"
    if schema.causes:
        name, upright, what = "Aalen-Johansen", "1 - absolute risk", "One minus the absolute risk of the event"
    elif schema.causes_unclear or schema.has_lost_causes:
        upright, what = "Cause-specific survival", "Survival if every other outcome is censoring"
    everyone = f"{sample.rows:,} rows" if sample.counted is None else f"{sample.counted:,} subjects"
    weighted = ", weighted" if schema.options.weights else ""
    caption = f"{what}, with no model and no covariates."
    first = time[0] if time[0] < time[-1] * 0.99 and schema.options.entry else 0.0  # as on the scale of age
    axis = TimeAxis.suiting([(time, 1 - survival)], Ticks.within(first, time[-1])).sparser(0, 400)
    with figure(f"{name} survival of all {everyone}{weighted}", caption) as (drawing, axes):
        axes.step(np.append(0, time), np.append(1, survival), where="post")
        span_survival(axes, survival[-1], upright)
        axis.apply(axes)
        axes.set_xlabel(axis.title(schema.options.time_column))
    return drawing


def titled(model: Model, title: str) -> str:
    return f"{title} ({model.method}{'' if model.converged else ', NOT CONVERGED'})"
