"""A second look at a file's kept rows, for signs that the question is not the one meant."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from mpisurv.data.subjects import Identified, Repeats, find_repeats
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.terms import MAX_UNPENALISED
from mpisurv.errors import refuse_all
from mpisurv.parallel.comm import Comm
from mpisurv.tables import encoding, suspects
from mpisurv.tables.roles import Roles
from mpisurv.tables.rules import Plan
from mpisurv.tables.spool import Spool

WINDOWS = 16  # runs of rows, evenly spaced, so that few batches need be fetched
WINDOW_ROWS = 256
GLIMPSED_CELLS = 2_000_000
END_COVARIATES = 200  # are checked at each end of a wide table, where its subjects' own columns stand


def doubts(spool: Spool, roles: Roles, plan: Plan, to_fit: bool, comm: Comm) -> list[str]:
    """Warnings, or a refusal of default covariates that cannot be ones. The same on any ranks. Collective."""
    unchosen = roles.covariates if roles.options.covariates is None and to_fit else []
    if len(unchosen) > MAX_UNPENALISED:  # among so many measurements, some would show any sign by chance
        unchosen = unchosen[:END_COVARIATES] + unchosen[-END_COVARIATES:]
    warnings: list[str] = []
    if unchosen or roles.suspects:
        pieces = comm.to_root(list(_windows(spool, roles, plan, unchosen, comm)))
        if comm.is_root:
            glimpse = suspects.Glimpse.joined(list(chain.from_iterable(pieces)))
            refuse_all(roles.source, list(suspects.false_covariates(glimpse, unchosen)))
            warnings += suspects.role_warnings(glimpse, roles.suspects, roles.open_entry)
    return comm.broadcast(warnings)


def repeats(spool: Spool, roles: Roles, plan: Plan, comm: Comm) -> Repeats | None:
    """Those that matter to the errors. Collective."""
    if not roles.subject:
        return None
    found = find_repeats(roles.subject, lambda: _identified(spool, roles, plan), comm, of_one_table=bool(roles.site))
    return found if found and (found.are_dependent or roles.options.weights or roles.options.survey_strata) else None


def _windows(spool: Spool, roles: Roles, plan: Plan, names: list[str], comm: Comm) -> Iterator[suspects.Glimpse]:
    """Of each batch, the rows that lie in a window. Collective, before the first."""
    kept_rows = sum(plan.rows.values())
    all_rows = kept_rows + sum(sum(reasons.values()) for reasons in plan.left_out.values())
    window = min(WINDOW_ROWS, 2 + GLIMPSED_CELLS // WINDOWS // (1 + len(names)))
    period = max(window, kept_rows // WINDOWS)
    first = int(comm.before(sum(spool.sizes), "sum"))
    is_censoring = np.array([code in plan.schema.censored for code in plan.schema.codes] or [True])
    numeric = [name for name in (*names, *roles.suspects) if name not in plan.levels]
    categorical = [name for name in names if name in plan.levels]
    for batch, size in enumerate(spool.sizes):
        chosen = np.arange(first, first + size) % period < window
        first += size
        if not chosen.any():
            continue
        kept = spool[batch]
        vectors = {name: vector[chosen] for name, vector in encoding.vectors(kept, roles, plan).items()}
        event = vectors["event"] == 1
        yield suspects.Glimpse(
            rows=all_rows,
            time=vectors["time"],
            event=event,
            censored=~event & is_censoring[vectors.get("cause", 0)],
            numbers={name: kept.columns[name][chosen].numbers() for name in numeric},
            levels={name: kept.columns[name][chosen].codes(plan.levels[name], -1) for name in categorical},
        )


def _identified(spool: Spool, roles: Roles, plan: Plan) -> Iterator[Identified]:
    sites = {site: at for at, site in enumerate(plan.rows)}
    for kept in spool:
        vectors = encoding.vectors(kept, roles, plan)
        outcomes = Outcomes(vectors["time"], vectors["event"], vectors.get("entry"))
        yield Identified(vectors["id"], outcomes, kept.columns[roles.site].codes(sites) if roles.site else 0)
