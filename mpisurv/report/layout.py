"""Plain text: numbers, aligned tables and wrapped lists. It reads the same on a terminal and in a batch log."""

import math
import textwrap
from collections.abc import Iterable, Sequence

from mpisurv.dataset.blocks import Sample
from mpisurv.errors import counted
from mpisurv.numerics.chi_square import ChiSquare

WIDTH = 100


def number(value: float, digits: int = 4) -> str:
    """Significant digits, but never 1e+04 for a plain large number. A dash for no value."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value + 0.0:.{digits}g}"


def fixed(value: float, decimals: int = 4, sign: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:{sign}.{decimals}f}"


def p_value(p: float) -> str:
    return "<1e-15" if p < 1e-15 else number(p, 2)


def chi_square(test: ChiSquare) -> str:
    return f"chi-square {number(test.statistic)} on {test.df} df, p {'' if test.p < 1e-15 else '= '}{p_value(test.p)}"


def ratio(log_ratio: float) -> str:
    """exp(log_ratio), with the decimals that it takes to tell it from 1."""
    if not abs(log_ratio) <= 6:
        return number(math.exp(min(log_ratio, 700)))
    decimals = min(max(3, 1 - math.floor(math.log10(abs(log_ratio)))), 8) if log_ratio else 3
    return f"{math.exp(log_ratio):.{decimals}f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> str:
    """Columns are aligned right, but for those in `left`."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = [
        [
            cell.ljust(width) if at in left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(line, widths, strict=True))
        ]
        for line in lines
    ]
    return "\n".join(("  " + "  ".join(line)).rstrip() for line in aligned)


def paragraph(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(printable(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def bullets(title: str, sentences: Sequence[str]) -> str:
    return "\n".join([title, *(paragraph(sentence, "  - ", "    ") for sentence in sentences)]) if sentences else ""


def sections(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def printable(text: str) -> str:
    """A name from a file must not move the cursor or break a line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def left_out_lines(left_out: dict[str, int]) -> list[str]:
    reasons = "; ".join(f"{rows:,} {reason}" for reason, rows in left_out.items())
    return (
        [paragraph(f"Left out: {counted(sum(left_out.values()), 'row')} ({reasons}).", rest="  ")] if left_out else []
    )


def heading(title: str, sample: Sample) -> str:
    counts = (
        f"{counted(sample.rows, 'row')}, {counted(sample.events, 'event')} "
        f"({1 - sample.events / sample.rows:.1%} censored), "
        + f"from {counted(sample.blocks, 'site')}, " * sample.sites
        + f"on {counted(sample.ranks, 'rank')}."
    )
    return "\n".join([printable(title), counts, *left_out_lines(sample.left_out), *map(paragraph, sample.notes)])
