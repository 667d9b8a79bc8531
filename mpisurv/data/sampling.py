"""How the rows were drawn: their weights or counts, their clusters, and a survey's strata."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.census import Census
from mpisurv.data.spellings import require_one_padding
from mpisurv.data.subjects import Repeats
from mpisurv.design.keys import label_keys, nested
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Units
from mpisurv.errors import InputError, counted, listed
from mpisurv.numerics.keyed import Keyed
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import union
from mpisurv.wording import offered, option, using

FEW_UNITS = 50  # with fewer, 95% intervals cover under about 92%


def as_drawn(
    blocks: Blocks,
    vectors: Mapping[str, Array],
    repeats: Repeats | None,
    stratum_of: Callable[[int], str],
    to_score: bool = False,
) -> Blocks:
    """With what these vectors say of the rows. They are named as datasets, and hold labels as codes. Collective.

    The subjects of any `repeats` are the clusters, if they have several events or the errors are robust anyway.
    `stratum_of` names a row's survey stratum.
    Rows `to_score` may be any few, so they do without a design that they are too few for.
    """
    if "offset" in vectors:
        blocks = replace(blocks, offset=np.asarray(vectors["offset"], float))
    if (weight := vectors.get("weight", vectors.get("count"))) is not None:
        blocks = with_weights(blocks, np.asarray(weight, float))
    comm = blocks.comm
    options = blocks.schema.options
    cluster = vectors.get("cluster")
    stratum = vectors.get("survey_stratum")
    drawn = vectors.get("survey_units")  # in each row's survey stratum
    for column, codes in (options.cluster, cluster), (options.survey_strata, stratum):
        if column and codes is not None:
            require_one_padding(column, codes, comm)

    reasons: list[str] = []
    if repeats and (repeats.several_events or blocks.outcomes.is_weighted or stratum is not None):
        blocks = _with_implied_cluster(blocks, repeats.column)
        cluster, reasons = repeats.clusters()
        if stratum is not None:
            drawn = _subjects_drawn(repeats, cluster, stratum, drawn, comm)

    if to_score and stratum is not None and drawn is not None and comm.any((drawn < 2).any()):
        blocks = blocks.with_options(survey_strata=None).warned(
            f"A stratum of {options.survey_strata!r} has a lone sampling unit here, "
            "so the scores' errors ignore the strata."
        )
        cluster = None if cluster is None else nested(cluster, stratum)
        stratum = drawn = None
    if to_score and cluster is not None and stratum is None and union(cluster, comm, most=1) is not None:
        warning = "These rows are all of one cluster, so the scores' errors take them as independent."
        blocks = _with_implied_cluster(blocks, None).with_options(cluster=None).warned(warning)
        reasons = []
        cluster = None

    if drawn is not None:
        _require_two_units_each(blocks, drawn, stratum_of)
    return with_units(blocks, cluster, stratum, drawn, reasons)


def clustered_by_sets(blocks: Blocks) -> Blocks:
    """With any matched sets as the clusters, if the errors are robust and no design is given. Collective.

    The terms of a set's rows in the score are not independent, since each row is judged against the others.
    """
    comm = blocks.comm
    units = blocks.outcomes.units
    sets = blocks.strata
    if not units or sets is None or not blocks.is_matched or units.stratum is not None:
        return blocks
    if units.cluster is not None:
        if not blocks.sample.implied_cluster:
            return blocks
        subjects = Keyed(units.cluster, comm)
        if subjects.span(sets) and comm.any((subjects.totals(blocks.outcomes.event) > 1).any()):
            return blocks  # the sets would part a subject's events
    column = ", ".join(blocks.schema.options.strata)
    rows = _with_implied_cluster(_without_units(blocks), column)
    return with_units(rows, sets, reasons=[f"The strata of {column!r} are matched sets, so each is a cluster."])


def unclustered(blocks: Blocks) -> Blocks:
    """Without an implied cluster, for a method that has no robust errors."""
    if not blocks.outcomes.units:
        return blocks
    column = blocks.sample.implied_cluster
    return _without_units(blocks).warned(
        f"Some values of {column!r} have several events. This method has no robust errors, and takes "
        "those events as independent, so any standard errors of its own may be too small."
    )


def without_offset(blocks: Blocks) -> Blocks:
    """For curves, which have no linear predictor."""
    if blocks.offset is None:
        return blocks
    note = f"The file's offset, {blocks.schema.options.offset!r}, has no bearing on a curve, and is not used here."
    return replace(blocks, offset=None).with_options(offset=None).noted(note)


def lost_role_notes(fitted: TableOptions, found: TableOptions) -> list[str]:
    """For scores, on what a model's rows had and the new ones lack."""
    notes = []
    if (name := fitted.weights or fitted.counts) and not (found.weights or found.counts):
        notes.append(f"The model's rows were weighted by {name!r}. These have no such column, so each counts once.")
    designs = (fitted.cluster, found.cluster), (fitted.survey_strata, found.survey_strata)
    lost = [then for then, now in designs if then and not now]
    if lost:
        notes.append(f"The model's errors allowed for {listed(lost)}, which these rows lack, so the scores' do not.")
    return notes


def with_weights(blocks: Blocks, weight: Floats) -> Blocks:
    """Weights or counts, as the options say. All are positive. Collective."""
    options = blocks.schema.options
    if options.counts:
        rows = blocks.with_outcomes(replace(blocks.outcomes, weight=weight, is_counted=True))
        return rows.noted(f"Each row stands for as many subjects as {options.counts!r} says.")
    _, largest = blocks.comm.extent(weight)
    shares = weight / largest  # whose sum cannot overflow
    mean_share = float(blocks.comm.broadcast(blocks.comm.sum(shares.sum()))) / blocks.sample.rows
    rows = blocks.with_outcomes(replace(blocks.outcomes, weight=shares / mean_share))
    rows = replace(rows, sample=replace(rows.sample, mean_weight=mean_share * largest))
    return rows.noted(f"The rows are weighted by {options.weights!r}.")


def with_units(
    blocks: Blocks,
    cluster: Array | None = None,
    stratum: Array | None = None,
    drawn: Floats | None = None,
    reasons: Sequence[str] = (),
) -> Blocks:
    """With robust errors, if weights or these labels of each row call for them. Collective.

    `drawn` is the number of units in each row's survey stratum, if it is more than these rows show.
    `reasons` are notes on clusters that nobody asked for.
    """
    if cluster is None and stratum is None and not blocks.outcomes.is_weighted:
        return blocks
    comm = blocks.comm
    units = Units(None if cluster is None else label_keys(cluster))
    strata = 0
    if stratum is not None:
        keys = label_keys(stratum)
        if drawn is None:
            drawn = Census.of(keys, units.cluster, comm).sizes_of(keys)
        strata, _ = _unit_counts(keys, blocks.outcomes.weights, comm)
        units = Units(None if units.cluster is None else nested(units.cluster, keys), keys, drawn)
    count, effective = _unit_counts(units.cluster, blocks.outcomes.weights, comm)
    if count < 2:
        if column := blocks.sample.implied_cluster:
            remedy = f"If {column!r} is no identifier, leave it out{using('exclude')}."
        else:
            remedy = "Use more rows." if cluster is None else f"Do without {option('cluster')}."
        raise InputError(f"Robust errors need two clusters or more, and there is one. {remedy}")
    sample = replace(blocks.sample, units=count, survey_strata=strata)
    rows = replace(blocks, sample=sample, outcomes=replace(blocks.outcomes, units=units))
    return _with_remarks_on_units(rows, effective, reasons)


def _with_implied_cluster(blocks: Blocks, column: str | None) -> Blocks:
    return replace(blocks, sample=replace(blocks.sample, implied_cluster=column))


def _without_units(blocks: Blocks) -> Blocks:
    """And without what was said of them."""
    plain = replace(blocks.sample.without_robust_remarks(), units=None)
    return replace(blocks, sample=plain, outcomes=replace(blocks.outcomes, units=None))


def _subjects_drawn(repeats: Repeats, subjects: Ints, strata: Ints, rows_drawn: Floats | None, comm: Comm) -> Floats:
    """In each row's survey stratum. The census was of rows, so it tells this only if they are all here. Collective."""
    lacks_rows = comm.any(np.any(Census.of(strata, None, comm).sizes_of(strata) != rows_drawn))
    if lacks_rows or Keyed(subjects, comm).span(strata):
        raise InputError(
            f"Rows with the same {repeats.column!r}, such as {repeats.example!r}, are of one subject, so they are not "
            f"the survey's sampling units. Name those, or else the subjects, with {option('cluster')}."
        )
    return Census.of(strata, subjects, comm).sizes_of(strata)


def _require_two_units_each(blocks: Blocks, drawn: Floats, stratum_of: Callable[[int], str]) -> None:
    """Collective."""
    lone = np.flatnonzero(drawn < 2)
    options = blocks.schema.options
    examples = blocks.comm.collect(stratum_of(lone[0]) if len(lone) else None)
    example = next((name for name in examples if name is not None), None)
    if example is None:
        return
    cluster = options.cluster or blocks.sample.implied_cluster
    unit = f"one value of {cluster!r}" if cluster else "one row"
    how = f"and choose that part with {option('where')}" if offered("where") else "with weight 0 outside that part"
    raise InputError(
        f"The stratum {example!r} of {options.survey_strata!r} has a lone sampling unit ({unit}), which gives no "
        "variance. Merge each such stratum with a like one. "
        f"If the data are part of a survey, give all its rows, {how}."
    )


def _unit_counts(clusters: Ints | None, weights: Array, comm: Comm) -> tuple[int, float]:
    """How many there are, and how many of equal weight would tell as much (Kish). Collective."""
    if clusters is not None:
        keys, slots = distinct_keys(clusters)
        weights = Keyed(keys, comm).totals(np.bincount(slots, weights))
    count, total, squares = comm.broadcast(comm.sum([len(weights), weights.sum(), np.square(weights).sum()]))
    return int(count), total**2 / squares


def _with_remarks_on_units(blocks: Blocks, effective: float, reasons: Sequence[str]) -> Blocks:
    sample = blocks.sample
    options = blocks.schema.options
    if cluster := options.cluster or sample.implied_cluster:
        units = f"{counted(sample.units or 0, 'cluster')} of {cluster!r}"
    else:
        units = counted(sample.units or 0, "row")
    if sample.survey_strata:
        units += f", within {sample.survey_strata:,} {'stratum' if sample.survey_strata == 1 else 'strata'}"
        units += f" of {options.survey_strata!r}"
    notes = [*reasons, f"Standard errors are robust, from {units}."]
    warnings = []
    worth = min(effective, (sample.units or 0) - sample.survey_strata)
    if worth < FEW_UNITS:
        fewer = f", which are worth about {worth:.0f}" if round(worth) < (sample.units or 0) else ""
        warnings.append(
            f"The robust errors rest on only {units}{fewer}. "
            f"With fewer than {FEW_UNITS}, the intervals are too narrow and the p-values too small."
        )
    return replace(blocks, sample=replace(sample, on_units=(*notes, *warnings))).noted(*notes).warned(*warnings)
