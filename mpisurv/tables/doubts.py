"""A second look at a file's kept rows, for signs that the question is not the one meant."""

from collections.abc import Iterator

import numpy as np

from mpisurv.arrays import Array
from mpisurv.data.subjects import Identified, Repeats, find_repeats
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.terms import MAX_UNPENALISED
from mpisurv.errors import refuse_all
from mpisurv.parallel.comm import Comm
from mpisurv.tables import encoding, suspects
from mpisurv.tables.roles import Roles
from mpisurv.tables.rules import Plan
from mpisurv.tables.spool import Spool

WINDOWS, WINDOW_ROWS = 16, 256  # runs of rows, evenly spaced, so that few batches need be fetched
GLIMPSED_CELLS = 2_000_000
END_COVARIATES = 200  # are checked at each end of a wide table, where its subjects' own columns stand


def doubts(spool: Spool, roles: Roles, plan: Plan, to_fit: bool, comm: Comm) -> list[str]:
    """Warnings, or a refusal of default covariates that cannot be ones. The same on any ranks. Collective."""
    unchosen = roles.covariates if roles.options.covariates is None and to_fit else []
    if len(unchosen) > MAX_UNPENALISED:  # among so many measurements, some would show any sign by chance
        unchosen = unchosen[:END_COVARIATES] + unchosen[-END_COVARIATES:]
    warnings: list[str] = []
    if unchosen or roles.suspects:
        pieces = [piece for mine in comm.to_root(list(_windows(spool, roles, plan, unchosen, comm))) for piece in mine]
        if comm.is_root:
            rows = sum(plan.rows.values()) + sum(sum(reasons.values()) for reasons in plan.left_out.values())
            found = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
            numbers = {name: found[name] for name in (*unchosen, *roles.suspects) if name not in plan.levels}
            levels = {name: found[name] for name in unchosen if name in plan.levels}
            glimpse = suspects.Glimpse(rows, found[0], found[1] == 1, found[2], numbers, levels)
            refuse_all(roles.source, list(suspects.false_covariates(glimpse, unchosen)))
            warnings += suspects.role_warnings(glimpse, roles.suspects, roles.open_entry)
    return comm.broadcast(warnings)


def repeats(spool: Spool, roles: Roles, plan: Plan, comm: Comm) -> Repeats | None:
    """Those that matter to the errors. Collective."""
    if not roles.subject:
        return None
    found = find_repeats(roles.subject, lambda: _identified(spool, roles, plan), comm, of_one_table=bool(roles.site))
    return found if found and (found.are_dependent or roles.options.weights or roles.options.survey_strata) else None


def _windows(spool: Spool, roles: Roles, plan: Plan, names: list[str], comm: Comm) -> Iterator[dict[str | int, Array]]:
    """The columns by name, and under 0, 1 and 2 the time, the event and censoring. Collective, before the first."""
    window = min(WINDOW_ROWS, 2 + GLIMPSED_CELLS // WINDOWS // (1 + len(names)))
    period = max(window, sum(plan.rows.values()) // WINDOWS)
    first = int(comm.before(sum(spool.sizes), "sum"))
    is_censoring = np.array([code in plan.schema.censored for code in plan.schema.codes] or [True])
    for batch, size in enumerate(spool.sizes):
        chosen = np.arange(first, first + size) % period < window
        first += size
        if chosen.any():
            kept = spool[batch]
            vectors = {name: vector[chosen] for name, vector in encoding.vectors(kept, roles, plan).items()}
            piece: dict[str | int, Array] = {0: vectors["time"], 1: vectors["event"]}
            piece[2] = (vectors["event"] == 0) & is_censoring[vectors.get("cause", 0)]
            for name in (*names, *roles.suspects):
                column = kept.columns[name][chosen]
                piece[name] = column.codes(plan.levels[name], -1) if name in plan.levels else column.numbers()
            yield piece


def _identified(spool: Spool, roles: Roles, plan: Plan) -> Iterator[Identified]:
    sites = {site: at for at, site in enumerate(plan.rows)}
    for kept in spool:
        vectors = encoding.vectors(kept, roles, plan)
        outcomes = Outcomes(vectors["time"], vectors["event"], vectors.get("entry"))
        yield Identified(vectors["id"], outcomes, kept.columns[roles.site].codes(sites) if roles.site else 0)
