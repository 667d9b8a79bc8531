"""What the fits of some terms found, and the tests that follow."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from scipy.special import chdtrc, gammaln

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.job.checkpoint import Codec

SMALLEST_P = 1e-300  # below this, its logarithm comes from a series


class Status(IntEnum):
    OK = 0
    UNBOUNDED = 1
    PARTLY_COLLINEAR = 2
    NOT_FITTED = 3
    NOT_CONVERGED = 4
    COLLINEAR = 5
    CONSTANT = 6
    NO_EVENTS = 7
    ALL_MISSING = 8
    ENORMOUS = 9

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")


COUNTS = [("rows", float), ("events", float)]
TERM = np.dtype([("status", int), *COUNTS, ("df", float), ("chi_square", float), ("wald", float), ("score", float)])
COLUMN = np.dtype(
    [("coefficient", float), ("standard_error", float), ("standard_deviation", float), ("wild", float), *COUNTS]
)


@dataclass(frozen=True)
class Findings:
    """NaN stands wherever a number was not found."""

    terms: Array  # of TERM. Its `chi_square` is that of the likelihood ratio.
    columns: Array  # of COLUMN. Its rows and events are those of a categorical term's level.

    @classmethod
    def blank(cls, terms: int, columns: int) -> Self:
        unknown = np.array((Status.OK, *[np.nan] * len(TERM.descr[1:])), TERM)
        return cls(np.full(terms, unknown), np.full(columns, np.nan, COLUMN))

    def take_in(self, some: "Findings", terms: Sequence[int], columns: Ints) -> None:
        self.terms[terms] = some.terms
        self.columns[columns] = some.columns


def _encode(findings: Findings) -> bytes:
    file = io.BytesIO()
    np.save(file, findings.terms)
    np.save(file, findings.columns)
    return file.getvalue()


def _decode(content: bytes) -> Findings:
    file = io.BytesIO(content)
    return Findings(np.load(file), np.load(file))


CODEC = Codec(_encode, _decode)


def minus_log10_p(chi_square: Floats, df: Floats) -> Floats:
    """With a = df / 2 and x = chi_square / 2, the far tail is x^(a-1) exp(-x) / Gamma(a) x (1 + (a-1) / x + ...)."""
    p = chdtrc(df, chi_square)
    found = 0.0 - np.log10(np.maximum(p, SMALLEST_P))
    far = p < SMALLEST_P
    a = df[far] / 2
    x = chi_square[far] / 2
    series = 1 + np.cumprod((a[:, None] - np.arange(1, 41)) / x[:, None], axis=1).sum(axis=1)
    found[far] = (x + gammaln(a) - (a - 1) * np.log(x) - np.log(series)) / np.log(10)
    return found


def false_discovery_rates(p: Floats, tests: int) -> Floats:
    """Benjamini and Hochberg's q: the least of p x tests / rank from that rank on. Any other tests count as p = 1."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    rates = p[order] * tests / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(np.minimum(rates, 1)[::-1])[::-1]
    return q
