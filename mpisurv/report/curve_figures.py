"""The figures of `km`: survival, and the cumulative incidence of each cause."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.censoring.kaplan_meier import KaplanMeierCurve
from mpisurv.km.groups import SurvivalCurves
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.report.curve_axes import DIGIT, TimeAxis, at_risk_table, span_survival
from mpisurv.report.figures import COLOURS, Drawing, figure, shortened
from mpisurv.report.numbers import p_value

LONGEST_LABEL = 40
MOST_IN_LEGEND = 6  # with more groups, the table is the only key
MOST_BANDS = 8  # more would be mud
WIDTH = 6.5  # inches, of a lone chart
NARROW = 4.6  # of one of two abreast
TABLE_LINE = 0.19
WIDEST_BAND = 2.5  # times the curves' change: an axis stretches no further for a band, which flares where few remain
HEADROOM = 1.12  # over the highest band, which would otherwise look cut off
POINTWISE = "A band holds at each time, not for the whole curve at once."


class Band(NamedTuple):
    """A curve of steps, with its limits."""

    time: Floats
    height: Floats
    lower: Floats
    upper: Floats

    def complement(self) -> "Band":
        """Survival, from risk."""
        return Band(self.time, 1 - self.height, 1 - self.upper, 1 - self.lower)


def draw_survival(result: SurvivalCurves, curves: Sequence[KaplanMeierCurve]) -> Drawing:
    bands = [_risk_of(0, curve) for curve in curves]
    what = "One minus the absolute risk of the event" if result.competes else "The share still free of the event"
    title = _title(result, "survival (one minus the absolute risk)" if result.competes else "survival", len(bands))
    with _charts(result, title, f"{what}. {POINTWISE}", [bands]) as (drawing, [axes]):
        steps = _draw(axes, [band.complement() for band in bands], start=1)
        span_survival(axes, 1 - _reach(bands))
        _group_legend(axes, result, steps)
        tests = [_tested(result, "Gray's test", result.gray[0])] if result.gray else []
        if result.log_rank:
            name = "cause-specific log-rank test" if result.competes else "log-rank test"
            tests.append(_tested(result, name, result.log_rank.test))
        axes.set_title(".  ".join(filter(None, tests)), loc="right", size="medium")
    return drawing


def draw_incidence(result: SurvivalCurves, curves: Sequence[KaplanMeierCurve]) -> Drawing:
    """With groups, each cause has a chart of its own."""
    by_cause = [[_risk_of(cause, curve) for curve in curves] for cause in range(len(result.causes))]
    charts = by_cause if result.by else [[bands[0] for bands in by_cause]]
    names = [shortened(result.cause_name(cause), LONGEST_LABEL) for cause in range(len(result.causes))]
    title = _title(result, "cumulative incidence", len(charts[0]))
    caption = f"The absolute risk of each cause, while the others compete. {POINTWISE}"
    with _charts(result, title, caption, charts) as (drawing, panels):
        for cause, (axes, bands) in enumerate(zip(panels, charts, strict=True)):
            steps = _draw(axes, bands, start=0)
            top = _reach(bands) or 1
            limits = -0.02 * top, min(HEADROOM * top, 1.02)  # a curve at zero or one must show
            axes.set(ylabel="Cumulative incidence", ylim=limits)
            if not result.by:
                axes.legend(steps, names, loc="best")
                continue
            axes.set_title(names[cause], loc="left", size="medium", weight="bold")
            if result.gray:
                axes.set_title(_tested(result, "Gray's test", result.gray[cause]), loc="right", size="medium")
            if cause == 0:
                _group_legend(axes, result, steps)
    return drawing


@contextmanager
def _charts(
    result: SurvivalCurves, title: str, caption: str, charts: Sequence[Sequence[Band]]
) -> Iterator[tuple[Drawing, list[Any]]]:
    """A figure, and the axes of its charts. They share one scale of time, with the numbers at risk beneath."""
    groups = result.groups
    columns = 1 if len(charts) <= 3 else 2
    rows = math.ceil(len(charts) / columns)
    labels = [shortened(group.label, LONGEST_LABEL) if result.by else "" for group in groups]
    heights = [3.6 if rows == 1 else 2.3] * rows + [TABLE_LINE * (len(groups) + 1.1)]
    width = WIDTH if columns == 1 else NARROW
    margin = 1 + max(map(len, labels)) * DIGIT / 72

    axis = TimeAxis.suiting([(band.time, band.height) for bands in charts for band in bands], result.ticks)
    axis = axis.sparser(len(f"{max(group.rows for group in groups):,}"), 72 * width)
    counts = [group.at_ticks[np.searchsorted(result.ticks.all, axis.ticks)] for group in groups]
    heading = "Number at risk, unweighted" if result.options.weights else "Number at risk"
    if len(result.by) == 1:
        heading += f", by {shortened(result.by[0], LONGEST_LABEL)}"
    styles = list(map(_style, range(len(groups)))) if result.by else []

    whole_height = sum(heights) + 0.5 * rows + 0.7
    with figure(title, caption, whole_height, columns * (width + margin), (rows + 1, columns)) as (drawing, grid):
        cells = list(grid.flat)
        cells[0].get_gridspec().set_height_ratios(heights)
        panels = cells[: len(charts)]
        in_last_row = len(charts) - (rows - 1) * columns
        tables = cells[-columns:][:in_last_row]
        for spare in set(cells) - {*panels, *tables}:
            spare.remove()
        yield drawing, panels
        for axes in panels:
            axis.apply(axes)
        for axes in panels[-columns:]:
            axes.set_xlabel(axis.title(result.options.time_column))
        for axes in tables:
            at_risk_table(axes, axis, heading, labels, counts, styles)


def _risk_of(cause: int, curve: KaplanMeierCurve) -> Band:
    incidence = curve.incidence[cause]
    return Band(curve.time, incidence.risk, incidence.lower, incidence.upper)


def _draw(axes: Any, bands: Sequence[Band], start: float) -> list[Any]:
    steps = []
    for index, band in enumerate(bands):
        time = np.append(0, band.time)
        height, lower, upper = (np.append(start, each) for each in (band.height, band.lower, band.upper))
        style = _style(index)
        steps += axes.step(time, height, where="post", **style)
        if len(bands) <= MOST_BANDS:
            axes.fill_between(time, lower, upper, step="post", color=style["color"], alpha=0.15, linewidth=0)
    return steps


def _style(index: int) -> dict[str, str]:
    turn, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": ("-", "--", ":", "-.")[turn % 4]}


def _reach(bands: Sequence[Band]) -> float:
    """The greatest risk that an axis should show."""
    highest = max(band.height[-1] for band in bands)
    limits = [np.nanmax(band.upper, initial=0) for band in bands] if len(bands) <= MOST_BANDS else []
    return float(np.clip(max(limits, default=0), highest, WIDEST_BAND * highest))


def _group_legend(axes: Any, result: SurvivalCurves, steps: Sequence[Any]) -> None:
    if result.by and len(steps) <= MOST_IN_LEGEND:
        labels = [f"{shortened(group.label, LONGEST_LABEL)} (n = {group.rows:,})" for group in result.groups]
        title = shortened(result.by[0], LONGEST_LABEL) if len(result.by) == 1 else None
        axes.legend(steps, labels, title=title, loc="best", fontsize="small", alignment="left")


def _title(result: SurvivalCurves, what: str, curves: int) -> str:
    name = f"Weighted {result.estimator}" if result.options.weights else result.estimator
    return f"{name} {what}, with {result.level * 100:g}% band" if curves <= MOST_BANDS else f"{name} {what}"


def _tested(result: SurvivalCurves, name: str, test: ChiSquare) -> str:
    if not test.df:
        return ""
    name = f"stratified {name}" if result.log_rank and result.log_rank.strata else name
    p = "< 0.0001" if test.p < 1e-4 else f"= {p_value(test.p)}"
    return f"{name[0].upper()}{name[1:]}: p {p}"
