"""The one style of figure, and its files."""

import io
import logging
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from mpisurv.report import fonts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Drawing: TypeAlias = "Figure"  # so that no other module imports matplotlib for its type
Figures = dict[str, Callable[[], Drawing]]  # by file name

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE = "#0072B2"
RED = "#D55E00"
AMBER = "#E69F00"
GREY = "#999999"
COLOURS = (BLUE, RED, "#009E73", "#CC79A7", AMBER, "#56B4E9", "#000000", GREY)
DPI = 150
PNG_OPTIONS = {"compress_level": 3}  # the default takes half as long again, to save a quarter of the bytes
# Fitting each glyph to the pixels is slow, and at this resolution it hardly shows.
UNHINTED: dict[Any, Any] = {"text.hinting": "no_hinting"}
STYLE: dict[Any, Any] = {
    **UNHINTED,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titley": 1.0,  # or each pass of the layout measures every tick again, to keep the title clear of them
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a column's name is just a $
    "text.usetex": False,
}
VECTOR_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text, which can be edited, and not its outlines
    "svg.hashsalt": "mpisurv",  # or the ids are random
    "svg.image_inline": True,
    "pdf.use14corefonts": False,  # which are not embedded
}
UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
MOST_POINTS = 20_000  # of bands and markers, in a vector file: about half a megabyte
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ufffe\uffff]")  # no font draws them, and XML forbids most


@contextmanager
def figure(
    title: str,
    caption: str = "",
    height: float = 4.5,
    width: float = 7.5,
    panels: tuple[int, int] = (1, 1),
    widths: Sequence[float] | None = None,  # of the columns of panels, in proportion
) -> Iterator[tuple[Drawing, Any]]:
    """A figure, whose label is the caption, and its axes. The style holds for what is drawn inside the block."""
    import matplotlib  # slow, so only when a figure is wanted
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE):
        drawing = Figure(figsize=(width, height), layout="constrained", label=caption)
        drawing.suptitle(title)
        axes = drawing.subplots(*panels, width_ratios=widths)
        for each in drawing.axes:
            each.tick_params(grid_color="#E6E6E6")  # ticks are made late, perhaps outside the block
        yield drawing, axes
        for each in drawing.axes:
            each.get_xticklabels()  # which fills them in
            each.get_yticklabels()
        _make_drawable(fonts.labels(drawing))


def to_png(drawing: Drawing) -> bytes:
    import matplotlib
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.image import imsave

    drawing.set_dpi(DPI)
    canvas: Any = FigureCanvasAgg(drawing)
    with matplotlib.rc_context(UNHINTED), _quietly():
        canvas.draw()  # savefig would go through the figure twice
    with io.BytesIO() as file:
        imsave(file, canvas.buffer_rgba(), format="png", origin="upper", dpi=DPI, pil_kwargs=dict(PNG_OPTIONS))
        return file.getvalue()


def to_vector(drawing: Drawing, kind: str) -> bytes:
    """An "svg" or "pdf" file. The same figure gives the same bytes."""
    import matplotlib

    _rasterize_dense(drawing)
    # Journals ask for TrueType, 42. But matplotlib would embed PostScript outlines as such too, which is not valid PDF.
    font_type = 42 if kind == "pdf" and fonts.all_truetype(drawing) else 3
    with matplotlib.rc_context(VECTOR_STYLE | {"pdf.fonttype": font_type}), _quietly(), io.BytesIO() as file:
        drawing.savefig(file, format=kind, dpi=300, metadata=UNDATED[kind])
        return file.getvalue()


def widest(texts: Sequence[Any]) -> float:
    """In points, and in the fonts that they will be drawn in."""
    from matplotlib.backends.backend_agg import RendererAgg

    _make_drawable(texts)
    dpi = texts[0].figure.dpi
    renderer = RendererAgg(1, 1, dpi)  # type: ignore[no-untyped-call]
    with _quietly():
        return max(text.get_window_extent(renderer).width for text in texts) * 72 / dpi


def _make_drawable(texts: Sequence[Any]) -> None:
    for text in texts:
        text.set_text(_without_controls(text.get_text()))
    fonts.add_fallbacks(texts)


def _without_controls(words: str) -> str:
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], words)


@contextmanager
def _quietly() -> Iterator[None]:
    """`fonts.flaws` says once what matplotlib would say for each glyph. fontTools logs each table that it drops."""
    logger = logging.getLogger("fontTools")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            yield
    finally:
        logger.setLevel(level)


def _rasterize_dense(drawing: Drawing) -> None:
    """matplotlib drops the points of a line that would not show, but keeps all those of bands and markers."""
    points: dict[Any, int] = {}
    for axes in drawing.axes:
        for line in axes.lines:
            if line.get_marker() not in ("None", "none", ""):
                points[line] = len(line.get_path())
        for collection in axes.collections:
            outlines = sum(map(len, collection.get_paths()))
            points[collection] = max(outlines, len(np.asarray(collection.get_offsets())))
    total = sum(points.values())
    for artist in sorted(points, key=points.__getitem__, reverse=True):
        if total <= MOST_POINTS:
            return
        artist.set_rasterized(True)
        total -= points[artist]


def alt_text(drawing: Drawing) -> str:
    first = drawing.axes[0]
    named = {"Chart": drawing.get_suptitle(), "Across": first.get_xlabel(), "Up": first.get_ylabel()}
    return " ".join(f"{name}: {'. '.join(words.splitlines())}." for name, words in named.items() if words)


def label_rows(axes: Any, labels: list[str]) -> None:
    """Name the rows 0, 1, ... of a chart from the top down."""
    axes.set_yticks(range(len(labels)), [shortened(_without_controls(label), 48) for label in labels])
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)


def shortened(label: str, most: int) -> str:
    """Both ends are kept, as names that are alike tend to differ at one of them."""
    tail = most // 3 - 1
    return label if len(label) <= most else f"{label[: most - tail - 3]}...{label[-tail:]}"


def rows_height(rows: int) -> float:
    return 1.6 + 0.26 * max(rows, 3)


@contextmanager
def panel_grid(
    title: str, caption: str, count: int, height: float, width: float, abreast: int = 2
) -> Iterator[tuple[Drawing, Any]]:
    """A figure, and the axes of its `count` charts, each of this size."""
    rows = math.ceil(count / abreast)
    columns = min(count, abreast)
    with figure(title, caption, height * rows, width * columns + 0.6, (rows, columns)) as (drawing, _):
        for spare in drawing.axes[count:]:
            spare.remove()
        yield drawing, drawing.axes


def share_scale_and_legend(drawing: Drawing) -> None:
    """For charts that stand side by side: one upright scale, and one legend beneath them, with each label once."""
    first, *others = drawing.axes
    for axes in others:
        axes.sharey(first)
        axes.tick_params(labelleft=False)
    first.autoscale(axis="y")
    handles: dict[str, Any] = {}
    for axes in drawing.axes:
        handles |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    drawing.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=len(handles))


def ratio_ticks(axis: Any) -> None:
    """On an axis that holds log ratios, put ticks at round ratios, few enough for their labels to stay apart."""
    from matplotlib.ticker import MaxNLocator

    low, high = axis.get_view_interval()
    width = high - low
    if max(abs(low), abs(high)) > 20:
        axis.set_major_formatter("exp({x:.3g})")
        return
    if width < 1.5:
        most = 8 if width > 0.3 else 5 if width > 0.01 else 3  # ticks; nearer to 1, their labels are longer
        ticks = list(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(np.exp(low), np.exp(high)))
    else:
        multiples = (1, 2, 5) if width < 5.5 else (1,)
        ticks = [multiple * 10.0**power for power in range(-9, 10) for multiple in multiples]
    inside = [tick for tick in ticks if np.exp(low) <= tick <= np.exp(high)]
    axis.set_ticks(np.log(inside), [f"{tick:.12g}" for tick in inside])


def log_scale(axes: Any, which: str) -> None:
    """Put the "x" or "y" axis on a log scale, with ticks as plain numbers."""
    from matplotlib.ticker import LogLocator, NullFormatter

    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 150 else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
