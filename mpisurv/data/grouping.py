"""The groups of rows that curves and baseline tables compare."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks, Grouping
from mpisurv.data.passes import MAX_GROUPS
from mpisurv.data.term_values import term_values
from mpisurv.design.levels import MISSING_LEVEL, in_order
from mpisurv.design.names import find_column, folded_name
from mpisurv.design.schema import Schema
from mpisurv.errors import InputError, listed
from mpisurv.wording import option

SITE = "site"  # stands for the files, unless a column has that name


def grouping(blocks: Blocks, by: str) -> Grouping:
    """By a term, the event, a column of the strata, or the site files. Collective."""
    schema = blocks.schema
    options = schema.options
    offered = [*schema.names, *outside_terms(schema)]
    if folded_name(by) == SITE and blocks.sample.sites and SITE not in map(folded_name, offered):
        return by_file(blocks)
    if folded_name(by) in {folded_name(name) for name in (options.time_column, options.entry, options.id) if name}:
        raise InputError(f"Column {by!r} is a time or an identifier. {option('by')} takes a column of groups.")
    if schema.many_strata and folded_name(by) in map(folded_name, options.strata):
        raise InputError(f"Column {by!r} holds strata, which are too many for groups. Give {option('by')} another.")
    name = find_column(by, offered, "the data")
    if name in schema.names:
        [(term, values)] = term_values(blocks, [name])
        return _by_value(blocks, name, values, term.levels)
    if name == options.event_column:
        return _by_ending(blocks, name)
    return _by_stratum(blocks, name)


def combinations(blocks: Blocks, names: Sequence[str]) -> tuple[list[dict[str, str]], Ints]:
    """The combinations of these terms' values that occur, and each row's position among them. Collective."""
    labels, membership = passes.groups(blocks, names[0])
    found = [{names[0]: label} for label in labels]
    for name in names[1:]:
        labels, positions = passes.groups(blocks, name)
        codes = membership * len(labels) + positions
        present = np.flatnonzero(blocks.comm.sum(np.bincount(codes, minlength=len(found) * len(labels))))
        if len(present) > MAX_GROUPS:
            raise InputError(
                f"Columns {listed(names)} have more than {MAX_GROUPS} combinations, too many groups. "
                "Merge some values, or leave a column out."
            )
        found = [found[code // len(labels)] | {name: labels[code % len(labels)]} for code in present]
        membership = np.searchsorted(present, codes)
    return found, membership


def outside_terms(schema: Schema) -> list[str]:
    """The columns that can make groups, and are not stored in x."""
    return [schema.options.event_column, *(schema.options.strata if schema.strata else ())]


def _by_value(blocks: Blocks, name: str, values: Floats, levels: tuple[str, ...] | None) -> Grouping:
    """NaN sorts last, and so makes the last group."""
    most = max(MAX_GROUPS, blocks.sample.blocks if blocks.sample.sites else 0)
    present = np.unique(blocks.comm.concatenate(np.unique(values)[: most + 2]))
    known = present[~np.isnan(present)]
    if len(known) > most:
        raise InputError(f"Column {name!r} has more than {most:,} values, too many groups. Merge some first.")
    labels = [levels[int(value)] if levels else f"{value + 0.0:.15g}" for value in known]
    if len(known) < len(present):
        labels.append(MISSING_LEVEL)
    return Grouping(name, labels, np.searchsorted(present, values))


def _by_ending(blocks: Blocks, name: str) -> Grouping:
    outcomes = blocks.outcomes
    values = outcomes.event.astype(float)
    if outcomes.competing is not None:
        values = np.where(outcomes.competing > 0, outcomes.competing + 1.0, values)
    levels = ("censored", "event", *(f"competing: {cause}" for cause in blocks.schema.causes))
    return _by_value(blocks, name, values, levels)


def _by_stratum(blocks: Blocks, name: str) -> Grouping:
    column = blocks.schema.options.strata.index(name)
    own = [stratum[min(column, len(stratum) - 1)] for stratum in blocks.schema.strata or ()]
    levels = tuple(in_order(own))
    positions = np.array([levels.index(level) for level in own], float)
    return _by_value(blocks, name, positions[blocks.strata], levels)


def by_file(blocks: Blocks) -> Grouping:
    """A site is named by its value, or else by its file: without the folder, if that tells them apart."""
    held = [(part.block, part.site, part.file or "") for part in blocks.parts]
    sites = {block: (site, file) for some in blocks.comm.collect(held) for block, site, file in some}
    names = {block: site or Path(file).stem for block, (site, file) in sites.items()}
    if len(set(names.values())) < len(names):
        names = {block: file for block, (_, file) in sites.items()}
    levels = tuple(in_order(names.values()))
    values = np.empty(len(blocks))
    for part, rows in blocks.spans():
        values[rows] = levels.index(names[part.block])
    return _by_value(blocks, SITE, values, levels)
