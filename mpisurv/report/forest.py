"""A forest plot: each ratio and its interval, drawn, and printed as the summary's table prints them."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.features import Bend, Spline
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Product, Term
from mpisurv.errors import counted
from mpisurv.model.fit import Z95, Fit
from mpisurv.report.figures import BLUE, GREY, Drawing, figure, ratio_ticks, shortened, widest
from mpisurv.report.fit_figures import MOST_ROWS, titled
from mpisurv.report.fonts import is_right_to_left
from mpisurv.report.layout import columns_taken
from mpisurv.report.numbers import ratio

FARTHEST = math.log(1000)  # a log ratio beyond this gets an arrow, so that it does not flatten the others
NAME_WIDTH = 36  # characters to a line
LONGEST_NAME = 100
PLOT_WIDTH = 3.0  # inches
ROW_HEIGHT = 0.23
FONT_SIZE = 9  # points
GAP = 12
INDENT = 10
FOOTNOTES = {
    "*": "The mean ratio along a curve: see effects.",
    "†": "Where what it interacts with is zero, or at its baseline or first knot.",
}


@dataclass(frozen=True)
class Row:
    """A column of the model or, with none, a curved term, or the heading or baseline of a categorical one."""

    term: str
    label: str
    column: str | None = None
    is_level: bool = False
    is_curve: bool = False

    @property
    def is_baseline(self) -> bool:
        return self.is_level and self.column is None


@dataclass(frozen=True)
class Series:
    """One model's log ratios. Those of an average are drawn beside those of its largest model."""

    name: str
    values: dict[str, float]
    errors: dict[str, float] | None
    colour: str
    marker: str
    shift: float = 0.0  # down the page, in rows

    @property
    def heading(self) -> str:
        return f"{self.name}\n(95% interval)" if self.errors else self.name

    def span(self, column: str) -> tuple[float, float, float]:
        """The lower end, the estimate and the upper end. The ends are NaN if there is no interval."""
        value = self.values[column]
        reach = Z95 * self.errors[column] if self.errors else math.nan
        return value - reach, value, value + reach


def draw_coefficients(fit: Fit) -> Drawing:
    schema = fit.model.schema
    kind = fit.model.ratio
    terms = [term for term in schema.terms if not term.is_basis]
    columns = [column for term in terms for column in term.columns]
    shown = _strongest(fit, columns)
    marks = _marks(schema)
    rows = [row for term in schema.terms for row in _rows(term, shown, marks.get(term.name, ""))]
    rows = rows if shown else []
    edges = np.cumsum([0, *(1 + 0.7 * row.label.count("\n") for row in rows)])  # of the rows, from the top
    series = _series(fit)
    unbounded = fit.remarks.details.get("unbounded", ())

    title = f"{kind.capitalize()} ratios"
    if len(shown) < len(columns):
        title += f": the {len(shown)} strongest of {len(columns):,}"
    has_curves = len(terms) < len(schema.terms)
    caption = _caption(fit, len(columns), has_curves)
    footnotes = [f"{mark} {note}" for mark, note in FOOTNOTES.items() if mark in "".join(marks.values())]
    height = (1.7 if fit.average else 1.4) + ROW_HEIGHT * (edges[-1] + len(footnotes))
    with figure(titled(fit.model, title), caption, height) as (drawing, axes):
        reading = f"{kind.capitalize()} ratio ({'below' if kind == 'time' else 'above'} 1: the event comes sooner)"
        axes.set_xlabel("\n".join([reading, *footnotes]))
        if not rows:
            words = "Every effect is curved. See the figure of effects." if has_curves else "There are no covariates."
            axes.text(0.5, 0.5, words, ha="center", va="center")
            axes.set_axis_off()
            return drawing
        places = (edges[:-1] + edges[1:]) / 2
        _frame(axes, _limits(series, shown.difference(unbounded)), edges[-1])
        _shade_terms(axes, rows, edges)
        for each in reversed(series):  # the fit's own goes on top
            _draw_series(axes, each, rows, places)
        margins = _write_names(axes, rows, places) + _write_numbers(axes, series, rows, places, unbounded)
        drawing.set_figwidth(max(PLOT_WIDTH + margins / 72 + 0.2, 6.0))
        drawing.set_layout_engine("constrained", w_pad=0.1, h_pad=0.06)
        if fit.average:
            drawing.legend(loc="outside lower center", ncols=2, reverse=True, fontsize=FONT_SIZE)
    return drawing


# What to show.


def _strongest(fit: Fit, columns: list[str]) -> set[str]:
    """By the effect of one standard deviation, which does not depend on the unit."""
    strengths = np.nan_to_num(np.abs(fit.model.slopes * fit.deviations))
    by_column = dict(zip(fit.model.schema.columns, strengths, strict=True))
    return set(sorted(columns, key=lambda column: -by_column[column])[:MOST_ROWS])


def _marks(schema: Schema) -> dict[str, str]:
    """The footnotes of the terms whose ratio is not their whole effect."""
    if schema.design is None:
        return {}
    interactions = [set(term.features) for term in schema.design.terms if len(term.features) > 1]
    bent = {feature.expression for feature in schema.design.features if isinstance(feature, Bend)}
    marks = {}
    for term in schema.design.terms:
        first, *others = term.features
        is_bent = not others and first.expression in bent
        is_modified = any(set(term.features) < interaction for interaction in interactions)
        if not term.is_basis:
            marks[term.name] = ("*" if is_bent else "") + ("†" if is_modified else "")
    return marks


def _rows(term: Term, shown: set[str], mark: str) -> Iterator[Row]:
    if isinstance(term, Product) and any(isinstance(feature, Spline) for feature in term.features):
        yield Row(term.name, _wrapped(term.name), is_curve=True)
    if shown.isdisjoint(term.columns):
        return
    if not term.levels:
        yield from (Row(term.name, _wrapped(column) + mark, column) for column in term.columns if column in shown)
        return
    baseline, *others = term.levels
    label = f"{term.name}: {', '.join(others)} vs {baseline}"
    # Programs differ in which way round they put "vs" between words that run from right to left.
    if len(others) == 1 and columns_taken(label) <= NAME_WIDTH and not any(map(is_right_to_left, label)):
        yield Row(term.name, label + mark, term.columns[0])
        return
    hidden = len(set(term.columns) - shown)
    note = f" ({counted(hidden, 'level')} not shown)" if hidden else ""
    yield Row(term.name, _wrapped(term.name + note) + mark)
    yield Row(term.name, _wrapped(baseline), is_level=True)
    for level, column in zip(others, term.columns, strict=True):
        if column in shown:
            yield Row(term.name, _wrapped(level), column, is_level=True)


def _wrapped(name: str) -> str:
    name = shortened(name, LONGEST_NAME)
    characters = NAME_WIDTH * len(name) // max(columns_taken(name), 1)  # fewer, if they are wide ones
    return textwrap.fill(name, max(characters, 1))


def _series(fit: Fit) -> list[Series]:
    kind = fit.model.ratio
    coefficients = fit.model.coefficients
    if not fit.average:
        return [Series(f"{kind.capitalize()} ratio", coefficients, fit.standard_errors, BLUE, "s")]
    return [
        Series(f"Averaged\n{kind} ratio", coefficients, None, BLUE, "s", shift=-0.16),
        Series("Largest model", fit.model.estimates, fit.model.errors, GREY, "o", shift=0.2),
    ]


def _caption(fit: Fit, columns: int, has_curves: bool) -> str:
    sentences = []
    if not fit.model.converged:
        sentences.append("The fit did not converge, so these numbers are not estimates.")
    if columns:
        sentences.append("Each ratio is for one unit of its covariate, or against the baseline level.")
    if columns and fit.average and fit.model.errors:
        sentences.append("The intervals belong to the largest model, not to the averaged ratios.")
    if columns > MOST_ROWS:
        sentences.append("Those shown have the largest effects for one standard deviation; coefficients.csv has all.")
    if has_curves:
        sentences.append("Curved effects are in the figure of effects.")
    return " ".join(sentences) or "The model has no covariates."


# The plot, whose horizontal axis holds log ratios.


def _limits(series: Sequence[Series], columns: set[str]) -> tuple[float, float]:
    points = [point for each in series for column in columns for point in each.span(column)]
    near = [0.0, *(point for point in points if abs(point) <= FARTHEST)]
    margin = 0.08 * (max(near) - min(near)) or 0.5
    return min(near) - margin, max(near) + margin


def _frame(axes: Any, limits: tuple[float, float], depth: float) -> None:
    axes.set(xlim=limits, ylim=(depth, 0), yticks=[])
    axes.grid(visible=False)
    axes.spines["left"].set_visible(False)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.xaxis.label.set_fontsize(FONT_SIZE)
    ratio_ticks(axes.xaxis)
    axes.tick_params(labelsize=FONT_SIZE)


def _shade_terms(axes: Any, rows: Sequence[Row], edges: Floats) -> None:
    """A band behind every other term leads the eye from its name to its numbers."""
    from matplotlib.patches import Rectangle
    from matplotlib.transforms import blended_transform_factory

    across_the_page = blended_transform_factory(axes.figure.transFigure, axes.transData)
    terms = [list(positions) for _, positions in groupby(range(len(rows)), key=lambda at: rows[at].term)]
    for positions in terms[::2]:
        top = edges[positions[0]]
        bottom = edges[positions[-1] + 1]
        band = Rectangle((0, top), 1, bottom - top, transform=across_the_page)
        band.set(color="#F2F2F2", linewidth=0, zorder=0, clip_on=False, in_layout=False)
        axes.add_artist(band)


def _draw_series(axes: Any, series: Series, rows: Sequence[Row], places: Floats) -> None:
    low, high = axes.get_xlim()
    style = {"color": series.colour, "linestyle": "", "markersize": 4.5}
    has_ratio = [row.column is not None for row in rows]
    heights = places[has_ratio] + series.shift
    spans = np.array([series.span(row.column) for row in rows if row.column is not None])  # rows x 3
    lower, middle, upper = spans.T
    axes.hlines(heights, lower.clip(low, high), upper.clip(low, high), color=series.colour, linewidth=1.2)
    for edge, arrow, is_beyond in ((low, "<", spans < low), (high, ">", spans > high)):
        if len(cut := heights[is_beyond.any(axis=1)]):
            axes.plot(np.full(len(cut), edge), cut, marker=arrow, clip_on=False, **style)
    on_the_axis = np.where((low <= middle) & (middle <= high), middle, np.nan)
    label = series.name.replace("\n", " ") + (", with its 95% interval" if series.errors else "")
    axes.plot(on_the_axis, heights, marker=series.marker, label=label, **style)


# The text on either side. Each function returns the width that it takes, in points.


def _write_names(axes: Any, rows: Sequence[Row], places: Floats) -> float:
    texts = [_write(axes, row.label, 0, place) for row, place in zip(rows, places, strict=True)]
    width = widest(texts) + INDENT + GAP
    for row, text in zip(rows, texts, strict=True):
        text.set_x(INDENT - width if row.is_level else -width)
    return width


def _write_numbers(
    axes: Any, series: Sequence[Series], rows: Sequence[Row], places: Floats, unbounded: Sequence[str]
) -> float:
    width = 0.0
    for each in series:
        texts = [_write(axes, each.heading, 1, -0.2, va="bottom", fontweight="bold")]
        texts += [_write(axes, _cell(each, row, unbounded), 1, place) for row, place in zip(rows, places, strict=True)]
        for text in texts:
            text.set_x(width + GAP)
        width += GAP + widest(texts)
    return width


def _cell(series: Series, row: Row, unbounded: Sequence[str]) -> str:
    if row.is_curve:
        return "curved: see effects"
    if row.column is None:
        return "1 (baseline)" if row.is_baseline else ""
    if row.column in unbounded:
        return "unbounded"
    lower, middle, upper = series.span(row.column)
    if not series.errors:
        return ratio(middle)
    if math.isnan(lower):
        return "1 (not selected)" if middle == 0 else f"{ratio(middle)} (no interval)"
    return f"{ratio(middle)} ({ratio(lower)} to {ratio(upper)})"


def _write(axes: Any, words: str, side: int, place: float, **style: str) -> Any:
    """Text whose x is in points from the plot's left side, 0, or its right side, 1."""
    alignment = "center" if "\n" in words else "center_baseline"  # which is level across the columns
    return axes.annotate(
        words,
        (side, place),
        xycoords=("axes fraction", "data"),
        xytext=(0, 0),
        textcoords="offset points",
        annotation_clip=False,
        fontsize=FONT_SIZE,
        **{"va": alignment, **style},
    )
