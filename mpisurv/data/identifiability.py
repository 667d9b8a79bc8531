"""Refusing, by name, the columns whose coefficients the data cannot tell."""

import numpy as np

from mpisurv.design.schema import Schema
from mpisurv.design.terms import for_many_columns
from mpisurv.errors import InputError, counted, listed
from mpisurv.numerics.moments import Moments
from mpisurv.numerics.quadratic import first_dependent
from mpisurv.wording import option, using

CONSTANT = 1e-14  # a spread under this share of the mean is rounding
SCANT_EVENTS = 3  # for each column. With fewer, some sum of MANY_COLUMNS may well put the events in perfect order.
MANY_COLUMNS = 10


def leave_out(schema: Schema) -> str:
    if schema.options.formula:
        return f"Take its term out of {option('formula')}, or simplify it."
    return f"Leave it out{using('exclude')}."


def check_the_event() -> str:
    return f"Check {option('event')} and {option('event_value')}."


def _use_fewer(schema: Schema) -> str:
    fewer = "Use fewer covariates, or fewer curves and interactions." if schema.design else "Use fewer covariates."
    return f"{fewer} {for_many_columns()}"


def crowding(events: int, schema: Schema) -> str | None:
    """The likely reason why a fit of these columns did not converge, if it is their number."""
    if schema.width < MANY_COLUMNS or events >= SCANT_EVENTS * schema.width:
        return None
    return (
        f"The fit did not converge, most likely because {counted(events, 'event')} are too few for "
        f"{counted(schema.width, 'column')}. {_use_fewer(schema)}"
    )


def require_events(events: int, schema: Schema, where: str = "the data", remedy: str = "") -> None:
    if events <= (size := len(schema.columns) + 1):
        remedy = remedy or (_use_fewer(schema) if events else check_the_event())
        raise InputError(
            f"There are too few events in {where}: {events:,}, for {counted(size, 'coefficient')}. {remedy}"
        )


def require_events_at_every_level(events: Moments, schema: Schema) -> None:
    """A level with no events has an unbounded coefficient, though an iteration may seem to converge."""
    drop = f"take it out of {option('formula')}" if schema.options.formula else f"{option('exclude')} the column"
    for term, span in zip(schema.terms, schema.spans, strict=True):
        if term.levels is None:
            continue
        shares = np.append(1 - events.mean[span].sum(), events.mean[span])
        if empty := [level for level, share in zip(term.levels, shares, strict=True) if share < 1e-13]:
            raise InputError(
                f"Column {term.name!r} has no events at level {listed(empty)}, so its effect cannot be estimated. "
                f"Merge it with another level, leave its rows out{using('where')}, or {drop}."
            )


def require_independent(moments: Moments, schema: Schema, among: str = "", remedy: str = "") -> None:
    """No column may be constant, or a combination of the others, in the rows behind these moments."""
    remedy = remedy or leave_out(schema)
    for term in schema.terms:
        if not term.columns:
            raise InputError(f"Column {term.name!r} is constant: it is always {listed(term.levels or ())}. {remedy}")
    columns = schema.columns
    for column in np.flatnonzero(moments.spread[:-1] <= CONSTANT * np.abs(moments.mean[:-1]))[:1]:
        raise InputError(f"Column {columns[column]!r} is constant{among}. {remedy}")
    if dependent := first_dependent(moments.scatter[:-1, :-1]):
        if moments.rows <= schema.width:  # then any columns would be
            raise InputError(
                f"There are too few rows{among}: {moments.rows:,}, for {counted(schema.width, 'column')}. "
                f"{_use_fewer(schema)}"
            )
        column, others = dependent
        raise InputError(
            f"Column {columns[column]!r} is collinear with {listed(columns[at] for at in others)}{among}. {remedy}"
        )


def require_varied_times(moments: Moments) -> None:
    if moments.spread[-1] <= CONSTANT * max(abs(moments.mean[-1]), 1):
        raise InputError(f"Every row has the same time, so there is nothing to fit. Check {option('time')}.")


def require_estimable(events: Moments, schema: Schema, *fitted_to: Moments) -> None:
    """All that a regression on the log times needs, given the moments of each set of rows that it is fitted to."""
    require_events(events.rows, schema)
    require_events_at_every_level(events, schema)
    for moments in fitted_to:
        require_independent(moments, schema, " among the rows with an event" if moments is events else "")
