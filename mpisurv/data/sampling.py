"""How the rows were drawn: their weights or counts, their clusters, and a survey's strata."""

from dataclasses import replace

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.design.keys import label_keys, nested
from mpisurv.design.outcomes import Units
from mpisurv.errors import InputError, counted
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition
from mpisurv.wording import option

FEW_UNITS = 50  # with fewer, 95% intervals cover under about 93%


def with_weights(blocks: Blocks, weight: Floats) -> Blocks:
    """Weights or counts, as the options say. All are positive. Collective."""
    options = blocks.schema.options
    if options.counts:
        rows = blocks.with_outcomes(replace(blocks.outcomes, weight=weight, is_counted=True))
        return rows.noted(f"Each row stands for as many subjects as {options.counts!r} says.")
    largest = blocks.comm.extent(weight)[1]
    shares = weight / largest  # whose sum cannot overflow
    mean_share = float(blocks.comm.broadcast(blocks.comm.sum(shares.sum()))) / blocks.sample.rows
    rows = blocks.with_outcomes(replace(blocks.outcomes, weight=shares / mean_share))
    rows = replace(rows, sample=replace(rows.sample, mean_weight=mean_share * largest))
    return rows.noted(f"The rows are weighted by {options.weights!r}.")


def with_units(blocks: Blocks, cluster: Array | None = None, stratum: Array | None = None) -> Blocks:
    """With robust errors, if weights or these labels of each row call for them. Collective."""
    if cluster is None and stratum is None and not blocks.outcomes.is_weighted:
        return blocks
    comm = blocks.comm
    units = Units(None if cluster is None else label_keys(cluster))
    strata = 0
    if stratum is not None:
        keys = label_keys(stratum)
        clusters = None if units.cluster is None else nested(units.cluster, keys)
        drawn, strata = _drawn(keys, clusters, comm)
        blocks.refuse(
            drawn < 2,
            blocks.schema.options.survey_strata or "",
            "has a stratum with a lone sampling unit",
            "That gives no variance. Merge the stratum with a like one.",
        )
        units = Units(clusters, keys, drawn)
    count, effective = _unit_counts(units.cluster, blocks.outcomes.weights, comm)
    if count < 2:
        raise InputError(f"Robust errors need two clusters or more, and there is one. Leave out {option('cluster')}.")
    sample = replace(blocks.sample, units=count, survey_strata=strata)
    rows = replace(blocks, sample=sample, outcomes=replace(blocks.outcomes, units=units))
    return _told(rows, effective)


def _drawn(strata: Ints, clusters: Ints | None, comm: Comm) -> tuple[Floats, int]:
    """The units in each row's stratum, and the number of strata. Collective."""
    keys, slots = distinct_keys(strata)
    if clusters is None:
        own = np.bincount(slots).astype(float)
        by_stratum = RangePartition(keys, comm)
        present, places = distinct_keys(by_stratum.keys)
        counts = np.bincount(places, by_stratum.send(own))
        return by_stratum.bring_back(counts[places])[slots], comm.count(len(present))
    units, first = np.unique(clusters, return_index=True)
    by_stratum = RangePartition(strata[first], comm)
    present, places = distinct_keys(by_stratum.keys)
    _, once = np.unique(by_stratum.send(units), return_index=True)
    drawn = np.empty(len(keys))
    drawn[slots[first]] = by_stratum.bring_back(np.bincount(places[once])[places])
    return drawn[slots], comm.count(len(present))


def _unit_counts(clusters: Ints | None, weights: Array, comm: Comm) -> tuple[int, float]:
    """How many there are, and how many of equal weight would tell as much (Kish). Collective."""
    if clusters is not None:
        keys, slots = distinct_keys(clusters)
        by_key = RangePartition(keys, comm)
        weights = np.bincount(distinct_keys(by_key.keys)[1], by_key.send(np.bincount(slots, weights).astype(float)))
    count, total, squares = comm.broadcast(comm.sum([len(weights), weights.sum(), np.square(weights).sum()]))
    return int(count), total**2 / squares


def _told(blocks: Blocks, effective: float) -> Blocks:
    sample, options = blocks.sample, blocks.schema.options
    units = counted(sample.units or 0, "cluster" if options.cluster else "row")
    units += f" of {options.cluster!r}" if options.cluster else ""
    if sample.survey_strata:
        units += f", within {sample.survey_strata:,} {'stratum' if sample.survey_strata == 1 else 'strata'}"
        units += f" of {options.survey_strata!r}"
    blocks = blocks.noted(f"Standard errors are robust, from {units}.")
    worth = min(effective, (sample.units or 0) - sample.survey_strata)
    if worth >= FEW_UNITS:
        return blocks
    fewer = f", which are worth about {worth:.0f}" if round(worth) < (sample.units or 0) else ""
    return blocks.warned(
        f"The robust errors rest on only {units}{fewer}. "
        f"With fewer than {FEW_UNITS}, the intervals are too narrow and the p-values too small."
    )
