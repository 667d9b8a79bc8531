"""Numbers, as reports show them."""

import math

from mpisurv.numerics.chi_square import ChiSquare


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
    if log_ratio > 700:
        return ">1e+304"
    if not abs(log_ratio) <= 6:
        return number(math.exp(log_ratio))
    decimals = min(max(3, 1 - math.floor(math.log10(abs(log_ratio)))), 8) if log_ratio else 3
    return f"{math.exp(log_ratio):.{decimals}f}"


def counted_strata(count: int) -> str:
    return "1 stratum" if count == 1 else f"{count:,} strata"
