"""What a fit returns: the model, and all that a report says about it."""

from dataclasses import dataclass, field
from enum import IntEnum, auto
from itertools import pairwise
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Sample
from mpisurv.model.model import Model
from mpisurv.model.penalised import Penalised
from mpisurv.model.residuals import Drifts, Influence
from mpisurv.numerics.chi_square import ChiSquare

Z95 = 1.959963984540054  # a 95% interval reaches this many standard errors each way
LIGHTEST = 0.0005  # of the weights that do not round to zero, at the three decimals that are shown


class Detail(IntEnum):
    """How much a fit by likelihood works out. Each includes those above it."""

    MODEL = auto()  # what predictions need
    SUMMARY = auto()  # the tests and the concordance
    BANDS = auto()  # the errors of the curve
    DIAGNOSTICS = auto()  # the influential rows, and Schoenfeld's residuals over time
    RESIDUALS = auto()  # of every row


@dataclass
class Remarks:
    """Gathered as a fit goes along. Sentences are for the user; `details` go into the JSON."""

    assumptions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    converged: bool = True

    def not_converged(self, why: str) -> None:
        self.converged = False
        self.warnings.insert(0, why)


@dataclass(frozen=True)
class SpreadFindings:
    """Whether the spread of log time depends on the covariates. If it does, the model says how."""

    test: ChiSquare | None = None
    why_constant: str = ""  # if the test is not the reason
    effects: dict[str, dict[str, float]] = field(default_factory=dict)  # by column: from, to, log_ratio and its error


@dataclass(frozen=True)
class Average:
    """How a model was averaged."""

    description: str  # of the candidates and the criterion
    count: int
    candidates: list[list[str]]  # terms, besides the intercept; of very many, only the heaviest
    weights: Floats
    penalties: Floats | None = None  # of each candidate, if any is a ridge fit

    def heaviest(self, most: int) -> Ints:
        """The positions, in order, of the heaviest candidates whose weight does not round to zero."""
        top = np.argsort(-self.weights, kind="stable")[:most]
        return np.sort(top[self.weights[top] >= LIGHTEST])

    def term_weights(self) -> dict[str, float]:
        """The weight of the candidates that hold each term, heaviest first."""
        totals: dict[str, float] = {}
        for terms, weight in zip(self.candidates, self.weights.tolist(), strict=True):
            for term in terms:
                totals[term] = totals.get(term, 0.0) + weight
        return dict(sorted(totals.items(), key=lambda item: -round(item[1], 9)))

    def labels(self, positions: Ints) -> list[str]:
        """Names for a list of candidates. In a nested sequence, each gives what it adds to the one above."""
        nested = all(after[: len(before)] == before for before, after in pairwise(self.candidates))
        labels: list[str] = []
        above: list[str] = []
        for position in positions:
            if self.penalties is not None and self.penalties[position]:
                rounded = float(f"{self.penalties[position]:.2g}")
                labels.append(f"all terms, shrunk by a ridge penalty of {rounded:g}")
                continue
            terms = self.candidates[position]
            added = terms[len(above) :]
            names = ", ".join(added) if len(added) <= 8 else f"{', '.join(added[:6])} and {len(added) - 6} more"
            if nested and labels:
                labels.append(f"+ {names}")
            else:
                labels.append(names or "no covariates")
            above = terms if nested else []
        return labels


@dataclass(frozen=True)
class Fit:
    title: str
    model: Model
    sample: Sample
    remarks: Remarks
    deviations: Floats  # of each column, so that a figure can choose the strongest effects
    kaplan_meier: tuple[Floats, Floats]  # times and survival, fine enough for a figure
    average: Average | None = None
    likelihood_ratio: ChiSquare | None = None
    proportional_hazards: dict[str, ChiSquare] | None = None
    concordance: float | None = None  # Harrell's, in the rows of the fit
    spread: SpreadFindings | None = None
    influential: list[Influence] | None = None
    drifts: Drifts | None = None
    residuals: dict[str, Array] | None = None  # of this rank's rows alone, with their numbers and identifiers
    penalised: Penalised | None = None

    @property
    def standard_errors(self) -> dict[str, float] | None:
        """Of the model's own coefficients."""
        return None if self.average else self.model.errors

    @property
    def model_and_warnings(self) -> tuple[Model, list[str]]:
        return self.model, self.remarks.warnings
