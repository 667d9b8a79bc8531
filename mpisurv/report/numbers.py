"""Numbers, as reports show them."""

import math

from mpisurv.numerics.chi_square import ChiSquare

SMALLEST_P = 1e-15


def number(value: float, digits: int = 4) -> str:
    """Significant digits, but never 1e+04 for a plain large number. A dash for no value."""
    if math.isnan(value):
        return "-"
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"  # the sum turns -0 into 0


def fixed(value: float, decimals: int = 4, sign: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:{sign}.{decimals}f}"


def p_value(p: float) -> str:
    return f"<{SMALLEST_P:g}" if p < SMALLEST_P else number(p, 2)


def chi_square(test: ChiSquare) -> str:
    p = p_value(test.p) if test.p < SMALLEST_P else f"= {p_value(test.p)}"
    return f"chi-square {number(test.statistic)} on {test.df} df, p {p}"


def ratio(log_ratio: float) -> str:
    """exp(log_ratio), with the decimals that it takes to tell it from 1."""
    if log_ratio > 700:
        return ">1e+304"
    if not abs(log_ratio) <= 6:
        return number(math.exp(log_ratio))
    for_two_digits = 1 - math.floor(math.log10(abs(log_ratio))) if log_ratio else 0
    decimals = min(max(3, for_two_digits), 8)
    return f"{math.exp(log_ratio):.{decimals}f}"


def ratio_interval(log_ratio: float, reach: float) -> str:
    """The ratios that lie so far on either side, on the log scale. Empty if that is not known."""
    lower = log_ratio - reach
    upper = log_ratio + reach
    return "" if math.isnan(lower) or math.isnan(upper) else f"{ratio(lower)} to {ratio(upper)}"


def counted_strata(count: int) -> str:
    return "1 stratum" if count == 1 else f"{count:,} strata"
