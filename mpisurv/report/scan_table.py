"""A scan as a table, with a line for each coefficient."""

import numpy as np

from mpisurv.arrays import Array
from mpisurv.design.terms import Product, Term
from mpisurv.model.fit import Z95
from mpisurv.scan.findings import Status
from mpisurv.scan.scanning import ScanResult


def scan_table(scan: ScanResult) -> dict[str, Array]:
    """From the smallest p. A term with several columns repeats its tests on each one's line."""
    widths = np.array([len(term.columns) for term in scan.terms])
    starts = np.cumsum(widths) - widths
    lines = [(term, at) for term in scan.order.tolist() for at in range(max(widths[term], 1))]
    owner, within = np.array(lines).T  # each line's term, and its place among that term's columns
    terms = scan.findings.terms[owner]
    # A term of one level has no column, and takes the blank one at the end.
    columns = np.append(scan.findings.columns, np.full(1, np.nan, scan.findings.columns.dtype))
    columns = columns[np.where(widths[owner] > 0, starts[owner] + within, -1)]

    labels = [_labels(term) for term in scan.terms]
    coefficient = columns["coefficient"]
    error = columns["standard_error"]
    with np.errstate(over="ignore"):
        ratio, lower, upper = (np.exp(coefficient + side * Z95 * error) for side in (0, -1, 1))
    return {
        "term": np.array([term.name for term in scan.terms], object)[owner],
        "level": np.array([labels[term][at] for term, at in lines], object),
        "baseline": np.array(list(map(_baseline, scan.terms)), object)[owner],
        "status": np.array([status.words for status in Status], object)[terms["status"]],
        "rows": terms["rows"].astype(np.int64),
        "events": terms["events"].round().astype(np.int64),
        "coefficient": coefficient,
        "standard_error": error,
        "ratio": ratio,
        "ratio_lower": lower,
        "ratio_upper": upper,
        "p": scan.p()[owner],
        "q": scan.q[owner],
        "minus_log10_p": scan.minus_log10_p()[owner],
        "chi_square": terms["chi_square"],
        "df": np.nan_to_num(terms["df"]).astype(np.int64),
        "wald_p": scan.p("wald")[owner],
        "score_p": scan.p("score")[owner],
        "standard_deviation": columns["standard_deviation"],
        "wild_rows": np.nan_to_num(columns["wild"]).astype(np.int64),
        "level_rows": columns["rows"],
        "level_events": columns["events"],
    }


def _baseline(term: Term) -> str:
    return term.levels[0] if term.levels else ""


def _labels(term: Term) -> list[str]:
    """What tells its lines apart: levels, or the names of a formula's columns."""
    if term.levels:
        return list(term.levels[1:]) or [""]
    return term.columns if isinstance(term, Product) and term.columns != [term.name] else [""]
