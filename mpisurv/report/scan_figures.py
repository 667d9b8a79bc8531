"""The volcano plot and the quantile plot of a scan."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import betaincinv

from mpisurv.arrays import Array, Floats
from mpisurv.errors import counted
from mpisurv.report.figures import BLUE, GREY, RED, Drawing, figure, ratio_ticks, shortened
from mpisurv.report.numbers import number
from mpisurv.scan.scanning import ScanResult

DISCOVERY = 0.05  # the q under which a term is counted and coloured
FEWEST_FOR_INFLATION = 100  # tests, under which a median says little
LABELS = 10
LABEL_GAP = 0.052  # as a share of the chart's height
LETTER = 0.021  # the room for one of a label, as a share of half the chart's width
LEADER: dict[str, Any] = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "patchA": None}
EVIDENCE = "-log\N{SUBSCRIPT ONE}\N{SUBSCRIPT ZERO} p"


def ratio_name(scan: ScanResult) -> str:
    return "Time ratio" if scan.settings.distribution else "Hazard ratio"


def draw_volcano(scan: ScanResult, columns: Mapping[str, Array]) -> Drawing:
    """Units differ between columns, so the ratios of numeric ones are for a standard deviation."""
    effect = columns["coefficient"] * np.where(columns["baseline"] == "", columns["standard_deviation"], 1)
    bases = {term.name for term in scan.terms if term.is_basis}
    has_ratio = np.isfinite(effect) & np.array([name not in bases for name in columns["term"]])
    # Each term once, by the column that is farthest from zero in standard errors.
    by_z = np.argsort(np.abs(columns["coefficient"] / columns["standard_error"]))
    clearest = {columns["term"][line]: line for line in by_z[has_ratio[by_z]]}
    lines = np.array(sorted(clearest.values()), np.int64)
    effect = effect[lines]
    evidence = columns["minus_log10_p"][lines]
    is_found = columns["q"][lines] < DISCOVERY

    caption = "Each term's ratio, and its likelihood-ratio test. A term with several levels is at its clearest one."
    if unseen := np.count_nonzero(~np.isnan(scan.q)) - len(lines):
        caption += f" Not shown, for want of a ratio: {counted(int(unseen), 'tested term')}."
    with figure("Effect and evidence for each term", caption, height=5.5) as (drawing, axes):
        size = _marker_size(len(lines))
        for chosen, colour, label in (
            (is_found & (effect < 0), BLUE, "q < 0.05, ratio below 1"),
            (~is_found, GREY, "q \N{GREATER-THAN OR EQUAL TO} 0.05"),
            (is_found & (effect >= 0), RED, "q < 0.05, ratio above 1"),
        ):
            axes.plot(
                effect[chosen], evidence[chosen], "o", color=colour, ms=size, mew=0, alpha=0.75,
                label=f"{label} ({np.count_nonzero(chosen):,})",
            )  # fmt: skip
        axes.axvline(0, color="black", linewidth=0.6)
        reach = np.abs(effect).max(initial=0) or 1
        top = 1.06 * max(evidence.max(initial=0), 2)
        names = [_name(columns, line) for line in lines[:LABELS]]
        edge = 1.15 * reach / (1 - LETTER * max(map(len, names), default=0))
        axes.set(xlim=(-edge, edge), ylim=(0, top), ylabel=EVIDENCE)
        axes.set_xlabel(f"{ratio_name(scan)}, for one standard deviation or against the baseline level")
        ratio_ticks(axes.xaxis)
        _label(axes, names, effect[:LABELS], evidence[:LABELS], reach, top)
        drawing.legend(loc="outside lower center", ncols=3, markerscale=6 / size, fontsize=9)
    return drawing


def draw_quantiles(scan: ScanResult) -> Drawing:
    """By chance alone, the k-th smallest of m independent p-values has the law Beta(k, m + 1 - k)."""
    observed = scan.minus_log10_p(scan.common_test)
    observed = np.sort(observed[~np.isnan(observed)])[::-1]
    tests = len(observed)

    def by_chance(ranks: Array, probability: float) -> Floats:
        return -np.log10(betaincinv(ranks, tests + 1 - ranks, probability))

    test = "score" if scan.common_test == "score" else "likelihood-ratio"
    caption = f"The {test} tests, against what chance alone would give. The band is for independent tests."
    with figure("P-values against chance", caption, height=5, width=5.5) as (drawing, axes):
        ranks = np.unique(np.geomspace(1, tests, 200).round()) if tests else np.empty(0)
        expected = by_chance(ranks, 0.5)
        band = by_chance(ranks, 0.975), by_chance(ranks, 0.025)
        axes.fill_between(expected, *band, color=GREY, alpha=0.3, linewidth=0, label="95% band, by chance")
        axes.plot(expected, expected, color="black", linewidth=0.8)
        label = counted(tests, "term")
        if tests >= FEWEST_FOR_INFLATION:
            label += f"; inflation factor {number(scan.inflation, 3)}"
        size = max(_marker_size(tests), 3)
        axes.plot(by_chance(np.arange(1, tests + 1), 0.5), observed, "o", color=BLUE, ms=size, mew=0, label=label)
        axes.set(xlabel=f"Expected {EVIDENCE}", ylabel=f"Observed {EVIDENCE}", xlim=(0, None), ylim=(0, None))
        drawing.legend(loc="outside lower center", ncols=2, fontsize=9)
    return drawing


def _marker_size(points: int) -> float:
    return 6 if points <= 200 else 4 if points <= 5000 else 3


def _name(columns: Mapping[str, Array], line: int) -> str:
    term = columns["term"][line]
    level = columns["level"][line]
    return shortened(f"{term}: {level}" if columns["baseline"][line] else level or term, 22)


def _label(axes: Any, names: list[str], effect: Floats, evidence: Floats, reach: float, top: float) -> None:
    """In the margin on each point's own side, as level with it as the others allow. The points come from the top."""
    gap = LABEL_GAP * top
    for side in (-1, 1):
        points = np.flatnonzero((effect >= 0) == (side > 0))
        height = top
        for place, point in enumerate(points):
            height = max(min(evidence[point], height - gap), (len(points) - place - 0.4) * gap)
            axes.annotate(
                names[point],
                (effect[point], evidence[point]),
                (side * 1.08 * reach, height),
                ha="left" if side > 0 else "right",
                va="center",
                fontsize=8,
                arrowprops=LEADER | {"relpos": (float(side < 0), 0.5)},
            )
