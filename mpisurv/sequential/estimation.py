"""Sequential Cox estimation on stored data: take subjects in row order until the rule says stop."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.cox.likelihood import Scaled, baseline
from mpisurv.cox.regression import TARGET, assumptions, require_informative, standardisation
from mpisurv.data.blocks import Blocks
from mpisurv.design.schema import MAX_STRATA
from mpisurv.errors import InputError, TooEarly, listed
from mpisurv.job import progress
from mpisurv.model.fit import Fit, Remarks
from mpisurv.model.model import Model
from mpisurv.parallel.comm import SERIAL
from mpisurv.sequential.stopping import ConfidenceSet, Look, estimate_at, looks_at
from mpisurv.sequential.subjects import Subjects
from mpisurv.settings import Rule
from mpisurv.wording import command, option

MAX_SUBJECTS = 50_000  # every size is fitted, so the time grows with the square of this
MAX_CELLS = 5_000_000
LOOKS_PER_ROUND, CELLS_PER_ROUND = 64, 1_000_000  # on each rank; a look holds a p x p matrix


@dataclass(frozen=True)
class Sequential:
    fit: Fit  # on the subjects taken
    status: str  # stopped, exhausted or nothing-selected
    rule: Rule
    available: int
    needed: int | None  # about how many more, when the data ran out
    looks: list[Look]
    estimate: ConfidenceSet


def sequential(blocks: Blocks, rule: Rule, earlier: Sequential | None = None) -> Sequential:
    """Collective. The rule is not monotone, so no size is skipped: ranks take turns, and the least that stops wins.

    `earlier` is a result on the first of these rows that did not stop. Its looks need not be taken again.
    """
    comm, columns, available = blocks.comm, blocks.schema.columns, blocks.sample.rows
    if not columns:
        raise InputError("Sequential estimation needs at least one covariate.")
    if blocks.schema.many_strata:
        raise InputError(f"Sequential estimation takes up to {MAX_STRATA:,} strata. With more, use {command('cox')}.")
    start = rule.start or 5 * len(columns)
    last = min(available, MAX_SUBJECTS, MAX_CELLS // len(columns))
    with progress.stage("gathering"):
        early = blocks.select(np.arange(len(blocks)) + comm.before(len(blocks), "sum") < last)
        if not blocks.sample.implied_cluster:  # of which there is a warning
            _require_one_row_each(early)
    try:
        centre, scale = standardisation(blocks)
    except InputError as error:
        raise TooEarly(str(error)) from error
    with progress.stage("gathering"):
        early = early.gathered()
        subjects = Subjects.of(early, centre, scale)
        at_zero = Scaled.at(subjects.rows, scale, 0 * scale).derivatives()[1]
        try:
            require_informative(blocks.schema, early.sample.events, at_zero)
        except InputError as error:
            raise TooEarly(f"In the first {last:,} subjects: {error}") from error

    def look_at_all() -> Look:
        return comm.broadcast(looks_at(subjects, subjects.fits(range(last, last + 1)), rule)[0])

    if last < available and not ((final := look_at_all()).stops(rule) and start <= last):
        more = _more_needed(final, rule, start)
        why = (
            f"{option('precision')} {rule.precision:g} would take about {last + more:,}"
            if more
            else "no variable is selected by then"
        )
        raise InputError(f"The limit here is {last:,} subjects, and {why}. To fit all the rows, use {command('cox')}.")

    same = earlier and (earlier.rule, earlier.fit.model.schema.terms) == (rule, blocks.schema.terms)
    looks = list(earlier.looks) if same and earlier and earlier.looks and earlier.looks[0].subjects == start else []
    with progress.stage("looking"):
        each = max(1, min(LOOKS_PER_ROUND, CELLS_PER_ROUND // len(columns) ** 2))
        for first in range(start + len(looks), last + 1, each * comm.size):
            counts = range(first, last + 1)[each * comm.rank :][:each]
            found = comm.collect(looks_at(subjects, subjects.fits(counts), rule) if counts else [])
            looks += [look for some in found for look in some]
            if stop := next((look for look in looks[first - start :] if look.stops(rule)), None):
                looks = looks[: stop.subjects - start + 1]
                break
            progress.advance(looks[-1].subjects, last)
    final = looks[-1] if looks else replace(look_at_all(), settled=False)

    with progress.stage("estimating"):
        taken, remarks = final.subjects, Remarks(assumptions=assumptions(blocks))
        estimate, status = comm.broadcast(estimate_at(subjects, final, rule)), _status(final, rule)
        needed = _more_needed(final, rule, start) if status == "exhausted" else None
        _remark(remarks, status, final, rule, needed)
        level = float(centre @ estimate.slopes)
        rows = subjects.first(taken)
        curve = baseline(rows.sets, rows.at(estimate.slopes), level, len(early.schema.strata or ()))
        used = early.outcomes[:taken]
    covariance = np.full((len(columns), len(columns)), np.nan)
    covariance[np.ix_(estimate.selected, estimate.selected)] = estimate.covariance
    model = Model(
        early.schema,
        "sequential",
        TARGET,
        centre,
        level,
        estimate.slopes,
        curve,
        float(used.time.max()),
        remarks.converged,
        covariance=covariance,
    )
    competing = used.subjects_by_cause(blocks.schema.causes)
    sample = replace(blocks.sample, rows=taken, events=int(used.event.sum()), competing=competing)
    title = "Sequential Cox regression" + (
        ", as published" if rule.as_published else "" if rule.select else ", without selection"
    )
    fit = Fit(title, model, sample, remarks, scale, sketch(used.logged(), SERIAL))
    return Sequential(fit, status, rule, available, needed, looks, estimate)


def _require_one_row_each(blocks: Blocks) -> None:
    ids = blocks.ids()
    counts = Counter(name for some in blocks.comm.collect(() if ids is None else ids) for name in some if name != "")
    if repeated := [str(name) for name, count in counts.items() if count > 1]:
        raise InputError(f"Sequential estimation takes one row for each subject, and {listed(repeated, 3)} have more.")


def _status(final: Look, rule: Rule) -> str:
    if final.stops(rule):
        return "stopped"
    return "nothing-selected" if final.fitted and not final.selected.any() else "exhausted"


def _more_needed(look: Look, rule: Rule, start: int) -> int | None:
    """The variance falls as one over the number of subjects."""
    if np.isnan(look.semi_axis):
        return None
    return max(
        1,
        start - look.subjects,
        math.ceil(look.subjects * min((look.semi_axis / rule.precision), 1e9) ** 2) - look.subjects,
    )


def _remark(remarks: Remarks, status: str, final: Look, rule: Rule, needed: int | None) -> None:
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
