"""The one style of figure."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a column's name is just a $
}


@contextmanager
def figure(
    path: Path, title: str, height: float = 4.5, width: float = 7.5, panels: tuple[int, int] = (1, 1)
) -> Iterator[Any]:
    """Axes to draw on, saved to `path` at the end of the block."""
    import matplotlib  # slow, so only when a figure is wanted
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing = Figure(figsize=(width, height), layout="constrained")
        drawing.suptitle(title)
        yield drawing.subplots(*panels)
        drawing.savefig(path, dpi=150)


def label_rows(axes: Any, labels: list[str]) -> None:
    """Name the rows 0, 1, ... of a chart from the top down."""
    axes.set_yticks(
        range(len(labels)), [label if len(label) <= 48 else f"{label[:30]}...{label[-15:]}" for label in labels]
    )
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)


def rows_height(rows: int) -> float:
    return 1.6 + 0.26 * max(rows, 3)


def panel_grid(count: int, height: float, width: float) -> dict[str, Any]:
    """The size and panels of a figure with `count` charts of this size, two abreast."""
    rows, columns = -(-count // 2), min(count, 2)
    return {"height": height * rows, "width": width * columns + 0.6, "panels": (rows, columns)}


def log_scale(axes: Any, which: str) -> None:
    """Put the "x" or "y" axis on a log scale, with ticks as plain numbers."""
    from matplotlib.ticker import LogLocator, NullFormatter

    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 150 else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
