"""The held-out loss of a trace regression at each lambda."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.images import ImageLayout
from mpisurv.report.figures import RED, Drawing, figure, log_scale, share_scale_and_legend
from mpisurv.report.maps import rulers
from mpisurv.trace.regression import Search


def validation_columns(searches: Sequence[Search]) -> dict[str, Any]:
    """A volume's unfoldings come one under another."""
    columns = {
        "lambda": np.concatenate([search.strengths for search in searches]),
        "loss": np.concatenate([search.losses.mean(axis=0) for search in searches]),
        "standard_error": np.concatenate([_paired_errors(search) for search in searches]),
    }
    if len(searches) == 1:
        return columns
    return {"axis": [search.axis for search in searches for _ in search.strengths], **columns}


def unfolding_name(search: Search, layout: ImageLayout) -> str:
    """Such as "axis 0 (x)"."""
    [world] = (ruler.world for ruler in rulers(layout, (0, 0, 0)) if ruler.axis == search.axis)
    return f"axis {search.axis}" if world is None else f"axis {search.axis} ({'xyz'[world]})"


def draw_validation(searches: Sequence[Search], layout: ImageLayout) -> Drawing:
    caption = "A larger lambda gives a simpler map. The images help where the curve lies below the dashed line."
    is_unfolded = len(searches) > 1
    height, width = (3.9, 10.0) if is_unfolded else (4.5, 7.5)
    with figure("Cross-validation", caption, height, width, (1, len(searches))) as (drawing, _):
        for axes, search in zip(drawing.axes, searches, strict=True):
            _draw_search(axes, search)
            if is_unfolded:
                axes.set_title(f"Unfolded along {unfolding_name(search, layout)}", size=10)
        share_scale_and_legend(drawing)
        drawing.axes[0].set_ylabel("Held-out Gehan loss (lower is better)")
    return drawing


def _draw_search(axes: Any, search: Search) -> None:
    losses = search.losses.mean(axis=0)
    label = "With images, and the error of its gap to the chosen"
    axes.errorbar(search.strengths[1:], losses[1:], _paired_errors(search)[1:], fmt="o-", markersize=4, label=label)
    axes.axhline(losses[0], color=RED, linestyle="--", label="Without images")
    if search.chosen:
        axes.axvline(search.strengths[search.chosen], color="black", linewidth=0.8, label="Chosen")
    axes.set_xlim(search.strengths[-1] / 1.25, search.strengths[1] * 1.25)  # there may be only one
    log_scale(axes, "x")
    axes.set_xlabel("lambda")


def _paired_errors(search: Search) -> Floats:
    """Of each penalty's loss less the chosen one's, over the folds."""
    gaps = search.losses - search.losses[:, [search.chosen]]
    return gaps.std(axis=0, ddof=1) / np.sqrt(len(gaps))
