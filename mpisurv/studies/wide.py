"""A made-up study of gene expression: a few clinical columns, and many correlated ones of which ten matter."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.terms import Term
from mpisurv.errors import InputError
from mpisurv.studies.designs import Draw, uniform_limit

CLINICAL = (Term("age"), Term("sex", ("f", "m")), Term("stage", ("I", "II", "III")))
CLINICAL_SLOPES = (0.03, 0.3, 0.4, 0.8)
MEAN_AGE = 60
AGE_SPREAD = 10
STAGE_SHARES = (0.4, 0.35, 0.25)
MUTATION_SLOPE = 0.8  # of the first; the others do not matter
MUTATION_SHARE = 0.2
GENE_SLOPES = (0.6, -0.6, 0.5, -0.5, 0.4, -0.4, 0.3, -0.3, 0.2, -0.2)
PATHWAY = 10  # so many genes side by side share a factor
CORRELATION = 0.5  # between them
YEARS = 8  # the scale of the Weibull baseline
SHAPE = 1.5
FEWEST_COLUMNS = 10


@dataclass(frozen=True)
class WideDesign:
    """Cox's model, with the cumulative hazard (t / YEARS)^SHAPE exp(predictor). C is uniform from 0 up."""

    adaptive: ClassVar[bool] = False
    mutations: int
    genes: int
    censored: float

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        mutations = (Term(f"mutation{at + 1}") for at in range(self.mutations))
        genes = (Term(f"gene{at + 1}") for at in range(self.genes))
        return (*CLINICAL, *mutations, *genes)

    @cached_property
    def slopes(self) -> Floats:
        """The genes that matter open the first pathways, so that more columns add only noise."""
        of_mutations = np.zeros(self.mutations)
        of_mutations[0] = MUTATION_SLOPE
        of_genes = np.zeros(self.genes)
        openers = of_genes[::PATHWAY][: len(GENE_SLOPES)]
        openers[:] = GENE_SLOPES[: len(openers)]
        return np.concatenate([CLINICAL_SLOPES, of_mutations, of_genes])

    @cached_property
    def coefficients(self) -> dict[str, float]:
        """Those that are not zero."""
        columns = [column for term in self.terms for column in term.columns]
        return {columns[at]: float(self.slopes[at]) for at in np.flatnonzero(self.slopes)}

    @cached_property
    def censoring_limit(self) -> float:
        """Tuned on a large sample of its own, of the columns that matter."""
        random = np.random.default_rng(0)
        narrow = WideDesign(1, min(self.genes, PATHWAY * len(GENE_SLOPES)), self.censored)
        time = _times(narrow._predictor(narrow._covariates(random, 20_000)), random)
        return uniform_limit(time, self.censored)

    def draw(self, random: np.random.Generator, rows: int, after: Draw | None = None) -> Draw:
        x = self._covariates(random, rows)
        predictor = self._predictor(x)
        time = _times(predictor, random)
        limit = random.uniform(0, self.censoring_limit, rows)
        return Draw(x, Outcomes(np.minimum(time, limit), time <= limit), predictor)

    def _covariates(self, random: np.random.Generator, rows: int) -> Floats:
        age = random.normal(MEAN_AGE, AGE_SPREAD, rows).round()
        is_male = random.random(rows) < 0.5
        stage = random.choice(len(STAGE_SHARES), rows, p=STAGE_SHARES)
        mutations = random.random((rows, self.mutations)) < MUTATION_SHARE
        factors = random.standard_normal((rows, math.ceil(self.genes / PATHWAY)))
        shared = factors.repeat(PATHWAY, axis=1)[:, : self.genes]
        genes = math.sqrt(CORRELATION) * shared + math.sqrt(1 - CORRELATION) * random.standard_normal(shared.shape)
        return np.column_stack([age, is_male, stage == 1, stage == 2, mutations, genes])

    def _predictor(self, x: Floats) -> Floats:
        """Not by BLAS, whose rounding varies with threads."""
        return np.einsum("ij,j", x, self.slopes) - MEAN_AGE * CLINICAL_SLOPES[0]


def wide(columns: int = 5000, censored: float = 0.4) -> WideDesign:
    """Of the `columns`, four are clinical, a twentieth are mutations, and the rest are genes."""
    if columns < FEWEST_COLUMNS:
        raise InputError(f"--columns must be at least {FEWEST_COLUMNS} in the wide design.")
    if not 0 <= censored <= 0.99:
        raise InputError("--censored must be from 0 to 0.99.")
    mutations = math.ceil(columns / 20)
    return WideDesign(mutations, columns - len(CLINICAL_SLOPES) - mutations, censored)


def _times(predictor: Floats, random: np.random.Generator) -> Floats:
    return YEARS * (random.exponential(size=len(predictor)) * np.exp(-predictor)) ** (1 / SHAPE)
