"""Curved effects and interactions: their figures, and the numbers behind those."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.model.effects import Contrast, Effect
from mpisurv.model.fit import Z95
from mpisurv.model.model import Model
from mpisurv.report.figures import BLUE, COLOURS, GREY, Drawing, figure, label_rows, ratio_ticks, shortened
from mpisurv.report.formats import Columns

MOST_PANELS, MOST_LEVELS = 12, 12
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
    with figure(title, caption, **_grid(len(shown), 3, 3.2, 2.8)) as (drawing, panels):
        for axes, effect in _panels(panels, shown):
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
    with figure(title, caption, **_grid(len(shown), 2, 4.8, 3.8)) as (drawing, panels):
        for axes, effect in _panels(panels, shown):
            contrasts = effect.contrasts[: len(COLOURS)]
            draw = _curves_within if effect.of.labels is None else _levels_within
            handles = draw(axes, model, effect, contrasts)
            axes.legend(
                handles,
                [contrast.within for contrast in contrasts],
                title=f"{effect.modifier}{_of_how_many(contrasts, effect.contrasts, 'first')}",
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
                ncols=max(1, min(4, 44 // (6 + max(len(contrast.within) for contrast in contrasts)))),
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


def _grid(count: int, abreast: int, width: float, height: float) -> dict[str, Any]:
    columns = 2 if count == 4 else min(count, abreast)
    rows = -(-count // columns)
    grown = 1.5 if count == 1 and abreast > 2 else 1
    return {"width": grown * width * columns + 0.4, "height": grown * height * rows + 0.6, "panels": (rows, columns)}


def _panels(panels: Any, effects: Sequence[Effect]) -> Iterator[tuple[Any, Effect]]:
    np.ravel(panels)[0].figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.08)
    for axes in np.ravel(panels)[len(effects) :]:
        axes.set_visible(False)
    return zip(np.ravel(panels), effects, strict=False)


def _exp(values: Floats) -> Floats:
    return np.exp(np.minimum(values, 700))
