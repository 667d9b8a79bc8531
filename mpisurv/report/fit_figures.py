"""Figures of a fitted regression."""

from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.model.curves import HazardCurve
from mpisurv.model.fit import Z95, Average, Fit
from mpisurv.model.model import Model
from mpisurv.report.figures import BLUE, GREY, Drawing, figure, label_rows, rows_height

MOST_ROWS, MOST_STRATA = 40, 8


def draw_coefficients(fit: Fit) -> Drawing:
    """Ratios for a typical step in each covariate, so that their sizes can be compared."""
    steps, labels = _steps(fit)
    effects, kind, average = fit.model.slopes * steps, fit.model.curve.ratio, fit.average
    shown = np.sort(np.argsort(-np.abs(effects), kind="stable")[:MOST_ROWS])
    rows = np.arange(len(shown))

    def stepped(named: dict[str, float]) -> Floats:
        return (np.array([named[column] for column in fit.model.schema.columns]) * steps)[shown]

    title = f"{kind.title()} ratios" + f": the {MOST_ROWS} strongest of {len(steps):,}" * (len(steps) > MOST_ROWS)
    caption = "A numeric covariate's ratio is for a step of about one standard deviation, so sizes can be compared."
    with figure(_titled(fit.model, title), caption, rows_height(len(shown)) + 0.3) as (drawing, axes):
        axes.axvline(0, color="black", linewidth=0.8)
        middle = stepped(fit.model.estimates) if average else effects[shown]
        if errors := fit.model.errors:
            reach, label = Z95 * stepped(errors), "Largest model's " * bool(average) + "95% interval"
            axes.hlines(rows, middle - reach, middle + reach, color=GREY if average else BLUE, linewidth=1, label=label)
        if average:
            axes.plot(middle, rows, "o", color=GREY, markerfacecolor="white", markersize=8, label="Largest model")
        axes.plot(effects[shown], rows, "o", color=BLUE, markersize=5, label="Averaged" if average else "Estimate")
        label_rows(axes, [labels[at] for at in shown])
        _ratio_ticks(axes)
        axes.set_xlabel(f"{kind.title()} ratio ({'below' if kind == 'time' else 'above'} 1: the event comes sooner)")
        drawing.legend(loc="outside lower center", ncols=3)
    return drawing


def draw_weights(model: Model, average: Average) -> Drawing:
    total = average.count
    shown = np.arange(total) if total <= MOST_ROWS else average.heaviest(MOST_ROWS)
    title = "Weights of the candidates" + f": the {len(shown)} heaviest of {total:,}" * (total > MOST_ROWS)
    caption = "The share of each candidate model in the average."
    with figure(_titled(model, title), caption, rows_height(len(shown))) as (drawing, axes):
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
    with figure(_titled(model, title), caption) as (drawing, axes):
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
    caption = "The share still free of the event, with no model and no covariates."
    with figure(f"Kaplan-Meier survival of all {fit.sample.rows:,} rows", caption) as (drawing, axes):
        axes.step(np.append(0, time), np.append(1, survival), where="post")
        axes.set(xlabel=fit.model.schema.options.time_column, ylabel="Survival", ylim=(0, 1.02), xlim=(0, None))
    return drawing


def _titled(model: Model, title: str) -> str:
    return f"{title} ({model.method}{'' if model.converged else ', NOT CONVERGED'})"


def _steps(fit: Fit) -> tuple[Floats, list[str]]:
    """One for a level or a 0/1 column; for others, about a standard deviation."""
    schema, steps, labels = fit.model.schema, [], []
    for column, term, mean, spread in zip(
        schema.columns, schema.column_terms, fit.model.centre, fit.spread, strict=True
    ):
        levels = schema.terms[term].levels
        steps.append(1.0 if levels or np.isclose(spread**2, mean * (1 - mean), atol=0) else float(f"{spread:.1g}"))
        labels.append(f"{column} vs {levels[0]}" if levels else f"{column}, per {steps[-1]:g}")
    return np.array(steps), labels


def _ratio_ticks(axes: Any) -> None:
    """The axis holds log ratios; put its ticks at round ratios."""
    from matplotlib.ticker import MaxNLocator

    low, high = axes.get_xlim()
    if high - low > 20:
        axes.xaxis.set_major_formatter("exp({x:.2g})")
        return
    if high - low < 1.5:
        ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(np.exp(low), np.exp(high))
    else:
        ticks = np.outer(10.0 ** np.arange(-9, 10), [1, 2, 5] if high - low < 7 else [1]).ravel().tolist()
    inside = [tick for tick in ticks if np.exp(low) <= tick <= np.exp(high)]
    axes.set_xticks(np.log(inside), [f"{tick:g}" for tick in inside])
