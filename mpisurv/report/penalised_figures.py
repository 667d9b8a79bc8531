"""Figures of a penalised fit. Effects are for one standard deviation, so that columns in any units share an axis."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from mpisurv.errors import counted
from mpisurv.model.fit import Fit
from mpisurv.model.penalised import Penalised, PenaltyPath
from mpisurv.report.figures import (
    AMBER,
    BLUE,
    COLOURS,
    GREY,
    RED,
    Drawing,
    figure,
    label_rows,
    log_scale,
    panel_grid,
    ratio_ticks,
    rows_height,
    share_scale_and_legend,
    shortened,
)
from mpisurv.report.fit_figures import titled
from mpisurv.report.leading import is_adjuster, leading, path_title

MOST_BARS = 25
MOST_ADJUSTERS = 15
MOST_LINES = 150  # on each path
NAMED_COLOURS = COLOURS[:-1]  # grey is for the other lines
FINITE = slice(1, None)  # a path starts at an infinite lambda, which no axis can show
LEAST_WEIGHT = 0.005
LEAST_SPAN = 6  # the ratio of the ends of lambda's axis; on a shorter one the labels collide


def draw_leading(fit: Fit, found: Penalised) -> Drawing:
    model = fit.model
    names = model.schema.columns
    is_free = is_adjuster(fit, found)
    has_ratio = np.array([name not in model.schema.basis_columns for name in names])
    adjusters = np.flatnonzero(is_free & has_ratio)[:MOST_ADJUSTERS]
    strongest = leading(model.slopes * has_ratio, fit, found, MOST_BARS)
    shown = np.append(adjusters, strongest)
    used = int(np.count_nonzero(model.slopes[~is_free]))
    title = f"{counted(used, 'penalised column')} not at zero"
    if len(strongest) < used:
        title += f": the leading {len(strongest)}"
    caption = "Penalised ratios are shrunk towards 1, and have no intervals. coefficients.csv has every column."
    with figure(titled(model, title), caption, rows_height(len(shown)) + 0.3) as (drawing, axes):
        if not len(shown):
            axes.text(0.5, 0.5, "There is no ratio to show.", ha="center", va="center")
            axes.set_axis_off()
            return drawing
        rows = np.arange(len(shown))
        effects = (model.slopes * fit.deviations)[shown]
        for chosen, colour, label in ((is_free[shown], GREY, "Adjuster"), (~is_free[shown], BLUE, "Penalised")):
            if chosen.any():
                axes.barh(rows[chosen], effects[chosen], 0.7, color=colour, label=label)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.use_sticky_edges = False
        label_rows(axes, [names[at] for at in shown])
        ratio_ticks(axes.xaxis)
        sooner = "below" if model.ratio == "time" else "above"
        axes.set_xlabel(f"{model.ratio.capitalize()} ratio for one standard deviation ({sooner} 1: sooner)")
        if len(adjusters):
            drawing.legend(loc="outside lower center", ncols=2)
    return drawing


def draw_paths(fit: Fit, found: Penalised) -> Drawing:
    caption = (
        "Each line is a penalised column, and a larger lambda shrinks it more. The leading ones are named, and up to "
        f"{MOST_LINES} others are grey. The upright line marks the {'best' if found.is_tuned else 'given'} lambda."
    )
    with _chart_for_each(found.paths, titled(fit.model, "Coefficient path"), caption, 5.4) as (drawing, panels):
        for axes, path in zip(panels, found.paths, strict=True):
            _draw_path(axes, path, fit, found)
        panels[0].set_ylabel(f"Log {fit.model.ratio} ratio for one standard deviation")
    return drawing


def draw_losses(fit: Fit, found: Penalised) -> Drawing:
    caption = (
        f"{found.loss_name}, on held-out rows. The penalised columns help where a curve lies well below the dashed "
        "line. A path ends once its loss has stopped falling."
    )
    with _chart_for_each(found.paths, titled(fit.model, "Cross-validation"), caption, 4.5) as (drawing, panels):
        for axes, path in zip(panels, found.paths, strict=True):
            _draw_losses(axes, path, found)
        share_scale_and_legend(drawing)
        first = panels[0]
        first.margins(y=0.1)  # for the weights
        first.set_ylabel("Held-out loss (lower is better)")
        first.ticklabel_format(axis="y", useOffset=False)
    return drawing


def _draw_path(axes: Any, path: PenaltyPath, fit: Fit, found: Penalised) -> None:
    names = fit.model.schema.columns
    ranked_at = found.chosen(path) or -1  # the first fit has no column to name
    named = leading(path.slopes[ranked_at], fit, found, len(NAMED_COLOURS))
    penalties = path.penalties[FINITE]
    slopes = path.slopes[FINITE]
    others = np.setdiff1d(leading(np.abs(slopes).max(axis=0), fit, found, MOST_LINES), named)
    marker = "o" if len(penalties) == 1 else ""
    axes.plot(penalties, slopes[:, others] * fit.deviations[others], color="#CCCCCC", linewidth=0.6, marker=marker)
    handles = [
        axes.plot(penalties, slopes[:, at] * fit.deviations[at], color=colour, marker=marker)[0]
        for at, colour in zip(named, NAMED_COLOURS, strict=False)
    ]
    _finish(axes, path, found)
    if handles:
        labels = [shortened(names[at], 22) for at in named]
        axes.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, fontsize="small")


def _draw_losses(axes: Any, path: PenaltyPath, found: Penalised) -> None:
    assert path.losses is not None
    penalties = path.penalties[FINITE]
    losses = path.losses[FINITE]
    weights = path.weights[FINITE]
    axes.plot(penalties, losses, "o-", markersize=3, color=BLUE, label="Each fit")
    without = "Adjusters alone" if found.adjusters else "No covariates"
    axes.axhline(path.losses[0], color=RED, linestyle="--", label=without)
    if found.penalty == "stack":
        axes.axhline(found.loss, color="black", linestyle=":", label="The stack")
        for at in np.flatnonzero(weights >= LEAST_WEIGHT):
            place = penalties[at], losses[at]
            axes.plot(*place, "o", color=AMBER, markersize=8, label="Weight in the stack")
            axes.annotate(f"{weights[at]:.0%}", place, (0, 8), textcoords="offset points", ha="center")
    _finish(axes, path, found)


def _finish(axes: Any, path: PenaltyPath, found: Penalised) -> None:
    if at := found.chosen(path):
        label = "Best lambda" if found.is_tuned else "Given lambda"
        axes.axvline(path.penalties[at], color="black", linewidth=0.8, label=label)
    least = path.penalties[FINITE].min()
    greatest = path.penalties[FINITE].max()
    margin = max(1.25, np.sqrt(LEAST_SPAN * least / greatest))
    axes.set_xlim(least / margin, greatest * margin)
    log_scale(axes, "x")
    axes.set_xlabel("lambda")
    axes.set_title(path_title(path).capitalize(), size=10)


def _chart_for_each(
    paths: Sequence[PenaltyPath], title: str, caption: str, height: float
) -> AbstractContextManager[tuple[Drawing, Any]]:
    """Side by side. The more there are, the narrower each is."""
    count = len(paths)
    return panel_grid(title, caption, count, height, width=2.5 + 4.9 / count, abreast=count)
