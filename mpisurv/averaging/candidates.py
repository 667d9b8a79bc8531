"""Which models are averaged. The columns of a term enter together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.averaging.methods import MAX_LISTED, SCORED_CRITERIA, AveragingSettings, CandidateRule
from mpisurv.design.names import find_column
from mpisurv.design.schema import INTERCEPT, Schema
from mpisurv.errors import InputError
from mpisurv.kernels.subsets import solve_subsets
from mpisurv.numerics.quadratic import ALWAYS, Quadratic
from mpisurv.parallel.comm import Comm
from mpisurv.wording import option

MAX_SUBSET_TERMS = 15
MAX_SCORED_SUBSET_TERMS = 20  # for the criteria that need no quadratic program
MAX_SUBSET_COEFFICIENTS = 2**25  # of all the subsets together
BRACKETED = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"  # up to three deep


@dataclass(frozen=True)
class Candidates:
    """M models of T terms, in a problem with p columns."""

    members: Bools  # (M, T): whether each model has each term
    order: Ints  # (T,): the order in which the terms enter
    column_terms: Ints  # (p,): each column's term, or ALWAYS

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def columns(self) -> Bools:
        """(M, p): whether each model has each column. ALWAYS is -1, and so picks the column of ones added here."""
        with_always = np.c_[self.members, np.ones(len(self), bool)]
        return np.ascontiguousarray(with_always[:, self.column_terms])

    @property
    def sizes(self) -> Ints:
        return self.columns.sum(axis=1)

    @property
    def column_order(self) -> Ints:
        """(p,): the order in which the columns enter, from those that are ALWAYS in."""
        turns = np.append(np.argsort(self.order), -1)  # of each term, and then of ALWAYS
        return np.argsort(turns[self.column_terms], kind="stable")

    def with_largest(self) -> "Candidates":
        """These, and then the model with every term, unless that is the last already."""
        if self.members[-1].all():
            return self
        return Candidates(np.vstack([self.members, np.ones(len(self.order), bool)]), self.order, self.column_terms)

    def solve(self, gram: Floats, sides: Floats) -> Floats:
        """(M, p): each candidate's solution of gram b = side in its own columns, and zero in the others."""
        solutions = np.array(np.broadcast_to(sides, self.columns.shape), order="C")
        solve_subsets(np.ascontiguousarray(gram), self.columns, self.column_order, solutions)
        return solutions

    def named(self, names: Sequence[str], positions: Ints) -> list[list[str]]:
        """The names of the terms of the models at these positions, in the order in which they enter."""
        ordered = np.array(names, object)[self.order]
        return [ordered[chosen].tolist() for chosen in self.members[positions][:, self.order]]


def nested(order: Ints, column_terms: Ints) -> Candidates:
    """No terms, and then one more at a time."""
    return Candidates(np.argsort(order) < np.arange(len(order) + 1)[:, None], order, column_terms)


def subsets(terms: int, column_terms: Ints) -> Candidates:
    """All 2^terms models, by size and then lexicographically."""
    codes = np.arange(2**terms, dtype=np.int32)[::-1]  # the first term is the highest bit
    codes = codes[np.argsort(np.bitwise_count(codes), kind="stable")]
    members = np.empty((len(codes), terms), bool)
    for term in range(terms):
        members[:, term] = codes >> (terms - 1 - term) & 1
    return Candidates(members, np.arange(terms), column_terms)


def require_few_subsets(schema: Schema, settings: AveragingSettings | None) -> None:
    if settings is None or settings.parts.candidates != "subsets":
        return
    terms = len(schema.terms)
    most = MAX_SCORED_SUBSET_TERMS if settings.parts.criterion in SCORED_CRITERIA else MAX_SUBSET_TERMS
    most = min(most, int(np.log2(MAX_SUBSET_COEFFICIENTS / (len(schema.columns) + 1))))
    if terms > most:
        bends = ", bends included," if settings.splines else ""
        raise InputError(
            f"All subsets of {terms} terms{bends} are 2^{terms} models, and the limit here is {most} terms. "
            f"Use {option('method', 'rc-smma')}, which needs one candidate for each column, "
            f"or fewer {option('covariates')}."
        )


def choose_candidates(rule: CandidateRule, loss: Quadratic, schema: Schema, comm: Comm) -> Candidates:
    """Collective."""
    if isinstance(rule, tuple):
        return listed_models(rule, schema.names, loss.terms)
    if rule == "subsets":
        return subsets(len(schema.terms), loss.terms)
    if rule == "forward":
        return nested(comm.broadcast(forward_order(loss)), loss.terms)
    return nested(np.arange(len(schema.terms)), loss.terms)


def forward_order(loss: Quadratic) -> Ints:
    """The terms, each chosen for the largest fall in the loss per column. A pivoted Cholesky factorisation.

    With F the factor's rows so far, the entered columns leave G - F'F of the Gram matrix. Where they leave a term the
    block S of that, and the cross-products c with the response, it lowers the loss by c' S^-1 c.
    """
    gram = loss.gram
    spans = [np.flatnonzero(loss.terms == term) for term in range(loss.terms.max(initial=ALWAYS) + 1)]
    factor = np.zeros_like(gram)
    entered = 0
    cross = loss.cross.copy()  # what is left of it, as of the next
    squares = np.diag(gram).copy()

    def enter(columns: Ints) -> None:
        nonlocal entered
        for column in columns:
            left = gram[column] - factor[:entered, column] @ factor[:entered]
            row = factor[entered] = left / np.sqrt(squares[column])
            cross[:] -= row * (cross[column] / row[column])
            squares[:] -= row**2
            entered += 1

    def fall(term: int) -> float:
        span = spans[term]
        if len(span) == 1:
            return cross[span[0]] ** 2 / squares[span[0]]
        left = gram[np.ix_(span, span)] - factor[:entered, span].T @ factor[:entered, span]
        return float(cross[span] @ np.linalg.solve(left, cross[span])) / len(span)

    enter(np.flatnonzero(loss.terms == ALWAYS))
    order = []
    waiting = list(range(len(spans)))
    while waiting:
        best = max(waiting, key=fall)
        waiting.remove(best)
        order.append(best)
        enter(spans[best])
    return np.array(order, np.int64)


def listed_models(models: Sequence[Sequence[str]], names: Sequence[str], column_terms: Ints) -> Candidates:
    members = np.zeros((len(models), len(names)), bool)
    by_parts = {_parts(name): name for name in names if "(" in name or ":" in name}
    first_seen: dict[bytes, int] = {}
    for index, (row, model) in enumerate(zip(members, models, strict=True)):
        found = (by_parts.get(_parts(name), name) if name not in names else name for name in model)
        row[[names.index(find_column(name, names, "the covariates")) for name in found]] = True
        if (twin := first_seen.setdefault(row.tobytes(), index)) != index:
            raise InputError(f"Candidates {twin + 1} and {index + 1} are the same model. List each one once.")
    return Candidates(members, np.arange(len(names)), column_terms)


def _parts(term: str) -> frozenset[str]:
    """The same for ns(age,3):sex and sex:ns(age, 3)."""
    return frozenset(term.replace(" ", "").split(":"))


def _cells(line: str) -> list[str]:
    """What stands in brackets, as in ns(age, df = 3), is never parted."""
    cells = re.findall(rf"(?:{BRACKETED}|[^,;\t])+", line)
    return re.findall(rf'"[^"]*"|(?:{BRACKETED}|\S)+', line) if cells == [line] else cells


def read_models(path: Path) -> tuple[tuple[str, ...], ...]:
    """One model a line: names between commas or, on a line with none, between spaces."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the candidates in {path} as UTF-8 text: {error}.") from error
    models = []
    for line in lines:
        names = list(filter(None, (cell.strip().strip('"') for cell in _cells(line))))
        if names and not line.startswith("#"):
            models.append(tuple(name for name in names if name.casefold() != INTERCEPT))
    if not 0 < len(models) <= MAX_LISTED:
        raise InputError(f"{path} lists {len(models):,} models. It must list from 1 to {MAX_LISTED:,}, one a line.")
    return tuple(models)
