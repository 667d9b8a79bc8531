"""Kaplan-Meier estimates for a data set, whole or by group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.kaplan_meier import FULL_CURVE_LIMIT, KaplanMeierCurve, kaplan_meier
from mpisurv.censoring.log_rank import LogRank, log_rank, stratified_log_rank
from mpisurv.censoring.timeline import numbered, timeline
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.data.grouping import combinations
from mpisurv.data.sampling import FEW_UNITS
from mpisurv.design.names import folded_name
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.settings import Confidence
from mpisurv.errors import InputError, counted, listed
from mpisurv.job import progress
from mpisurv.parallel.comm import Comm
from mpisurv.wording import command, option, using

SHOWN_STEP = 1e-3  # finer than a figure's pixel
SHORT_CURVE = 3000  # steps; about what thinning leaves, at a thousand for the curve and for each limit


@dataclass(frozen=True)
class Group:
    values: dict[str, str]  # of the columns that make the groups
    rows: int  # with counts, the subjects
    curve: KaplanMeierCurve
    at_risk: Ints  # at the times that the summary shows
    clusters: int | None  # None if the rows are not clustered

    @property
    def label(self) -> str:
        return group_label(self.values)


@dataclass(frozen=True)
class SurvivalCurves:
    sample: Sample
    options: TableOptions
    by: tuple[str, ...]
    level: float
    at: Floats  # the times that the summary shows
    groups: list[Group]
    warnings: list[str]
    log_rank: LogRank | None
    withheld: str  # why several groups have no test

    def shown_curves(self) -> list[KaplanMeierCurve]:
        """Each group's, for files and figures. If they are long together, the longer ones are thinned."""
        curves = [group.curve for group in self.groups]
        if sum(len(curve.time) for curve in curves) <= FULL_CURVE_LIMIT:
            return curves
        return [
            curve.thinned(SHOWN_STEP, list(self.at)) if len(curve.time) > SHORT_CURVE else curve for curve in curves
        ]


def survival_curves(
    blocks: Blocks, settings: Confidence, by: Sequence[str] = (), at: Sequence[float] = ()
) -> SurvivalCurves:
    """Any strata are for the test alone. Collective."""
    times = np.array(at, float) if at else _round_times(blocks.longest_time())
    values, membership = combinations(blocks, by) if by else ([{}], None)
    groups = []
    with progress.stage("curves"):
        for index, own in enumerate(values):
            outcomes = blocks.outcomes if membership is None else blocks.outcomes[membership == index]
            groups.append(_group(own, outcomes, settings.level, times, blocks.comm))
            progress.advance(index + 1, len(values))
        withheld = _why_no_test(blocks) if len(groups) > 1 else ""
        is_tested = len(groups) > 1 and not withheld
        test = _test(blocks, membership, len(groups)) if membership is not None and is_tested else None
    warnings = [*_early_ends(groups), *_few_clusters(groups, blocks.sample)]
    return SurvivalCurves(
        blocks.sample, blocks.schema.options, tuple(by), settings.level, times, groups, warnings, test, withheld
    )


def group_label(values: Mapping[str, str]) -> str:
    if len(values) > 1:
        return ", ".join(f"{name}={value}" for name, value in values.items())
    return next(iter(values.values()), "all")


def require_groups_for_strata(by: Sequence[str], strata: Sequence[str]) -> None:
    if strata and not by:
        raise InputError(
            f"{option('strata')} stratifies the test between groups, and so needs {option('by')}. "
            f"For a curve in each stratum, give that column as {option('by')} instead."
        )
    if shared := [name for name in by if folded_name(name) in map(folded_name, strata)]:
        raise InputError(
            f"Column {shared[0]!r} is in both {option('by')} and {option('strata')}, "
            "but groups are compared within each stratum. Leave it out of one."
        )


def _group(values: dict[str, str], outcomes: Outcomes, level: float, times: Floats, comm: Comm) -> Group:
    """Collective."""
    curve = kaplan_meier(outcomes, comm, level, list(times))
    at_risk = comm.sum([_at_risk(outcomes, time) for time in times]).astype(np.int64)
    keys = outcomes.units.cluster if outcomes.units else None
    clusters = None if keys is None else numbered(keys, comm)[1]
    if clusters == 1:  # whose influences add up to zero
        unknown = np.full(len(curve.time), np.nan)
        curve = replace(curve, standard_error=unknown, lower=unknown, upper=unknown)
    return Group(values, comm.count(outcomes.subjects()), curve, at_risk, clusters)


def _test(blocks: Blocks, membership: Ints, groups: int) -> LogRank:
    """Collective."""
    outcomes, comm = blocks.outcomes, blocks.comm
    if blocks.strata is None:
        return log_rank(outcomes, timeline(outcomes, comm), membership, groups, comm)
    return stratified_log_rank(outcomes, blocks.strata.astype(np.int64, copy=False), membership, groups, comm)


def _why_no_test(blocks: Blocks) -> str:
    if blocks.outcomes.units is None:
        return ""
    kept = "the same options" if blocks.strata is None else f"the same options, {option('strata')} among them"
    return (
        "There is no log-rank test, since it assumes independent rows of equal weight. "
        f"Use the Wald test of the groups in a Cox fit ({command('cox')}), with {kept}."
    )


def _early_ends(groups: Sequence[Group]) -> Iterator[str]:
    for group in groups:
        curve = group.curve
        ended = np.count_nonzero(curve.survival)
        if ended < len(curve.time) - 1 and np.append(1, curve.survival)[ended] > 0.05:
            named = f" of {group.label!r}" if group.values else ""
            yield (
                f"The curve{named} falls to zero at {curve.time[ended]:g}, before other "
                f"rows enter, because so few were at risk. Leave out the rows that end that early{using('where')}."
            )


def _few_clusters(groups: Sequence[Group], sample: Sample) -> Iterator[str]:
    """A group may have far fewer than the data, of which the sample itself warns."""
    if alone := [group.label for group in groups if group.clusters == 1]:
        yield f"A curve whose rows are all in one cluster has no errors or intervals: {listed(alone)}."
    few = [group for group in groups if 1 < (group.clusters or 0) < min(FEW_UNITS, sample.units or 0)]
    if few:
        fewest = counted(min(group.clusters or 0 for group in few), "cluster")
        yield (
            f"Some curves rest on as few as {fewest}: {listed(group.label for group in few)}. "
            f"With fewer than {FEW_UNITS}, the intervals are too narrow."
        )


def _at_risk(outcomes: Outcomes, time: float) -> int:
    not_entered = 0 if outcomes.entry is None else outcomes.subjects(outcomes.entry >= max(time, 1e-300))
    return outcomes.subjects(outcomes.time >= time) - not_entered


def _round_times(longest: float) -> Floats:
    """Up to eight evenly spaced round numbers within follow-up."""
    if longest == 0:
        return np.zeros(1)
    decade = 10 ** np.floor(np.log10(longest / 9))
    step = next(decade * multiple for multiple in (1, 2, 5, 10) if longest / (decade * multiple) < 9)
    return np.array([float(f"{step * count:.3g}") for count in range(1, int(longest / step + 1e-9) + 1)])
