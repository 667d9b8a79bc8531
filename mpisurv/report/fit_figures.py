"""Figures of a fitted regression."""

import numpy as np

from mpisurv.km.ticks import Ticks
from mpisurv.model.curves import HazardCurve
from mpisurv.model.fit import LIGHTEST, Average, Fit
from mpisurv.model.model import Model
from mpisurv.report.curve_axes import TimeAxis, span_survival
from mpisurv.report.figures import Drawing, figure, label_rows, rows_height

MOST_ROWS = 40
MOST_STRATA = 8


def draw_weights(model: Model, average: Average) -> Drawing:
    total = average.count
    shown = np.arange(total) if total <= MOST_ROWS else average.heaviest(MOST_ROWS)
    if average.penalties is not None:  # most of the ridge path has no weight
        shown = shown[(average.penalties[shown] == 0) | (average.weights[shown] >= LIGHTEST)]
    title = "Weights of the candidates"
    if len(shown) < total:
        title += f": {len(shown)} of {total:,}, with the heaviest"
    caption = "The share of each candidate model in the average."
    with figure(titled(model, title), caption, rows_height(len(shown))) as (drawing, axes):
        weights = average.weights[shown]
        bars = axes.barh(np.arange(len(shown)), weights)
        axes.bar_label(bars, [f"{weight:.3f}" if weight >= LIGHTEST else "" for weight in weights], padding=3)
        label_rows(axes, average.labels(shown))
        axes.set(xlabel="Weight", xlim=(0, 1.15 * max(weights, default=1.0) or 1.0))
    return drawing


def draw_baseline(model: Model, curve: HazardCurve) -> Drawing:
    strata = model.schema.stratum_labels or [""]
    title = "Cumulative hazard at the events' mean covariates"
    if len(strata) > MOST_STRATA:
        title += f": the first {MOST_STRATA} strata"
    caption = "The steeper the curve, the higher the rate of the event at that time."
    with figure(titled(model, title), caption) as (drawing, axes):
        lines = []
        for index in range(min(len(strata), MOST_STRATA)):
            steps = curve.stratum == index
            hazard = np.exp(curve.log_hazard[steps].clip(max=600))
            lines += axes.step(np.append(0, curve.time[steps]), np.append(0, hazard), where="post")
        axes.set(xlabel=model.schema.options.time_column, ylabel="Cumulative hazard", xlim=(0, None), ylim=(0, None))
        if model.schema.strata:
            axes.legend(lines, strata[:MOST_STRATA], title=", ".join(model.schema.options.strata), loc="upper left")
    return drawing


def draw_kaplan_meier(fit: Fit) -> Drawing:
    time, survival = fit.kaplan_meier
    sample = fit.sample
    schema = fit.model.schema
    name = "Aalen-Johansen" if schema.causes else "Kaplan-Meier"
    if schema.causes:
        upright = "1 - absolute risk"
        what = "One minus the absolute risk of the event"
    elif schema.causes_unclear or schema.has_lost_causes:
        upright = "Cause-specific survival"
        what = "Survival if every other outcome is censoring"
    else:
        upright = "Survival"
        what = "The share still free of the event"
    everyone = f"{sample.rows:,} rows" if sample.counted is None else f"{sample.counted:,} subjects"
    weighted = ", weighted" if schema.options.weights else ""
    caption = f"{what}, with no model and no covariates."
    first = time[0] if time[0] < time[-1] * 0.99 and schema.options.entry else 0.0  # as on the scale of age
    axis = TimeAxis.suiting([(time, 1 - survival)], Ticks.within(first, time[-1]))
    axis = axis.sparser(longest_label=0, points=400)
    with figure(f"{name} survival of all {everyone}{weighted}", caption) as (drawing, axes):
        axes.step(np.append(0, time), np.append(1, survival), where="post")
        span_survival(axes, survival[-1], upright)
        axis.apply(axes)
        axes.set_xlabel(axis.title(schema.options.time_column))
    return drawing


def titled(model: Model, title: str) -> str:
    return f"{title} ({model.method}{'' if model.converged else ', NOT CONVERGED'})"
