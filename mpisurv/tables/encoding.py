"""Kept rows as the arrays that are stored, once the rules have made a plan."""

from collections.abc import Iterable, Iterator

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.census import Census
from mpisurv.data.spellings import spelling_notes
from mpisurv.design.levels import MISSING_LEVEL
from mpisurv.parallel.comm import Comm
from mpisurv.tables.column import Kind
from mpisurv.tables.reading import Kept, Reader
from mpisurv.tables.roles import Roles
from mpisurv.tables.rules import Plan
from mpisurv.tables.sources.batch import batch_rows
from mpisurv.tables.tally import STRATA


def in_pieces(batches: Iterable[Kept], plan: Plan) -> Iterator[Kept]:
    """None empty, and none too long, since a column of labels may become many of x."""
    step = 2 * batch_rows(len(plan.schema.columns))
    for kept in batches:
        for start in range(0, len(kept.rows), step):
            yield kept if len(kept.rows) <= step else kept[start : start + step]


def matrix(kept: Kept, roles: Roles, plan: Plan) -> Floats:
    """x, with a 0/1 column for each level after a baseline. It is filled by column, and so comes in Fortran's order."""
    schema = plan.schema
    columns = np.empty((schema.width, len(kept.rows)))
    for name, term, span in zip(roles.covariates, schema.terms, schema.spans, strict=True):
        if term.levels is None:
            columns[span.start] = kept.columns[name].numbers()
        else:
            codes = kept.columns[name].codes(plan.levels[name], plan.levels[name].get(MISSING_LEVEL, 0))
            columns[span.start : span.stop] = codes == np.arange(1, len(term.levels))[:, None]
        if roles.options.keep_missing and MISSING_LEVEL not in (term.levels or ()):
            columns[span.start : span.stop, kept.columns[name].holds(Kind.MISSING)] = np.nan
    return columns.T


def vectors(kept: Kept, roles: Roles, plan: Plan) -> dict[str, Array]:
    """By their names in a data file."""
    found = dict(kept.vectors)
    if roles.event:
        found["event"] = kept.columns[roles.event].codes(plan.events or {})
    elif roles.outcomes:
        found.setdefault("event", np.ones(len(kept.rows), bool))
    if roles.event and plan.schema.codes:
        found["cause"] = kept.columns[roles.event].codes(plan.codes)
    if plan.schema.strata:
        found["stratum"] = kept.columns[STRATA].codes(plan.strata)
    if plan.census:
        found["survey_units"] = plan.census.sizes_of(found["survey_code"])
    return found


def label_notes(batches: Iterable[Kept], reader: Reader, comm: Comm) -> list[str]:
    """On the spellings in the columns that are keyed. Collective."""
    names = reader.roles.keyed
    cased = reader.spelling.cased
    words = [kept.words for kept in batches] if names else []
    return [
        note for name in names for note in spelling_notes(name, [each[name] for each in words], name in cased, comm)
    ]


def census(batches: Iterable[Kept], roles: Roles, comm: Comm) -> Census | None:
    """Of any survey, from all its rows: a unit was drawn though none of its rows is used. Collective."""
    if not roles.options.survey_strata:
        return None
    units = [kept.units for kept in batches]

    def joined(role: str) -> Ints:
        return np.concatenate([np.empty(0, np.int64), *(each[role] for each in units)])

    return Census.of(joined("survey_strata"), joined("cluster") if roles.options.cluster else None, comm)
