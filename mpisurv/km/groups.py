"""Kaplan-Meier or Aalen-Johansen estimates for a data set, whole or by group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.kaplan_meier import FULL_CURVE_LIMIT, KaplanMeierCurve, kaplan_meier
from mpisurv.censoring.log_rank import LogRank, log_rank, stratified_log_rank
from mpisurv.censoring.timeline import numbered
from mpisurv.data.blocks import Blocks, Sample
from mpisurv.data.causes import warned_of_lost_causes
from mpisurv.data.grouping import combinations
from mpisurv.data.sampling import FEW_UNITS
from mpisurv.design.names import folded_name
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError, counted, listed
from mpisurv.job import progress
from mpisurv.km.means import RestrictedMeans, restricted_means
from mpisurv.km.ticks import Ticks
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.parallel.comm import Comm
from mpisurv.settings import KmSettings
from mpisurv.wording import command, option, using

SHOWN_STEP = 1e-3  # finer than a figure's pixel
STEEP_FALL = 0.05  # to zero, in one step; a smaller one loses little of the curve
SHORT_CURVE = 3000  # steps; about what thinning leaves, at a thousand for the curve and for each limit


@dataclass(frozen=True)
class Group:
    values: dict[str, str]  # of the columns that make the groups
    rows: int  # with counts, the subjects
    curve: KaplanMeierCurve
    at_risk: Ints  # at the times that the summary shows
    at_ticks: Ints  # the same at all the ticks that a figure may have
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
    ticks: Ticks
    causes: tuple[str, ...]  # the event, and then any that compete
    gray: list[ChiSquare]  # for each of those
    gray_withheld: str
    means: RestrictedMeans | None

    @property
    def competes(self) -> bool:
        return len(self.causes) > 1

    @property
    def estimator(self) -> str:
        return "Aalen-Johansen" if self.competes else "Kaplan-Meier"

    def cause_name(self, cause: int) -> str:
        """A code means little without its column."""
        return f"{self.options.event_column} = {self.causes[cause]}"

    def shown_curves(self) -> list[KaplanMeierCurve]:
        """Each group's, for files and figures. If they are long together, the longer ones are thinned."""
        curves = [group.curve for group in self.groups]
        if sum(len(curve.time) for curve in curves) <= FULL_CURVE_LIMIT:
            return curves
        return [
            curve.thinned(SHOWN_STEP, list(self.at)) if len(curve.time) > SHORT_CURVE else curve for curve in curves
        ]


def survival_curves(
    blocks: Blocks, settings: KmSettings, by: Sequence[str] = (), at: Sequence[float] = ()
) -> SurvivalCurves:
    """Any strata are for the tests alone. Collective."""
    schema, comm = blocks.schema, blocks.comm
    schema.require_causes()
    entry = blocks.outcomes.entry
    longest = blocks.longest_time()
    ticks = Ticks.within(0.0 if entry is None else comm.extent(entry)[0], longest)
    times = np.array(at, float) if at else _round_times_to(longest)
    exact_at = [*times] if at else [*times, *ticks.logarithmic]
    values, membership = combinations(blocks, by) if by else ([{}], np.broadcast_to(0, len(blocks)))
    groups = []
    with progress.stage("curves"):
        for index, own in enumerate(values):
            outcomes = blocks.outcomes[np.flatnonzero(membership == index)] if by else blocks.outcomes
            curve = kaplan_meier(outcomes, comm, settings.level, exact_at, causes=len(schema.causes))
            groups.append(_group(own, outcomes, curve, times, ticks, comm))
            progress.advance(index + 1, len(values))
        if not at:
            times, groups = _on_figures_scale(times, groups, ticks)
        means = _means(blocks, membership, groups, settings)
        test, withheld = _log_rank(blocks, membership, len(groups))
        gray, gray_withheld = _gray(blocks, membership, len(groups))
    event = " or ".join(schema.options.event_value) or "event"
    return SurvivalCurves(
        sample=warned_of_lost_causes(blocks).sample,
        options=schema.options,
        by=tuple(by),
        level=settings.level,
        at=times,
        groups=groups,
        warnings=[*_early_ends(groups), *_few_clusters(groups, blocks.sample)],
        log_rank=test,
        withheld=withheld,
        ticks=ticks,
        causes=(event, *schema.causes),
        gray=gray,
        gray_withheld=gray_withheld,
        means=means,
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


def _round_times_to(longest: float) -> Floats:
    """Without zero, unless there is no other."""
    times = Ticks.within(0.0, longest).even
    return times[1:] if longest > 0 else times


def _group(
    values: dict[str, str], outcomes: Outcomes, curve: KaplanMeierCurve, times: Floats, ticks: Ticks, comm: Comm
) -> Group:
    """Collective."""
    distinct, slots = np.unique(np.append(times, ticks.all), return_inverse=True)
    at_risk = comm.sum([_at_risk(outcomes, time) for time in distinct]).astype(np.int64)[slots]
    clusters = None
    if outcomes.units and outcomes.units.cluster is not None:
        _, clusters = numbered(outcomes.units.cluster, comm)
    if clusters == 1:  # whose influences add up to zero
        curve = curve.without_errors()
    at_times, at_ticks = np.split(at_risk, [len(times)])
    return Group(values, comm.count(outcomes.subjects()), curve, at_times, at_ticks, clusters)


def _on_figures_scale(times: Floats, groups: list[Group], ticks: Ticks) -> tuple[Floats, list[Group]]:
    """Where the figure of survival takes a log scale, even times would all lie in the tail, so its ticks are read."""
    logarithmic = ticks.of_log_scale([(group.curve.time, group.curve.incidence[0].risk) for group in groups])
    if logarithmic is None:
        return times, groups
    slots = np.searchsorted(ticks.all, logarithmic)
    return logarithmic, [replace(group, at_risk=group.at_ticks[slots]) for group in groups]


def _means(blocks: Blocks, membership: Ints, groups: Sequence[Group], settings: KmSettings) -> RestrictedMeans | None:
    """Collective."""
    if settings.mean_to is None:
        return None
    shortest = min(groups, key=lambda group: group.curve.time[-1])
    if settings.mean_to > (limit := float(shortest.curve.time[-1])):
        whose = f"the follow-up of {shortest.label!r}" if shortest.values else "follow-up"
        raise InputError(
            f"{option('mean_to')} is {settings.mean_to:.15g}, but {whose} ends at {str(limit).removesuffix('.0')}, "
            "and a curve is not known past its end. Give that time or an earlier one."
        )
    means = restricted_means(blocks.outcomes, membership, len(groups), settings.mean_to, settings.level, blocks.comm)
    unknown = np.where([group.clusters == 1 for group in groups], np.nan, 0)
    return replace(means, covariance=means.covariance + np.add.outer(unknown, unknown))


def _log_rank(blocks: Blocks, membership: Ints, groups: int) -> tuple[LogRank | None, str]:
    """The test between any groups, or why it is withheld. Collective."""
    outcomes, comm = blocks.outcomes, blocks.comm
    if groups == 1:
        return None, ""
    if outcomes.units is not None:
        kept = "the same options" if blocks.strata is None else f"the same options, {option('strata')} among them"
        return None, (
            "There is no log-rank test, since it assumes independent rows of equal weight. "
            f"Use the Wald test of the groups in a Cox fit ({command('cox')}), with {kept}."
        )
    if blocks.strata is None:
        return log_rank(outcomes, membership, groups, comm), ""
    return stratified_log_rank(outcomes, blocks.strata.astype(np.int64, copy=False), membership, groups, comm), ""


def _gray(blocks: Blocks, membership: Ints, groups: int) -> tuple[list[ChiSquare], str]:
    """The same for each cause, if events compete. Collective."""
    outcomes, comm = blocks.outcomes, blocks.comm
    if groups == 1 or not blocks.schema.causes:
        return [], ""
    if outcomes.entry is not None and comm.any(np.any(outcomes.entry > 0)):
        return [], "Gray's test is left out, since it does not allow for late entry."
    if outcomes.units is not None:
        return [], (
            "Gray's test is withheld, since it assumes independent rows of equal weight. To compare the risks, "
            f"use the Wald test of the groups in {command('cox')} with {option('fine_gray', True)}."
        )
    from mpisurv.censoring.gray import gray  # its kernel is loaded only where events compete

    strata = None if blocks.strata is None else blocks.strata.astype(np.int64, copy=False)
    return gray(replace(outcomes, entry=None), len(blocks.schema.causes), strata, membership, groups, comm), ""


def _early_ends(groups: Sequence[Group]) -> Iterator[str]:
    for group in groups:
        curve = group.curve
        free = curve.survival if curve.event_free is None else curve.event_free
        ended = np.count_nonzero(free)  # the first step at zero
        height_before = np.append(1, free)[ended]
        if ended < len(curve.time) - 1 and height_before > STEEP_FALL:
            kind = "event-free curve" if curve.competing else "curve"
            named = f" of {group.label!r}" if group.values else ""
            yield (
                f"The {kind}{named} falls to zero at {curve.time[ended]:g}, before other "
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
    present = outcomes.time >= time
    if outcomes.entry is not None:
        present &= outcomes.entry < max(time, 1e-300)  # those who enter at zero are shown as at risk then
    return round(float(outcomes.weights @ present)) if outcomes.is_counted else int(np.count_nonzero(present))
