"""The benchmarks' charts, each drawn from the tables that `Results` holds."""

from itertools import groupby
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Tables = dict[str, list[dict[str, Any]]]
OURS, THEIRS = "#0072b2", "#a0a0a0"
COLOURS, MARKERS = (OURS, "#d55e00", "#009e73", "#cc79a7"), "os^D"


def draw_peers(tables: Tables, path: Path) -> None:
    """A bar for each package, grouped by the work."""
    heights = [len(rows) + 3 for rows in tables.values()]
    figure = Figure((10, 0.32 * sum(heights) + 0.3), layout="constrained")
    panels = figure.subplots(len(tables), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, rows) in zip(panels, tables.items(), strict=True):
        measure, places, labels = "Seconds" if rows[0]["x floor"] else "Whole process, s", list[float](), []
        for group, (work, members) in enumerate(groupby(rows, key=lambda row: row["Work"])):
            for row in members:
                ours, seconds = row["Package"] == "mpisurv", row[measure]
                places.append(len(places) + 0.6 * group)
                labels.append(f"mpisurv {work.strip('`')}" if ours else row["Package"])
                bar = axes.barh(places[-1], seconds or 0, color=OURS if ours else THEIRS)
                text = "not run" if seconds is None else f"{seconds:.3g} s"
                text += "" if ours or seconds is None else f", {row['x mpisurv']:.1f} x"
                text += ", no standard errors" * (row["Standard errors"] == "no")
                axes.bar_label(bar, [text], padding=4, fontsize=9)
        axes.set_yticks(places, labels)
        axes.invert_yaxis()
        axes.margins(x=0.55, y=0.02)
        axes.set(title=title, xlabel=f"Seconds on one core, for the {'fit' if measure == 'Seconds' else 'process'}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def draw_growth(tables: Tables, path: Path) -> None:
    """A panel for each table: seconds against its first column, for each of the others."""
    figure = Figure((12, 4.3), layout="constrained")
    panels = figure.subplots(1, len(tables), sharey=True, squeeze=False)[0]
    for axes, (title, rows) in zip(panels, tables.items(), strict=True):
        size, *methods = rows[0]
        rows = [row for row in rows if isinstance(row[size], int)]  # and not the exponents
        sizes = [row[size] for row in rows]
        for method, colour, marker in zip(methods, COLOURS, MARKERS, strict=False):
            axes.loglog(sizes, [row[method] for row in rows], color=colour, marker=marker, label=method.strip("`"))
        axes.set_xticks(sizes, [f"{each:,}" for each in sizes], fontsize=8)
        axes.set_xticks([], minor=True)
        axes.set_title(title, fontsize=10)
        axes.set_xlabel(size)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Seconds on one core")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=130)
