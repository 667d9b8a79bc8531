"""The report on a scan."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.design.terms import Term
from mpisurv.errors import counted, listed
from mpisurv.model.fit import Z95
from mpisurv.report.figures import Figures, shortened
from mpisurv.report.formats import sample_keys, write_csv
from mpisurv.report.layout import Block, bullets, lines, opening, paragraph, table, warning_list
from mpisurv.report.numbers import number, ratio, ratio_interval
from mpisurv.report.report import Report
from mpisurv.report.scan_figures import DISCOVERY, FEWEST_FOR_INFLATION, draw_quantiles, draw_volcano, ratio_name
from mpisurv.report.scan_table import scan_table
from mpisurv.scan.findings import Status
from mpisurv.scan.scanning import ScanResult
from mpisurv.settings import DISTRIBUTIONS
from mpisurv.wording import option

FEW_TERMS = 40  # the summary shows all of so many,
LEADING_TERMS = 15  # and so many of more
MOST_LEVELS = 12  # of a term, in the summary
MEANINGS = {
    Status.UNBOUNDED: "The likelihood rises for ever, as when a level has no events. That ratio is left out, p stands",
    Status.PARTLY_COLLINEAR: "Some of its columns tell nothing new, and the test is of the others",
    Status.NOT_FITTED: "Only its score test was worked out",
    Status.NOT_CONVERGED: "No maximum was found",
    Status.COLLINEAR: "It tells nothing beyond the adjusters and the risk sets",
    Status.CONSTANT: "It has one value in all the rows at risk",
    Status.NO_EVENTS: "No row that has it has an event",
    Status.ALL_MISSING: "No row has it",
    Status.ENORMOUS: "A cell is infinite, or too far from the rest for the arithmetic",
}


def scan_report(scan: ScanResult) -> Report:
    settings = scan.settings
    columns = scan_table(scan)
    shown = len(scan.terms) if len(scan.terms) <= FEW_TERMS else LEADING_TERMS
    # Each term's first line, and then the end of the table.
    firsts = np.flatnonzero(np.r_[True, columns["term"][1:] != columns["term"][:-1], True])
    leading = np.split(np.arange(firsts[shown]), firsts[1:shown])
    statuses = Counter(map(Status, scan.findings.terms["status"].tolist()))
    discoveries = int(np.count_nonzero(scan.q < DISCOVERY))

    model = f"{DISTRIBUTIONS[settings.distribution]} AFT" if settings.distribution else "Cox"
    ties = "" if settings.distribution else f", with {settings.ties.title()}'s ties"
    blocks = (
        opening(f"Scan of {counted(len(scan.terms), 'term')} by {model} regression{ties}", scan.sample),
        lines(paragraph(_adjustment(scan)), paragraph(_discoveries(scan, discoveries))),
        _leading_block(scan, columns, leading),
        bullets("Terms with another status than ok", list(_statuses(scan, statuses))),
        warning_list(scan.sample.warnings),
    )
    document = {
        "method": "scan",
        **sample_keys(scan.sample),
        **({"distribution": settings.distribution} if settings.distribution else {"ties": settings.ties}),
        "adjusters": scan.adjusters,
        "top": settings.top,
        "terms": len(scan.terms),
        "tested": int(scan.is_tested.sum()),
        "discoveries": discoveries,
        "statuses": {status.words: statuses[status] for status in sorted(statuses)},
        "inflation": scan.inflation,
        "leading": [{name: values[line] for name, values in columns.items()} for line in range(firsts[shown])],
    }
    figures: Figures = {
        "volcano.png": partial(draw_volcano, scan, columns),
        "quantiles.png": partial(draw_quantiles, scan),
    }
    return Report(blocks, document, scan.sample.warnings, {"scan.csv": partial(write_csv, batches=[columns])}, figures)


def _adjustment(scan: ScanResult) -> str:
    words = f"Each fit is adjusted for {listed(scan.adjusters)}." if scan.adjusters else "Each term is fitted alone."
    if scan.strata:
        words += f" Each stratum of {listed(scan.strata)} has its own baseline hazard."
    if incomplete := np.count_nonzero(scan.findings.terms["rows"] < scan.sample.rows):
        words += (
            f" Cells are missing in {counted(int(incomplete), 'term')}, and each is fitted to the rows that have it."
        )
    return words


def _discoveries(scan: ScanResult, discoveries: int) -> str:
    tested = int(scan.is_tested.sum())
    words = f"Of {counted(tested, 'term')} tested, {discoveries:,} {'has' if discoveries == 1 else 'have'} q < 0.05."
    if scan.has_unfitted:
        words += f" Those that {option('top')} left unfitted count as p = 1, so there may be more."
    if tested >= FEWEST_FOR_INFLATION:
        words += (
            f" The genomic inflation factor is {number(scan.inflation, 3)}. Chance gives about 1. More may be "
            "confounding, but many true effects or correlated columns give it too, so it is no correction to apply."
        )
    return words


def _leading_block(scan: ScanResult, columns: Mapping[str, Array], leading: list[Ints]) -> Block:
    is_all = len(leading) == len(scan.terms)
    lines_of = dict(zip(scan.order.tolist(), leading, strict=False))
    terms = sorted(lines_of) if is_all else lines_of  # a paper's table keeps the order of the data
    rows = [row for term in terms for row in _term_rows(scan.terms[term], columns, lines_of[term])]
    header = ["Term", "Rows", "Events", ratio_name(scan), "95% interval", "p", "q", ""]
    selection = f"The first {len(leading)} terms, from the smallest p. A result folder has every term, in scan.csv."
    return lines(
        paragraph("" if is_all else selection),
        table(header, rows, left=(0, 7)),
        paragraph(
            "A ratio is for one unit, or against the baseline. p is the likelihood-ratio test of the whole term, and q "
            "its false-discovery rate."
        ),
    )


def _term_rows(term: Term, columns: Mapping[str, Array], own: Ints) -> Iterator[list[str]]:
    """`own` are the term's lines."""
    first = {name: values[own[0]] for name, values in columns.items()}

    def estimate(line: int) -> list[str]:
        slope = columns["coefficient"][line]
        reach = Z95 * columns["standard_error"][line]
        return ["-", "-"] if np.isnan(slope) else [ratio(slope), ratio_interval(slope, reach) or "-"]

    yield [
        shortened(first["term"], 32),
        *_counts(first["rows"], first["events"]),
        *(["", ""] if first["level"] else estimate(own[0])),
        _small(first["p"]),
        _small(first["q"]),
        "" if first["status"] == Status.OK.words else first["status"],
    ]
    if not first["level"] or not first["df"] or term.is_basis:
        return
    if first["baseline"]:
        rest = (first[name] - columns[f"level_{name}"][own].sum() for name in ("rows", "events"))
        yield [f"  {shortened(first['baseline'], 30)}", *_counts(*rest), "1", "baseline", "", "", ""]
    for line in own[:MOST_LEVELS]:
        counts = _counts(columns["level_rows"][line], columns["level_events"][line])
        yield [f"  {shortened(columns['level'][line], 30)}", *counts, *estimate(line), "", "", ""]
    if len(own) > MOST_LEVELS:
        yield [f"  and {len(own) - MOST_LEVELS:,} more", *[""] * 7]


def _counts(*counts: float) -> list[str]:
    return ["" if np.isnan(count) else f"{count:,.0f}" for count in counts]


def _small(p: float) -> str:
    return "<1e-300" if p < 1e-300 else number(p, 2)


def _statuses(scan: ScanResult, statuses: Counter[Status]) -> Iterator[str]:
    for status in sorted(statuses.keys() - {Status.OK}):
        names = [scan.terms[term].name for term in np.flatnonzero(scan.findings.terms["status"] == status).tolist()]
        yield f"{statuses[status]:,} {status.words}: {listed(names, 4)}. {MEANINGS[status]}."
