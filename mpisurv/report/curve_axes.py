"""Axes that suit survival curves, and the table of numbers at risk beneath them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.km.ticks import Steps, Ticks
from mpisurv.report.figures import widest

HIGH = 0.4  # survival that stays above this gets an axis that does not start at zero
SMALL_PRINT = 9  # points: the table's font
DIGIT = 5.8  # the width of one in it


@dataclass(frozen=True)
class TimeAxis:
    """It spans all of follow-up."""

    ticks: Floats
    end: float
    is_log: bool  # but linear from zero to the next tick

    @classmethod
    def suiting(cls, curves: Sequence[Steps], ticks: Ticks) -> Self:
        end = max(time[-1] for time, _ in curves)
        logarithmic = ticks.of_log_scale(curves)
        return cls(ticks.even, end, False) if logarithmic is None else cls(np.append(0, logarithmic), end, True)

    def sparser(self, longest_label: int, points: float) -> Self:
        """With few enough ticks for labels of so many characters, on an axis so long."""
        longest_label = max(longest_label, *(len(_label(tick)) for tick in self.ticks))
        stride = int(np.ceil((len(self.ticks) + 1) * DIGIT * (longest_label + 1.5) / points))
        kept = np.append(0, self.ticks[1::stride]) if self.is_log else self.ticks[::stride]
        return type(self)(kept, self.end, self.is_log)

    def apply(self, axes: Any, is_marked: bool = True) -> None:
        if self.is_log:
            decades_apart = np.log10(self.ticks[2] / self.ticks[1]) if len(self.ticks) > 2 else 1
            axes.set_xscale("symlog", linthresh=self.ticks[1], linscale=0.9 * decades_apart)
            axes.minorticks_off()
        marks = self.ticks if is_marked else np.empty(0)
        axes.set_xticks(marks, list(map(_label, marks)))
        axes.set_xlim(self.ticks[0], self.end or 1)

    def title(self, name: str) -> str:
        return f"{name} (log scale past {_label(self.ticks[1])})" if self.is_log else name


def span_survival(axes: Any, lowest: float, name: str = "Survival") -> None:
    """Set the upright axis. If it does not start at zero, its title says so."""
    if not HIGH < lowest < 1:
        axes.set(ylim=(0, 1.02), ylabel=name)
        return
    step = 10 ** np.floor(np.log10((1 - lowest) / 4))
    floor = np.floor(lowest / step - 0.1) * step
    axes.set(ylim=(floor, 1 + 0.02 * (1 - floor)), ylabel=f"{name} (axis from {floor:.12g})")
    axes.ticklabel_format(axis="y", useOffset=False)


def at_risk_table(
    axes: Any, axis: TimeAxis, title: str, labels: Sequence[str], counts: Sequence[Ints], styles: Sequence[Any]
) -> None:
    """A line for each group, with a number under each tick. Any `styles` are shown beside the labels, as a key."""
    from matplotlib.transforms import offset_copy

    axis.apply(axes, is_marked=False)  # even hidden ticks are slow to make
    axes.set_yticks([])
    axes.set_axis_off()
    axes.set_ylim(len(labels) - 0.5, -1.6)
    cells = [
        [
            axes.text(tick, row, f"{count:,}", ha="center", va="center", size=SMALL_PRINT)
            for tick, count in zip(axis.ticks, line, strict=True)
        ]
        for row, line in enumerate(counts)
    ]
    margin = widest([line[0] for line in cells]) / 2

    def leftwards(points: float) -> Any:
        return offset_copy(axes.get_yaxis_transform(), axes.figure, -margin - points, units="points")

    axes.text(0, -1.1, title, transform=leftwards(0), va="center", size=SMALL_PRINT, weight="bold")
    for row, label in enumerate(labels):
        place = leftwards(34 if styles else 10)
        axes.text(0, row, label, transform=place, ha="right", va="center", size=SMALL_PRINT)
    for row, style in enumerate(styles):
        line = {"arrowstyle": "-", "linewidth": 1.5, "shrinkA": 0, "shrinkB": 0, **style}
        axes.annotate("", (0, row), (0, row), leftwards(8), leftwards(30), arrowprops=line, annotation_clip=False)


def _label(time: float) -> str:
    return f"{time:,.12g}"
