"""Sequential Cox estimation on stored data: take subjects in row order until the rule says stop."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.cox.likelihood import Scaled, baseline
from mpisurv.cox.regression import TARGET, assumptions, require_informative, standardisation
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import MAX_STRATA, Schema
from mpisurv.errors import InputError, TooEarly, listed
from mpisurv.job import progress
from mpisurv.model.fit import Fit, Remarks
from mpisurv.model.model import Model
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.sequential.stopping import ConfidenceSet, Look, estimate_at, looks_at
from mpisurv.sequential.subjects import Subjects
from mpisurv.settings import SequentialSettings
from mpisurv.wording import command, option

MAX_SUBJECTS = 50_000  # every size is fitted, so the time grows with the square of this
MAX_CELLS = 5_000_000
LOOKS_PER_ROUND = 64  # on each rank
CELLS_PER_ROUND = 1_000_000  # a look holds a p x p matrix


@dataclass(frozen=True)
class Sequential:
    fit: Fit  # on the subjects taken
    status: str  # stopped, exhausted or nothing-selected
    rule: SequentialSettings
    available: int
    needed: int | None  # about how many more, when the data ran out
    looks: list[Look]
    estimate: ConfidenceSet


def sequential(blocks: Blocks, rule: SequentialSettings, earlier: Sequential | None = None) -> Sequential:
    """Collective. The rule is not monotone, so no size is skipped: ranks take turns, and the least that stops wins.

    `earlier` is a result on the first of these rows that did not stop. Its looks need not be taken again.
    """
    comm = blocks.comm
    width = len(blocks.schema.columns)
    if not width:
        raise InputError("Sequential estimation needs at least one covariate.")
    if blocks.schema.many_strata:
        raise InputError(f"Sequential estimation takes up to {MAX_STRATA:,} strata. With more, use {command('cox')}.")
    available = blocks.sample.rows
    start = rule.start or 5 * width
    last = min(available, MAX_SUBJECTS, MAX_CELLS // width)

    early, subjects = _first_subjects(blocks, last)
    if last < available:
        _require_stop_by(_look_at(subjects, last, rule, comm), rule, start)
    with progress.stage("looking"):
        taken = _looks_still_valid(earlier, rule, blocks.schema, start)
        looks = _until_stop(subjects, taken, range(start + len(taken), last + 1), rule, comm)
    final = looks[-1] if looks else replace(_look_at(subjects, last, rule, comm), settled=False)

    status = _status(final, rule)
    needed = _more_needed(final, rule, start) if status == "exhausted" else None
    remarks = Remarks(assumptions=assumptions(blocks))
    _remark(remarks, status, final, rule, needed)
    used = early.outcomes[: final.subjects]
    with progress.stage("estimating"):
        estimate = comm.broadcast(estimate_at(subjects, final, rule))
        model = _model(early.schema, subjects, used, estimate, remarks.converged)
    competing = used.subjects_by_cause(blocks.schema.causes)
    sample = replace(blocks.sample, rows=final.subjects, events=int(used.event.sum()), competing=competing)
    fit = Fit(_title(rule), model, sample, remarks, subjects.scale, sketch(used.logged(), SERIAL))
    return Sequential(fit, status, rule, available, needed, looks, estimate)


def _first_subjects(blocks: Blocks, count: int) -> tuple[Blocks, Subjects]:
    """A copy of them on every rank: as rows, and as they are fitted. Collective."""
    with progress.stage("gathering"):
        positions = np.arange(len(blocks)) + blocks.comm.before(len(blocks), "sum")
        early = blocks.select(positions < count)
        if not blocks.sample.implied_cluster:  # of which there is a warning
            _require_one_row_each(early)
    try:
        centre, scale = standardisation(blocks)
    except InputError as error:
        raise TooEarly(str(error)) from error
    with progress.stage("gathering"):
        early = early.gathered()
        subjects = Subjects.of(early, centre, scale)
        _, information = Scaled.at(subjects.rows, scale, np.zeros(len(scale))).derivatives()
        try:
            require_informative(blocks.schema, early.sample.events, information)
        except InputError as error:
            raise TooEarly(f"In the first {count:,} subjects: {error}") from error
    return early, subjects


def _look_at(subjects: Subjects, count: int, rule: SequentialSettings, comm: Comm) -> Look:
    """Collective."""
    [look] = looks_at(subjects, subjects.fits(range(count, count + 1)), rule)
    return comm.broadcast(look)


def _require_stop_by(limit: Look, rule: SequentialSettings, start: int) -> None:
    """Where there are more rows than can be taken, fail before the long search, and not after it."""
    if limit.stops(rule) and start <= limit.subjects:
        return
    if more := _more_needed(limit, rule, start):
        why = f"{option('precision')} {rule.precision:g} would take about {limit.subjects + more:,}"
    else:
        why = "no variable is selected by then"
    raise InputError(
        f"The limit here is {limit.subjects:,} subjects, and {why}. To fit all the rows, use {command('cox')}."
    )


def _looks_still_valid(earlier: Sequential | None, rule: SequentialSettings, schema: Schema, start: int) -> list[Look]:
    """None are if later subjects have brought a new level, since that changes the columns."""
    if not (earlier and earlier.looks):
        return []
    is_same = earlier.rule == rule and earlier.fit.model.schema.terms == schema.terms
    return earlier.looks if is_same and earlier.looks[0].subjects == start else []


def _until_stop(
    subjects: Subjects, taken: list[Look], counts: range, rule: SequentialSettings, comm: Comm
) -> list[Look]:
    """The looks already `taken`, and then one at each of the `counts`, up to the first that stops. Collective."""
    looks = list(taken)
    per_rank = max(1, min(LOOKS_PER_ROUND, CELLS_PER_ROUND // len(subjects.scale) ** 2))
    for first in range(0, len(counts), per_rank * comm.size):
        mine = counts[first + per_rank * comm.rank :][:per_rank]
        found = looks_at(subjects, subjects.fits(mine), rule) if mine else []
        for look in chain.from_iterable(comm.collect(found)):
            looks.append(look)
            if look.stops(rule):
                return looks
        progress.advance(looks[-1].subjects, counts[-1])
    return looks


def _model(schema: Schema, subjects: Subjects, used: Outcomes, estimate: ConfidenceSet, converged: bool) -> Model:
    """Of the subjects that were `used`. A variable that is not selected has NaN for its covariances."""
    rows = subjects.first(len(used))
    slopes = estimate.slopes
    level = float(rows.centre @ slopes)
    curve = baseline(rows.sets, rows.at(slopes), level, len(schema.strata or ()))
    covariance = np.full((len(slopes), len(slopes)), np.nan)
    covariance[np.ix_(estimate.selected, estimate.selected)] = estimate.covariance
    follow_up = float(used.time.max())
    return Model(
        schema, "sequential", TARGET, rows.centre, level, slopes, curve, follow_up, converged, covariance=covariance
    )


def _title(rule: SequentialSettings) -> str:
    title = "Sequential Cox regression"
    if rule.as_published:
        return f"{title}, as published"
    return title if rule.select else f"{title}, without selection"


def _require_one_row_each(blocks: Blocks) -> None:
    ids = blocks.ids()
    counts = Counter(name for some in blocks.comm.collect(() if ids is None else ids) for name in some if name != "")
    if repeated := [str(name) for name, count in counts.items() if count > 1]:
        raise InputError(f"Sequential estimation takes one row for each subject, and {listed(repeated, 3)} have more.")


def _status(final: Look, rule: SequentialSettings) -> str:
    if final.stops(rule):
        return "stopped"
    return "nothing-selected" if final.fitted and not final.selected.any() else "exhausted"


def _more_needed(look: Look, rule: SequentialSettings, start: int) -> int | None:
    """The variance falls as one over the number of subjects."""
    if np.isnan(look.semi_axis):
        return None
    shortfall = min(look.semi_axis / rule.precision, 1e9)  # capped, so that its square is finite
    enough = max(math.ceil(look.subjects * shortfall**2), start)
    return max(1, enough - look.subjects)


def _remark(remarks: Remarks, status: str, final: Look, rule: SequentialSettings, needed: int | None) -> None:
    remarks.assumptions.append(
        "Subjects arrive in row order, each with its outcome. The precision is in the covariates' own units."
    )
    if rule.select:
        remarks.assumptions.append(
            'A zero means "not detected". An effect smaller than the precision is often missed, '
            "and the set then misses too."
        )
    if not final.fitted:
        remarks.not_converged(
            f"Even with all {final.subjects:,} subjects the fit does not converge. {command('cox')} will say why."
        )
    elif status == "nothing-selected":
        remarks.warnings.append("The data ran out with no variable selected, so there is no confidence set.")
    elif status == "exhausted" and final.semi_axis > rule.precision:
        remarks.warnings.append(
            f"The data ran out at precision {final.semi_axis:.3g}. "
            f"Reaching {rule.precision:g} would take about {needed:,} more subjects."
        )
    elif status == "exhausted":
        remarks.warnings.append(
            "The precision is reached, but the data ran out before the first look, or while a variable was still on "
            f"the edge of being selected. It may take many more subjects than the least possible, {needed:,}."
        )
