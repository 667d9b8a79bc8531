"""The scan. Every rank holds all outcomes and adjusters, and fits one slab of whole columns at a time."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import chdtrc, chdtri

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.data.adjusters import adjusters_of, with_terms
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.data.fingerprint import fingerprint
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Term
from mpisurv.errors import InputError, counted, listed
from mpisurv.job import progress
from mpisurv.job.checkpoint import NO_CHECKPOINT, Checkpoint
from mpisurv.scan.adjusting import adjuster_warnings
from mpisurv.scan.findings import CODEC, Findings, Status, false_discovery_rates, minus_log10_p
from mpisurv.scan.fits import TermFitter
from mpisurv.scan.records import FollowUp
from mpisurv.scan.transposing import ColumnStore, column_store
from mpisurv.scan.wild import wild_rows
from mpisurv.settings import ScanSettings
from mpisurv.wording import command, option

MOST_ROWS = 20_000_000  # which take about 7 GB on every rank
SLAB_CELLS = 2_000_000
FEWEST_SLABS = 128  # so that there are some for every rank, though their edges cannot depend on the ranks
NARROWEST_SLAB = 8  # columns, unless the rows are too many


@dataclass(frozen=True)
class ScanResult:
    """The arrays run through the scanned terms, in the order of the data."""

    settings: ScanSettings
    sample: Sample
    adjusters: tuple[str, ...]
    strata: tuple[str, ...]  # their columns
    terms: Sequence[Term]
    findings: Findings

    def p(self, test: str = "chi_square") -> Floats:
        return chdtrc(self.findings.terms["df"], self.findings.terms[test])

    def minus_log10_p(self, test: str = "chi_square") -> Floats:
        return minus_log10_p(self.findings.terms[test], self.findings.terms["df"])

    @property
    def is_tested(self) -> Bools:
        return self.findings.terms["df"] > 0

    @cached_property
    def q(self) -> Floats:
        return false_discovery_rates(self.p(), int(self.is_tested.sum()))

    @property
    def has_unfitted(self) -> bool:
        """Whether `top` left any term with its score test alone."""
        return Status.NOT_FITTED in self.findings.terms["status"]

    @property
    def common_test(self) -> str:
        """The best that every term has had."""
        return "score" if self.has_unfitted else "chi_square"

    @property
    def inflation(self) -> float:
        """The median chi-square, put on one degree of freedom, over what chance alone would give."""
        p = self.p(self.common_test)
        p = p[~np.isnan(p)]
        return float(chdtri(1, np.median(p)) / chdtri(1, 0.5)) if len(p) else np.nan

    @cached_property
    def order(self) -> Ints:
        """From the smallest p. Terms with none follow, by any score test."""
        return np.lexsort((-self.minus_log10_p("score"), -self.minus_log10_p()))


def scan(blocks: Blocks, settings: ScanSettings, checkpoint: Checkpoint = NO_CHECKPOINT) -> ScanResult:
    """Collective: every rank returns the same."""
    schema = blocks.schema
    names = adjusters_of(schema, settings.adjust)
    scanned = np.flatnonzero([name not in names for name in schema.names])
    if not len(scanned):
        raise InputError(f"There is no term to scan. Give some covariates besides any of {option('adjust')}.")
    if blocks.sample.rows > MOST_ROWS:
        raise InputError(
            f"A scan holds every row's outcome on each rank, so it takes up to {MOST_ROWS:,} rows, and there are "
            f"{blocks.sample.rows:,}. Scan some of them; or fit each term with {command('cox')} or {command('aft')}, "
            "whose ranks share the rows."
        )
    with progress.stage("adjusters"):
        adjusters = with_terms(blocks, names)
        blocks = blocks.warned(*adjuster_warnings(adjusters, settings))
        whole = adjusters.gathered()
        widest = max(len(schema.spans[term]) for term in scanned)
        fitter = TermFitter(FollowUp.of(whole, settings), whole.matrix(), widest)
        del adjusters, whole

    findings = Findings.blank(len(schema.terms), schema.width)
    with column_store(blocks) as store:
        dealer = _Dealer(schema, store, fitter, checkpoint, findings)
        chosen = scanned
        if settings.top and settings.top < len(scanned):
            with progress.stage("scoring"):
                dealer.work_through(scanned, only_score=True)
            chosen = blocks.comm.broadcast(_best_scores(findings, int(settings.top)))
        with progress.stage("fitting"):
            dealer.work_through(chosen, only_score=False)
    columns = _columns_of(schema, scanned)
    findings = blocks.comm.broadcast(Findings(findings.terms[scanned], findings.columns[columns]))
    if not schema.options.keep_extremes:
        blocks = blocks.warned(*_wild_warnings(schema, columns[findings.columns["wild"] > 0]))
    strata = () if blocks.strata is None else schema.options.strata or ("stratum",)
    terms = [schema.terms[term] for term in scanned]
    return ScanResult(settings, blocks.sample, names, strata, terms, findings)


def identity(blocks: Blocks, settings: ScanSettings) -> dict[str, Any]:
    """What a checkpoint of this scan depends on. Collective."""
    options = blocks.schema.options
    with progress.stage("checksum"):
        return asdict(settings) | {
            "data": fingerprint(blocks, np.zeros(len(blocks))),
            "columns": hashlib.sha256(repr(blocks.schema.terms).encode()).hexdigest(),
            "formula": options.formula,
        }


@dataclass(frozen=True)
class _Dealer:
    """Deals slabs of terms to the ranks. Rank 0 gathers their `findings`, which run through all the schema's terms."""

    schema: Schema
    store: ColumnStore
    fitter: TermFitter
    checkpoint: Checkpoint
    findings: Findings

    def work_through(self, terms: Ints, only_score: bool) -> None:
        """Collective."""
        comm = self.store.comm
        work = "scores" if only_score else "fits"
        slabs = {f"{work} {slab}": slab for slab in self._slabs(terms)}
        waiting = [name for name in slabs if not self.checkpoint.has(name)]
        found = {}

        def unit(name: str, x: Floats) -> Findings:
            return self.checkpoint.unit(name, partial(self._fit, slabs[name], x, only_score), CODEC)

        for start in range(0, len(waiting), comm.size):
            dealt = waiting[start : start + comm.size]
            wanted = [_columns_of(self.schema, slabs[name]) for name in dealt]
            wanted += [np.empty(0, np.int64)] * (comm.size - len(dealt))  # for the ranks that are left idle
            x = self.store.whole_columns(wanted)
            if comm.rank < len(dealt):
                found[dealt[comm.rank]] = unit(dealt[comm.rank], x)
            progress.advance(start + len(dealt), len(waiting))

        found = {name: each for of_rank in comm.to_root(found) for name, each in of_rank.items()}
        if not comm.is_root:
            return
        for name, slab in slabs.items():
            some = found[name] if name in found else unit(name, np.empty(0))  # which was kept, and needs no x
            self.findings.take_in(some, slab, _columns_of(self.schema, slab))

    def _slabs(self, terms: Ints) -> Iterator[list[int]]:
        """The same on any number of ranks. No term is split."""
        within_memory = SLAB_CELLS // sum(self.store.rows_by_rank)
        to_go_round = max(len(terms) // FEWEST_SLABS, NARROWEST_SLAB)
        most = min(within_memory, to_go_round)
        slab: list[int] = []
        width = 0
        for term in terms.tolist():
            slab.append(term)
            width += len(self.schema.spans[term])
            if width >= most:
                yield slab
                slab = []
                width = 0
        if slab:
            yield slab

    def _fit(self, slab: Sequence[int], x: Floats, only_score: bool) -> Findings:
        found = Findings.blank(len(slab), len(x))
        found.columns["wild"] = wild_rows(x, self.fitter.follow_up.counts)
        start = 0
        for index, term in zip(slab, found.terms, strict=True):
            span = slice(start, start + len(self.schema.spans[index]))
            term["status"] = self.fitter.fit(x[span], term, found.columns[span], only_score)
            if self.schema.terms[index].levels:
                self.fitter.count_levels(x[span], found.columns[span])
            start = span.stop
        return found


def _wild_warnings(schema: Schema, columns: Ints) -> list[str]:
    """A spline's columns are no data, and may well be nearly zero in most rows."""
    names = [name for name in np.array(schema.columns, object)[columns] if name not in schema.basis_columns]
    if not names:
        return []
    return [
        f"There are wild values in {counted(len(names), 'column')}: {listed(names, 5)}. They are fitted as they are, "
        f"and may decide those fits. If one is a code for missing, give {option('missing_value')} where the table is "
        "read. If a column is skewed, scan its logarithm."
    ]


def _columns_of(schema: Schema, terms: Sequence[int] | Ints) -> Ints:
    return np.array([column for term in terms for column in schema.spans[term]], np.int64)


def _best_scores(findings: Findings, count: int) -> Ints:
    """In the order of the data. A term that could be fitted, and has no score test, is not passed over."""
    terms = findings.terms
    tested = np.flatnonzero(terms["df"] > 0)
    evidence = np.nan_to_num(minus_log10_p(terms["score"][tested], terms["df"][tested]), nan=np.inf)
    return np.sort(tested[np.argsort(-evidence, kind="stable")[:count]])
