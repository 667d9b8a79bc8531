"""The one style of figure."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Drawing: TypeAlias = "Figure"  # so that no other module imports matplotlib for its type
Figures = dict[str, Callable[[], Drawing]]  # by file name

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
BLUE, RED, AMBER, GREY = (COLOURS[at] for at in (0, 1, 4, 7))
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a column's name is just a $
}


@contextmanager
def figure(
    title: str, caption: str = "", height: float = 4.5, width: float = 7.5, panels: tuple[int, int] = (1, 1)
) -> Iterator[tuple[Drawing, Any]]:
    """A figure, whose label is the caption, and its axes. The style holds for what is drawn inside the block."""
    import matplotlib  # slow, so only when a figure is wanted
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE):
        drawing = Figure(figsize=(width, height), layout="constrained", label=caption)
        drawing.suptitle(title)
        axes = drawing.subplots(*panels)
        for each in drawing.axes:
            each.tick_params(grid_color="#E6E6E6")  # ticks are made late, perhaps outside the block
        yield drawing, axes


def to_png(drawing: Drawing) -> bytes:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    drawing.set_dpi(150)
    canvas: Any = FigureCanvasAgg(drawing)
    with warnings.catch_warnings(), io.BytesIO() as file:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas.print_png(file)  # savefig would go through the figure twice
        return file.getvalue()


def alt_text(drawing: Drawing) -> str:
    first = drawing.axes[0]
    named = {"Chart": drawing.get_suptitle(), "Across": first.get_xlabel(), "Up": first.get_ylabel()}
    return " ".join(f"{name}: {'. '.join(words.splitlines())}." for name, words in named.items() if words)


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
