"""Curved effects and interactions: their figures, and the numbers behind those."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.model.effects import Contrast, Effect
from mpisurv.model.fit import Z95
from mpisurv.model.model import Model
from mpisurv.report.figures import BLUE, COLOURS, GREY, Drawing, label_rows, panel_grid, ratio_ticks, shortened
from mpisurv.report.formats import Columns

MOST_PANELS = 12
MOST_LEVELS = 12
PADDING = {"w_pad": 0.12, "h_pad": 0.08}  # inches around each chart
LEGEND_WIDTH = 44  # characters
KEY_WIDTH = 6  # of those, for the line and the gaps beside each label
VAGUE = np.log(20) / Z95  # the error of a ratio that is not known to within a factor of 20
OTHERS = "Other covariates are at their median or their baseline."


def effect_columns(model: Model, effects: Sequence[Effect]) -> Iterator[Columns]:
    for effect in effects:
        count = len(effect.of.values)
        for contrast in effect.contrasts:
            lower, upper = _limits(contrast)
            yield {
                "variable": [effect.of.name] * count,
                "value": effect.of.labels or effect.of.values,
                "reference": [effect.of.reference_label if effect.of.labels else effect.of.reference] * count,
                "within": [effect.modifier or ""] * count,
                "level": [contrast.within] * count,
                "held_at": ["; ".join(effect.held)] * count,
                model.ratio_column: _exp(contrast.log_ratio),
                **({} if model.largest is None else {"largest_model": _exp(contrast.estimate)}),
                "lower": _exp(lower),
                "upper": _exp(upper),
            }


def draw_effects(model: Model, effects: Sequence[Effect]) -> Drawing:
    shown = _strongest(effects)
    title = "Curved effects" + _of_how_many(shown, effects)
    caption = f"Each curve runs from the 1st to the 99th percentile, against the median. {OTHERS} {_about_bands(model)}"
    height, width = (4.8, 4.6) if len(shown) == 1 else (3.3, 3.2)
    abreast = 2 if len(shown) == 4 else 3
    with panel_grid(title, caption, len(shown), height, width, abreast) as (drawing, panels):
        drawing.set_layout_engine("constrained", **PADDING)
        for axes, effect in zip(panels, shown, strict=True):
            [contrast] = effect.contrasts
            values = effect.of.values
            if model.covariance is not None and model.largest is None:
                _band(axes, values, contrast, BLUE, label="95% band")
            elif model.covariance is not None:
                _band(axes, values, contrast, GREY, label="Largest model's 95% band")
            if model.largest is not None:
                axes.plot(values, contrast.estimate, "--", color=GREY, linewidth=1, label="Largest model")
            axes.plot(values, contrast.log_ratio, color=BLUE, label="Estimate" if model.largest is None else "Averaged")
            _finish_curves(axes, model, effect)
        drawing.legend(*drawing.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return drawing


def draw_interactions(model: Model, effects: Sequence[Effect]) -> Drawing:
    shown = _strongest(effects)
    title = "Effects within levels" + _of_how_many(shown, effects)
    caption = (
        "Within each level, the ratio is against the covariate's own median or baseline. The levels of a number are "
        f"its quartiles. A curve ends where it is not known to within a factor of 20, as beyond its level's data. "
        f"{OTHERS} {_about_bands(model)}"
    )
    with panel_grid(title, caption, len(shown), 4.3, 4.7) as (drawing, panels):
        drawing.set_layout_engine("constrained", **PADDING)
        for axes, effect in zip(panels, shown, strict=True):
            contrasts = effect.contrasts[: len(COLOURS)]
            draw = _curves_within if effect.of.labels is None else _levels_within
            handles = draw(axes, model, effect, contrasts)
            longest = max(len(contrast.within) for contrast in contrasts)
            axes.legend(
                handles,
                [contrast.within for contrast in contrasts],
                title=f"{effect.modifier}{_of_how_many(contrasts, effect.contrasts, 'first')}",
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
                ncols=np.clip(LEGEND_WIDTH // (KEY_WIDTH + longest), 1, 4),
                fontsize="small",
            )
    return drawing


def _curves_within(axes: Any, model: Model, effect: Effect, contrasts: Sequence[Contrast]) -> list[Any]:
    handles = []
    for contrast, colour in zip(contrasts, COLOURS, strict=False):
        values = np.where(contrast.error > VAGUE, np.nan, effect.of.values)
        _band(axes, values, contrast, colour)
        handles += axes.plot(values, np.where(np.isnan(values), np.nan, contrast.log_ratio), color=colour)
    _finish_curves(axes, model, effect)
    return handles


def _levels_within(axes: Any, model: Model, effect: Effect, contrasts: Sequence[Contrast]) -> list[Any]:
    labels = list(effect.of.labels or ())[1:]
    shown = slice(1, 1 + MOST_LEVELS)
    rows = np.arange(len(labels[:MOST_LEVELS]))
    offsets = (np.arange(len(contrasts)) - (len(contrasts) - 1) / 2) * 0.7 / len(contrasts)
    handles = []
    for contrast, colour, offset in zip(contrasts, COLOURS, offsets, strict=False):
        lower, upper = _limits(contrast)
        axes.hlines(rows + offset, lower[shown], upper[shown], color=colour, linewidth=1)
        handles += axes.plot(contrast.log_ratio[shown], rows + offset, "o", color=colour, markersize=5)
    axes.axvline(0, color="black", linewidth=0.8)
    label_rows(axes, labels[:MOST_LEVELS])
    ratio_ticks(axes.xaxis)
    axes.set_ylabel(effect.of.name + _of_how_many(labels[:MOST_LEVELS], labels, "first"))
    axes.set_xlabel(_ratio_against(model, effect) + _held(effect))
    return handles


def _finish_curves(axes: Any, model: Model, effect: Effect) -> None:
    axes.axhline(0, color="black", linewidth=0.8)
    axes.margins(x=0)
    axes.set(xlabel=effect.of.name + _held(effect), ylabel=_ratio_against(model, effect))
    ratio_ticks(axes.yaxis)


def _band(axes: Any, values: Floats, contrast: Contrast, colour: str, label: str | None = None) -> None:
    axes.fill_between(values, *_limits(contrast), color=colour, alpha=0.18, linewidth=0, label=label)


def _limits(contrast: Contrast) -> tuple[Floats, Floats]:
    return contrast.estimate - Z95 * contrast.error, contrast.estimate + Z95 * contrast.error


def _held(effect: Effect) -> str:
    return f"\n(at {shortened(', '.join(effect.held), 36)})" if effect.held else ""


def _ratio_against(model: Model, effect: Effect) -> str:
    return f"{model.ratio.capitalize()} ratio vs {effect.of.reference_label}"


def _about_bands(model: Model) -> str:
    if model.covariance is None:
        return "This method gives no intervals."
    whose = "" if model.largest is None else " They belong to the largest model, and not to the average."
    return f"The 95% intervals hold at each value, and not for a whole curve at once.{whose}"


def _strongest(effects: Sequence[Effect]) -> list[Effect]:
    strongest = np.argsort([-effect.size for effect in effects], kind="stable")[:MOST_PANELS]
    return [effects[at] for at in np.sort(strongest)]


def _of_how_many(shown: Sequence[object], whole: Sequence[object], which: str = "strongest") -> str:
    return f": the {which} {len(shown)} of {len(whole):,}" if len(shown) < len(whole) else ""


def _exp(values: Floats) -> Floats:
    return np.exp(np.minimum(values, 700))
