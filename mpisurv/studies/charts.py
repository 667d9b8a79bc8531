"""The two kinds of figure that studies draw, each with a panel for every setting."""

from collections.abc import Sequence

from mpisurv.report.figures import RED, Drawing, label_rows, log_scale, panel_grid, rows_height
from mpisurv.studies.study import Record, grouped


def draw_lines(
    lines: Sequence[Record],
    title: str,
    x: str,
    y: str,
    panels: Sequence[str] = (),
    series: str = "method",
    log: str = "",
) -> Drawing:
    """`y` against `x`, a line for each of the series. `log` names the axes with a log scale, such as "xy"."""
    groups = grouped(lines, *panels)
    caption = "Each point sums up the replications of one setting."
    with panel_grid(title, caption, len(groups), 4.2, 5.0 if len(groups) > 1 else 7.5) as (drawing, charts):
        for axes, (setting, group) in zip(charts, groups.items(), strict=True):
            for index, ((name,), points) in enumerate(grouped(group, series).items()):
                style = {"marker": "os^vD<>p"[index % 8], "linestyle": ("-", "--")[index // 8 % 2], "markersize": 4}
                axes.plot([point[x] for point in points], [point[y] for point in points], label=name, **style)
            axes.set(title=_named(panels, setting), xlabel=x, ylabel=y)
            for which in log:
                log_scale(axes, which)
            if len(ticks := sorted({line[x] for line in group})) <= 10:
                axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
                axes.set_xticks([], minor=True)
        drawing.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return drawing


def draw_boxes(found: Sequence[Record], title: str, value: str, panels: Sequence[str], log: bool = False) -> Drawing:
    """The spread of `value` over replications, a box for each method."""
    groups = grouped(found, *panels)
    height = rows_height(len(grouped(found, "method"))) - 0.4
    caption = "Each box holds the middle half of the replications, with a line at their median."
    with panel_grid(title, caption, len(groups), height, 5.2) as (drawing, charts):
        for axes, (setting, group) in zip(charts, groups.items(), strict=True):
            methods = grouped(group, "method")
            values = [[record[value] for record in records] for records in methods.values()]
            style = {"flierprops": {"markersize": 2}, "medianprops": {"color": RED}}
            axes.boxplot(values, positions=range(len(values)), orientation="horizontal", **style)
            label_rows(axes, [name for (name,) in methods])
            axes.set(title=_named(panels, setting), xlabel=value)
            if log:
                log_scale(axes, "x")
    return drawing


def _named(keys: Sequence[str], values: Sequence[object]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in zip(keys, values, strict=True))
